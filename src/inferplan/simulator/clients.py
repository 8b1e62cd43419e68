"""Who sends requests, and when."""

from collections.abc import Callable, Iterable
from heapq import heapify, heappop, heappush
from typing import Protocol

from inferplan.physics.contract import StepCost
from inferplan.simulator.replica import NEVER
from inferplan.simulator.sequence import Sequence
from inferplan.units import PS_PER_S
from inferplan.workloads.request import Request

UNMEASURED = -1  # the index of a request that is sent only to keep up the load


class Clients(Protocol):
    next_ps: int  # NEVER while nobody is about to send
    react: bool  # whether an answer leads to another request

    def send(self) -> Sequence:
        """The request that arrives at `next_ps`."""

    def answered(self, sequence: Sequence) -> None: ...


class OpenLoop:
    """Requests arrive at their own times, whatever the server does."""

    react = False

    def __init__(self, sequences: Iterable[Sequence]) -> None:
        """The sequences come in order of arrival."""
        self._sequences = iter(sequences)
        self._next = next(self._sequences)
        self.next_ps = self._next.arrival_ps

    def send(self) -> Sequence:
        sequence = self._next
        self._next = next(self._sequences, sequence)
        self.next_ps = NEVER if self._next is sequence else self._next.arrival_ps
        return sequence

    def answered(self, sequence: Sequence) -> None:
        pass


class ClosedLoop:
    """Each user waits for an answer, thinks, and then sends the next request that nobody has sent."""

    react = True

    def __init__(
        self, sequences: Iterable[Sequence], starts_ps: list[int], think_ps: Callable[[], int], cost: StepCost
    ) -> None:
        self._sequences = iter(sequences)
        self._next: Sequence | None = next(self._sequences)
        self._free_ps = [*starts_ps, NEVER]
        heapify(self._free_ps)
        self._think_ps = think_ps
        self._cost = cost
        self.next_ps = self._free_ps[0]

    def send(self) -> Sequence:
        sequence = self._next
        assert sequence is not None
        sequence.arrival_ps = sequence.ready_ps = heappop(self._free_ps)
        self._next = next(self._sequences, None)
        self.next_ps = self._free_ps[0] if self._next else NEVER
        return sequence

    def answered(self, sequence: Sequence) -> None:
        if self._next:
            wait_ps = self._cost.front_end_ps(sequence.request.input_tokens) + self._think_ps()
            heappush(self._free_ps, sequence.finish_ps + wait_ps)
            self.next_ps = self._free_ps[0]


def to_ps(seconds: float) -> int:
    return round(seconds * PS_PER_S)


def in_arrival_order(requests: list[Request]) -> list[int]:
    arrivals = [request.arrival_s for request in requests]
    return sorted(range(len(requests)), key=arrivals.__getitem__)


def cold_clients(requests: list[Request], users: int | None, think_s: float, cost: StepCost) -> Clients:
    """Clients of an empty server. Users all start at once, as in a benchmark tool."""
    if users is None:
        return OpenLoop(
            Sequence(requests[index], round(requests[index].arrival_s * PS_PER_S), index)
            for index in in_arrival_order(requests)
        )
    think_ps = to_ps(think_s)
    sequences = (Sequence(request, 0, index) for index, request in enumerate(requests))
    return ClosedLoop(sequences, [0] * min(users, len(requests)), lambda: think_ps, cost)
