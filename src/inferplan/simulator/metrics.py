"""Figures about a whole run."""

from dataclasses import dataclass

import numpy as np

from inferplan.records import Record
from inferplan.simulator.gaps import Floats, TokenGaps
from inferplan.simulator.outcomes import Outcomes
from inferplan.units import PS_PER_MS, PS_PER_S

_PERCENTS = (50, 90, 99)
_LEAST_TO_JUDGE = 20  # requests
_LEAST_GROWTH = 0.02  # seconds of waiting, for each second of the run


@dataclass(frozen=True)
class Latency(Record):
    """In milliseconds. Percentiles are interpolated between ranks."""

    mean: float
    p50: float
    p90: float
    p99: float


def latency_of(values_ms: Floats) -> Latency | None:
    if not len(values_ms):
        return None
    ranks = np.multiply(_PERCENTS, (len(values_ms) - 1) / 100)
    percentiles = np.interp(ranks, np.arange(len(values_ms)), np.sort(values_ms))
    return Latency(float(values_ms.mean()), *percentiles.tolist())


def gap_latency(gaps: TokenGaps | None) -> Latency | None:
    if gaps is None or not gaps.count():
        return None
    return Latency(gaps.mean_ps() / PS_PER_MS, *(gaps.percentile_ps(percent) / PS_PER_MS for percent in _PERCENTS))


def duration_s(outcomes: Outcomes, *, steady: bool, users: int | None, think_s: float) -> float:
    """The time that these requests took up. A cold run counts its ramp-up and its drain, as benchmark tools do."""
    answered_ps = outcomes.finish_ps + outcomes.front_end_ps
    if not steady:
        return float(answered_ps.max()) / PS_PER_S
    if users:
        # Little's law has no edges to trim: a user is always either waiting for an answer or thinking.
        return float(((answered_ps - outcomes.arrival_ps) / PS_PER_S + think_s).sum()) / users
    # Requests start as fast as they arrive, unless a queue is growing.
    starts_ps = outcomes.start_ps[outcomes.completed]
    span_ps = max(np.ptp(outcomes.arrival_ps), np.ptp(starts_ps) if len(starts_ps) else 0)
    return float(span_ps) / PS_PER_S * len(outcomes) / max(len(outcomes) - 1, 1)


def growing_wait_ms(outcomes: Outcomes) -> tuple[float, float] | None:
    """In an open loop whose queue is growing, the median wait for admission in the middle and at the end of the run.

    A queue is growing when the wait climbs from the middle of the run to its last fifth, and the queue is never near
    empty there. A burst that is worked off is not overload; nor is a wait of a step or two.
    """
    done = outcomes.completed
    arrivals_ps = outcomes.arrival_ps[done]
    if len(arrivals_ps) < _LEAST_TO_JUDGE:
        return None
    order = arrivals_ps.argsort(kind="stable")
    fifth = len(order) // 5
    middle, last = order[2 * fifth : 3 * fifth], order[-fifth:]
    waits_ms = outcomes.queue_ms[done]
    middle_ms, last_ms = _median(waits_ms[middle]), _median(waits_ms[last])
    between_ms = (_median(arrivals_ps[last]) - _median(arrivals_ps[middle])) / PS_PER_MS
    step_ms = _median((outcomes.first_token_ps - outcomes.start_ps)[done][last]) / PS_PER_MS
    climbs = last_ms - middle_ms > max(_LEAST_GROWTH * between_ms, step_ms)
    return (middle_ms, last_ms) if climbs and waits_ms[last].min() > last_ms / 4 else None


def _median(values: Floats) -> float:
    return float(np.sort(values)[len(values) // 2])
