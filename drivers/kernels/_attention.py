"""Attention."""

import math
from typing import Any

import numpy as np

from . import Workspace, _layers
from ._matmul import matmul
from ._operands import Operand, floats, plain, resident, returned


def attention(
    device: Workspace,
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    scale: float | None = None,
    mask: Operand | None = None,
) -> Any:
    given = q, k, v, mask
    q, k, v = (resident(device, floats(x)) for x in (q, k, v))
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else float(scale)
    scores = matmul(device, k.astype(np.float16), q, "f16")
    mask = plain("mask", 0.0 if mask is None else mask)
    weights = device.run(_layers.masked_softmax, scores, mask, k.shape[-2], scale)
    return returned(matmul(device, v.swapaxes(-1, -2).astype(np.float16), weights, "f16"), *given)
