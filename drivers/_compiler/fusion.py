"""Joins each group of statements to the one that feeds it, where that saves clocks."""

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from .costs import Machine
from .graph import View
from .indexing import Axis, Layout
from .nest import Nest
from .nodes import MappingError
from .statements import Group, Indirection, Work
from .tiled import Tiled

_MOST_STATEMENTS = 16  # That fusion joins, which keeps planning linear.


class Fused(NamedTuple):
    work: Work
    calls: tuple[int, ...]  # Those that it does part of.
    arrays: list[int]  # The graph's numbers of those that `tiled` has.
    tiled: Tiled | None  # None for an indirection.


def fuse(
    works: Sequence[tuple[int, Work]],
    views: Sequence[View],
    live: Collection[int],
    machine: Machine,
) -> list[Fused]:
    """`works` come with their calls' numbers. The `live` buffers are read after the graph."""
    works = _without_dead(works, views, live)
    last_reads = {views[a].buffer: n for n, (_, work) in enumerate(works) for a in work.inputs}

    def tiled(group: Group, calls: tuple[int, ...], position: int) -> Fused:
        group_, arrays = group.canonical()
        buffers = [views[array].buffer for array in arrays]
        kept = frozenset(
            number
            for number in group_.outputs
            if buffers[number] in live or last_reads.get(buffers[number], -1) > position
        )
        found = _tiled(group_, tuple(views[array].layout for array in arrays), kept, machine)
        if isinstance(found, MappingError):
            raise MappingError(*found.args)
        return Fused(group, calls, arrays, found)

    done: list[Fused] = []
    for position, (call, work) in enumerate(works):
        if isinstance(work, Indirection):
            done.append(Fused(work, (call,), [], None))
            continue
        current = tiled(work, (call,), position)
        while done and (group := _joined(done[-1].work, current.work, views)):
            calls = tuple(dict.fromkeys(done[-1].calls + current.calls))
            try:
                both = tiled(group, calls, position)
            except MappingError:
                break
            if _clocks(both) > _clocks(done[-1]) + _clocks(current):
                break
            current = both
            done.pop()
        done.append(current)
    return done


def _clocks(fused: Fused) -> float:
    assert fused.tiled
    return fused.tiled.estimate


@functools.lru_cache(maxsize=4096)
def _tiled(
    group: Group, layouts: tuple[Layout, ...], kept: frozenset[int], machine: Machine
) -> Tiled | MappingError:
    try:
        nest = Nest(group, layouts, kept)
        return Tiled(nest, machine)
    except MappingError as error:
        return MappingError(*error.args)  # With no traceback, which would keep tensors alive.


def _without_dead(
    works: Sequence[tuple[int, Work]], views: Sequence[View], live: Collection[int]
) -> list[tuple[int, Work]]:
    needed, found = set(live), []
    for call, work in reversed(works):
        if any(views[array].buffer in needed for array in work.outputs):
            needed.update(views[array].buffer for array in work.inputs)
            found.append((call, work))
    return found[::-1]


def _joined(producer: Work, consumer: Work, views: Sequence[View]) -> Group | None:
    """Tiles run in any order, so the two may meet only in arrays that one hands to the other."""
    if not isinstance(producer, Group) or not isinstance(consumer, Group):
        return None
    handed = producer.outputs & consumer.inputs
    if not handed or len(producer.statements) + len(consumer.statements) > _MOST_STATEMENTS:
        return None

    def buffers(arrays: Iterable[int]) -> set[int]:
        return {views[array].buffer for array in arrays}

    if buffers(producer.outputs) & buffers(consumer.inputs - handed):
        return None
    if buffers(consumer.outputs) & buffers(producer.inputs | producer.outputs):
        return None
    matching = _matching_axes(producer, consumer, handed)
    return Group(producer.statements + consumer.renamed({}, matching).statements)


def _matching_axes(producer: Group, consumer: Group, handed: set[int]) -> dict[Axis, Axis]:
    """The consumer's axes that walk a handed array just as one of the producer's did."""
    writes = {ref.array: ref for each in producer.statements for ref in each.writes}
    matching: dict[Axis, Axis] = {}
    taken, theirs = set(consumer.axes), set(producer.axes)
    for ref in consumer.refs:
        for read, written in (
            zip(ref.indices, writes[ref.array].indices, strict=True) if ref.array in handed else ()
        ):
            for (ours, factor), (other, other_factor) in zip(
                read.terms[:1], written.terms[:1], strict=False
            ):
                is_free = ours not in matching and ours not in theirs and other not in taken
                if is_free and factor == other_factor and ours.size == other.size:
                    matching[ours] = other
                    taken.add(other)
    return matching
