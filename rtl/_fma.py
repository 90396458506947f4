"""The FP32 fused multiply-add."""

from amaranth import C, Cat, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ._float import INFINITY, Float32, rounds_up, shift_out_zeros, shift_right_sticky
from ._hdl import delayed, staged, wire
from ._isa import NAN


class Fma(wiring.Component):
    """`a * b + c`, rounded once to nearest even. Subnormal operands and results become zero.

    It takes a new case every clock. `a` and `b` come with `start`, `c` comes a clock later, and
    `result` is valid, unregistered, four clocks after `start`. Only the addend's path is in a
    column's four-clock loop.

    The smaller term is shifted right rather than the addend across the product, which keeps the
    datapath at 51 bits: fewer LUTs, and one machine word in a simulator.
    """

    start: In(1)
    a: In(32)
    b: In(32)
    c: In(32)
    result: Out(32)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        a, b, c = Float32(self.a), Float32(self.b), Float32(self.c)
        aligning = delayed(m, self.start, "aligning")
        adding = delayed(m, aligning, "adding")
        normalising = delayed(m, adding, "normalising")

        # Multiply. An exponent is that of its significand's top bit, with FP32's bias.
        with m.If(self.start):
            is_zero, is_special = a.is_zero | b.is_zero, a.is_special | b.is_special
            product = staged(m, a.significand * b.significand, "product")
            product_exponent = staged(m, a.exponent + b.exponent - 126, "product_exponent")
            product_sign = staged(m, a.sign ^ b.sign, "product_sign")
            product_zero = staged(m, is_zero, "product_zero")
            product_special = staged(m, is_special, "product_special")
            product_nan = staged(m, a.is_nan | b.is_nan | (is_zero & is_special), "product_nan")

        # Align. Two extra bits suffice: a term that loses any is too small to cancel the other.
        with m.If(aligning):
            gap = product_exponent - c.exponent
            product_leads = c.is_zero | ((gap >= 0) & ~product_zero)
            product_term = Mux(product_zero, 0, Cat(C(0, 2), product))
            addend_term = Mux(c.is_zero, 0, Cat(C(0, 26), c.significand))
            distance = Mux(gap < 0, c.exponent - product_exponent, gap)[:10]
            distance = Mux(distance > 63, 63, distance[:6])
            trailing = shift_right_sticky(Mux(product_leads, addend_term, product_term), distance)
            opposed = product_sign ^ c.sign
            is_special = product_special | c.is_special
            is_nan = product_nan | c.is_nan | (product_special & c.is_special & opposed)
            sign_of_product = Mux(is_special, product_special, product_leads)

            large = staged(m, Mux(product_leads, product_term, addend_term), "large")
            small = staged(m, trailing, "small")
            exponent = staged(m, Mux(product_leads, product_exponent, c.exponent), "exponent")
            sign = staged(m, Mux(sign_of_product, product_sign, c.sign), "sign")
            subtract = staged(m, opposed & ~is_special, "subtract")
            special = staged(m, Cat(is_special, is_nan), "special")

        # Add.
        with m.If(adding):
            difference = large - small
            negative = subtract & (difference < 0)
            magnitude = Mux(negative, (small - large)[:50], difference[:50])
            total = staged(m, Mux(subtract, magnitude, large + small), "total")
            total_exponent = staged(m, exponent + 1, "total_exponent")
            total_sign = staged(m, sign ^ negative, "total_sign")
            total_subtract = staged(m, subtract, "total_subtract")
            total_special = staged(m, special, "total_special")

        # Normalise to within three bits; the next stage has time for the rest.
        with m.If(normalising):
            shifted, nibbles = shift_out_zeros(total, (32, 16, 8, 4))
            is_zero = total == 0
            coarse = staged(m, shifted[22:] | (shifted[:22] != 0), "coarse")
            coarse_exponent = staged(m, total_exponent - (nibbles << 2), "coarse_exponent")
            coarse_sign = staged(m, total_sign & ~(is_zero & total_subtract), "coarse_sign")
            coarse_zero = staged(m, is_zero, "coarse_zero")
            coarse_special = staged(m, total_special, "coarse_special")

        # Round. Just below the normal range IEEE 754 keeps 23 bits, so 24 ones always round up.
        fine, bits = shift_out_zeros(coarse, (2, 1))
        fine_exponent = (coarse_exponent - bits)[:11]
        truncated = Cat(fine[5:28], fine_exponent)
        increment = rounds_up(truncated, fine[:5]) | (fine_exponent == 0)
        rounded = wire(m, (truncated + increment)[:34], "rounded")
        final_exponent = rounded[23:].as_signed()
        finite = Mux(final_exponent > 254, INFINITY, rounded[:31])
        finite = Mux(coarse_zero | (final_exponent < 1), 0, finite)
        signed = Cat(Mux(coarse_special[0], INFINITY, finite), coarse_sign)
        m.d.comb += self.result.eq(Mux(coarse_special[1], NAN, signed))
        return m
