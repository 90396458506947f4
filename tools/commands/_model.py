"""`cgla model`."""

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
    from ...drivers._host import CglaError
    from ...drivers._models import llama_models, whisper_models

    if llama_models.is_language_model(name):
        print(llama_models.model_file(name, quant))
    elif whisper_models.is_speech_model(name):
        print(whisper_models.model_file(name, quant))
    else:
        names = ", ".join([*whisper_models.NAMES, *llama_models.NAMES])
        raise CglaError(f"there is no model {name!r}; give a path, OWNER/NAME or one of {names}")
