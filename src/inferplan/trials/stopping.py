"""The one stopping rule of a trial. Misses come in clumps, so it judges by batches of requests."""

import math
from dataclasses import dataclass

import numpy as np

from inferplan.simulator.outcomes import Outcomes
from inferplan.trials.overload import overload_of
from inferplan.trials.parts import Scenario
from inferplan.workloads import SLO
from inferplan.workloads.arrays import Flags

_BATCHES = 20
_LEAST_FOR_BATCHES = 2000  # requests, before a run is stopped on what its batches say
# Where its worst burst is not known to be clean, a fleet passes early only if it meets limits this much tighter.
_TIGHTER_WAIT, _TIGHTER_SPEED = 0.8, 0.95


@dataclass(frozen=True)
class Rule:
    scenario: Scenario
    slo: SLO
    most_misses: float  # in the whole run
    is_sample: bool = False  # of a random load: its share of misses must be a standard error clear of the limit
    errors_to_fail: float | None = None  # it also fails if the share so far is this many standard errors too high
    passes_after: float = math.inf  # requests
    burst_is_clean: bool = False  # the densest stretch of the run has been tried, and had next to no misses
    is_stretch: bool = False  # a queue may grow in a stretch that was chosen for being busy

    def early_verdict(self, finished: Outcomes, count: int) -> bool | None:
        """From the requests that have finished, out of `count`. None while it is still open."""
        if self._cannot_pass(finished, count):
            return False
        if not self.is_sample or len(outcomes := in_order(finished)) < _LEAST_FOR_BATCHES:
            return None
        if self._is_far_off(outcomes) or self._runs_away(outcomes):
            return False
        if len(outcomes) >= self.passes_after and self._is_comfortable(outcomes) and not self.is_overloaded(outcomes):
            return True
        return None

    def final_verdict(self, outcomes: Outcomes) -> bool:
        failed = self._cannot_pass(outcomes, len(outcomes)) or self._is_far_off(outcomes)
        return not (failed or self.is_overloaded(outcomes))

    def is_overloaded(self, outcomes: Outcomes) -> bool:
        scenario = self.scenario
        rate = None if self.is_stretch else scenario.workload.rate
        return overload_of(outcomes, rate, scenario.spec, scenario.replicas) is not None

    def _cannot_pass(self, finished: Outcomes, count: int) -> bool:
        """Even if all the requests still to come are on time."""
        missed = np.zeros(count, dtype=np.bool_)
        missed[finished.index] = ~finished.met(self.slo)
        if np.count_nonzero(missed) > self.most_misses:
            return True
        return self.is_sample and sum(_share_and_error(missed)) > allowed_share(self.slo)

    def _is_far_off(self, outcomes: Outcomes) -> bool:
        if self.errors_to_fail is None:
            return False
        share, error = _share_and_error(~outcomes.met(self.slo))
        return share - self.errors_to_fail * error > allowed_share(self.slo)

    def _runs_away(self, outcomes: Outcomes) -> bool:
        """Whether requests start so much more slowly than they arrive that no luck explains it."""
        workload = self.scenario.workload
        if workload.rate is None:
            return False
        waits_ps, span_ps = outcomes.start_ps - outcomes.arrival_ps, np.ptp(outcomes.arrival_ps)
        chance = 4 / math.sqrt(len(outcomes) * min(1.0, workload.burstiness))
        return bool(np.median(waits_ps[-len(outcomes) // _BATCHES :]) > chance * span_ps)

    def _is_comfortable(self, outcomes: Outcomes) -> bool:
        """A rare large clump of misses is announced by the worst burst, by many near misses, or by a lasting queue."""
        wait, speed = (1.0, 1.0) if self.burst_is_clean else (_TIGHTER_WAIT, _TIGHTER_SPEED)
        met = self.slo.met_by(outcomes.ttft_ms / wait, outcomes.tpot_ms / speed, outcomes.e2e_ms / wait)
        return bool(np.mean(~(met & outcomes.completed)) < allowed_share(self.slo) / 2) and not _queue_lasts(outcomes)


def allowed_share(slo: SLO) -> float:
    """Of requests that may miss, with a hair to spare for rounding."""
    return (100 - slo.percentile) / 100 * (1 + 1e-9)


def in_order(finished: Outcomes) -> Outcomes:
    """Up to the first request that is still in flight. Those after it that have finished are the quick ones."""
    return finished.head(int(np.count_nonzero(finished.index == np.arange(len(finished)))))


def _share_and_error(missed: Flags) -> tuple[float, float]:
    """The standard error is by the method of batch means."""
    each = len(missed) // _BATCHES
    shares = missed[: each * _BATCHES].reshape(_BATCHES, each).mean(axis=1) if each else np.zeros(_BATCHES)
    return float(missed.mean()), float(shares.std(ddof=1)) / math.sqrt(_BATCHES)


def _queue_lasts(outcomes: Outcomes) -> bool:
    """Whether in some batch, most requests waited over half as long as it then took to answer them."""
    waits = outcomes.start_ps - outcomes.arrival_ps > (outcomes.finish_ps - outcomes.start_ps) / 2
    return any(batch.mean() > 0.5 for batch in np.array_split(waits, _BATCHES))
