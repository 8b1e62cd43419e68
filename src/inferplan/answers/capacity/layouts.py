"""The ways to deal a deployment's own GPUs out among replicas and pools, in the formats that a plan tries."""

from collections.abc import Iterator
from typing import Any

from inferplan.answers.plan.candidates import Choices, Spares, candidates_of
from inferplan.deployment import DEFAULTS, Deployment
from inferplan.deployment.prefill import PREFILL_KEYS
from inferplan.workloads import Workload

Changes = dict[str, Any]

LAYOUT = ("tp", "pp", "ep", "attention_dp", "replicas")
FORMATS = ("weights", "kv")
_KEPT = ("engine_version", "backend", "memory_gb", "max_model_len", "reuse", "profile", "flash_attention")
_MOST_SPLITS = 12


def layouts_and_formats(given: Deployment, workload: Workload) -> list[Changes]:
    """The first is the deployment's own."""
    own, gpus = _of(given, *LAYOUT), _own_gpus(given)
    is_one_kind = given.prefill_pool is None or given.prefill_pool.hardware == given.hardware
    kept = [own, *(own | split for split in _splits(given, gpus) if is_one_kind)]
    one_pool = {key: DEFAULTS[key] for key in PREFILL_KEYS if key in given.stated}
    found = [layout | _of(given, *FORMATS) for layout in kept]
    for other in _replicas(given, workload):
        formats = _of(other, *FORMATS)
        found += [layout | formats for layout in kept]
        if is_one_kind and (replicas := _most_replicas(given, other.gpus_per_replica, gpus)):
            found.append(_of(other, *LAYOUT) | {"replicas": replicas} | one_pool | formats)
    return list({tuple(each.items()): each for each in found}.values())


def is_on_own_gpus(given: Deployment, other: Deployment) -> bool:
    return other.gpus <= _own_gpus(given) and other.machines <= given.machines


def may_shorten(given: Deployment) -> bool:
    """Whether its context is only what a command got by naming none."""
    return bool(given.origin and given.max_model_len and given.max_model_len == given.origin.usual_context)


def _own_gpus(given: Deployment) -> int:
    """GPUs that a stated count of replicas leaves idle may have other work."""
    return given.gpus if "replicas" in given.stated else given.paid_gpus


def _replicas(given: Deployment, workload: Workload) -> list[Deployment]:
    is_own_format = given.weights == given.model.checkpoint.format and not given.stack.engine.local
    kept = {key: value for key, value in given.stated.items() if key in _KEPT}
    choices = Choices(
        weights=None if is_own_format else (given.weights,),
        kv=None if given.stack.kv.bits == 16 else (given.kv,),
        settings={"engine": given.engine, **kept, **({"max_model_len": None} if may_shorten(given) else {})},
        router=None,
        spares=Spares(),
    )
    return [each.started.deployment for each in candidates_of(given.model, (given.hardware,), workload, choices)[0]]


def _most_replicas(given: Deployment, gpus_each: int, gpus: int) -> int:
    """One that fits within a machine is not split over two."""
    in_one = given.hardware.gpus_per_machine
    if given.hardware.count is None or given.stack.engine.local or gpus_each > in_one:
        return gpus // gpus_each
    return min(gpus // gpus_each, given.machines * (in_one // gpus_each))


def _splits(given: Deployment, gpus: int) -> Iterator[Changes]:
    """Other counts of the two pools' replicas, each laid out as it is."""
    if given.prefill_pool is None:
        return
    prefill, decode = given.prefill_pool.gpus_per_replica, given.gpus_per_replica
    most = (gpus - decode) // prefill
    counts = {*range(1, most + 1, -(-most // _MOST_SPLITS)), given.prefill_replicas - 1, given.prefill_replicas + 1}
    # Of two that leave the same decode pool, the larger comes last and stays.
    by_decode = {(gpus - count * prefill) // decode: count for count in sorted(counts) if 1 <= count <= most}
    yield from ({"replicas": replicas, "prefill_replicas": count} for replicas, count in by_decode.items())


def _of(deployment: Deployment, *keys: str) -> Changes:
    return {key: getattr(deployment, key) for key in keys}
