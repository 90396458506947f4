"""`cgla model`."""

from typing import Annotated

import typer

from .. import _options


def model(
    name: Annotated[str, typer.Argument(help=_options.MODEL_HELP, metavar="NAME")],
    quant: _options.Quant = None,
) -> None:
    """Download and convert a model, and print its path."""
    from ...drivers.ggml._whisper_models import model_file

    print(model_file(name, quant))
