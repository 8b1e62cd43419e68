"""Why a fleet with separate pools costs less than a plain one, or more, from what their simulations show."""

from collections.abc import Iterator
from dataclasses import replace

from inferplan import units
from inferplan.answers.plan.results import Option
from inferplan.deployment import Deployment
from inferplan.notes import Note

_CLEARLY = 1.25  # times as much


def with_reason(pooled: Option, plain: Option) -> Option:
    saving = 1 - pooled.cost_usd / plain.cost_usd
    rival = f"{plain.instances:,} x {plain.instance} without"
    if saving <= 0:
        text = f"Separate pools save nothing: {rival} them would do, for {units.usd(plain.cost_usd)} a month."
    else:
        reasons = "; ".join(_reasons(pooled, plain)) or "each pool is sized for its own work"
        text = f"Separate pools save {saving:.0%} on {rival} them: {reasons}."
    return replace(pooled, notes=(Note("why_pools", text), *pooled.notes))


def _reasons(pooled: Option, plain: Option) -> Iterator[str]:
    ours, theirs = pooled.simulation, plain.simulation
    if ours.itl_ms and theirs.itl_ms and theirs.itl_ms.p99 > _CLEARLY * ours.itl_ms.p99:
        gaps = f"{units.duration(ours.itl_ms.p99)}, not {units.duration(theirs.itl_ms.p99)}"
        yield f"no prompt stalls decoding (the p99 gap between tokens is {gaps})"
    batch, plain_batch = (run.mean_batch / run.deployment.gpus_per_replica for run in (ours, theirs))
    if batch > _CLEARLY * plain_batch:
        yield f"a GPU decodes {units.figure(batch)} requests at once, not {units.figure(plain_batch)}"
    prefill = pooled.deployment.prefill_pool
    if prefill and _layout(prefill) != _layout(pooled.deployment):
        yield "each pool has the layout that suits it"


def _layout(pool: Deployment) -> tuple[int, ...]:
    return pool.tp, pool.pp, pool.ep, pool.attention_dp
