"""`cgla flash`."""

import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

LOAD_TIMEOUT = 900  # Seconds.


def flash(
    folder: Annotated[Path, typer.Argument(help="What `cgla build` wrote.", metavar="DIR")],
    persist: Annotated[
        bool, typer.Option("--persist", help="Write the board's flash, which outlasts power-off.")
    ] = False,
) -> None:
    """Load a bitstream onto its board with openFPGALoader."""
    from ...drivers._host import CglaError, programs
    from ...fpga._boards import find_board
    from ...fpga._report import BITSTREAM, board_built_for

    name = board_built_for(folder)
    arguments = ["--board", find_board(name).loader_name, *(["--write-flash"] if persist else [])]
    if not (loader := shutil.which("openFPGALoader")):
        raise CglaError("openFPGALoader is not on PATH; install it from your system's packages")
    print(f"Loading {folder / BITSTREAM} onto the {name}", file=sys.stderr)
    try:
        argv = [loader, *arguments, folder.absolute() / BITSTREAM]
        programs.run(argv, timeout=LOAD_TIMEOUT, what="openFPGALoader")
    except programs.ProgramError as error:
        raise CglaError(f"{error}; check the cable, and that you may use the USB device") from error
