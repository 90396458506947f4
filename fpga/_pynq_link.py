"""The `pynq` link: a lane in a Zynq or Versal, beside the processor that runs this driver."""

import functools
import importlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ..drivers import DeviceError, Link
from ..drivers._runtime import pack, unpack
from ..rtl._register_map import ADDRESS_BITS, IDENTITY, LANE_BYTES, ConfigWord, Control, Register
from ._waiting import Registers, wait_for_lane

MEMORY_BYTES = 64 << 20  # It must fit the kernel's contiguous memory pool.
_STOP_CLOCKS = 1 << 28  # More than the longest transfer.
_REGISTER_BYTES = 1 << ADDRESS_BITS


class PynqLink(Link):
    """Registers through `MMIO` at `base`, and one buffer from `allocate` as device memory.

    PYNQ 3.1 flushes or invalidates a whole buffer, whatever slice it is asked for. So the link
    does each at most once a ring: it flushes before a register write, and invalidates after a wait.
    """

    def __init__(self, pynq: Any, base: int) -> None:
        try:
            self._registers = pynq.MMIO(base, _REGISTER_BYTES)
            self._buffer = pynq.allocate((MEMORY_BYTES,), np.uint8, cacheable=True)
        except (OSError, RuntimeError) as error:
            raise DeviceError(
                f"PYNQ cannot map the lane ({error}); run as root, with the overlay loaded and"
                f" {MEMORY_BYTES >> 20} MB of contiguous memory free"
            ) from error
        start = int(self._buffer.device_address)
        self.memory = range(start, start + MEMORY_BYTES)
        self._is_dirty = True  # The allocator zeroed it through the cache.
        if self.memory.stop > 2**32:
            self.close()
            raise DeviceError(
                f"PYNQ gave a buffer at 0x{start:X}, beyond a lane's 32-bit addresses; put the"
                " kernel's contiguous memory pool below 4 GB"
            )

    @classmethod
    def open(cls, options: Mapping[str, Any], port: str | None) -> Self:
        base = _base_address(port)
        try:
            pynq = importlib.import_module("pynq")
        except ImportError as error:
            raise DeviceError(
                f"cannot import pynq ({error}); run on the board, in PYNQ's own environment"
            ) from error
        return cls(pynq, base)

    def read_register(self, address: int) -> int:
        return int(self._registers.read(int(address)))

    def write_register(self, address: int, value: int) -> None:
        self._flush()
        self._registers.write(int(address), int(value))  # It takes no subclass of int.

    def read_memory(self, address: int, size: int) -> np.ndarray:
        return np.asarray(self._slice(address, size))

    def write_memory(self, address: int, data: np.ndarray) -> None:
        self._is_dirty = True
        self._slice(address, data.size)[:] = data

    def wait(self, clocks: int) -> None:
        for base in self._lane_bases():
            wait_for_lane(functools.partial(self._poll, base), clocks)
        self._flush()  # Invalidating would lose what is only in the cache.
        self._buffer.invalidate()

    def close(self) -> None:
        # After Ctrl-C a lane may still be writing to memory that the kernel would hand on.
        if self.read_register(Register.IDENTITY) == IDENTITY:
            for base in self._lane_bases():
                self.write_register(base + Register.CONTROL, pack(Control, {"stop": 1}))
            self.wait(_STOP_CLOCKS)
        self._buffer.freebuffer()

    def _lane_bases(self) -> range:
        lanes = unpack(ConfigWord, self.read_register(Register.CONFIG))["lanes"]
        return range(0, lanes * LANE_BYTES, LANE_BYTES)

    def _flush(self) -> None:
        if self._is_dirty:
            self._buffer.flush()
            self._is_dirty = False

    def _poll(self, base: int) -> Registers:
        return lambda offset: self.read_register(base + offset)

    def _slice(self, address: int, size: int) -> Any:
        if not self.memory.start <= address <= address + size <= self.memory.stop:
            raise DeviceError(f"{size} bytes at 0x{address:X} are outside device memory")
        return self._buffer[address - self.memory.start :][:size]


def _base_address(port: str | None) -> int:
    try:
        base = int(port or "", 0)
    except ValueError:
        base = -1
    if base < 0 or base % _REGISTER_BYTES:
        raise ValueError(
            "the pynq backend's port is the lane's address in the overlay, a multiple of"
            f" 0x{_REGISTER_BYTES:X} such as --port 0xA0000000, not {port!r}"
        )
    return base
