"""`cgla transcribe`."""

from pathlib import Path
from typing import Annotated

import typer

from . import _options


def transcribe(
    audio: Annotated[
        Path,
        typer.Argument(
            help="An audio or video file, or - for standard input.", metavar="AUDIO", readable=False
        ),
    ],
    flags: Annotated[
        list[str] | None, typer.Argument(help="For whisper-cli, after --.", metavar="FLAGS")
    ] = None,
    model: Annotated[
        str, typer.Option(help=_options.MODEL_HELP, metavar="NAME|PATH")
    ] = _options.DEFAULT_MODEL,
    quant: _options.Quant = None,
    profile: _options.ProfileFile = None,
    trace: _options.TraceFile = None,
    backend: _options.Backend = "model",
    lanes: _options.Lanes = None,
    units: _options.Units = None,
    lmm_kb: _options.LmmKb = None,
    bus_bits: _options.BusBits = None,
    features: _options.Features = None,
    port: _options.Port = None,
) -> None:
    """Print the words of a recording, with whisper.cpp's matmuls on the lane."""
    from . import _speech

    _speech.transcribe(
        audio,
        lambda: _options.open_lane(backend, lanes, units, lmm_kb, bus_bits, features, port),
        model=model,
        quant=quant,
        flags=flags or (),
        profile=profile,
        trace=trace,
        on_line=lambda line: print(line, flush=True),
    )
