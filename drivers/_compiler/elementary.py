"""Elementary functions and the division of floats, from the PE's FMA and integer ops.

Each is within 1e-6 of the true value: relatively, but for `sin`, `cos` and `log` near their zeros.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from .language import (
    INFINITY,
    SIGN,
    SMALLEST,
    Value,
    as_float_value,
    constant_of,
    maximum,
    minimum,
    where,
)

ROUNDER = 1.5 * 2**23  # Adding it rounds a float to an integer, which is then its low bits.
ROUNDER_BITS = 0x4B400000
_FRACTION, _ONE = 0x007FFFFF, 0x3F800000
_WIDEST_ANGLE = 2.0**21  # Beyond it, floats miscount the half turns.
_LARGEST_QUOTIENT = 2.0**20  # Beyond it, a rounded quotient may miss the nearest integers.


def _fitted(function: Callable, domain: tuple[float, float], degree: int) -> list[float]:
    """The polynomial that meets `function` at the domain's Chebyshev points."""
    return Chebyshev.interpolate(function, degree, domain).convert(kind=Polynomial).coef.tolist()


_EXP = _fitted(np.exp, (0, math.log(2)), 5)
_LOG = _fitted(lambda t: np.log1p(t) / t, (0.5**0.5 - 1, 2**0.5 - 1), 8)
_SINE = _fitted(lambda t: np.sinc(np.sqrt(t) / np.pi), (0, 3), 5)
_TANH = _fitted(lambda t: np.tanh(np.sqrt(t)) / np.sqrt(t), (0, 0.75**2), 5)
_ERF = _fitted(np.vectorize(lambda t: math.erf(t**0.5) / t**0.5), (0, 1), 6)
_LOG_ERFC = _fitted(np.vectorize(lambda t: math.log(math.erfc(t + 1))), (0, 3), 8)


def _on_numbers(
    exact: Callable[[float], float],
) -> Callable[[Callable[[Value], Value]], Callable[[Value | float], Value]]:
    """Lets a function take a number too. The host finds that result with `exact`, in no steps."""

    def decorate(function: Callable[[Value], Value]) -> Callable[[Value | float], Value]:
        @functools.wraps(function)
        def either(x: Value | float) -> Value:
            x = as_float_value(x)
            if (number := constant_of(x)) is None:
                return function(x)
            with np.errstate(all="ignore"):
                return as_float_value(exact(np.float64(number)))

        return either

    return decorate


@_on_numbers(np.exp)
def exp(x: Value) -> Value:
    x = minimum(89.0, maximum(-87.7, x))  # The ends give powers of two that are 0 and infinity.
    biased = (x * math.log2(math.e) - 0.5) + (ROUNDER + 127)
    rest = _reduced(x, biased - (ROUNDER + 127), math.log(2), parts=2)
    return _polynomial(_EXP, rest) * (biased.bits() << 23).as_float()


@_on_numbers(np.log)
def log(x: Value) -> Value:
    twos = (x.bits() - 0x3F3504F3) >> 23  # Leaves a significand between √½ and √2.
    rest = (x.bits() - (twos << 23)).as_float() - 1
    result = twos.to_float() * math.log(2) + rest * _polynomial(_LOG, rest)
    return where(x < SMALLEST, where(x < 0, math.nan, -math.inf), where(x < math.inf, result, x))


@_on_numbers(np.reciprocal)
def reciprocal(x: Value) -> Value:
    significand = ((x.bits() & _FRACTION) + _ONE).as_float()
    power = x.bits() & SIGN + INFINITY
    result = plain_reciprocal(significand) * (2 * _ONE - power).as_float()
    magnitude = x.bits() & SIGN - 1
    # Zero and infinity are each other's reciprocals, and differ in every bit of the exponent.
    special = (power ^ INFINITY).as_float()
    result = where((magnitude < 1 << 23) + (magnitude > INFINITY - 1), special, result)
    return where(magnitude > INFINITY, x, result)


@_on_numbers(lambda x: 1 / np.sqrt(x))
def rsqrt(x: Value) -> Value:
    """The inverse square root."""
    y = where(x > float(np.finfo(np.float32).max), 0.0, _plain_rsqrt(x))
    return where(x < SMALLEST, where(x < 0, math.nan, _with_sign_of(x, math.inf)), y)


