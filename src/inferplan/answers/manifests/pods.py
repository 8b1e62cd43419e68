"""One server as a Kubernetes pod."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from inferplan.answers.launch.command import Expanded
from inferplan.answers.launch.router import PORT
from inferplan.answers.manifests.container import CONFIGS, DRAFTERS, DRAIN_S, HEALTH_PATH, HUB_CACHE, MODELS, Container
from inferplan.answers.manifests.manifest import literal
from inferplan.hardware import Hardware

Object = dict[str, Any]

POD_IP = "POD_IP"
# By GPU stack, as each maker's device plugin names them.
_GPU_RESOURCES = {
    "cuda": "nvidia.com/gpu",
    "rocm": "amd.com/gpu",
    "xpu": "gpu.intel.com/xe",
    "gaudi": "habana.ai/gaudi",
}
_LABELS_ITS_NODES = ("aws", "gcp", "azure", "oci")  # with the catalog's name of the instance
SECRET = "hf-token"
_PROBE_EVERY_S = 10
_UNLISTING_S = 15  # for the router to learn that a replica is going


def pod_of(hardware: Hardware, container: Container, fabric: Mapping[str, int], *, serves: bool = True) -> Object:
    """`fabric` are the network's resources. A replica's other machines serve no API, and so have no probes."""
    volumes = list(_volumes(container))
    engine = _engine(container) | {"resources": _resources(hardware, container, fabric)}
    engine |= _serving(container) if serves else {}
    # RDMA pins memory.
    engine |= {"securityContext": {"capabilities": {"add": ["IPC_LOCK"]}}} if fabric else {}
    return {
        # A service named vllm would set VLLM_PORT, which vLLM reads.
        "enableServiceLinks": False,
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": _UNLISTING_S + DRAIN_S,
        **placement(hardware),
        "containers": [engine | {"volumeMounts": [mount for mount, _ in volumes]}],
        "volumes": [{"name": mount["name"], **volume} for mount, volume in volumes],
    }


def _word(word: str) -> str:
    return word.spelt("$({})") if isinstance(word, Expanded) else literal(word)


def _engine(container: Container) -> Object:
    variables: list[Object] = [{"name": name, "value": _word(text)} for name, text in container.environment.items()]
    words = list(map(_word, container.arguments))
    if any(f"$({POD_IP})" in word for word in (*words, *(each["value"] for each in variables))):
        variables.insert(0, {"name": POD_IP, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}})
    if container.download_gib:
        secret = {"name": SECRET, "key": "token", "optional": True}
        variables.append({"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": secret}})
    engine = {"name": "engine", "image": container.image.name, "command": list(container.program), "args": words}
    return engine | ({"env": variables} if variables else {})


def _serving(container: Container) -> Object:
    return {
        "ports": [{"containerPort": PORT}],
        "startupProbe": _probe(failures=math.ceil(container.start_limit_s / _PROBE_EVERY_S)),
        "readinessProbe": _probe(failures=3),
        "livenessProbe": _probe(failures=12),
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(_UNLISTING_S)]}}},
    }


def _resources(hardware: Hardware, container: Container, fabric: Mapping[str, int]) -> Object:
    """Cores and RAM are floors with no ceiling, low enough to leave the node its own share."""
    gpus = container.gpus
    limits = {_GPU_RESOURCES[hardware.stack]: gpus} if hardware.stack in _GPU_RESOURCES else {}
    limits |= fabric
    requests: Object = {**limits, "cpu": gpus}
    if hardware.host_ram_gib and hardware.count:
        requests["memory"] = f"{math.ceil(hardware.host_ram_gib * gpus / hardware.count / 2)}Gi"
    if container.download_gib:
        requests["ephemeral-storage"] = f"{math.ceil(container.download_gib)}Gi"
    return {"requests": requests, **({"limits": limits} if limits else {})}


def _probe(failures: int) -> Object:
    """SGLang's check generates a token, which can take seconds under load."""
    timing = {"periodSeconds": _PROBE_EVERY_S, "timeoutSeconds": _PROBE_EVERY_S, "failureThreshold": failures}
    return {"httpGet": {"path": HEALTH_PATH, "port": PORT}, **timing}


def _volumes(container: Container) -> Iterator[tuple[Object, Object]]:
    """Each mount, with the source of its volume."""
    shm = {"medium": "Memory", "sizeLimit": f"{container.shm_gib}Gi"}
    yield {"name": "shm", "mountPath": "/dev/shm"}, {"emptyDir": shm}
    if container.checkpoint:
        claim = {"claimName": f"{container.name}-weights", "readOnly": True}
        yield {"name": "weights", "mountPath": MODELS}, {"persistentVolumeClaim": claim}
    else:
        yield {"name": "weights", "mountPath": HUB_CACHE}, {"emptyDir": {}}
    if container.drafter:
        claim = {"claimName": f"{container.name}-drafter", "readOnly": True}
        yield {"name": "drafter", "mountPath": DRAFTERS}, {"persistentVolumeClaim": claim}
    elif container.checkpoint and container.download_gib:
        yield {"name": "drafter", "mountPath": HUB_CACHE}, {"emptyDir": {}}
    if container.files:
        yield {"name": "config", "mountPath": CONFIGS}, {"configMap": {"name": container.name}}


def placement(hardware: Hardware) -> Object:
    placement: Object = {"nodeSelector": selector} if (selector := node_selector(hardware)) else {}
    if resource := _GPU_RESOURCES.get(hardware.stack):
        placement["tolerations"] = [{"key": resource, "operator": "Exists", "effect": "NoSchedule"}]
    return placement


def node_selector(hardware: Hardware) -> dict[str, str]:
    instance = hardware.instance
    # A name such as n1-standard-8+1xt4 is a machine with a card attached, which the label does not tell.
    if instance is None or instance.provider not in _LABELS_ITS_NODES or "+" in instance.name:
        return {}
    return {"node.kubernetes.io/instance-type": instance.name}
