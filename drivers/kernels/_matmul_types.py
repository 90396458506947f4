"""How each of ggml's weight types becomes the 32-bit elements that its kernel reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..mapper._language import Value
from . import _dot_products

Encoder = Callable[[np.ndarray], np.ndarray]  # From [rows, ...] to uint32[rows, trips * width].


@dataclass(frozen=True, eq=False)
class MatmulType:
    name: str
    dtype: type  # Of the weights, which come as blocks of `block_items` for `block_values`.
    block_items: int
    block_values: int
    trip_values: int  # One trip of the kernel takes this much of K,
    widths: tuple[int, int]  # as this many elements of the weights and of the activations.
    kernel: Callable[[Sequence[Value], Sequence[Value]], Value]
    weights: Encoder
    activations: Encoder


def _padded(rows: np.ndarray, multiple: int, dtype: type) -> np.ndarray:
    length = rows.shape[1]
    if length % multiple == 0:
        return np.ascontiguousarray(rows, dtype)
    padded = np.zeros((len(rows), length + -length % multiple), dtype)
    padded[:, :length] = rows
    return padded


def _fp16_elements(rows: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return _padded(rows, 4, np.float16).view(np.uint32)


def _q8_0_elements(rows: np.ndarray) -> np.ndarray:
    blocks = _padded(rows, 68, np.uint8).view(np.uint16).reshape(-1, 2, 17)
    elements = np.empty((len(blocks), 34), np.uint16)
    elements[:, :16], elements[:, 16:32] = blocks[:, 0, 1:], blocks[:, 1, 1:]
    elements[:, 32:] = blocks[:, :, 0]
    return elements.view(np.uint32).reshape(len(rows), -1)


def _quantized_q8_0(rows: np.ndarray) -> np.ndarray:
    import gguf

    with np.errstate(all="ignore"):
        blocks = gguf.quantize(np.asarray(rows, np.float32), gguf.GGMLQuantizationType.Q8_0)
    return _q8_0_elements(blocks)


MATMUL_TYPES = {
    each.name: each
    for each in (
        MatmulType(
            name="f16",
            dtype=np.float16,
            block_items=1,
            block_values=1,
            trip_values=4,
            widths=(2, 2),
            kernel=_dot_products.f16,
            weights=_fp16_elements,
            activations=_fp16_elements,
        ),
        MatmulType(
            name="q8_0",
            dtype=np.uint8,
            block_items=34,
            block_values=32,
            trip_values=64,
            widths=(17, 17),
            kernel=_dot_products.q8_0,
            weights=_q8_0_elements,
            activations=_quantized_q8_0,
        ),
    )
}
