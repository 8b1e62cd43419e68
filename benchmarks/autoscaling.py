"""Checks autoscaled plans against full replays, and times a week's plan.

    python benchmarks/autoscaling.py holds DAY.csv    # DAY.csv and WEEK.csv are files of rates
    python benchmarks/autoscaling.py squares          # the part of that which needs no file
    python benchmarks/autoscaling.py cold-starts      # exits 1 if a longer one is ever cheaper
    python benchmarks/autoscaling.py speed WEEK.csv

A replay serves every request, with arrivals that the plan never saw and every step as slow as the margin allows.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from inferplan import SLO, Autoscaler, Workload, plan, simulate
from inferplan.answers.plan import Option
from inferplan.simulator.core import is_compiled

REALTIME = SLO.tier("realtime")
COLD_STARTS_S = (0, 15, 30, 60, 120, 240, 300, 450, 600, 900, 1800, 3600)


def holds(day: str) -> None:
    squares()
    _check("The day", Workload(1268, 1527, spread=0.5).with_curve(day), "g6e.xlarge", None)


def squares() -> None:
    """A wave of two levels gives no warning of its peak, so its plan is a fixed fleet. With a third level it scales."""
    spike = _steps(10, [4] * 6 + [12] * 2 + [4] * 4)
    best = _check("A spike of three times, cold start 30 s", spike, "g6.xlarge", 30)
    assert best.autoscaler
    print("  Had it scaled all the same:")
    _replay(best, spike, replace(best.autoscaler, min_replicas=1))
    _check("Square steps of two times, cold start 30 s", _steps(30, [3, 3, 6, 12, 6, 3, 3, 3]), "g6.xlarge", 30)


def _steps(minutes: int, rates: list[int]) -> Workload:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "steps.csv")
        path.write_text("minute,rps\n" + "".join(f"{minutes * at},{rate}\n" for at, rate in enumerate(rates)))
        return Workload(1000, 300, spread=0.5).with_curve(path)


def _check(title: str, load: Workload, hardware: str, cold_start_s: float | None) -> Option:
    best = plan("llama-3.1-8b", load, REALTIME, hardware=hardware, autoscale=True, cold_start_s=cold_start_s).options[0]
    assert best.autoscaler and best.schedule
    print(f"{title}: {best.autoscaler.describe()}; ${best.cost_usd:,.0f} a month, or ${best.fixed_usd_per_month:,.0f}")
    _replay(best, load, best.autoscaler)
    return best


def _replay(best: Option, load: Workload, autoscaler: Autoscaler) -> None:
    assert best.schedule
    run = simulate(best.deployment, load.with_load(seed=7), REALTIME, autoscaler=autoscaler, margin=0.15)
    outcomes = run.per_request()
    met, tens = outcomes.met(REALTIME), (outcomes.arrival_s // 600).astype(int)
    worst = min(met[tens == at].mean() for at in set(tens.tolist()))
    print(
        f"  {run.completed:,} requests: {run.slo_attainment:.3%} on target, {worst:.2%} in the worst ten minutes; "
        f"{run.replica_hours:.1f} replica-hours, against the plan's {best.schedule.replica_hours:.1f}",
        flush=True,
    )


def cold_starts() -> None:
    loads = {"steps": _steps(30, [3, 3, 6, 12, 6, 3, 3, 3]), "daily": Workload(1000, 300, rate=10).with_curve("daily")}
    for title, load in loads.items():
        planned = partial(plan, "llama-3.1-8b", load, REALTIME, hardware="g6.xlarge", autoscale=True)
        costs = {wait_s: planned(cold_start_s=wait_s).options[0].cost_usd for wait_s in COLD_STARTS_S}
        print(f"{title}: " + ", ".join(f"${usd:,.0f} at {wait_s} s" for wait_s, usd in costs.items()), flush=True)
        if any(later < earlier for earlier, later in pairwise(costs.values())):
            sys.exit("A longer cold start is cheaper.")


def speed(week: str) -> None:
    load = Workload(124, 18, spread=0.5).with_curve(week)
    for autoscale in (True, False):
        before = time.process_time()
        result = plan("llama-3.1-8b", load, REALTIME, providers="aws", autoscale=autoscale)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        print(
            f"autoscale={autoscale}: {time.process_time() - before:.1f} CPU s, {peak_mb:.0f} MB, {len(result.options)} "
            f"options from ${result.options[0].cost_usd:,.0f} a month; compiled: {is_compiled()}",
            flush=True,
        )


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {
        "holds": holds,
        "squares": squares,
        "cold-starts": cold_starts,
        "speed": speed,
    }
    commands[sys.argv[1]](*sys.argv[2:])
