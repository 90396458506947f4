"""A sweep's page: the Pareto front of time, energy and area."""

import math
from collections.abc import Sequence
from pathlib import Path

from ...drivers._runtime import MemorySpeed
from . import _area
from ._exploration import Exploration, PointResult
from ._findings import clock_source
from ._page import COLOURS, GREY, Column, Figure, PageTable, figure, log_axis, write_page

_COLUMNS = {
    "lanes": Column("Lanes", "d"),
    "units": Column("Units", "d"),
    "lmm_kb": Column("LMM KB", "d"),
    "bus_bits": Column("Bus bits", "d"),
    "memory_gbps": Column("Memory GB/s", "g"),
    "memory_latency": Column("Latency", "d"),
    "cycles": Column("Clocks", ","),
    "seconds": Column("Seconds", ".3g"),
    "pdp_j": Column("PDP J", ".3g"),
    "lane_j": Column("Lane J", ".3g"),
    "dram_j": Column("DRAM J", ".3g"),
    "total_seconds": Column("Total seconds", ".3g"),
    "total_pdp_j": Column("Total J", ".3g"),
    "luts": Column("LUTs", ","),
}


def finding(results: Sequence[PointResult]) -> str:
    fastest = min(results, key=lambda result: (result.seconds, result.luts))
    thriftiest = min(results, key=lambda result: (result.pdp_j, result.luts))
    return (
        f"The Pareto front has {sum(result.pareto for result in results)} of {len(results)}"
        f" designs. The fastest is {_name(fastest)}, at {fastest.seconds:.3g} s; the lowest PDP is"
        f" that of {_name(thriftiest)}, at {thriftiest.pdp_j:.3g} J."
    )


def write(exploration: Exploration, results: Sequence[PointResult], title: str, path: Path) -> None:
    rows = [
        [*(getattr(result, name) for name in _COLUMNS), "yes" if result.pareto else ""]
        for result in sorted(results, key=lambda result: (not result.pareto, result.seconds))
    ]
    write_page(
        "explore.html",
        path,
        title=title,
        finding=finding(results),
        energy=_scatter(results, "pdp_j", "PDP (J), projected"),
        area=_scatter(results, "luts", "LUTs, fitted"),
        designs=PageTable([*_COLUMNS.values(), Column("Pareto")], rows),
        host_seconds=exploration.trace.host_seconds,
        clock_source=clock_source(exploration.backend),
        area_error=_area.error_statement(),
        clock_mhz=exploration.clock_mhz,
        power=exploration.power,
    )


def _name(result: PointResult) -> str:
    memory = f" and {speed}" if (speed := _memory(*result.memory)) else ""
    return (
        f"{result.lanes} lane{'s' * (result.lanes > 1)} of {result.units} units with"
        f" {result.lmm_kb} KB on a {result.bus_bits}-bit bus{memory}"
    )


def _memory(gbps: float, latency: int) -> str:
    """Empty for the default."""
    parts = [f"{gbps:g} GB/s"] if math.isfinite(gbps) else []
    parts += [f"a latency of {latency}"] if latency != MemorySpeed().latency else []
    return " at ".join(parts)


def _scatter(results: Sequence[PointResult], field: str, title: str) -> Figure:
    def series(name: str, members: Sequence[PointResult], **marker: object) -> dict[str, object]:
        return {
            "name": name,
            "mode": "markers",
            "x": [result.seconds for result in members],
            "y": [getattr(result, field) for result in members],
            "text": [
                f"{_name(r)}<br>{r.seconds:.3g} s, {r.pdp_j:.3g} J, {r.luts:,} LUTs"
                for r in members
            ],
            "hoverinfo": "text",
            "marker": marker,
        }

    data = [series("beaten", [r for r in results if not r.pareto], color=GREY, size=6, opacity=0.6)]
    for index, memory in enumerate(sorted({result.memory for result in results})):
        front = [result for result in results if result.pareto and result.memory == memory]
        name = f"front, with {_memory(*memory) or 'no cap on memory'}"
        data.append(series(name, front, color=COLOURS[index % len(COLOURS)], size=10))
    return figure(
        data, height=440, xaxis=log_axis("The lane's seconds, projected"), yaxis=log_axis(title)
    )
