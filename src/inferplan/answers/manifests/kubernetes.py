"""A fleet as Kubernetes objects: the replicas, a router if there are several, and a service in front."""

import math
from collections.abc import Iterator, Mapping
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
from inferplan.answers.manifests.manifest import Manifest, literal, manifest
from inferplan.deployment import Deployment
from inferplan.hardware import Hardware

Object = dict[str, Any]

# By GPU stack, as each maker's device plugin names them.
_GPU_RESOURCES = {
    "cuda": "nvidia.com/gpu",
    "rocm": "amd.com/gpu",
    "xpu": "gpu.intel.com/xe",
    "gaudi": "habana.ai/gaudi",
}
_LABELS_ITS_NODES = ("aws", "gcp", "azure", "oci")  # with the catalog's name of the instance
_SECRET = "hf-token"
_PROBE_EVERY_S = 10
_UNLISTING_S = 15  # for the router to learn that a replica is going
_SCHEDULING_S = 1200  # for a new node and the pull of the image
_MOST_IN_A_DNS_ANSWER = 400  # addresses of 16 bytes each, in the 8,192 that HAProxy accepts
_RBAC = "rbac.authorization.k8s.io"


def kubernetes(deployment: Deployment, launch: Launch) -> Manifest:
    container = container_of(deployment, launch)
    name, is_fleet = container.name, deployment.replicas > 1
    objects = [_object("ConfigMap", name, data=dict(container.files))] if container.files else []
    objects.append(_replicas(deployment, container))
    if is_fleet:
        objects += _router(deployment, container)
    objects.append(_service(name, _labels(name, "router" if is_fleet else "replica")))
    usage = [*_usage(deployment, container), *container.notes]
    return manifest(deployment, usage, [*container.needs, *_needs(deployment, container)], objects)


def _usage(deployment: Deployment, container: Container) -> Iterator[str]:
    if container.download_gib:
        yield f'  kubectl create secret generic {_SECRET} --from-literal=token="$HF_TOKEN"  # for a gated model'
    yield "  kubectl apply -f THIS_FILE"
    yield ""
    behind = f", behind a {deployment.router} router" if deployment.replicas > 1 else ""
    yield f"The API is at http://{container.name}:{PORT}/v1 in the cluster{behind}. It asks for no key."
    if container.download_gib:
        yield (
            f"Each replica downloads {units.figure(container.download_gib)} GiB to its node's disk as it starts. "
            f"To download once, make the volume `{'drafter' if container.checkpoint else 'weights'}` a claim."
        )


def _needs(deployment: Deployment, container: Container) -> Iterator[str]:
    for volume, path in (("weights", container.checkpoint), ("drafter", container.drafter)):
        if path:
            claim = f"{container.name}-{volume}"
            yield f"Create a volume claim named {claim} that holds {path.name}, for every replica to read."
    if not _node_selector(deployment.hardware):
        yield f"If the cluster has other kinds of node, add a nodeSelector for those with {deployment.hardware.title}."
    if deployment.replicas > _MOST_IN_A_DNS_ANSWER and not routers.reads_prompts(deployment.router):
        yield f"The router finds replicas by DNS, which lists about {_MOST_IN_A_DNS_ANSWER}: split this fleet."


def _replicas(deployment: Deployment, container: Container) -> Object:
    volumes = list(_volumes(container))
    pod: Object = {
        # A service named vllm would set VLLM_PORT, which vLLM reads.
        "enableServiceLinks": False,
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": _UNLISTING_S + DRAIN_S,
        **_placement(deployment.hardware),
        "containers": [_engine(deployment, container) | {"volumeMounts": [mount for mount, _ in volumes]}],
        "volumes": [{"name": mount["name"], **volume} for mount, volume in volumes],
    }
    return _deployment(
        container.name,
        _labels(container.name, "replica"),
        pod,
        replicas=deployment.replicas,
        # The plan has no GPU to spare for an extra pod.
        strategy={"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
        progressDeadlineSeconds=_SCHEDULING_S + container.start_limit_s,
    )


def _engine(deployment: Deployment, container: Container) -> Object:
    variables: list[Object] = [{"name": name, "value": literal(text)} for name, text in container.environment.items()]
    if container.download_gib:
        secret = {"name": _SECRET, "key": "token", "optional": True}
        variables.append({"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": secret}})
    return {
        "name": "engine",
        "image": container.image.name,
        "command": list(container.program),
        "args": list(map(literal, container.arguments)),
        **({"env": variables} if variables else {}),
        "ports": [{"containerPort": PORT}],
        "resources": _resources(deployment, container),
        "startupProbe": _probe(failures=math.ceil(container.start_limit_s / _PROBE_EVERY_S)),
        "readinessProbe": _probe(failures=3),
        "livenessProbe": _probe(failures=12),
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(_UNLISTING_S)]}}},
    }


