"""`cgla model`."""

from pathlib import Path
from typing import Annotated

import typer

from .. import _options


def model(
    name: Annotated[
        str,
        typer.Argument(
            help=f"For speech: {_options.MODEL_HELP} For text: {_options.LLM_HELP}", metavar="NAME"
        ),
    ],
    quant: _options.Quant = None,
) -> None:
    """Download and convert a model, and print its path."""
    from ...drivers._errors import CglaError
    from ...drivers.ggml import _llama_models, _whisper_models

    if _llama_models.is_language_model(name):
        print(_llama_models.model_file(name, quant))
    elif name in _whisper_models.NAMES or Path(name).expanduser().exists():
        print(_whisper_models.model_file(name, quant))
    else:
        names = ", ".join([*_whisper_models.NAMES, *_llama_models.NAMES])
        raise CglaError(f"there is no model {name!r}; give a path, or one of {names}")
