"""A matmul's operands and results in the order that the units hold them."""

from typing import NamedTuple

import numpy as np

from ...rtl._isa import COLUMNS
from .dataflow import Role
from .tiling import Tiling, ceil_div


class Layout(NamedTuple):
    """An operand's buffer: `[batch][chunk of K][group][trip][word][column]`.

    Each group fills whole beats, so any run of groups is one transfer. `spare` groups at the end
    let the last unit read past the last row.
    """

    role: Role
    chunks: int
    groups: int
    trips: int
    group_words: int
    spare: int

    def start(self, batch: int, chunk: int, group: int) -> int:
        return ((batch * self.chunks + chunk) * self.groups + group) * self.group_words


def layouts(tiling: Tiling) -> tuple[Layout, Layout]:
    """Those of the spread operand and of the shared one."""

    def layout(role: Role, groups: int, spare: int) -> Layout:
        return Layout(role, tiling.chunks, groups, tiling.trips, tiling.group_words(role), spare)

    spare = tiling.padded_spread_groups - tiling.spread_groups
    return (
        layout(tiling.dataflow.spread, tiling.spread_groups, spare),
        layout(tiling.dataflow.shared, tiling.shared_groups, 0),
    )


def pack_operand(elements: np.ndarray, layout: Layout) -> np.ndarray:
    """`uint8` from `uint32[batch, rows, trips * width]`."""
    role, batch = layout.role, len(elements)
    buffer = np.zeros(layout.start(batch, 0, layout.spare), np.uint64)
    groups = buffer[: layout.start(batch, 0, 0)].reshape(batch, layout.chunks, layout.groups, -1)
    if role.is_spread:
        target = groups.view(np.uint32)
    else:
        target, elements = groups, _in_words(elements, role.width)
    # One strided copy for each row of a group is several times faster than one transposition.
    length = layout.trips * role.trip_words // role.columns
    for chunk in range(layout.chunks):
        for row in range(min(role.group_rows, elements.shape[1])):
            part = elements[:, row :: role.group_rows, chunk * length : (chunk + 1) * length]
            _, count, items = part.shape
            target[:, chunk, :count, row : items * role.group_rows : role.group_rows] = part
    return buffer.view(np.uint8)


def result_bytes(tiling: Tiling) -> int:
    """Results are `[batch][shared tile][spread group][shared group][column][half]`."""
    tiles = tiling.shape.batch * tiling.shared_tiles
    return tiles * tiling.padded_spread_groups * tiling.shared * COLUMNS * 8


def unpack_results(buffer: np.ndarray, tiling: Tiling) -> np.ndarray:
    """`float32[batch, N, M]`."""
    shape, dataflow = tiling.shape, tiling.dataflow
    spread_rows, shared_rows = dataflow.spread.group_rows, dataflow.shared.group_rows
    tiles = buffer.view(np.float32).reshape(
        shape.batch, tiling.shared_tiles, -1, tiling.shared * shared_rows, spread_rows
    )
    if dataflow.spreads_weights:
        # Rows of a group stay together, so they move as one item.
        items = tiles.view(f"V{4 * spread_rows}")[..., 0].transpose(0, 1, 3, 2)
        y = np.array(items, order="C").view(np.float32)
        y = y.reshape(shape.batch, -1, y.shape[-1])
    else:
        y = np.array(tiles.transpose(0, 2, 4, 1, 3), order="C")
        y = y.reshape(shape.batch, -1, tiling.shared_tiles * tiles.shape[3])
    return np.ascontiguousarray(y[:, : shape.n, : shape.m])


def _in_words(elements: np.ndarray, width: int) -> np.ndarray:
    """Two elements to a word. Each trip starts a new one."""
    if width % 2:
        trips = elements.reshape(*elements.shape[:2], -1, width)
        padded = np.zeros((*trips.shape[:3], 2 * ceil_div(width, 2)), np.uint32)
        padded[..., :width] = trips
        elements = padded.reshape(*elements.shape[:2], -1)
    return elements.view(np.uint64)
