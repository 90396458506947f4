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
    clocks: int  # From reset, or the length of the induction.
    is_bounded: bool


PROOFS = {
    "register_port": Proof(_properties.register_port, 6, is_bounded=False),
    "burst_addresses": Proof(_properties.burst_addresses, 4, is_bounded=False),
    "dma_writes": Proof(_properties.dma_writes, 16, is_bounded=True),
    "drain_fifo": Proof(_properties.drain_fifo, 24, is_bounded=True),
    "command_fifo": Proof(_properties.command_fifo, 24, is_bounded=True),
}


def prove(proof: Proof, folder: Path) -> str:
    """Why the proof fails, or empty if it holds. Counterexamples stay in `folder`."""
    return _run(proof, "bmc" if proof.is_bounded else "prove", folder)


def cover(proof: Proof, folder: Path) -> str:
    """Why some cover is not reached within the proof's clocks, or empty if all are."""
    return _run(proof, "cover", folder)


def _run(proof: Proof, mode: str, folder: Path) -> str:
    module, inputs = proof.properties()
    (folder / "properties.il").write_text(rtlil.convert(module, ports=inputs))
    (folder / f"{mode}.sby").write_text(_TASK.format(mode=mode, depth=proof.clocks))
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
