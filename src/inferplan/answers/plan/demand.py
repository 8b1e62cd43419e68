"""The load and the target, and the runs that put a fleet to the test."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean

from inferplan.answers.flow import MeanRequest
from inferplan.workloads import SLO, Request, Workload

MOST_SIMULATED_REPLICAS = 16

_LEAST_REQUESTS = 1000  # so that the slowest percent is ten requests
_SHOWN_REQUESTS = 2400
_MOST_REQUESTS = 20_000
_TAIL_REQUESTS = 10
_LEAST_BURST_S = 60
_SAFE_MARGIN = 0.1  # more than two runs of one load usually differ by
# Past this many replicas, only as many are simulated as hold this many requests at once. Fewer replicas share out
# bursts less well, so this errs towards a larger fleet.
_VERY_LARGE_FLEET = 64
_MOST_IN_FLIGHT = 400
_LEAST_SIMULATED_REPLICAS = 4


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
    rejected_share: float  # of the requests, for passing the context
    confirms: bool  # a fleet must also pass the longer run that its option will show

    @property
    def load(self) -> float:
        """Requests a second, users, or the requests of a job."""
        return self.busiest.rate or self.busiest.users or self.workload.count

    @property
    def alike(self) -> bool:
        """Whether requests are all of about one length."""
        workload = self.workload
        return workload.longest_tokens < 1.2 * (workload.input_tokens + workload.output_tokens)

    @property
    def least_load(self) -> float:
        return self.load * (1 - self.rejected_share)

    def trial(self, replicas: int, in_flight: float) -> tuple[int, Workload]:
        """The replicas to simulate in sizing a service, and their share of its load."""
        return self._part(self.busiest, replicas, in_flight, _LEAST_REQUESTS)

    def shown(self, replicas: int, in_flight: float) -> tuple[int, Workload]:
        """The same for an option's simulation, which is of the user's own workload wherever that is quick."""
        workload = self.workload
        if _is_replay(workload) and replicas <= MOST_SIMULATED_REPLICAS:
            return replicas, workload if workload.count <= _MOST_REQUESTS else workload.busiest(_MOST_REQUESTS)
        least = min(workload.count, _SHOWN_REQUESTS) if replicas <= MOST_SIMULATED_REPLICAS else 0
        return self._part(self.busiest, replicas, in_flight, max(least, _LEAST_REQUESTS))

    @staticmethod
    def longer(workload: Workload) -> Workload | None:
        """More of the same load, to settle a close call. A trace has no more."""
        count = min(3 * workload.count, _MOST_REQUESTS // 2)
        return None if workload.is_trace or count < 2 * workload.count else workload.with_load(requests=count)

    def _part(self, workload: Workload, replicas: int, in_flight: float, least: int) -> tuple[int, Workload]:
        simulated = min(replicas, MOST_SIMULATED_REPLICAS)
        if replicas > _VERY_LARGE_FLEET:
            simulated = min(simulated, max(_LEAST_SIMULATED_REPLICAS, int(_MOST_IN_FLIGHT / in_flight)))
        share = simulated / replicas
        if workload.is_trace:
            least = max(_SHOWN_REQUESTS, round(workload.count * share) if workload.rate else 0)
        elif workload.has_sharing and workload.rate:
            least = max(least, min(workload.count, _SHOWN_REQUESTS))  # caches fill, and chats get to their later turns
        count = _length(self.slo, workload, in_flight * simulated, least)
        if share == 1:
            return simulated, workload if count == workload.count else workload.with_load(requests=count)
        if workload.users:
            return simulated, workload.with_load(users=math.ceil(workload.users * share), requests=count)
        return simulated, workload.with_load(rate=self.load * share, requests=count)


def demand_of(workload: Workload, slo: SLO, *, margin: float, spare: int, reuse: str, context: float) -> Demand:
    busiest = workload
    if workload.is_trace and workload.rate:
        busiest = workload.busiest(max(_SHOWN_REQUESTS, round(workload.rate * _LEAST_BURST_S)))
    drawn = requests_of(_sample_of(busiest))
    served = [request for request in drawn if request.input_tokens + request.output_tokens <= context]
    sample = served or drawn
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
    return Demand(
        workload=workload,
        slo=slo,
        slowdown=1 + margin,
        spare=spare,
        mean=mean,
        hard=tuple(dict.fromkeys(hard)),
        busiest=busiest,
        rejected_share=1 - len(served) / len(drawn),
        confirms=margin < _SAFE_MARGIN,
    )


def _sample_of(workload: Workload) -> Workload:
    """Where prompts share text, one that is long and slow enough to show all of the reuse that any run could."""
    if workload.is_job or _is_replay(workload):
        return workload.with_load(requests=min(workload.count, _SHOWN_REQUESTS))
    if not workload.has_sharing:
        return workload.with_load(requests=_LEAST_REQUESTS)
    count = min(max(workload.count, _SHOWN_REQUESTS), _MOST_REQUESTS)
    return workload.with_load(rate=workload.rate and min(workload.rate, 1.0), requests=count)


@lru_cache(maxsize=8)
def requests_of(workload: Workload) -> list[Request]:
    return workload.generate()


def at_peak(workload: Workload, peak: float) -> Workload:
    if peak == 1:
        return workload
    if workload.users:
        return workload.with_load(users=math.ceil(workload.users * peak))
    return replace(workload, rate=(workload.rate or 0) * peak)


def _is_replay(workload: Workload) -> bool:
    return workload.is_trace and workload.rate is not None


def _length(slo: SLO, workload: Workload, in_flight: float, least: int) -> int:
    """Enough requests to fill the tail that the target names, and to replace all those in flight twice over.

    Requests that come in clumps count for less. A stated number is kept if it is more.
    """
    if _is_replay(workload) and 2 * in_flight <= workload.count <= _SHOWN_REQUESTS:
        return workload.count
    tail = _TAIL_REQUESTS / (1 - slo.percentile / 100) - 1 if slo.percentile < 100 else 0
    clumped = _LEAST_REQUESTS / math.sqrt(min(1.0, workload.burstiness)) * 0.9 if workload.rate else 0
    stated = 0 if workload.is_trace else workload.requests or 0
    count = min(max(least, stated), _MOST_REQUESTS)
    while count < min(max(tail, clumped, 2 * in_flight), _MOST_REQUESTS):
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
