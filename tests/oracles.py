"""Random operands, and the float64 answers that the library's tests share."""

import numpy as np

rng = np.random.default_rng


def floats(shape, seed=0, spread=3):
    return (rng(seed).standard_normal(shape) * spread).astype(np.float32)


def assert_rows_close(found, expected, tolerance=1e-5):
    assert found.dtype == np.float32
    assert found.shape == expected.shape
    assert np.all(np.abs(found - expected) <= tolerance * np.abs(expected).max(-1, keepdims=True))


def softmax(x):
    top = x.max(-1, keepdims=True)
    weights = np.exp(x - np.where(np.isfinite(top), top, 0))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)
