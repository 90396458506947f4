"""Which elements a kernel's assignments reach: all of an array, each once, or one that is read."""

import math
from collections.abc import Sequence

import numpy as np

from .indexing import Axis, Index, Ref


def is_filled(shape: tuple[int, ...], refs: Sequence[Ref]) -> bool:
    if 0 in shape:
        return True
    boxes = []
    for ref in refs:
        axes = [axis for index in ref.indices for axis, _ in index.terms if axis.size > 1]
        if ref.looked_up is None and len(axes) == len(set(axes)):
            if all(map(_is_whole, ref.indices, shape)):
                return True
            boxes.append(list(map(_reached, ref.indices, shape)))
    # Positions that the same assignments reach are alike, so one stands for all.
    kinds = [_distinct_columns(np.array(own)) for own in zip(*boxes, strict=True)]
    covered = np.zeros([each.shape[1] for each in kinds], bool)
    for number in range(len(boxes)):
        covered[np.ix_(*(each[number] for each in kinds))] = True
    return bool(boxes) and bool(covered.all())


def has_clashes(ref: Ref) -> bool:
    """Whether two points of its axes name one element."""
    return any(
        len(index.terms) > 1 and np.unique(found := _positions(index)).size < found.size
        for index in ref.indices
    )


def may_meet(a: Ref, b: Ref, fixed: Axis | None) -> bool:
    """Whether some points of their axes could name one element, at one point of `fixed`."""

    def are_apart(x: Index, y: Index) -> bool:
        if x.highest < y.offset or y.highest < x.offset:
            return True
        step = math.gcd(*(factor for axis, factor in (*x.terms, *y.terms) if axis != fixed))
        distance = x.offset - y.offset
        is_steady = not fixed or dict(x.terms).get(fixed) == dict(y.terms).get(fixed)
        return is_steady and bool(distance % step if step else distance)

    pairs = enumerate(zip(a.indices, b.indices, strict=True))
    return not any(are_apart(*pair) for n, pair in pairs if n not in (a.looked_up, b.looked_up))


def _distinct_columns(flags: np.ndarray) -> np.ndarray:
    packed = np.ascontiguousarray(np.packbits(flags, axis=0).T)
    return flags[:, np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True)[1]]


def _is_whole(index: Index, size: int) -> bool:
    """The usual case, which needs no work for each element."""
    terms = [(axis.size, factor) for axis, factor in index.terms if axis.size > 1]
    return index.offset == 0 and terms == [(size, 1)] * (size > 1)


def _reached(index: Index, size: int) -> np.ndarray:
    found, reached = _positions(index), np.zeros(size, bool)
    reached[found[(found >= 0) & (found < size)]] = True
    return reached


def _positions(index: Index) -> np.ndarray:
    found = np.array([index.offset])
    for axis, factor in index.terms:
        found = np.add.outer(found, factor * np.arange(axis.size)).ravel()
    return found
