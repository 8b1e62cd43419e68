"""Why a fleet with separate pools costs less than a plain one, or more, from what their simulations show."""

from collections.abc import Iterator
from dataclasses import replace

from inferplan import units
from inferplan.answers.plan.results import Option
from inferplan.deployment import Deployment
from inferplan.notes import Note

_CLEARLY = 1.25  # times as much
_NOTABLE = 0.01


def with_reason(pooled: Option, plain: Option) -> Option:
    saving = 1 - pooled.cost_usd / plain.cost_usd
    rival = f"{beside(plain, pooled)}, at {units.usd(plain.cost_usd)} a month"
    if saving <= 0:
        verdict = f"cost {pooled.cost_usd / plain.cost_usd - 1:.0%} more" if saving <= -_NOTABLE else "save nothing"
        text = f"Separate pools {verdict}: without them it takes {rival}."
    else:
        reasons = "; ".join(_reasons(pooled, plain)) or "each pool is sized for its own work"
        text = f"Separate pools save {saving:.0%}: without them it takes {rival}. With them, {reasons}."
    return replace(pooled, notes=(Note("why_pools", text), *pooled.notes))


def beside(other: Option, named: Option) -> str:
    """Another fleet, in a sentence about one whose instance has been named."""
    return f"{other.instances:,} {'of the same' if other.instance == named.instance else 'x ' + other.instance}"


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
