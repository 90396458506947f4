"""The kernels behind a tensor's own operators."""

from collections.abc import Callable

import numpy as np

from .arrays import Array, Output, axes, empty
from .indexing import Axis
from .kernel import Stream, kernel
from .language import Value, where
from .nodes import MappingError


@kernel(pure=True)
def assign(target: Output, source: Array) -> None:
    point = axes(*target.shape)
    target[point] = _cast(source[point], target.dtype)


@kernel(pure=True)
def take(table: Array, indices: Array, dimension: int) -> Array:
    before, point, after = _around(table, indices, dimension)
    rows = empty(tuple(axis.size for axis in (*before, *point, *after)), table.dtype)
    index = _from_either_end(indices[point], table.shape[dimension])
    rows[*before, *point, *after] = table[*before, index, *after]
    return rows


@kernel(pure=True)
def put(table: Output, indices: Array, rows: Array, dimension: int) -> None:
    before, point, after = _around(table, indices, dimension)
    index = _from_either_end(indices[point], table.shape[dimension])
    table[*before, index, *after] = _cast(rows[*before, *point, *after], table.dtype)


@kernel(pure=True)
def arithmetic(
    a: Stream, b: Stream, operator: Callable[[Value, Value], Value], as_floats: bool
) -> Value:
    return operator(*(_cast(x, np.dtype(np.float32)) if as_floats else x for x in (a, b)))


def _around(table: Array, indices: Array, dimension: int) -> tuple[tuple[Axis, ...], ...]:
    if indices.dtype.kind not in "iu":
        raise MappingError(f"a tensor's indices must be integers, not {indices.dtype}")
    shapes = table.shape[:dimension], indices.shape, table.shape[dimension + 1 :]
    return tuple(axes(*shape) for shape in shapes)


def _from_either_end(index: Value, size: int) -> Value:
    return where(index.bits() < 0, index.bits() + size, index.bits())


def _cast(value: Value, dtype: np.dtype) -> Value:
    """As NumPy's `astype` does, so a float goes to an integer towards zero."""
    if (value.dtype.kind == "f") == (dtype.kind == "f"):
        return value
    if dtype.kind == "f":
        return value.to_float()
    if dtype.kind == "b":
        return value != 0
    size = abs(value)
    is_high = size >= 2.0**31 if dtype == np.uint32 else None
    size = size if is_high is None else where(is_high, size - 2.0**31, size)
    nearest = size.to_int()
    whole = nearest - (nearest.to_float() > size)
    return where(value < 0, -whole, whole) if is_high is None else whole + (is_high.bits() << 31)
