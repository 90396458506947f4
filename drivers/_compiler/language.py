"""The kernel language. A kernel describes one row; running it on `Value`s records its graph."""

import inspect
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ...rtl._isa import Format, Op
from . import nodes as graph
from .nodes import Compute, MappingError, Node

_HERE = Path(__file__).parent


class Value:
    """A float32 or an int32 in a kernel. `a * b + c` on floats is one fused multiply-add."""

    __array_ufunc__ = None  # So that a NumPy scalar on the left defers to the methods below.

    def __init__(self, node: Node, *, is_float: bool) -> None:
        self._node = node
        self._is_float = is_float

    def __add__(self, other: "Value | float") -> "Value":
        other = self._like(other)
        for term, rest in ((other, self), (self, other)):
            if (fused := _with_addend(term, rest)) is not None:
                return fused
        return self._op(Op.FADD if self._is_float else Op.ADD, a=other, c=self)

    def __sub__(self, other: "Value | float") -> "Value":
        other = self._like(other)
        node = other._node
        if self._is_float and isinstance(node, Compute) and node.op == Op.FMUL:
            return Value(Compute(Op.FNMA, _origin(), node.a, node.b, self._node), is_float=True)
        if self._is_float and (fused := _with_addend(self, other, negated=True)) is not None:
            return fused
        if isinstance(node, graph.Constant):
            return self + -other
        return self._op(Op.FSUB if self._is_float else Op.SUB, a=other, c=self)

    def __mul__(self, other: "Value | float") -> "Value":
        if not self._is_float:  # The PE has no 32-bit multiplier, so this shifts and adds.
            if not isinstance(other, int | np.integer):
                raise MappingError(
                    f"integers multiply only by constants that are integers, at {_origin()};"
                    " convert with to_float()"
                )
            size = abs(int(other))
            terms = [self << bit if bit else self for bit in range(32) if size >> bit & 1]
            product = sum(terms[1:], terms[0]) if terms else _value(0)
            return -product if other < 0 else product
        if isinstance(other, int | float | np.number) and other == 1:
            return self
        return self._op(Op.FMUL, a=self, b=other)

    def __pow__(self, power: int) -> "Value":
        if not isinstance(power, int | np.integer) or power < 1:
            raise MappingError(f"a power must be 1, 2, 3..., at {_origin()}; use exp and log")
        if power == 1:
            return self
        root = self ** (power // 2)
        return root * root * self if power % 2 else root * root

    def __rsub__(self, other: float) -> "Value":
        return self._like(other) - self

    def __neg__(self) -> "Value":
        if isinstance(self._node, graph.Constant):
            bits = self._node.bits ^ 1 << 31 if self._is_float else -self._node.bits % 2**32
            return Value(graph.Constant(bits), is_float=self._is_float)
        return self * -1.0 if self._is_float else 0 - self

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._as(float) * (1 / other)

    def __rtruediv__(self, other: float) -> "Value":
        from .elementary import reciprocal  # It is written in this language.

        return reciprocal(self._as(float)) if other == 1 else reciprocal(self._as(float)) * other

    def __abs__(self) -> "Value":
        return (self.bits() & 0x7FFFFFFF).as_float() if self._is_float else maximum(self, -self)

    def __and__(self, other: "Value | int") -> "Value":
        return self._as(int)._op(Op.AND, a=self, b=other)

    def __or__(self, other: "Value | int") -> "Value":
        return self._as(int)._op(Op.OR, a=self, b=other)

    def __xor__(self, other: "Value | int") -> "Value":
        return self._as(int)._op(Op.XOR, a=self, b=other)

    def __lshift__(self, other: "Value | int") -> "Value":
        return self._as(int)._op(Op.SHL, a=self, b=other)

    def __rshift__(self, other: "Value | int") -> "Value":
        return self._as(int)._op(Op.SAR, a=self, b=other)

    def __rlshift__(self, other: int) -> "Value":
        return self._like(other) << self

    def __rrshift__(self, other: int) -> "Value":
        return self._like(other) >> self

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __lt__(self, other: "Value | float") -> "Value":
        return self._op(Op.FLESS if self._is_float else Op.LESS, a=self, b=other).bits()

    def __gt__(self, other: "Value | float") -> "Value":
        # Not `other < self`, which Python would reflect back here for a subclass.
        return self._like(other).__lt__(self)

    def __le__(self, other: "Value | float") -> "Value":
        return 1 - (self > other)

    def __ge__(self, other: "Value | float") -> "Value":
        return 1 - (self < other)

    def __ne__(self, other: "Value | float") -> "Value":  # pyright: ignore[reportIncompatibleMethodOverride]
        return (self < other) + (self > other)

    def __eq__(self, other: "Value | float") -> "Value":  # pyright: ignore[reportIncompatibleMethodOverride]
        return 1 - (self != other)

    def __bool__(self) -> bool:
        raise MappingError(f"a kernel cannot branch on a value, at {_origin()}; use `where`")

    def bits(self) -> "Value":
        """The same 32 bits as an integer."""
        return Value(self._node, is_float=False)

    def as_float(self) -> "Value":
        """The same 32 bits as a float."""
        return Value(self._node, is_float=True)

    def to_float(self) -> "Value":
        """The float nearest to this integer."""
        return Value(graph.Converted(self._as(int)._node, Format.INT32), is_float=True)

    def to_int(self) -> "Value":
        """The integer nearest to this float."""
        return self._as(float)._op(Op.TO_INT, a=self).bits()

    def to_fp16(self) -> "Value":
        """The bits of the FP16 value nearest to this float."""
        return self._as(float)._op(Op.TO_FP16, a=self).bits()

    def fp16s(self) -> tuple["Value", "Value"]:
        """The FP16 values in the low and the high 16 bits."""
        low, high = (graph.Converted(self._node, f) for f in (Format.FP16_LOW, Format.FP16_HIGH))
        return Value(low, is_float=True), Value(high, is_float=True)

    def _op(self, op: Op, **operands: "Value | float") -> "Value":
        nodes = {name: self._like(operand)._node for name, operand in operands.items()}
        return Value(Compute(op, _origin(), **nodes), is_float=self._is_float)

    def _as(self, kind: type) -> "Value":
        if self._is_float != (kind is float):
            mistake = "an integer where a float" if kind is float else "a float where an integer"
            raise graph.MixedTypes(
                f"{mistake} is needed, at {_origin()}; convert one with to_float() or to_int()"
            )
        return self

    def _like(self, other: "Value | float") -> "Value":
        if self._is_float and isinstance(other, int | np.integer):
            other = float(other)
        return _value(other)._as(float if self._is_float else int)


class Recurrence(Value):
    """`initial` in a row's first trip, and afterwards what the last trip gave to `update`."""

    def __init__(self, initial: Value | float) -> None:
        initial = _value(initial)
        is_late = graph.varies(initial._node)  # The prologue cannot find it.
        self._carry = graph.Carry(graph.ZERO if is_late else initial._node, _origin())
        value = Value(self._carry, is_float=initial._is_float)
        if is_late:
            is_first = Recurrence(1)
            is_first.update(0)
            value = where(is_first, initial, value)
        super().__init__(value._node, is_float=value._is_float)

    def update(self, value: Value | float) -> Value:
        """Give it `value` in the next trip, and return `value`."""
        if self._carry.update is not None:
            raise MappingError(f"a recurrence is updated twice, at {_origin()}")
        value = self._like(value)
        self._carry.update = value._node
        return value


class Table:
    """Values that every row may index with an integer. An index outside it gives any value."""

    def __init__(self, array: graph.Array, size: int, *, is_float: bool) -> None:
        self._array = array
        self._size = size
        self._is_float = is_float

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Value]:
        return (self[index] for index in range(self._size))

    def __getitem__(self, index: Value | int) -> Value:
        if not isinstance(index, int | np.integer):
            node = graph.Lookup(self._array, _value(index)._as(int)._node, _origin())
            return Value(node, is_float=self._is_float)
        if not -self._size <= index < self._size:
            raise MappingError(f"{self._array.name} has no entry {index}, at {_origin()}")
        return read(self._array, int(index) % self._size, is_float=self._is_float)


