"""A board's pin buffers, around its top."""

from typing import Any

from amaranth import Const, Elaboratable, Instance, Module, Signal, Value
from amaranth.lib import io

from .._board import Board
from ._board_top import BOARD_MODULE, LEDS


class Pins(Elaboratable):
    def __init__(self, board: Board) -> None:
        self._board = board

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        board = self._board

        def read(port: Any) -> Value:
            m.submodules += (buffer := io.Buffer("i", port))
            return buffer.i

        def drive(port: Any, value: Value) -> None:
            m.submodules += (buffer := io.Buffer("o", port))
            m.d.comb += buffer.o.eq(value)

        uart = platform.request("uart", dir="-")
        tx, leds = Signal(), Signal(LEDS)
        m.submodules.board = Instance(
            BOARD_MODULE,
            i_oscillator=read(platform.request(platform.default_clk, dir="-")),
            i_button=read(platform.request(board.reset_button, dir="-")),
            i_rx=read(uart.rx),
            o_tx=tx,
            o_leds=leds,
        )
        drive(uart.tx, tx)
        for index, led in enumerate(leds):
            drive(board.led(platform, index), led)
        for pin in board.held_high(platform):
            drive(pin, Const(1))
        return m
