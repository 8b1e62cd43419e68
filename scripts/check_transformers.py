"""Check the config reader against transformers, whose models are built on the meta device and so take no memory.

Each causal language model family is tried with its default config, with resized ones, with each key dropped and with
each switch flipped. Vision-language families are tried as they are.
The reader must be right within 0.5%, or warn, or refuse. Exits 1 if it is ever silently wrong.

    pip install torch transformers       # in an environment of its own, beside inferplan
    python scripts/check_transformers.py [MODEL_TYPE ...] [--configs FOLDER] [--quick] [--verbose]
    python scripts/check_transformers.py --write-defaults
"""

import argparse
import copy
import dataclasses
import inspect
import json
import random
import re
import sys
import warnings
from collections import Counter
from pathlib import Path

import torch
import transformers
from transformers.initialization import no_init_weights
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.auto import modeling_auto

from inferplan.errors import InferplanError
from inferplan.models.config import families
from inferplan.models.config.keys import MEANINGS, NESTED_TABLES
from inferplan.models.config.reader import read_config

CAUSAL = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
MULTIMODAL = modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
FIGURES = ("parameters", "active parameters", "KV bytes", "state elements")
PROMPT, CONTEXT, LAYERS = 2, 32768, 6
TOWER = re.compile(r"visual|vision|image|audio|projector")
LANGUAGE_MODEL = re.compile(r"(language|text)_model\.")
ROUTED = re.compile(r"\.experts\.")
NOT_A_SIZE = re.compile(
    r"_id$|token_index|^use_cache|^output_|^return_|theta|^pretraining_tp|^is_|cross_attention|^chunk_size"
)
ADDED = {"head_dim": 96, "sliding_window": 1000, "use_sliding_window": True, "num_key_value_heads": 2}
COMPLETIONS = {
    "bamba": {"attn_layer_indices": [1, 9]},
    "dbrx": {"attn_config": {"rope_theta": 10000.0, "kv_n_heads": 4, "clip_qkv": 8.0}},
    "deepseek_v2": {"num_experts_per_tok": 6},
    "dots1": {"n_routed_experts": 32, "n_shared_experts": 2, "num_experts_per_tok": 4},
    "granitemoehybrid": {"layer_types": ["mamba", "mamba", "attention", "mamba"] * 8},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 8, "moe_topk": 2},
    "lfm2": {"full_attn_idxs": [2, 5, 8]},
    "lfm2_moe": {"layer_types": ["conv", "conv", "full_attention", "conv"] * 8},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
}


def class_defaults(model_type):
    """The keys of a config class that the reader understands, with their declared defaults."""
    renames = families.family_named(model_type).renames
    config_class = transformers.CONFIG_MAPPING[model_type]
    declared = {field.name: field.default for field in dataclasses.fields(config_class)}
    for table in set(NESTED_TABLES) & set(getattr(config_class, "sub_configs", {})):
        fields = dataclasses.fields(config_class.sub_configs[table])
        declared |= {f"{table}.{field.name}": field.default for field in fields}
    defaults = {}
    for name, value in declared.items():
        key = renames.get(name) or MEANINGS.get(name)
        if key and key != "hidden_act" and defaults.get(key) is None:
            defaults[key] = None if value is dataclasses.MISSING else value
    return {"architecture": CAUSAL.get(model_type), "defaults": defaults}


def write_defaults():
    known = [name for name in families.rows() if name in transformers.CONFIG_MAPPING]
    lines = [f"{json.dumps(name)}: {json.dumps(class_defaults(name))}" for name in sorted(known)]
    path = Path(families.__file__).with_name("class_defaults.json")
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def measure(raw):
    """(parameters, active parameters, KV bytes, state elements) as transformers builds the config; None if it cannot.

    A figure is None where the meta device cannot show it.
    """
    raw = copy.deepcopy(raw)
    for table in (raw, raw.get("text_config") or {}):
        table.pop("quantization_config", None)
    if raw.get("model_type") == "mistral3":
        # Its class ties by default, but Mistral's checkpoints that do not say so have an output matrix of their own.
        raw.setdefault("tie_word_embeddings", raw["text_config"].get("tie_word_embeddings", False))
    try:
        config = transformers.CONFIG_MAPPING[raw["model_type"]].from_dict(raw)
        with torch.device("meta"), no_init_weights():
            is_causal = raw["model_type"] not in MULTIMODAL
            builder = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForImageTextToText
            model = builder.from_config(config, dtype=torch.bfloat16)
        model.tie_weights()
    except Exception:
        return None
    sizes = {name: tensor for name, tensor in model.named_parameters() if not TOWER.search(name)}
    if any(LANGUAGE_MODEL.search(name) for name in sizes):
        sizes = {name: tensor for name, tensor in sizes.items() if LANGUAGE_MODEL.search(name) or "lm_head" in name}
    total = sum(tensor.numel() for tensor in sizes.values())
    return (total, active_parameters(total, sizes, config.get_text_config()), *cache_sizes(model))


