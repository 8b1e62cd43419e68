"""`sglang serve`."""

import math
from collections.abc import Iterator

from inferplan.answers.launch.checkpoint import loading, overrides_kv, parsers, source
from inferplan.answers.launch.command import Flag, Launch, fraction, joined, spelling, words_of
from inferplan.answers.launch.context import context_of
from inferplan.answers.launch.drafter import drafter_source
from inferplan.answers.launch.experts import all_to_all, buffer_of
from inferplan.answers.launch.site import Site
from inferplan.deployment import Deployment
from inferplan.physics import Started
from inferplan.physics.attention import states_per_sequence
from inferplan.units import GB, GIB

_ALGORITHMS = {"mtp": "EAGLE", "eagle3": "EAGLE3", "draft": "STANDALONE", "ngram": "NGRAM"}
_RENDEZVOUS_PORT = 20000
# By what the KV cache crosses. Mooncake over RDMA is the default.
_TRANSFER_BACKENDS = {"machine": "nixl", "tcp": "mooncake_tcp"}
_TRANSFER_VARIABLES = {
    "efa": {"MOONCAKE_PROTOCOL": "efa"},
    "rack": {"SGLANG_MOONCAKE_CUSTOM_MEM_POOL": "NVLINK", "MC_FORCE_MNNVL": "1"},
}


def launch(fleet: Started, site: Site) -> Launch:
    flags = [*_flags(fleet, site), *_nodes(site.replica_in(fleet).deployment, site), *_hand_off(fleet.deployment, site)]
    return Launch(words_of(flags), dict(_variables(fleet, site)))


def _flags(fleet: Started, site: Site) -> Iterator[Flag]:
    """Its tensor-parallel size and its batch limits are totals over the attention ranks."""
    started = site.replica_in(fleet)
    deployment, settings, ranks = started.deployment, started.settings, started.deployment.attention_dp
    yield spelling(deployment, "serve")
    yield "--model-path", source(deployment)
    yield from loading(deployment)
    if overrides_kv(deployment):
        yield "--kv-cache-dtype", "fp8_e4m3" if deployment.kv == "fp8" else "bfloat16"
    yield "--tp-size", deployment.tp * ranks
    if deployment.pp > 1:
        yield "--pp-size", deployment.pp
    if ranks > 1:
        yield *spelling(deployment, "attention_dp"), ranks
    if deployment.ep > 1:
        yield "--ep-size", deployment.ep
    if library := all_to_all(deployment, site.role):
        yield "--moe-a2a-backend", library
        if library == "deepep" and site.role != "replica":
            yield "--deepep-mode", "normal" if site.role == "prefill" else "low_latency"
    context = context_of(fleet)
    most = max(context, deployment.model.max_context)
    yield "--context-length", min(most, context + deployment.stack.engine.context_slack)
    yield from _pool(started, site)
    yield "--chunked-prefill-size", settings.max_batched_tokens * ranks
    yield "--mem-fraction-static", fraction(started)
    if deployment.async_scheduling is False:
        yield spelling(deployment, "overlap_off")
    if site.role == "decode" or not deployment.caches_prefixes:
        yield ("--disable-radix-cache",)
    elif deployment.ram_cache_gib and deployment.reuse == "prefix":
        each_gb = deployment.ram_cache_gib * GIB / GB / deployment.gpus_per_replica
        yield "--enable-hierarchical-cache", "--hicache-size", math.ceil(each_gb)
    yield from _speculation(deployment)
    yield from parsers(deployment)


def _nodes(deployment: Deployment, site: Site) -> Iterator[Flag]:
    if deployment.machines_per_replica > 1:
        yield "--nnodes", deployment.machines_per_replica, "--node-rank", site.node
        yield "--dist-init-addr", joined(site.leader, f":{_RENDEZVOUS_PORT}")


def _hand_off(deployment: Deployment, site: Site) -> Iterator[Flag]:
    if site.role == "replica":
        return
    yield "--disaggregation-mode", site.role
    if backend := _TRANSFER_BACKENDS.get(site.kv_link(deployment)):
        yield "--disaggregation-transfer-backend", backend
    if site.role == "prefill":
        yield "--disaggregation-bootstrap-port", site.bootstrap_port
    if site.role == "prefill" and deployment.prefill_attention_dp > 1:
        # By default it picks a rank by the request's id, and fails a request for which the router picked another.
        yield "--load-balance-method", "round_robin"


def _variables(fleet: Started, site: Site) -> Iterator[tuple[str, str]]:
    started = site.replica_in(fleet)
    deployment = started.deployment
    if site.role != "replica":
        yield from _TRANSFER_VARIABLES.get(site.kv_link(fleet.deployment), {}).items()
    elif deployment.speculation and deployment.pp > 1:
        yield "SGLANG_ENABLE_PP_SPEC", "1"
    if buffer := buffer_of(started, site.role):
        yield "SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK", str(buffer.tokens)
    elif all_to_all(deployment, site.role) == "mori":
        yield "SGLANG_MORI_NUM_MAX_DISPATCH_TOKENS_PER_RANK", str(started.settings.max_batched_tokens)


def _speculation(deployment: Deployment) -> Iterator[Flag]:
    """A breadth of 1 asks for a chain of drafted tokens. Left alone, it drafts a tree for Llama and for n-grams."""
    if (speculation := deployment.speculation) is None:
        return
    yield "--speculative-algorithm", _ALGORITHMS[speculation.method]
    if name := drafter_source(deployment):
        yield "--speculative-draft-model-path", name
    if speculation.method == "ngram":
        yield "--speculative-ngram-max-bfs-breadth", 1
    else:
        yield "--speculative-num-steps", speculation.tokens, "--speculative-eagle-topk", 1
    yield "--speculative-num-draft-tokens", speculation.tokens + 1


def _pool(started: Started, site: Site) -> Iterator[Flag]:
    """A limit on running requests also sets the largest CUDA graph, so one is given only if it was stated, or
    if speculation or DeepEP has lowered the default."""
    deployment, pool, split = started.deployment, started.limits.pool, started.split
    ranks = deployment.attention_dp
    buffer, most = buffer_of(started, site.role), split.sequences if split else started.settings.max_num_seqs
    if deployment.sequence_limit or buffer:
        yield "--max-running-requests", (min(most, buffer.sequences) if buffer else most) * ranks
    if split and pool.state_bytes:
        yield "--max-mamba-cache-size", split.sequences * states_per_sequence(deployment) * ranks
    if split and pool.window_bytes_per_token:
        yield "--swa-full-tokens-ratio", f"{split.window_tokens / max(1, split.full_tokens) or 1:.4g}"
    if deployment.kv_tokens is not None:
        yield "--max-total-tokens", split.full_tokens if split else deployment.kv_tokens // ranks