def _resources(deployment: Deployment, container: Container) -> Object:
    """Cores and RAM are floors with no ceiling, low enough to leave the node its own share."""
    hardware, gpus = deployment.hardware, deployment.gpus_per_replica
    limits = {_GPU_RESOURCES[hardware.stack]: gpus} if hardware.stack in _GPU_RESOURCES else {}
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


def _placement(hardware: Hardware) -> Object:
    placement: Object = {"nodeSelector": selector} if (selector := _node_selector(hardware)) else {}
    if resource := _GPU_RESOURCES.get(hardware.stack):
        placement["tolerations"] = [{"key": resource, "operator": "Exists", "effect": "NoSchedule"}]
    return placement


def _node_selector(hardware: Hardware) -> dict[str, str]:
    instance = hardware.instance
    # A name such as n1-standard-8+1xt4 is a machine with a card attached, which the label does not tell.
    if instance is None or instance.provider not in _LABELS_ITS_NODES or "+" in instance.name:
        return {}
    return {"node.kubernetes.io/instance-type": instance.name}


def _router(deployment: Deployment, container: Container) -> Iterator[Object]:
    """One pod, since two would each see only their own requests."""
    name, replicas = f"{container.name}-router", _labels(container.name, "replica")
    variables: list[Object] = [{"name": "NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}]
    if routers.reads_prompts(deployment.router):
        finding = ["--service-discovery", "--service-discovery-namespace", "$(NAMESPACE)"]
        finding += ["--service-discovery-port", str(PORT), "--selector", *map("=".join, replicas.items())]
        router = routers.smg(finding, container.start_limit_s)
        yield from _leave_to_watch_pods(name)
        pod: Object = {"serviceAccountName": name}
        own: Object = {"args": list(router.arguments)}
    else:
        # HAProxy tries no search domain. It has twice the slots, so that the fleet can be scaled by hand.
        host = f"{container.name}-replicas.${{NAMESPACE}}.svc.cluster.local"
        servers = [f'server-template replica {2 * deployment.replicas} "{host}:{PORT}"']
        router = routers.haproxy(deployment.router, servers, follows_dns=True)
        yield _service(f"{container.name}-replicas", replicas, clusterIP="None")
        yield _object("ConfigMap", name, data={"haproxy.cfg": router.config})
        pod = {"automountServiceAccountToken": False, "volumes": [{"name": "config", "configMap": {"name": name}}]}
        own = {"volumeMounts": [{"name": "config", "mountPath": routers.HAPROXY_CONFIG, "subPath": "haproxy.cfg"}]}
        # A new configuration has to change the pod, or the running router would keep the old one.
        variables.append({"name": "PLANNED", "value": f"{deployment.router}, {deployment.replicas} replicas"})
    process = {
        "name": "router",
        "image": router.image,
        **own,
        "env": variables,
        "ports": [{"containerPort": PORT}],
        "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}},
        "readinessProbe": {"tcpSocket": {"port": PORT}},
    }
    # Where the cluster has only GPU nodes, it runs beside the replicas.
    tolerant = {key: value for key, value in _placement(deployment.hardware).items() if key == "tolerations"}
    pod |= {"terminationGracePeriodSeconds": DRAIN_S, **tolerant, "containers": [process]}
    yield _deployment(name, _labels(container.name, "router"), pod, replicas=1)


def _leave_to_watch_pods(name: str) -> Iterator[Object]:
    yield _object("ServiceAccount", name)
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}
    yield _object("Role", name, f"{_RBAC}/v1", rules=[rule])
    role, account = {"apiGroup": _RBAC, "kind": "Role", "name": name}, {"kind": "ServiceAccount", "name": name}
    yield _object("RoleBinding", name, f"{_RBAC}/v1", roleRef=role, subjects=[account])


def _labels(name: str, component: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": name, "app.kubernetes.io/component": component}


def _service(name: str, selector: Mapping[str, str], **spec: Any) -> Object:
    return _object("Service", name, spec={**spec, "selector": selector, "ports": [{"name": "http", "port": PORT}]})


def _deployment(name: str, labels: Mapping[str, str], pod: Object, **spec: Any) -> Object:
    spec |= {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    return _object("Deployment", name, "apps/v1", spec=spec)


def _object(kind: str, name: str, version: str = "v1", **fields: Any) -> Object:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}
