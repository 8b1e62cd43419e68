"""`vllm serve`."""

import json
import math
from collections.abc import Iterator

from inferplan.answers.launch.checkpoint import dtype, loading, overrides_kv, parsers, source
from inferplan.answers.launch.command import Flag, Launch, fraction, spelling, words_of
from inferplan.answers.launch.context import context_of
from inferplan.answers.launch.drafter import drafter_source
from inferplan.answers.launch.experts import all_to_all, buffer_of
from inferplan.answers.launch.site import Site
from inferplan.deployment import Deployment
from inferplan.notes import Note, setting
from inferplan.physics import Started
from inferplan.physics.memory import measures_margin
from inferplan.physics.startup import least_budget
from inferplan.units import GIB

# The settings that early releases have no flag for.
_LATER_FLAGS = {"async_scheduling": "overlap_on", "kv_tokens": "pool_bytes", "ram_cache_gib": "ram_cache"}
_METHODS = {"mtp": "mtp", "eagle3": "eagle3", "draft": "draft_model", "ngram": "ngram"}
_SIDE_CHANNEL_PORT = 5600  # and one more for each attention rank


def launch(fleet: Started, site: Site) -> Launch:
    started, environment = site.replica_in(fleet), dict(_variables(fleet.deployment, site))
    flags = [*_flags(fleet, site), *_nodes(started.deployment, site), *_hand_off(fleet.deployment, site)]
    return Launch(words_of(flags), environment, notes=tuple(_notes(started)))


def _flags(fleet: Started, site: Site) -> Iterator[Flag]:
    started = site.replica_in(fleet)
    deployment, settings, buffer = started.deployment, started.settings, buffer_of(started, site.role)
    budget, sequences = buffer or (settings.max_batched_tokens, settings.max_num_seqs)
    yield "vllm", "serve", source(deployment)
    yield from loading(deployment)
    if overrides_kv(deployment):
        yield "--kv-cache-dtype", dtype(deployment, deployment.kv)
    yield "--tensor-parallel-size", deployment.tp
    if deployment.pp > 1:
        yield "--pipeline-parallel-size", deployment.pp
    if deployment.attention_dp > 1:
        yield "--data-parallel-size", deployment.attention_dp
    if deployment.ep > 1:
        yield ("--enable-expert-parallel",)
    if library := all_to_all(deployment, site.role):
        mode = "low_latency" if buffer else "high_throughput"
        yield "--all2all-backend", f"deepep_{mode}" if library == "deepep" else library
    yield "--max-model-len", context_of(fleet)
    yield "--max-num-seqs", sequences
    yield "--max-num-batched-tokens", budget
    if budget < least_budget(deployment):
        yield spelling(deployment, "text_only")
    if deployment.async_scheduling is not None:
        yield spelling(deployment, "overlap_on" if deployment.overlaps else "overlap_off")
    if deployment.kv_tokens is not None and (pool_bytes := spelling(deployment, "pool_bytes")):
        yield *pool_bytes, math.ceil(started.memory.kv_pool_gib * GIB)
    elif deployment.memory_fraction or not measures_margin(deployment):
        yield "--gpu-memory-utilization", fraction(started)
    yield ("--enable-prefix-caching" if deployment.caches_prefixes else "--no-enable-prefix-caching",)
    if site.role == "replica" and _offloads(deployment):
        yield *spelling(deployment, "ram_cache"), f"{deployment.ram_cache_gib:g}"
    yield from _speculation(deployment)
    yield from parsers(deployment)


def _offloads(deployment: Deployment) -> bool:
    return bool(deployment.ram_cache_gib and deployment.reuse == "prefix" and spelling(deployment, "ram_cache"))


def _nodes(deployment: Deployment, site: Site) -> Iterator[Flag]:
    """It works out from these which attention ranks each machine has."""
    if deployment.machines_per_replica > 1:
        yield "--nnodes", deployment.machines_per_replica, "--node-rank", site.node, "--master-addr", site.leader
        yield ("--headless",) if site.node else ()


def _hand_off(deployment: Deployment, site: Site) -> Iterator[Flag]:
    """--kv-offloading-size would put its connector in place of NIXL's, so the two are listed together."""
    if site.role == "replica":
        return
    role, link = "kv_producer" if site.role == "prefill" else "kv_consumer", site.kv_link(deployment)
    config = _connector("NixlConnector", role, **({"backends": ["LIBFABRIC"]} if link == "efa" else {}))
    if site.role == "prefill" and _offloads(deployment):
        ram = _connector("OffloadingConnector", "kv_both", cpu_bytes_to_use=int(deployment.ram_cache_gib * GIB))
        config = _connector("MultiConnector", role, connectors=[config, ram])
    yield "--kv-transfer-config", json.dumps(config, separators=(",", ":"))
    if link == "rack":
        yield ("--enable-cumem-allocator",)  # NVLink reaches no other memory on another machine


def _connector(name: str, role: str, **extra: object) -> dict[str, object]:
    return {"kv_connector": name, "kv_role": role} | ({"kv_connector_extra_config": extra} if extra else {})


def _variables(deployment: Deployment, site: Site) -> Iterator[tuple[str, str]]:
    if site.role == "replica":
        return
    yield "VLLM_NIXL_SIDE_CHANNEL_HOST", site.address
    yield "VLLM_NIXL_SIDE_CHANNEL_PORT", str(_SIDE_CHANNEL_PORT + site.first_gpu)
    if deployment.layer_counts.recurrent:
        yield "VLLM_SSM_CONV_STATE_LAYOUT", "DS"  # the only one that NIXL can move
    if site.kv_link(deployment) == "rack":
        yield "UCX_CUDA_IPC_ENABLE_MNNVL", "y"


def _speculation(deployment: Deployment) -> Iterator[Flag]:
    if speculation := deployment.speculation:
        drafter = {"model": name} if (name := drafter_source(deployment)) else {}
        config = {"method": _METHODS[speculation.method], **drafter, "num_speculative_tokens": speculation.tokens}
        yield "--speculative-config", json.dumps(config, separators=(",", ":"))


def _notes(started: Started) -> Iterator[Note]:
    deployment = started.deployment
    if started.settings.max_batched_tokens < (least := least_budget(deployment)):
        text = f"Images and video are turned off: with them, vLLM needs {setting('max_batched_tokens', least)} or more."
        yield Note("launch", text)
    for key, flag in _LATER_FLAGS.items():
        if getattr(deployment, key) and not spelling(deployment, flag):
            text = f"No flag for {setting(key)} is known in vLLM {deployment.engine_version}, so it is left out."
            yield Note("launch", text)
    if started.limits.pool.window_bytes_per_token and deployment.max_model_len and not started.problem:
        logged = started.memory.kv_pool_gib / started.needed_gib(1, deployment.max_model_len)
        text = (
            f"vLLM will log a maximum concurrency of about {logged:.3g}x, since it adds a step's tokens to each window"
        )
        yield Note("concurrency", f"{text}. Only the prompt being computed needs those.")
    if (draft := deployment.draft_model) and draft.max_context < context_of(started):
        yield Note("launch", f"vLLM may lower the context to the draft model's, {draft.max_context:,} tokens.")
    if 1 < deployment.ep < deployment.tp * deployment.attention_dp:
        text = f"vLLM spreads experts over all a replica's GPUs or none, so it has no flag for this {setting('ep')}."
        yield Note("launch", text)
    if deployment.spans_network and deployment.pp > 1 and deployment.attention_dp > 1:
        text = "vLLM keeps each attention rank's pipeline together, so its experts cross more machines than predicted."
        yield Note("slower", text)
