"""Floating-point fields, comparisons and conversions, all combinational."""

from collections.abc import Sequence

from amaranth import C, Cat, Mux, Value

from ._isa import NAN

ONE = 0x3F800000
INFINITY = 0x7F800000
SIGN = 0x80000000


class Float32:
    """The fields of an FP32 value. Subnormals count as zero."""

    def __init__(self, bits: Value) -> None:
        self.bits = bits
        self.sign = bits[31]
        self.exponent = bits[23:31]
        self.significand = bits[:23] | C(1 << 23)
        self.is_zero = self.exponent == 0
        self.is_special = self.exponent == 255
        self.is_nan = self.is_special & (bits[:23] != 0)

    def flushed(self) -> Value:
        return Mux(self.is_zero, self.bits & SIGN, self.bits)

    def rank(self) -> Value:
        """An unsigned number that sorts as the value does, with -0 below +0."""
        return Mux(self.sign, ~self.flushed(), self.flushed() | SIGN)


def shift_out_zeros(value: Value, distances: Sequence[int]) -> tuple[Value, Value]:
    """Shift left by each of `distances` that loses only zeros. Also gives which ones did."""
    taken = []
    for distance in distances:
        empty = value[-distance:] == 0
        value = Mux(empty, Cat(C(0, distance), value[:-distance]), value)
        taken.append(empty)
    return value, Cat(reversed(taken))


def shift_right_sticky(value: Value, distance: Value) -> Value:
    """`value >> distance`, with its lowest bit set if any one was lost."""
    most = 2 ** len(distance) - 1
    lost = C(2**most - 1, most) >> ~distance
    return (value >> distance) | ((value & lost) != 0)


def rounds_up(kept: Value, dropped: Value) -> Value:
    """Round to nearest, with ties to even."""
    return dropped[-1] & (kept[0] | (dropped[:-1] != 0))


def less(a: Float32, b: Float32) -> Value:
    return (a.rank() < b.rank()) & ~(a.is_nan | b.is_nan | (a.is_zero & b.is_zero))


def extreme(a: Float32, b: Float32, *, largest: Value) -> Value:
    chosen = Mux((a.rank() > b.rank()) == largest, a.flushed(), b.flushed())
    return Mux(a.is_nan | b.is_nan, NAN, chosen)


def from_fp16(bits: Value) -> Value:
    fraction, exponent, sign = bits[:10], bits[10:15], bits[15]
    normalised, zeros = shift_out_zeros(fraction, (8, 4, 2, 1))
    subnormal = Mux(fraction == 0, 0, Cat(C(0, 14), normalised[:9], (112 - zeros)[:8]))
    normal = Cat(C(0, 13), fraction, (exponent + 112)[:8])
    magnitude = Mux(exponent == 0, subnormal, Mux(exponent == 31, INFINITY, normal))
    return Mux(bits[:15] > 0x7C00, NAN, Cat(magnitude, sign))


def from_int32(bits: Value) -> Value:
    sign = bits[31]
    normalised, zeros = shift_out_zeros(Mux(sign, (-bits)[:32], bits), (16, 8, 4, 2, 1))
    truncated = Cat(normalised[8:31], (158 - zeros)[:8])
    rounded = (truncated + rounds_up(truncated, normalised[:8]))[:31]
    return Mux(bits == 0, 0, Cat(rounded, sign))


def to_int32(a: Float32) -> Value:
    distance = Mux(a.exponent < 126, 63, (157 - a.exponent)[:6])
    quarters = shift_right_sticky(Cat(C(0, 9), a.significand), distance)
    magnitude = quarters[2:] + rounds_up(quarters[2:], quarters[:2])
    saturated = Mux(a.is_nan, 0, Mux(a.sign, SIGN, SIGN - 1))
    return Mux(a.exponent > 157, saturated, Mux(a.sign, (-magnitude)[:32], magnitude))


def to_fp16(a: Float32) -> Value:
    is_normal = a.exponent > 112
    distance = Mux(is_normal, 0, Mux(a.exponent < 101, 15, (113 - a.exponent)[:4]))
    shifted = shift_right_sticky(a.significand, distance)
    truncated = Cat(shifted[13:23], Mux(is_normal, (a.exponent - 112)[:5], 0))
    rounded = (truncated + rounds_up(truncated, shifted[:13]))[:15]
    return Mux(a.is_nan, 0x7E00, Cat(Mux(a.exponent > 142, 0x7C00, rounded), a.sign))
