"""Groups of replicas behind their routers, on one clock."""

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush

from mypy_extensions import i64

from inferplan.physics.replica import ReplicaSpec
from inferplan.simulator.core.gaps import GapLog
from inferplan.simulator.core.readings import StepRun
from inferplan.simulator.core.replica import Replica
from inferplan.simulator.core.routers import router_for
from inferplan.simulator.core.sequence import NEVER, Sequence


class Group:
    """Replicas of one kind behind one router. Their role is "both", or in a PooledCluster "prefill" or "decode"."""

    def __init__(
        self, spec: ReplicaSpec, replicas: int, router: str = "least-loaded", *, seed: int = 0, role: str = "both"
    ) -> None:
        self.spec = spec
        self.first_replicas = replicas
        self.seed = seed
        self.router = router_for(router, seed)
        self.follows_caches = router == "cache-aware"
        self.role = role


class Cluster:
    """Requests enter the first group. Replicas meet only at the router, so each is advanced only when it has an event
    or gets a request."""

    def __init__(
        self, groups: list[Group], gaps: GapLog | None = None, watch: Callable[[StepRun], None] | None = None
    ) -> None:
        self.replicas: list[Replica] = []  # by number, drained ones too
        self.finished: list[Sequence] = []  # completed, rejected or cancelled; the caller empties it
        self._entry = groups[0]
        self._group_of: list[Group] = []
        self._gaps, self._watch = gaps, watch
        self._events: list[tuple[int, i64]] = []  # a heap of (when, replica's number)
        self._in_order = True
        for group in groups:
            for _ in range(group.first_replicas):
                self.add(group)

    def add(self, group: Group) -> Replica:
        """A new replica, with cold caches, takes requests from now on."""
        number = len(self.replicas)
        replica = Replica(group.spec, number, self._gaps, self._watch, group.seed, group.role, group.follows_caches)
        self.replicas.append(replica)
        self._group_of.append(group)
        group.router.replicas.append(replica)
        group.router.lightened(replica)
        return replica

    def drain(self, replica: Replica) -> None:
        """It gets no more requests, and finishes those that it has. Its group must keep one replica."""
        self._group_of[replica.number].router.replicas.remove(replica)

    def route(self, sequence: Sequence) -> Replica:
        """The cluster must have been advanced to the request's arrival."""
        return self._entry.router.choose(sequence)

    def submit(self, sequence: Sequence, replica: Replica) -> None:
        sequence.replica = replica.number
        replica.in_flight += 1
        event_ps = replica.next_event_ps
        replica.enqueue(sequence, sequence.arrival_ps)
        self._settle(replica, event_ps)

    def cancel(self, sequence: Sequence, now_ps: int) -> None:
        """For a request that is on a replica."""
        replica = self.replicas[sequence.replica]
        event_ps = replica.next_event_ps
        replica.advance(now_ps)
        replica.cancel(sequence)
        self._settle(replica, event_ps)

    def warm(self, sequences: list[Sequence], in_flight: int) -> None:
        """Before the first request: fill the caches as these would have, with so many of them in flight at a time."""
        router = self._entry.router
        recent: deque[Sequence] = deque()
        for sequence in sequences:
            replica = router.choose(sequence)
            sequence.replica = replica.number
            replica.warm(sequence)
            replica.in_flight += 1
            recent.append(sequence)
            if len(recent) > in_flight:
                self._forget(recent.popleft())
        for sequence in recent:
            self._forget(sequence)

    def keep_order(self, wanted: bool) -> None:
        """Where nobody looks at the replicas between requests, it is quicker to advance each only when it gets one.
        Until order is wanted again, `advance` then does nothing."""
        router = self._entry.router
        in_order = wanted or (router.looks and len(router.replicas) > 1)
        if in_order != self._in_order:
            self._in_order, self._events = in_order, []
            for replica in self.replicas:
                self._settle(replica, NEVER)

    def next_event_ps(self) -> int:
        """Nothing happens before this."""
        return self._events[0][0] if self._events else NEVER

    def advance(self, to_ps: int) -> None:
        events = self._events
        while events and events[0][0] <= to_ps:
            event_ps, number = heappop(events)
            if self.replicas[number].next_event_ps == event_ps:  # or else an arrival has cut that leap short
                self.advance_replica(self.replicas[number], to_ps)

    def advance_warily(self, event_ps: int, arrival_ps: int) -> None:
        """To the next event, where an answer may bring a request. A lone replica has no order to keep with others, so
        it goes on to its first answer, or to the arrival that is already known."""
        if len(self.replicas) > 1:
            self.advance(event_ps)
            return
        replica = self.replicas[0]
        while replica.in_flight and replica.next_event_ps <= arrival_ps and not replica.has_finished():
            replica.advance(replica.next_event_ps)
        self._events.clear()
        self._settle(replica, NEVER)

    def advance_replica(self, replica: Replica, to_ps: int) -> None:
        event_ps = replica.next_event_ps
        replica.advance(to_ps)
        self._settle(replica, event_ps)

    def _settle(self, replica: Replica, event_ps: int) -> None:
        """After any change to a replica whose next event was at `event_ps`."""
        if self._in_order and replica.next_event_ps != event_ps and replica.next_event_ps != NEVER:
            heappush(self._events, (replica.next_event_ps, replica.number))
        if replica.has_finished():
            for sequence in replica.take_finished():
                self._lighten(replica)
                self._finish(sequence)

    def _finish(self, sequence: Sequence) -> None:
        self.finished.append(sequence)

    def _forget(self, warmed: Sequence) -> None:
        self.replicas[warmed.replica].forget(warmed)
        self._lighten(self.replicas[warmed.replica])

    def _lighten(self, replica: Replica) -> None:
        replica.in_flight -= 1
        self._group_of[replica.number].router.lightened(replica)
