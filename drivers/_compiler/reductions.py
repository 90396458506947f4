"""What carries values along an axis: recurrences, reductions and scans."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .element_types import FLOAT32, INT32, stored_type
from .indexing import Axis
from .language import Value, as_value, like, maximum, node_of, origin, where
from .nodes import (
    ZERO,
    Carry,
    Last,
    MappingError,
    Merge,
    Read,
    Role,
    Upstream,
    Word,
    varies,
)
from .tracing import current_tracer, row_axis


class Recurrence(Value):
    """`initial` in the first trip of `axis`, and afterwards what the last trip gave to `update`.

    It keeps the type of `initial`, but a boolean becomes an int32. A row kernel needs no `axis`.
    """

    def __init__(self, initial: Value | float, axis: Axis | None = None) -> None:
        axis = row_axis(axis)
        node, dtype = node_of(initial)
        is_late = varies(node, axis)  # The prologue cannot find it.
        self._carry = Carry(ZERO if is_late else node, origin(), axis)
        value = Value(self._carry, dtype)
        if is_late:
            is_first = Recurrence(1, axis)
            is_first.update(0)
            value = where(is_first, initial, value)
        super().__init__(node_of(value)[0], value.dtype)

    def update(self, value: Value | float) -> Value:
        """Give it `value` in the next trip, and return `value`."""
        if self._carry.update is not None:
            raise MappingError(f"a recurrence is updated twice, at {origin()}")
        value = like(self, value)
        self._carry.update = node_of(value)[0]
        return value


def last(value: Value | float, axis: Axis | None = None) -> Value:
    """`value` in the last trip of `axis`."""
    value = as_value(value)
    return Value(Last(node_of(value)[0], row_axis(axis)), value.dtype)


def scan(combine: Callable[..., Any], identity: Any, terms: Any, axis: Axis | None = None) -> Any:
    """The terms so far, combined. Each of them is a value, or each is a tuple of values.

    `combine(earlier, later)` must be associative and leave `identity` without effect, since a long
    axis with few rows is split over the lane. Its order then depends on the shape and the `Config`.
    """
    return _running(combine, identity, [terms], row_axis(axis), is_scan=True)


def reduce(combine: Callable[..., Any], identity: Any, terms: Any, axis: Axis | None = None) -> Any:
    """The last value of the same `scan`."""
    return _reduced(combine, identity, [terms], row_axis(axis))


def total(terms: Value | float | Iterable[Value | float], axis: Axis | None = None) -> Value:
    """The sum of each trip's terms."""
    values = [as_value(term) for term in (terms if isinstance(terms, Iterable) else [terms])]
    zero = Value(ZERO, stored_type(values[0].dtype) if values else FLOAT32)
    return _reduced(operator.add, zero, values or [zero], row_axis(axis))


def largest(value: Value | float, axis: Axis | None = None) -> Value:
    value = as_value(value)
    lowest = like(value, {FLOAT32: -math.inf, INT32: -(2**31)}.get(value.dtype, 0))
    found = _reduced(lambda a, b: maximum(b, a), lowest, [value], row_axis(axis))
    return Value(node_of(found)[0], value.dtype)


def upstream(value: Value | float, axis: Axis | None = None) -> Value:
    """`value` one point earlier on `axis`, or zero at its first. Each point takes a unit.

    In a row kernel, that is the row before.
    """
    value = as_value(value)
    axis = row_axis(axis or current_tracer().line)
    return Value(Upstream(node_of(value)[0], origin(), axis), value.dtype)


def _reduced(combine: Callable[..., Any], identity: Any, terms: Sequence[Any], axis: Axis) -> Any:
    found = _running(combine, identity, terms, axis, is_scan=False)
    return (
        tuple(last(each, axis) for each in found) if isinstance(found, tuple) else last(found, axis)
    )


def _running(
    combine: Callable[..., Any], identity: Any, terms: Sequence[Any], axis: Axis, *, is_scan: bool
) -> Any:
    """A trip combines each of `terms` in turn."""
    is_tuple = isinstance(identity, tuple)

    def as_tuple(values: Any) -> tuple[Any, ...]:
        values = tuple(values) if isinstance(values, tuple | list) else (values,)
        if len(values) != (len(identity) if is_tuple else 1):
            raise MappingError(f"the identity and the terms differ in length, at {origin()}")
        return values

    def combined(earlier: Sequence[Value], later: Sequence[Any]) -> list[Value]:
        pair = (tuple(earlier), tuple(later)) if is_tuple else (earlier[0], later[0])
        return list(map(like, earlier, as_tuple(combine(*pair))))

    first = map(as_value, as_tuple(terms[0]))
    nodes, dtypes = zip(*map(node_of, map(like, first, as_tuple(identity))), strict=True)
    if any(varies(node, axis) for node in nodes):
        raise MappingError(f"an identity cannot change along its axis, at {origin()}")
    words = [Value(Read(Word(Role.READ, n, True)), dtype) for n, dtype in enumerate(dtypes * 2)]
    template = combined(words[: len(nodes)], words[len(nodes) :])
    merge = Merge(tuple(node_of(each)[0] for each in template), is_scan)

    carries = [Carry(node, origin(), axis, merge, n) for n, node in enumerate(nodes)]
    values = list(map(Value, carries, dtypes))
    for term in terms:
        values = combined(values, as_tuple(term))
    for carry, value in zip(carries, values, strict=True):
        carry.update = node_of(value)[0]
    return tuple(values) if is_tuple else values[0]
