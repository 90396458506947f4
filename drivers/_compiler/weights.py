"""The weights of a matmul."""

import math

import numpy as np

from .._runtime import Executor, Resident
from .matmul_type import MatmulType
from .packing import Layout, pack_operand

_LAYOUTS_KEPT = 2  # A model uses one for its prompt and one for each token.


class Weights:
    """Weights that `Device.upload` has taken a copy of, and packs once for each layout."""

    def __init__(self, rows: np.ndarray, type: MatmulType, owner: Executor | None = None) -> None:
        rows = np.asarray(rows)
        expected = np.dtype(type.dtype).name
        if rows.dtype != type.dtype or rows.ndim < 2:
            raise ValueError(
                f"{type.name} weights must be {expected}[..., M, row], not"
                f" {rows.dtype}{list(rows.shape)}"
            )
        blocks, rest = divmod(rows.shape[-1], type.block_items)
        if rest:
            raise ValueError(
                f"a {type.name} row is blocks of {type.block_items} bytes, not {rows.shape[-1]}"
            )
        flat = rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
        self._elements = type.weights(flat) if flat.size else flat
        if owner and np.may_share_memory(self._elements, rows):
            self._elements = self._elements.copy()
        self._type = type
        self._owner = owner
        self._shape = (*rows.shape[:-1], blocks * type.block_values)
        self._packed: dict[Layout, Resident | np.ndarray] = {}

    @property
    def type(self) -> str:
        return self._type.name

    @property
    def shape(self) -> tuple[int, ...]:
        """`(..., M, K)`, in values."""
        return self._shape

    def _buffer(self, layout: Layout, executor: Executor) -> Resident | np.ndarray:
        if self._owner is None:
            return self._pack(layout)
        if self._owner is not executor:
            raise ValueError("these weights were uploaded to another device")
        buffer = self._packed.pop(layout, None)
        if buffer is None:
            if len(self._packed) == _LAYOUTS_KEPT:
                del self._packed[next(iter(self._packed))]
            buffer = executor.keep(self._pack(layout))
        self._packed[layout] = buffer  # Last, as the most recently used.
        return buffer

    def _pack(self, layout: Layout) -> np.ndarray:
        batch = math.prod(self._shape[:-2])
        return pack_operand(self._elements.reshape(batch, self._shape[-2], -1), layout)
