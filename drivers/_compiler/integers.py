"""Products and quotients of 32-bit integers, for which the PE has no op."""

from .element_types import BOOL, UINT32
from .elementary import ROUNDER, ROUNDER_BITS, plain_reciprocal
from .language import Value, as_value, constant_of, dot, where

_BYTE_SIGNS = 0x80808080
_DOT_STEPS = 9  # Of a product with a constant.
_SHORTFALL = 1 - 2.0**-20  # More than a quotient's rounding errors, so that none is too large.


def product(a: Value, b: Value) -> Value:
    """The low 32 bits, as an int32."""
    if constant_of(a) is not None:
        a, b = b, a
    factor = constant_of(b.bits())
    if factor is None and BOOL in (a.dtype, b.dtype):
        flag, other = (a, b) if a.dtype == BOOL else (b, a)
        return where(flag, other.bits(), 0)
    a = a.bits()
    if factor is None:
        return _long_product(a, b.bits())
    size = abs(int(factor))
    if size.bit_count() > _DOT_STEPS:
        return _long_product(a, int(factor))
    terms = [a << bit for bit in range(32) if size >> bit & 1]
    result = sum(terms[1:], terms[0]) if terms else as_value(0)
    return -result if factor < 0 else result


def quotient_and_remainder(a: Value, b: Value) -> tuple[Value, Value]:
    """As NumPy's `divmod`, which rounds down and gives zeros if `b` is zero."""
    divisor = constant_of(b)
    if divisor is not None and divisor > 0:
        if int(divisor).bit_count() == 1:
            return a >> int(divisor).bit_length() - 1, a & int(divisor) - 1
        if a.dtype == UINT32:
            return _unsigned_division(a, b)
        sign = a >> 31  # For a negative, a // b is ~(~a // b).
        quotient, rest = _unsigned_division(a ^ sign, b)
        return quotient ^ sign, (rest ^ sign) + (sign & b)
    if a.dtype == UINT32:
        quotient, rest = _unsigned_division(a, b)
    else:
        size = abs(b).unsigned()
        quotient, rest = _unsigned_division(abs(a).unsigned(), size)
        signs_differ = (a ^ b) < 0
        quotient = where(signs_differ, where(rest, ~quotient, -quotient), quotient)
        rest = where(signs_differ, where(rest, size - rest, 0), rest)
        rest = where(b < 0, -rest, rest)
    return where(b, quotient, 0), where(b, rest, 0)


def _long_product(a: Value, b: Value | int) -> Value:
    """In base 256, with signed digits: one DOT adds up each column of the long multiplication."""
    digits = (a + _BYTE_SIGNS) ^ _BYTE_SIGNS
    others = (b + _BYTE_SIGNS) ^ _BYTE_SIGNS
    backwards = others & 0xFF
    result = dot([digits], [as_value(backwards)])
    for shift in (8, 16, 24):
        backwards = (backwards << 8) + (others >> shift & 0xFF)
        result += dot([digits], [as_value(backwards)]) << shift
    return result


def _unsigned_division(a: Value, b: Value) -> tuple[Value, Value]:
    """Floats estimate the quotient's high 22 bits and then its rest, which is at most 1 short."""
    divisor = constant_of(b)
    inverse = 1 / divisor if divisor else plain_reciprocal(b.to_float())

    def rounded_down(x: Value, scale: float) -> Value:
        return (x.to_float() * (inverse * (scale * _SHORTFALL)) - 0.5 + ROUNDER).bits()

    def less(x: Value, multiple: Value) -> Value:
        difference = x.bits() - product(multiple, b)
        return difference.unsigned() if a.dtype == UINT32 else difference

    high = rounded_down(a, 2.0**-10) << 10
    rest = less(a, high)
    low = rounded_down(rest, 1) - ROUNDER_BITS
    rest = less(rest, low)
    is_exact = rest < b
    return high + low + where(is_exact, 0, 1), where(is_exact, rest, rest - b)
