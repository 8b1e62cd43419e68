"""Remedies that take more GPUs, or larger ones."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from inferplan import units
from inferplan.answers.remedies import upgrades
from inferplan.answers.remedies.search import NEW_MACHINE, Remedy, Search
from inferplan.answers.speed import BatchTrial
from inferplan.deployment import tensor_parallel_sizes
from inferplan.errors import InferplanError
from inferplan.hardware import Hardware
from inferplan.notes import kind_of

_MORE_MACHINES = (2, 3, 4, 8)
_LIKE_DECODE: dict[str, Any] = {"prefill_tp": None, "prefill_pp": None, "prefill_ep": 1, "prefill_attention_dp": 1}


def more_gpus(search: Search, changes: dict[str, Any]) -> Remedy | None:
    """More of the same card: the cheapest instance of the same provider, if it was an instance."""
    hardware, now = search.deployment.hardware, search.deployment.gpus_per_replica
    if hardware.link == "none":
        return None
    counts = [
        count for count in ((2, 3, 4, 6, 8) if search.deployment.stack.engine.local else (2, 4, 8)) if count > now
    ]
    keep = {"profile": search.deployment.profile, "memory_gb": search.deployment.memory_gb} | changes
    if not hardware.instance and (hardware.count is None or hardware.count > now):
        within = [count for count in counts if count <= (hardware.count or count)]
        return search.first("gpus", _layouts(search, within, keep), partial(_spread, search))
    return _first_machine(search, "gpus", upgrades.with_more_cards(hardware, counts), keep)


def _layouts(search: Search, counts: list[int], changes: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """For each count of GPUs, the most tensor parallelism that the model and the engine allow."""
    for count in counts:
        sizes = [1] if search.deployment.stack.engine.local else tensor_parallel_sizes(search.deployment.model, count)
        tp = max(size for size in sizes if count % size == 0)
        layout = {name: size for name, size in (("tp", tp), ("pp", count // tp)) if size > 1}
        yield NEW_MACHINE | changes | layout
        if search.deployment.prefill_pool:
            yield NEW_MACHINE | _LIKE_DECODE | changes | layout


def more_machines(search: Search) -> Remedy | None:
    """A pipeline over several full machines, where they are known to have a fast network. Some engines hand no KV
    cache to a pipeline, so pools may split each layer instead."""
    deployment, hardware = search.deployment, search.deployment.hardware
    if deployment.stack.engine.local or hardware.link == "none":
        return None
    keep = {"profile": deployment.profile, "memory_gb": deployment.memory_gb}
    candidates = (
        NEW_MACHINE | keep | {"hardware": machines} | layout | prefill
        for count in _MORE_MACHINES
        for machines, gpus in upgrades.joined(hardware, count, deployment.network_gb_s)
        if gpus >= deployment.gpus_per_replica
        for layout in (_pipeline(search, machines, gpus), {"tp": gpus})[: 1 + bool(deployment.prefill_pool)]
        for prefill in ({}, _LIKE_DECODE)[: 1 + bool(deployment.prefill_pool)]
    )

    def words(trial: BatchTrial) -> str:
        new = trial.started.deployment
        machines = f"{new.machines_per_replica} machines of {new.hardware.gpus_per_machine} x {new.hardware.name}"
        return f"Spread it over {machines}" + f" ({new.hardware.label})" * bool(new.hardware.instance)

    return search.first("machines", candidates, words)


def _pipeline(search: Search, hardware: Hardware, gpus: int) -> dict[str, int]:
    each = hardware.gpus_per_machine
    tp = max(size for size in tensor_parallel_sizes(search.deployment.model, each) if each % size == 0)
    return {"tp": tp, "pp": gpus // tp}


def larger_prefill_replicas(search: Search) -> Remedy | None:
    prefill = search.deployment.prefill_pool
    if prefill is None or kind_of(search.trial.problem or "") != "prefill_pool":
        return None
    sizes = tensor_parallel_sizes(prefill.model, 2 * prefill.hardware.gpus_per_machine)
    keep = _LIKE_DECODE | {"usd_per_hour": None}
    return search.first(
        "gpus",
        (keep | {"prefill_tp": tp} for tp in sizes if tp > prefill.gpus_per_replica),
        lambda trial: f"Give each prefill replica {trial.started.deployment.prefill_tp} GPUs",
    )


def _spread(search: Search, trial: BatchTrial) -> str:
    new, formats = trial.started.deployment, search.formats(trial)
    return f"Spread it over {new.gpus_per_replica} x {new.hardware.name}" + (f" with {formats}" if formats else "")


def larger_hardware(search: Search, changes: dict[str, Any]) -> Remedy | None:
    hardware = search.deployment.hardware
    if hardware.stack == "cpu":
        sizes = ({"memory_gb": gb} | changes for gb in upgrades.larger_ram_sizes_gb(hardware))
        return search.first("hardware", sizes, lambda trial: f"Use {trial.started.deployment.memory_gb:g} GB of RAM")
    return _first_machine(search, "hardware", upgrades.with_more_memory(hardware), changes)


def _first_machine(search: Search, kind: str, machines: list[Hardware], changes: dict[str, Any]) -> Remedy | None:
    def words(trial: BatchTrial) -> str:
        new, formats = trial.started.deployment.hardware, search.formats(trial)
        cards = f" ({new.count} x {new.name})" if new.instance else ""
        return f"Use {new.label}{cards}" + (f" with {formats}" if formats else "")

    same = {"engine": search.deployment.engine}
    try:
        weights_gib = search.deployment.replace(**changes).stored.total_bytes / units.GIB
    except InferplanError:  # a prefill pool may have no kernels for the format
        return None
    roomy = (m for m in machines if m.memory_gib * (m.count or 1) > weights_gib or search.deployment.gpu_layers)
    return search.first(kind, (NEW_MACHINE | same | {"hardware": machine} | changes for machine in roomy), words)
