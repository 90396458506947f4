"""Rewrite area.toml from Yosys runs: `python -m cgla.tools.codesign._refit_area`."""

import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ...drivers._host import atomic_write
from ...fpga._resources import synthesised
from ...fpga._synthesis import synthesise
from ...rtl import Config
from ...rtl._lane import UNIT_MODULE, Lane
from ...rtl._top import LANE_MODULE
from ...rtl._verilog import module_text, unit_text
from ._area import RUNS

UNIT_RUNS = [
    {"lmm_kb": lmm_kb, "bus_bits": bus_bits}
    for lmm_kb, bus_bits in ((8, 64), (256, 64), (64, 128), (32, 256), (256, 256))
]
CONTROL_RUNS = [
    {"units": units, "bus_bits": bus_bits}
    for units, bus_bits in ((4, 64), (64, 64), (16, 128), (64, 256))
]


def _luts(verilog: str, top: str, *before: str) -> int:
    with tempfile.TemporaryDirectory(prefix="cgla-") as folder:
        return synthesised(synthesise(verilog, top, Path(folder), before=before))["luts"]


def _table(part: str, fields: Mapping[str, int]) -> str:
    config = Config(**fields)  # pyright: ignore[reportArgumentType]
    if part == "unit":
        luts = _luts(unit_text(config), UNIT_MODULE)
    else:
        verilog = unit_text(config) + module_text(Lane(config), LANE_MODULE)
        luts = _luts(verilog, LANE_MODULE, f"blackbox {UNIT_MODULE}")
    print(part, dict(fields), luts, "LUTs", file=sys.stderr)
    return f"[[{part}]]\n" + "".join(f"{k} = {v}\n" for k, v in {**fields, "luts": luts}.items())


if __name__ == "__main__":
    tables = [
        "# Synthesised as for a board, with every feature. _refit_area.py writes this file.\n",
        *(_table("unit", fields) for fields in UNIT_RUNS),
        *(_table("control", fields) for fields in CONTROL_RUNS),
    ]
    with atomic_write(RUNS) as file:
        file.write("\n".join(tables).encode())
