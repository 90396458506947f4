"""The properties, proved by SymbiYosys with Z3."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from amaranth.back import rtlil  # pyright: ignore[reportAttributeAccessIssue]

from ...drivers._host import programs
from ...fpga._toolchain import installed, yowasp_environment
from . import _properties
from ._yosys import TIMEOUT

_TASK = """
[options]
mode {mode}
depth {depth}
expect pass,fail,unknown
[engines]
smtbmc --nomem --unroll z3
[script]
read_rtlil properties.il
prep -flatten -top top
[files]
properties.il
"""
_CLOCKS = {"prove": 4, "cover": 32}

Proof = Callable[[], _properties.Properties]
PROOFS: tuple[Proof, ...] = (
    _properties.register_port,
    _properties.burst_addresses,
    _properties.burst_ranges,
    _properties.write_data,
    _properties.command_fifo,
    _properties.interlocks,
)


def prove(proof: Proof, folder: Path) -> str:
    """Why the induction fails, or empty if it holds. Counterexamples stay in `folder`."""
    return _run(proof, "prove", folder)


def cover(proof: Proof, folder: Path) -> str:
    """Why some cover is not reached from reset, or empty if all are."""
    return _run(proof, "cover", folder)


def _run(proof: Proof, mode: str, folder: Path) -> str:
    module, inputs, scenario = proof()
    if scenario and mode == "cover":
        scenario()
        inputs = []
    (folder / "properties.il").write_text(rtlil.convert(module, ports=inputs))
    (folder / f"{mode}.sby").write_text(_TASK.format(mode=mode, depth=_CLOCKS[mode]))
    helpers = {"yosys": "yosys", "smtbmc": "yosys-smtbmc", "witness": "yosys-witness"}
    path = os.pathsep.join([str(installed("z3").parent), *os.get_exec_path()])
    output = programs.run(
        [
            installed("yowasp-sby"),
            *(f"--{f}=yowasp-{name}" for f, name in helpers.items()),
            f"{mode}.sby",
        ],
        env=yowasp_environment("yosys") | {"PATH": path},
        cwd=folder,
        timeout=TIMEOUT,
        what=f"proving {proof.__name__}",
    )
    return (
        "" if "DONE (PASS" in output else "\n".join(re.findall(r"summary: (.*)", output)) or output
    )
