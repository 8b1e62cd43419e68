"""Which replica gets a request."""

import random
from collections.abc import Callable

from inferplan.simulator.replica import Replica
from inferplan.simulator.sequence import Sequence

# The cache-aware router passes over a replica with more requests than 1.5 times the least loaded one's, plus 4.
_LOAD_RATIO = 1.5
_LOAD_SLACK = 4


class Router:
    """`loads` are the requests in flight on each replica; the fleet keeps them up to date. Ties go to the first
    replica after the one last chosen, so that an idle fleet is used evenly."""

    def __init__(self, rule: str, replicas: list[Replica], loads: list[int], seed: int) -> None:
        self._replicas = replicas
        self._loads = loads
        self._random = random.Random(f"router {seed}")
        self._last = -1
        self._rule = _RULES[rule]

    def choose(self, sequence: Sequence) -> int:
        self._last = self._rule(self, sequence)
        return self._last

    def _round_robin(self, sequence: Sequence) -> int:
        return (self._last + 1) % len(self._loads)

    def _at_random(self, sequence: Sequence) -> int:
        return int(self._random.random() * len(self._loads))

    def _least_loaded(self, sequence: Sequence) -> int:
        least = min(self._loads)
        try:
            return self._loads.index(least, self._last + 1)
        except ValueError:
            return self._loads.index(least)

    def _cache_aware(self, sequence: Sequence) -> int:
        """The most cached tokens, then the least load. It sees the real caches, as one fed by KV events does."""
        best = self._least_loaded(sequence)
        if not sequence.spans:
            return best
        loads = self._loads
        most_load = loads[best] * _LOAD_RATIO + _LOAD_SLACK
        best_tokens = 0
        for number in (*range(self._last + 1, len(loads)), *range(self._last + 1)):
            if loads[number] <= most_load:
                tokens = self._replicas[number].cached_tokens(sequence)
                if tokens > best_tokens or (tokens == best_tokens and loads[number] < loads[best]):
                    best, best_tokens = number, tokens
        return best


_RULES: dict[str, Callable[[Router, Sequence], int]] = {
    "round-robin": Router._round_robin,
    "random": Router._at_random,
    "least-loaded": Router._least_loaded,
    "cache-aware": Router._cache_aware,
}
