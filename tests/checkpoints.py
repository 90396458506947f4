"""Small models with random weights."""

import json

import gguf
import numpy as np

WIDTH = 64


def whisper_tensors():
    """Those of large-v3, in one narrow layer. Every value is exact in BF16 and in FP16."""
    shapes = {
        "encoder.conv1.weight": (WIDTH, 128, 3),
        "encoder.conv2.weight": (WIDTH, WIDTH, 3),
        "encoder.layer_norm.weight": (WIDTH,),
        "decoder.layer_norm.weight": (WIDTH,),
    }
    for side in ("encoder", "decoder"):
        layer = {"fc1": (4 * WIDTH, WIDTH), "fc2": (WIDTH, 4 * WIDTH), "final_layer_norm": (WIDTH,)}
        for attention in ["self_attn", "encoder_attn"] if side == "decoder" else ["self_attn"]:
            layer |= {f"{attention}.{part}_proj": (WIDTH, WIDTH) for part in ("q", "k", "v", "out")}
            layer[f"{attention}_layer_norm"] = (WIDTH,)
        shapes |= {f"{side}.layers.0.{name}.weight": shape for name, shape in layer.items()}
    shapes |= {
        name.replace("weight", "bias"): shape[:1]
        for name, shape in shapes.items()
        if "k_proj" not in name
    }
    shapes["encoder.embed_positions.weight"] = (1500, WIDTH)
    shapes["decoder.embed_positions.weight"] = (32, WIDTH)
    shapes["decoder.embed_tokens.weight"] = (51866, WIDTH)
    rng = np.random.default_rng(0)
    return {
        f"model.{name}": rng.integers(-64, 64, shape).astype("f4") / 256
        for name, shape in shapes.items()
    }


def write_whisper(folder, tensors, *, dtype="F32", shards=1, tokenizer=False):
    folder.mkdir(parents=True)
    config = {"vocab_size": 51866, "num_mel_bins": 128, "d_model": WIDTH}
    config |= {"max_source_positions": 1500, "max_target_positions": 32}
    for side in ("encoder", "decoder"):
        config |= {f"{side}_attention_heads": 1, f"{side}_layers": 1}
    (folder / "config.json").write_text(json.dumps(config))
    vocabulary = {"Ġ": 0} | {f"Ġw{number}": number for number in range(1, 50257)}
    if tokenizer:
        (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary}}))
    else:
        (folder / "vocab.json").write_text(json.dumps(vocabulary))
    if shards == 1:
        _write_safetensors(folder / "model.safetensors", tensors, dtype)
        return folder
    places = {name: f"model-{at % shards}.safetensors" for at, name in enumerate(tensors)}
    for shard in set(places.values()):
        own = {name: values for name, values in tensors.items() if places[name] == shard}
        _write_safetensors(folder / shard, own, dtype)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def _write_safetensors(path, tensors, dtype):
    header, data = {}, bytearray()
    for name, values in tensors.items():
        start = len(data)
        data += gguf.quantize(values, gguf.GGMLQuantizationType[dtype]).tobytes()
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_llama(path, width, architecture="llama", *, heads=1, head_width=None, layers=1):
    """Tokens are bytes, and pairs of heads share keys. Only llama's weights are not Q8_0."""
    rng, writer = np.random.default_rng(0), gguf.GGUFWriter(path, architecture)
    head_width, groups = head_width or width // heads, max(heads // 2, 1)
    writer.add_context_length(256)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(groups)
    writer.add_key_length(head_width)
    writer.add_value_length(head_width)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))])
    writer.add_token_types([2, 3, 3, *[6] * 256])

    queries, keys = heads * head_width, groups * head_width
    layer = {"attn_norm": (width,), "ffn_norm": (width,), "attn_output": (width, queries)}
    layer |= {"attn_q": (queries, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    feeds = "ffn_gate", "ffn_up", "ffn_down"
    if architecture == "qwen3moe":
        writer.add_expert_count(8)
        writer.add_expert_feed_forward_length(width)
        writer.add_expert_used_count(2)
        layer |= {"ffn_gate_inp": (8, width)} | {f"{n}_exps": (8, width, width) for n in feeds}
    else:
        layer |= dict.fromkeys(feeds, (width, width))
    if architecture.startswith("qwen3"):
        layer |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (head_width,))
    if architecture == "gemma2":
        writer.add_sliding_window(4)
        writer.add_attn_logit_softcapping(2)
        writer.add_final_logit_softcapping(10)
        layer |= dict.fromkeys(("post_attention_norm", "post_ffw_norm"), (width,))
    shapes = {"token_embd": (259, width), "output_norm": (width,)}
    shapes |= {} if architecture == "gemma2" else {"output": (259, width)}
    shapes |= {f"blk.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}
    for name, shape in shapes.items():
        values = rng.standard_normal(shape, "f4") / np.float32(shape[-1] ** 0.5)
        is_quantised = architecture != "llama" and len(shape) > 1 and "gate_inp" not in name
        type = gguf.GGMLQuantizationType["Q8_0" if is_quantised else "F32"]
        data = gguf.quantize(values + np.float32(len(shape) == 1), type)
        writer.add_tensor(f"{name}.weight", data, raw_dtype=type)
    return _finished(writer, path)


def write_lora(path, width):
    """For the first layer of `write_llama`'s own architecture."""
    rng, writer = np.random.default_rng(1), gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 4)
    for name in ("attn_q", "ffn_down"):
        for part, shape in (("a", (4, width)), ("b", (width, 4))):
            values = rng.standard_normal(shape) / shape[1] ** 0.5
            writer.add_tensor(f"blk.0.{name}.weight.lora_{part}", values.astype("f2"))
    return _finished(writer, path)


def _finished(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
