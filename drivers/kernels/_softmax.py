"""Softmax, with and without a mask."""

from typing import Any

from . import Workspace, _layers
from ._operands import Operand, floats, plain


def softmax(
    device: Workspace, x: Operand, *, scale: float = 1.0, mask: Operand | None = None
) -> Any:
    """Of `x * scale + mask`, along the last axis. A row that is all masked gives zeros.

    A boolean mask keeps the elements where it is True.
    """
    x = floats(x)
    if mask is None and scale > 0:
        return device.run(_layers.softmax, x, x.shape[-1], float(scale))
    mask = plain("mask", 0 if mask is None else mask)
    mask = mask if mask.dtype == bool else floats(mask)
    length = max(x.shape[-1:] + mask.shape[-1:])
    return device.run(_layers.masked_softmax, x, mask, length, float(scale))
