"""A whole run: clients, a router and identical replicas."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from heapq import heappop, heappush

from inferplan.errors import InferplanError
from inferplan.physics.contract import Limits, StepCost
from inferplan.simulator.clients import UNMEASURED, Clients, cold_clients
from inferplan.simulator.gaps import TokenGaps
from inferplan.simulator.outcomes import Outcomes
from inferplan.simulator.replica import NEVER, Replica, Turn
from inferplan.simulator.routers import Router
from inferplan.simulator.sequence import Sequence
from inferplan.simulator.steady import steady_clients
from inferplan.simulator.tiers import Caching
from inferplan.simulator.typical import Typical
from inferplan.workloads.request import Request

# Finished requests are packed into arrays this many at a time: fewer where the caller may want to stop.
_PART = 2048
_WATCHED_PART = 64


@dataclass(frozen=True, eq=False)
class Run:
    outcomes: Outcomes  # of every request, unless the run was stopped
    gaps: TokenGaps | None
    stopped: bool
    capacity_per_s: float  # of the fleet, roughly, for requests like those completed; 0 if none were
    steady: bool
    busy_share: float
    mean_batch: float  # running requests on a replica, while it is busy
    mean_kv_share: float
    peak_kv_share: float


def run_fleet(
    requests: list[Request],
    limits: Limits,
    cost: StepCost,
    *,
    replicas: int = 1,
    router: str = "least-loaded",
    caching: Caching | None = None,
    users: int | None = None,
    think_s: float = 0.0,
    steady: bool = False,
    seed: int = 0,
    keep_gaps: bool = False,
    watch: Callable[[Turn], None] | None = None,
    stop: Callable[[Outcomes], bool] | None = None,
) -> Run:
    """Serve `requests` at their own times, or in their order from `users` in a closed loop.

    `steady` measures them in the middle of a longer run; a job that arrives all at once has no such middle.
    `watch` sees each turn of each replica. `stop` sees finished requests a few at a time, and ends the run with True.
    """
    if not requests:
        raise InferplanError("there are no requests to simulate")
    caching = caching or Caching()
    steady = steady and (users is not None or any(each.arrival_s != requests[0].arrival_s for each in requests))
    if steady:
        caches = caching.reuse != "off"
        clients = steady_clients(
            requests, limits, cost, replicas=replicas, users=users, think_s=think_s, caches=caches, seed=seed
        )
    else:
        clients = cold_clients(requests, users, think_s, cost)
    gaps = TokenGaps() if keep_gaps else None
    members = [Replica(limits, cost, caching, number=number, gaps=gaps, watch=watch) for number in range(replicas)]
    tally = _Tally(len(requests), cost, stop)
    last_ps = _Fleet(members, router, seed, clients, tally).serve()

    busy_ps = sum(member.busy_ps for member in members)
    fleet_ps = max(busy_ps, last_ps * replicas, 1)
    pool_bytes = max(limits.pool.size_bytes, 1)
    outcomes = tally.outcomes()
    return Run(
        outcomes=outcomes,
        gaps=gaps,
        stopped=len(outcomes) < len(requests),
        capacity_per_s=replicas * _capacity_per_s(outcomes, limits, cost),
        steady=steady,
        busy_share=busy_ps / fleet_ps,
        mean_batch=sum(member.batch_ps for member in members) / max(busy_ps, 1),
        mean_kv_share=sum(member.used_byte_ps for member in members) / (fleet_ps * pool_bytes),
        peak_kv_share=max(member.peak_bytes for member in members) / pool_bytes,
    )


def _capacity_per_s(outcomes: Outcomes, limits: Limits, cost: StepCost) -> float:
    done = outcomes.completed
    count = int(done.sum())
    if not count:
        return 0.0
    typical = Typical(
        limits,
        cost,
        input_tokens=int(outcomes.input_tokens[done].sum()) / count,
        output_tokens=int(outcomes.output_tokens[done].sum()) / count,
        cached_tokens=int(outcomes.cached_tokens.sum()) / count,
    )
    return typical.capacity()


class _Tally:
    """The measured requests that have finished. Sequences are not kept, since a million would fill memory."""

    def __init__(self, expected: int, cost: StepCost, stop: Callable[[Outcomes], bool] | None) -> None:
        self.wanted = expected  # 0 once the run is over
        self._front_end_ps = cache(cost.front_end_ps)
        self._stop = stop
        self._part_size = _WATCHED_PART if stop else _PART
        self._fresh: list[Sequence] = []
        self._parts: list[Outcomes] = []

    def add(self, sequence: Sequence) -> None:
        if sequence.index == UNMEASURED or not self.wanted:
            return
        self.wanted -= 1
        self._fresh.append(sequence)
        if len(self._fresh) == self._part_size:
            self._parts.append(Outcomes.of(self._fresh, self._front_end_ps))
            self._fresh = []
            if self._stop and self._stop(self._parts[-1]):
                self.wanted = 0

    def outcomes(self) -> Outcomes:
        return Outcomes.joined([*self._parts, Outcomes.of(self._fresh, self._front_end_ps)])


class _Fleet:
    """Replicas meet only at the router, so each is advanced only when it has an event or gets a request."""

    def __init__(self, replicas: list[Replica], router: str, seed: int, clients: Clients, tally: _Tally) -> None:
        self._replicas = replicas
        self._loads = [0] * len(replicas)
        self._router = Router(router, replicas, self._loads, seed) if len(replicas) > 1 else None
        self._clients = clients
        self._tally = tally

    def serve(self) -> int:
        """Run until the measured requests have finished. Returns the time that the replicas' totals run to."""
        if not self._router and not self._clients.react:
            self._feed(self._replicas[0])
        self._take_events_in_order()
        now_ps = max(replica.now_ps for replica in self._replicas)
        for replica in self._replicas:
            replica.advance(now_ps)
            replica.end_leap()
            replica.advance(replica.next_step_ps() or now_ps)
        return now_ps

    def _feed(self, replica: Replica) -> None:
        """Nobody looks at a lone replica in an open loop, so it can run from one arrival straight to the next."""
        clients, tally = self._clients, self._tally
        while tally.wanted and clients.next_ps != NEVER:
            replica.enqueue(clients.send())
            for sequence in replica.drain():
                tally.add(sequence)

    def _take_events_in_order(self) -> None:
        replicas, clients, tally, loads = self._replicas, self._clients, self._tally, self._loads
        events = sorted([(NEVER, 0), *((replica.next_event_ps, number) for number, replica in enumerate(replicas))])
        while tally.wanted:
            if events[0][0] <= clients.next_ps:
                event_ps, number = heappop(events)
                replica = replicas[number]
                if event_ps != replica.next_event_ps:
                    continue  # an arrival cut that leap short
                # A replica may run on to the next arrival, unless an answer could bring an earlier one.
                replica.advance(event_ps if clients.react or clients.next_ps == NEVER else clients.next_ps)
            else:
                sequence = clients.send()
                number = sequence.replica = self._router.choose(sequence) if self._router else 0
                loads[number] += 1
                replica = replicas[number]
                event_ps = replica.next_event_ps
                replica.enqueue(sequence)
            if event_ps != replica.next_event_ps != NEVER:
                heappush(events, (replica.next_event_ps, number))
            for sequence in replica.drain():
                loads[number] -= 1
                clients.answered(sequence)
                tally.add(sequence)
