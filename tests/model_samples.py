"""Small configs, safetensors files and GGUF files of our own. Their tensors are holes, so they take no disk space."""

import json
import math
import struct

# 4 layers of width 256, with 8 heads of 32 and 2 KV heads
TINY = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
    "max_position_embeddings": 4096,
}
TINY_TABLE = 1000 * 256
TINY_ATTENTION = 4 * (2 * 256 * 256 + 2 * 256 * 64)
TINY_MLP = 4 * 3 * 256 * 768
TINY_NORMS = 9 * 256
TINY_PARAMETERS = 2 * TINY_TABLE + TINY_ATTENTION + TINY_MLP + TINY_NORMS

_TINY_LAYER = {
    ("self_attn.q_proj", "attn_q"): (256, 256),
    ("self_attn.k_proj", "attn_k"): (64, 256),
    ("self_attn.v_proj", "attn_v"): (64, 256),
    ("self_attn.o_proj", "attn_output"): (256, 256),
    ("mlp.gate_proj", "ffn_gate"): (768, 256),
    ("mlp.up_proj", "ffn_up"): (768, 256),
    ("mlp.down_proj", "ffn_down"): (256, 768),
    ("input_layernorm", "attn_norm"): (256,),
    ("post_attention_layernorm", "ffn_norm"): (256,),
}
_DTYPE_BYTES = {"BF16": 2, "F32": 4, "F8_E4M3": 1}


def family(model_type, **changes):
    """TINY as another family, without the keys that are set to `...`."""
    config = {**TINY, "model_type": model_type, "architectures": ..., **changes}
    return {key: value for key, value in config.items() if value is not ...}


def tiny_safetensors(matrix_dtype="BF16", rest_dtype="BF16"):
    """name: (dtype, shape)"""
    tensors = {
        "model.embed_tokens.weight": (rest_dtype, (1000, 256)),
        "model.norm.weight": (rest_dtype, (256,)),
        "lm_head.weight": (rest_dtype, (1000, 256)),
    }
    for layer in range(4):
        for (name, _), shape in _TINY_LAYER.items():
            tensors[f"model.layers.{layer}.{name}.weight"] = (matrix_dtype if len(shape) == 2 else rest_dtype, shape)
    return tensors


def write_safetensors(path, tensors):
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, shape) in tensors.items():
        size = math.prod(shape) * _DTYPE_BYTES[dtype]
        header[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": [offset, offset + size]}
        offset += size
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + offset)


def write_folder(folder, config=TINY, tensors=None):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    if tensors:
        write_safetensors(folder / "model.safetensors", tensors)
    return folder


TINY_METADATA = {
    "block_count": 4,
    "context_length": 4096,
    "embedding_length": 256,
    "feed_forward_length": 768,
    "attention.head_count": 8,
    "attention.head_count_kv": 2,
}


def tiny_gguf_tensors(matrix_type="Q8_0"):
    """name: (type, shape), with shapes as numpy gives them."""
    tensors = {
        "token_embd.weight": (matrix_type, (1000, 256)),
        "output_norm.weight": ("F32", (256,)),
        "output.weight": (matrix_type, (1000, 256)),
    }
    for layer in range(4):
        for (_, name), shape in _TINY_LAYER.items():
            tensors[f"blk.{layer}.{name}.weight"] = (matrix_type if len(shape) == 2 else "F32", shape)
    return tensors


def write_gguf(path, tensors=None, architecture="llama", metadata=TINY_METADATA, general=(), tokens=1000):
    """Written by the gguf package. Returns the length of the header."""
    import gguf
    import numpy as np

    writer = gguf.GGUFWriter(path, architecture)
    values = {f"{architecture}.{key}": value for key, value in metadata.items()} | dict(general)
    for key, value in values.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    writer.add_token_list([f"token{number}" for number in range(tokens)])
    data_bytes = 0
    for name, (type_name, shape) in (tiny_gguf_tensors() if tensors is None else tensors).items():
        kind = gguf.GGMLQuantizationType[type_name]
        block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        size = math.prod(shape) // block * block_bytes
        writer.add_tensor_info(name, shape, np.dtype(np.float32), size, raw_dtype=kind)
        data_bytes += -(-size // 32) * 32
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    header_bytes = path.stat().st_size
    with path.open("r+b") as file:
        file.truncate(-(-header_bytes // 32) * 32 + data_bytes)
    return header_bytes
