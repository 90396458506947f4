"""How Yosys maps the design to ECP5 cells, for a board and for an estimate alike."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..rtl._lane import UNIT_MODULE
from ..rtl._verilog import without_initial_zeros
from ._toolchain import Toolchain

# Yosys's own script prices a wire at 300 ps, a third of what a full chip gives, and leaves chains
# of gates unbalanced. This one takes the deepest path from 15 LUTs to 12, in fewer LUTs.
_LUT_MAPPING = (
    "&scorr; &sweep; &st; &sopb -R 10 -C 4; &synch2 -K 6 -C 500; &if -m -W 900; &mfs;"
    " &st; &dch -C 500; &if -m -W 900; &mfs"
)
PREPARATION = (
    f"setattr -mod -set keep_hierarchy 1 {UNIT_MODULE}\n"  # One synthesis serves every unit.
    f'scratchpad -set abc9.script "+{_LUT_MAPPING}"'
)
OPTIONS = "-nowidelut"  # Fewer LUTs, and none tied to its neighbours.
STATISTICS = "cells.json"


def count_cells(top: str) -> str:
    return f"tee -q -o {STATISTICS} stat -json -top {top}"


def synthesise(
    verilog: str, top: str, folder: Path, *, before: Sequence[str] = (), after: Sequence[str] = ()
) -> dict[str, Any]:
    """Yosys's statistics of `top`. `before` and `after` are more commands, run in `folder`."""
    (folder / "design.v").write_text(without_initial_zeros(verilog))
    script = ["read_verilog design.v", *before, PREPARATION, f"synth_ecp5 {OPTIONS} -top {top}"]
    (folder / "design.ys").write_text("\n".join([*script, count_cells(top), *after]))
    Toolchain().run(["yosys", "-q", "design.ys"], folder)
    return json.loads((folder / STATISTICS).read_text())["design"]
