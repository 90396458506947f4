"""A board's own top under Verilator, with its UART's pins on a pseudo-terminal."""

import ctypes
import os
import select
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import POINTER, c_bool, c_char_p, c_uint32, c_uint64, c_void_p
from typing import NoReturn

from ...fpga._target import Target
from ...fpga.gateware._board_top import BOARD_MODULE
from ...fpga.gateware._protocol import BAUD
from .._native import sources_beside, verilated_library

SLICE_CLOCKS = 1 << 11
QUIET_CLOCKS = 1 << 16  # Longer than the bridge takes over its longest frame.
_NAP = 0.02  # Seconds.
_CHUNK_BYTES = 256
_SIGNATURES = {
    "board_create": (c_void_p, c_uint64, c_uint64),
    "board_destroy": (None, c_void_p),
    "board_press": (None, c_void_p, c_bool),
    "board_leds": (c_uint32, c_void_p),
    "board_run": (None, c_void_p, c_uint64, *(c_char_p, POINTER(c_uint32)) * 2),
}


class VirtualBoard:
    """Only the PLL is replaced. The host's end of the line runs at `baud`."""

    def __init__(self, target: Target, *, baud: int = BAUD) -> None:
        sources = target.sources() | sources_beside(__file__, "pll.v", "board.cpp")
        path = verilated_library(sources, top=BOARD_MODULE, prefix="Vboard", what=target.name)
        self._library = ctypes.CDLL(str(path))
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self._library, name)
            function.restype, function.argtypes = result, arguments
        self._board = self._library.board_create(target.clock_mhz * 10**6, baud)
        self.unsent = bytearray()  # What the host has written, and the line has yet to carry.
        self.quiet_clocks = 0
        self.reset()

    @property
    def leds(self) -> int:
        return self._library.board_leds(self._board)

    def reset(self) -> None:
        """Press the button, and let it go."""
        for is_down in (True, False):
            self._library.board_press(self._board, is_down)
            self.run()

    def run(self) -> bytes:
        """Run for a slice, and return what the board sent."""
        offered, heard = (
            bytes(self.unsent[:_CHUNK_BYTES]),
            ctypes.create_string_buffer(_CHUNK_BYTES),
        )
        sent, count = c_uint32(len(offered)), c_uint32(_CHUNK_BYTES)
        self._library.board_run(self._board, SLICE_CLOCKS, offered, sent, heard, count)
        del self.unsent[: sent.value]
        self.quiet_clocks = 0 if offered or count.value else self.quiet_clocks + SLICE_CLOCKS
        return heard.raw[: count.value]

    def serve(self, terminal: int) -> NoReturn:
        """With no traffic it runs slowly, to spare the CPU. A waiting host's polls are traffic."""
        while True:
            nap = _NAP if self.quiet_clocks > QUIET_CLOCKS else 0
            if len(self.unsent) < _CHUNK_BYTES and select.select([terminal], [], [], nap)[0]:
                self.unsent += os.read(terminal, _CHUNK_BYTES)
            with suppress(BlockingIOError):  # As on a real line, what nobody reads is lost.
                os.write(terminal, self.run())

    def close(self) -> None:
        self._library.board_destroy(self._board)


@contextmanager
def pseudo_terminal() -> Iterator[tuple[int, str]]:
    """The board's end and the host's path. Holding the host's end open lets hosts come and go."""
    ours, theirs = os.openpty()
    try:
        tty.setraw(theirs)
        os.set_blocking(ours, False)
        yield ours, os.ttyname(theirs)
    finally:
        os.close(ours)
        os.close(theirs)
