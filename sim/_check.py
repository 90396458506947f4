"""Whether `model` still describes the RTL: slices of a run's matmuls, replayed on both."""

import heapq
import math
from dataclasses import dataclass

import numpy as np

from ..drivers import DeviceError, open_device
from ..drivers._host import CglaError
from ..rtl import Config
from ._replay import first_difference

MOST_SLICES = 1000
SLICE_ROWS = 128  # Of each operand, at most.
SLICE_MACS = 1 << 21


@dataclass(frozen=True, eq=False)
class _Slice:
    type: str
    w: np.ndarray
    x: np.ndarray

    def __str__(self) -> str:
        return f"{self.type} slice with M={len(self.w)}, N={len(self.x)}, K={self.x.shape[1]}"

    def run(self, backend: str, config: Config) -> tuple[np.ndarray, int]:
        """The result and the clocks, on a lane that has just been reset."""
        with open_device(backend, **config.as_dict()) as device:
            try:
                return device.matmul(self.w, self.x, self.type), device.counters.cycles
            except DeviceError as error:
                raise _disagreement(self, f"on {backend}, {error}") from error


class Check:
    """Keeps a seeded sample of `count` slices. A larger matmul is likelier to give one."""

    def __init__(self, count: int, *, seed: int = 0) -> None:
        if not 1 <= count <= MOST_SLICES:
            raise CglaError(f"--check must be from 1 to {MOST_SLICES}, not {count}")
        self._count = count
        self._rng = np.random.default_rng(seed)
        self._offers = 0
        self._kept: list[tuple[float, int, _Slice]] = []  # A heap, with the first to go on top.

    def offer(self, type: str, w: np.ndarray, x: np.ndarray) -> None:
        """One matmul's operands, of which it copies what it keeps. `w` may be cut short."""
        if not w.size or not x.size:
            return
        self._offers += 1
        priority = -self._rng.exponential() / math.sqrt(w.shape[-2] * x.size)
        if len(self._kept) == self._count:
            if priority <= self._kept[0][0]:
                return
            heapq.heappop(self._kept)
        products = max(SLICE_MACS // x.shape[-1], 1)
        w = self._rows(w, min(SLICE_ROWS, products))
        x = self._rows(x, min(SLICE_ROWS, products // len(w)))
        heapq.heappush(self._kept, (priority, self._offers, _Slice(type, w, x)))

    def replay(self, config: Config) -> str:
        """A line for the run's summary. The first disagreement raises `CglaError`."""
        if not self._kept:
            raise CglaError("no matmul ran on the lane, so there is nothing to check")
        measured = 0
        for _, _, part in sorted(self._kept, key=lambda kept: kept[1]):
            expected, predicted = part.run("model", config)
            actual, clocks = part.run("rtl", config)
            if difference := first_difference(actual, expected, "model"):
                raise _disagreement(part, difference)
            if clocks != predicted:
                raise _disagreement(part, f"it takes {clocks:,} clocks, not {predicted:,}")
            measured += clocks
        return (
            f"Check:  {len(self._kept)} slices, {measured:,} clocks on RTL: the model has the same"
            " bits and clocks"
        )

    def _rows(self, operand: np.ndarray, most: int) -> np.ndarray:
        """A copy of some neighbouring rows of one of the operand's matrices."""
        rows = operand[tuple(self._rng.integers(size) for size in operand.shape[:-2])]
        most = min(most, len(rows))
        count = self._rng.integers((most + 1) // 2, most + 1)
        start = self._rng.integers(len(rows) - count + 1)
        return rows[start : start + count].copy()


def _disagreement(part: _Slice, cause: str) -> CglaError:
    return CglaError(
        f"the RTL and the model disagree on a {part}: {cause};"
        " run `cgla sim`, and if the RTL is right, change the model to match"
    )
