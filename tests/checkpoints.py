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


def write_llama(path, width):
    """One layer with one head."""
    rng, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "llama")
    writer.add_context_length(256)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))])
    writer.add_token_types([2, 3, 3, *[6] * 256])
    writer.add_tensor("token_embd.weight", rng.standard_normal((259, width), "f4"))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(width, "f4"))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", rng.standard_normal((width, width), "f4") / 16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
