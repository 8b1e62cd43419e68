"""A fleet as Kubernetes objects: a workload for each pool, any router, and a service in front."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from inferplan import units
from inferplan.answers.launch import FleetLaunch, launch_of
from inferplan.answers.launch.command import variable
from inferplan.answers.launch.fleet import fleet_notes, network_notes
from inferplan.answers.launch.router import PORT, Server, needs_own_router, router_launch
from inferplan.answers.launch.site import Role, Site, pools_of
from inferplan.answers.manifests import fabric, keda, routers
from inferplan.answers.manifests.container import CONFIGS, DRAIN_S, EVERY_ADDRESS, Container, container_of
from inferplan.answers.manifests.manifest import Manifest, manifest
from inferplan.answers.manifests.pods import POD_IP, SECRET, Object, node_selector, placement, pod_of
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.physics import Started
from inferplan.simulator.autoscaler import Autoscaler

_LWS = "leaderworkerset.x-k8s.io/v1"
_SCHEDULING_S = 1200  # for a new node and the pull of the image
_MOST_IN_A_DNS_ANSWER = 400  # addresses of 16 bytes each, in the 8,192 that HAProxy accepts
_RBAC = "rbac.authorization.k8s.io"


def kubernetes(deployment: Deployment, launch: FleetLaunch, autoscaler: Autoscaler | None = None) -> Manifest:
    pools = pools_of(deployment)
    if deployment.engine == "trtllm" and any(pool.machines_per_replica > 1 for pool in pools.values()):
        raise InferplanError(
            "TensorRT-LLM joins a replica's machines by MPI, which a Kubernetes file from here does not set up; "
            "run the launch commands"
        )
    leaders = {role: _container(launch.started, _site(role)) for role in pools}
    first, files = (
        next(iter(leaders.values())),
        {name: text for each in leaders.values() for name, text in each.files.items()},
    )
    objects = [_object("ConfigMap", first.name, data=files)] if files else []
    for role, leader in leaders.items():
        if autoscaler and deployment.engine in keda.METRICS_FLAGS:
            counted = replace(leader, arguments=(*leader.arguments, *keda.METRICS_FLAGS[deployment.engine]))
            (workload,) = _workload(deployment, launch.started, role, counted)
            objects += [workload, keda.scaled_object(workload, deployment.engine, autoscaler)]
        else:
            objects += _workload(deployment, launch.started, role, leader)
    if needs_own_router(deployment):
        objects += _own_router(deployment, first)
    elif deployment.replicas > 1:
        objects += _router(deployment, first)
    objects.append(_service(first.name, _labels(first.name, "router" if _has_router(deployment) else "replica")))
    usage = [*_usage(deployment, first), *dict.fromkeys(note for each in leaders.values() for note in each.notes)]
    needs = [*(need for each in leaders.values() for need in each.needs), *_needs(deployment, first)]
    needs += keda.needs_of(deployment.engine, autoscaler) if autoscaler else ()
    return manifest(deployment, usage, list(dict.fromkeys(needs)), objects)


def _has_router(deployment: Deployment) -> bool:
    return deployment.replicas > 1 or needs_own_router(deployment)


def _site(role: Role) -> Site:
    """LeaderWorkerSet sets the variables that start with LWS."""
    return Site(role, address=variable(POD_IP), leader=variable("LWS_LEADER_ADDRESS"), isolated=True)


def _container(started: Started, site: Site) -> Container:
    return container_of(site.replica_in(started).deployment, launch_of(started, site))


def _usage(deployment: Deployment, container: Container) -> Iterator[str]:
    if container.download_gib:
        yield f'  kubectl create secret generic {SECRET} --from-literal=token="$HF_TOKEN"  # for a gated model'
    yield "  kubectl apply -f THIS_FILE"
    yield ""
    behind = f", behind a {deployment.router} router" if _has_router(deployment) else ""
    yield f"The API is at http://{container.name}:{PORT}/v1 in the cluster{behind}. It asks for no key."
    if container.download_gib:
        yield (
            f"Each pod downloads {units.figure(container.download_gib)} GiB to its node's disk as it starts. "
            f"To download once, make the volume `{'drafter' if container.checkpoint else 'weights'}` a claim."
        )


def _needs(deployment: Deployment, container: Container) -> Iterator[str]:
    for volume, path in (("weights", container.checkpoint), ("drafter", container.drafter)):
        if path:
            claim = f"{container.name}-{volume}"
            yield f"Create a volume claim named {claim} that holds {path.name}, for every replica to read."
    pools = pools_of(deployment).values()
    for hardware in (pool.hardware for pool in pools if not node_selector(pool.hardware)):
        yield f"If the cluster has other kinds of node, add a nodeSelector for those with {hardware.title}."
    by_dns = not (routers.reads_prompts(deployment.router) or needs_own_router(deployment))
    if by_dns and deployment.replicas > _MOST_IN_A_DNS_ANSWER:
        yield f"The router finds replicas by DNS, which lists about {_MOST_IN_A_DNS_ANSWER}: split this fleet."
    if any(pool.machines_per_replica > 1 for pool in pools):
        yield "Install LeaderWorkerSet 0.7 or later first, from github.com/kubernetes-sigs/lws."
    if len({min(pool.gpus_per_replica, pool.topology.gpus_per_machine) for pool in pools}) > 1:
        yield "The pools' pods differ in size: have the scheduler pack nodes, or small ones may keep large ones out."
    yield from fabric.needs_of(deployment)
    yield from network_notes(deployment, _site("decode"))
    yield from fleet_notes(deployment)


def _workload(deployment: Deployment, started: Started, role: Role, leader: Container) -> Iterator[Object]:
    """A router that knows the engine is given each replica's name, so those have to last."""
    pool, name, labels = pools_of(deployment)[role], f"{leader.name}-{role}", _labels(leader.name, role)
    network = fabric.resources_of(deployment, pool)
    pod = pod_of(pool.hardware, leader, network)
    if pool.machines_per_replica > 1:
        worker = _container(started, replace(_site(role), node=variable("LWS_WORKER_INDEX")))
        others = _template(_labels(leader.name, f"{role}-worker"), pod_of(pool.hardware, worker, network, serves=False))
        group = {"size": pool.machines_per_replica, "restartPolicy": "RecreateGroupOnPodRestart"}
        group |= {"leaderTemplate": _template(labels, pod), "workerTemplate": others}
        # It makes a headless service of its own name.
        yield _object("LeaderWorkerSet", name, _LWS, spec={"replicas": pool.replicas, "leaderWorkerTemplate": group})
    elif needs_own_router(deployment):
        spec = {"replicas": pool.replicas, "serviceName": name, "podManagementPolicy": "Parallel"}
        spec |= {"selector": {"matchLabels": labels}, "template": _template(labels, pod)}
        yield _object("StatefulSet", name, "apps/v1", spec=spec)
        yield _service(name, labels, clusterIP="None", publishNotReadyAddresses=True)
    else:
        yield _deployment(
            leader.name,
            labels,
            pod,
            replicas=pool.replicas,
            # The plan has no GPU to spare for an extra pod.
            strategy={"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
            progressDeadlineSeconds=_SCHEDULING_S + leader.start_limit_s,
        )


def _own_router(deployment: Deployment, engine: Container) -> Iterator[Object]:
    def servers(name: str, count: int) -> list[Server]:
        return [Server(f"{name}-{at}.{name}", PORT, Site().bootstrap_port) for at in range(count)]

    listed = {role: servers(f"{engine.name}-{role}", pool.replicas) for role, pool in pools_of(deployment).items()}
    launch = router_launch(deployment, EVERY_ADDRESS, listed, _SCHEDULING_S + engine.start_limit_s)
    router, name = routers.in_an_image(launch, engine), f"{engine.name}-router"
    pod: Object = {"automountServiceAccountToken": False, "enableServiceLinks": False}
    own: Object = ({"command": list(router.program)} if router.program else {}) | {"args": list(router.arguments)}
    if router.files:
        yield _object("ConfigMap", name, data={path: str(text) for path, text in router.files.items()})
        # TensorRT-LLM imports the GPU's driver, even to route.
        pod |= placement(deployment.hardware) | {"volumes": [{"name": "config", "configMap": {"name": name}}]}
        own["volumeMounts"] = [{"name": "config", "mountPath": CONFIGS}]
        own["env"] = [_planned(deployment)]
    yield _router_deployment(deployment, engine.name, router.image, pod, own)


def _router(deployment: Deployment, container: Container) -> Iterator[Object]:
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
        variables.append(_planned(deployment))
    yield _router_deployment(deployment, container.name, router.image, pod, own | {"env": variables})


def _planned(deployment: Deployment) -> Object:
    """A new configuration has to change the pod, or the running router would keep the old one."""
    counts = " and ".join(str(pool.replicas) for pool in pools_of(deployment).values())
    return {"name": "PLANNED", "value": f"{deployment.router}, {counts} replicas"}


def _router_deployment(deployment: Deployment, name: str, image: str, pod: Object, own: Object) -> Object:
    """One pod, since two would each see only their own requests."""
    process = {
        "name": "router",
        "image": image,
        **own,
        "ports": [{"containerPort": PORT}],
        "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}},
        "readinessProbe": {"tcpSocket": {"port": PORT}},
    }
    # Where the cluster has only GPU nodes, it runs beside the replicas.
    tolerant = {key: value for key, value in placement(deployment.hardware).items() if key == "tolerations"}
    pod = pod | {"terminationGracePeriodSeconds": DRAIN_S, **tolerant, "containers": [process]}
    return _deployment(f"{name}-router", _labels(name, "router"), pod, replicas=1)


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
    spec |= {"selector": {"matchLabels": labels}, "template": _template(labels, pod)}
    return _object("Deployment", name, "apps/v1", spec=spec)


def _template(labels: Mapping[str, str], pod: Object) -> Object:
    return {"metadata": {"labels": labels}, "spec": pod}


def _object(kind: str, name: str, version: str = "v1", **fields: Any) -> Object:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}
