"""One machine of a fleet as a Compose file. Its router reaches the replicas of every machine.

Separate pools have to be on one machine, and a replica within one.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inferplan import units
from inferplan.answers.launch import FleetLaunch, launch_of
from inferplan.answers.launch.command import Expanded
from inferplan.answers.launch.fleet import fleet_notes, machines_in, port_of, router_of, seats_of
from inferplan.answers.launch.router import PORT, Server, needs_own_router, router_launch
from inferplan.answers.launch.site import LOOPBACK, VISIBLE_DEVICES, Site, is_one_server, pools_of
from inferplan.answers.manifests import routers
from inferplan.answers.manifests.container import (
    CONFIGS,
    DRAFTERS,
    DRAIN_S,
    EVERY_ADDRESS,
    HEALTH_PATH,
    HUB_CACHE,
    MODELS,
    Container,
    container_of,
)
from inferplan.answers.manifests.manifest import Manifest, SharedCommand, literal, manifest
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.physics import Started

Service = dict[str, Any]

_SECRET = "hf-token"
_DEVICES = {"rocm": ["/dev/kfd", "/dev/dri"], "xpu": ["/dev/dri"]}  # by stack
_SPLIT_GGUF = re.compile(r"-\d{5}-of-\d{5}\.gguf$", re.IGNORECASE)
# The API asks for no key, and a published port passes most firewalls.
_ON_ONE_MACHINE = "${ADDRESS:-127.0.0.1}"
_ON_SEVERAL = "${ADDRESS:?give this machine's private IP address}"


@dataclass(frozen=True)
class Spread:
    machines: int
    replicas_each: int


def compose(deployment: Deployment, launch: FleetLaunch) -> Manifest:
    if not is_one_server(deployment):
        return _pools(deployment, launch.started)
    container, spread = container_of(deployment, launch_of(launch.started)), _spread(deployment)
    command = SharedCommand(map(literal, container.arguments))
    starts = [at * container.gpus for at in range(spread.replicas_each)]
    services = {
        f"replica-{number}": _server(deployment, container, command, range(first, first + container.gpus))
        for number, first in enumerate(starts, 1)
    }
    configs = {name: literal(text) for name, text in container.files.items()}
    if spread.machines > 1:
        for port, service in enumerate(services.values(), PORT + 1):
            service["ports"] = [f"{_ON_SEVERAL}:{port}:{PORT}"]
    if deployment.replicas > 1 or needs_own_router(deployment):
        router = _router(deployment, container, spread, list(services))
        address = _ON_SEVERAL if spread.machines > 1 else _ON_ONE_MACHINE
        services["router"] = _router_service(router) | {"ports": [f"{address}:{PORT}:{PORT}"]}
        services["router"] |= {"profiles": ["router"]} if spread.machines > 1 else {}
        configs |= {"router": router.config} if router.config else {}
    else:
        services["replica-1"]["ports"] = [f"{_ON_ONE_MACHINE}:{PORT}:{PORT}"]
    return _file(deployment, [container], spread, services, configs)


def _pools(deployment: Deployment, started: Started) -> Manifest:
    """To pass the KV cache from GPU to GPU, the servers need to see each other's GPUs, processes and memory."""
    seated, pools = seats_of(deployment), pools_of(deployment)
    if machines_in(deployment, seated) > 1:
        why = "a replica spans machines" if deployment.prefill_pool is None else "these pools take several machines"
        raise InferplanError(f"Compose starts one machine, and {why}; use the Kubernetes file, or the launch commands")
    services, containers = {}, []
    for role, pool in pools.items():
        for number, seat in enumerate(seated[role], 1):
            site = Site(role, first_gpu=seat.first_gpu)
            container = container_of(pool, launch_of(started, site), LOOPBACK, port_of(site))
            gpus = range(seat.first_gpu, seat.first_gpu + container.gpus)
            service = _server(pool, container, list(map(literal, container.arguments)), gpus, port_of(site))
            if pool.hardware.stack == "cuda":
                service |= _gpu_access(pool, range(deployment.gpus))
                service.setdefault("environment", {})[VISIBLE_DEVICES["cuda"]] = ",".join(map(str, gpus))
            del service["shm_size"]
            services[f"{role}-{number}"] = service | {"network_mode": "host", "ipc": "host", "pid": "host"}
            containers.append(container)
    first = containers[0]
    router = routers.in_an_image(router_of(deployment, seated, Expanded(_ON_ONE_MACHINE), first.start_limit_s), first)
    services["router"] = _router_service(router) | {"network_mode": "host"}
    # TensorRT-LLM imports the GPU's driver, even to route.
    services["router"] |= _gpu_access(deployment, range(1)) if router.files else {}
    configs = {name: literal(text) for each in containers for name, text in each.files.items()}
    return _file(deployment, containers, Spread(1, len(containers)), services, configs | dict(router.files))


