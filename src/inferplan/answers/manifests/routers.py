"""A real router for each rule that a plan can assume.

A Kubernetes service or a DNS name spreads connections and not requests, so neither gives any of them. HAProxy counts
requests, and passes them on unchanged. The routers that read prompts, or know the engine, are in launch/router.py.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from inferplan.answers.launch import Launch
from inferplan.answers.launch.command import words_of
from inferplan.answers.launch.router import CACHE_THRESHOLDS, PORT
from inferplan.answers.manifests.container import CONFIGS, EVERY_ADDRESS, HEALTH_PATH, Container

HAPROXY_IMAGE = "haproxy:3.2.26-alpine"
HAPROXY_CONFIG = "/usr/local/etc/haproxy/haproxy.cfg"
SMG_IMAGE = "ghcr.io/smg-project/smg:1.13.0"
VLLM_ROUTER_IMAGE = "vllm/vllm-router:v0.1.17"

_BALANCE = {"round-robin": "roundrobin", "least-loaded": "leastconn", "random": "random(1)"}
_CHECK_EVERY_S = 5


@dataclass(frozen=True)
class Router:
    image: str
    arguments: tuple[str, ...] = ()  # after the image's own entry point
    config: str | None = None  # to be mounted at HAPROXY_CONFIG
    program: tuple[str, ...] = ()  # in place of the entry point
    files: Mapping[str, str] = field(default_factory=dict)  # in CONFIGS


def reads_prompts(rule: str) -> bool:
    return rule not in _BALANCE


def haproxy(rule: str, servers: Sequence[str], *, follows_dns: bool) -> Router:
    """`servers` are lines of its configuration. With `follows_dns`, their names may resolve late, and change."""
    resolvers = ["resolvers dns", "  parse-resolv-conf", "  accepted_payload_size 8192"] if follows_dns else []
    lines = [
        "global",
        "  maxconn 32768",
        "defaults",
        "  mode http",
        # An engine closes idle connections within seconds, which would fail the request that reused one.
        "  option http-server-close",
        "  option redispatch",
        "  timeout connect 5s",
        "  timeout check 10s",
        "  timeout client 1h",
        "  timeout server 1h",
        *resolvers,
        "listen api",
        f"  bind :{PORT}",
        f"  balance {_BALANCE[rule]}",
        f"  option httpchk GET {HEALTH_PATH}",
        f"  default-server check inter {_CHECK_EVERY_S}s" + (" resolvers dns init-addr none" if follows_dns else ""),
        *(f"  {server}" for server in servers),
    ]
    return Router(HAPROXY_IMAGE, config="".join(f"{line}\n" for line in lines))


def smg(finding: Sequence[str], start_limit_s: int) -> Router:
    """`finding` are the flags by which it finds the replicas."""
    flags = [
        ("--host", EVERY_ADDRESS, "--port", PORT, "--policy", "cache_aware", *CACHE_THRESHOLDS),
        ("--worker-startup-timeout-secs", start_limit_s, "--worker-startup-check-interval", _CHECK_EVERY_S),
        ("--health-check-interval-secs", _CHECK_EVERY_S, *finding),
    ]
    return Router(SMG_IMAGE, words_of(flags))


def in_an_image(launch: Launch, engine: Container) -> Router:
    """A router's command. TensorRT-LLM's is part of the engine."""
    program, *arguments = launch.words
    if program == "smg":
        return Router(SMG_IMAGE, tuple(arguments[1:]))
    if program == "vllm-router":
        return Router(VLLM_ROUTER_IMAGE, tuple(arguments), program=(program,))
    inside = tuple(f"{CONFIGS}/{word}" if word in launch.files else word for word in arguments)
    return Router(engine.image.name, inside, program=engine.program, files=launch.files)
