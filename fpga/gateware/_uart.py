"""A UART: eight data bits, no parity and one stop bit."""

from fractions import Fraction

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import cdc, stream, wiring
from amaranth.lib.wiring import In, Out

_STOP_BIT = 9


class Receiver(wiring.Component):
    """Samples each bit in its middle. A byte with no stop bit is dropped."""

    pin: In(1, init=1)
    bytes: Out(stream.Signature(8, always_ready=True))

    def __init__(self, *, clocks_per_bit: Fraction) -> None:
        self._clocks_per_bit = clocks_per_bit
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        level = Signal(init=1)
        m.submodules.synchroniser = cdc.FFSynchronizer(self.pin, level, init=1)
        receiving, bit = Signal(), Signal(range(_STOP_BIT + 1))
        # Finding the start bit's edge takes half a clock on average.
        head_start = Fraction(1, 2) + 1 / (2 * self._clocks_per_bit)
        tick = _bit_timer(m, self._clocks_per_bit, running=receiving, head_start=head_start)

        m.d.sync += self.bytes.valid.eq(0)
        with m.If(~receiving):
            m.d.sync += [receiving.eq(~level), bit.eq(0)]
        with m.Elif(tick):
            m.d.sync += bit.eq(bit + 1)
            with m.If(bit == 0):
                m.d.sync += receiving.eq(~level)  # A glitch is not a start bit.
            with m.Elif(bit == _STOP_BIT):
                m.d.sync += [receiving.eq(0), self.bytes.valid.eq(level)]
            with m.Else():
                m.d.sync += self.bytes.payload.eq(Cat(self.bytes.payload[1:], level))
        return m


class Transmitter(wiring.Component):
    """Takes a byte whenever the last one's stop bit has ended."""

    bytes: In(stream.Signature(8))
    pin: Out(1, init=1)

    def __init__(self, *, clocks_per_bit: Fraction) -> None:
        self._clocks_per_bit = clocks_per_bit
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits, left = Signal(8), Signal(range(_STOP_BIT + 2))
        tick = _bit_timer(m, self._clocks_per_bit, running=left != 0, head_start=Fraction(0))
        m.d.comb += self.bytes.ready.eq(left == 0)
        with m.If(self.bytes.valid & self.bytes.ready):
            m.d.sync += [self.pin.eq(0), bits.eq(self.bytes.payload), left.eq(_STOP_BIT + 1)]
        with m.Elif(tick):
            m.d.sync += [Cat(self.pin, bits).eq(Cat(bits, C(1))), left.eq(left - 1)]
        return m


def _bit_timer(
    m: Module, clocks_per_bit: Fraction, *, running: Value, head_start: Fraction
) -> Value:
    """High once a bit. It counts in fractions of a clock, so no error builds up over a byte."""
    period, step = clocks_per_bit.as_integer_ratio()
    phase = Signal(range(period))
    tick = running & (phase >= period - step)
    advanced = Mux(tick, phase + step - period, phase + step)
    m.d.sync += phase.eq(Mux(running, advanced, int(head_start * period)))
    return tick
