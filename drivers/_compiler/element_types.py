"""The types of a kernel's values, and a caller's arrays in them. Each takes 32 bits on the lane."""

import operator
from typing import Any

import numpy as np

FLOAT32, INT32, UINT32, BOOL = map(np.dtype, (np.float32, np.int32, np.uint32, np.bool_))


def element_type(name: str, dtype: np.dtype) -> np.dtype:
    """What a kernel sees of an array of `dtype`. It never depends on the array's values."""
    if dtype.kind == "f":
        return FLOAT32
    if dtype.kind == "b":
        return BOOL
    if dtype.kind not in "iu":
        raise ValueError(f"{name} must hold floats or integers, not {dtype}")
    return UINT32 if dtype.kind == "u" and dtype.itemsize >= 4 else INT32


def stored_type(element: np.dtype) -> np.dtype:
    """How the lane holds it: a boolean is an int32, 0 or 1."""
    return INT32 if element == BOOL else element


def unmasked(name: str, value: Any) -> np.ndarray:
    """`value` as a plain array, unless that would bring masked elements back."""
    if hasattr(value, "mask") and np.ma.is_masked(value):  # `np.ma` is slow to import.
        raise ValueError(f"{name} has masked elements, which the lane cannot skip; use filled()")
    return np.asarray(value)


def as_elements(name: str, value: Any) -> np.ndarray:
    """`value` as an array of its element type. Floats round; an integer must fit."""
    array = unmasked(name, value)
    element = element_type(name, array.dtype)
    if element != FLOAT32 and array.itemsize > element.itemsize and array.size:
        limits = np.iinfo(element)
        if array.min() < limits.min or array.max() > limits.max:
            raise ValueError(
                f"{name} has integers that do not fit 32 bits as {element}; convert it to floats,"
                " or to uint32 for bit patterns"
            )
    return array.astype(element, copy=False)


def tensor_type(name: str, dtype: Any) -> np.dtype:
    """How device memory holds `dtype`: as it is, if it has at most 32 bits."""
    dtype = np.dtype(dtype)
    element = element_type(name, dtype)
    return element if dtype.itemsize > 4 else dtype.newbyteorder("=")


def as_stored(name: str, value: Any) -> np.ndarray:
    """`value` as an array of its tensor type."""
    array = unmasked(name, value)
    dtype = tensor_type(name, array.dtype)
    return as_elements(name, array) if array.itemsize > 4 else array.astype(dtype, copy=False)


def checked_shape(shape: Any) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    if any(size < 0 for size in sizes):
        raise ValueError(f"a shape has no negative size, but this is {sizes}")
    return sizes