@_on_numbers(np.sqrt)
def sqrt(x: Value) -> Value:
    y = _plain_rsqrt(x)
    root = x * y
    root = root + (0.5 * y) * (x - root * root)  # So that a square's root is exact.
    return where(x < SMALLEST, where(x < 0, math.nan, x * 0), where(x < math.inf, root, x))


@_on_numbers(np.sin)
def sin(x: Value) -> Value:
    """NaN for |x| above 2**21."""
    turns = x * (1 / math.pi) + ROUNDER
    return _signed_sine(x, turns - ROUNDER, turns)


@_on_numbers(np.cos)
def cos(x: Value) -> Value:
    """NaN for |x| above 2**21."""
    turns = (x * (1 / math.pi) + 0.5) + ROUNDER
    return _signed_sine(x, (turns - ROUNDER) - 0.5, turns)


@_on_numbers(np.tanh)
def tanh(x: Value) -> Value:
    size = minimum(10.0, abs(x))
    far = 1 - 2 * plain_reciprocal(exp(size + size) + 1)
    return _with_sign_of(x, where(size < 0.75, size * _polynomial(_TANH, size * size), far))


@_on_numbers(math.erf)
def erf(x: Value) -> Value:
    size = minimum(4.0, abs(x))
    far = 1 - exp(_polynomial(_LOG_ERFC, size - 1))
    return _with_sign_of(x, where(size < 1, size * _polynomial(_ERF, size * size), far))


def quotient(a: Value, b: Value) -> Value:
    """`a / b`. The largest divisors shrink first, or their reciprocals would flush to zero."""
    if constant_of(a) == 1:
        return reciprocal(b)
    divisor = constant_of(b)
    if divisor is None:
        shrink = where(abs(b) > 1 / SMALLEST, 0.25, 1.0)
        return a * reciprocal(b * shrink) * shrink
    if abs(divisor) > 1 / SMALLEST:
        return a * 0.25 * (4 / divisor)
    if 0 < abs(divisor) < SMALLEST:
        return a * 2.0**24 * (2.0**-24 / divisor)
    return a * reciprocal(b)


def quotient_and_remainder(a: Value, b: Value) -> tuple[Value, Value]:
    """As NumPy's `divmod`, exactly, but NaN for a quotient above 2**20."""
    ratio = a / b
    whole = (ratio + ROUNDER) - ROUNDER
    rest = where(whole != 0, a - whole * b, a)  # An infinite `b` leaves all of `a`.
    is_over = (rest != 0) & ((rest.bits() ^ b.bits()) < 0)
    whole, rest = where(is_over, whole - 1, whole), where(is_over, rest + b, rest)
    is_known = abs(ratio) <= _LARGEST_QUOTIENT
    return (
        where(is_known, _with_sign_of(ratio, abs(whole)), where(b == 0, ratio, math.nan)),
        where(is_known, _with_sign_of(b, abs(rest)), math.nan),
    )


def plain_reciprocal(x: Value) -> Value:
    """For |x| from 2**-125 to 2**125."""
    y = (0x7EF311C7 - x.bits()).as_float()  # Negating the exponent is within 6%.
    error = 1 - x * y
    y = y + y * (error + error * error)
    return y + y * (1 - x * y)


def _plain_rsqrt(x: Value) -> Value:
    y = (0x5F375A86 - (x.bits() >> 1)).as_float()  # Halving the exponent is within 4%.
    error = 1 - (x * y) * y
    y = y + (0.375 * y * error) * (error + 4 / 3)
    return y + (0.5 * y) * (1 - (x * y) * y)


def _with_sign_of(x: Value, size: Value | float) -> Value:
    return ((x.bits() & SIGN) | as_float_value(size).bits()).as_float()


def _reduced(x: Value, count: Value, period: float, *, parts: int) -> Value:
    """`x - count * period`, with `period` in several floats so that cancellation leaves bits."""
    for _ in range(parts):
        part = float(np.float32(period))
        x, period = x - count * part, period - part
    return x


def _signed_sine(x: Value, half_turns: Value, parity: Value) -> Value:
    rest = _reduced(x, half_turns, math.pi, parts=3)
    sine = ((parity.bits() << 31) + (rest * _polynomial(_SINE, rest * rest)).bits()).as_float()
    return where(abs(x) > _WIDEST_ANGLE, math.nan, sine)


def _polynomial(coefficients: Sequence[float], x: Value) -> Value:
    *rest, second, first = coefficients
    result = x * first + second
    for coefficient in reversed(rest):
        result = result * x + coefficient
    return result
