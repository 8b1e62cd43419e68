"""Whether break-evens hold: random plans, each planned again at 102% and at 80% of its break-even with an API.

    python benchmarks/break_even.py [--cases 20] [--first 0]

The API's bill is worked out here, from the tokens. A case with no plan is replaced by the next, and so is one that
never breaks even, after it is planned at 30 times its load. Exits 1 unless hosting is no dearer at every 102%, and
dearer at every 80% and in every case that never breaks even.

Ties are counted apart. Four instances cost exactly 80% of five, so they tie with the API where they carry that load
but not the 2% more that a break-even needs.
"""

import argparse
import math
import random
import sys
import time
from collections import Counter
from functools import partial
from itertools import count

from inferplan import SLO, Workload, plan

MODELS = {
    "llama-3.1-8b": ("g6.xlarge", "g6e.xlarge", "g5.xlarge", "p5.4xlarge"),
    "qwen3-32b": ("g6e.xlarge", "p5.4xlarge", "g7e.2xlarge"),
    "gpt-oss-20b": ("g6.xlarge", "g6e.xlarge", "g6e.12xlarge"),
}


def check(seed):
    """Whether it breaks even, and whether that "holds", "ties" or is "WRONG". None without a plan."""
    draw = random.Random(f"break-even {seed}")
    model = draw.choice(list(MODELS))
    lengths, spread = (draw.choice((500, 1500, 3000)), draw.choice((20, 60, 150))), draw.choice((0, 0.5))
    slo = draw.choice((SLO(ttft_ms=3000, tok_s=10), SLO.tier("async"), SLO.tier("batch")))
    terms = {"hardware": draw.sample(MODELS[model], 2), "peak": draw.choice((1, 1.5, 2.5)), "spare": draw.randint(0, 2)}
    terms |= {"commit": draw.choice((None, None, "1y")), "kv": "fp8", "top": 1}
    rate = round(10 ** draw.uniform(-0.5, 1), 2)
    planned = partial(plan, model, slo=slo, **terms)
    if not (options := planned(Workload(*lengths, rate=rate, spread=spread)).options):
        return None
    # Near what a token costs on a full fleet, so that the break-even is several steps up the staircase, or nowhere.
    usd_per_request = options[0].full_usd_per_m_output / 1e6 * lengths[1] * terms["peak"] * 2 ** draw.uniform(0, 2.3)
    usd_in = 1e6 * usd_per_request / (lengths[0] + 4 * lengths[1])
    start_s = time.process_time()
    found = planned(Workload(*lengths, rate=rate, spread=spread), api_price=(usd_in, 4 * usd_in)).break_even
    cpu_s = time.process_time() - start_s

    def over_the_api(rate):
        usd = planned(Workload(*lengths, rate=rate, spread=spread)).options[0].usd_per_month
        return usd / (rate * 730 * 3600 * usd_per_request)

    if found.rate:
        above, below = over_the_api(1.02 * found.rate), over_the_api(0.8 * found.rate)
        outcome = "WRONG" if above > 1 else "ties" if math.isclose(below, 1) else "holds" if below > 1 else "WRONG"
        text = f"{found.rate:.3g}/s on {found.fleet.instances}; {above:.3f} of the API at 102%, {below:.3f} at 80%"
    else:
        outcome = "holds" if (times := over_the_api(30 * rate)) > 1 else "WRONG"
        text = f"never; {times:.2f} of the API at 30 times the load"
    print(
        f"{seed:3} {outcome} {model}: {text}; {len(found.fleets)} fleets, {cpu_s:.1f} CPU s",
        flush=True,
    )
    return bool(found.rate), outcome


def main(cases, first):
    even, never = [], []
    for seed in count(first):
        if outcome := check(seed):
            (even if outcome[0] else never).append(outcome[1])
        if len(even) == cases:
            break
    print(f"Break-evens: {dict(Counter(even))}. Those that say never: {dict(Counter(never))}")
    return "WRONG" not in even + never


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first case")
    arguments = parser.parse_args()
    sys.exit(0 if main(arguments.cases, arguments.first) else 1)
