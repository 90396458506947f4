"""`cgla run`."""

import shutil
from typing import Annotated

import typer

from .. import _options
from .._lane_options import LaneOptions, with_lane_options

SETTINGS = {"context_settings": {"allow_interspersed_args": False}}
PATIENCE = 7 * 24 * 3600  # Seconds. The program may be a server, or be waiting for its user.


@with_lane_options()
def run(
    lane: LaneOptions,
    command: Annotated[
        list[str], typer.Argument(help="The program and its arguments.", metavar="PROGRAM")
    ],
    ops: _options.Ops = "matmul",
    profile: _options.ProfileFile = None,
    trace: _options.TraceFile = None,
    perfetto: _options.PerfettoFile = None,
    check: _options.CheckCount = None,
) -> None:
    """Run your own build of a ggml program, with its matmuls on the lane."""
    from ...drivers._ggml import Interrupted, launch
    from ...drivers._host import CglaError, programs
    from .._serving import RunOptions, serving

    name, *arguments = command
    program = shutil.which(name) or programs.find_ggml_program(name)
    if not program:
        raise CglaError(f"there is no program {name}; check its path, and that it is executable")
    options = RunOptions(ops=ops, profile=profile, trace=trace, perfetto=perfetto, check=check)
    options.protect(program, *arguments)
    interrupt = None
    with lane.open() as device, serving(device, options) as server:
        try:
            launch([program, *arguments], server, patience=PATIENCE, pass_interrupt=True)
        except Interrupted as error:
            if not server.loaded:
                raise
            interrupt = error  # That is how a server ends, so the run's records are still due.
    if interrupt:
        raise interrupt
