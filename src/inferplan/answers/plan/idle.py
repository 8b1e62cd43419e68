"""Fleets that one limit makes far larger than their load needs, and the nearest target that does not."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from inferplan import units
from inferplan.answers.plan.results import Option
from inferplan.notes import Note, setting
from inferplan.trials.trial import ANSWER_TIME, FIRST_TOKEN, SPEED
from inferplan.workloads import SLO

_LEAST_USE = 0.15  # at the peak
_FEW_REPLICAS = 2
_SHORTEST_JOB_H = 0.05
_SENSIBLE_JOB_H = 1.0
_LOOSER = (2, 4)
_WORTH_TELLING = 0.6  # of the cost
_LIMITS = {FIRST_TOKEN: "ttft_ms", SPEED: "tok_s", ANSWER_TIME: "e2e_s"}

_Cheapest = Callable[[SLO, float], Option | None]  # for another target, within a budget


class Relief(NamedTuple):
    warning: Note
    slo: SLO | None = None
    option: Option | None = None


def stands_idle(option: Option, peak: float) -> bool:
    """A job's fleet does if it is rented for a moment, to start every request at once."""
    if option.deployment.replicas <= _FEW_REPLICAS:
        return False
    if option.hours:
        return option.binds == "latency" and option.hours < _SHORTEST_JOB_H
    return option.binds.partition(",")[0] in _LIMITS and option.utilisation * peak < _LEAST_USE


def relief(option: Option, slo: SLO, peak: float, cheapest: _Cheapest) -> Relief | None:
    if not stands_idle(option, peak):
        return None
    if option.hours:
        return _for_a_job(option, slo, cheapest)
    text = (
        f"The {option.deployment.gpus:,} GPUs are {_use(option, peak)}. They are sized by bursts or by the longest "
        f"requests, and even a limit {_LOOSER[-1]} times as loose would save under {1 - _WORTH_TELLING:.0%}."
    )
    found = Relief(Note("idle_fleet", text))
    budget_usd = _WORTH_TELLING * option.cost_usd
    for factor in _LOOSER:
        # The limit that a smaller fleet misses need not be the cause: another may rule out a better layout.
        for key in (key for key in _LIMITS.values() if getattr(slo, key)):
            looser = _looser(slo, key, factor)
            if other := cheapest(looser, budget_usd):
                advice = f"With {setting(key, f'{getattr(looser, key):g}')}, {_fleet(other)} a month."
                found = Relief(Note("idle_fleet", f"{_cause(option, key, peak)} {advice}"), looser, other)
                budget_usd = 0.99 * other.cost_usd
        if found.option and not stands_idle(found.option, peak):
            break
    return found


def _cause(option: Option, key: str, peak: float) -> str:
    limit = next(limit for limit in _LIMITS if _LIMITS[limit] == key)
    gpus = f"{option.deployment.gpus:,} GPUs"
    return f"The limit on the {limit} ({setting(key)}) is what takes {gpus}, which are {_use(option, peak)}."


def _use(option: Option, peak: float) -> str:
    return f"{option.utilisation * peak:.0%} in use{' at the peak' if peak > 1 else ''}"


def _for_a_job(option: Option, slo: SLO, cheapest: _Cheapest) -> Relief:
    cause = (
        f"A job's requests all arrive at once, so limits on each one's wait take "
        f"{units.plural(option.instances, 'instance')} for {units.duration(3.6e6 * (option.hours or 0))}."
    )
    deadline = SLO(deadline_h=slo.deadline_h or _SENSIBLE_JOB_H)
    if other := cheapest(deadline, math.inf):
        text = f"{cause} With only {setting('deadline_h', f'{deadline.deadline_h:g}')}, {_fleet(other)} in all."
        return Relief(Note("idle_fleet", text), deadline, other)
    return Relief(Note("idle_fleet", cause))


def _looser(slo: SLO, key: str, factor: float) -> SLO:
    limit = getattr(slo, key) * (1 / factor if key == "tok_s" else factor)
    return replace(slo, name=None, **{key: float(f"{limit:.3g}")})


def _fleet(option: Option) -> str:
    return f"{option.instances:,} x {option.instance} would do, for {units.usd(option.cost_usd)}"
