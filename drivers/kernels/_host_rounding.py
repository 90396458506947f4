"""Arrays of activations, rounded on the host just as ggml's `_ref` functions round them."""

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


@np.errstate(all="ignore")
def fp16(rows: np.ndarray) -> tuple[np.ndarray]:
    if rows.dtype == np.float16:
        return (rows,)
    values, halves = rows.ravel(), np.empty(rows.size, np.uint16)
    for start in range(0, rows.size, _CACHED):
        halves[start : start + _CACHED] = _fp16_bits(values[start : start + _CACHED])
    return (halves.view(np.float16).reshape(rows.shape),)


def bf16(rows: np.ndarray) -> tuple[np.ndarray]:
    """Still as `float32`."""
    bits = np.where(np.isnan(rows), np.nan, rows).astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF_0000).view(np.float32),)


@np.errstate(all="ignore")
def q8_0(rows: np.ndarray, *, sums: bool = False) -> tuple[np.ndarray, ...]:
    """Quants and scales. Q8_1 adds each block's scaled sum, which ggml also rounds to FP16."""
    blocks = np.ascontiguousarray(rows, np.float32).reshape(len(rows), -1, 32)
    scales = np.abs(blocks).max(axis=-1, keepdims=True) / 127
    scaled = blocks * np.where(scales == 0, 0, 1 / scales)
    # C's roundf sends ties away from zero. Adding 0.5 itself would also round up 0.5 - 2**-25.
    scaled += np.copysign(np.float32(0.5 - 2**-25), scaled)
    quants = scaled.astype(np.int8)
    factors = [scales, *([quants.sum(-1, np.float32, keepdims=True) * scales] if sums else [])]
    rounded = (factor[..., 0].astype(np.float16).astype(np.float32) for factor in factors)
    return quants.reshape(rows.shape), *rounded


@np.errstate(all="ignore")
def q8_k(rows: np.ndarray, *, summed: int) -> tuple[np.ndarray, ...]:
    """Quants, a scale for each half of a block, and the sum of each `summed` quants."""
    blocks = np.ascontiguousarray(rows, np.float32).reshape(-1, 256)
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1, keepdims=True), axis=1)
    inverse = np.where(extreme == 0, 0, -127 / extreme)
    quants = np.minimum(np.rint(blocks * inverse), 127).astype(np.int8)
    parts = [quants, np.where(extreme == 0, 0, 1 / inverse).repeat(2, axis=0)]
    if summed:
        parts.append(quants.reshape(-1, summed).sum(axis=-1, dtype=np.int32))
    return tuple(part.reshape(len(rows), -1) for part in parts)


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
