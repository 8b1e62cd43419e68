"""One machine of a fleet as a Compose file. Its router reaches the replicas of every machine."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inferplan import units
from inferplan.answers.launch import Launch
from inferplan.answers.manifests import routers
from inferplan.answers.manifests.container import (
    CONFIGS,
    DRAFTERS,
    DRAIN_S,
    HEALTH_PATH,
    HUB_CACHE,
    MODELS,
    PORT,
    Container,
    container_of,
)
from inferplan.answers.manifests.manifest import Manifest, SharedCommand, literal, manifest
from inferplan.deployment import Deployment

Service = dict[str, Any]

_SECRET = "hf-token"
# Where a container sees all the machine's GPUs, the variable that gives it only its own, by backend.
_VISIBLE_DEVICES = {
    "rocm": "HIP_VISIBLE_DEVICES",
    "xpu": "ZE_AFFINITY_MASK",
    "sycl": "ZE_AFFINITY_MASK",
    "vulkan": "GGML_VK_VISIBLE_DEVICES",
    "gaudi": "HABANA_VISIBLE_DEVICES",
}
_DEVICES = {"rocm": ["/dev/kfd", "/dev/dri"], "xpu": ["/dev/dri"]}  # by stack
_SPLIT_GGUF = re.compile(r"-\d{5}-of-\d{5}\.gguf$", re.IGNORECASE)
# The API asks for no key, and a published port passes most firewalls.
_ON_ONE_MACHINE = "${ADDRESS:-127.0.0.1}"
_ON_SEVERAL = "${ADDRESS:?give this machine's private IP address}"


@dataclass(frozen=True)
class Spread:
    machines: int
    replicas_each: int


def compose(deployment: Deployment, launch: Launch) -> Manifest:
    container, spread = container_of(deployment, launch), _spread(deployment)
    command = SharedCommand(map(literal, container.arguments))
    places = range(spread.replicas_each)
    services = {f"replica-{at + 1}": _replica(deployment, container, command, at) for at in places}
    configs = {name: literal(text) for name, text in container.files.items()}
    if spread.machines > 1:
        for port, service in enumerate(services.values(), PORT + 1):
            service["ports"] = [f"{_ON_SEVERAL}:{port}:{PORT}"]
    if deployment.replicas > 1:
        router = _router(deployment, container, spread, list(services))
        services["router"] = _router_service(router, spread)
        configs |= {"router": router.config} if router.config else {}
    else:
        services["replica-1"]["ports"] = [f"{_ON_ONE_MACHINE}:{PORT}:{PORT}"]
    from_hub = container.download_gib > 0
    sections = {
        "name": container.name,
        "services": services,
        "configs": {name: {"content": text} for name, text in configs.items()},
        "secrets": {_SECRET: {"environment": "HF_TOKEN"}} if from_hub and container.image.reads_token_file else {},
        "volumes": {"weights": {}} if from_hub else {},
    }
    usage = [*_usage(deployment, container, spread), *container.notes]
    needs = [*container.needs, *_needs(deployment, container, spread)]
    return manifest(deployment, usage, needs, [{name: section for name, section in sections.items() if section}])


def _spread(deployment: Deployment) -> Spread:
    """Of bare cards, nothing says how many share a machine, so each replica gets its own."""
    machines = deployment.machines if deployment.hardware.count else deployment.replicas
    return Spread(machines, -(-deployment.replicas // machines))


def _usage(deployment: Deployment, container: Container, spread: Spread) -> Iterator[str]:
    if container.download_gib:
        yield "  export HF_TOKEN=...  # it may be empty, unless the model is gated"
    if spread.machines > 1:
        machines = "MACHINE_1=... MACHINE_2=..." + (f" ... MACHINE_{spread.machines}=..." * (spread.machines > 2))
        yield "  export ADDRESS=...  # this machine's private IP address"
        yield "  docker compose -f THIS_FILE up -d  # on each machine"
        yield f"  {machines} docker compose -f THIS_FILE up -d router  # on one, with each machine's ADDRESS"
    else:
        yield "  docker compose -f THIS_FILE up -d"
    yield ""
    where = "ADDRESS of the router's machine" if spread.machines > 1 else "127.0.0.1, or of ADDRESS if that is set"
    behind = f", behind a {deployment.router} router" if deployment.replicas > 1 else ""
    yield f"The API is on port {PORT} of {where}{behind}. It asks for no key."


def _needs(deployment: Deployment, container: Container, spread: Spread) -> Iterator[str]:
    if spread.machines > 1:
        total = spread.machines * spread.replicas_each
        more = f" That makes {total:,}, where {deployment.replicas:,} would do." if total > deployment.replicas else ""
        yield (
            f"The Compose file starts {units.plural(spread.replicas_each, 'replica')} on one machine. Run it on each "
            f"of the {spread.machines:,} machines, and its router on one of them.{more}"
        )
    for path in (container.checkpoint, container.drafter):
        if path and not path.is_absolute():
            yield f"Compose looks for {path.name} in the file's folder."


def _replica(deployment: Deployment, container: Container, command: SharedCommand, place: int) -> Service:
    count = deployment.gpus_per_replica
    gpus = [str(gpu) for gpu in range(place * count, (place + 1) * count)]
    service: Service = {
        "image": container.image.name,
        "entrypoint": list(container.program),
        "command": command,
        "environment": {name: literal(text) for name, text in container.environment.items()},
        **_gpu_access(deployment, gpus),
        "shm_size": f"{container.shm_gib}gb",
        "volumes": list(_volumes(container)),
        "configs": [{"source": name, "target": f"{CONFIGS}/{name}"} for name in container.files],
        "healthcheck": {
            "test": ["CMD", "curl", "-fs", f"http://127.0.0.1:{PORT}{HEALTH_PATH}"],
            "interval": "10s",
            "timeout": "10s",
            "start_period": f"{container.start_limit_s}s",
        },
        "stop_grace_period": f"{DRAIN_S}s",
        "restart": "unless-stopped",
    }
    if deployment.hardware.stack != "cuda" and deployment.backend in _VISIBLE_DEVICES:
        service["environment"][_VISIBLE_DEVICES[deployment.backend]] = ",".join(gpus)
    if container.download_gib and container.image.reads_token_file:
        service["secrets"] = [_SECRET]
        service["environment"]["HF_TOKEN_PATH"] = f"/run/secrets/{_SECRET}"
    elif container.download_gib:
        service["environment"]["HF_TOKEN"] = "${HF_TOKEN:-}"
    return {key: value for key, value in service.items() if value}


def _gpu_access(deployment: Deployment, gpus: Sequence[str]) -> Service:
    stack = deployment.hardware.stack
    if stack == "cuda":
        device = {"driver": "nvidia", "device_ids": gpus, "capabilities": ["gpu"]}
        return {"deploy": {"resources": {"reservations": {"devices": [device]}}}}
    return {"runtime": "habana"} if stack == "gaudi" else {"devices": _DEVICES.get(stack)}


def _volumes(container: Container) -> Iterator[Service]:
    if container.download_gib:
        yield {"type": "volume", "source": "weights", "target": HUB_CACHE}
    if container.checkpoint:
        yield _mount(container.checkpoint, MODELS)
    if container.drafter:
        yield _mount(container.drafter, DRAFTERS)


def _mount(checkpoint: Path, folder: str) -> Service:
    source, target = checkpoint, f"{folder}/{checkpoint.name}"
    if _SPLIT_GGUF.search(checkpoint.name):
        source, target = checkpoint.parent, folder
    path = str(source) if source.is_absolute() else f"./{source.as_posix()}"
    mount = {"type": "bind", "source": literal(path), "target": literal(target), "read_only": True}
    return mount | {"bind": {"create_host_path": False}}


def _router(deployment: Deployment, container: Container, spread: Spread, replicas: Sequence[str]) -> routers.Router:
    addresses = [f"{name}:{PORT}" for name in replicas]
    if spread.machines > 1:
        # Compose would ask for a required variable on the machines that do not run the router too.
        hosts = [f"${{MACHINE_{number}:-machine-{number}.invalid}}" for number in range(1, spread.machines + 1)]
        addresses = [f"{host}:{PORT + 1 + at}" for at in range(len(replicas)) for host in hosts]
    if routers.reads_prompts(deployment.router):
        return routers.smg(["--worker-urls", *(f"http://{each}" for each in addresses)], container.start_limit_s)
    servers = [f"server replica{number} {address}" for number, address in enumerate(addresses, 1)]
    return routers.haproxy(deployment.router, servers, follows_dns=spread.machines == 1)


def _router_service(router: routers.Router, spread: Spread) -> Service:
    service: Service = {"image": router.image}
    if spread.machines > 1:
        service["profiles"] = ["router"]
    if router.config:
        service["configs"] = [{"source": "router", "target": routers.HAPROXY_CONFIG}]
    else:
        service["command"] = list(router.arguments)
    address = _ON_SEVERAL if spread.machines > 1 else _ON_ONE_MACHINE
    return service | {"ports": [f"{address}:{PORT}:{PORT}"], "restart": "unless-stopped"}
