"""Routers side by side, on the same requests."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from inferplan import checks, units
from inferplan.answers.simulate import Simulation, simulate
from inferplan.deployment import ROUTERS, Deployment
from inferplan.errors import InferplanError
from inferplan.records import Result, Row, Tabular
from inferplan.workloads import SLO, Workload

# Routers this close are a tie, since another seed could reverse them. Figures are looked at in this order.
_TIED_ATTAINMENT = 0.005
_TIED_MEANS = {"e2e_ms": (1.05, "the whole answer"), "ttft_ms": (1.1, "the first token")}


@dataclass(frozen=True)
class RouterComparison(Tabular, Result):
    simulations: dict[str, Simulation]  # by router
    best: str  # meets the target most often or, among near equals, has the shortest mean waits
    verdict: str  # the next two together
    headline: str = ""
    reason: str = ""  # the figure that decides
    tied: tuple[str, ...] = ()  # `best`, and those that are too close to tell from it

    _shown = ("router", "cached_share", "ttft_ms_p50", "ttft_ms_p99", "e2e_ms_mean", "slo_attainment")

    def __iter__(self) -> Iterator[Row]:
        return ({"router": router, **run.to_row()} for router, run in self.simulations.items())


def compare_routers(
    deployment: Deployment,
    workload: Workload,
    slo: SLO | None = None,
    routers: Sequence[str] = ROUTERS,
    progress: Callable[[float, float], None] = lambda done, total: None,
    *,
    steady: bool | None = None,
    margin: float | None = None,
) -> RouterComparison:
    names = list(dict.fromkeys(checks.one_of("router", router, ROUTERS) for router in routers))
    if max(deployment.replicas, deployment.prefill_replicas) == 1:
        raise InferplanError("routers differ only over several replicas, and there is one", argument="replicas")
    runs = {}
    for name in names:
        runs[name] = simulate(deployment.replace(router=name), workload, slo, steady=steady, margin=margin)
        progress(len(runs), len(names))
    tied, reason = _leading_routers(runs)
    if len(tied) == 1:
        headline = f"{tied[0]} does best"
    else:
        named = [name for name in runs if name in tied]
        headline = "the routers tie" if len(tied) == len(runs) else f"{units.listing(named)} tie for best"
    return RouterComparison(runs, tied[0], f"{headline.capitalize()}: {reason}.", headline, reason, tuple(tied))


def _mean(run: Simulation, metric: str) -> float:
    latency = getattr(run, metric)
    return float(latency.mean) if latency else math.inf


def _leading_routers(runs: dict[str, Simulation]) -> tuple[list[str], str]:
    """Those that no figure sets clearly behind, the best first, and the last figure that told any apart."""
    left, reason = list(runs), ""
    shares = {name: run.slo_attainment or 0 for name, run in runs.items()}
    top = max(left, key=lambda name: (bool(runs[name].slo_met), shares[name]))
    near = [n for n in left if runs[n].slo_met == runs[top].slo_met and shares[top] - shares[n] <= _TIED_ATTAINMENT]
    if behind := [name for name in left if name not in near]:
        rival = max(behind, key=shares.__getitem__)
        reason = f"{shares[top]:.2%} of requests are on target, against {shares[rival]:.2%} with {rival}"
        left = near
    for metric, (factor, words) in _TIED_MEANS.items():
        means = {name: _mean(runs[name], metric) for name in left}
        least = min(means.values())
        if behind := [name for name in left if means[name] > factor * least]:
            rival, left = min(behind, key=means.__getitem__), [name for name in left if name not in behind]
            taken = _span([means[name] for name in left])
            reason = f"{words} takes {taken} on average, against {units.duration(means[rival])} with {rival}"
            reason += f"; within {factor - 1:.0%} of the best is a tie" if len(left) > 1 else ""
    left.sort(key=lambda name: (-shares[name], _mean(runs[name], "e2e_ms")))
    if not runs[left[0]].completed:
        return left, "every request is rejected"
    return left, reason or f"the whole answer takes {_span([_mean(run, 'e2e_ms') for run in runs.values()])} on average"


def _span(times_ms: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(map(units.duration, (min(times_ms), max(times_ms)))))
