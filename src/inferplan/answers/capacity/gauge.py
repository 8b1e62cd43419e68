"""The most load that one fleet carries within a target, found by trials."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from inferplan.answers.plan.demand import Demand
from inferplan.physics import Started
from inferplan.physics.steady_state import SteadyState
from inferplan.simulator.fleet import FleetRun
from inferplan.trials.parts import Scenario
from inferplan.trials.search import most
from inferplan.trials.trial import KV_POOL, THROUGHPUT, Trial, confirm, screen
from inferplan.workloads import SLO, Workload
from inferplan.workloads.arguments import MAX_RATE, MIN_RATE

# Loads are tried on the rungs of a ladder, each this many times the one below. The workload's own load is a rung, so
# that a fleet has headroom exactly when it passes the trial that a plan would give it.
STEP = 1.03
_OWN = 10_000  # the number of that rung. So far from 0, the search's strides are alike on all rungs
_ONE_RUNG = 0.4 / _OWN
_NEAR = 5  # rungs
_CLOSE_CALL = 2000  # requests that a run lasted before it failed
_SPAN = (0.002, 2)  # of what a backlog is served at: the least and the most that is tried
_MOST_WAIT_S = 600
_MOST_USERS = 10**9

_Test = Callable[[Scenario, SLO], Trial]


@dataclass(frozen=True)
class Limit:
    rung: int
    load: float  # requests a second or users, as the demand has it
    rate: float
    users: int
    binds: str
    run: FleetRun  # at this load, with the margin
    beyond: FleetRun | None  # the run that failed on the next rung


def load_at(demand: Demand, rung: int) -> float:
    load = demand.load * STEP ** (rung - _OWN)
    if demand.workload.users:
        return max(1, round(load))
    return load if rung == _OWN else float(f"{load:.3g}")


class Gauge:
    """Tries a fleet under more or less of a demand, and remembers the trials."""

    def __init__(self, started: Started, demand: Demand) -> None:
        self.started, self._demand = started, demand
        self._spec = started.spec(demand.slowdown)
        self._formula = SteadyState(self._spec, demand.mean)
        self._trials: dict[tuple[_Test, float], Trial] = {}
        self._low, self._high = self._span()

    def rung_of(self, load: float) -> int:
        return _OWN + round(math.log(load / self._demand.load, STEP))

    def passes_screen(self, rung: int) -> bool:
        return rung <= self._high and self._passes(screen, rung)

    def screened(self, guess: float, low: int = 0) -> int | None:
        """The highest rung that passes a short run, from `low` on."""
        start = self.rung_of(guess) if 0 < guess < math.inf else self._high
        return most(partial(self._passes, screen), max(low, self._low), self._high, start, 2 * _ONE_RUNG)

    def limit(self, guess: float, low: int = 0) -> Limit | None:
        """Confirmed by long runs. None if even a trickle, or the rung `low`, misses the target."""
        passes, low, high = partial(self._passes, confirm), max(low, self._low), self._high
        found = self._confirmed(low, self.screened(guess, low) or low)
        # Near the limit, chance can pass a load and fail a smaller one.
        if found and abs(found - _OWN) <= _NEAR and low <= _OWN <= high and passes(_OWN) != (found >= _OWN):
            low, high = (_OWN, high) if passes(_OWN) else (low, _OWN - 1)
            found = most(passes, low, high, _OWN, _ONE_RUNG)
        return None if found is None else self._limit_at(found)

    def _confirmed(self, low: int, start: int) -> int | None:
        """Screens err on the high side, which is the cheap one to come from: a run that fails ends early, and the
        earlier, the further off the limit is. So most searches need only one run that passes."""
        rung, high, stride = start, self._high, 1
        while low <= rung <= high and not (trial := self._trial(confirm, rung)).passed:
            high, rung = rung - 1, max(low, rung - stride)
            is_close = len(trial.run.outcomes) > _CLOSE_CALL and start - rung < _NEAR
            stride = 1 if is_close else 2 * stride
        return most(partial(self._passes, confirm), low, high, rung, _ONE_RUNG)

    def failure(self) -> str:
        """What a fleet with no limit fails on."""
        return self._trial(confirm, self._low).limit or THROUGHPUT

    def _span(self) -> tuple[int, int]:
        workload, slo, formula = self._demand.workload, self._demand.slo, self._formula
        replicas = self.started.deployment.replicas
        if not workload.users:
            least, top = (min(max(share * replicas * formula.rate_with_a_queue, MIN_RATE), MAX_RATE) for share in _SPAN)
            return min(self.rung_of(least) + 1, _OWN), self.rung_of(top) - 1
        users = formula.most_running + formula.full_rate * workload.think_s
        if slo.ttft_ms or slo.e2e_s:
            wait_s = min((slo.ttft_ms or math.inf) / 1000, slo.e2e_s or math.inf, _MOST_WAIT_S)
            users = _SPAN[1] * (users + formula.rate_with_a_queue * wait_s)
        return self.rung_of(1), self.rung_of(min(replicas * users, _MOST_USERS / STEP))

    def _workload(self, load: float) -> Workload:
        workload = self._demand.workload
        if load == self._demand.load:
            return workload
        return workload.with_load(users=round(load)) if workload.users else workload.with_load(rate=load)

    def _scenario(self, load: float) -> Scenario:
        deployment = self.started.deployment
        return Scenario(self._spec, deployment.replicas, deployment.router, self._workload(load))

    def _trial(self, test: _Test, rung: int) -> Trial:
        load = load_at(self._demand, rung)
        if (test, load) not in self._trials:
            self._trials[test, load] = test(self._scenario(load), self._demand.slo)
        return self._trials[test, load]

    def _passes(self, test: _Test, rung: int) -> bool:
        return self._trial(test, rung).passed

    def _limit_at(self, rung: int) -> Limit:
        load, workload, formula = load_at(self._demand, rung), self._demand.workload, self._formula
        run = self._trial(confirm, rung).run
        beyond = self._trial(confirm, rung + 1) if rung < self._high else None
        full = KV_POOL if formula.most_running == formula.pool_holds else THROUGHPUT
        # Little's law joins the two measures.
        answer_s = float(run.outcomes.e2e_ms[run.outcomes.completed].mean()) / 1000
        if workload.users:
            rate, users = load / (answer_s + workload.think_s), round(load)
        else:
            rate, users = load, max(1, round(load * answer_s))
        if beyond is None or beyond.limit is None:
            return Limit(rung, load, rate, users, full, run, None)
        return Limit(rung, load, rate, users, beyond.limit, run, beyond.run)
