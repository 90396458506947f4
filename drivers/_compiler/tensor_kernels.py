"""The kernels behind a tensor's own operators."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import Array, Output, axes, empty
from .element_types import FLOAT32
from .indexing import Axis
from .kernel import kernel
from .language import Value, where
from .nodes import MappingError

_OPERATORS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.true_divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.negative: operator.neg,
    np.absolute: operator.abs,
    np.invert: operator.invert,
}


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
def apply(function: np.ufunc, as_floats: bool, dtype: np.dtype, *operands: Array) -> Array:
    point, result = axes(*operands[0].shape), empty(operands[0].shape, dtype)
    values = (_cast(x[point], FLOAT32) if as_floats else x[point] for x in operands)
    result[point] = _OPERATORS[function](*values)
    return result


def _around(table: Array, indices: Array, dimension: int) -> tuple[tuple[Axis, ...], ...]:
    if indices.dtype.kind not in "iu":
        raise MappingError(f"a tensor's indices must be integers, not {indices.dtype}")
    shapes = table.shape[:dimension], indices.shape, table.shape[dimension + 1 :]
    return tuple(axes(*shape) for shape in shapes)


def _from_either_end(index: Value, size: int) -> Value:
    if index.dtype == np.uint32:
        return index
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
