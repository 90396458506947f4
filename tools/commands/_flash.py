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
    revision: Annotated[
        str | None,
        typer.Option(
            help="The board's revision, if it matters: r03 for an ECPIX-5.", metavar="NAME"
        ),
    ] = None,
) -> None:
    """Load a bitstream onto its board with openFPGALoader."""
    from ...drivers._host import CglaError, programs
    from ...fpga._boards import find_board
    from ...fpga._report import BITSTREAM, board_built_for

    name = board_built_for(folder)
    board = find_board(name)
    revisions = " or ".join(board.revisions)
    loader_name = board.revisions.get(revision.lower()) if revision else board.loader_name
    if not loader_name:
        remedy = f"give {revisions}" if revisions else "leave --revision out"
        raise CglaError(f"the {name} has no revision {revision!r}; {remedy}")
    arguments = ["--board", loader_name, *(["--write-flash"] if persist else [])]
    if not (loader := shutil.which("openFPGALoader")):
        raise CglaError("openFPGALoader is not on PATH; install it from your system's packages")
    print(f"Loading {folder / BITSTREAM} onto the {name}", file=sys.stderr)
    try:
        argv = [loader, *arguments, folder.absolute() / BITSTREAM]
        programs.run(argv, timeout=LOAD_TIMEOUT, what="openFPGALoader")
    except programs.ProgramError as error:
        hint = f", and the board's --revision ({revisions})" if revisions else ""
        raise CglaError(
            f"{error}; check the cable and your access to the USB device{hint}"
        ) from error
