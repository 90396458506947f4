"""The options that commands share. Typer reads them at start-up, so nothing heavy is imported."""

from pathlib import Path
from typing import Annotated

import typer

ProfileFile = Annotated[
    Path | None, typer.Option(help="Write clocks and MACs for each op, as JSON.", metavar="FILE")
]
TraceFile = Annotated[
    Path | None, typer.Option(help="Write each op's shape and sample operands.", metavar="FILE")
]
Quant = Annotated[
    str | None,
    typer.Option(
        help="The weights' type, such as f16. Unset: q8_0, or a ggml file's own.", metavar="TYPE"
    ),
]

DEFAULT_MODEL = "tiny.en"
MODEL_HELP = "tiny, base or small, with or without .en; or a whisper.cpp file or checkpoint folder."
