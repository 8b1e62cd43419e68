"""The smallest fleet of one candidate that serves a load within its target, found by trials."""

import math
from dataclasses import dataclass, replace

from inferplan.answers.plan.bounds import Bound, tuned
from inferplan.answers.plan.candidates import Candidate, Fleet
from inferplan.answers.plan.demand import Demand
from inferplan.deployment.layout import MAX_REPLICAS
from inferplan.physics.replica import ReplicaSpec
from inferplan.physics.steady_state import SteadyState
from inferplan.trials.parts import Scenario
from inferplan.trials.search import fewest
from inferplan.trials.trial import confirm, screen

MOST_REPLICAS = MAX_REPLICAS // 2  # which leaves room for spare ones

# Large fleets are sized to within these shares.
_SCREENED_TO = 0.025
_CONFIRMED_TO = 0.01
_NEARLY_IDLE = 0.02  # requests in flight on a replica, below which more replicas cannot help


@dataclass(frozen=True)
class Sized:
    """`fleet` is None if none up to the ceiling will do; `least` is then the cost of the next one up."""

    fleet: Fleet | None
    least: float  # the fleet's cost: USD an hour for a service, and in all for a job
    binds: str | None = None  # what went wrong with the largest fleet that failed
    router: str = "least-loaded"
    fewest: int = 1  # working replicas; fewer have failed
    confirmed: bool = True  # or else `fleet` has only been screened, or is the next after those that failed
    attempts: int = 0  # to confirm it


def least_replicas(bound: Bound, demand: Demand) -> int:
    return max(1, math.ceil(demand.least_load / bound.most))


def screen_service(candidate: Candidate, bound: Bound, demand: Demand, ceiling: float, low: int) -> Sized:
    """Only a cache-aware router can be so much better or worse than the next that a short run tells them apart."""
    routers = demand.routers if demand.routers[0] == "cache-aware" else demand.routers[:1]
    sizing = _Sizing(candidate, bound, demand, routers, confirms=False)
    likely, high = math.ceil(demand.likely_load / bound.likely), sizing.most_for(ceiling)
    # Most candidates lose, and one run at the ceiling shows that.
    guess = high if high <= 1.15 * likely else likely
    return sizing.result(fewest(sizing.passes, low, high, guess, _SCREENED_TO), max(low, high + 1))


def confirm_service(candidate: Candidate, bound: Bound, demand: Demand, earlier: Sized) -> Sized:
    """Tries the fleet that is proposed, and smaller ones if it passes, since a screen can be wrong either way. If it
    fails, a larger one is proposed but not tried: at that price another candidate may be cheaper."""
    assert earlier.fleet is not None
    routers = tuple(dict.fromkeys([earlier.router, *demand.routers]))
    sizing = _Sizing(candidate, bound, demand, routers, confirms=True, binds=earlier.binds)
    # Each attempt reaches further beyond the last failure.
    reach = 2 * _CONFIRMED_TO * 3**earlier.attempts
    low, high = least_replicas(bound, demand), sizing.most_for(earlier.fleet.usd_per_hour * (1 + reach))
    if earlier.attempts:
        low = earlier.fewest
        found = fewest(sizing.passes, low, high, high, _CONFIRMED_TO, stride=reach / 2 / (1 + reach))
    else:
        found = fewest(sizing.passes, low, high, earlier.fleet.working, _CONFIRMED_TO)
    sized = sizing.result(found, max(low, high + 1))
    if found or math.isinf(sized.least):
        return sized
    return replace(sized, fleet=candidate.cheapest(sized.fewest), confirmed=False, attempts=earlier.attempts + 1)


class _Sizing:
    """A fleet passes if it does with any of the routers. The one that last passed is tried first."""

    def __init__(
        self,
        candidate: Candidate,
        bound: Bound,
        demand: Demand,
        routers: tuple[str, ...],
        *,
        confirms: bool,
        binds: str | None = None,
    ) -> None:
        self._candidate, self._demand, self._routers, self._confirms = candidate, demand, routers, confirms
        self._spec = tuned(candidate, bound, demand).spec(demand.slowdown)
        self._most = _most_worth_trying(self._spec, demand)
        self._passed_with: dict[int, str | None] = {}  # the router, by working replicas
        self._binds, self._largest_failed = binds, 0

    def most_for(self, usd_per_hour: float) -> int:
        return self._most if math.isinf(usd_per_hour) else min(self._most, self._candidate.most_working(usd_per_hour))

    def passes(self, replicas: int) -> bool:
        working = self._candidate.cheapest(replicas).working  # what is bought for so many may hold more
        if working not in self._passed_with:
            routers = self._routers if working > 1 else self._routers[:1]
            router = self._passed_with[working] = next((each for each in routers if self._try(working, each)), None)
            if router:
                self._routers = tuple(dict.fromkeys([router, *self._routers]))
        return self._passed_with[working] is not None

    def result(self, found: int | None, untried: int) -> Sized:
        candidate = self._candidate
        if found is None:
            least = math.inf if untried > self._most else candidate.cheapest(untried).usd_per_hour
            return Sized(None, least, self._binds, self._routers[0], untried, self._confirms)
        fleet = candidate.cheapest(found)
        failed = max(0, candidate.most_working(fleet.usd_per_hour * (1 - 1e-7)))
        router = self._passed_with[fleet.working] or ""
        return Sized(fleet, fleet.usd_per_hour, self._binds, router, failed + 1, self._confirms)

    def _try(self, working: int, router: str) -> bool:
        """Another router than the likeliest is screened before it is confirmed."""
        scenario, slo = Scenario(self._spec, working, router, self._demand.workload), self._demand.slo
        if router != self._routers[0]:
            return screen(scenario, slo).passed and (not self._confirms or confirm(scenario, slo).passed)
        limit = (confirm if self._confirms else screen)(scenario, slo).limit
        if limit and working > self._largest_failed:
            self._binds, self._largest_failed = limit, working
        return limit is None


def _most_worth_trying(spec: ReplicaSpec, demand: Demand) -> int:
    workload = demand.workload
    alone_s = 1 / SteadyState(spec, demand.mean).rate(1)
    rate = demand.likely_load / (alone_s + workload.think_s) if workload.users else demand.likely_load
    enough = math.ceil(rate * alone_s / _NEARLY_IDLE / min(1.0, workload.burstiness)) + 4
    return min(enough, workload.users or enough, MOST_REPLICAS)
