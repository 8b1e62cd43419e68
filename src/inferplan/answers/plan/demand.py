"""The load and the target that a fleet is sized for."""

import math
from dataclasses import dataclass, replace

from inferplan.physics.steady_state import MeanRequest
from inferplan.simulator.sample import sample_of
from inferplan.trials.parts import peak_rate
from inferplan.trials.trial import is_one_length
from inferplan.workloads import SLO, Workload

_BUSY_STRETCH = 3000  # requests


@dataclass(frozen=True)
class Demand:
    """`workload` is at its peak. `mean` and `hard` err on the easy side, since they are for bounds."""

    workload: Workload
    slo: SLO
    slowdown: float
    routers: tuple[str, ...]  # to try, the likeliest first
    mean: MeanRequest
    hard: tuple[tuple[int, int], ...]  # (fresh, output) tokens; too many requests are at least as long to let miss
    rejected_share: float  # of the requests, for passing the context
    likely_load: float  # `load`, or about that of a log's heaviest stretch

    @property
    def load(self) -> float:
        """Requests a second, users, or the requests of a job."""
        return self.workload.rate or self.workload.users or self.workload.count

    @property
    def least_load(self) -> float:
        return self.load * (1 - self.rejected_share)

    @property
    def alike(self) -> bool:
        """Whether requests are all of about one length."""
        workload = self.workload
        return workload.longest_tokens < 1.2 * (workload.input_tokens + workload.output_tokens)


def demand_of(workload: Workload, slo: SLO, *, margin: float, reuse: str, router: str | None, context: float) -> Demand:
    sample = sample_of(workload, reuse, context)
    fresh, outputs = sorted(sample.fresh_tokens), sorted(sample.output_tokens)
    rank = max(0, math.ceil(len(fresh) * slo.percentile / 100) - 1)
    load = workload.rate or workload.users or workload.count
    return Demand(
        workload=workload,
        slo=slo,
        slowdown=1 + margin,
        routers=(router,) if router else _routers(workload, reuse),
        mean=sample.mean,
        hard=tuple(dict.fromkeys([(fresh[rank], outputs[0]), (fresh[0], outputs[rank])])),
        rejected_share=sample.rejected_share,
        likely_load=max(load, peak_rate(workload, _BUSY_STRETCH)) if workload.is_replay else load,
    )


def _routers(workload: Workload, reuse: str) -> tuple[str, ...]:
    """Round-robin suits arrivals of one length. Among users who wait for answers, it lets a slow replica pile up."""
    plain: tuple[str, ...] = ("least-loaded",)
    if workload.rate:
        plain = ("round-robin", "least-loaded") if is_one_length(workload) else ("least-loaded", "round-robin")
    return ("cache-aware", plain[0]) if workload.has_sharing and reuse != "off" else plain


def at_peak(workload: Workload, peak: float) -> Workload:
    workload = workload.with_curve(None)
    if peak == 1:
        return workload
    if workload.users:
        return workload.with_load(users=math.ceil(workload.users * peak))
    return replace(workload, rate=float(f"{(workload.rate or 0) * peak:.12g}"))  # commands print it
