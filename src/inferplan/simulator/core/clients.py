"""Who sends requests, and when."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush
from typing import Final

from mypy_extensions import i64

from inferplan.physics.replica import StepCost
from inferplan.simulator.core.cluster import Cluster
from inferplan.simulator.core.sequence import CAUSES, NEVER, Sequence
from inferplan.workloads.request import Request

_PS_PER_S: Final = 1e12
_GOLDEN: Final = 0.6180339887498949  # its multiples spread evenly over 0 to 1, however many are taken


class Clients:
    """An open loop: requests arrive at their own times, less `origin_s`, whatever the server does.

    The first `under_way` of them are there from the start, each some way into its answer. A sequence's index counts
    from the request at `first_measured`.
    """

    def __init__(self, requests: list[Request], under_way: i64, first_measured: i64, origin_s: float) -> None:
        self.react = False  # whether an answer leads to another request
        self._requests = requests
        self._under_way = under_way
        self._first_measured = first_measured
        self._origin_s = origin_s
        self._sent: i64 = 0
        self.next_ps = self._arrival_ps()  # NEVER while nobody is about to send

    def send(self) -> Sequence:
        """The request that arrives at `next_ps`."""
        sent = self._sent
        sequence = Sequence(self._requests[sent], self.next_ps, sent - self._first_measured)
        self._sent = sent + 1
        if sent < self._under_way:
            sequence.resume(int(float(sent + 1) * _GOLDEN % 1.0 * float(sequence.output_tokens)))
        self._move_on()
        return sequence

    def answered(self, sequence: Sequence) -> None:
        pass

    def _move_on(self) -> None:
        self.next_ps = self._arrival_ps() if self._sent < len(self._requests) else NEVER

    def _arrival_ps(self) -> int:
        if self._sent < self._under_way:
            return 0
        return round((self._requests[self._sent].arrival_s - self._origin_s) * _PS_PER_S)


class Users(Clients):
    """A closed loop: each user waits for an answer, thinks, and then sends the next request that nobody has sent."""

    def __init__(
        self,
        requests: list[Request],
        under_way: i64,
        first_measured: i64,
        starts_ps: list[int],
        think_ps: Callable[[], int],
        cost: StepCost,
    ) -> None:
        super().__init__(requests, under_way, first_measured, 0.0)
        self.react = True
        self._free_ps = [*starts_ps, NEVER]
        heapify(self._free_ps)
        self._think_ps = think_ps
        self._cost = cost
        self.next_ps = self._free_ps[0]

    def answered(self, sequence: Sequence) -> None:
        if self._sent < len(self._requests):
            wait_ps = self._cost.front_end_ps(sequence.index) + self._think_ps()
            heappush(self._free_ps, sequence.finish_ps + wait_ps)
            self.next_ps = self._free_ps[0]

    def _move_on(self) -> None:
        heappop(self._free_ps)
        self.next_ps = self._free_ps[0] if self._sent < len(self._requests) else NEVER


def serve(cluster: Cluster, clients: Clients, measured: i64, wanted: i64) -> list[int]:
    """Run until `wanted` more of the first `measured` indexes have finished. Returns their rows of an Outcomes table,
    end to end: sequences are not kept, since a million would fill memory."""
    cells: list[int] = []
    cluster.keep_order(clients.react or clients.next_ps == NEVER)
    while wanted > 0:
        event_ps = cluster.next_event_ps()
        if event_ps > clients.next_ps:
            sequence = clients.send()
            cluster.submit(sequence, cluster.route(sequence))
            if clients.next_ps == NEVER:
                cluster.keep_order(True)
        elif clients.react or clients.next_ps == NEVER:
            cluster.advance_warily(event_ps, clients.next_ps)
        else:
            cluster.advance(clients.next_ps)
        if cluster.finished:
            for sequence in cluster.finished:
                clients.answered(sequence)
                if 0 <= sequence.index < measured:
                    cells += outcome_row(sequence, cluster.replicas[sequence.replica].cost)
                    wanted -= 1
            cluster.finished = []
    return cells


def outcome_row(sequence: Sequence, cost: StepCost) -> list[int]:
    return [
        sequence.index,
        sequence.replica,
        sequence.input_tokens,
        sequence.output_tokens,
        sequence.cached_tokens,
        sequence.preemptions,
        0 if sequence.rejected is None else CAUSES.index(sequence.rejected),
        sequence.arrival_ps,
        sequence.ready_ps,
        sequence.start_ps,
        sequence.first_token_ps,
        sequence.finish_ps,
        cost.front_end_ps(sequence.index),
    ]
