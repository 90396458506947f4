"""A Whisper checkpoint in the Hugging Face layout, as an F16 model for whisper.cpp."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from .._host import CglaError
from . import whisper_file

FILES = ("config.json", "vocab.json", "model.safetensors")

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


def convert(folder: Path, output: Path) -> None:
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise CglaError(f"{folder} has no {missing[0]}; a model's folder holds {', '.join(FILES)}")
    config, vocabulary, weights = (folder / name for name in FILES)
    try:
        header = _header(json.loads(config.read_bytes()))
        tokens = _tokens(json.loads(vocabulary.read_bytes()))
        with output.open("wb") as file:
            whisper_file.write(file, header, mel_filters(header.mels), tokens, _tensors(weights))
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise CglaError(
            f"cannot convert {folder} ({type(error).__name__}: {error}); it must hold a whole"
            " Whisper checkpoint in FP32 or FP16"
        ) from error


def _header(config: dict[str, int]) -> whisper_file.Header:
    return whisper_file.Header(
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


def _tensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    with safe_open(path, "numpy") as checkpoint:
        # The output projection is the token embedding again.
        for name in sorted(set(checkpoint.keys()) - {"proj_out.weight"}):
            values = checkpoint.get_tensor(name)
            for pattern, replacement in _RENAMES:
                name = re.sub(pattern, replacement, name)
            is_matrix = values.ndim > 1 and name.endswith(".weight")
            if re.search(r"conv\d\.bias", name):
                values = values[:, np.newaxis]
            yield name, values.astype("<f2" if is_matrix else "<f4")


def mel_filters(mels: int) -> np.ndarray:
    """Triangles of equal area on Slaney's mel scale, over a 400-point FFT at 16 kHz."""
    step = np.log(6.4) / 27  # The scale is linear up to 1 kHz, which is 15 mel; then logarithmic.
    scale = np.linspace(0, 15 + np.log(8) / step, mels + 2)[:, np.newaxis]
    edges = np.where(scale < 15, scale * 1000 / 15, 1000 * np.exp((scale - 15) * step))
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(400, 1 / 16_000)
    triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak))
    return np.maximum(triangles, 0) * 2 / (high - low)
