"""`cgla map`."""

from typing import Annotated

import typer

from .._lane_options import LaneOptions, with_lane_options


@with_lane_options(backend=None)
def map(
    lane: LaneOptions,
    kernel: Annotated[
        str,
        typer.Argument(
            help="FILE.py:NAME, MODULE:NAME, a library kernel such as softmax, or a type of"
            " weights such as q8_0.",
            metavar="KERNEL",
        ),
    ],
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            help="A constant's value; an array's type and shape, such as int or float16[8,64]; or a"
            " matmul's m, n and k.",
            metavar="NAME=VALUE",
        ),
    ] = None,
) -> None:
    """Draw a kernel's placement: its tiles, steps, registers and LMM ports, and its clocks."""
    from .._placements import placement

    print(*placement(kernel, settings or [], lane.config()), sep="\n")
