"""The dot product of a row of weights with a row of activations, for each of ggml's types.

A kernel gets one trip's 32-bit elements of each row, as `_matmul_types` packs them.
"""

from collections.abc import Sequence

from ..mapper._language import Value, dot, total


def f16(w: Sequence[Value], x: Sequence[Value]) -> Value:
    return total(a * b for a, b in zip(_fp16s(w), _fp16s(x), strict=True))


def q8_0(w: Sequence[Value], x: Sequence[Value]) -> Value:
    """Two blocks: eight elements of quants for each, and then both scales."""
    sums = dot(w[:8], x[:8]), dot(w[8:16], x[8:16])
    blocks = zip(sums, w[16].fp16s(), x[16].fp16s(), strict=True)
    return total(quants.to_float() * (w_scale * x_scale) for quants, w_scale, x_scale in blocks)


def _fp16s(elements: Sequence[Value]) -> list[Value]:
    return [value for element in elements for value in element.fp16s()]
