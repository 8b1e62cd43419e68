"""A load period by period, as an autoscaler sees it, and the replicas that each period needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from inferplan.answers.plan.demand import Demand
from inferplan.physics.replica import ReplicaSpec
from inferplan.simulator.autoscaler import PERIOD_S, RATE_WINDOW_S, WINDOW_PERIODS, Packing, Schedule
from inferplan.trials.parts import Scenario, arrivals_and_work
from inferplan.trials.search import most
from inferplan.trials.trial import confirm, screen
from inferplan.workloads import Workload
from inferplan.workloads.arrays import Floats, Ints
from inferplan.workloads.rhythm import Rhythm

_FLAT_S = 86_400
_BUSY_STRETCH = 3000  # requests of a log
_LOWER = (1.0, 0.9, 0.8, 0.65, 0.5, 0.3)  # of the load that passed a screen, until one is confirmed


@dataclass(frozen=True, eq=False)
class Swings:
    load: Floats  # requests a second in each period, without chance; a log's are weighted by their lengths
    arrivals: Floats  # the count in each

    @cached_property
    def peak(self) -> float:
        return float(self.load.max())

    @property
    def is_flat(self) -> bool:
        return bool(self.load.min() > 0.999 * self.peak)

    @cached_property
    def seen(self) -> list[float]:
        """The query's answer as each period begins. Before the first, the load was that of the first window."""
        before = np.full(WINDOW_PERIODS, self.arrivals[:WINDOW_PERIODS].sum() / WINDOW_PERIODS)
        sums = np.convolve(np.concatenate([before, self.arrivals]), np.ones(WINDOW_PERIODS), "valid")
        rates: list[float] = (sums[:-1] / RATE_WINDOW_S).tolist()
        return rates

    def schedule(self, replicas: Ints, cold_periods: int, packing: Packing) -> Schedule:
        return Schedule.of(replicas, self.arrivals / PERIOD_S, cold_periods, packing)


@lru_cache(maxsize=1)
def swings_of(workload: Workload) -> Swings:
    rate = workload.rate or 0.0
    if workload.is_replay:
        times_s, work = arrivals_and_work(workload)
        arrivals = np.bincount((times_s // PERIOD_S).astype(np.int64)).astype(np.float64)
        shares = Rhythm.of_arrivals("the log", times_s, work).shares(PERIOD_S)
        return Swings(
            rate * np.pad(shares, (0, max(0, len(arrivals) - len(shares))), "edge")[: len(arrivals)], arrivals
        )
    rhythm = workload.rhythm or Rhythm("a flat load", (1.0,), _FLAT_S)
    load = rate * rhythm.shares(PERIOD_S)
    return Swings(load, _counts(load * PERIOD_S, workload.burstiness, workload.seed))


def _counts(means: Floats, burstiness: float, seed: int) -> Floats:
    """With a variance of the mean over the burstiness, as gamma gaps give. A week's requests are too many to draw."""
    draw, means = np.random.default_rng(seed), np.maximum(means, 1e-12)
    if burstiness < 1:
        return draw.negative_binomial(means * burstiness / (1 - burstiness), burstiness).astype(np.float64)
    return means + (draw.poisson(means) - means) / math.sqrt(burstiness)


def replicas_needed(
    spec: ReplicaSpec, working: int, router: str, demand: Demand, swings: Swings
) -> Callable[[float], Ints]:
    """In each period, for so many times its load. The peak takes all of `working`.

    A small fleet carries less on each replica, since it evens out bursts less. That headroom goes as one over the root
    of its size, so what lies between one replica, by trial, and the whole fleet follows.
    """
    each = swings.peak / working
    alone = _rate_alone(spec, router, demand, each)
    sizes = np.arange(1, working)
    towards_whole = (1 - sizes**-0.5) / (1 - working**-0.5 or 1)
    carried = np.minimum(sizes * (alone + max(0, each - alone) * towards_whole), swings.peak * (1 - 1e-6))
    return lambda times: 1 + np.searchsorted(carried, times * swings.load)


def _rate_alone(spec: ReplicaSpec, router: str, demand: Demand, guess: float) -> float:
    """The most that one replica is confirmed to carry. 0 if it misses the target at any load worth having."""
    workload = demand.workload.busiest(_BUSY_STRETCH) if demand.workload.is_replay else demand.workload

    def at(percent: float) -> Scenario:
        return Scenario(spec, 1, router, replace(workload, rate=max(1e-4, guess * percent / 100)))

    screened = most(lambda percent: screen(at(percent), demand.slo).passed, 10, 200, 90, 0.06) or 0
    passing = (screened * share for share in _LOWER if screened and confirm(at(screened * share), demand.slo).passed)
    return guess * next(passing, 0) / 100
