"""Recognition: mixture scores and the Viterbi maximum on the lane, level building on the host."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
from cgla.drivers import Device
from cgla.drivers.kernels import (
    Recurrence,
    Scalar,
    Stream,
    Value,
    exp,
    kernel,
    log,
    maximum,
    upstream,
    where,
)

from ._features import mfccs
from ._model import CHAINS, DIGITS, GAUSSIANS, STATES, Model

LEVELS = 4  # The most digits in one recording.
BATCH = 40  # Recordings that the lane decodes together.
_WORD_PENALTY = 40.0  # In log likelihood. It keeps a noise from counting as one more digit.


@kernel
def square(x: Stream) -> Value:
    return x**2


@kernel
def mixture(*gaussians: Stream) -> Value:
    """The log of a sum of densities, from their logs."""
    top = reduce(maximum, gaussians)
    return top + log(reduce(Value.__add__, (exp(each - top) for each in gaussians)))


@kernel
def viterbi(
    score: Stream, entry: Stream, entry_start: Stream, stay: Scalar, advance: Scalar
) -> tuple[Value, Value]:
    """For one state at each frame: the best path's score, and the frame where its word began.

    A path stays in the state, advances from the one in the previous unit, or enters from outside.
    """
    best, start = Recurrence(-math.inf), Recurrence(0)
    stayed, advanced = best + stay, upstream(best) + advance
    inside = maximum(stayed, advanced)
    inside_start = where(advanced > stayed, upstream(start), start)
    return (
        best.update(maximum(inside, entry) + score),
        start.update(where(entry > inside, entry_start, inside_start)),
    )


def recognize(device: Device, model: Model, recordings: Sequence[np.ndarray]) -> list[str]:
    """Each recording's numerals. One too short for any word has none."""
    order = np.argsort([len(samples) for samples in recordings])  # So that batches pad little.
    found = {}
    for first in range(0, len(order), BATCH):
        batch = order[first : first + BATCH]
        features = mfccs(device, [recordings[index] for index in batch])
        scores = _state_scores(device, model, features)
        levels = list(_build_levels(device, model, scores[:, CHAINS]))
        for row, index in enumerate(batch):
            found[index] = _trace_back([level[:, row] for level in levels], len(features[row]))
    return [found[index] for index in range(len(recordings))]


def _state_scores(device: Device, model: Model, features: list[np.ndarray]) -> np.ndarray:
    """`[recording, state, frame]`, padded to the longest recording."""
    x = np.concatenate(features)
    terms = np.concatenate([x, device.run(square, x), np.ones_like(x[:, :1])], axis=1)
    coefficients = model.coefficients().reshape(GAUSSIANS * STATES, -1).astype(np.float32)
    gaussians = device.matmul(coefficients, terms, "f32")
    scores = device.run(mixture, *np.split(gaussians, GAUSSIANS, axis=1))
    lengths = np.array([len(each) for each in features])
    padded = np.zeros((len(features), lengths.max(), STATES), np.float32)
    padded[np.arange(lengths.max()) < lengths[:, None]] = scores
    return padded.swapaxes(1, 2)


def _build_levels(device: Device, model: Model, scores: np.ndarray) -> Iterator[np.ndarray]:
    """For each count of words: the score, last digit and its start, by recording and end frame."""
    recordings, *_, frames = scores.shape
    entry = np.full((recordings, frames), -np.inf)
    entry[:, 0] = 0
    for _ in range(LEVELS):
        best, start = _search(device, model, scores, entry - _WORD_PENALTY)
        # A word ends in its last state or in the silence after it.
        best, start = (x[:, :, -2:].reshape(recordings, 2 * DIGITS, frames) for x in (best, start))
        winner = best.argmax(axis=1, keepdims=True)
        best, start = (np.take_along_axis(x, winner, axis=1)[:, 0] for x in (best, start))
        yield np.stack([best, winner[:, 0] // 2, start])
        entry = _delayed(best, -np.inf)


def _search(
    device: Device, model: Model, scores: np.ndarray, entry: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`viterbi` for each `[recording, digit, state, frame]`. A short line takes chains in parts."""
    frames = scores.shape[-1]
    best, start = np.full(scores.shape, -np.inf, np.float32), np.zeros(scores.shape, np.int32)
    best[:, :, :2], start[:] = entry[:, None, None], np.arange(frames)
    stay, leave = np.log(model.stays[CHAINS]), np.log1p(-model.stays[CHAINS])
    units = device.config.units
    for first in range(0, CHAINS.shape[1], units):
        part = np.s_[:, :, first : first + units]
        if first:
            best[:, :, first] = _delayed(best[:, :, first - 1], -np.inf) + leave[:, first - 1, None]
            start[:, :, first] = _delayed(start[:, :, first - 1], 0)
        advance = _delayed(leave[part[1:]], -np.inf)  # Nothing passes from one HMM to the next.
        depth = advance.shape[1]
        stacked = depth * math.gcd(DIGITS, units // depth)  # Rows along the line.
        streams = [x[part].reshape(len(x), -1, stacked, frames) for x in (scores, best, start)]
        scalars = [x.reshape(-1, stacked) for x in (stay[part[1:]], advance)]
        found = device.run(viterbi, *streams, *scalars)
        best[part], start[part] = (x.reshape(best[part].shape) for x in found)
    return best, start


def _trace_back(levels: list[np.ndarray], frames: int) -> str:
    totals = [-np.inf, *(scores[frames - 1] for scores, _, _ in levels)]
    numerals = ""
    for _, digits, starts in reversed(levels[: np.argmax(totals)]):
        numerals = str(int(digits[frames - 1])) + numerals
        frames = int(starts[frames - 1])
    return numerals


def _delayed(x: np.ndarray, first: float) -> np.ndarray:
    return np.insert(x[..., :-1], 0, first, axis=-1)
