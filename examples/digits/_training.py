"""Viterbi training on the host, from MFCCs that the lane computes."""

from collections.abc import Sequence

import numpy as np
from cgla.drivers import Device

from ._audio import RATE
from ._features import HOP, mfccs
from ._model import CHAINS, GAUSSIANS, SILENCE, STATES, WORD_STATES, Model

SHORTEST = WORD_STATES * HOP  # Samples.
_ROUNDS = 3  # Of alignment, for each number of Gaussians.
_LEAST_VARIANCE = 0.05  # Of a feature's variance over all frames.
_BATCH = 200


def train(device: Device, recordings: Sequence[np.ndarray], digits: Sequence[int]) -> Model:
    features, paths = _examples(device, recordings, digits)
    x, chains = np.concatenate(features), [CHAINS[digit] for digit in (*digits, *digits)]
    terms = np.concatenate([x, x**2, np.ones_like(x[:, :1])], axis=1, dtype=np.float64)
    utterances = np.split(terms, np.cumsum([len(each) for each in features])[:-1])
    model = _estimate(terms, np.concatenate(paths), None)
    while True:
        for _ in range(_ROUNDS):
            paths = _align(model, utterances, chains)
            model = _estimate(terms, np.concatenate(paths), model)
        if len(model.weights) == GAUSSIANS:
            return model
        model = _split(model)


def _examples(
    device: Device, recordings: Sequence[np.ndarray], digits: Sequence[int]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Features and a first guess at each frame's state.

    Each recording counts as it is, and again at another volume between pauses, since a corpus of
    trimmed words has too little silence to learn from.
    """
    rng = np.random.default_rng(0)
    pauses = [(0, 0)] * len(recordings) + rng.integers(
        0, RATE // 8 // HOP, (len(digits), 2)
    ).tolist()
    sounds = list(recordings)
    for samples, pause in zip(recordings, pauses[len(recordings) :], strict=True):
        padded = np.pad(samples, np.multiply(pause, HOP)) * 10 ** rng.uniform(-0.5, 0.5)
        noise = rng.choice([0, 10 ** rng.uniform(-3, -1)]) * padded.std()
        sounds.append(rng.normal(padded, noise).astype(np.float32))
    features = [
        each
        for first in range(0, len(sounds), _BATCH)
        for each in mfccs(device, sounds[first : first + _BATCH])
    ]
    paths = []
    for each, digit, pause in zip(features, (*digits, *digits), pauses, strict=True):
        frames = len(each) - sum(pause)
        even = CHAINS[digit, 1 + np.arange(frames) * WORD_STATES // frames]
        paths.append(np.pad(even, pause, constant_values=SILENCE))
    return features, paths


def _estimate(terms: np.ndarray, states: np.ndarray, old: Model | None) -> Model:
    """One step of EM on each state's frames."""
    size = terms.shape[1] // 2
    coefficients = old.coefficients() if old else np.zeros((1, STATES, terms.shape[1]))
    sums = np.empty(coefficients.shape)
    for state in range(STATES):
        own = terms[states == state]
        scores = coefficients[:, state] @ own.T
        shares = np.exp(scores - np.logaddexp.reduce(scores))
        sums[:, state] = shares @ own + own.mean(axis=0) / 100  # No Gaussian is left with nothing.
    means, squares, _ = np.split(sums / sums[..., -1:], (size, 2 * size), axis=-1)
    variances = np.maximum(squares - means**2, _LEAST_VARIANCE * terms[:, :size].var(axis=0))
    counts = sums[..., -1]
    stayed = np.bincount(states[1:][states[1:] == states[:-1]], minlength=STATES)
    return Model(counts / counts.sum(0), means, variances, (stayed + 1) / (counts.sum(0) + 2))


def _split(model: Model) -> Model:
    """Twice the Gaussians, each a little to one side of its parent."""
    step = 0.2 * np.sqrt(model.variances)
    return model._replace(
        weights=np.concatenate([model.weights / 2] * 2),
        means=np.concatenate([model.means - step, model.means + step]),
        variances=np.concatenate([model.variances] * 2),
    )


def _align(
    model: Model, utterances: Sequence[np.ndarray], chains: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Each frame's state on the best path through its utterance's chain."""
    coefficients = model.coefficients()
    lengths = np.array([len(terms) for terms in utterances])
    scores = np.zeros((lengths.max(), len(chains), CHAINS.shape[1]))
    for row, (terms, chain) in enumerate(zip(utterances, chains, strict=True)):
        scores[: len(terms), row] = np.logaddexp.reduce(coefficients[:, chain] @ terms.T).T
    stay, leave = np.log(model.stays[chains,]), np.log1p(-model.stays[chains,])

    best, advances = scores[0].copy(), np.zeros(scores.shape, bool)
    best[:, 2:] = -np.inf
    for frame in range(1, len(scores)):
        advanced = np.insert((best + leave)[:, :-1], 0, -np.inf, axis=1)
        is_live = (frame < lengths)[:, None]
        advances[frame] = is_live & (advanced > best + stay)
        best = np.where(is_live, np.maximum(advanced, best + stay) + scores[frame], best)

    places = np.empty(scores.shape[:2], int)
    place = WORD_STATES + best[:, -2:].argmax(axis=1)
    for frame in reversed(range(len(scores))):
        places[frame] = place
        place = place - advances[frame, np.arange(len(chains)), place]
    return [chain[places[: lengths[row], row]] for row, chain in enumerate(chains)]
