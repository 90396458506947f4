"""Lays a kernel's arrays out in a bank, for all its passes at once or for one at a time."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...rtl._config import Config, bank_words, beat_words
from ...rtl._isa import COLUMNS, STEPS
from .._runtime import Walk
from .fitting import Pass
from .instructions import Part
from .kernel import Argument, Kernel, Traced, trace
from .mapping import Mapping, map_in_passes
from .nodes import Array, Carry, Last, Lookup, MappingError, Upstream, in_order
from .placement import Place, Program, place

_OWN, _COMMON, _FIXED = range(3)  # Pointers: to each row's streams, to common ones, to the rest.
WALKS = (Walk(0, (COLUMNS, 0, 0)), Walk(0, (1, 0, 0)), Walk(0))
_MOST_TRIPS = 2**16 - COLUMNS  # Of one EXEC.


@dataclass(frozen=True, eq=False)
class Segment:
    """Passes that run as one job. Their other arrays never leave the LMM."""

    program: Program
    loads: list[Array]
    drains: list[Array]
    early: set[Array]  # Those that a prologue stores, in the bank of a row's first chunk.
    most_trips: int


@dataclass(frozen=True, eq=False)
class Compiled:
    """`common` has the words of each table, and 0 for each stream that all rows share."""

    traced: Traced
    mapping: Mapping
    common: dict[str, int]
    config: Config

    @functools.cached_property
    def is_elementwise(self) -> bool:
        return not self._nodes(Carry, Last, Upstream)

    @functools.cached_property
    def line_origin(self) -> str | None:
        """Where the kernel calls `upstream`, if it does."""
        return next((node.origin for node in self._nodes(Upstream)), None)

    def segments(self, length: int) -> list[Segment]:
        return self._together if self._together[0].most_trips >= length else self._apart

    @functools.cached_property
    def _together(self) -> list[Segment]:
        passes = self.mapping.passes
        if sum(len(each.schedule.steps) for each in passes) > STEPS:
            return self._apart
        return [self._segment(passes, set(self.mapping.outputs))]

    @functools.cached_property
    def _apart(self) -> list[Segment]:
        needed = {*self.mapping.outputs, *self.mapping.temporaries}
        segments = [self._segment([each], needed) for each in self.mapping.passes]
        for segment in segments:
            if segment.most_trips < 1:
                raise MappingError(self._out_of_lmm(segment))
        return segments

    def _out_of_lmm(self, segment: Segment) -> str:
        sizes = {array: self.common.get(array.name, 0) for array in segment.loads}
        lookups = [node for node in self._nodes(Lookup) if node.table in sizes]
        culprit = max(lookups, key=lambda node: sizes[node.table], default=self.traced.graph)
        return (
            f"out of LMM at {culprit.origin}: a bank's {self.config.lmm_kb // 2} KB cannot hold"
            f" {sum(sizes.values())} table entries of 8 bytes and a pass's other arrays;"
            " use a larger lmm_kb"
        )

    def _nodes(self, *kinds: type) -> list[Any]:
        return [node for node in in_order(self.traced.graph.outputs) if isinstance(node, kinds)]

    def _segment(self, passes: Sequence[Pass], needed: set[Array]) -> Segment:
        instructions = [each for one in passes for each in one.schedule.positions]
        stores = {each.store.array: each.part for each in instructions if each.store}
        reads = [word.array for each in instructions for word in each.words]
        reads += (each.table for each in instructions if each.table)
        arrays = list(dict.fromkeys([*reads, *stores]))

        def words(array: Array, trips: int) -> int:
            count = trips if array.width else 1
            size = self.common.get(array.name, count * COLUMNS) or count
            return size + -size % beat_words(self.config)

        fixed = sum(words(array, 0) for array in arrays)
        per_trip = (sum(words(array, COLUMNS) for array in arrays) - fixed) // COLUMNS
        room = bank_words(self.config) - fixed
        trips = room // per_trip // COLUMNS * COLUMNS if per_trip else _MOST_TRIPS * (room >= 0)
        places, offset = {}, 0
        for array in arrays if trips > 0 else ():
            is_common = array.name in self.common
            pointer = _FIXED if not array.width else _COMMON if is_common else _OWN
            places[array.name] = Place(pointer, offset, by_column=not is_common)
            offset += words(array, trips)
        mapping = replace(self.mapping, passes=list(passes) if trips > 0 else [])
        return Segment(
            place(mapping, places),
            loads=[array for array in arrays if array not in stores],
            drains=[array for array in stores if array in needed],
            early={array for array, part in stores.items() if part == Part.PROLOGUE},
            most_trips=trips,
        )


def compile_kernel(
    kernel: Kernel, arguments: tuple[Argument, ...], constants: dict[str, Any], config: Config
) -> Compiled:
    tables = tuple((each.name, each.size) for each in arguments if each.size)
    return _compiled(trace(kernel, arguments, constants), tables, config)


@functools.lru_cache(maxsize=256)
def sharing(compiled: Compiled, streams: tuple[str, ...]) -> Compiled:
    """For `streams` that are the same in every row."""
    return replace(compiled, common=compiled.common | dict.fromkeys(streams, 0))


@functools.lru_cache(maxsize=256)
def _compiled(traced: Traced, tables: tuple[tuple[str, int], ...], config: Config) -> Compiled:
    mapping = map_in_passes(traced.graph, features=config.features)
    return Compiled(traced, mapping, dict(tables), config)
