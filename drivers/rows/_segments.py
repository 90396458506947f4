"""Lays a kernel's arrays out in a bank, for all its passes at once or for one at a time."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from ...rtl._config import Config, bank_words, beat_words
from ...rtl._isa import COLUMNS, STEPS
from .._commands import Walk
from ..mapper._graph import Array, Carry, Last, MappingError, Upstream, in_order
from ..mapper._instructions import Part
from ..mapper._mapping import Mapping as KernelMapping
from ..mapper._mapping import Pass, map_in_passes
from ..mapper._placement import Place, Program, place
from ._kernel import Argument, Kernel, Traced, trace

_OWN, _COMMON, _FIXED = range(3)  # Pointers: to each row's streams, to common ones, to the rest.
WALKS = (Walk(0, (COLUMNS, 0, 0)), Walk(0, (1, 0, 0)), Walk(0))


@dataclass(frozen=True, eq=False)
class Segment:
    """Passes that run as one job. Their other arrays never leave the LMM."""

    program: Program
    places: dict[str, Place]
    loads: list[Array]
    drains: list[Array]
    early: set[Array]  # Those that a prologue stores, in the bank of a row's first chunk.
    most_trips: int


@dataclass(frozen=True, eq=False)
class Compiled:
    """`common` has the words of each table, and 0 for each stream that all rows share."""

    traced: Traced
    common: Mapping[str, int]
    config: Config

    @functools.cached_property
    def is_elementwise(self) -> bool:
        return not self._has(Carry, Last, Upstream)

    @functools.cached_property
    def uses_line(self) -> bool:
        return self._has(Upstream)

    @functools.cached_property
    def mapping(self) -> KernelMapping:
        return map_in_passes(self.traced.graph, features=self.config.features)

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
        if any(each.most_trips < 1 for each in segments):
            raise MappingError(
                f"out of LMM: {self.traced.graph.name}'s tables and arrays need more than a"
                f" bank's {self.config.lmm_kb // 2} KB; a table takes 8 bytes a value"
            )
        return segments

    def _has(self, *kinds: type) -> bool:
        return any(isinstance(node, kinds) for node in in_order(self.traced.graph.outputs))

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
        trips = room // per_trip // COLUMNS * COLUMNS if per_trip else (2**16 - 1) * (room >= 0)
        places, offset = {}, 0
        for array in arrays if trips > 0 else ():
            is_common = array.name in self.common
            pointer = _FIXED if not array.width else _COMMON if is_common else _OWN
            places[array.name] = Place(pointer, offset, by_column=not is_common)
            offset += words(array, trips)
        mapping = replace(self.mapping, passes=list(passes) if trips > 0 else [])
        return Segment(
            place(mapping, places),
            places,
            loads=[array for array in arrays if array not in stores],
            drains=[array for array in stores if array in needed],
            early={array for array, part in stores.items() if part == Part.PROLOGUE},
            most_trips=trips,
        )


@functools.lru_cache(maxsize=256)
def compile_kernel(
    kernel: Kernel,
    arguments: tuple[Argument, ...],
    constants: tuple[tuple[str, Hashable], ...],
    common: tuple[tuple[str, int], ...],
    config: Config,
) -> Compiled:
    return Compiled(trace(kernel, arguments, constants), dict(common), config)
