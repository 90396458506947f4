"""The types of weights that have a kernel, by ggml's names."""

import numpy as np

from .._compiler import MatmulType
from . import _activations, _dot_products
from ._block_formats import BLOCK_FORMATS
from ._block_types import block_type


def _q8_0_weights(rows: np.ndarray) -> np.ndarray:
    blocks = _activations.padded(rows, 68, np.uint8).view(np.uint16).reshape(-1, 2, 17)
    elements = np.empty((len(blocks), 34), np.uint16)
    elements[:, :16], elements[:, 16:32] = blocks[:, 0, 1:], blocks[:, 1, 1:]
    elements[:, 32:] = blocks[:, :, 0]
    return elements.view(np.uint32).reshape(len(rows), -1)


MATMUL_TYPES = {
    "f32": MatmulType(
        name="f32",
        dtype=np.float32,
        block_items=1,
        block_values=1,
        trip_values=2,
        widths=(2, 2),
        weights=_activations.fp32,
        activations=_activations.fp32,
        kernel=_dot_products.f32,
    ),
    "f16": MatmulType(
        name="f16",
        dtype=np.float16,
        block_items=1,
        block_values=1,
        trip_values=4,
        widths=(2, 2),
        weights=_activations.fp16,
        activations=_activations.fp16,
        kernel=_dot_products.f16,
    ),
    "q8_0": MatmulType(
        name="q8_0",
        block_items=34,
        block_values=32,
        trip_values=64,
        widths=(17, 17),
        weights=_q8_0_weights,
        activations=_activations.q8_0,
        kernel=_dot_products.q8_0,
    ),
    **{name: block_type(name, format) for name, format in BLOCK_FORMATS.items()},
}
