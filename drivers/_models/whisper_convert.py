"""A Whisper checkpoint in the Hugging Face layout, as an F16 model for whisper.cpp."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from .._host import CglaError
from . import checkpoint, whisper_file

# whisper.cpp places the special tokens by the vocabulary's size: English, multilingual, large-v3.
_VOCABULARIES = (51864, 51865, 51866)
_EMBEDDING, _PROJECTION = "decoder.token_embedding.weight", "proj_out.weight"

# From Transformers' names to OpenAI's, applied in this order.
_RENAMES = (
    (r"^model\.", ""),
    (r"\.layers\.", ".blocks."),
    (r"self_attn", "attn"),
    (r"encoder_attn", "cross_attn"),
    (r"attn_layer_norm", "attn_ln"),
    (r"final_layer_norm", "mlp_ln"),
    (r"encoder\.layer_norm", "encoder.ln_post"),
    (r"decoder\.layer_norm", "decoder.ln"),
    (r"q_proj", "query"),
    (r"k_proj", "key"),
    (r"v_proj", "value"),
    (r"out_proj", "out"),
    (r"fc1", "mlp.0"),
    (r"fc2", "mlp.2"),
    (r"embed_positions\.weight", "positional_embedding"),
    (r"embed_tokens", "token_embedding"),
)


def gather(source: checkpoint.ModelSource) -> list[Path]:
    """The configuration, the vocabulary, and then the weights."""
    with _blaming(source.name):
        config = source.file("config.json")
        _header(json.loads(config.read_bytes()))  # Before gigabytes of another kind of model.
        return [config, source.file("vocab.json", "tokenizer.json"), *source.weights()]


def convert(name: str, files: Sequence[Path], output: Path) -> None:
    """`files` are from `gather`."""
    config, vocabulary, *weights = files
    with _blaming(name):
        header = _header(json.loads(config.read_bytes()))
        spellings = json.loads(vocabulary.read_bytes())
        if vocabulary.name == "tokenizer.json":
            spellings = spellings["model"]["vocab"]
        tokens, tensors = _tokens(spellings), _tensors(weights)
        if len(tensors) != header.tensors:
            raise ValueError(f"it has {len(tensors)} tensors, not {header.tensors}")
        with output.open("wb") as file:
            whisper_file.write(file, header, mel_filters(header.mels), tokens, _typed(tensors))
    if header.vocabulary not in _VOCABULARIES:
        print(
            f"cgla: warning: {name} has {header.vocabulary} tokens, unlike any of OpenAI's models,"
            " so whisper.cpp may misplace its special ones",
            file=sys.stderr,
        )


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise CglaError(
            f"cannot convert {name} ({type(error).__name__}: {error}); it must hold a whole"
            " Whisper checkpoint in FP32, FP16 or BF16"
        ) from error


def _header(config: dict[str, int]) -> whisper_file.ModelHeader:
    return whisper_file.ModelHeader(
        vocabulary=config["vocab_size"],
        audio_context=config["max_source_positions"],
        audio_width=config["d_model"],
        audio_heads=config["encoder_attention_heads"],
        audio_layers=config["encoder_layers"],
        text_context=config["max_target_positions"],
        text_width=config["d_model"],
        text_heads=config["decoder_attention_heads"],
        text_layers=config["decoder_layers"],
        mels=config["num_mel_bins"],
        file_type=whisper_file.FILE_TYPES["f16"],
    )


def _tokens(vocabulary: dict[str, int]) -> list[bytes]:
    """Byte-level BPE spells each invisible byte as a character from U+0100 on."""
    invisible = [byte for byte in range(256) if byte == 0x20 or not chr(byte).isprintable()]
    restore = dict(enumerate(invisible, start=0x100))
    spellings = sorted(vocabulary, key=vocabulary.__getitem__)
    return [spelling.translate(restore).encode("latin-1") for spelling in spellings]


def _tensors(files: Sequence[Path]) -> dict[str, np.ndarray]:
    """By whisper.cpp's names, in an order that does not depend on the shards."""
    tensors = {}
    for name, stored in sorted(checkpoint.tensors(files).items()):
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        tensors[name] = stored
    # A checkpoint may store the tied matrix under either name, or both.
    projection = tensors.pop(_PROJECTION, None)
    if projection is not None and not np.array_equal(
        tensors.setdefault(_EMBEDDING, projection), projection
    ):
        raise ValueError("whisper.cpp needs the output projection to be the token embedding")
    return tensors


def _typed(tensors: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    for name, stored in tensors.items():
        is_matrix = stored.ndim > 1 and name.endswith(".weight")
        with np.errstate(over="ignore"):
            values = checkpoint.floats(stored).astype("<f2" if is_matrix else "<f4")
        if not np.isfinite(values).all():
            raise ValueError(f"{name} has values that {values.dtype} cannot hold")
        yield name, values[:, np.newaxis] if re.search(r"conv\d\.bias", name) else values


def mel_filters(mels: int) -> np.ndarray:
    """Triangles of equal area on Slaney's mel scale, over a 400-point FFT at 16 kHz."""
    step = np.log(6.4) / 27  # The scale is linear up to 1 kHz, which is 15 mel; then logarithmic.
    scale = np.linspace(0, 15 + np.log(8) / step, mels + 2)[:, np.newaxis]
    edges = np.where(scale < 15, scale * 1000 / 15, 1000 * np.exp((scale - 15) * step))
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(400, 1 / 16_000)
    triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak))
    return np.maximum(triangles, 0) * 2 / (high - low)
