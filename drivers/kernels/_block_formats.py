"""ggml's formats of under eight bits: where each keeps its fields, and what they mean."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Reader = Callable[[np.ndarray], np.ndarray]  # From uint8[blocks, bytes] to uint8[blocks, fields].


@dataclass(frozen=True, kw_only=True)
class SubBlocks:
    """A super-block's blocks of `values` each have a scale, and may have a minimum."""

    values: int
    bits: int
    offset: int = 0
    read: Reader  # All the scales, and then any minimums.


@dataclass(frozen=True, kw_only=True)
class BlockFormat:
    """A weight is `d * scale * (quant - offset)`, plus `m` or minus `m * minimum`.

    `d` and `m` are the byte positions of FP16 values, or `d` of a byte that `is_exponent`. With a
    `codebook`, a quant stands for that entry.
    """

    size: int
    bits: int
    offset: int = 0
    quants: Reader
    d: int
    m: int | None = None
    sub_blocks: SubBlocks | None = None
    codebook: tuple[int, ...] = ()
    is_exponent: bool = False


def _fields(start: int, stop: int, *, bits: int, run: int) -> Reader:
    """Each `run` of bytes gives the lowest `bits` of every byte, then the next, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]

    def read(blocks: np.ndarray) -> np.ndarray:
        runs = blocks[:, start:stop].reshape(len(blocks), -1, 1, run)
        return (runs >> shifts & 2**bits - 1).reshape(len(blocks), -1)

    return read


def _split(low: Reader, high: Reader, *, at: int) -> Reader:
    return lambda blocks: low(blocks) | high(blocks) << at


def _six_bit_pairs(blocks: np.ndarray) -> np.ndarray:
    scales, minimums, rest = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    parts = scales & 63, rest & 15 | scales >> 6 << 4, minimums & 63, rest >> 4 | minimums >> 6 << 4
    return np.concatenate(parts, axis=1)


_SIX_BIT_PAIRS = SubBlocks(values=32, bits=6, read=_six_bit_pairs)
_NON_LINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)

# fmt: off
BLOCK_FORMATS = {
    "q4_0": BlockFormat(size=18, bits=4, offset=8, d=0, quants=_fields(2, 18, bits=4, run=16)),
    "q4_1": BlockFormat(size=20, bits=4, d=0, m=2, quants=_fields(4, 20, bits=4, run=16)),
    "q5_0": BlockFormat(
        size=22, bits=5, offset=16, d=0,
        quants=_split(_fields(6, 22, bits=4, run=16), _fields(2, 6, bits=1, run=1), at=4),
    ),
    "q5_1": BlockFormat(
        size=24, bits=5, d=0, m=2,
        quants=_split(_fields(8, 24, bits=4, run=16), _fields(4, 8, bits=1, run=1), at=4),
    ),
    "q2_k": BlockFormat(
        size=84, bits=2, d=80, m=82,
        quants=_fields(16, 80, bits=2, run=32),
        sub_blocks=SubBlocks(values=16, bits=4, read=_fields(0, 16, bits=4, run=16)),
    ),
    "q3_k": BlockFormat(
        size=110, bits=3, offset=4, d=108,
        quants=_split(_fields(32, 96, bits=2, run=32), _fields(0, 32, bits=1, run=32), at=2),
        sub_blocks=SubBlocks(
            values=16, bits=6, offset=32,
            read=_split(_fields(96, 104, bits=4, run=8), _fields(104, 108, bits=2, run=4), at=4),
        ),
    ),
    "q4_k": BlockFormat(
        size=144, bits=4, d=0, m=2,
        quants=_fields(16, 144, bits=4, run=32),
        sub_blocks=_SIX_BIT_PAIRS,
    ),
    "q5_k": BlockFormat(
        size=176, bits=5, d=0, m=2,
        quants=_split(_fields(48, 176, bits=4, run=32), _fields(16, 48, bits=1, run=32), at=4),
        sub_blocks=_SIX_BIT_PAIRS,
    ),
    "q6_k": BlockFormat(
        size=210, bits=6, offset=32, d=208,
        quants=_split(_fields(0, 128, bits=4, run=64), _fields(128, 192, bits=2, run=32), at=4),
        sub_blocks=SubBlocks(values=16, bits=8, offset=128, read=lambda b: b[:, 192:208] ^ 128),
    ),
    "iq4_nl": BlockFormat(
        size=18, bits=4, d=0, codebook=_NON_LINEAR, quants=_fields(2, 18, bits=4, run=16),
    ),
    "iq4_xs": BlockFormat(
        size=136, bits=4, d=0, codebook=_NON_LINEAR,
        quants=_fields(8, 136, bits=4, run=16),
        sub_blocks=SubBlocks(
            values=32, bits=6, offset=32,
            read=_split(_fields(4, 8, bits=4, run=1), _fields(2, 4, bits=2, run=1), at=4),
        ),
    ),
    "mxfp4": BlockFormat(
        size=17, bits=4, d=0, is_exponent=True, codebook=_TWICE_FP4,
        quants=_fields(1, 17, bits=4, run=16),
    ),
}
# fmt: on
