"""Write a small Llama-architecture model from the Hub as a GGUF file that llama.cpp runs, to test with a real engine.

    python scripts/make_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct OUT.gguf [--type f16|q8_0]

It downloads the weights, and handles the SmolLM2 models: one safetensors file, and SmolLM's byte-pair tokenizer.
"""

import argparse
import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

TYPES = {
    "f16": (gguf.GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    "q8_0": (gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}


def hub_json(hub_id, name):
    return json.loads(Path(hf_hub_download(hub_id, name)).read_text(encoding="utf-8"))


def read_safetensors(path):
    """Each tensor as float32. numpy has no bfloat16, which is the upper half of a float32."""
    data = np.memmap(path, mode="r")
    start = 8 + int(data[:8].view("<u8")[0])
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__":
            raw = data[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
            if entry["dtype"] == "BF16":
                values = (raw.view("<u2").astype(np.uint32) << 16).view(np.float32)
            else:
                values = raw.view({"F16": "<f2", "F32": "<f4"}[entry["dtype"]]).astype(np.float32)
            yield name, np.asarray(values).reshape(entry["shape"])


def interleave_rotary(weights, heads):
    """transformers rotates the two halves of a head against each other; llama.cpp rotates neighbours."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def add_tokenizer(writer, hub_id, config):
    tokenizer = hub_json(hub_id, "tokenizer.json")
    numbers = tokenizer["model"]["vocab"]
    tokens = sorted(numbers, key=numbers.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(hub_json(hub_id, "tokenizer_config.json")["chat_template"])


def convert(hub_id, out, type_name):
    config = hub_json(hub_id, "config.json")
    tensor_type, file_type = TYPES[type_name]
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_name(hub_id.partition("/")[2])
    writer.add_file_type(file_type)
    add_shape(writer, config)
    add_tokenizer(writer, hub_id, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, values in read_safetensors(hf_hub_download(hub_id, "model.safetensors")):
        if heads := rotated.get(name.split(".")[-2]):
            values = interleave_rotary(values, heads)
        stored_as = tensor_type if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(gguf_name, gguf.quantize(values, stored_as), raw_dtype=stored_as)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("hub_id")
    parser.add_argument("out", type=Path)
    parser.add_argument("--type", choices=list(TYPES), default="f16")
    args = parser.parse_args()
    convert(args.hub_id, args.out, args.type)


if __name__ == "__main__":
    main()
