"""What vLLM's and SGLang's own settings mean in ours, whether they come from a command, a log or a report."""

from collections.abc import Callable, Iterator
from typing import Any

from inferplan import formats
from inferplan.checks import quoted
from inferplan.engines import fields
from inferplan.engines.fields import Fields
from inferplan.errors import InferplanError

# The engines' own names for formats, beside those that users type. Methods such as compressed-tensors name none.
_METHODS = {
    "auto_awq": "awq",
    "auto_gptq": "gptq",
    "deepseek_v4_fp8": "fp8",
    "fp8_per_block": "fp8",
    "fp8_per_channel": "fp8",
    "gpt_oss_mxfp4": "mxfp4",
    "int8_per_channel_weight_only": "w8a16",
    "nvfp4_online": "nvfp4",
    "nvfp4_per_token": "nvfp4",
    "nvfp4_weight_only": "nvfp4",
    "petit_nvfp4": "nvfp4",
    "quark_mxfp4": "mxfp4",
}
_KV_DTYPES = {"fp8_ds_mla": "fp8", "fp8_inc": "fp8", "fp8_per_token_head": "fp8", "float8_e4m3fnuz": "fp8"}
_VLLM_DRAFTERS = {"eagle3": "eagle3", "draft_model": "draft", "ngram": "ngram", "ngram_gpu": "ngram"}
_SGLANG_DRAFTERS = {"NEXTN": "mtp", "EAGLE3": "eagle3", "STANDALONE": "draft", "NGRAM": "ngram"}


def known_format(find: Callable[[str], formats.WeightFormat | formats.KvFormat], name: str | None) -> str | None:
    try:
        return find(name).name if name else None
    except InferplanError:
        return None


def weights_of(quantization: str | None) -> str | None:
    return known_format(formats.weight_format, _METHODS.get(quantization or "", quantization))


def kv_of(dtype: str | None) -> str | None:
    return known_format(formats.kv_format, _KV_DTYPES.get(dtype or "", dtype))


def layout_of(settings: Fields, *, has_experts: bool = False) -> dict[str, int | None]:
    """vLLM's data-parallel ranks share the experts of a model that has any. Otherwise they are replicas."""
    tp = _limit(settings, "tensor_parallel_size", "tp_size")
    pp = _limit(settings, "pipeline_parallel_size", "pp_size")
    dp = _limit(settings, "data_parallel_size", "dp_size")
    if tp is None:
        return {"pp": pp}
    ep = tp if fields.flag(settings, "enable_ep_moe") else _limit(settings, "ep_size")
    # SGLang has attn_dp_size from 1.0 on. Before, a flag turned dp_size into that.
    ranks = dp if fields.flag(settings, "enable_dp_attention") else None
    ranks = max(ranks or 1, _limit(settings, "attn_dp_size") or 1)
    if ranks > 1 and tp % ranks == 0:
        # SGLang's tp_size then counts all the GPUs that share the experts.
        return {"tp": tp // ranks, "pp": pp, "ep": ep, "attention_dp": ranks, "replicas": 1}
    if fields.flag(settings, "enable_expert_parallel"):
        return {"tp": tp, "pp": pp, "ep": tp * (dp or 1), "attention_dp": dp, "replicas": 1}
    if has_experts and "data_parallel_size" in settings:
        return {"tp": tp, "pp": pp, "attention_dp": dp, "replicas": 1}
    return {"tp": tp, "pp": pp, "ep": ep, "replicas": dp}


def limits_of(settings: Fields, ranks: int = 1) -> dict[str, Any]:
    """SGLang's limit on requests is a total over the attention `ranks`."""
    total = _limit(settings, "max_running_requests")
    serial = fields.flag(settings, "disable_overlap_schedule")
    return {
        "memory_fraction": fields.number(settings, "gpu_memory_utilization", "mem_fraction_static", high=1) or None,
        "max_model_len": _limit(settings, "max_seq_len", "max_model_len", "context_length", "context_len"),
        "max_num_seqs": _limit(settings, "max_num_seqs") or (total and max(1, total // ranks)),
        "max_batched_tokens": _limit(settings, "max_num_batched_tokens", "chunked_prefill_size"),
        "async_scheduling": fields.flag(settings, "async_scheduling") if serial is None else not serial,
        "reuse": reuse_of(settings),
    }


def reuse_of(settings: Fields) -> str | None:
    enabled, disabled = fields.flag(settings, "enable_prefix_caching"), fields.flag(settings, "disable_radix_cache")
    if enabled is None and disabled is None:
        return None
    return "prefix" if enabled or disabled is False else "off"


def drafter_of(settings: Fields) -> tuple[str | None, int | None, str | None]:
    """The method, the tokens that it drafts, and in their place the words for one that is not modelled."""
    config = fields.section(settings, "speculative_config")
    settings = {**settings, **config}
    named = method = None
    if named := fields.text(settings, "speculative_algorithm"):
        # MTP runs as EAGLE, with the model's own checkpoint for a drafter or with its head saved apart.
        drafter = fields.text(settings, "speculative_draft_model_path")
        is_own = drafter in (None, fields.text(settings, "model_path")) or "nextn" in str(drafter).lower()
        method = "mtp" if named.upper() == "EAGLE" and is_own else _SGLANG_DRAFTERS.get(named.upper())
    elif fields.given(settings, "speculative_config")[1] is not None:
        named = fields.text(settings, "method") or "an unnamed method"
        method = "mtp" if named.endswith("mtp") else _VLLM_DRAFTERS.get(named)
    if named and (method is None or (fields.whole(settings, "speculative_eagle_topk") or 1) > 1):
        return None, None, f"speculative decoding by {'a tree of drafts' if method else quoted(named)}"
    if verified := fields.whole(settings, "speculative_num_draft_tokens"):
        return method, verified - 1 or None, None
    return method, fields.whole(settings, "num_spec_tokens", "num_speculative_tokens") or None, None


def unmodelled(settings: Fields) -> Iterator[str]:
    """Of a log's many settings, those that change speed the most."""
    if fields.text(settings, "disaggregation_mode") or fields.flag(settings, "pd_separated"):
        yield "separate prefill and decode workers"
    if fields.flag(settings, "enforce_eager", "disable_cuda_graph") or fields.flag(
        settings, "disable_decode_cuda_graph"
    ):
        yield "no CUDA graphs"
    if fields.positive(settings, "cpu_offload_gb"):
        yield "weights offloaded to RAM"


def _limit(settings: Fields, *keys: str) -> int | None:
    return fields.whole(settings, *keys) or None
