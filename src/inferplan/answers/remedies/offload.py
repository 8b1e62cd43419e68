"""Remedies that keep a part of the model in RAM, under llama.cpp."""

from bisect import bisect_left
from functools import partial
from typing import Any

from inferplan import units
from inferplan.answers.remedies.search import NEW_MACHINE, Remedy, Search
from inferplan.answers.speed import BatchTrial, try_out
from inferplan.errors import InferplanError


def on_llama_cpp(search: Search) -> dict[str, Any]:
    """The changes that move the deployment to llama.cpp on the same GPUs."""
    deployment = search.deployment
    if deployment.stack.engine.offloads:
        return {}
    cleared = ("engine_version", "weights", "weights_gib", "kv", "memory_fraction", "max_batched_tokens")
    changes = NEW_MACHINE | dict.fromkeys(cleared) | {"engine": "llama.cpp"}
    spread = {"pp": deployment.gpus_per_replica} if deployment.gpus_per_replica > 1 else {}
    return changes | spread | {"usd_per_hour": deployment.usd_per_hour, "memory_gb": deployment.memory_gb}


def fastest_offload(search: Search) -> Remedy | None:
    """The fastest split between the GPU and RAM. Only llama.cpp is modelled as offloading."""
    deployment, engine = search.deployment, search.deployment.stack.engine
    if deployment.hardware.unified or deployment.hardware.stack == "cpu" or (engine.local and not engine.offloads):
        return None
    base = on_llama_cpp(search) | {"gpu_layers": None, "cpu_moe_layers": 0}
    layers = len(deployment.model.layers)
    if search.attempt(base):
        return search.first("offload", [base], partial(_split, search)) if engine.offloads else None
    ladders = [[base | {"gpu_layers": count} for count in range(layers, -1, -1)]]
    if deployment.layer_counts.expert_layers:
        ladders.append([base | {"cpu_moe_layers": count} for count in range(1, layers + 1)])
    found = (search.first("offload", _least(search, ladder), partial(_split, search)) for ladder in ladders)
    return max(filter(None, found), key=lambda remedy: remedy.decode_tok_s, default=None)


def _least(search: Search, ladder: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The first rung whose GPU memory suffices, where each frees more than the last."""

    def gpu_suffices(changes: dict[str, Any]) -> bool:
        try:
            return try_out(search.deployment.replace(**changes), search.shape).shortfall_gib == 0
        except InferplanError:
            return False

    index = bisect_left(ladder, True, key=gpu_suffices)
    return ladder[index : index + 1]


def _split(search: Search, trial: BatchTrial) -> str:
    new, layers = trial.started.deployment, len(search.deployment.model.layers)
    engine = f"Use llama.cpp with {new.weights} weights" if new.engine != search.deployment.engine else ""
    ram = f"{units.figure(trial.started.memory.host_gib)} GiB in RAM"
    if new.cpu_moe_layers:
        split = f"the experts of {new.cpu_moe_layers} of {layers} layers on the CPU ({ram})"
    elif new.gpu_layers is not None:
        split = f"{new.gpu_layers} of {layers + 1} layers on the GPU ({ram})"
    else:
        split = "every layer on the GPU"
    return f"{engine}, and keep {split}" if engine else f"Keep {split}"
