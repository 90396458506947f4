"""The kernel language. A kernel describes one row; running it on `Value`s records its graph."""

import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

import numpy as np

from ...rtl._isa import Format, Op
from . import _graph as graph
from ._graph import Compute, MappingError, Node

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
        if self._is_float and not isinstance(other, Value) and other == 1:
            return self
        return self._as(float)._op(Op.FMUL, a=self, b=other)

    def __rsub__(self, other: float) -> "Value":
        return self._like(other) - self

    def __neg__(self) -> "Value":
        if isinstance(self._node, graph.Constant):
            bits = self._node.bits ^ 1 << 31 if self._is_float else -self._node.bits % 2**32
            return Value(graph.Constant(bits), is_float=self._is_float)
        return self * -1.0 if self._is_float else 0 - self

    def __truediv__(self, other: "Value | float") -> "Value":
        return self * (1 / other)

    def __rtruediv__(self, other: float) -> "Value":
        from ._elementary import reciprocal  # It is written in this language.

        return reciprocal(self._as(float)) if other == 1 else reciprocal(self._as(float)) * other

    def __abs__(self) -> "Value":
        return (self.bits() & 0x7FFFFFFF).as_float() if self._is_float else maximum(self, -self)

    __radd__ = __add__
    __rmul__ = __mul__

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

    def __lt__(self, other: "Value | float") -> "Value":
        return self._op(Op.FLESS if self._is_float else Op.LESS, a=self, b=other).bits()

    def __gt__(self, other: "Value | float") -> "Value":
        return self._like(other) < self

    def __le__(self, other: "Value | float") -> "Value":
        return 1 - (self > other)

    def __ge__(self, other: "Value | float") -> "Value":
        return 1 - (self < other)

    def __eq__(self, other: object) -> NoReturn:
        raise MappingError(f"a kernel has no test of equality, at {_origin()}; use < and >")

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
            raise MappingError(f"this needs a value of type {kind.__name__}, at {_origin()}")
        return self

    def _like(self, other: "Value | float") -> "Value":
        if isinstance(other, Value):
            return other._as(float if self._is_float else int)
        return _value(float(other) if self._is_float else other)._as(
            float if self._is_float else int
        )


class Recurrence(Value):
    """`initial` in a row's first trip, and afterwards what the last trip gave to `update`."""

    def __init__(self, initial: Value | float) -> None:
        initial = _value(initial)
        self._carry = graph.Carry(initial._node, _origin())
        super().__init__(self._carry, is_float=initial._is_float)

    def update(self, value: Value) -> Value:
        if self._carry.update is not None:
            raise MappingError(f"a recurrence is updated twice, at {_origin()}")
        self._carry.update = self._like(value)._node
        return value


class Table:
    """Values that every row may index with an integer. An index outside it gives any value."""

    def __init__(self, array: graph.Array, *, is_float: bool) -> None:
        self._array = array
        self._is_float = is_float

    def __getitem__(self, index: Value) -> Value:
        node = graph.Lookup(self._array, _value(index)._as(int)._node, _origin())
        return Value(node, is_float=self._is_float)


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
    running = Recurrence(-np.inf)
    return last(running.update(maximum(value, running)))


def maximum(a: Value, b: Value | float) -> Value:
    return a._op(Op.FMAX, a=a, c=b) if a._is_float else where(a < b, b, a)


def minimum(a: Value, b: Value | float) -> Value:
    return a._op(Op.FMIN, a=a, c=b) if a._is_float else where(a < b, a, b)


def where(condition: Value, if_true: Value | float, if_false: Value | float) -> Value:
    typed = next((each for each in (if_true, if_false) if isinstance(each, Value)), None)
    typed = _value(if_true + if_false) if typed is None else typed
    b, c = typed._like(if_true)._node, typed._like(if_false)._node
    node = Compute(Op.SELECT, _origin(), condition._as(int)._node, b, c)
    return Value(node, is_float=typed._is_float)


def dot(a: Iterable[Value], b: Iterable[Value]) -> Value:
    """The dot product of the four signed bytes in each of `a`'s and `b`'s integers."""
    products = [x._as(int)._op(Op.DOT, a=x, b=y) for x, y in zip(a, b, strict=True)]
    return sum(products[1:], products[0])


def upstream(value: Value) -> Value:
    """`value` in the row that the previous unit has, or zero in the first unit."""
    return Value(graph.Upstream(value._node, _origin()), is_float=value._is_float)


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


def _value(value: Value | float) -> Value:
    if isinstance(value, Value):
        return value
    if isinstance(value, int | np.integer):
        if not -(2**31) <= value < 2**32:
            raise MappingError(f"{value} does not fit 32 bits, at {_origin()}")
        return Value(graph.Constant(int(value) % 2**32), is_float=False)
    return Value(graph.Constant(int(np.float32(value).view(np.uint32))), is_float=True)


def _origin() -> str:
    frame = inspect.currentframe()
    while frame and Path(frame.f_code.co_filename).parent == _HERE:
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "?"
