"""`trtllm-serve`, and the file of settings that it reads."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from inferplan.answers.launch.checkpoint import loading, parsers, source
from inferplan.answers.launch.command import Flag, Launch, fraction, joined, words_of
from inferplan.answers.launch.context import context_of
from inferplan.answers.launch.drafter import drafter_source
from inferplan.answers.launch.site import Site
from inferplan.deployment import Deployment
from inferplan.physics import Started
from inferplan.units import GIB

_CACHE_EVENTS = 16384  # that a server keeps for a cache-aware router
_NGRAM_SIZE = 4  # the longest ending that it looks up, as in its documentation


def launch(fleet: Started, site: Site) -> Launch:
    config = _config(site.replica_in(fleet), site)
    name = "trtllm.yaml" if site.role == "replica" else f"trtllm-{site.role}.yaml"
    over_efa = site.role != "replica" and site.kv_link(fleet.deployment) == "efa"
    return Launch(
        words_of(_flags(site.replica_in(fleet), context_of(fleet), name if config else None)),
        {"TRTLLM_NIXL_KVCACHE_BACKEND": "LIBFABRIC"} if over_efa else {},
        {name: json.dumps(config)} if config else {},  # JSON is YAML, and needs no line breaks
    )


def under_mpi(launch: Launch, deployment: Deployment, hosts: Sequence[str]) -> Launch:
    """A process for each GPU of a replica that spans machines. Only the first reads the file, and serves."""
    slots = joined(",".join(f"{host}:{deployment.topology.gpus_per_machine}" for host in hosts))
    exported = [("-x", name) for name in launch.environment]
    flags = [("mpirun", "-np", deployment.gpus_per_replica, "-H", slots), *exported, ("trtllm-llmapi-launch",)]
    return replace(launch, words=words_of(flags) + launch.words)


def _flags(started: Started, context: int, config: str | None) -> Iterator[Flag]:
    deployment, settings = started.deployment, started.settings
    yield "trtllm-serve", source(deployment)
    yield from loading(deployment)
    yield "--tp_size", deployment.tp * deployment.attention_dp
    if deployment.pp > 1:
        yield "--pp_size", deployment.pp
    if deployment.ep > 1:
        yield "--ep_size", deployment.ep
    yield "--max_seq_len", context
    yield "--max_batch_size", settings.max_num_seqs
    yield "--max_num_tokens", settings.max_batched_tokens
    yield "--kv_cache_free_gpu_memory_fraction", fraction(started)
    if started.limits.chunked_prefill:
        yield ("--enable_chunked_prefill",)
    if config:
        yield "--extra_llm_api_options", config
    yield from parsers(deployment)


def _config(started: Started, site: Site) -> dict[str, object]:
    """The settings that only its newest releases have flags for, or none has."""
    deployment = started.deployment
    cache: dict[str, object] = {}
    if deployment.stack.kv.bits < 16:
        cache["dtype"] = deployment.kv
    if not deployment.caches_prefixes:
        cache["enable_block_reuse"] = False
    elif deployment.ram_cache_gib and deployment.reuse == "prefix" and site.role != "decode":
        cache["host_cache_size"] = int(deployment.ram_cache_gib * GIB / deployment.gpus_per_replica)
    if site.role == "prefill" and deployment.router == "cache-aware":
        cache["event_buffer_max_size"] = _CACHE_EVENTS
    if deployment.kv_tokens is not None:
        cache["max_tokens"] = deployment.kv_tokens // deployment.attention_dp
    config: dict[str, object] = {"enable_attention_dp": True} if deployment.attention_dp > 1 else {}
    if not deployment.overlaps or site.role == "prefill":  # as its manual has it for prefill servers
        config["disable_overlap_scheduler"] = True
    if site.role != "replica":
        config["cache_transceiver_config"] = {"backend": "NIXL"}
    if deployment.speculation:
        config["speculative_config"] = _speculation(deployment)
    if cache:
        # In some releases this section replaces the flag's value.
        config["kv_cache_config"] = cache | {"free_gpu_memory_fraction": float(fraction(started))}
    return config


def _speculation(deployment: Deployment) -> dict[str, object]:
    names, tokens = deployment.stack.engine.flags, deployment.speculative_tokens
    if deployment.speculative == "mtp":
        return {"decoding_type": "MTP", names["mtp_tokens"]: tokens}
    if deployment.speculative == "ngram":
        return {"decoding_type": "NGram", "max_draft_len": tokens, "max_matching_ngram_size": _NGRAM_SIZE}
    kind = names[f"{deployment.speculative}_type"]
    return {"decoding_type": kind, "max_draft_len": tokens, "speculative_model_dir": drafter_source(deployment)}
