"""Slices and reshapes of a buffer, worked out by NumPy so that they mean just what its own do."""

import functools
import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._runtime import MOST_BYTES
from .indexing import Layout


class Strided(NamedTuple):
    """An array in a buffer: its first element's byte, and its layout."""

    offset: int
    layout: Layout

    def changed(self, change: Callable[[np.ndarray], np.ndarray]) -> "Strided":
        """`change` must give a view."""
        blank, address = _blank()
        view = change(self.over(blank))
        start = view.__array_interface__["data"][0] - address
        if not view.size:
            return Strided(0, Layout.dense(view.dtype, view.shape))
        # NumPy gives a dimension of one element any stride, and equal views must compare equal.
        dense = Layout.dense(view.dtype, view.shape).strides
        strides = (
            own if size > 1 else usual
            for size, own, usual in zip(view.shape, view.strides, dense, strict=True)
        )
        return Strided(start, Layout(view.dtype, view.shape, tuple(strides)))

    def rearranged(self, function: Callable[..., np.ndarray], *arguments: Any) -> "Strided":
        """`function(array, *arguments)` must give a view that starts at the same element."""
        arguments = tuple([x if type(x) in (int, tuple) else _frozen(x) for x in arguments])
        layout = _rearranged(self.layout, function, *arguments)
        return Strided(0 if 0 in layout.shape else self.offset, layout)

    def over(self, data: np.ndarray) -> np.ndarray:
        dtype, shape, strides, _ = self.layout
        return np.ndarray(shape, dtype, data, self.offset, strides)

    @property
    def extent(self) -> range:
        """The bytes from its lowest to its highest."""
        dtype, shape, strides, _ = self.layout
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        low, high = (sum(limit(reach, 0) for reach in reaches) for limit in (min, max))
        return range(self.offset + low, self.offset + high + dtype.itemsize)


def _frozen(argument: Any) -> Any:
    return tuple(argument) if np.ndim(argument) else argument


@functools.lru_cache(maxsize=4096)
def _rearranged(layout: Layout, function: Callable[..., np.ndarray], *arguments: Any) -> Layout:
    lowest = Strided(0, layout).extent.start
    return (
        Strided(0 if 0 in layout.shape else -lowest, layout)
        .changed(lambda x: function(x, *arguments))
        .layout
    )


@functools.cache
def _blank() -> tuple[np.ndarray, int]:
    """As large as any buffer, and its address. Nothing reads it, so it takes no memory."""
    blank = np.frombuffer(mmap.mmap(-1, MOST_BYTES, mmap.MAP_PRIVATE, mmap.PROT_READ), np.uint8)
    return blank, blank.__array_interface__["data"][0]
