"""CPU seconds that `plan` and `price` take, and a wide check of what a plan promises.

    python benchmarks/plan_speed.py             # exits 1 if a limit is passed
    python benchmarks/plan_speed.py --check 40  # so many random loads; exits 1 if a promise is broken

The whole catalog may take 10 CPU seconds at 20 requests a second, and three times what it took then at 10,000.
"""

import argparse
import random
import sys
import time
from pathlib import Path

from inferplan import SLO, Deployment, Workload, plan, price

LIMIT_S = 10
MOST_GROWTH = 3
MODEL, TARGET = "llama-3.3-70b", SLO(ttft_ms=1000, tok_s=20)
CASES = {
    "llama-3.1-8b": ("g6.xlarge", "g5.xlarge", "g6e.xlarge", "p5.4xlarge"),
    "llama-3.3-70b": ("h100", "h200", "b200"),
    "gpt-oss-120b": ("h100", "b200"),
    "qwen3.8-27b": ("l40s", "h100", "g7e.2xlarge"),
}
TARGETS = (*map(SLO.tier, ("realtime", "async", "batch")), SLO(2000, 25), SLO(3000, 10, percentile=90))


def cpu_s(label, call):
    start = time.process_time()
    call()
    seconds = time.process_time() - start
    print(f"{seconds:6.2f} s  {label}", flush=True)
    return seconds


def time_them():
    small, large = (
        cpu_s(
            f"plan, {rate:,} requests a second", lambda rate=rate: plan(MODEL, Workload(2000, 300, rate=rate), TARGET)
        )
        for rate in (20, 10_000)
    )
    job = Workload(3000, 200, requests=2_000_000)
    cpu_s("plan, a job of two million requests", lambda: plan(MODEL, job, SLO(deadline_h=10)))
    h200 = Deployment(MODEL, "h200", weights="fp8", kv="fp8")
    cpu_s("price", lambda: price(h200, 1000, 1000, TARGET))
    cpu_s("price, with thinking", lambda: price(h200, 1000, 1000, TARGET, think_s=30))
    return small <= LIMIT_S and large <= MOST_GROWTH * small


def random_case(seed):
    draw = random.Random(seed)
    model = draw.choice(list(CASES))
    load = {"rate": draw.choice((0.5, 2, 8, 25))}
    if draw.random() < 0.3:
        load = {"users": draw.choice((20, 100, 400)), "think_s": draw.choice((0, 10, 30))}
    if draw.random() < 0.3:
        workload = Workload.preset(draw.choice(("chat", "code", "rag")), **load)
    else:
        lengths = draw.choice((200, 1000, 4000)), draw.choice((30, 300, 1000))
        workload = Workload(*lengths, spread=draw.choice((0, 0.5)), **load)
    return model, workload, draw.choice(TARGETS), draw.choice(CASES[model])


def check(count):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from plan_checks import NO_PLAN, faults_of

    broken = 0
    for seed in range(count):
        model, workload, slo, hardware = random_case(seed)
        faults = faults_of(model, workload, slo, hardware=hardware)
        broken += faults not in ([], [NO_PLAN])
        print(
            f"{'; '.join(faults) or 'ok'}: {model} on {hardware}, {workload.describe()}; {slo.describe()}", flush=True
        )
    print(f"{broken} of {count} plans break a promise")
    return not broken


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", type=int, metavar="N")
    arguments = parser.parse_args()
    sys.exit(0 if (check(arguments.check) if arguments.check else time_them()) else 1)
