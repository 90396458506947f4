"""The dot product of a row of weights with a row of activations.

A kernel gets one trip's 32-bit elements of each. Quants are signed bytes, four to an element.
"""

from collections.abc import Sequence

from .._compiler import Value, dot, total

Trip = Sequence[Value]


def f32(w: Trip, x: Trip) -> Value:
    return total(a * b for a, b in zip(_floats(w), _floats(x), strict=True))


def f16(w: Trip, x: Trip) -> Value:
    return total(a * b for a, b in zip(_fp16s(w), _fp16s(x), strict=True))


def q8_0(w: Trip, x: Trip) -> Value:
    """Two blocks of quants, and then both FP16 scales."""
    blocks = zip(_block_sums(w[:16], x[:16], 2), w[16].fp16s(), x[16].fp16s(), strict=True)
    return total(quants * (w_scale * x_scale) for quants, w_scale, x_scale in blocks)


def small_blocks(w: Trip, x: Trip) -> Value:
    """Two blocks of quants, their FP32 scales and any minimums, times Q8_0 or Q8_1."""
    scales, minimums = _floats(w[16:18]), _floats(w[18:])
    blocks = zip(_block_sums(w[:16], x[:16], 2), scales, x[16].fp16s(), strict=True)
    terms = [minimum * x_sum for minimum, x_sum in zip(minimums, _fp16s(x[17:]), strict=True)]
    return total([*terms, *(quants * (w_scale * x_scale) for quants, w_scale, x_scale in blocks)])


def super_blocks(w: Trip, x: Trip) -> Value:
    """128 quants, each block's FP32 scale and any minimum, times Q8_K."""
    x_scale, x_sums = x[32].as_float(), x[33:]
    blocks = len(w) - 32 - len(x_sums)
    scales, minimums = _floats(w[32 : 32 + blocks]), _floats(w[32 + blocks :])
    terms = [a * b for a, b in zip(_block_sums(w[:32], x[:32], blocks), scales, strict=True)]
    scaled = sum(terms[1:], terms[0])
    for x_sum, minimum in zip(x_sums, minimums, strict=True):
        scaled -= x_sum.to_float() * minimum
    return total(scaled * x_scale)


def _block_sums(w: Trip, x: Trip, blocks: int) -> list[Value]:
    size = len(w) // blocks
    return [dot(w[at : at + size], x[at : at + size]).to_float() for at in range(0, len(w), size)]


def _fp16s(elements: Trip) -> list[Value]:
    return [value for element in elements for value in element.fp16s()]


def _floats(elements: Trip) -> list[Value]:
    return [element.as_float() for element in elements]
