"""The router's command, for the fleets that a plain HTTP proxy cannot serve.

SMG keeps a tree of the prompts that it sent to each replica. Given only addresses, SMG 1.13 neither asks vLLM to hand a
KV cache over nor names its attention ranks, so vllm-router does those. TensorRT-LLM's pools have a router of their own.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from inferplan.answers.launch.command import Expanded, Flag, Launch, joined, words_of
from inferplan.answers.launch.site import Role, pools_of
from inferplan.deployment import Deployment
from inferplan.notes import Note

PORT = 8000
# Near the simulated router's.
CACHE_THRESHOLDS: Flag = ("--cache-threshold", 0.1, "--balance-abs-threshold", 4, "--balance-rel-threshold", 1.5)

_POLICIES = {"round-robin": "round_robin", "random": "random", "least-loaded": "least_load"}
_TRTLLM_POLICIES = {"least-loaded": "load_balancing", "cache-aware": "kv_cache_aware"}
_TRTLLM_CONFIG = "trtllm-router.yaml"
_ANSWER_LIMIT_S = 1800  # as the other two routers have it


class Server(NamedTuple):
    host: str
    port: int
    bootstrap_port: int


def program_of(deployment: Deployment) -> str:
    if deployment.engine == "trtllm" and deployment.prefill_pool:
        return "trtllm-serve"
    return "vllm-router" if deployment.engine == "vllm" and needs_own_router(deployment) else "smg"


def needs_own_router(deployment: Deployment) -> bool:
    """Whether the router has to know the engine."""
    return deployment.prefill_pool is not None or picks_ranks(deployment)


def picks_ranks(deployment: Deployment) -> bool:
    """vllm-router takes one number of ranks for both pools."""
    alike = len({pool.attention_dp for pool in pools_of(deployment).values()}) == 1
    return _wants_ranks(deployment) and (deployment.engine == "sglang" or (deployment.engine == "vllm" and alike))


def router_launch(
    deployment: Deployment, host: str, servers: Mapping[Role, Sequence[Server]], start_limit_s: int | None = None
) -> Launch:
    if (program := program_of(deployment)) == "trtllm-serve":
        return _trtllm(deployment, host, servers, start_limit_s)
    flags = [
        ("smg", "launch") if program == "smg" else (program,),
        ("--host", host, "--port", PORT),
        *(_smg_policy(deployment) if program == "smg" else _vllm_policy(deployment)),
        ("--worker-startup-timeout-secs", start_limit_s) if start_limit_s else (),
        *_listed(deployment, servers),
    ]
    return Launch(words_of(flags))


def router_notes(deployment: Deployment) -> Iterator[Note]:
    title = deployment.stack.engine.title
    if _wants_ranks(deployment) and not picks_ranks(deployment):
        text = f"The router cannot pick among these attention ranks of {title}, so expect fewer cache hits."
        yield Note("slower", text)
    if program_of(deployment) == "vllm-router" and _weighs_servers(deployment):
        text = "With this policy vllm-router has every server tokenize each chat, which is not simulated"
        yield Note("launch", f"{text}. If their CPUs fall behind, use `--policy round_robin`.")
    if deployment.router == "random" and program_of(deployment) == "trtllm-serve":
        yield Note("launch", f"{title}'s router has no random rule, so it takes the replicas in turn.")


def rank_flags(deployment: Deployment) -> Flag:
    if deployment.engine == "sglang":
        return ("--dp-aware",)
    return "--intra-node-data-parallel-size", deployment.attention_dp


def _wants_ranks(deployment: Deployment) -> bool:
    ranks = (deployment.prefill_pool or deployment).attention_dp
    return deployment.router == "cache-aware" and deployment.caches_prefixes and ranks > 1


def _weighs_servers(deployment: Deployment) -> bool:
    has_choice = picks_ranks(deployment) or any(pool.replicas > 1 for pool in pools_of(deployment).values())
    return has_choice and deployment.router in ("least-loaded", "cache-aware")


def _smg_policy(deployment: Deployment) -> Iterator[Flag]:
    if deployment.router in _POLICIES:
        yield "--policy", _POLICIES[deployment.router]
        return
    yield "--policy", "cache_aware", *CACHE_THRESHOLDS
    if deployment.prefill_pool:
        yield "--decode-policy", _POLICIES["least-loaded"]
    if picks_ranks(deployment):
        yield rank_flags(deployment)


def _vllm_policy(deployment: Deployment) -> Iterator[Flag]:
    """Only its cache-aware rule counts requests. With no room for imbalance, that takes the shortest queue."""
    if not _weighs_servers(deployment):
        yield "--policy", "random" if deployment.router == "random" else "round_robin"
    elif deployment.router == "least-loaded":
        yield "--policy", "cache_aware", "--balance-abs-threshold", 0, "--balance-rel-threshold", 1
    else:
        yield "--policy", "cache_aware", *CACHE_THRESHOLDS
    if picks_ranks(deployment):
        yield rank_flags(deployment)


def _listed(deployment: Deployment, servers: Mapping[Role, Sequence[Server]]) -> Iterator[Flag]:
    if deployment.prefill_pool is None:
        yield "--worker-urls", *map(_url, servers["replica"])
        return
    is_vllm = deployment.engine == "vllm"
    yield ("--vllm-pd-disaggregation" if is_vllm else "--pd-disaggregation",)
    for server in servers["prefill"]:
        yield "--prefill", _url(server), *(() if is_vllm else (server.bootstrap_port,))
    for server in servers["decode"]:
        yield "--decode", _url(server)


def _url(server: Server) -> str:
    return joined("http://", server.host, f":{server.port}")


def _trtllm(
    deployment: Deployment, host: str, servers: Mapping[Role, Sequence[Server]], start_limit_s: int | None
) -> Launch:
    def pool(role: Role, rule: str) -> dict[str, object]:
        urls = [f"{each.host}:{each.port}" for each in servers[role]]
        return {"num_instances": len(urls), "urls": urls, "router": {"type": _TRTLLM_POLICIES.get(rule, "round_robin")}}

    config = {
        "hostname": host,
        "port": PORT,
        "context_servers": pool("prefill", deployment.router),
        "generation_servers": pool("decode", deployment.router.replace("cache-aware", "least-loaded")),
    }
    flags = [
        ("trtllm-serve", "disaggregated", "--config_file", _TRTLLM_CONFIG, "--request_timeout", _ANSWER_LIMIT_S),
        ("--server_start_timeout", start_limit_s) if start_limit_s else (),
    ]
    return Launch(words_of(flags), files={_TRTLLM_CONFIG: Expanded(json.dumps(config))})
