"""The load of one run: open or closed, from a cold start or in steady service.

Waiting for a cold start to wear off takes many times a request's life, and users who start together stay in waves for
ever. So a steady run opens with caches that earlier requests have filled, and with about as many requests as would be
in flight, each some way into its answer. More follow as a lead-in, then the measured ones, then more until those have
all finished. Arrivals are left as chance makes them, and users pause for random times.
"""

import math
import random
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from inferplan.errors import InferplanError
from inferplan.physics.replica import ReplicaSpec, StepCost
from inferplan.physics.steady_state import MeanRequest, SteadyState
from inferplan.simulator.core.clients import Clients, Users
from inferplan.simulator.sample import reuse_horizon, sample_of
from inferplan.units import PS_PER_S
from inferplan.workloads import Request, Workload

_MOST_IN_FLIGHT = 1_000_000
_MOST_EXTRA = 65_536  # requests of history, or of lead-in or tail beyond those in flight
_MOST_COPIES = 16  # a cache-aware router copies a prefix to another replica whenever its holders are busy
_MOST_KEPT = 200_000  # a search draws the same requests again and again, so up to so many are remembered


class Occupancy(NamedTuple):
    """Where a fleet's requests are in steady service, by formula."""

    running: int
    in_flight: int  # running or waiting; any other users are thinking


