"""Whether stated capacities hold: random cases, each replayed with the margin on 40,000 requests that are drawn apart
from the search's (tests/capacity_checks.py).

    python benchmarks/capacity_holds.py [--cases 30] [--first 0]

Models are dense, with experts or hybrid. Loads are rates, users, presets, logs and shared prefixes, on 1 to 8 GPUs,
some across machines or with a prefill pool. Both the deployment as given and its best option are replayed. A case with
neither is replaced by the next. Exits 1 unless each meets its target at 97% of its limit, and misses it at 115%.
"""

import argparse
import sys
import tempfile
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from capacity_checks import random_question, replay_of

from inferplan import capacity


def main(cases, first, folder):
    verdicts, answered = {"as given": [], "best option": []}, 0
    for seed in count(first):
        deployment, workload, slo = random_question(seed, folder)
        result = capacity(deployment, workload, slo)
        options = zip(verdicts, (result.current, *result.options), strict=False)
        for name, option in (limits := [each for each in options if each[1]]):
            below, above = replay_of(option, workload, slo)
            verdicts[name].append((below >= slo.percentile, above < slo.percentile))
            faults = "MISSES " * (below < slo.percentile) + "TOO LOW " * (above >= slo.percentile)
            print(
                f"{seed:3} {faults}{below:.2f}, {above:.2f} for p{slo.percentile:g}, {name}: "
                f"{getattr(option, result.measure):g} ({option.binds}), {option.deployment.describe()}; "
                f"{workload.describe()}; {slo.describe()}",
                flush=True,
            )
        answered += bool(limits)
        if answered == cases:
            break
    for name, each in verdicts.items():
        passed, missed = (sum(verdict[place] for verdict in each) for place in (0, 1))
        print(f"{name}: of {len(each)}, {passed} pass at 97% and {missed} miss at 115%")
    return all(all(verdict) for each in verdicts.values() for verdict in each)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=30)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first case")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(arguments.cases, arguments.first, Path(scratch)) else 1)
