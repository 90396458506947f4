"""`python -m examples.digits`."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer
from cgla.drivers import DeviceError, open_device

from . import _decoding, _evaluation, _model, _training
from ._audio import RATE, read_audio
from ._corpus import read_corpus

app = typer.Typer(
    help="Recognise up to four connected digits.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Folder = Annotated[Path, typer.Argument(help="Has DIGIT_SPEAKER_TAKE.wav files.", metavar="DIR")]
ModelFile = Annotated[Path, typer.Argument(help="What `train` wrote.", metavar="M.npz")]
Takes = Annotated[str | None, typer.Option(help="Use only these takes.", metavar="FIRST-LAST")]
Backend = Annotated[str, typer.Option(help="The link to the lane.", metavar="NAME")]
Units = Annotated[int | None, typer.Option(help="Units in each lane.", metavar="N")]
Port = Annotated[str | None, typer.Option(help="Where the hardware is attached.", metavar="PATH")]


@app.command()
def train(
    folder: Folder,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model.", metavar="M.npz")],
    takes: Takes = None,
) -> None:
    """Train an HMM for each digit, and one for silence."""
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"cannot write {output}; name a file in a folder that exists")
    if output.exists() and any(map(output.samefile, folder.glob("*.wav"))):
        raise ValueError(f"writing {output} would replace a recording; name another file")
    corpus = read_corpus(folder, _range(takes))
    if missing := set(range(_model.DIGITS)) - {each.digit for each in corpus}:
        raise ValueError(f"{folder} has no recording of the digit {min(missing)}; add one")
    for each in corpus:
        if len(each.samples) < _training.SHORTEST:
            raise ValueError(f"{each.path} lasts under {_training.SHORTEST / RATE} s; remove it")
    with open_device() as device:
        sounds, digits = [each.samples for each in corpus], [each.digit for each in corpus]
        _model.save(_training.train(device, sounds, digits), output)
    print(f"Trained on {len(corpus)} recordings", file=sys.stderr)


@app.command()
def recognize(
    model: ModelFile,
    files: Annotated[list[Path], typer.Argument(help="Recordings.", metavar="FILE...")],
    backend: Backend = "model",
    units: Units = None,
    port: Port = None,
) -> None:
    """Print a line of numerals for each file."""
    hmms, sounds = _model.load(model), [read_audio(path) for path in files]
    with open_device(backend, units=units, port=port) as device:
        print(*_decoding.recognize(device, hmms, sounds), sep="\n")
        seconds = sum(map(len, sounds)) / RATE
        print(f"{seconds:.2f} s of audio in {device.counters.cycles:,} clocks", file=sys.stderr)


@app.command()
def evaluate(
    model: ModelFile,
    folder: Folder,
    takes: Takes = None,
    backend: Backend = "model",
    units: Units = None,
    port: Port = None,
) -> None:
    """Print the accuracy and speed on labelled recordings, and on strings joined from them."""
    hmms, corpus = _model.load(model), read_corpus(folder, _range(takes))
    with open_device(backend, units=units, port=port) as device:
        print(*_evaluation.evaluate(device, hmms, corpus), sep="\n")


def _range(takes: str | None) -> range:
    if takes is None:
        return range(sys.maxsize)
    if not (found := re.fullmatch(r"(\d+)-(\d+)", takes)):
        raise ValueError(f"--takes must be like 5-24, not {takes!r}")
    return range(int(found[1]), int(found[2]) + 1)


if __name__ == "__main__":
    try:
        app(prog_name="python -m examples.digits")
    except (DeviceError, OSError, ValueError) as error:
        sys.exit(f"digits: {error}")
