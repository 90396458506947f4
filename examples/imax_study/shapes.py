"""What follows from the shapes in a profile, whatever the hardware."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

Row = Mapping[str, Any]  # Of a profile's `ops`.
BLOCK_ROWS = 16  # ggml's CPU code takes this many rows of each operand at a time.


def fitting_share(rows: Sequence[Row], lmm_kb: int, *, padded: bool) -> float:
    """The share of kernels whose operands fit an LMM, where a kernel is one of ggml's blocks."""
    fitting = sum(_blocks(row) for row in rows if _footprint(row, padded) <= lmm_kb * 1024)
    return fitting / sum(map(_blocks, rows))


def tail_share(rows: Sequence[Row], burst: int) -> float:
    """The share of MACs that lie past the last whole burst of their dot product."""
    tails = sum(row["macs"] * (row["k"] % burst) / row["k"] for row in rows)
    return tails / sum(row["macs"] for row in rows)


def _blocks(row: Row) -> int:
    blocks = math.ceil(row["m"] / BLOCK_ROWS) * math.ceil(row["n"] / BLOCK_ROWS)
    return blocks * math.prod(row["batch"]) * row["calls"]


def _footprint(row: Row, padded: bool) -> int:
    """Padded, rows lie as in ggml's memory. Packed, they touch, and `x` has the type of `w`."""
    w_rows, x_rows = min(row["m"], BLOCK_ROWS), min(row["n"], BLOCK_ROWS)
    w_bytes = _row_bytes(row["type"], row["k"])
    if not padded:
        return (w_rows + x_rows) * w_bytes
    w_gap, x_gap = row["gaps"]
    return w_rows * (w_bytes + w_gap) + x_rows * (_row_bytes(row["x_type"], row["k"]) + x_gap)


def _row_bytes(type: str, values: int) -> int:
    block_values, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[type.upper()]]
    return values // block_values * block_bytes
