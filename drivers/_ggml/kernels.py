"""ggml's ops other than matmuls, on the kernel library. `supported.h` says which forms arrive."""

import struct
from collections.abc import Callable, Sequence

import numpy as np

from .._device import Device
from .._recording import ATTENTION, Op
from ..kernels import library

FEATURES = ("bits", "compare")  # That the library needs.
_NEOX = 2  # RoPE's mode.

_Kernel = Callable[..., np.ndarray]  # Of a device, an op and its operands, each of four dimensions.


def apply(device: Device, op: Op, operands: Sequence[np.ndarray]) -> np.ndarray:
    return _KERNELS[op.op](device, op, *operands)


def _real(op: Op, index: int) -> float:
    return struct.unpack("f", struct.pack("i", op.parameters[index]))[0]


def _plain(function: _Kernel) -> _Kernel:
    return lambda device, op, *operands: function(device, *operands)


def _norm(function: _Kernel) -> _Kernel:
    return lambda device, op, x: function(device, x, epsilon=_real(op, 0))


def _gated(activation: _Kernel) -> _Kernel:
    def kernel(device: Device, op: Op, *operands: np.ndarray) -> np.ndarray:
        if len(operands) == 2:
            return activation(device, *operands)
        [x] = operands
        halves = np.split(x[..., : x.shape[-1] // 2 * 2], 2, axis=-1)  # ggml drops an odd value.
        return activation(device, *(reversed(halves) if op.parameters[1] else halves))

    return kernel


def _softmax(device: Device, op: Op, x: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    return library.softmax(device, x, scale=_real(op, 0), mask=_mask_of(x, mask))


def _rope(device: Device, op: Op, x: np.ndarray, positions: np.ndarray) -> np.ndarray:
    width, mode = op.parameters[1:3]
    turned = library.rope(
        device,
        x[..., :width],
        positions.reshape(-1, 1),
        base=_real(op, 5),
        scale=_real(op, 6),
        neox=mode == _NEOX,
    )
    return np.concatenate([turned, x[..., width:]], axis=-1)


def _attention(
    device: Device,
    op: Op,
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    mask: np.ndarray | None = None,
) -> np.ndarray:
    y = library.attention(device, q, k, v, scale=_real(op, 0), mask=_mask_of(q, mask))
    return y.swapaxes(1, 2)


def _mask_of(x: np.ndarray, mask: np.ndarray | None) -> np.ndarray | None:
    """ggml may pad a mask with more rows."""
    return None if mask is None else mask[:, :, : x.shape[2]]


_KERNELS: dict[str, _Kernel] = {
    "ADD": _plain(library.add),
    "MUL": _plain(library.multiply),
    "CONT": _plain(library.transpose),
    "RELU": _plain(library.relu),
    "GELU": _plain(library.gelu),
    "SILU": _plain(library.silu),
    "REGLU": _gated(library.relu),
    "GEGLU": _gated(library.gelu),
    "SWIGLU": _gated(library.silu),
    "NORM": _norm(library.layer_norm),
    "RMS_NORM": _norm(library.rms_norm),
    "SOFT_MAX": _softmax,
    "ROPE": _rope,
    ATTENTION: _attention,
}
NAMES = tuple(_KERNELS)
