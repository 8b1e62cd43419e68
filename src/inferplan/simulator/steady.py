"""Clients of a service that has been running for a while, and goes on after the last request that is measured.

Waiting for a cold start to wear off takes many times a request's life, and users who start together stay in waves for
ever. So the run opens with about as many requests as would be in flight, each some way into its answer. More follow
as a lead-in, then the measured ones, then more until those have all finished. The extras are copies in other words.
"""

import random
from collections.abc import Iterator
from itertools import accumulate, count, islice
from statistics import fmean

from inferplan.errors import InferplanError
from inferplan.physics.contract import Limits, StepCost
from inferplan.simulator.clients import UNMEASURED, Clients, ClosedLoop, OpenLoop, in_arrival_order, to_ps
from inferplan.simulator.sequence import Sequence
from inferplan.simulator.typical import Typical
from inferplan.workloads.request import Request

_GOLDEN = 0.6180339887498949  # its multiples spread evenly over 0 to 1, however many are taken
_SAMPLE = 256
_MOST_IN_FLIGHT = 1_000_000


def steady_clients(
    requests: list[Request],
    limits: Limits,
    cost: StepCost,
    *,
    replicas: int,
    users: int | None,
    think_s: float,
    caches: bool,
    seed: int,
) -> Clients:
    sample = requests[:: len(requests) // _SAMPLE + 1]
    typical = Typical(
        limits,
        cost,
        input_tokens=fmean(request.input_tokens for request in sample),
        output_tokens=fmean(request.output_tokens for request in sample),
        cached_tokens=fmean(sum(tokens for _, tokens in request.pieces) for request in sample) if caches else 0,
    )
    if users is None:
        return _open_loop(requests, typical, replicas)

    each = typical.running(0, users / replicas, think_s)
    running = min(users, each * replicas)
    thinking = users - running
    if each == typical.most_running:
        thinking = min(thinking, round(typical.rate(each) * think_s * replicas))
    in_flight = users - thinking
    if in_flight > _MOST_IN_FLIGHT:
        message = f"at most {_MOST_IN_FLIGHT:,} users can wait for an answer at once, not {in_flight:,}"
        raise InferplanError(message, argument="users")
    after = _most_after(requests, in_flight)

    # People do not think for a fixed time, and users who did would never collide.
    draw = random.Random(f"think {seed}")

    def think_ps() -> int:
        return to_ps(think_s * draw.expovariate(1))

    def sequences() -> Iterator[Sequence]:
        copies = _copies(requests)
        yield from _under_way(copies, running)
        yield from (Sequence(copy, 0, UNMEASURED) for copy in islice(copies, in_flight))
        yield from (Sequence(request, 0, index) for index, request in enumerate(requests))
        yield from (Sequence(copy, 0, UNMEASURED) for copy in islice(copies, after))

    # The thinkers come back in order, each a think time over their number after the last. Few of millions get a turn.
    left = range(thinking, max(0, thinking - running - len(requests) - after), -1)
    starts_ps = [0] * in_flight + list(accumulate(think_ps() // number for number in left))
    return ClosedLoop(sequences(), starts_ps, think_ps, cost)


def _open_loop(requests: list[Request], typical: Typical, replicas: int) -> Clients:
    order = in_arrival_order(requests)
    first_s, last_s = requests[order[0]].arrival_s, requests[order[-1]].arrival_s
    gap_s = (last_s - first_s) / (len(requests) - 1)
    each = typical.running(1 / (gap_s * replicas))
    # Below one request a replica, the share of the time that one is there.
    running = round(replicas * min(each, each / (gap_s * replicas * typical.rate(each))))

    def sequences() -> Iterator[Sequence]:
        copies = _copies(requests)
        yield from _under_way(copies, running)
        for number, copy in enumerate(islice(copies, running), 1):
            yield Sequence(copy, to_ps(number * gap_s), UNMEASURED)
        shift_s = (running + 1) * gap_s - first_s
        for index in order:
            yield Sequence(requests[index], to_ps(shift_s + requests[index].arrival_s), index)
        for number, copy in enumerate(islice(copies, _most_after(requests, running)), 1):
            yield Sequence(copy, to_ps(shift_s + (last_s + number * gap_s)), UNMEASURED)

    return OpenLoop(sequences())


def _most_after(requests: list[Request], in_flight: int) -> int:
    """Enough to outlast an answer several times the mean. The limit matters only when a queue is growing."""
    return 8 * (in_flight + 1) + len(requests) // 4


def _under_way(copies: Iterator[Request], number: int) -> Iterator[Sequence]:
    for turn, copy in enumerate(islice(copies, number), 1):
        emitted = int(turn * _GOLDEN % 1 * copy.output_tokens)
        sequence = Sequence(Request(0, copy.input_tokens + emitted, copy.output_tokens - emitted), 0, UNMEASURED)
        sequence.computed = sequence.length - 1
        yield sequence


def _copies(requests: list[Request]) -> Iterator[Request]:
    """The requests over and over, sharing text among themselves as the real ones do, but none with those."""
    for lap in count():
        for request in requests:
            if request.pieces:
                yield request._replace(
                    pieces=tuple((hash((lap, 2 * content)), tokens) for content, tokens in request.pieces),
                    output_id=None if request.output_id is None else hash((lap, 2 * request.output_id)),
                )
            else:
                yield request
