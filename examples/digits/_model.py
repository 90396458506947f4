"""The HMMs: a chain of states for each digit, between two optional states of one silence."""

from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from ._features import FEATURES

DIGITS = 10
WORD_STATES = 10
GAUSSIANS = 4
SILENCE = DIGITS * WORD_STATES
STATES = SILENCE + 1
CHAINS = np.pad(
    np.arange(SILENCE).reshape(DIGITS, WORD_STATES), ((0, 0), (1, 1)), constant_values=SILENCE
)


class Model(NamedTuple):
    """Each state's mixture of diagonal Gaussians, and its chance of lasting another frame."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    stays: np.ndarray

    def coefficients(self) -> np.ndarray:
        """Each weighted Gaussian's log density, as a linear function of `[x, x ** 2, 1]`."""
        terms = self.means**2 / self.variances + np.log(2 * np.pi * self.variances)
        constant = np.log(self.weights) - terms.sum(-1) / 2
        parts = self.means / self.variances, -0.5 / self.variances, constant[..., None]
        return np.concatenate(parts, axis=-1)


def save(model: Model, path: Path) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            np.savez(file, **model._asdict())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(path: Path) -> Model:
    refusal = ValueError(f"{path} is not a model of this recogniser; make one with `train`")
    try:
        with np.load(path) as arrays:
            model = Model(**arrays)
    except (BadZipFile, EOFError, TypeError, ValueError):
        raise refusal from None
    shape = GAUSSIANS, STATES, FEATURES
    if [array.shape for array in model] != [shape[:2], shape, shape, (STATES,)]:
        raise refusal
    return model
