"""A tiled matmul as a job."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from ...rtl._config import Config
from ...rtl._isa import Opcode
from .._runtime import FIRST_INPUT, IMAGE, OUTPUT, Job, Move, Run, Stage, Task, Walk
from .dataflow import RESULT_WORDS, program
from .matmul_type import MatmulType
from .packing import Layout, layouts, result_bytes
from .placement import Program
from .tiling import Shape, Tiling, ceil_div, choose_tiling


@dataclass(frozen=True)
class Plan:
    """The job's inputs are the weights and then the activations."""

    tiling: Tiling
    weights: Layout
    activations: Layout
    job: Job


@functools.lru_cache(maxsize=256)
def plan_matmul(type: MatmulType, config: Config, *, batch: int, m: int, n: int, k: int) -> Plan:
    """`batch` counts the matrices of weights, and `n` all the rows that meet each."""
    shape = Shape(batch, m, n, ceil_div(k, type.trip_values))
    return plan_tiling(choose_tiling(shape, type, config), config)


def plan_tiling(tiling: Tiling, config: Config) -> Plan:
    code = program(tiling.dataflow, config.features, in_chunks=tiling.chunks > 1)
    job = Job.of(
        list(_tasks(tiling, code)),
        code.setup(IMAGE, config.units),
        code.image,
        config,
        output_bytes=result_bytes(tiling),
    )
    spread, shared = layouts(tiling)
    if tiling.dataflow.spreads_weights:
        return Plan(tiling, spread, shared, job)
    return Plan(tiling, shared, spread, job)


def _tasks(tiling: Tiling, code: Program) -> Iterator[Task]:
    """One for each tile of results, which stays in its bank while the chunks of K pass by."""
    spread, shared = layouts(tiling)
    spread_buffer = FIRST_INPUT + (not tiling.dataflow.spreads_weights)
    shared_buffer = FIRST_INPUT + tiling.dataflow.spreads_weights
    expanded, expanded_words = (
        tiling.dataflow.expanded,
        tiling.group_words(tiling.dataflow.expanded),
    )
    expanded_at = tiling.spread * spread.group_words
    shared_at = expanded_at + tiling.spread * expanded_words
    results_at = shared_at + tiling.shared * shared.group_words
    group_results, result_groups = tiling.shared * RESULT_WORDS, tiling.padded_spread_groups
    walks = (
        Walk(0, (spread.role.trip_words, 0, spread.group_words)),
        Walk(shared_at, (shared.role.trip_words, shared.group_words, 0)),
        Walk(results_at, (0, RESULT_WORDS, group_results)),
        Walk(expanded_at, (expanded.trip_words, 0, expanded_words)),
    )

    def expansions(trips: int, each: int, units: int) -> Iterator[Run]:
        source, target, columns = 0, expanded_at, expanded.columns
        for expansion, bounds in zip(tiling.dataflow.type.expansions, code.bounds, strict=False):
            reads, writes = expansion.reads * columns, expansion.writes * columns
            packed = Walk(source, (reads, spread.role.trip_words, spread.group_words))
            unpacked = Walk(target, (writes, expanded.trip_words, expanded_words))
            yield Run(
                bounds, (expansion.repeats, trips, each), (packed, *walks[1:3], unpacked), units
            )
            source, target = source + reads * expansion.repeats, target + writes * expansion.repeats

    def stages(batch: int, first: int, each: int, units: int, tile: int) -> Iterator[Stage]:
        first_shared = tile * tiling.shared
        shared_groups = min(tiling.shared, shared.groups - first_shared)
        own, common = each * spread.group_words, shared_groups * shared.group_words
        results = each * group_results
        start = ((batch * tiling.shared_tiles + tile) * result_groups + first) * group_results
        drain = Move(Opcode.DRAIN, OUTPUT, start, results * units, results_at, results)
        for chunk in range(tiling.chunks):
            own_start = spread.start(batch, chunk, first)
            common_start = shared.start(batch, chunk, first_shared)
            loads = (
                Move(Opcode.LOAD, spread_buffer, own_start, own * units, 0, own),
                Move(Opcode.LOAD, shared_buffer, common_start, common, shared_at, common, units),
            )
            trips = min(tiling.trips, tiling.shape.trips - chunk * tiling.trips)
            runs = [Run(code.bounds[-1], (trips, shared_groups, each), walks, units)]
            if chunk == 0 and tiling.chunks > 1:
                runs.insert(0, Run(code.bounds[-2], (1, shared_groups, each), walks, units))
            drains = (drain,) if chunk == tiling.chunks - 1 else ()
            yield Stage(loads, runs, drains, list(expansions(trips, each, units)))

    for batch in range(tiling.shape.batch):
        for spread_tile in tiling.spread_tiles():
            for tile in range(tiling.shared_tiles):
                yield list(stages(batch, *spread_tile, tile))
