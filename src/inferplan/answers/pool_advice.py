"""What would let a fleet with separate pools carry more. Gains are by formula, for an even flow."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from inferplan import units
from inferplan.answers.simulate import Simulation
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.notes import kind_of
from inferplan.physics import start
from inferplan.physics.steady_state import SteadyState
from inferplan.trials.overload import served_request

NEAR_LIMIT = 0.7  # of a part's load; bursts queue long before an even flow would

_LEAST_GAIN = 1.1
_GROWTH = 0.25  # of a pool, in one step
_KEEPS_UP = 0.9  # the load that an overloaded pool is brought down to

Changes = dict[str, Any]


@dataclass(frozen=True)
class Advice:
    action: str
    changes: Changes
    deployment: Deployment
    gain: float  # of the most requests a second


def advice_for(run: Simulation) -> list[Advice]:
    """Nothing while the target is met with room to spare."""
    pools, deployment = run.pools, run.deployment
    if pools is None or not (run.overloaded or run.slo_met is False or pools.loads[pools.binds] >= NEAR_LIMIT):
        return []
    part = pools.binds
    options = (
        _for_transfer(deployment, pools.loads[part])
        if part == "transfer"
        else _for_a_pool(deployment, pools.loads, part)
    )
    found, now = [], _most_per_s(run, deployment)
    for action, changes in options:
        try:
            changed = deployment.replace(**changes)
            gain = _most_per_s(run, changed) / now
        except InferplanError:
            continue
        if gain >= _LEAST_GAIN and set(map(kind_of, changed.warnings)) <= set(map(kind_of, deployment.warnings)):
            found.append(Advice(action, changes, changed, gain))
    return found


def streams_too_slowly(run: Simulation) -> bool:
    """Then fewer decode replicas, or better fed ones, would only make it worse."""
    slo = run.slo
    return bool(slo and slo.tok_s and run.tpot_ms and run.tpot_ms.percentile(slo.percentile) > 1000 / slo.tok_s)


def _most_per_s(run: Simulation, deployment: Deployment) -> float:
    started = start(deployment, longest_input=run.workload.longest_input, longest_tokens=run.workload.longest_tokens)
    return deployment.replicas * min(SteadyState(started.spec(), served_request(run.per_request())).pool_rates)


def _for_transfer(deployment: Deployment, load: float) -> Iterator[tuple[str, Changes]]:
    if deployment.stack.kv.bits > 8:
        yield "Keep the KV cache in fp8, which halves what is sent", {"kv": "fp8", "kv_tokens": None}
    if deployment.hands_off_over_network:
        times = max(4, math.ceil(load / NEAR_LIMIT))
        gb_s = times * min(pool.topology.network_gb_s for pool in (deployment, deployment.prefill_pool) if pool)
        yield f"Use a network of {gb_s:,.4g} GB/s a machine", {"network_gb_s": gb_s}


def _for_a_pool(deployment: Deployment, loads: dict[str, float], part: str) -> Iterator[tuple[str, Changes]]:
    counts = {"prefill_replicas": deployment.prefill_replicas, "replicas": deployment.replicas}
    if (split := _best_split(deployment, loads)) and deployment.replace(**split).paid_gpus <= deployment.paid_gpus:
        yield f"Run {split['prefill_replicas']:,} prefill and {split['replicas']:,} decode on the same GPUs", split
    key = "prefill_replicas" if part == "prefill" else "replicas"
    lacking = math.ceil(counts[key] * (loads[part] / _KEEPS_UP - 1)) if loads[part] > 1 else 0
    more = max(1, round(_GROWTH * counts[key]), lacking)
    yield f"Add {units.plural(more, f'{part} replica')}", counts | {key: counts[key] + more, "usd_per_hour": None}


def _best_split(deployment: Deployment, loads: dict[str, float]) -> Changes:
    """Of the GPUs that are paid for, so that the busier pool is least busy. Empty where the pools' hardware differs."""
    prefill, gpus = deployment.prefill_pool, deployment.paid_gpus
    if prefill is None or prefill.hardware != deployment.hardware:
        return {}
    most = (gpus - deployment.gpus_per_replica) // prefill.gpus_per_replica
    splits = ((n, (gpus - n * prefill.gpus_per_replica) // deployment.gpus_per_replica) for n in range(1, most + 1))
    prefill_work, decode_work = loads["prefill"] * prefill.replicas, loads["decode"] * deployment.replicas
    prefillers, decoders = min(splits, key=lambda n: (max(prefill_work / n[0], decode_work / n[1]), -sum(n)))
    return {"prefill_replicas": prefillers, "replicas": decoders}
