"""The kernels of attention. Queries, keys and values come as words of two FP16s."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from . import (
    Array,
    Axis,
    Stream,
    Value,
    Words,
    axes,
    count_macs,
    empty,
    kernel,
    largest,
    loop,
    maximum,
    position,
    tanh,
    total,
    where,
)
from ._layers import LOG2_E, LOWEST, ROUNDER, additive, power_of_two, share_of


class Problem(NamedTuple):
    """What the words do not tell. If `is_transposed`, a row of `v` runs along the keys."""

    scale: float
    softcap: float | None
    has_mask: bool
    is_transposed: bool
    macs: int

    @property
    def factor(self) -> float:
        """What the scores still lack, since multiplying by it costs `_weight` no step."""
        factor = self.softcap or self.scale
        return factor if 1e-20 < factor < 1e20 and not self.has_mask else 1.0


@kernel(pure=True)
def flash(
    q: Words, k: Words, v: Words, mask: Array, problem: Problem, parts: int, keys: int
) -> tuple[Array, ...] | Array:
    """Each query meets its head's keys in blocks of `keys`, and its scores stay in the LMM.

    With several `parts`, each takes some of the keys, and `merge` finishes the work.
    """
    blocks = -(-k.shape[-2] // (parts * keys))
    *query, part, key, column = axes(*q.shape[:-1], parts, keys, _columns(v, problem))
    row, shape = (*query, part), (*q.shape[:-1], parts)
    y, added, scores = (empty((*shape, axis.size)) for axis in (column, column, key))
    top, old_top, whole, decay = (empty(shape) for _ in range(4))

    top[row], whole[row], y[*row, column] = LOWEST, 0.0, 0.0
    for block in loop(blocks):
        number = part * blocks + block
        scores[*row, key] = _score(
            q, k, mask, problem, query, number * keys + key, parts * blocks * keys
        )
        old_top[row] = top[row]
        top[row] = maximum(old_top[row], largest(scores[*row, key], key))
        gap = old_top[row] - top[row]
        decay[row] = where(gap < 0, power_of_two(gap * (problem.factor * LOG2_E)), 1.0)
        scores[*row, key] = _weight(scores[*row, key] - top[row], problem.factor)
        whole[row] = whole[row] * decay[row] + total(scores[*row, key], key)
        for at, value in _sums(lambda j: scores[*row, j], v, problem, query, number, keys):
            added[*row, at] = value
        y[*row, column] = y[*row, column] * decay[row] + added[*row, column]

    count_macs(problem.macs)
    if parts > 1:
        return y, top, whole
    decay[row] = share_of(whole[row])
    y[*row, column] *= decay[row]
    return y


@kernel(pure=True)
def merge(y: Array, top: Array, whole: Array, factor: float) -> Array:
    *row, part, column = axes(*y.shape)
    weights, merged = empty(top.shape), empty((*top.shape[:-1], column.size))
    weights[*row, part] = _weight(top[*row, part] - largest(top[*row, part], part), factor)
    share = share_of(total(whole[*row, part] * weights[*row, part], part))
    merged[*row, column] = total(y[*row, part, column] * weights[*row, part], part) * share
    return merged


@kernel(pure=True)
def by_rows(q: Words, k: Words, v: Words, mask: Array, problem: Problem, parts: int) -> Array:
    """With whole rows of scores, which may pass through memory. Values are summed in `parts`."""
    keys = -(-k.shape[-2] // parts)
    keys += keys % 2 if problem.is_transposed else 0
    *row, key, part, column = axes(*q.shape[:-1], parts * keys, parts, _columns(v, problem))
    shape = q.shape[:-1]
    scores, weights, share = empty((*shape, key.size)), empty((*shape, key.size)), empty(shape)
    scores[*row, key] = _score(q, k, mask, problem, row, key, key.size)
    top = maximum(largest(scores[*row, key], key), LOWEST)
    weights[*row, key] = _weight(scores[*row, key] - top, problem.factor)
    share[*row] = share_of(total(weights[*row, key], key))

    sums, y = empty((*shape, parts, column.size)), empty((*shape, column.size))
    for at, value in _sums(lambda j: weights[*row, part * keys + j], v, problem, row, part, keys):
        sums[*row, part, at] = value
    summed = sums[*row, 0, column] if parts == 1 else total(sums[*row, part, column], part)
    y[*row, column] = summed * share[*row]
    count_macs(problem.macs)
    return y


@kernel(pure=True)
def capped(score: Stream, scale: float, softcap: float) -> Value:
    """Over `softcap`."""
    return tanh(score * (scale / softcap))


def _score(
    q: Words, k: Words, mask: Array, problem: Problem, query: list[Axis], key: Any, padded: int
) -> Value:
    """Keys run up to `padded`, and those that `k` lacks are masked."""
    word, factor = Axis(q.shape[-1]), problem.softcap or problem.scale
    pairs = q[*query, word].fp16s(), k[*query[: k.ndim - 2], key, word].fp16s()
    score = total(map(operator.mul, *pairs), word)
    score = capped(score, problem.scale, problem.softcap) if problem.softcap else score
    score *= factor / problem.factor
    score = score + additive(mask[*query, key]) if problem.has_mask else score
    return where(position(key) < k.shape[-2], score, -math.inf) if padded > k.shape[-2] else score


def _weight(gap: Value, factor: float) -> Value:
    """`exp(gap * factor)` within 1e-4, times a constant that normalising cancels.

    The constant makes the cubic monic. The lowest gap gives a float that counts as zero.
    """
    gap = maximum(-131 / (factor * LOG2_E), gap)
    rounded = gap * (factor * LOG2_E) + ROUNDER
    rest = gap * (factor * LOG2_E) + (ROUNDER - rounded)
    cubic = ((rest + 4.3973864) * rest + 12.565503) * rest + 18.123908
    return (cubic.bits() + (rounded.bits() << 23)).as_float()


def _sums(
    weight: Callable[[Any], Value],
    v: Words,
    problem: Problem,
    query: list[Axis],
    block: Any,
    keys: int,
) -> list[tuple[Any, Value]]:
    """Of one block's weighted values, each with the index of its column."""
    head = query[: v.ndim - 2]
    if problem.is_transposed:
        column, pair = axes(v.shape[-2], keys // 2)
        values = v[*head, column, block * pair.size + pair].fp16s()
        return [(column, total((weight(2 * pair + n) * values[n] for n in range(2)), pair))]
    key, pair = axes(keys, v.shape[-1])
    values = v[*head, block * keys + key, pair].fp16s()
    return [(2 * pair + n, total(weight(key) * values[n], key)) for n in range(2)]


def _columns(v: Words, problem: Problem) -> int:
    return v.shape[-2] if problem.is_transposed else 2 * v.shape[-1]
