"""The load and the target, and the runs that put a fleet to the test."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean

from inferplan.answers.flow import MeanRequest
from inferplan.workloads import SLO, Request, Workload

MOST_SIMULATED_REPLICAS = 16

_LEAST_REQUESTS = 1000  # so that the slowest percent is ten requests
_USUAL_REQUESTS = 2400
_MOST_REQUESTS = 20_000
_LEAST_BURST_S = 60
_TAIL_REQUESTS = 10


@dataclass(frozen=True)
class Demand:
    """`workload` is at its peak. `mean` and `hard` err on the easy side, since they are for bounds."""

    workload: Workload
    slo: SLO
    slowdown: float
    spare: int
    mean: MeanRequest
    hard: tuple[tuple[int, int], ...]  # (fresh, output) tokens; too many requests are at least as long to let miss
    busiest: Workload  # the stretch that a fleet is sized for

    @property
    def load(self) -> float:
        """Requests a second, users, or the requests of a job."""
        return self.busiest.rate or self.busiest.users or self.workload.count

    def part(self, workload: Workload, replicas: int, in_flight: float) -> tuple[int, Workload]:
        """The replicas to simulate, and their share of a service's load for long enough to show a growing queue."""
        simulated = min(replicas, MOST_SIMULATED_REPLICAS)
        share = simulated / replicas
        count = _length(self.slo, workload, in_flight * simulated)
        if workload.users:
            return simulated, workload.with_load(users=math.ceil(workload.users * share), requests=count)
        assert workload.rate is not None
        if share == 1 and count == workload.count:
            return simulated, workload
        return simulated, workload.with_load(rate=workload.rate * share, requests=count)

    def whole(self, replicas: int) -> Workload:
        """What an option's simulation shows: as much of a trace as is quick to replay, where the fleet is whole."""
        workload = self.workload
        if workload.is_trace and workload.rate and replicas <= MOST_SIMULATED_REPLICAS:
            return workload if workload.count <= _MOST_REQUESTS else workload.busiest(_MOST_REQUESTS)
        return self.busiest


def demand_of(workload: Workload, slo: SLO, *, margin: float, spare: int, reuse: str) -> Demand:
    busiest = workload
    if workload.is_trace and workload.rate:
        busiest = workload.busiest(max(_USUAL_REQUESTS, round(workload.rate * _LEAST_BURST_S)))
    sample = requests_of(sample_of(busiest))
    fresh = _fresh_tokens(sample, reuse)
    outputs = [request.output_tokens for request in sample]
    mean = MeanRequest(
        fresh_tokens=fmean(fresh),
        cached_tokens=fmean(request.input_tokens for request in sample) - fmean(fresh),
        output_tokens=fmean(outputs),
        context_tokens=fmean([each.input_tokens + each.output_tokens / 2 for each in sample], outputs),
    )
    rank = max(0, math.ceil(len(sample) * slo.percentile / 100) - 1)
    long_answer = sorted(outputs)[rank]
    hard = (sorted(fresh)[rank], min(outputs)), (min(fresh), long_answer)
    return Demand(workload, slo, 1 + margin, spare, mean, tuple(dict.fromkeys(hard)), busiest)


def sample_of(workload: Workload) -> Workload:
    if workload.is_job or (workload.is_trace and workload.rate):
        return workload.with_load(requests=min(workload.count, _USUAL_REQUESTS))
    return workload.with_load(requests=max(_LEAST_REQUESTS, min(workload.count, _USUAL_REQUESTS)))


@lru_cache(maxsize=8)
def requests_of(workload: Workload) -> list[Request]:
    return workload.generate()


def at_peak(workload: Workload, peak: float) -> Workload:
    if peak == 1:
        return workload
    if workload.users:
        return workload.with_load(users=math.ceil(workload.users * peak))
    return replace(workload, rate=(workload.rate or 0) * peak)


def _length(slo: SLO, workload: Workload, in_flight: float) -> int:
    """Enough requests to fill the tail that the target names, and to replace all those in flight twice over."""
    if workload.is_trace and workload.rate and workload.count >= 2 * in_flight:
        return min(workload.count, _MOST_REQUESTS)
    tail = _TAIL_REQUESTS / max(1e-9, 1 - slo.percentile / 100) if slo.percentile < 100 else 0
    count = max(_LEAST_REQUESTS, min(workload.count, _USUAL_REQUESTS))
    while count < min(max(tail - 1, 2 * in_flight), _MOST_REQUESTS):
        count = min(math.ceil(count * 1.5), _MOST_REQUESTS)
    return count


def _fresh_tokens(requests: list[Request], reuse: str) -> list[int]:
    """What each prompt would have to compute with a cache of no limit."""
    if reuse == "off":
        return [request.input_tokens for request in requests]
    seen: set[int] = set()
    fresh = []
    for request in requests:
        key = cached = 0
        for content, tokens in request.pieces:
            key = hash((key if reuse == "prefix" else 0, content))
            cached += tokens if key in seen else 0
            seen.add(key)
        if request.output_id is not None:
            seen.add(hash((key if reuse == "prefix" else 0, request.output_id)))
        fresh.append(max(1, request.input_tokens - cached))
    return fresh
