"""Device memory: buffers, and a staging area through which those that do not fit can stream."""

from bisect import bisect
from collections import deque
from typing import NamedTuple

import numpy as np

from .._host import DeviceError

ALIGNMENT = 32  # The widest beat, and a command.
MOST_BYTES = 1 << 31  # Of one buffer: a list's addresses have 32 bits.
_MOST_STAGING = 16 << 20


class OutOfMemory(DeviceError):
    """Device memory has no room for a buffer that may not stream."""


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


class Buffer:
    """Bytes that have no home yet, or are at `address` in device memory, or are on the `host`.

    Dropping it frees its memory.
    """

    def __init__(self, size: int, *, may_stream: bool) -> None:
        self.size = size
        self.may_stream = may_stream
        self.address: int | None = None
        self.host: np.ndarray | None = None
        self.version = 0  # How many assignments to it have been recorded.
        self.memory: Memory | None = None

    @property
    def has_home(self) -> bool:
        return self.address is not None or self.host is not None

    def release(self) -> None:
        if self.memory and self.address is not None:
            self.memory.free(self.address, self.size)
        self.address = self.host = None

    def __del__(self) -> None:
        self.release()


class Region(NamedTuple):
    """Where an array is during one job: at `address` of the device's memory, or of `host`."""

    address: int
    host: np.ndarray | None = None


class Memory:
    """First fit, so that a program which repeats itself gets the same addresses again."""

    def __init__(self, addresses: range) -> None:
        start, stop = aligned(addresses.start), addresses.stop - addresses.stop % ALIGNMENT
        self.staging = range(start, start + aligned(min((stop - start) // 4, _MOST_STAGING)))
        self.capacity = stop - self.staging.stop
        self._gaps = [(self.staging.stop, stop)]
        self._freed: deque[tuple[int, int]] = deque()  # The collector may free at any moment.

    @property
    def free_bytes(self) -> int:
        self._reclaim()
        return sum(stop - start for start, stop in self._gaps)

    @property
    def largest_gap(self) -> int:
        self._reclaim()
        return max((stop - start for start, stop in self._gaps), default=0)

    def place(self, buffer: Buffer, *, from_top: bool = False) -> bool:
        """Give `buffer` an address, if any gap holds it."""
        self._reclaim()
        size, indices = _footprint(buffer.size), range(len(self._gaps))
        for index in reversed(indices) if from_top else indices:
            start, stop = self._gaps[index]
            if stop - start >= size:
                rest = (start, stop - size) if from_top else (start + size, stop)
                self._gaps[index : index + 1] = [rest] if stop - start > size else []
                buffer.address, buffer.memory = stop - size if from_top else start, self
                return True
        return False

    def free(self, address: int, size: int) -> None:
        self._freed.append((address, address + _footprint(size)))

    def _reclaim(self) -> None:
        while self._freed:
            start, stop = self._freed.popleft()
            first = last = bisect(self._gaps, (start, stop))
            if last < len(self._gaps) and self._gaps[last][0] == stop:
                stop, last = self._gaps[last][1], last + 1
            if first and self._gaps[first - 1][1] == start:
                start, first = self._gaps[first - 1][0], first - 1
            self._gaps[first:last] = [(start, stop)]


def _footprint(size: int) -> int:
    return aligned(max(size, 1))
