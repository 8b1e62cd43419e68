"""How much of a fleet, and of its load, a run takes."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from inferplan.physics.replica import ReplicaSpec
from inferplan.physics.steady_state import SteadyState
from inferplan.simulator.fleet import MAX_REPLICAS
from inferplan.simulator.gaps import Floats
from inferplan.simulator.load import Load, cold_load, occupancy_of
from inferplan.simulator.sample import sample_of
from inferplan.workloads import Workload

_LEAST_REPLICAS = 2
_NEAR_RATIO = 0.98
_PROMPT_TOKENS_PER_OUTPUT = 10  # take about as long as one token of an answer does in a full batch
_MOST_BURSTINESS = 1e9


@dataclass(frozen=True)
class Scenario:
    """A fleet of equal replicas under a load."""

    spec: ReplicaSpec
    replicas: int
    router: str
    workload: Workload

    @property
    def in_flight(self) -> int:
        """By formula. So many requests make up one lifetime of the fleet's contents."""
        return max(1, occupancy_of(self.workload, self.spec, self.replicas).in_flight)


class Size(NamedTuple):
    """The most that a run holds at once. A larger fleet is simulated in part."""

    in_flight: int
    replicas: int


def part_of(scenario: Scenario, size: Size) -> Scenario:
    """Some of the replicas, with the load that they would see."""
    workload, replicas, spec = scenario.workload, scenario.replicas, scenario.spec
    if workload.is_replay:
        # A log is served whole, so the fleet's size costs nothing.
        kept = min(replicas, MAX_REPLICAS)
    else:
        kept = min(replicas, size.replicas, max(_LEAST_REPLICAS, replicas * size.in_flight // scenario.in_flight))
    if prefill := spec.prefill:
        # Whole replicas of both pools, in the same ratio or with slightly fewer to prefill.
        while kept < replicas and int(prefill.ratio * kept) < _NEAR_RATIO * prefill.ratio * kept:
            kept += 1
        spec = replace(spec, prefill=replace(prefill, ratio=Fraction(int(prefill.ratio * kept), kept)))
    if kept == replicas:
        return scenario
    return Scenario(spec, kept, scenario.router, _share_of(workload, kept / replicas, scenario.router))


def _share_of(workload: Workload, share: float, router: str) -> Workload:
    if workload.users:
        part = workload.with_load(users=math.ceil(round(workload.users * share, 6)))
    elif workload.is_replay:
        return workload.with_load(rate=(workload.rate or 0) * share, requests=math.ceil(workload.count * share))
    else:
        rate, burstiness = (workload.rate or 0) * share, _burstiness(workload, share, router)
        part = replace(workload, rate=_short(rate), burstiness=_short(burstiness))
    if router == "cache-aware" and workload.prefix_groups:
        # Each prefix stays on its own replicas, so a part of the fleet sees a part of them.
        return replace(part, prefix_groups=math.ceil(workload.prefix_groups * share))
    return part


def _burstiness(workload: Workload, share: float, router: str) -> float:
    """The count of arrivals in a long stretch has a variance of its mean over the burstiness. A router that spreads
    requests evenly gives a part of the fleet a fixed share of that count. Any other gives it a random sample."""
    if router == "random" or (router == "cache-aware" and workload.has_sharing):
        return 1 / (1 + share * (1 / workload.burstiness - 1))
    return min(_MOST_BURSTINESS, workload.burstiness / share)


def _short(value: float) -> float:
    """To five digits, since a command may show it."""
    return float(f"{value:.5g}")


def heaviest_stretch(scenario: Scenario, count: int) -> Load:
    """So many requests in a row of a log, where they bring work fastest. Those before them fill the caches."""
    whole, spec = cold_load(scenario.workload), scenario.spec
    formula = SteadyState(
        spec, sample_of(scenario.workload, spec.for_prompts.caching.reuse, spec.limits.max_model_len).mean
    )
    start = int(np.argmax(_paces(scenario.workload, count, formula.input_share(formula.most_running))))
    history = tuple(whole.requests[max(0, start - count) : start]) if scenario.workload.has_sharing else ()
    return replace(whole, requests=whole.requests[start : start + count], measured=range(count), history=history)


def densest_stretch(load: Load, count: int) -> Load:
    """Of a steady load at a rate, the `count` requests in a row that arrive fastest and as many around them."""
    requests, lead, last = load.requests, load.measured.start, load.measured.stop - 2 * count
    starts = range(lead + count // 2, last, count // 8)
    start = min(starts, key=lambda start: requests[start + count].arrival_s - requests[start].arrival_s) - count // 2
    return replace(load, requests=requests[start - lead :], measured=range(lead, lead + 2 * count))


def peak_rate(workload: Workload, count: int) -> float:
    """Of mean requests, that brings work as fast as the heaviest `count` in a row of a log do on typical hardware."""
    return float(_paces(workload, count).max()) if count < workload.count else workload.rate or 0.0


def arrivals_and_work(workload: Workload, prompt_share: float | None = None) -> tuple[Floats, Floats]:
    """Of each request: its time, and its size in mean requests. Prompts take `prompt_share` of a GPU's time, or else
    what they do on typical hardware."""
    if prompt_share is None:
        prompt_share = 1 / (1 + _PROMPT_TOKENS_PER_OUTPUT * workload.output_tokens / workload.input_tokens)
    times_s, inputs, outputs = _columns(workload)
    return times_s, prompt_share * inputs / inputs.mean() + (1 - prompt_share) * outputs / outputs.mean()


def _paces(workload: Workload, count: int, prompt_share: float | None = None) -> Floats:
    """For each `count` requests in a row, their work in mean requests a second. 0 if they come in one instant."""
    times_s, sizes = arrivals_and_work(workload, prompt_share)
    work = np.cumsum(sizes)
    spans_s = times_s[count - 1 :] - times_s[: len(times_s) - count + 1]
    return np.asarray((work[count - 1 :] - work[: len(spans_s)]) / np.where(spans_s > 0, spans_s, np.inf))


@lru_cache(maxsize=2)
def _columns(workload: Workload) -> Floats:
    return np.array([request[:3] for request in cold_load(workload).requests]).T
