"""From a limit that was found to an option that someone can act on."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from inferplan.answers.capacity.gauge import Limit
from inferplan.answers.capacity.layouts import Changes
from inferplan.answers.capacity.results import CapacityOption
from inferplan.answers.capacity.variants import caps_its_pool, lost_precision
from inferplan.answers.evidence import evidence_for, unchecked_at_a_rate
from inferplan.answers.launch.context import context_of
from inferplan.answers.launch.edited import changed_flags, own_launch, starts_replicas
from inferplan.answers.plan.demand import Demand
from inferplan.answers.plan.speculation import assumes_acceptance
from inferplan.answers.pool_loads import pool_loads
from inferplan.deployment import Deployment
from inferplan.notes import Note, setting
from inferplan.physics import Started
from inferplan.simulator.fleet import FleetRun
from inferplan.simulator.metrics import latency_of
from inferplan.trials.trial import FIRST_TOKEN, KV_POOL, SPEED

_FULL_POOL = 0.97
_FULL_BATCH = 0.8  # of the limit
_LONG = 2.5  # times the mean prompt
_LATE_LOOKED_AT = 200  # requests


def option_of(
    before: Started,
    changes: Changes,
    started: Started,
    limit: Limit,
    demand: Demand,
    own_load: float | None,
    current_load: float | None,
) -> CapacityOption:
    given, deployment = before.deployment, started.deployment
    workload, outcomes = demand.workload, limit.run.outcomes
    context_tokens = workload.input_tokens + workload.output_tokens / 2
    evidence = evidence_for(deployment, context_tokens)
    if workload.rate is not None:
        evidence = replace(evidence, text=evidence.text + unchecked_at_a_rate(deployment, context_tokens))
    headroom = own_load and limit.load / own_load
    figures = {"rate": limit.rate, "users": limit.users, "headroom": headroom}
    command, needs = own_launch(started)
    return CapacityOption(
        deployment=deployment,
        rate=limit.rate,
        users=limit.users,
        headroom=headroom,
        gain=current_load and limit.load / current_load,
        binds=limit.binds,
        cause=_cause(started, limit, demand),
        changes=changes,
        precision_changes=lost_precision(given, deployment),
        assumes_acceptance=assumes_acceptance(deployment),
        ttft_ms=latency_of(outcomes.ttft_ms[outcomes.completed]),
        tpot_ms=latency_of(outcomes.tpot_ms[outcomes.completed & (outcomes.output_tokens > 1)]),
        ranges={name: evidence.range("capacity", value) for name, value in figures.items() if value},
        evidence=evidence,
        launch_command=command,
        notes=(
            *(changed_flags(own_launch(before)[0], command) if changes and not before.problem else ()),
            *_placing(given, deployment, changes),
            *_shorter(before, started),
            *needs,
            *deployment.notes,
            *started.notes,
        ),
        warnings=(*deployment.warnings, *started.warnings, *started.reuse.warnings),
    )


def _cause(started: Started, limit: Limit, demand: Demand) -> str:
    run = limit.beyond or limit.run
    if limit.binds in (SPEED, KV_POOL):
        return "in the decode pool" if started.prefill else ""
    if pools := pool_loads(limit.run, started.spec(demand.slowdown), started.deployment.replicas, limit.rate):
        part = "the link between the pools" if pools.binds == "transfer" else f"the {pools.binds} pool"
        return f"{part} is the busiest, at {pools.loads[pools.binds]:.0%} of what it can pass"
    if run.peak_kv_share > _FULL_POOL:
        return "the KV pool fills, and requests queue"
    if run.mean_batch > _FULL_BATCH * started.limits.max_num_seqs or _late_ones_met_a_full_batch(run, started, demand):
        most = setting("max_num_seqs", started.settings.max_num_seqs)
        return Note("batch_limit", f"the batch reaches {most}, and requests queue")
    late = run.outcomes.input_tokens[run.outcomes.completed & ~run.outcomes.met(demand.slo)]
    if limit.binds == FIRST_TOKEN and len(late) and np.median(late) > _LONG * demand.workload.input_tokens:
        return f"long prompts are late, typically of {np.median(late):,.0f} tokens"
    return ""


def _late_ones_met_a_full_batch(run: FleetRun, started: Started, demand: Demand) -> bool:
    """Random arrivals fill the batch only now and then, so its mean can be half the limit. A quarter of the late
    requests is enough, since long prompts are late at any load."""
    each = run.outcomes
    late = np.flatnonzero(each.completed & ~each.met(demand.slo))[:_LATE_LOOKED_AT]
    running = [
        np.sum((each.replica == each.replica[one]) & (each.start_ps <= ready_ps) & (ready_ps < each.finish_ps))
        for one, ready_ps in zip(late, each.ready_ps[late], strict=True)
    ]
    return bool(running) and bool(np.quantile(running, 0.75) >= started.limits.max_num_seqs)


def _shorter(before: Started, started: Started) -> Iterator[Note]:
    """A user's command keeps its context, unless that is among the changes."""
    given = before.deployment
    is_kept = given.origin and given.max_model_len == started.deployment.max_model_len
    if not (before.problem or is_kept) and (now := context_of(started)) < (earlier := context_of(before)):
        text = f"It takes requests of up to {now:,} tokens, not {earlier:,}"
        yield Note("launch", f"{text}; give {setting('max_model_len')} if you need more.")


def _placing(given: Deployment, deployment: Deployment, changes: Changes) -> Iterator[Note]:
    """What a change needs that no flag of the engine gives."""
    is_moved = deployment.replicas != given.replicas or changes.keys() & {"prefill_replicas", "router"}
    if is_moved and deployment.prefill_replicas:
        pools = f"{deployment.prefill_replicas:,} prefill and {deployment.replicas:,} decode replicas"
        yield Note("launch", f"Start {pools}, behind a {deployment.router} router.")
    elif is_moved and deployment.replicas > 1 and not starts_replicas(deployment):
        replicas = f"Start {deployment.replicas:,} replicas, each with its own GPUs and port,"
        yield Note("launch", f"{replicas} behind a {deployment.router} router.")
    elif is_moved and deployment.replicas == 1:
        yield Note("launch", "Start one replica on all the GPUs.")
    is_wider = deployment.gpus_per_replica > given.gpus_per_replica and deployment.machines_per_replica == 1
    if is_wider and deployment.hardware.count is None:
        yield Note("launch", f"The {deployment.gpus_per_replica} GPUs of a replica must be in one machine.")
    if "memory_fraction" in changes:
        yield Note("launch", "It takes the engine's usual share of memory, so nothing else may use the GPUs.")
    if "kv_tokens" in changes and not caps_its_pool(given):
        yield Note("launch", "Its KV pool is predicted, where today's was given.")
