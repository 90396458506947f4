"""Chooses a matmul's dataflow and tile from its shape and the `Config` alone."""

from collections.abc import Iterator
from typing import NamedTuple

from ...rtl._config import Config, bank_words, beat_words
from ...rtl._isa import COLUMNS
from .dataflow import RESULT_WORDS, Dataflow, Role, dataflows, program
from .matmul_type import MatmulType

_COMMAND_CLOCKS = 12  # Fetching and decoding one.
_LATENCY = 36  # Of one transfer, on a typical memory.
_TRAFFIC_WEIGHT = 0.01  # Between tilings of nearly equal speed, take the one that moves less.


class Shape(NamedTuple):
    batch: int
    m: int
    n: int
    trips: int  # Of the kernel, along K.


class Tiling(NamedTuple):
    """A bank holds `spread` and `shared` groups for `trips` trips of K, and their results."""

    shape: Shape
    dataflow: Dataflow
    beat: int  # Words.
    units: int
    spread: int
    shared: int
    trips: int

    @property
    def spread_groups(self) -> int:
        return _groups(self.shape, self.dataflow)[0]

    @property
    def shared_groups(self) -> int:
        return _groups(self.shape, self.dataflow)[1]

    @property
    def shared_tiles(self) -> int:
        return ceil_div(self.shared_groups, self.shared)

    @property
    def chunks(self) -> int:
        return ceil_div(self.shape.trips, self.trips)

    def group_words(self, role: Role) -> int:
        return _group_words(role, self.trips, self.beat)

    def spread_tiles(self) -> Iterator[tuple[int, int, int]]:
        """Each tile's first group, groups in each unit, and units. The last may run over."""
        total, whole = self.spread_groups, self.units * self.spread
        for first in range(0, total, whole):
            groups = min(whole, total - first)
            each = ceil_div(groups, self.units)
            yield first, each, ceil_div(groups, each)

    @property
    def padded_spread_groups(self) -> int:
        return max(first + each * units for first, each, units in self.spread_tiles())


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def choose_tiling(shape: Shape, type: MatmulType, config: Config) -> Tiling:
    def costed(dataflow: Dataflow) -> Iterator[tuple[float, Tiling]]:
        bounds = program(dataflow, config.features, in_chunks=False).bounds
        *expansions, product = (COLUMNS * (each.end - each.body) for each in bounds)
        expansion = sum(
            n * each.repeats for n, each in zip(expansions, type.expansions, strict=True)
        )
        for tiling in _candidates(shape, dataflow, config):
            yield _clocks(tiling, product, expansion, config), tiling

    options = (option for dataflow in dataflows(type) for option in costed(dataflow))
    return min(options, key=lambda option: option[0])[1]


def _groups(shape: Shape, dataflow: Dataflow) -> tuple[int, int]:
    spread, shared = (shape.m, shape.n) if dataflow.spreads_weights else (shape.n, shape.m)
    return ceil_div(spread, dataflow.spread.group_rows), ceil_div(
        shared, dataflow.shared.group_rows
    )


def _group_words(role: Role, trips: int, beat: int) -> int:
    return ceil_div(role.trip_words * trips, beat) * beat


def _even_sizes(total: int, most: int) -> Iterator[int]:
    """Sizes up to `most` that cut `total` into nearly equal parts, each about a fifth smaller."""
    size = min(total, most)
    while size > 0:
        size = ceil_div(total, ceil_div(total, size))
        yield size
        size = min(size - 1, size * 4 // 5)


def _candidates(shape: Shape, dataflow: Dataflow, config: Config) -> Iterator[Tiling]:
    capacity, beat = bank_words(config), beat_words(config)
    spread_groups, shared_groups = _groups(shape, dataflow)
    roles = dataflow.spread, dataflow.expanded, dataflow.shared
    # With few rows, narrower tiles give every lane and both banks some.
    parts = (1, config.lanes, 2 * config.lanes)
    widths = sorted({min(config.units, ceil_div(spread_groups, part)) for part in parts})
    for trips in _even_sizes(shape.trips, capacity // sum(role.trip_words for role in roles)):
        *own_words, shared_words = (_group_words(role, trips, beat) for role in roles)
        spread_words = sum(own_words)
        most_spread = (capacity - shared_words) // (spread_words + RESULT_WORDS)
        for units in widths:
            for spread in _even_sizes(ceil_div(spread_groups, units), most_spread):
                room = (capacity - spread * spread_words) // (shared_words + spread * RESULT_WORDS)
                for most in {room, min(room, ceil_div(shared_groups, 2 * config.lanes))}:
                    shared = next(_even_sizes(shared_groups, most))
                    yield Tiling(shape, dataflow, beat, units, spread, shared, trips)


def _clocks(tiling: Tiling, trip_clocks: int, expansion_clocks: int, config: Config) -> float:
    """An estimate: the busier of the PEs and the DMA, and what the other cannot hide behind it."""
    shape, dataflow, chunks, beat = tiling.shape, tiling.dataflow, tiling.chunks, tiling.beat
    spread_groups, shared_groups = _groups(shape, dataflow)
    spread_tiles = ceil_div(spread_groups, tiling.units * tiling.spread)
    shared_tiles = ceil_div(shared_groups, tiling.shared)
    tasks = shape.batch * spread_tiles * shared_tiles
    lane_tasks = ceil_div(tasks, config.lanes)

    # With K whole, a spread tile stays in both banks while the shared tiles pass by.
    reloads = 1 if chunks > 1 else min(1, 2 / min(shared_tiles, lane_tasks))
    sum_clocks = shape.trips * trip_clocks + (chunks > 1) * (2 * chunks + 1) * COLUMNS
    group_clocks = (
        shared_groups / shared_tiles * sum_clocks + reloads * shape.trips * expansion_clocks
    )
    compute = ceil_div(spread_groups, tiling.units) / spread_tiles * group_clocks
    compute += chunks * _COMMAND_CLOCKS

    tile_groups = spread_groups / spread_tiles
    spread_load = tile_groups * tiling.group_words(dataflow.spread) / beat + _LATENCY
    shared_load = tiling.shared * tiling.group_words(dataflow.shared) / beat + _LATENCY
    drain = tile_groups * tiling.shared * RESULT_WORDS / beat + _LATENCY + config.units
    moving = chunks * (reloads * spread_load + shared_load + 4 * _COMMAND_CLOCKS) + drain

    ends = spread_load + shared_load + drain
    clocks = max(lane_tasks * compute + ends, lane_tasks * moving + compute / chunks)
    if lane_tasks % 2:  # The last task has no partner in the other bank.
        clocks += min(compute, moving) * (chunks - 1) / chunks
    return clocks + _TRAFFIC_WEIGHT * lane_tasks * moving
