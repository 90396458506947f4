"""From a Whisper model's name or path to a checked whisper.cpp file of the wanted type."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from .._host import CglaError, cache, programs
from . import checkpoint, hub, whisper_convert, whisper_file

NAMES = (
    *("tiny", "tiny.en", "base", "base.en", "small", "small.en", "medium", "medium.en"),
    *("large-v3", "large-v3-turbo"),
)
DEFAULT_QUANT = "q8_0"
QUANTIZE_TIMEOUT = 1800  # Seconds.
_FILE = "model.bin"
_OPENAI = "openai/whisper-"


def is_speech_model(model: str) -> bool:
    return Path(model).expanduser().exists() or _repository(model) is not None


def model_file(model: str, quant: str | None = None) -> Path:
    """`model` is one of `NAMES`, a whisper.cpp file, a checkpoint's folder or the hub's OWNER/NAME.

    With no `quant`, a file keeps its own type and the others become `DEFAULT_QUANT`.
    """
    quant = quant and quant.lower()
    if quant and quant not in whisper_file.FILE_TYPES:
        types = ", ".join(name for name in whisper_file.FILE_TYPES if name != "f32")
        raise CglaError(f"unknown type {quant!r}; choose one of {types}")
    path = Path(model).expanduser()
    if repository := _repository(model):
        key = f"whisper-{repository.removeprefix(_OPENAI).replace('/', '--')}"
        source = _cached(f"{key}-f16", lambda output: _download(repository, output))
    elif path.is_dir():
        files = whisper_convert.gather(checkpoint.ModelSource.of_folder(path))
        key = _local_key(path, files)
        source = _cached(f"{key}-f16", lambda output: whisper_convert.convert(model, files, output))
    elif path.exists():
        key, source = _local_key(path, [path]), path
        quant = quant or whisper_file.check(path).type
    else:
        raise CglaError(
            f"there is no model {model!r}; give a path, OWNER/NAME or one of {', '.join(NAMES)}"
        )
    return _as_type(source, quant or DEFAULT_QUANT, key)


def _repository(model: str) -> str | None:
    if model in NAMES:
        return _OPENAI + model
    is_path = Path(model).exists() or model.endswith(".bin")
    return model if re.fullmatch(hub.REPOSITORY, model) and not is_path else None


def _as_type(source: Path, quant: str, key: str) -> Path:
    header = whisper_file.check(source)
    if quant == header.type:
        return source
    if header.type not in ("f16", "f32") or quant in ("f16", "f32"):
        raise CglaError(f"{source} is {header.type}, and cannot become {quant}; leave --quant out")
    if quant.endswith("_k") and header.audio_width % 256:
        raise CglaError(
            f"{quant} needs a width that is a multiple of 256, and this model's is"
            f" {header.audio_width}; choose another type or model"
        )
    return _cached(f"{key}-{quant}", lambda output: _quantize(source, quant, output))


def _cached(key: str, make: Callable[[Path], None]) -> Path:
    def build(folder: Path) -> None:
        make(folder / _FILE)
        whisper_file.check(folder / _FILE)  # whisper-quantize does not notice a full disk.

    folder = cache.cached("models", key, build)
    try:
        whisper_file.check(folder / _FILE)
    except CglaError as error:
        raise CglaError(f"a cached model is damaged; delete {folder} to make it again") from error
    return folder / _FILE


def _local_key(path: Path, files: list[Path]) -> str:
    return f"whisper-local-{cache.stamp_key(path, files)}"


def _download(repository: str, output: Path) -> None:
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        files = hub.fetch(repository, whisper_convert.gather, Path(folder))
        whisper_convert.convert(repository, files, output)


def _quantize(source: Path, quant: str, output: Path) -> None:
    program = programs.find("whisper-quantize")
    programs.run(
        [program.path, source, output, quant],
        env=program.env,
        timeout=QUANTIZE_TIMEOUT,
        what=f"quantising {source} to {quant}",
    )
