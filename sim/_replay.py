"""A trace's real dot products, run again on a device and held against `model` and ggml."""

from dataclasses import dataclass

import numpy as np

from ..drivers import Device, DeviceError, open_device
from ..drivers._ggml import oracle
from ..drivers._recording import Sample, Trace

TOLERANCE = 1e-5  # Of the sum of |w·x|.


@dataclass(frozen=True)
class Replayed:
    """One type and K. `error` is the largest distance from ggml, over the sum of |w·x|."""

    type: str
    k: int
    products: int
    clocks: int
    error: float
    failure: str  # Empty if the bits are `model`'s, and the error is within `TOLERANCE`.


def replay(device: Device, trace: Trace) -> list[Replayed]:
    with open_device("model", **device.config.as_dict()) as model:
        return [_replay_sample(device, model, sample) for sample in trace.samples]


def first_difference(actual: np.ndarray, expected: np.ndarray, other: str) -> str:
    """Where two `float32[N, M]` results first differ in any bit. Empty if they do not."""
    ours, theirs = actual.view(np.uint32), expected.view(np.uint32)
    for n, m in np.argwhere(ours != theirs)[:1]:
        return (
            f"row {m} of w times row {n} of x is 0x{ours[n, m]:08X} ({actual[n, m]:.9g}),"
            f" and {other} gives 0x{theirs[n, m]:08X} ({expected[n, m]:.9g})"
        )
    return ""


def _replay_sample(device: Device, model: Device, sample: Sample) -> Replayed:
    operands, name = (sample.w, sample.x, sample.type), f"{sample.type}, K={sample.k}"
    before = device.counters.cycles
    try:
        y = device.matmul(*operands)
    except ValueError as error:
        raise DeviceError(f"the lane cannot run the trace's {name}: {error}") from error
    with np.errstate(all="ignore"):
        errors = np.abs(y - sample.expected.astype(np.float64)) / oracle.magnitudes(*operands)
    errors[(y == sample.expected) | (np.isnan(y) & np.isnan(sample.expected))] = 0
    far_from_ggml = np.where(errors <= TOLERANCE, y, sample.expected)
    failure = first_difference(y, model.matmul(*operands), "model")
    failure = failure or first_difference(y, far_from_ggml, "ggml")
    return Replayed(
        type=sample.type,
        k=sample.k,
        products=y.size,
        clocks=device.counters.cycles - before,
        error=float(errors.max()),
        failure=failure and f"{name}: {failure}",
    )
