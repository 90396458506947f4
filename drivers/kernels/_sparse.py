"""A sparse matrix times a vector. Work is shared out by entries, so long rows do no harm."""

import operator
from typing import Any

import numpy as np

from . import (
    Array,
    Axis,
    Recurrence,
    Value,
    Words,
    Workspace,
    axes,
    count_macs,
    empty,
    kernel,
    loop,
    position,
    scan,
    tailored,
    where,
)
from ._operands import Operand, bank_elements, floats, plain, resident, returned

_RUN_BITS = 5  # A column sums runs of so many entries.
_MOST_SLICES = 32  # Of x, that every entry may meet. Beyond them the DMA's gather is faster.


@tailored
def spmv(device: Workspace, data: Operand, indices: Operand, indptr: Operand, x: Operand) -> Any:
    """A CSR matrix times `x`: row r has `data[n]` in column `indices[n]`, from n = `indptr[r]`.

    Arrays of indices are checked. If a tensor of them is out of range, that row is any value.
    """
    given = data, indices, indptr, x
    data, indices, indptr, x = map(plain, ("data", "indices", "indptr", "x"), given)
    _check(data, indices, indptr, x)
    if not data.size or len(indptr) == 1:
        return returned(resident(device, np.zeros(len(indptr) - 1, np.float32)), *given)
    data, indices, indptr, x = (
        resident(device, each) for each in (floats(data), indices, indptr, floats(x))
    )
    runs = -(-len(data) >> _RUN_BITS)
    starts = device.run(_zeros, indptr, (runs + 1 << _RUN_BITS) // 4).view(np.uint8)
    starts[indptr] = 1
    width = bank_elements(device)
    sums, carried = device.run(_run_sums, data, indices, starts, x, width)
    return returned(device.run(_row_sums, sums, carried, indptr, width), *given)


@kernel(pure=True)
def _zeros(_: Array, length: int) -> Array:
    zeros = empty(length, np.int32)
    zeros[Axis(length)] = 0
    return zeros


@kernel(pure=True)
def _run_sums(
    data: Array, indices: Array, starts: Words, x: Array, width: int
) -> tuple[Array, Array]:
    """Each row's sum so far: within its run for each entry, and over all runs at the end of each.

    `starts` has a byte for each entry, which is 1 if a row starts there.
    """
    run, entry, word = axes(-(-len(data) >> _RUN_BITS), 1 << _RUN_BITS, 1 << _RUN_BITS - 2)
    at, flags = run * entry.size + entry, starts[run * word.size + word]
    factors = _gathered(x, indices[at], (run, entry), width)

    sums, seen = empty(run.size * entry.size), empty((run.size, word.size), np.int32)
    so_far: list[Value] = [running := Recurrence(0.0, word)]
    for n in range(4):
        product = data[run * entry.size + 4 * word + n] * factors[run, 4 * word + n]
        so_far.append(where(flags & 1 << 8 * n, 0.0, so_far[-1]) + product)
    running.update(so_far[-1])
    for n in range(4):
        sums[run * entry.size + 4 * word + n] = so_far[n + 1]
    seen[run, word] = scan(operator.add, 0, flags, word)
    ends, has_start = empty(run.size), empty(run.size, np.int32)
    ends[run], has_start[run] = sums[run * entry.size + entry.size - 1], seen[run, -1]

    def join(earlier: tuple[Value, Value], later: tuple[Value, Value]) -> tuple[Value, Value]:
        return where(later[1], 0.0, earlier[0]) + later[0], earlier[1] | later[1]

    # The scan is split over the lane only if both of its results are assigned.
    carried, has_started = empty(run.size), empty(run.size, np.int32)
    carried[run], has_started[run] = scan(join, (0.0, 0), (ends[run], has_start[run]), run)
    count_macs(len(data))
    return sums, carried


@kernel(pure=True)
def _row_sums(sums: Array, carried: Array, indptr: Array, width: int) -> Array:
    row = Axis(len(indptr) - 1)
    first, final = indptr[row].bits(), indptr[row + 1].bits() - 1
    within, y = empty(row.size), empty(row.size)
    within[row] = sums[final]
    before = _gathered(carried, (final >> _RUN_BITS) - 1, (row,), width)[row]
    whole = within[row] + where(first >> _RUN_BITS < final >> _RUN_BITS, before, 0.0)
    y[row] = where(final < first, 0.0, whole)
    return y


def _gathered(table: Array, index: Value, point: tuple[Axis, ...], width: int) -> Array:
    """Every unit sees each slice of the table in turn, which beats a transfer for each index."""
    found, count = empty(tuple(axis.size for axis in point)), -(-len(table) // width)
    if not 1 < count <= _MOST_SLICES:
        found[point] = table[index]
        return found
    number, place = axes(count, -(-len(table) // count))
    slices = empty((count, place.size))
    slices[number, place] = table[number * place.size + place]
    found[point] = 0.0
    for block in loop(count):
        inside = index.bits() + position(block * -place.size)
        found[point] = where(inside < 0, found[point], slices[block, inside])
    return found


def _check(data: Operand, indices: Operand, indptr: Operand, x: Operand) -> None:
    shapes = [each.shape for each in (data, indices, indptr, x)]
    if any(len(shape) != 1 for shape in shapes) or data.shape != indices.shape or not len(indptr):
        raise ValueError(
            f"data, indices, indptr and x must be [entries], [entries], [rows + 1] and [columns],"
            f" not {shapes}"
        )
    if any(each.size and each.dtype.kind not in "iu" for each in (indices, indptr)):
        raise ValueError(
            f"indices and indptr must be integers, not {indices.dtype} and {indptr.dtype}"
        )
    is_known = isinstance(indices, np.ndarray) and indices.size
    if (is_known and not 0 <= np.min(indices) <= np.max(indices) < len(x)) or (
        data.size and not x.size
    ):
        raise ValueError(f"an index is outside x's {len(x)} columns")
    bounds = np.concatenate([[0], indptr if isinstance(indptr, np.ndarray) else [], [len(data)]])
    if np.any(bounds[1:] < bounds[:-1]):
        raise ValueError(f"indptr must never fall, and must lie from 0 to {len(data)}")
