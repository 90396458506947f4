"""The `fpga` link: a board's host bridge, over a serial port."""

import functools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ..drivers import DeviceError, Link
from ..drivers._runtime import unpack
from ..rtl._register_map import LANE_BYTES, ConfigWord, Counter, Register, Status
from ._exchange import Exchange, Line
from ._serial_line import SerialLine
from ._waiting import Registers, wait_for_lane
from .gateware._protocol import BURST_BYTES, GREETING_BYTES, VERSION, Command, Greeting

_USED_BYTES = max(Counter) + 8  # Of a lane's registers.


class FpgaLink(Link):
    """Each poll reads all of a lane's registers, which saves a round trip for each counter."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._exchange = Exchange(line)
        self._settled: dict[int, int] = {}  # Idle lanes' registers, which only a write can change.
        greeting = self._exchange.request(Command.HELLO, 0, GREETING_BYTES)
        board = unpack(Greeting, int.from_bytes(greeting, "little"))
        if board["version"] != VERSION:
            raise DeviceError(
                f"the board's bridge has version {board['version']}, and this driver {VERSION};"
                " build the hardware again"
            )
        self.memory = range(board["memory_bytes"])
        self._lanes = unpack(ConfigWord, self.read_register(Register.CONFIG))["lanes"]
        # Two sizes, to measure the rate on the way to the longest frame.
        for size in (BURST_BYTES // 16, BURST_BYTES // 2):
            self.read_memory(0, size)

    @classmethod
    def open(cls, options: Mapping[str, Any], port: str | None) -> Self:
        if not port:
            raise ValueError("the fpga backend needs a port, such as --port /dev/ttyUSB0")
        line = SerialLine(str(port))
        try:
            return cls(line)
        except BaseException:
            line.close()
            raise

    def read_register(self, address: int) -> int:
        if address in self._settled:
            return self._settled[address]
        return int.from_bytes(self._exchange.request(Command.READ_REGISTERS, address, 4), "little")

    def write_register(self, address: int, value: int) -> None:
        self._settled.clear()
        self._exchange.request(Command.WRITE_REGISTERS, address, 4, value.to_bytes(4, "little"))

    def read_memory(self, address: int, size: int) -> np.ndarray:
        bursts = (
            self._exchange.request(Command.READ_MEMORY, address + at, min(BURST_BYTES, size - at))
            for at in range(0, size, BURST_BYTES)
        )
        return np.frombuffer(bytearray().join(bursts), np.uint8)

    def write_memory(self, address: int, data: np.ndarray) -> None:
        for at in range(0, data.size, BURST_BYTES):
            burst = data[at : at + BURST_BYTES].tobytes()
            self._exchange.request(Command.WRITE_MEMORY, address + at, len(burst), burst)

    def wait(self, clocks: int) -> None:
        for lane in range(self._lanes):
            wait_for_lane(functools.partial(self._poll, lane * LANE_BYTES), clocks)

    def seconds_to_move(self, size: int) -> float:
        return size / self._exchange.bytes_per_second

    def close(self) -> None:
        self._line.close()

    def _poll(self, base: int) -> Registers:
        data = self._exchange.request(Command.READ_REGISTERS, base, _USED_BYTES)
        words = dict(
            zip(range(0, _USED_BYTES, 4), np.frombuffer(data, "<u4").tolist(), strict=True)
        )
        # The status is read before the counters, so those of an idle lane are final.
        if not unpack(Status, words[Register.STATUS])["busy"]:
            self._settled |= {base + offset: word for offset, word in words.items()}
        return words.__getitem__
