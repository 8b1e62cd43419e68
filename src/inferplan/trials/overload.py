"""The one test of whether requests arrive faster than they are served."""

import math
from typing import NamedTuple

import numpy as np

from inferplan.physics.replica import ReplicaSpec
from inferplan.physics.steady_state import MeanRequest, SteadyState
from inferplan.simulator.gaps import Floats
from inferplan.simulator.outcomes import Outcomes
from inferplan.units import PS_PER_MS

_LEAST_TO_JUDGE = 20  # requests
# Seconds of waiting that a queue must gain for each second of the run. Chance alone gains less the longer the run.
_LEAST_GROWTH = 0.02
_CHANCE_GROWTH = 0.6  # over the root of the number of requests
_SURELY_PAST = 1.25  # times the capacity by formula, which is rough


class Overload(NamedTuple):
    """One of the two is known."""

    waits_ms: tuple[float, float] | None = None  # the median in the queue, in the middle of the run and at its end
    capacity_per_s: float | None = None


def overload_of(outcomes: Outcomes, rate: float | None, spec: ReplicaSpec, replicas: int) -> Overload | None:
    """Only an open loop can be overloaded. A short run can hide that in a growing batch, before any queue forms."""
    done = outcomes.completed
    if rate is None or not done.any():
        return None
    if waits_ms := growing_wait_ms(outcomes):
        return Overload(waits_ms=waits_ms)
    capacity_per_s = replicas * SteadyState(spec, served_request(outcomes)).rate_with_a_queue
    return Overload(capacity_per_s=capacity_per_s) if rate * done.mean() > _SURELY_PAST * capacity_per_s else None


def served_request(outcomes: Outcomes) -> MeanRequest:
    """The mean of those that were completed."""
    lengths = (outcomes.input_tokens, outcomes.output_tokens, outcomes.cached_tokens)
    return MeanRequest.of(*(float(column[outcomes.completed].mean()) for column in lengths))


def growing_wait_ms(outcomes: Outcomes) -> tuple[float, float] | None:
    """A queue is growing when the wait climbs from the middle of the run to its last fifth, and the queue is never near
    empty there. A burst that is worked off is not overload; nor is a wait of a step or two."""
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
    growth = min(_LEAST_GROWTH, _CHANCE_GROWTH / math.sqrt(len(order)))
    climbs = last_ms - middle_ms > max(growth * between_ms, step_ms)
    return (middle_ms, last_ms) if climbs and waits_ms[last].min() > last_ms / 4 else None


def _median(values: Floats) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
