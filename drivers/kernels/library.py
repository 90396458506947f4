"""A transformer's ops on the lane. Each takes a `Device` and arrays, and returns `float32`."""

import numpy as np

from .._compiler import Kernel, unmasked
from .._device import Device
from . import _layers
from ._attention import attention
from ._transpose import transpose

__all__ = [
    "add",
    "attention",
    "gelu",
    "layer_norm",
    "multiply",
    "relu",
    "rms_norm",
    "rope",
    "silu",
    "softmax",
    "transpose",
]


def softmax(
    device: Device, x: np.ndarray, *, scale: float = 1.0, mask: np.ndarray | None = None
) -> np.ndarray:
    """Of `x * scale + mask`, along the last axis. A row that is all masked gives zeros.

    A boolean mask keeps the elements where it is True.
    """
    if mask is None and scale > 0:
        return device.run(_layers.softmax, _floats(x), float(scale))
    mask = _layers.additive_mask(0 if mask is None else mask)
    return device.run(_layers.masked_softmax, _floats(x), mask, float(scale))


def layer_norm(device: Device, x: np.ndarray, *, epsilon: float = 1e-5) -> np.ndarray:
    """Each row with a mean of 0 and a variance of 1."""
    x = _floats(x)
    first = x[..., 0] if x.shape[-1] else 0.0
    return device.run(_layers.layer_norm, x, first, 1 / max(x.shape[-1], 1), float(epsilon))


def rms_norm(device: Device, x: np.ndarray, *, epsilon: float = 1e-5) -> np.ndarray:
    x = _floats(x)
    return device.run(_layers.rms_norm, x, 1 / max(x.shape[-1], 1), float(epsilon))


def relu(device: Device, x: np.ndarray, gate: np.ndarray | None = None) -> np.ndarray:
    """Times `gate`, if there is one."""
    return _activation(device, _layers.relu, x, gate)


def gelu(device: Device, x: np.ndarray, gate: np.ndarray | None = None) -> np.ndarray:
    """The tanh form, as in ggml; times `gate`, if there is one."""
    return _activation(device, _layers.gelu, x, gate)


def silu(device: Device, x: np.ndarray, gate: np.ndarray | None = None) -> np.ndarray:
    """Times `gate`, if there is one."""
    return _activation(device, _layers.silu, x, gate)


def add(device: Device, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return device.run(_layers.add, _floats(a), _floats(b))


def multiply(device: Device, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return device.run(_layers.multiply, _floats(a), _floats(b))


def rope(
    device: Device,
    x: np.ndarray,
    positions: np.ndarray,
    *,
    base: float = 10000.0,
    scale: float = 1.0,
    neox: bool = False,
) -> np.ndarray:
    """Turn pair i of each row `[..., D]` by `position * scale * base ** (-2i / D)` radians.

    `positions` broadcasts to `x.shape[:-1]`. Pairs are neighbours, or with `neox` D/2 apart.
    """
    x = _floats(x)
    half, odd = divmod(x.shape[-1], 2)
    if odd:
        raise ValueError(f"RoPE needs rows of even length, not {x.shape[-1]}")
    first, second = (np.s_[:half], np.s_[half:]) if neox else (np.s_[::2], np.s_[1::2])
    rates = scale * float(base) ** (-np.arange(half) / max(half, 1)) / (2 * np.pi)
    rest = rates - rates.astype(np.float32)
    positions = unmasked("positions", positions).astype(np.float64)
    farthest = _layers.FARTHEST_ANGLE / (2 * np.pi * np.abs(rates).max(initial=1 / (2 * np.pi)))
    if np.any(np.abs(positions) > farthest):
        raise ValueError(
            f"RoPE is accurate only at positions up to {farthest:.0f}; use nearer ones"
        )
    positions = np.broadcast_to(positions, x.shape[:-1])
    y = np.empty_like(x)
    y[..., first], y[..., second] = device.run(
        _layers.rope, x[..., first], x[..., second], rates, rest, positions
    )
    return y


def _activation(
    device: Device, activation: Kernel, x: np.ndarray, gate: np.ndarray | None
) -> np.ndarray:
    if gate is None:
        return device.run(activation, _floats(x))
    return device.run(_layers.gated, _floats(x), _floats(gate), activation)


def _floats(x: np.ndarray | float) -> np.ndarray:
    return np.atleast_1d(np.asarray(unmasked("an operand", x), np.float32))
