"""Whether plans with separate pools hold: the loads of plan_holds.py, with pools forced on H100s, and the
cheapest option replayed on 40,000 requests that are drawn apart from the planner's.

    python benchmarks/pools_hold.py [--cases 20] [--first 0]

The engines take turns. Exits 1 unless every fleet meets the percentile, and with the margin is within half a point.
"""

import argparse
import sys
import tempfile
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from plan_checks import MARGIN, drawn_load, on_target, random_case

from inferplan import plan

ENGINES = ("vllm", "sglang", "vllm", "trtllm")


def shares_on_target(case, engine):
    """Without the margin and with it. None if there is no plan."""
    model, _, workload, slo = case
    # Paying by the GPU leaves no spare ones to hide a fleet that is too small.
    market = {"hardware": "h100", "prices": {"h100": 2}}
    options = plan(model, workload, slo, **market, engine=engine, disaggregate=True, top=1).options
    if not options:
        return None
    fleet = options[0].deployment
    load = drawn_load(workload, options[0].simulation.e2e_ms.mean / 1000, fleet.replicas + fleet.prefill_replicas)
    shares = [on_target(fleet, workload, load, slo, slowdown) for slowdown in (1, 1 + MARGIN)]
    print(f"{shares[0]:.2f}, {shares[1]:.2f}: {fleet.describe()}; {workload.describe()}; {slo.describe()}", flush=True)
    return shares


def main(cases, first, folder):
    met, near = [], []
    for seed in count(first):
        case = random_case(seed, folder)
        if shares := shares_on_target(case, ENGINES[seed % len(ENGINES)]):
            met.append(shares[0] >= case.slo.percentile)
            near.append(shares[1] >= case.slo.percentile - 0.5)
        if len(met) == cases:
            break
    print(f"{len(met)} plans, out of {seed + 1 - first} cases")
    print(f"{sum(met)} meet the percentile, and {sum(near)} are within half a point of it with the margin")
    return all(met) and all(near)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first case")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(arguments.cases, arguments.first, Path(scratch)) else 1)
