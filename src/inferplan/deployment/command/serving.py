"""vLLM's and SGLang's flags as the arguments of a deployment."""

from typing import Any

from inferplan import units
from inferplan.checks import quoted
from inferplan.deployment.command.checkpoints import Checkpoint
from inferplan.deployment.command.reading import Reading
from inferplan.engines import fields, load_engine, server_settings
from inferplan.engines.command.shell import refusal
from inferplan.engines.fields import Fields
from inferplan.formats import weight_format

_CACHES_BY_DEFAULT = (0, 8)  # vLLM's release
_SIZES = ("tensor_parallel_size", "tp_size", "pipeline_parallel_size", "pp_size", "data_parallel_size", "dp_size")
_COUNTS = (*_SIZES, "ep_size", "attn_dp_size", "max_num_seqs", "max_running_requests", "max_num_batched_tokens")


def read(reading: Reading) -> None:
    command, given = reading.command, dict(reading.fields)
    checkpoint = reading.checkpoints.served(fields.text(given, "model"))
    reading.model = checkpoint.model
    reading.set(engine=command.engine, engine_version=command.version)
    for key in (*_COUNTS, "gpu_memory_utilization", "mem_fraction_static"):
        fields.number(given, key, low=1 if key in _COUNTS else 0.01)  # a log may say 0 for none, but a command may not
    _formats(reading, checkpoint)
    _layout(reading)
    fits_context = str(given.get("max_model_len")).lower() in ("auto", "-1")
    limits = server_settings.limits_of(
        given | ({"max_model_len": None} if fits_context else {}), reading.arguments.get("attention_dp", 1)
    )
    reading.set(**limits)
    if command.engine == "vllm":
        _vllm(reading, fits_context=fits_context)
    else:
        _sglang(reading)


def _formats(reading: Reading, checkpoint: Checkpoint) -> None:
    """A checkpoint that is quantized already keeps its format, whatever kernels the flag picks."""
    method, dtype, cache = (fields.text(reading.fields, key) for key in ("quantization", "dtype", "kv_cache_dtype"))
    weights, own = checkpoint.weights, checkpoint.model.checkpoint.format
    if weight_format(weights or own).family == "float":
        quantized = server_settings.weights_of(method)
        if method not in (None, "unquant") and quantized is None:
            reading.warn(
                f"The command's quantization {quoted(method)} names no format, so the weights are taken as {own}."
            )
        weights = quantized or server_settings.weights_of("fp32" if dtype == "float" else dtype) or weights
    kv = server_settings.kv_of(cache)
    if kv is None and cache not in (None, "auto"):
        reading.not_modelled(f"a KV cache in {quoted(cache)}")
    reading.set(weights=None if weights == own else weights, kv=kv or checkpoint.kv)


def _layout(reading: Reading) -> None:
    """Unless the command itself starts several replicas, their count is left to the machine."""
    has_experts = any(layer.experts for layer in reading.model.layers)
    given = {"tp_size": 1, **reading.fields}
    if not has_experts:
        given.pop("enable_expert_parallel", None)
    layout = server_settings.layout_of(given, has_experts=has_experts)
    replicas = layout.pop("replicas", None) or 1
    reading.set(**{"pp": 1} | {key: size for key, size in layout.items() if size})
    ranks = (fields.flag(given, "enable_dp_attention") and fields.whole(given, "dp_size")) or 1
    if max(ranks, fields.whole(given, "attn_dp_size") or 1) > reading.arguments.get("attention_dp", 1):
        raise refusal("has a --tp-size that its attention ranks do not divide")
    if replicas > 1:
        reading.set(replicas=replicas, router="round-robin" if reading.command.engine == "sglang" else None)


def _vllm(reading: Reading, *, fits_context: bool) -> None:
    given, arguments = reading.fields, reading.arguments
    if not fits_context:
        arguments.setdefault("max_model_len", reading.model.max_context)
    if load_engine("vllm", reading.command.version).release < _CACHES_BY_DEFAULT:
        arguments.setdefault("reuse", "off")
    reading.set(ram_cache_gib=fields.number(given, "kv_offloading_size"))
    apart = {"method": "spec_method", "model": "spec_model", "num_speculative_tokens": "spec_tokens"}
    config = {key: given[flag] for key, flag in apart.items() if flag in given}
    config |= fields.section(given, "speculative_config")
    if config:
        drafter = fields.text(config, "model")
        config["method"] = fields.text(config, "method") or _implied_method(drafter or "")
        _speculation(reading, {"speculative_config": config}, drafter)


def _implied_method(drafter: str) -> str:
    """vLLM goes by the drafter's name or its config."""
    hints = (method for method in ("ngram", "eagle3", "eagle", "medusa", "mtp") if method in drafter.lower())
    return next(hints, "draft_model" if drafter else "mtp")


def _sglang(reading: Reading) -> None:
    given, arguments = reading.fields, reading.arguments
    if budget := arguments.get("max_batched_tokens"):
        arguments["max_batched_tokens"] = max(1, budget // arguments.get("attention_dp", 1))
    elif "chunked_prefill_size" in given:
        reading.not_modelled("prompts in one piece")
    if (context := arguments.get("max_model_len")) and context != reading.model.max_context:
        arguments["max_model_len"] = max(2, context - load_engine("sglang", reading.command.version).context_slack)
    if fields.flag(given, "enable_hierarchical_cache"):
        if each_gb := fields.number(given, "hicache_size"):
            gpus = arguments["tp"] * arguments["pp"] * arguments.get("attention_dp", 1)
            reading.set(ram_cache_gib=each_gb * gpus * units.GB / units.GIB)
        else:
            reading.not_modelled("a cache in RAM with no --hicache-size")
    if algorithm := fields.text(given, "speculative_algorithm"):
        _speculation(
            reading,
            _with_sglang_defaults(reading, algorithm.upper()),
            fields.text(given, "speculative_draft_model_path"),
        )


def _with_sglang_defaults(reading: Reading, algorithm: str) -> dict[str, Any]:
    """Left alone, it drafts a tree for Llama and for n-grams, and a chain of three otherwise."""
    given = {**reading.fields, "model_path": reading.fields.get("model")}
    if algorithm == "NGRAM":
        return given | {"speculative_eagle_topk": given.get("speculative_ngram_max_bfs_breadth", 10)}
    steps = fields.whole(given, "speculative_num_steps")
    is_tree = not steps and algorithm != "STANDALONE" and reading.model.name.lower().startswith("llama-3")
    # A chain verifies one token more than its steps, whatever the flag for that says.
    chain = {"speculative_num_draft_tokens": steps + 1} if steps else {}
    return {"speculative_eagle_topk": 4 if is_tree else 1, "speculative_num_draft_tokens": 4} | given | chain


def _speculation(reading: Reading, given: Fields, drafter: str | None) -> None:
    method, tokens, unmodelled = server_settings.drafter_of(given)
    if unmodelled:
        reading.not_modelled(unmodelled)
        return
    draft_model = reading.checkpoints.find(drafter).model if method == "draft" and drafter else None
    reading.set(speculative=method, speculative_tokens=tokens, draft_model=draft_model)
