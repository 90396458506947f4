"""A call's arrays and tensors, in the shapes and types that its kernel asks for."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from .arrays import Table, Words
from .element_types import INT32, as_elements, as_stored
from .indexing import Layout, ceil_div
from .kernel import Parameter, Scalar, Stream
from .tensor import Tensor

Operand = Tensor | np.ndarray


def describe(arrays: Mapping[str, tuple[type, Any]]) -> tuple[tuple[Parameter, ...], list[Operand]]:
    values = [_checked(name, kind, value) for name, (kind, value) in arrays.items()]
    pairs = zip(arrays.items(), values, strict=True)
    return _parameters(
        tuple([(name, kind, x.shape, x.dtype) for (name, (kind, _)), x in pairs])
    ), values


@functools.lru_cache(maxsize=4096)
def _parameters(
    given: tuple[tuple[str, type, tuple[int, ...], np.dtype], ...],
) -> tuple[Parameter, ...]:
    shapes = {
        name: shape + (1,) * (kind is Scalar)
        for name, kind, shape, _ in given
        if kind in (Stream, Scalar)
    }
    try:
        rows = np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"these rows do not broadcast together: {shapes}") from None

    def parameter(name: str, kind: type, shape: tuple[int, ...], dtype: np.dtype) -> Parameter:
        if kind is Words:
            words = ceil_div(shape[-1] * dtype.itemsize, 4)
            return Parameter(name, kind, (*shape[:-1], words), INT32)
        return Parameter(name, kind, {Stream: rows, Scalar: rows[:-1]}.get(kind, shape), dtype)

    return tuple(parameter(*each) for each in given)


def as_words(layout: Layout) -> Layout:
    """For rows that are contiguous."""
    row_bytes = layout.shape[-1] * layout.dtype.itemsize
    shape, strides = (*layout.shape[:-1], ceil_div(row_bytes, 4)), (*layout.strides[:-1], 4)
    return Layout(INT32, shape, strides, tail=-row_bytes % 4)


def without_repeats(array: np.ndarray) -> np.ndarray:
    """One element of each dimension that is broadcast, since the rest need not cross the link."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def _checked(name: str, kind: type, value: Any) -> Operand:
    if not isinstance(value, Tensor):
        value = (
            as_elements(name, value) if kind in (Stream, Scalar, Table) else as_stored(name, value)
        )
    if kind is Table and (value.ndim != 1 or not value.size):
        raise ValueError(f"the table {name} must be a row of values, not of shape {value.shape}")
    return value.reshape(1) if kind in (Stream, Words) and not value.ndim else value
