"""What the driver needs to know of a type of weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .language import Value

Trip = Sequence[Value]
Encoder = Callable[[np.ndarray], np.ndarray]  # From [rows, ...] to uint32[rows, trips * width].


@dataclass(frozen=True)
class Expansion:
    """A kernel that runs `repeats` times a trip, from `reads` elements to `writes` of them."""

    kernel: Callable[[Trip], Sequence[Value]]
    reads: int
    writes: int
    repeats: int = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class MatmulType:
    """Weights come as blocks of `block_items` items of `dtype`, each for `block_values` of K.

    One trip of `kernel` takes `trip_values` of K. The encoders make that `widths` elements of
    weights and of activations. If there are `expansions`, they share the weights' elements out in
    order, and the kernel gets what they write.
    """

    name: str
    dtype: type = np.uint8
    block_items: int
    block_values: int
    trip_values: int
    widths: tuple[int, int]
    weights: Encoder
    activations: Encoder
    expansions: tuple[Expansion, ...] = ()
    kernel: Callable[[Trip, Trip], Value]