@dataclass(frozen=True, eq=False)
class Load:
    """Requests at their own times, which may follow any curve, or in their order from `users` in a closed loop."""

    requests: list[Request]
    measured: range  # places in `requests`
    users: int | None = None
    think_s: float = 0.0
    seed: int = 0
    history: tuple[Request, ...] = ()  # has passed through the caches before the run
    occupancy: Occupancy | None = None  # at the start; None if that is cold
    order: list[int] | None = None  # where each request stood before they were sorted by arrival

    @classmethod
    def cold(cls, requests: list[Request], users: int | None = None, think_s: float = 0.0, seed: int = 0) -> "Load":
        """For an empty server. Users all start at once and pause for exactly `think_s`, as in a benchmark tool."""
        if not requests:
            raise InferplanError("there are no requests to simulate")
        load = cls(requests, range(len(requests)), users, think_s, seed)
        if users or all(first.arrival_s <= second.arrival_s for first, second in pairwise(requests)):
            return load
        order = sorted(load.measured, key=lambda place: requests[place].arrival_s)
        return replace(load, requests=[requests[place] for place in order], order=order)

    @property
    def steady(self) -> bool:
        return self.occupancy is not None

    def clients(self, cost: StepCost) -> Clients:
        running, first = self.occupancy.running if self.occupancy else 0, self.measured.start
        if self.users is None:
            origin_s = self.requests[max(0, running - 1)].arrival_s if first else 0.0
            return Clients(self.requests, running, first, origin_s)
        think_ps = round(self.think_s * PS_PER_S)
        if self.occupancy is None:
            return Users(self.requests, 0, first, [0] * min(self.users, len(self.requests)), lambda: think_ps, cost)
        draw = random.Random(f"think {self.seed}").expovariate

        def pause_ps() -> int:
            return think_ps and round(think_ps * draw(1))

        # The thinkers come back in order, each a pause over their number after the last. Few of millions get a turn.
        thinking = self.users - self.occupancy.in_flight
        left = range(thinking, max(0, thinking - len(self.requests)), -1)
        starts_ps = [0] * self.occupancy.in_flight + list(accumulate(pause_ps() // number for number in left))
        return Users(self.requests, running, first, starts_ps, pause_ps, cost)


def cold_load(workload: Workload) -> Load:
    requests = drawn(workload, rescaled=True)
    return Load(requests, range(len(requests)), workload.users, workload.think_s, workload.seed)


def steady_load(workload: Workload, spec: ReplicaSpec, replicas: int, router: str) -> Load:
    """A job arrives all at once, so it has no steady service."""
    if workload.is_job:
        return cold_load(workload)
    mean = sample_of(workload, spec.for_prompts.caching.reuse, spec.limits.max_model_len).mean
    occupancy = occupancy_of(workload, spec, replicas)
    if workload.is_trace:
        return padded(cold_load(workload), occupancy)
    lead, tail = _lead_and_tail(occupancy)
    history = _history(
        workload, spec.for_prompts, spec.prefill.replicas_for(replicas) if spec.prefill else replicas, router, mean
    )
    # Rounded up, so that fleets of about one size are measured on the same requests.
    first, last = _rounded_up(history + lead), _rounded_up(tail)
    requests = drawn(workload.with_load(requests=first + workload.count + last), rescaled=False)
    return Load(
        requests=requests[first - lead :],
        measured=range(lead, lead + workload.count),
        users=workload.users,
        think_s=workload.think_s,
        seed=workload.seed,
        history=tuple(requests[first - lead - history : first - lead]),
        occupancy=occupancy,
    )


def padded(load: Load, occupancy: Occupancy) -> Load:
    """Steady service around requests that cannot be drawn further, such as a log's. The warm-up requests copy the
    measured ones' lengths, with new content so that they leave nothing in the caches for them."""
    requests, count = load.requests, len(load.requests)
    first_s, last_s = requests[0].arrival_s, requests[-1].arrival_s
    gap_s = (last_s - first_s) / max(1, count - 1)
    lead, tail = _lead_and_tail(occupancy)
    before = [_copy(requests, place, first_s + place * gap_s) for place in range(-lead, 0)]
    after = [_copy(requests, count + place, last_s + (place + 1) * gap_s) for place in range(tail)]
    return replace(load, requests=before + requests + after, measured=range(lead, lead + count), occupancy=occupancy)


def occupancy_of(workload: Workload, spec: ReplicaSpec, replicas: int) -> Occupancy:
    formula = SteadyState(spec, sample_of(workload, spec.for_prompts.caching.reuse, spec.limits.max_model_len).mean)
    return occupancy_by(formula, replicas, workload.rate, workload.users, workload.think_s)


def occupancy_by(
    formula: SteadyState, replicas: int, rate: float | None, users: int | None, think_s: float
) -> Occupancy:
    if users is None:
        running = round(replicas * formula.running_at((rate or 0) / replicas))
        return Occupancy(running, running)
    each = formula.running_for(users / replicas, think_s)
    running = min(users, each * replicas)
    full = each == formula.most_fed
    in_flight = max(running, users - round(formula.rate(each) * think_s * replicas)) if full else running
    return Occupancy(running, in_flight)


def drawn(workload: Workload, *, rescaled: bool) -> list[Request]:
    """The caller must not change the list."""
    return _remembered(workload, rescaled) if workload.count <= _MOST_KEPT else workload.generate(rescaled=rescaled)


@lru_cache(maxsize=8)
def _remembered(workload: Workload, rescaled: bool) -> list[Request]:
    return workload.generate(rescaled=rescaled)


def _lead_and_tail(occupancy: Occupancy) -> tuple[int, int]:
    """The lead-in replaces those in flight twice over, and the tail outlasts an answer several times the mean."""
    in_flight = occupancy.in_flight
    if in_flight > _MOST_IN_FLIGHT:
        message = f"at most {_MOST_IN_FLIGHT:,} requests can wait for an answer at once, not {in_flight:,}"
        raise InferplanError(message, argument="users")
    return in_flight + 1 + min(2 * in_flight, _MOST_EXTRA), in_flight + min(7 * in_flight + 32, _MOST_EXTRA)


def _history(workload: Workload, spec: ReplicaSpec, replicas: int, router: str, mean: MeanRequest) -> int:
    """Enough requests to put all shared text where it will be found, or else to fill the caches twice."""
    if spec.caching.reuse == "off":
        return 0
    spread = 1 if workload.has_chats else min(replicas, _MOST_COPIES) if router == "cache-aware" else replicas
    pool = spec.limits.pool
    room_tokens = pool.size_bytes / max(1, pool.bytes_per_token) + sum(t.capacity_tokens for t in spec.caching.tiers)
    fill = replicas * room_tokens / (mean.fresh_tokens + mean.output_tokens)
    return math.ceil(min(reuse_horizon(workload) * spread, 2 * fill, _MOST_EXTRA))


def _rounded_up(count: int) -> int:
    return max(1024, 1 << count.bit_length()) if count < _MOST_EXTRA else count


def _copy(requests: list[Request], place: int, arrival_s: float) -> Request:
    """Of the requests repeated for ever. A lap shares text within itself, as the real one does, and with no other."""
    lap, row = divmod(place, len(requests))
    request = requests[row]
    pieces = tuple((hash((2 * lap, 2 * content)), tokens) for content, tokens in request.pieces)
    output_id = None if request.output_id is None else hash((2 * lap, 2 * request.output_id))
    return Request(arrival_s, request.input_tokens, request.output_tokens, pieces, output_id, request.cached_tokens)
