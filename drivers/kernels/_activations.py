"""Activations, rounded as ggml's `_ref` functions round them, as a kernel's 32-bit elements."""

import numpy as np

_CACHED = 1 << 14  # So many values stay in the CPU's cache from one pass to the next.


def padded(rows: np.ndarray, multiple: int, dtype: type) -> np.ndarray:
    """Contiguous `rows` of `dtype`, with zeros up to a `multiple` of their length."""
    length = rows.shape[1]
    if length % multiple == 0:
        return np.ascontiguousarray(rows, dtype)
    result = np.zeros((len(rows), length + -length % multiple), dtype)
    result[:, :length] = rows
    return result


def joined(rows: int, *parts: np.ndarray) -> np.ndarray:
    """`uint32[rows, trips * width]` from parts that are each `[trips of all rows, ...]`."""
    elements = [part.reshape(len(part), -1).view(np.uint32) for part in parts]
    return np.concatenate(elements, axis=1).reshape(rows, -1)


def fp32(rows: np.ndarray) -> np.ndarray:
    return padded(rows, 2, np.float32).view(np.uint32)


@np.errstate(all="ignore")
def fp16(rows: np.ndarray) -> np.ndarray:
    rows = padded(rows, 4, rows.dtype.type)
    if rows.dtype == np.float32:
        halves = np.empty(rows.shape, np.uint16)
        for start in range(0, rows.size, _CACHED):
            part = slice(start, start + _CACHED)
            halves.ravel()[part] = _fp16_bits(rows.ravel()[part])
        rows = halves
    return rows.view(np.uint32)


@np.errstate(all="ignore")
def q8_0(rows: np.ndarray) -> np.ndarray:
    """For two blocks: 16 elements of quants, and one of FP16 scales."""
    quants, scales = _q8(rows)
    return joined(len(rows), quants, scales.astype(np.float16))


@np.errstate(all="ignore")
def q8_1(rows: np.ndarray) -> np.ndarray:
    """As Q8_0, and an element with each block's scaled sum, which ggml also rounds to FP16."""
    quants, scales = _q8(rows)
    sums = quants.sum(axis=-1, keepdims=True, dtype=np.float32) * scales
    return joined(len(rows), quants, scales.astype(np.float16), sums.astype(np.float16))


@np.errstate(all="ignore")
def q8_k(rows: np.ndarray, *, sums: int) -> np.ndarray:
    """For half a block: 32 elements of quants, the FP32 scale, and `sums` sums of quants."""
    blocks = np.ascontiguousarray(rows, np.float32).reshape(-1, 256)
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1, keepdims=True), axis=1)
    inverse = np.where(extreme == 0, 0, -127 / extreme)
    quants = np.minimum(np.rint(blocks * inverse), 127).astype(np.int8).reshape(-1, 128)
    parts = [quants, np.where(extreme == 0, 0, 1 / inverse).repeat(2, axis=0)]
    if sums:
        parts.append(quants.reshape(len(quants), sums, -1).sum(axis=-1, dtype=np.int32))
    return joined(len(rows), *parts)


def _fp16_bits(values: np.ndarray) -> np.ndarray:
    """NumPy's own cast is ten times slower on subnormals, which most attention weights are.

    Adding a power of two whose last bit is FP16's leaves the rounded significand in the low bits.
    """
    bits = values.view(np.uint32)
    magnitudes = np.minimum(np.abs(values), np.float32(2**16))
    exponents = np.maximum(magnitudes, np.float32(2**-14)).view(np.uint32) & 0x7F80_0000
    magnitudes += (exponents + (13 << 23)).view(np.float32)
    halves = (magnitudes.view(np.uint32) & 0xFFF) + (exponents >> 13) - (113 << 10)
    halves[np.isnan(values)] = 0x7E00
    return halves | (bits >> 16 & 0x8000)


def _q8(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    blocks = padded(rows, 64, np.float32).reshape(-1, 2, 32)
    scales = np.abs(blocks).max(axis=-1, keepdims=True) / 127
    scaled = blocks * np.where(scales == 0, 0, 1 / scales)
    # C's roundf sends ties away from zero. Adding 0.5 itself would also round up 0.5 - 2**-25.
    scaled += np.copysign(np.float32(0.5 - 2**-25), scaled)
    return scaled.astype(np.int8), scales
