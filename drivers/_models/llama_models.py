"""From a language model's name, path or place on the hub to a GGUF file of the wanted type."""

import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from .._host import CglaError, cache, programs
from . import hub

# Each model's repository, and llama.cpp's name for its tokeniser's way of splitting text.
_CHECKPOINTS = {
    "smollm2-135m": ("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm"),
    "gpt2": ("openai-community/gpt2", "gpt-2"),
}
NAMES = tuple(_CHECKPOINTS)
HUB_PREFIX = "hf://"
DEFAULT_QUANT = "q8_0"
# llama-quantize's types, less those that need an importance matrix or a mixture of experts.
QUANTS = (
    *("f32", "f16", "bf16", "q8_0", "q6_k", "q5_k", "q5_k_m", "q5_k_s", "q5_1", "q5_0"),
    *("q4_k", "q4_k_m", "q4_k_s", "q4_1", "q4_0", "q3_k", "q3_k_l", "q3_k_m", "q3_k_s", "q2_k"),
    *("iq4_nl", "iq4_xs", "iq3_s", "iq3_m", "tq2_0", "tq1_0", "q1_0"),
)
QUANTIZE_TIMEOUT = 4 * 3600  # Seconds.
_FILE = "model.gguf"
_MAGIC = b"GGUF"


def is_language_model(model: str) -> bool:
    path = Path(model).expanduser()
    named = model in NAMES or model.startswith(HUB_PREFIX) or path.suffix.lower() == ".gguf"
    return named or (path.is_file() and _is_gguf(path))


def model_file(model: str, quant: str | None = None) -> Path:
    """`model` is one of `NAMES`, a GGUF file, or `hf://OWNER/REPOSITORY/FILE`.

    With no `quant`, a file keeps its own type and the others become `DEFAULT_QUANT`.
    """
    quant = quant and quant.lower()
    if quant and quant not in QUANTS:
        raise CglaError(f"unknown type {quant!r}; choose one of {', '.join(QUANTS)}")
    path = Path(model).expanduser()
    if model in NAMES:
        key, quant = model, quant or DEFAULT_QUANT
        source = _cached(f"{key}-f16", lambda output: _convert(model, output))
        if quant == "f16":
            return source
    elif model.startswith(HUB_PREFIX):
        key = f"gguf-hub-{cache.content_key(model)}"
        source = _cached(key, lambda output: _download(model, output))
    elif path.is_file():
        _check(path, model)
        key, source = f"gguf-local-{cache.stamp_key(path, [path])}", path.absolute()
    else:
        raise CglaError(
            f"there is no model {model!r}; give a GGUF file, {HUB_PREFIX}OWNER/REPOSITORY/FILE,"
            f" or one of {', '.join(NAMES)}"
        )
    if not quant:
        return source
    return _cached(f"{key}-{quant}", lambda output: _quantize(source, quant, output))


def damage(messages: str) -> str:
    """What llama.cpp's `messages` say is wrong with a model, if anything."""
    found = re.search(r"(?:gguf_init_from_\w+|error loading model[\w ]*): (.*)", messages)
    return found[1].strip()[:200] if found else ""


def _is_gguf(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError as error:
        raise CglaError(f"cannot read {path}: {error.strerror}; check its permissions") from error


def _check(path: Path, name: str) -> None:
    if not _is_gguf(path):
        raise CglaError(f"{name} is not a GGUF file; download or convert it again")


def _cached(key: str, make: Callable[[Path], None]) -> Path:
    return cache.cached("models", key, lambda folder: make(folder / _FILE)) / _FILE


def _convert(name: str, output: Path) -> None:
    from . import llama_convert  # `gguf` takes long to import.

    repository, splitter = _CHECKPOINTS[name]
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        files = hub.fetch(
            repository, lambda source: list(map(source.file, llama_convert.FILES)), Path(folder)
        )
        llama_convert.convert(files[0].parent, output, splitter=splitter)


def _download(model: str, output: Path) -> None:
    place = re.fullmatch(rf"({hub.REPOSITORY})/(.+)", model.removeprefix(HUB_PREFIX))
    if place is None or ".." in Path(model).parts:
        raise CglaError(f"{model} names no file; write {HUB_PREFIX}OWNER/REPOSITORY/FILE")
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        path = hub.fetch(place[1], lambda source: source.file(place[2]), Path(folder))
        # What lies in the user's own cache stays there.
        (shutil.move if path.is_relative_to(folder) else shutil.copyfile)(path, output)
    _check(output, model)


def _quantize(source: Path, quant: str, output: Path) -> None:
    program = programs.find("llama-quantize")
    try:
        programs.run(
            [program.path, source, output, quant],
            env=program.env,
            timeout=QUANTIZE_TIMEOUT,
            what=f"quantising {source} to {quant}",
        )
    except programs.ProgramError as error:
        if "requantizing" in error.output:
            raise CglaError(f"{source} is already quantised; leave --quant out") from error
        said = re.search(r"failed to quantize: (.*)", error.output)
        cause = damage(error.output) or (said[1] if said else error.cause)
        raise CglaError(
            f"cannot quantise {source} to {quant} ({cause}); check the file and the free space"
        ) from error