def _file(
    deployment: Deployment,
    containers: Sequence[Container],
    spread: Spread,
    services: Mapping[str, Service],
    configs: Mapping[str, str],
) -> Manifest:
    first = containers[0]
    from_hub = first.download_gib > 0
    sections = {
        "name": first.name,
        "services": services,
        "configs": {name: {"content": text} for name, text in configs.items()},
        "secrets": {_SECRET: {"environment": "HF_TOKEN"}} if from_hub and first.image.reads_token_file else {},
        "volumes": {"weights": {}} if from_hub else {},
    }
    usage = [*_usage(deployment, first, spread), *dict.fromkeys(note for each in containers for note in each.notes)]
    needs = dict.fromkeys([*(need for each in containers for need in each.needs), *_needs(deployment, first, spread)])
    return manifest(deployment, usage, list(needs), [{name: section for name, section in sections.items() if section}])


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
    behind = f", behind a {deployment.router} router" if deployment.replicas > 1 or needs_own_router(deployment) else ""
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
    if deployment.prefill_pool:
        yield "The servers share the machine's network, processes and memory, to pass the KV cache from GPU to GPU."
    yield from fleet_notes(deployment)


def _server(deployment: Deployment, container: Container, command: list[str], gpus: range, port: int = PORT) -> Service:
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
            "test": ["CMD", "curl", "-fs", f"http://{LOOPBACK}:{port}{HEALTH_PATH}"],
            "interval": "10s",
            "timeout": "10s",
            "start_period": f"{container.start_limit_s}s",
        },
        "stop_grace_period": f"{DRAIN_S}s",
        "restart": "unless-stopped",
    }
    if deployment.hardware.stack != "cuda" and deployment.backend in VISIBLE_DEVICES:
        service["environment"][VISIBLE_DEVICES[deployment.backend]] = ",".join(map(str, gpus))
    if container.download_gib and container.image.reads_token_file:
        service["secrets"] = [_SECRET]
        service["environment"]["HF_TOKEN_PATH"] = f"/run/secrets/{_SECRET}"
    elif container.download_gib:
        service["environment"]["HF_TOKEN"] = "${HF_TOKEN:-}"
    return {key: value for key, value in service.items() if value}


def _gpu_access(deployment: Deployment, gpus: range) -> Service:
    stack = deployment.hardware.stack
    if stack == "cuda":
        device = {"driver": "nvidia", "device_ids": list(map(str, gpus)), "capabilities": ["gpu"]}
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
    places = [(name, PORT) for name in replicas]
    if spread.machines > 1:
        # Compose would ask for a required variable on the machines that do not run the router too.
        hosts = [f"${{MACHINE_{number}:-machine-{number}.invalid}}" for number in range(1, spread.machines + 1)]
        places = [(host, PORT + 1 + at) for at in range(len(replicas)) for host in hosts]
    if needs_own_router(deployment):
        listed = [Server(host, port, Site().bootstrap_port) for host, port in places]
        launch = router_launch(deployment, EVERY_ADDRESS, {"replica": listed}, container.start_limit_s)
        return routers.in_an_image(launch, container)
    addresses = [f"{host}:{port}" for host, port in places]
    if routers.reads_prompts(deployment.router):
        return routers.smg(["--worker-urls", *(f"http://{each}" for each in addresses)], container.start_limit_s)
    servers = [f"server replica{number} {address}" for number, address in enumerate(addresses, 1)]
    return routers.haproxy(deployment.router, servers, follows_dns=spread.machines == 1)


def _router_service(router: routers.Router) -> Service:
    configs = [{"source": name, "target": f"{CONFIGS}/{name}"} for name in router.files]
    configs += [{"source": "router", "target": routers.HAPROXY_CONFIG}] if router.config else []
    service = {"image": router.image, "entrypoint": list(router.program), "command": list(router.arguments)}
    return {key: value for key, value in (service | {"configs": configs, "restart": "unless-stopped"}).items() if value}
