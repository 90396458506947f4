"""A Llama or GPT-2 checkpoint in the Hugging Face layout, as an F16 GGUF file."""

import json
import re
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from . import checkpoint

FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", checkpoint.WEIGHTS)


def convert(folder: Path, output: Path, *, splitter: str) -> None:
    """`splitter` is llama.cpp's name for the way that the tokeniser cuts text into words."""
    config = json.loads((folder / "config.json").read_bytes())
    is_llama = config["model_type"] == "llama"
    writer = gguf.GGUFWriter(output, config["model_type"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    layers = _describe_llama(writer, config) if is_llama else _describe_gpt2(writer, config)
    writer.add_block_count(layers)
    _add_tokens(writer, folder, splitter)

    architecture = gguf.MODEL_ARCH.LLAMA if is_llama else gguf.MODEL_ARCH.GPT2
    names = gguf.get_tensor_name_map(architecture, layers)
    for source, stored in sorted(checkpoint.tensors([folder / checkpoint.WEIGHTS]).items()):
        values = checkpoint.floats(stored)
        name = names.get_name(source, try_suffixes=(".weight", ".bias"))
        if name is None or source.endswith(".attn.bias"):  # GPT-2 stores its causal mask.
            continue
        if is_llama and re.search(r"attn_[qk]\.weight", name):
            values = _interleaved(values, config["hidden_size"] // config["num_attention_heads"])
        elif not is_llama and name.startswith("blk."):
            values = values.T  # Its layers are 1-D convolutions.
        is_matrix = values.ndim == 2 and name != "position_embd.weight"
        writer.add_tensor(name, np.ascontiguousarray(values, "<f2" if is_matrix else "<f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_llama(writer: gguf.GGUFWriter, config: dict[str, Any]) -> int:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    return config["num_hidden_layers"]


def _describe_gpt2(writer: gguf.GGUFWriter, config: dict[str, Any]) -> int:
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    return config["n_layer"]


def _add_tokens(writer: gguf.GGUFWriter, folder: Path, splitter: str) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(vocabulary, key=vocabulary.__getitem__)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _interleaved(rows: np.ndarray, head_width: int) -> np.ndarray:
    """Transformers rotates a head's two halves against each other, and ggml neighbouring rows."""
    return rows.reshape(-1, 2, head_width // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