def active_parameters(total, tensors, config):
    routed = [tensor for name, tensor in tensors.items() if ROUTED.search(name)]
    names = ("num_experts_per_tok", "top_k_experts", "moe_topk", "moe_k")
    per_token = next(filter(None, (getattr(config, name, None) for name in names)), None)
    if routed and (not isinstance(per_token, int) or all(tensor.ndim < 3 for tensor in routed)):
        return None
    return total - sum(tensor.numel() // len(tensor) * (len(tensor) - per_token) for tensor in routed)


def bypass_arithmetic(model):
    """Only shapes matter, and arithmetic is slow on the meta device. Routing to experts even needs real values."""
    for name, module in model.named_modules():
        keeps_shape = type(module).__name__.endswith(("Norm", "NormGated", "MLP")) and not hasattr(module, "experts")
        if type(module) is torch.nn.Linear:
            module.forward = lambda x, width=module.out_features: x.new_empty(*x.shape[:-1], width)
        elif name.endswith(".experts") or (keeps_shape and ".layers." in name):
            module.forward = lambda hidden, *_, **__: hidden
    code = sys.modules[type(model).__module__]
    for chunked in [name for name in vars(code) if "chunk" in name]:
        setattr(code, chunked, getattr(code, chunked.replace("chunk", "recurrent"), getattr(code, chunked)))
    if hasattr(code, "apply_rotary_pos_emb") and "def apply_rotary_pos_emb(q, k" in inspect.getsource(code):
        code.apply_rotary_pos_emb = lambda q, k, *_, **__: (q, k)
    ALL_ATTENTION_FUNCTIONS["sdpa"] = code.eager_attention_forward = attention_shape


def attention_shape(module, query, key, value, *_, **__):
    return query.new_empty(query.shape[0], query.shape[2], query.shape[1], value.shape[-1]), None


def cache_sizes(model):
    """From the cache's tensors after a few tokens."""
    bypass_arithmetic(model)
    try:
        with torch.no_grad(), torch.device("meta"):
            decoder = model.get_decoder() if hasattr(model.config, "text_config") else model
            output = decoder(input_ids=torch.ones(1, PROMPT, dtype=torch.long), use_cache=True)
        cache = output["cache_params" if "cache_params" in output else "past_key_values"]
        layers = cache.layers
    except Exception:
        return None, None
    kv_bytes, state = 0, sum(tensor.numel() for tensor in tensors_in(getattr(cache, "linear_cache", None)))
    for layer in layers:
        held = [
            tensor for tensor in (getattr(layer, "keys", None), getattr(layer, "values", None)) if tensor is not None
        ]
        window = getattr(layer, "sliding_window", None) or CONTEXT
        kv_bytes += 2 * sum(tensor.numel() for tensor in held) // PROMPT * min(window, CONTEXT)
        # The keys of a sparse attention's indexer, at the size that vLLM gives them.
        for indexed in tensors_in(getattr(layer, "compressed_states", None)):
            kv_bytes += (indexed.shape[-1] + 4 * -(-indexed.shape[-1] // 128)) * CONTEXT
        state += sum(tensor.numel() for tensor in tensors_in(getattr(layer, "recurrent_states", None)))
        # transformers keeps one column of the convolution more than vLLM does.
        state += sum(tensor[..., 1:].numel() for tensor in tensors_in(getattr(layer, "conv_states", None)))
    # Compressed entries appear only after more tokens than were passed.
    return None if hasattr(model.config, "compress_rates") else kv_bytes, state


def tensors_in(value):
    values = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
    return [tensor for tensor in values if isinstance(tensor, torch.Tensor)]


def verdict(raw):
    """right, warned, refused or WRONG, with the details. `unbuilt` is a config that transformers itself rejects."""
    try:
        model = read_config(raw, "model", "config")
    except InferplanError as refusal:
        return "refused", str(refusal)
    expected = measure(raw)
    if expected is None:
        return ("warned", model.warnings[0]) if model.warnings else ("unbuilt", "")
    read = (model.parameters, model.active_parameters, model.kv_bytes(CONTEXT), model.state_elements)
    pairs = zip(FIGURES, read, expected, strict=True)
    off = [f"{name} {ours:,} for {theirs:,}" for name, ours, theirs in pairs if differs(ours, theirs)]
    if model.warnings:
        return "warned", f"{'; '.join(off) or 'yet right'}: {model.warnings[0]}"
    if off:
        return "WRONG", "; ".join(off)
    return "right", f"cache unchecked, parameters off by {read[0] - expected[0]:,}" if expected[2] is None else ""


def differs(ours, theirs):
    return theirs is not None and abs(ours - theirs) > theirs / 200


def default_config(model_type):
    """The class's default config, filled in where it cannot be built as it stands."""
    config = transformers.CONFIG_MAPPING[model_type](**COMPLETIONS.get(model_type, {}))
    raw = json.loads(config.to_json_string(use_diff=False))
    raw.pop("time_step_limit", None)  # its infinity does not survive JSON
    return raw | {"architectures": [(MULTIMODAL | CAUSAL)[model_type]]}


def shortened(raw, layers):
    """Fewer layers, with the lists that describe them cut to match."""
    raw = copy.deepcopy(raw)
    text = raw.get("text_config") or raw
    key = next((key for key in text if MEANINGS.get(key) == "num_hidden_layers"), None)
    if key is None or not isinstance(text[key], int) or text[key] <= layers:
        return raw
    for name, value in text.items():
        if isinstance(value, list | str) and len(value) == text[key] and (isinstance(value, list) or "pattern" in name):
            text[name] = value[:layers]
        elif isinstance(value, list) and name in ("moe_layers", "attn_layer_indices", "full_attn_idxs"):
            text[name] = [index for index in value if index < layers]
        elif name == "per_layer_config" and value:
            text[name] = {index: entry for index, entry in value.items() if int(index) < layers}
    if text.get("num_kv_shared_layers"):
        text["num_kv_shared_layers"] = 1
    text[key] = layers
    return raw


def variants(raw, quick):
    """(what was changed, config), one change at a time and then many together."""
    yield "as it is", raw
    if quick:
        return
    raw = shortened(raw, LAYERS)
    text = raw.get("text_config") or raw

    def changed(changes, dropped=()):
        new = {key: value for key, value in (text | changes).items() if key not in dropped}
        return raw | {"text_config": new} if text is not raw else new

    sizes = {key: value for key, value in text.items() if type(value) is int and not NOT_A_SIZE.search(key)}
    yield f"{LAYERS} layers", raw
    for key, value in text.items():
        if key in sizes and MEANINGS.get(key) != "num_hidden_layers":
            yield f"{key} doubled", changed({key: 2 * value or 2})
        if type(value) is bool and not NOT_A_SIZE.search(key):
            yield f"{key} flipped", changed({key: not value})
        if key in MEANINGS and value is not None:
            yield f"{key} dropped", changed({}, [key])
    lists = [key for key, value in text.items() if isinstance(value, list | dict) and key in MEANINGS]
    for key, value in ADDED.items():
        if not text.get(key):
            yield f"{key} added", changed({key: value}, lists)
    generator = random.Random(0)
    for number in range(3):
        halved = {key: value // 2 for key, value in sizes.items() if value % 16 == 0 and generator.random() < 0.5}
        yield f"resized {number}: {sorted(halved)}", changed(halved, lists if number else ())


def check(name, raw, args):
    counts = Counter()
    for change, config in variants(raw, args.quick or (not args.configs and name not in CAUSAL)):
        outcome, detail = verdict(config)
        counts[outcome] += 1
        if outcome == "WRONG" or (args.verbose and (detail or change == "as it is") and outcome != "right"):
            print(f"  {outcome} {name}, {change}: {detail}")
        if change == "as it is":
            first = outcome
            if outcome == "right" and detail and args.verbose:
                print(f"  {name}: {detail}")
            # A family that is not known warns whatever its sizes.
            if outcome in ("warned", "refused"):
                break
    print(f"{name}: {first}; {dict(counts)}", flush=True)
    return first, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model_types", nargs="*")
    parser.add_argument("--configs", type=Path, help="start from the config files in this folder instead")
    parser.add_argument("--quick", action="store_true", help="try each config only as it is")
    parser.add_argument("--verbose", action="store_true", help="list warnings and refusals too")
    parser.add_argument("--write-defaults", action="store_true", help="rewrite the reader's class_defaults.json")
    args = parser.parse_args()
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    warnings.simplefilter("ignore")
    if args.write_defaults:
        return write_defaults()
    starts = {}
    if args.configs:
        starts = {path.stem: json.loads(path.read_bytes()) for path in sorted(args.configs.glob("*.json"))}
    for model_type in () if args.configs else args.model_types or CAUSAL | MULTIMODAL:
        try:
            starts[model_type] = default_config(model_type)
        except Exception:
            print(f"{model_type}: transformers has no default config for it")
    results = {name: check(name, raw, args) for name, raw in starts.items()}
    totals = sum((counts for _, counts in results.values()), Counter())
    print(f"transformers {transformers.__version__}")
    print(f"as they are: {dict(Counter(first for first, _ in results.values()))}\nall configs: {dict(totals)}")
    unchecked = [name for name, (first, _) in results.items() if first == "unbuilt" and name in families.rows()]
    return 1 if totals["WRONG"] or unchecked else 0


if __name__ == "__main__":
    sys.exit(main())
