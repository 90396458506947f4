"""Text generation by stock llama-completion: its flags, its output and its ways of failing."""

import codecs
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from .._ggml import Server, launch
from .._host import CglaError, programs
from .flags import value_of
from .llama_models import damage

PATIENCE = 3600  # Seconds: above the loading of a large model from a slow disk.

# Every layer on the lane. Other threads would spin while it works.
_LANE_FLAGS = ("--device", "CGLA", "--gpu-layers", "all", "--threads", "1")
# Greedy search, on the prompt as it is written, with no pass that the user did not ask for.
_DEFAULT_FLAGS = (
    *("--temp", "0", "--no-conversation", "--no-escape", "--no-display-prompt", "--no-warmup"),
    *("--fit", "off", "--simple-io", "--color", "off", "--log-colors", "off", "--offline"),
)
_ENDINGS = (" [end of text]\n\n\n", "\n\n")  # What it prints after the last token.


def generate(
    prompt: str,
    model: Path,
    tokens: int,
    flags: Sequence[str],
    server: Server,
    on_text: Callable[[str], None],
) -> None:
    """Continue `prompt` for at most `tokens` tokens. `on_text` hears them as they come."""
    program = programs.find("llama-completion")
    argv = [program.path, *_LANE_FLAGS, *_DEFAULT_FLAGS, "--model", model, "--predict", str(tokens)]
    # llama.cpp can read a quantised cache of values only in fused attention.
    values = value_of(flags, "-ctv", "--cache-type-v") or os.environ.get("LLAMA_ARG_CACHE_TYPE_V")
    is_fused = server.takes_all_ops or values not in (None, "f32", "f16", "bf16")
    argv += ["--flash-attn", "on" if is_fused else "off"]
    text = _Text(on_text)
    try:
        with Path(os.devnull).open("rb") as nothing:
            messages = launch(
                [*argv, "--prompt", prompt, *flags],
                server,
                patience=PATIENCE,
                env=program.env | {"GGML_NO_BACKTRACE": "1"},
                stdin=nothing,
                on_output=text.feed,
            )
    except programs.ProgramError as error:
        raise _explained(error, model) from error
    text.finish()
    if "context full" in messages:
        print("cgla: warning: the text stops where the model's context is full", file=sys.stderr)


def _explained(error: programs.ProgramError, model: Path) -> CglaError:
    if found := re.search(r"prompt is too long \((\d+) tokens, max (\d+)\)", error.output):
        return CglaError(
            f"the prompt has {found[1]} tokens, and the context takes {found[2]}; shorten it"
        )
    if "V cache quantization requires flash_attn" in error.output:
        return CglaError("a quantised V cache needs fused attention; leave out -fa off")
    if cause := damage(error.output):
        return CglaError(f"cannot load the model {model} ({cause}); download or convert it again")
    return error


class _Text:
    """Passes on the generated text, holding back whatever may be the start of an ending."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""

    def feed(self, chunk: bytes) -> None:
        text = self._held + self._decoder.decode(chunk)
        starts = range(len(text) + 1)
        cut = next(at for at in starts if any(end.startswith(text[at:]) for end in _ENDINGS))
        self._held = text[cut:]
        if cut:
            self._on_text(text[:cut])

    def finish(self) -> None:
        if self._held and self._held not in _ENDINGS:
            self._on_text(self._held)