def last(value: Value) -> Value:
    """`value` in the row's last trip. What uses it for every element runs in a later pass."""
    return Value(graph.Last(value._node), is_float=value._is_float)


def total(terms: Value | Iterable[Value]) -> Value:
    """The sum, in order, of each trip's terms over the row."""
    terms = [terms] if isinstance(terms, Value) else list(terms)
    running = Recurrence(0.0 if terms[0]._is_float else 0)
    return last(running.update(sum(terms[1:], running + terms[0])))


def largest(value: Value) -> Value:
    """The maximum of `value` over the row."""
    running = Recurrence(-np.inf if value._is_float else -(2**31))
    return last(running.update(maximum(value, running)))


def maximum(a: Value | float, b: Value | float) -> Value:
    a, b = _alike(a, b)
    return a._op(Op.FMAX, a=a, c=b) if a._is_float else where(a < b, b, a)


def minimum(a: Value | float, b: Value | float) -> Value:
    a, b = _alike(a, b)
    return a._op(Op.FMIN, a=a, c=b) if a._is_float else where(a < b, a, b)


def where(condition: Value, if_true: Value | float, if_false: Value | float) -> Value:
    """`if_true` where the integer `condition` is not zero, and `if_false` elsewhere."""
    b, c = _alike(if_true, if_false)
    node = Compute(Op.SELECT, _origin(), _value(condition)._as(int)._node, b._node, c._node)
    return Value(node, is_float=b._is_float)


