"""The largest elements of each row. NaN is above every number, and the first of equals wins."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from . import (
    Array,
    Axis,
    Stream,
    Tensor,
    Value,
    Workspace,
    axes,
    empty,
    kernel,
    largest,
    maximum,
    position,
    reduce,
    total,
    where,
)
from ._operands import Operand, resident, returned, rows_of

_LOWEST_KEY = -(2**31)
_CANDIDATES = 256  # That are compared with each other at about the cost of one more level.


def argmax(device: Workspace, x: Operand) -> Any:
    """The `int32` index of each row's largest element."""
    x = rows_of("x", x)
    if not x.shape[-1]:
        raise ValueError("argmax needs rows of at least one element")
    return device.run(_argmax, x)


def top_k(device: Workspace, x: Operand, k: int) -> Any:
    """Each row's `k` largest values, in falling order, and their `int32` indices."""
    given, x = x, rows_of("x", x)
    if not isinstance(k, Integral) or not 0 <= k <= x.shape[-1]:
        raise ValueError(
            f"k must be an integer from 0 to the rows' length {x.shape[-1]}, not {k!r}"
        )
    x, shape = resident(device, x), (*x.shape[:-1], int(k))
    if not math.prod(shape):
        return returned((device.empty(shape, x.dtype), device.empty(shape, np.int32)), given)
    rows = x.reshape(-1, x.shape[-1])
    indices = device.run(_argmax, rows)[:, None] if k == 1 else _descend(device, rows, int(k))
    values = device.run(_taken, rows, indices)
    return returned((values.reshape(shape), indices.reshape(shape)), given)


def _descend(device: Workspace, rows: Tensor, k: int) -> Tensor:
    """At each level of a tree, the k largest lie in the k groups with the largest maxima."""
    branches = max(_CANDIDATES // k // max(math.isqrt(len(rows)), 1), 4)
    levels, keys = [], rows
    while keys.shape[-1] > k * branches:
        grouped, keys = device.run(_grouped, keys, branches)
        levels.append(grouped)
    best = device.run(_best, device.run(_key, keys), None, k)
    for grouped in reversed(levels):
        candidates = device.run(_members, grouped, best)
        best = device.run(_best, *(each.reshape(len(rows), -1) for each in candidates), k)
    return best


@kernel(pure=True)
def _argmax(x: Stream) -> Value:
    def better(earlier: tuple[Value, Value], later: tuple[Value, Value]) -> tuple[Value, Value]:
        (best, index), (value, place) = earlier, later
        top = maximum(value, best)
        # A NaN stays, and its bits then no longer change.
        has_changed = top.bits() ^ best.bits() if x.dtype.kind == "f" else best < value
        return top, where(has_changed, place, index)

    if x.dtype.kind == "f":
        return reduce(better, (-math.inf, 0), (x + 0.0, position()))[1]  # It turns -0 into 0.
    return reduce(better, (_LOWEST_KEY, 0), (_key(x), position()))[1]


@kernel(pure=True)
def _key(x: Stream) -> Value:
    """An int32 that sorts as `x` does."""
    if x.dtype.kind != "f":
        return x.bits() + _LOWEST_KEY if x.dtype == np.uint32 else x.bits()
    bits = (x + 0.0).bits()  # The sum has no -0, and its NaN is positive.
    return bits ^ (bits >> 31 & 0x7FFF_FFFF)


@kernel(pure=True)
def _grouped(keys: Array, branches: int) -> tuple[Array, Array]:
    """The keys in whole groups, and each group's largest."""
    row, group, member = axes(len(keys), -(-keys.shape[1] // branches), branches)
    at, shape = group * branches + member, (row.size, group.size)
    grouped, tops = empty((*shape, branches), np.int32), empty(shape, np.int32)
    key = _key(keys[row, at])
    is_padded = keys.shape[1] % branches
    grouped[row, group, member] = (
        where(position(at) < keys.shape[1], key, _LOWEST_KEY) if is_padded else key
    )
    tops[row, group] = largest(grouped[row, group, member], member)
    return grouped, tops


@kernel(pure=True)
def _members(grouped: Array, groups: Array) -> tuple[Array, Array]:
    """The keys of some groups' members, and their indices."""
    row, chosen, member = point = axes(*groups.shape, grouped.shape[-1])
    keys, indices = (empty((*groups.shape, member.size), np.int32) for _ in range(2))
    keys[point] = grouped[row, groups[row, chosen], member]
    indices[point] = groups[row, chosen] * member.size + position(member)
    return keys, indices


@kernel(pure=True)
def _best(keys: Array, indices: Array, k: int) -> Array:
    """A key's rank is the number of those that beat it."""
    row, own, other, place = axes(*keys.shape, keys.shape[1], k)

    def index(axis: Axis) -> Value:
        return position(axis) if indices is None else indices[row, axis]

    mine, theirs = keys[row, own], keys[row, other]
    ranks, best = empty(keys.shape, np.int32), empty((row.size, k), np.int32)
    ranks[row, own] = total((theirs < mine) < (index(other) < index(own)) + (mine < theirs), other)
    best[row, place] = total(where(ranks[row, own] ^ position(place), 0, index(own)), own)
    return best


@kernel(pure=True)
def _taken(x: Array, indices: Array) -> Array:
    row, place = axes(*indices.shape)
    values = empty(indices.shape, x.dtype)
    values[row, place] = x[row, indices[row, place]]
    return values
