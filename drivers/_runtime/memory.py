"""Device memory: buffers that stay at the top, and each call's scratch space below them."""

import weakref
from dataclasses import dataclass

import numpy as np

from .link import Link

ALIGNMENT = 32  # The widest beat, and a command.
_UNKNOWN: tuple[int, range] = -1, range(0)  # A count of residents, and the space below them.


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


@dataclass(frozen=True, eq=False)
class Resident:
    """A buffer that stays in device memory until this object is dropped."""

    address: int
    size: int


class Memory:
    """Residents take at most three quarters, so that a call always has room to stream through."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._start = aligned(link.memory.start)
        self._stop = link.memory.stop - link.memory.stop % ALIGNMENT
        self._floor = self._start + (self._stop - self._start) // 4
        self._residents: weakref.WeakSet[Resident] = weakref.WeakSet()
        self._scratch = _UNKNOWN

    @property
    def scratch(self) -> range:
        count = len(self._residents)
        if self._scratch[0] != count:  # A model has hundreds of residents, and they seldom change.
            lowest = min((resident.address for resident in self._residents), default=self._stop)
            self._scratch = count, range(self._start, lowest)
        return self._scratch[1]

    def keep(self, data: np.ndarray) -> Resident | None:
        """Write `data` to the highest gap that holds it, if there is one."""
        size, ceiling = aligned(data.size), self._stop
        for resident in sorted(self._residents, key=lambda r: -r.address):
            if ceiling - size >= resident.address + resident.size:
                break
            ceiling = resident.address
        if ceiling - size < self._floor:
            return None
        self._link.write_memory(ceiling - size, data)
        self._residents.add(resident := Resident(ceiling - size, size))
        self._scratch = _UNKNOWN
        return resident
