"""Elementary functions, from the PE's FMA and integer ops.

Each is within 1e-6 of the true value: relatively, but for `sin`, `cos` and `log` near their zeros.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from .language import Value, maximum, minimum, where

_ROUNDER = 1.5 * 2**23  # Adding it rounds a float to an integer, which is then its low bits.
_SIGN, _EXPONENT, _FRACTION, _ONE = 0x80000000, 0x7F800000, 0x007FFFFF, 0x3F800000
_SMALLEST = 2.0**-126


def exp(x: Value) -> Value:
    x = minimum(maximum(x, -87.7), 89.0)  # The ends give powers of two that are 0 and infinity.
    biased = (x * math.log2(math.e) - 0.5) + (_ROUNDER + 127)
    rest = reduced(x, biased - (_ROUNDER + 127), math.log(2), parts=2)
    return _fit(np.exp, (0, math.log(2)), 5, rest) * (biased.bits() << 23).as_float()


def log(x: Value) -> Value:
    twos = (x.bits() - 0x3F3504F3) >> 23  # Leaves a significand between √½ and √2.
    rest = (x.bits() - (twos << 23)).as_float() - 1
    series = _fit(lambda t: np.log1p(t) / t, (0.5**0.5 - 1, 2**0.5 - 1), 8, rest)
    result = twos.to_float() * math.log(2) + rest * series
    return where(x < _SMALLEST, where(x < 0, math.nan, -math.inf), where(x < math.inf, result, x))


def reciprocal(x: Value) -> Value:
    significand = ((x.bits() & _FRACTION) + _ONE).as_float()
    y = (3 - significand) * (8 / 17)
    for _ in range(3):
        y = y + y * (1 - significand * y)
    result = y * (2 * _ONE - (x.bits() & _SIGN | x.bits() & _EXPONENT)).as_float()
    magnitude = x.bits() & _SIGN - 1
    # Zero and infinity are each other's reciprocals, and differ in every bit of the exponent.
    special = (x.bits() & _SIGN + _EXPONENT ^ _EXPONENT).as_float()
    result = where((magnitude < 1 << 23) + (magnitude > _EXPONENT - 1), special, result)
    return where(magnitude > _EXPONENT, x, result)


def rsqrt(x: Value) -> Value:
    """The inverse square root."""
    y = (0x5F375A86 - (x.bits() >> 1)).as_float()  # Halving the exponent is within 4%.
    for _ in range(3):
        y = y + (0.5 * y) * (1 - (x * y) * y)
    y = where(x > float(np.finfo(np.float32).max), 0.0, y)
    return where(x < _SMALLEST, where(x < 0, math.nan, math.inf), y)


def sin(x: Value) -> Value:
    """For |x| up to a million."""
    turns = x * (1 / math.pi) + _ROUNDER
    return _signed_sine(reduced(x, turns - _ROUNDER, math.pi, parts=3), turns)


def cos(x: Value) -> Value:
    """For |x| up to a million."""
    turns = (x * (1 / math.pi) + 0.5) + _ROUNDER
    return _signed_sine(reduced(x, (turns - _ROUNDER) - 0.5, math.pi, parts=3), turns)


def nearest_integer(x: Value) -> Value:
    """As a float, for |x| below 2**22."""
    return (x + _ROUNDER) - _ROUNDER


def reduced(x: Value, count: Value, period: float, *, parts: int) -> Value:
    """`x - count * period`, with `period` in several floats so that cancellation leaves bits."""
    for _ in range(parts):
        part = float(np.float32(period))
        x, period = x - count * part, period - part
    return x


def _signed_sine(x: Value, half_turns: Value) -> Value:
    series = _fit(lambda t: np.sinc(np.sqrt(t) / np.pi), (0, 3), 5, x * x)
    return ((half_turns.bits() << 31) + (x * series).bits()).as_float()


def _fit(function: Callable, domain: tuple[float, float], degree: int, x: Value) -> Value:
    """`function` at `x`, by the polynomial that meets it at the domain's Chebyshev points."""
    polynomial = Chebyshev.interpolate(function, degree, domain).convert(kind=Polynomial)
    *rest, second, first = map(float, polynomial.coef)
    result = x * first + second
    for coefficient in reversed(rest):
        result = result * x + coefficient
    return result
