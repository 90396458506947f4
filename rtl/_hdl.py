"""Small idioms that the blocks share."""

from typing import Any

from amaranth import Module, Signal


def wire(m: Module, value: Any, name: str) -> Any:
    """A name for `value`, to find it in the Verilog and in waveforms."""
    signal = Signal.like(value, name=name)
    m.d.comb += signal.eq(value)
    return signal


def staged(m: Module, value: Any, name: str) -> Any:
    """`value` a clock later. It loads under the enclosing `If` and, being data, has no reset."""
    signal = Signal.like(value, name=name, reset_less=True)
    m.d.sync += signal.eq(value)
    return signal


def delayed(m: Module, value: Any, name: str) -> Any:
    """`value` a clock later, and zero after a reset."""
    signal = Signal.like(value, name=name, reset_less=False)
    m.d.sync += signal.eq(value)
    return signal
