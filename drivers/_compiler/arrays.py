"""The arrays of a kernel, as its function sees them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...rtl._isa import Format
from .element_types import BOOL, FLOAT32, INT32, checked_shape, element_type, tensor_type
from .indexing import Axis, Index, Ref, as_index
from .language import Value, as_float_value, as_value, maximum, minimum, node_of, origin
from .nodes import Converted, Lookup, MappingError, Node, Read, Scatter
from .tracing import Declared, current_tracer, row_axis

Subscript = Axis | Index | Value | int


class Array:
    """An array of any shape. Index it with axes, integers, sums of those, and at most one value.

    An axis that runs outside it reads zeros.
    """

    def __init__(self, number: int, declared: Declared, *, is_writable: bool = False) -> None:
        self.shape = declared.shape
        self.dtype = declared.dtype
        self.number = number
        self._name = declared.name
        self._is_writable = is_writable

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Subscript | tuple[Subscript, ...]) -> Value:
        ref, index = self._locate(key)
        tracer = current_tracer()
        if self._is_writable and not tracer.was_written(self.number):
            raise MappingError(f"an array is read before it is assigned to, at {origin()}")
        node = Read(ref) if index is None else Lookup(ref, node_of(index)[0], origin())
        if self._is_writable:
            tracer.note_read(node)
        if self.dtype == np.float16:
            return Value(Converted(node, Format.FP16_LOW), FLOAT32)
        value = Value(node, element_type(self._name, self.dtype))
        return value << 16 >> 16 if self.dtype == np.int16 else value

    def __setitem__(self, key: Subscript | tuple[Subscript, ...], value: Value | float) -> None:
        if not self._is_writable:
            raise MappingError(f"{self._name} is an operand, at {origin()}; assign to an empty()")
        ref, index = self._locate(key)
        node = self._stored(value)
        if index is not None:
            inside = clamped(index, self.shape[ref.looked_up or 0])
            node = Scatter(node_of(inside)[0], node, origin())
        current_tracer().assign(ref, node, origin())

    def _locate(self, key: Any) -> tuple[Ref, Value | None]:
        key = key if isinstance(key, tuple) else (key,)
        if len(key) != self.ndim:
            raise MappingError(
                f"{self._name} takes {self.ndim} indices, not {len(key)}, at {origin()}"
            )
        values = [n for n, each in enumerate(key) if isinstance(each, Value)]
        if len(values) > 1:
            raise MappingError(f"only one index may be a value, at {origin()}; reshape the array")
        indices = tuple(map(self._index, key, self.shape))
        if not values:
            return Ref(self.number, indices), None
        return Ref(self.number, indices, values[0]), key[values[0]].unsigned()

    def _index(self, subscript: Any, size: int) -> Index:
        if isinstance(subscript, Value):
            return Index()
        if isinstance(subscript, int | np.integer):
            if not -size <= subscript < size:
                raise MappingError(f"{self._name} has no entry {subscript}, at {origin()}")
            return Index((), int(subscript) % size)
        if not isinstance(subscript, Axis | Index):
            as_value(subscript).unsigned()  # Each of the two refuses some types, with advice.
        index = as_index(subscript)
        if any(factor < 0 for _, factor in index.terms):
            raise MappingError(f"an axis must count up, at {origin()}; pass a reversed view")
        return index

    def _stored(self, value: Value | float) -> Node:
        """The element that the DMA would give back, so that fusion changes nothing."""
        if not isinstance(value, Value):
            value = as_value(float(value) if self.dtype.kind == "f" else value)
        node = node_of(value)[0]
        raw = (
            node.source if isinstance(node, Converted) and node.format == Format.FP16_LOW else node
        )
        place = raw.place if isinstance(raw, Read | Lookup) else None
        is_copy = (
            isinstance(place, Ref) and current_tracer().arrays[place.array].dtype == self.dtype
        )
        if self.dtype == np.float16:
            return raw if is_copy and raw is not node else node_of(value.to_fp16())[0]
        if self.dtype == FLOAT32:
            return node_of(as_float_value(value))[0]
        value.unsigned()  # It refuses a float.
        if self.dtype.itemsize == 4 or (is_copy and raw is node):
            return node
        if self.dtype == BOOL:
            return node if value.dtype == BOOL else node_of(value != 0)[0]
        if self.dtype == np.int8:
            return node_of(value.bits() << 24 >> 24)[0]
        return node_of(value & 2 ** (8 * self.dtype.itemsize) - 1)[0]


class Table(Array):
    """One row of values, which every row of a kernel may index. Outside it is any value."""


class Words(Array):
    """An array whose rows come as int32 words: four bytes or two FP16s each, the first lowest."""


class Output(Array):
    """A view of a tensor that exists already. Only the compiler's own kernels write to one."""


def empty(shape: int | tuple[int, ...], dtype: Any = np.float32) -> Array:
    """A new array, to be filled. If the kernel does not return it, it can stay in the LMM."""
    declared = Declared("an array", checked_shape(shape), tensor_type("an array", dtype))
    return Array(current_tracer().arrays.declare(declared), declared, is_writable=True)


def axes(*sizes: int) -> tuple[Axis, ...]:
    return tuple(map(Axis, sizes))


def position(index: Axis | Index | None = None) -> Value:
    """An axis, or a sum of axes, as an int32. In a row kernel it is the element's index."""
    index = as_index(row_axis(None) if index is None else index)
    arrays, value = current_tracer().arrays, None
    for axis, factor in index.terms:
        term = Value(arrays.progression(axis, index.offset if value is None else 0, factor), INT32)
        value = term if value is None else value + term
    return as_value(index.offset) if value is None else value


def loop(count: int) -> Iterator[Axis]:
    """`for block in loop(count)` repeats its statements in order. Python runs the body once."""
    tracer = current_tracer()
    if tracer.block:
        raise MappingError(f"one loop() cannot be inside another, at {origin()}")
    tracer.block = Axis(count)
    try:
        yield tracer.block
    finally:
        tracer.block = None


def count_macs(macs: int) -> None:
    """Add to the multiply-accumulates that counters and profiles give for each call."""
    current_tracer().macs += int(macs)


def clamped(index: Value, size: int) -> Value:
    return minimum(maximum(index.bits(), 0), size - 1)
