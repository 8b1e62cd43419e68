"""Remedies that keep the weights or the KV cache in fewer bits."""

from typing import Any

from inferplan.answers.remedies.offload import on_llama_cpp
from inferplan.answers.remedies.search import Remedy, Search
from inferplan.engines import load_engine
from inferplan.formats import weight_format


def weight_changes(search: Search) -> list[dict[str, Any]]:
    names = search.deployment.stack.engine.smaller_weights
    bits = search.deployment.stack.weights.bits
    keep = {"engine": search.deployment.engine, "weights_gib": None, "kv_tokens": None}
    return [{"weights": name} | keep for name in names if weight_format(name).bits < bits - 0.2]


def smaller_weights(search: Search) -> Remedy | None:
    cache = {"kv": search.deployment.stack.engine.quantized_kv[0]}
    candidates = [changes | more for changes in weight_changes(search) for more in ({}, cache)]
    return search.first("weights", candidates, lambda trial: f"Use {search.formats(trial)}")


def gguf_weights(search: Search) -> Remedy | None:
    """llama.cpp has smaller formats than the serving engines do."""
    if search.deployment.stack.engine.local:
        return None
    names = (name for name in load_engine("llama.cpp").smaller_weights if weight_format(name).bits < 5)
    candidates = (on_llama_cpp(search) | {"weights": name} for name in names)
    return search.first("weights", candidates, lambda trial: f"Use llama.cpp with {search.formats(trial)}")


def quantized_cache(search: Search) -> Remedy | None:
    names = search.deployment.stack.engine.quantized_kv
    usable = (name for name in names if name != "nvfp4" or search.deployment.hardware.tflops_4)
    return search.first("kv", ({"kv": name} for name in usable), lambda trial: f"Use {search.formats(trial)}")
