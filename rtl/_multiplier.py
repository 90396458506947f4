"""Four hard multipliers, shared by the FMA and the int8 dot product."""

from amaranth import C, Cat, Module, Mux, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ._float import Float32
from ._hdl import staged

_SPLIT = 17  # An FPGA's multiplier takes 18 signed bits. The other 7, with a sign, are a byte wide.


class Multiplier(wiring.Component):
    """Multiplies two FP32 values' significands or, if `bytewise`, their four pairs of int8s.

    `product` or `dot`, the sum of the four, is valid, unregistered, a clock after `start`. The
    product of a zero or a subnormal is zero.

    With a set of multipliers for each use, eight units take most of an ECP5's, and the placer
    leaves some a whole chip away from their units.
    """

    start: In(1)
    bytewise: In(1)
    a: In(32)
    b: In(32)
    product: Out(48)
    dot: Out(signed(18))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        a, b = Float32(self.a), Float32(self.b)
        low, high = slice(_SPLIT), slice(_SPLIT, None)

        def factor(value: Float32, part: slice, byte: int) -> Value:
            piece = Cat(value.significand[part], C(0, 1)).as_signed()
            return Mux(self.bytewise, value.bits.word_select(byte, 8).as_signed(), piece)

        with m.If(self.start):
            parts = ((low, low), (high, high), (low, high), (high, low))
            p = [factor(a, i, n) * factor(b, j, n) for n, (i, j) in enumerate(parts)]
            is_zero = (a.is_zero | b.is_zero) & ~self.bytewise
            lows = staged(m, Mux(is_zero, 0, p[0][: 2 * _SPLIT]), "lows")
            highs = staged(m, Mux(is_zero, 0, p[1][:16]), "highs")
            cross = staged(m, Mux(is_zero, 0, (p[2] + p[3])[:25]), "cross")

        m.d.comb += [
            self.product.eq(Cat(lows[:_SPLIT], Cat(lows[_SPLIT:], highs) + cross)),
            self.dot.eq(lows[:16].as_signed() + highs.as_signed() + cross[:17].as_signed()),
        ]
        return m
