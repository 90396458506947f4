"""The properties, proved by SymbiYosys with Z3."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from amaranth.back import rtlil  # pyright: ignore[reportAttributeAccessIssue]

from ...drivers import _programs
from . import _properties
from ._yosys import TIMEOUT, tool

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


class Proof(NamedTuple):
    properties: Callable[[], _properties.Properties]
    bound: int | None = None  # Clocks from reset. With none, the proof is by induction.


_INDUCTION_CLOCKS = 5
_COVER_CLOCKS = 24
PROOFS = {
    "register_port": Proof(_properties.register_port),
    "burst_addresses": Proof(_properties.burst_addresses),
    "write_range": Proof(_properties.write_range),
    "write_data": Proof(_properties.write_data, bound=16),
    "drain_fifo": Proof(_properties.drain_fifo, bound=24),
    "command_fifo": Proof(_properties.command_fifo),
}


def prove(proof: Proof, folder: Path) -> str:
    """Why the proof fails, or empty if it holds. Counterexamples stay in `folder`."""
    return _run(proof, "bmc" if proof.bound else "prove", proof.bound or _INDUCTION_CLOCKS, folder)


def cover(proof: Proof, folder: Path) -> str:
    """Why some cover is not reached from reset, or empty if all are."""
    return _run(proof, "cover", proof.bound or _COVER_CLOCKS, folder)


def _run(proof: Proof, mode: str, depth: int, folder: Path) -> str:
    module, inputs = proof.properties()
    (folder / "properties.il").write_text(rtlil.convert(module, ports=inputs))
    (folder / f"{mode}.sby").write_text(_TASK.format(mode=mode, depth=depth))
    helpers = {"yosys": "yosys", "smtbmc": "yosys-smtbmc", "witness": "yosys-witness"}
    output = _programs.run(
        [
            tool("yowasp-sby"),
            *(f"--{f}=yowasp-{name}" for f, name in helpers.items()),
            f"{mode}.sby",
        ],
        env=os.environ | {"PATH": os.pathsep.join([str(tool("z3").parent), *os.get_exec_path()])},
        cwd=folder,
        timeout=TIMEOUT,
        what=f"proving {proof.properties.__name__}",
    )
    return (
        "" if "DONE (PASS" in output else "\n".join(re.findall(r"summary: (.*)", output)) or output
    )
