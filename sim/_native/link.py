"""What the `model` and `rtl` links share: lanes in a C++ library, on one memory."""

import ctypes
import threading
from abc import abstractmethod
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_bool, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...drivers import DeviceError, Link
from ...rtl import Config
from ...rtl._register_map import LANE_BYTES

MEMORY_BYTES = 2 << 30  # Only the pages in use take any of the host's.
MEMORY_LATENCY = 32  # Clocks from a read's address to its data, and from a write to its response.

_SIGNATURES = {
    "lane_create": (c_void_p, c_void_p, c_uint64),
    "lane_destroy": (None, c_void_p),
    "lane_read": (c_uint64, c_void_p, c_uint32),
    "lane_write": (c_bool, c_void_p, c_uint32, c_uint32),
    "lane_run": (c_bool, c_void_p, c_uint64),
}


def simulated_config(options: Mapping[str, Any], port: str | None) -> Config:
    if port is not None:
        raise ValueError("a simulated lane has no port")
    return Config(**options)


def sources_beside(module_file: str, *names: str) -> dict[str, str]:
    """The texts of the files in a module's folder, by their last names."""
    return {Path(name).name: (Path(module_file).parent / name).read_text() for name in names}


def lane_headers() -> dict[str, str]:
    """The C++ that every simulated lane includes."""
    return sources_beside(__file__, "lane.h", "simd.h")


class NativeLink(Link):
    """Each lane runs on its own thread, a slice at a time so that Ctrl-C gets through."""

    _SLICE_UNIT_CLOCKS: int

    def __init__(self, config: Config, *, memory_bytes: int = MEMORY_BYTES) -> None:
        self._library = ctypes.CDLL(str(self._build(config)))
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self._library, name)
            function.restype, function.argtypes = result, arguments
        self.memory = range(memory_bytes)
        self._bytes = np.zeros(memory_bytes, np.uint8)
        create = self._library.lane_create
        self._lanes = [create(self._bytes.ctypes.data, memory_bytes) for _ in range(config.lanes)]
        self._slice = self._SLICE_UNIT_CLOCKS // config.units
        self._turns = [threading.Lock() for _ in self._lanes]

    @staticmethod
    @abstractmethod
    def _build(config: Config) -> Path:
        """The library, which has the functions of `lane.h`."""

    @classmethod
    def open(cls, options: Mapping[str, Any], port: str | None) -> Self:
        return cls(simulated_config(options, port))

    def read_register(self, address: int) -> int:
        value = self._call("lane_read", *self._decode(address))
        if value >> 32:
            raise DeviceError(f"the lane does not answer a read of register 0x{address:X}")
        return value

    def write_register(self, address: int, value: int) -> None:
        if not self._call("lane_write", *self._decode(address), value):
            raise DeviceError(f"the lane does not answer a write to register 0x{address:X}")

    def read_memory(self, address: int, size: int) -> np.ndarray:
        if not 0 <= address <= address + size <= self._bytes.size:
            raise DeviceError(f"{size} bytes at 0x{address:X} are outside device memory")
        return self._bytes[address : address + size]

    def write_memory(self, address: int, data: np.ndarray) -> None:
        self.read_memory(address, data.size)[:] = data

    def wait(self, clocks: int) -> None:
        abandoned = threading.Event()

        def run(lane: int) -> None:
            for done in range(0, clocks, self._slice):
                is_busy = self._call("lane_run", lane, min(self._slice, clocks - done))
                if not is_busy or abandoned.is_set():
                    return

        # No thread is kept between waits, because a forked child would not have it.
        with ThreadPoolExecutor(len(self._turns), "lane") as threads:
            try:
                others = [threads.submit(run, lane) for lane in range(1, len(self._lanes))]
                run(0)
                for other in others:
                    other.result()
            finally:
                abandoned.set()

    def close(self) -> None:
        while self._lanes:
            with self._turns[len(self._lanes) - 1]:
                self._library.lane_destroy(self._lanes.pop())
        self._bytes = np.empty(0, np.uint8)

    def _call(self, function: str, lane: int, *arguments: int) -> int:
        # After Ctrl-C, a lane's thread may still be in its last slice.
        with self._turns[lane]:
            return getattr(self._library, function)(self._lanes[lane], *arguments)

    def _decode(self, address: int) -> tuple[int, int]:
        if not 0 <= address < len(self._lanes) * LANE_BYTES:
            raise DeviceError(f"no lane has a register at 0x{address:X}")
        return divmod(address, LANE_BYTES)
