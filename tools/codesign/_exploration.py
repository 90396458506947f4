"""A sweep from its grid of designs to its table of time, energy and area."""

import csv
import io
import math
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

from rich import progress
from rich.console import Console

from ...drivers._host import CglaError, atomic_write, check_writable
from ...drivers._recording import Trace
from ...drivers._runtime import MemoryClocks, MemorySpeed
from ...rtl import Config
from . import _area
from ._energy import Power
from ._findings import lane_seconds
from ._point import Cost, Point, Workload
from ._sweep import sweep

TABLE, PAGE, POINTS = "results.csv", "index.html", "points"


@dataclass(frozen=True)
class Design:
    config: Config
    memory_gbps: float = math.inf
    memory_latency: int = MemorySpeed().latency


@dataclass(frozen=True, kw_only=True)
class PointResult:
    """`seconds` and `pdp_j` cover the lane's time; the totals add the trace's time on the host."""

    lanes: int
    units: int
    lmm_kb: int
    bus_bits: int
    memory_gbps: float
    cycles: int
    bytes_moved: int
    seconds: float
    pdp_j: float
    lane_j: float
    dram_j: float
    total_seconds: float
    total_pdp_j: float
    luts: int
    pareto: bool = False
    memory_latency: int

    @property
    def memory(self) -> tuple[float, int]:
        return self.memory_gbps, self.memory_latency

    def dominates(self, other: "PointResult") -> bool:
        own, theirs = ((each.seconds, each.pdp_j, each.luts) for each in (self, other))
        return own != theirs and all(a <= b for a, b in zip(own, theirs, strict=True))


@dataclass(frozen=True, kw_only=True)
class Exploration:
    trace: Trace
    power: Power
    clock_mhz: float
    backend: str = "model"

    def run(
        self, designs: Sequence[Design], folder: Path, scheduler: str | None = None
    ) -> list[PointResult]:
        """Write the table into `folder`, and return it."""
        workload, start = Workload.of(self.trace), time.monotonic()
        points = [self._point(design) for design in designs]
        try:
            (folder / POINTS).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CglaError(f"cannot write {folder}: {error.strerror}; choose another") from error
        check_writable(folder / TABLE)
        counts: list[int] = []
        console = Console(stderr=True)
        with progress.Progress(
            console=console, transient=True, disable=not console.is_interactive
        ) as bar:
            task = bar.add_task("Points", total=len(points))

            def show(done: int) -> None:
                counts.append(done)
                bar.update(task, completed=done)

            costs = sweep(workload, points, folder / POINTS, scheduler=scheduler, on_progress=show)
        seconds = time.monotonic() - start
        print(f"{len(points)} points in {seconds:.1f} s; {counts[0]} were kept", file=sys.stderr)

        results = with_front([self._result(*pair) for pair in zip(designs, costs, strict=True)])
        _write_table(results, folder / TABLE)
        return results

    def _point(self, design: Design) -> Point:
        memory = MemorySpeed(1000 * design.memory_gbps / self.clock_mhz, design.memory_latency)
        try:
            MemoryClocks.of(memory, design.config, design.config.lanes)
        except ValueError as error:
            raise CglaError(f"invalid configuration: {error}") from error
        return Point(design.config, memory, self.backend)

    def _result(self, design: Design, cost: Cost) -> PointResult:
        config, seconds = design.config, lane_seconds(cost.cycles, self.clock_mhz)
        total_seconds = seconds + self.trace.host_seconds
        energy = self.power.energy(config, **cost._asdict(), seconds=seconds)
        return PointResult(
            lanes=config.lanes,
            units=config.units,
            lmm_kb=config.lmm_kb,
            bus_bits=config.bus_bits,
            memory_gbps=design.memory_gbps,
            memory_latency=design.memory_latency,
            **cost._asdict(),
            seconds=seconds,
            pdp_j=energy.total,
            lane_j=energy.lane,
            dram_j=energy.dram,
            total_seconds=total_seconds,
            total_pdp_j=self.power.energy(config, **cost._asdict(), seconds=total_seconds).total,
            luts=_area.luts(config),
        )


def with_front(results: Sequence[PointResult]) -> list[PointResult]:
    """Mark each result that no other beats. Memory is a given, so each speed has its own front."""

    def is_beaten(own: PointResult) -> bool:
        return any(r.memory == own.memory and r.dominates(own) for r in results)

    return [replace(result, pareto=not is_beaten(result)) for result in results]


def _write_table(results: Sequence[PointResult], path: Path) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(
        text, [field.name for field in fields(PointResult)], lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(asdict(result) | {"pareto": int(result.pareto)} for result in results)
    with atomic_write(path) as file:
        file.write(text.getvalue().encode())
