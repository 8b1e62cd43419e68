"""Which replica gets a request."""

import random

from mypy_extensions import i64

from inferplan.simulator.core.ranks import most_load
from inferplan.simulator.core.replica import Replica
from inferplan.simulator.core.sequence import Sequence


class Router:
    """Round-robin. In the others, ties go to the first replica after the one last chosen, so that an idle fleet is
    used evenly."""

    def __init__(self) -> None:
        self.replicas: list[Replica] = []  # those that take requests
        self.looks = False  # at the replicas, which must then be up to date
        self._last: i64 = -1
        self._floor: i64 = 0  # no replica has fewer requests in flight

    def choose(self, sequence: Sequence) -> Replica:
        self._last = self._choose(sequence)
        return self.replicas[self._last]

    def lightened(self, replica: Replica) -> None:
        """Must be told when a replica is added or finishes a request."""
        if replica.in_flight < self._floor:
            self._floor = replica.in_flight

    def _choose(self, sequence: Sequence) -> i64:
        return (self._last + 1) % len(self.replicas)


class AtRandom(Router):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self._draw = random.Random(f"router {seed}").random

    def _choose(self, sequence: Sequence) -> i64:
        return int(self._draw() * len(self.replicas))


class LeastLoaded(Router):
    def __init__(self) -> None:
        super().__init__()
        self.looks = True

    def _choose(self, sequence: Sequence) -> i64:
        replicas = self.replicas
        count: i64 = len(replicas)
        best = place = first = (self._last + 1) % count
        least = replicas[best].in_flight
        while least > self._floor:
            place = place + 1 if place + 1 < count else 0
            if place == first:
                self._floor = least
            elif replicas[place].in_flight < least:
                best, least = place, replicas[place].in_flight
        return best


class CacheAware(LeastLoaded):
    """The most cached tokens, then the least load. It sees the real caches, as one fed by KV events does.

    A replica's cache is searched only if one look-up shows that it could beat the best so far.
    """

    def _choose(self, sequence: Sequence) -> i64:
        best = super()._choose(sequence)
        if not sequence.prefixes:
            return best
        replicas = self.replicas
        count: i64 = len(replicas)
        leader = replicas[best]
        limit = most_load(leader.in_flight)
        best_tokens = leader.cached_tokens(sequence) if leader.may_have(leader.place_of(sequence, 1)) else 0
        as_much, more = leader.place_of(sequence, best_tokens), leader.place_of(sequence, best_tokens + 1)
        for offset in range(count):
            place = (self._last + 1 + offset) % count
            replica = replicas[place]
            lighter = replica.in_flight < leader.in_flight
            if replica.in_flight <= limit and replica.may_have(as_much if lighter else more):
                tokens = replica.cached_tokens(sequence)
                if tokens > best_tokens or (tokens == best_tokens and lighter):
                    best, leader, best_tokens = place, replica, tokens
                    as_much, more = leader.place_of(sequence, tokens), leader.place_of(sequence, tokens + 1)
        return best


def router_for(rule: str, seed: int) -> Router:
    if rule == "random":
        return AtRandom(seed)
    return {"round-robin": Router, "least-loaded": LeastLoaded, "cache-aware": CacheAware}[rule]()
