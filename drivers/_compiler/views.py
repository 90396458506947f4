"""Slices and reshapes of a buffer, worked out by NumPy so that they mean just what its own do."""

import functools
import mmap
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._runtime import MOST_BYTES
from .indexing import Layout


class Strided(NamedTuple):
    """An array in a buffer: its first element's byte, and its layout."""

    offset: int
    layout: Layout

    def changed(self, change: Callable[[np.ndarray], np.ndarray]) -> "Strided":
        """`change` must give a view."""
        blank = _blank()
        view = change(self.over(blank))
        start = view.__array_interface__["data"][0] - blank.__array_interface__["data"][0]
        if not view.size:
            return Strided(0, Layout.dense(view.dtype, view.shape))
        # NumPy gives a dimension of one element any stride, and equal views must compare equal.
        dense = Layout.dense(view.dtype, view.shape).strides
        strides = (
            own if size > 1 else usual
            for size, own, usual in zip(view.shape, view.strides, dense, strict=True)
        )
        return Strided(start, Layout(view.dtype, view.shape, tuple(strides)))

    @functools.lru_cache(maxsize=4096)  # noqa: B019
    def broadcast_to(self, shape: tuple[int, ...]) -> "Strided":
        try:
            return self.changed(lambda x: np.broadcast_to(x, shape))
        except ValueError:
            raise ValueError(
                f"the shape {self.layout.shape} does not broadcast to {shape}"
            ) from None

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


@functools.cache
def _blank() -> np.ndarray:
    """As large as any buffer. Nothing reads it, so it takes no memory."""
    return np.frombuffer(mmap.mmap(-1, MOST_BYTES, mmap.MAP_PRIVATE, mmap.PROT_READ), np.uint8)
