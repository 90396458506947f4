"""Small idioms that the blocks share."""

from typing import Any

from amaranth import Module, Mux, Signal, Value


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


def record(m: Module, layout: Any, name: str, /, **fields: Any) -> Any:
    """A struct that is wired from its `fields`. The others are zero."""
    signal = Signal(layout, name=name)
    m.d.comb += [signal[field].eq(value) for field, value in fields.items()]
    return signal


def any_open(m: Module, opens: Any, closes: Any, most: int, name: str) -> Value:
    """Whether, before this clock, more have opened than closed. At `most` so many are open."""
    count = Signal(range(most + 1), name=name)
    with m.If(opens != closes):
        m.d.sync += count.eq(Mux(opens, count + 1, count - 1))
    return count != 0