def dot(a: Iterable[Value], b: Iterable[Value]) -> Value:
    """The dot product of the four signed bytes in each of `a`'s and `b`'s integers."""
    products = [x._as(int)._op(Op.DOT, a=x, b=y) for x, y in zip(a, b, strict=True)]
    return sum(products[1:], products[0])


def upstream(value: Value) -> Value:
    """`value` in the row that the previous unit has, or zero in the first unit."""
    return Value(graph.Upstream(value._node, _origin()), is_float=value._is_float)


def operation(name: str, a: Value, b: Value | int = 0, c: Value | int = 0) -> Value:
    """Any op of the ISA, by its name, on its operands' 32 bits. The result is an integer."""
    if name not in Op.__members__ or name == Op.NOP.name:
        raise MappingError(f"the ISA has no op {name!r}, at {_origin()}")
    nodes = (_value(operand)._node for operand in (a, b, c))
    return Value(Compute(Op[name], _origin(), *nodes), is_float=False)


def by_half(low: Value, high: Value) -> Value:
    """`low` in the PE's low half, and `high` in the other."""
    return low._op(Op.MERGE, a=low, b=high)


def read(array: graph.Array, element: int = 0, *, is_float: bool) -> Value:
    return Value(graph.Read(array, element), is_float=is_float)


def node_of(value: Value | float) -> tuple[Node, bool]:
    """A kernel's result as a node, and whether it is a float."""
    value = _value(value)
    return value._node, value._is_float


# The ops that add their operand c to an integer result.
_ADDING = {Op.DOT, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SAR, Op.FLESS, Op.LESS, Op.TO_INT, Op.TO_FP16}


def _with_addend(term: Value, addend: Value, *, negated: bool = False) -> Value | None:
    node = term._node
    if isinstance(node, Compute) and node.c == graph.ZERO:
        if term._is_float and node.op == Op.FMUL:
            addend = -addend if negated else addend
            return Value(Compute(Op.FMA, _origin(), node.a, node.b, addend._node), is_float=True)
        if not term._is_float and node.op in _ADDING:
            return Value(Compute(node.op, _origin(), node.a, node.b, addend._node), is_float=False)
    return None


def _alike(a: Value | float, b: Value | float) -> tuple[Value, Value]:
    """Both as values of one type, which a number takes from the other."""
    typed = min((a, b), key=lambda x: (not isinstance(x, Value), isinstance(x, int | np.integer)))
    return _value(typed)._like(a), _value(typed)._like(b)


def _value(value: Value | float) -> Value:
    if isinstance(value, Value):
        return value
    if isinstance(value, int | np.integer):
        if not -(2**31) <= value < 2**32:
            raise MappingError(f"{value} does not fit 32 bits, at {_origin()}")
        return Value(graph.Constant(int(value) % 2**32), is_float=False)
    if not isinstance(value, float | np.floating):
        raise MappingError(
            f"a kernel computes on values and numbers, not on a {type(value).__name__},"
            f" at {_origin()}; pass an array as a Stream, Scalar or Table"
        )
    return Value(graph.Constant(int(np.float32(value).view(np.uint32))), is_float=True)


def _origin() -> str:
    frame = inspect.currentframe()
    while frame and Path(frame.f_code.co_filename).parent == _HERE:
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "?"
