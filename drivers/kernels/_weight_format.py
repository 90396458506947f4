"""What `matmul` needs to know of a format of weights."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import Tensor, Value


def _products(w: Sequence[Value], x: Sequence[Value]) -> Iterable[Value]:
    return (a * b for a, b in zip(w, x, strict=True))


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightFormat:
    """A row of weights is blocks of `block_items` items of `dtype`, each for `block_values` of K.

    The lane takes `trip_values` of K in each trip, or one block. For those:

    - `pack(rows)` gives, once and on the host, the int32 words that cross the bus. By default they
      are the rows' own bytes.
    - `expand(words, *tables)` gives the values that `dot` needs, once for all the activations that
      they meet. `tables` are codebooks, for a value to index.
    - `dot(values, *activations)` gives the terms to add. By default they are products of floats.

    `activations` names the form of those: see the manual. `pure` is as for `kernel`.
    """

    name: str
    block_items: int
    block_values: int
    dtype: Any = np.uint8
    trip_values: int = 0
    pack: Callable[[np.ndarray], np.ndarray] | None = None
    expand: Callable[..., Sequence[Value]] | None = None
    tables: Sequence[np.ndarray] = ()
    activations: str = "f32"
    dot: Callable[..., Value | Iterable[Value]] = _products
    pure: bool = False

    def __post_init__(self) -> None:
        if min(self.block_items, self.block_values) < 1 or self.trip_values < 0:
            raise ValueError(f"the blocks of {self.name} must have items and values")
        object.__setattr__(self, "dtype", np.dtype(self.dtype))
        object.__setattr__(self, "trip_values", self.trip_values or self.block_values)
        blocks, rest = divmod(self.trip_values, self.block_values)
        if not self.pack and (rest or blocks * self.block_items * self.dtype.itemsize % 4):
            raise ValueError(
                f"a trip of {self.name} must be whole blocks in whole words of 4 bytes;"
                " change trip_values, or give a pack"
            )


@dataclass(frozen=True, eq=False)
class Weights:
    """Weights that `Device.upload` has packed, once. `shape` is `(..., M, K)`, in values."""

    format: WeightFormat
    shape: tuple[int, ...]
    words: Tensor
    tables: tuple[Tensor, ...]

    @property
    def type(self) -> str:
        return self.format.name
