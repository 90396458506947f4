"""The kernels of a transformer layer, apart from its matmuls and attention."""

import math
from collections.abc import Callable

import numpy as np

from .._compiler import (
    Recurrence,
    Scalar,
    Stream,
    Value,
    cos,
    exp,
    kernel,
    largest,
    last,
    maximum,
    nearest_integer,
    rsqrt,
    sin,
    where,
)

LOWEST = float(np.finfo(np.float32).min)


def careful_total(x: Value) -> Value:
    """Kahan's sum, whose error does not grow with the row."""
    running, lost = Recurrence(0.0), Recurrence(0.0)
    term = x + lost
    updated = running.update(running + term)
    lost.update(term - (updated - running))
    return last(updated)


def share_of(whole: Value) -> Value:
    """The factor that normalises weights. If all are masked, they stay zero."""
    return where(whole < 0.5, 0.0, 1 / whole)


@kernel
def softmax(x: Stream, scale: float = 1.0) -> Value:
    weights = exp((x - maximum(largest(x), LOWEST)) * scale)
    return weights * share_of(careful_total(weights))


@kernel
def masked_softmax(x: Stream, mask: Stream, scale: float = 1.0) -> Value:
    if abs(math.frexp(scale)[0]) in (0, 0.5):
        return softmax(x * scale + mask)
    # Rounding a large product would lose the differences that matter, so centre it first.
    top = largest(x * scale + mask)
    return softmax(x * scale - where(top < LOWEST, 0.0, top) + mask)


@kernel
def layer_norm(x: Stream, first: Scalar, per_element: float, epsilon: float) -> Value:
    """Counting from the row's `first` value keeps a large mean from swamping a small spread."""
    shifted = x - first
    return rms_norm(shifted - careful_total(shifted) * per_element, per_element, epsilon)


@kernel
def rms_norm(x: Stream, per_element: float, epsilon: float) -> Value:
    return x * rsqrt(careful_total(x * x) * per_element + epsilon)


@kernel
def relu(x: Stream) -> Value:
    return maximum(x, 0.0)


@kernel
def silu(x: Stream) -> Value:
    return x / (1 + exp(-x))


@kernel
def gelu(x: Stream) -> Value:
    """The tanh form, as in ggml."""
    slope = -2 * math.sqrt(2 / math.pi)
    return x / (1 + exp(x * (x * x * (0.044715 * slope) + slope)))


@kernel
def gated(x: Stream, gate: Stream, activation: Callable[[Value], Value]) -> Value:
    return activation(x) * gate


@kernel
def add(a: Stream, b: Stream) -> Value:
    return a + b


@kernel
def multiply(a: Stream, b: Stream) -> Value:
    return a * b


@kernel
def rope(
    a: Stream, b: Stream, rate: Stream, rate_rest: Stream, position: Scalar
) -> tuple[Value, Value]:
    """Turns each pair by `position` times its rate in turns, which comes in two floats."""
    turns = position * rate - nearest_integer(position * rate) + position * rate_rest
    angle = turns * (2 * math.pi)
    cosine, sine = cos(angle), sin(angle)
    return a * cosine - b * sine, a * sine + b * cosine
