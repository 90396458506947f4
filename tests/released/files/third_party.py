"""A package's own link, with only the members that commit d8adbd8 asks for."""

from importlib.metadata import entry_points

import numpy as np
from cgla.drivers import Link


class ForwardingLink(Link):
    """A model lane with 64 KB of memory, which does not start at address 0."""

    def __init__(self, inner):
        self._inner = inner
        self._last_read = np.empty(0, np.uint8)
        self.memory = range(0x30000, 0x40000)

    @classmethod
    def open(cls, options, port):
        assert port == "slot0"
        assert set(options) <= {"lanes", "units", "lmm_kb", "bus_bits", "features"}
        return cls(entry_points(group="cgla.backends")["model"].load().open(options, None))

    def read_register(self, address):
        return self._lane().read_register(address)

    def write_register(self, address, value):
        self._lane().write_register(address, value)

    def read_memory(self, address, size):
        assert self.memory.start <= address <= address + size <= self.memory.stop
        self._last_read = np.array(self._lane().read_memory(address, size))
        return self._last_read

    def write_memory(self, address, data):
        assert (data.dtype, data.ndim) == (np.uint8, 1)
        assert self.memory.start <= address <= address + data.size <= self.memory.stop
        self._lane().write_memory(address, data.copy())

    def wait(self, clocks):
        self._lane().wait(clocks)

    def close(self):
        self._inner.close()

    def _lane(self):
        """Spoils the last read, which need only stay valid until the link's next call."""
        self._last_read.fill(0xFF)
        return self._inner


class TimedLink(ForwardingLink):
    def seconds_to_move(self, size):
        return size / 1e9
