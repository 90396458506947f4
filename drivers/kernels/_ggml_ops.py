"""The kernels of ggml's ops that the library has no function for."""

from collections.abc import Callable

import numpy as np

from . import (
    Array,
    Axis,
    Stream,
    Value,
    axes,
    empty,
    erf,
    exp,
    kernel,
    maximum,
    minimum,
    position,
    sqrt,
    tanh,
    total,
    where,
)
from ._layers import row_total


def _sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "ABS": abs,
    "NEG": lambda x: -x,
    "SQR": lambda x: x * x,
    "SQRT": sqrt,
    "EXP": exp,
    "TANH": tanh,
    "SIGMOID": _sigmoid,
    "GELU_ERF": lambda x: 0.5 * x * (1 + erf(x * 0.5**0.5)),
    "GELU_QUICK": lambda x: x * _sigmoid(1.702 * x),
}


@kernel(pure=True)
def function(x: Stream, name: str) -> Value:
    return FUNCTIONS[name](x)


@kernel(pure=True)
def scale(x: Stream, factor: float, bias: float) -> Value:
    return x * factor + bias if bias else x * factor


@kernel(pure=True)
def clamp(x: Stream, low: float, high: float) -> Value:
    return maximum(minimum(x, high), low)


@kernel(pure=True)
def sum_rows(x: Stream, length: int) -> Value:
    return row_total(x, length)


@kernel(pure=True)
def argsort(x: Array, descending: bool) -> Array:
    """An element's place is the number that come before it. For short rows."""
    *rows, own, other = axes(*x.shape, x.shape[-1])
    a, b = x[*rows, own], x[*rows, other]
    is_before = where(a == b, position(other) < position(own), a < b if descending else b < a)
    places = empty(x.shape, np.int32)
    places[*rows, own] = total(where(is_before, 1, 0), other)
    place, element = axes(x.shape[-1], x.shape[-1])
    order = empty(x.shape, np.int32)
    is_here = places[*rows, element] == position(place)
    order[*rows, place] = total(where(is_here, position(element), 0), element)
    return order


Pair = tuple[int, int]  # Down, and across.


@kernel(pure=True)
def im2col(x: Array, outputs: Pair, window: Pair, stride: Pair, pad: Pair, dilation: Pair) -> Array:
    """`[N, OH, OW, C, KH, KW]` from `[N, C, H, W]`."""
    image, channel = Axis(x.shape[0]), Axis(x.shape[1])
    places, taps = axes(*outputs), axes(*window)
    source = (places[n] * stride[n] + taps[n] * dilation[n] - pad[n] for n in range(2))
    y = empty((image.size, *outputs, channel.size, *window), x.dtype)
    y[image, *places, channel, *taps] = x[image, channel, *source]
    return y
