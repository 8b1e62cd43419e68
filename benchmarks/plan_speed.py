"""CPU seconds that `plan` and `price` take. Exits 1 if a limit is passed.

    python benchmarks/plan_speed.py

The README's plan runs as a command, from a cold start, and may take 3 CPU seconds on the compiled core and 10 in pure
Python. The same plan for qwen3.8-27b, which also tries its MTP head, may take 5 compiled, and one for kimi-k2 over
several machines 10. The median of five runs is reported. Needs Linux or macOS.
"""

import math
import resource
import subprocess
import sys
import time
from statistics import median

from inferplan import SLO, Deployment, Workload, plan, price
from inferplan.simulator.core import is_compiled

LIMIT_S = 3 if is_compiled() else 10
README = "plan llama-3.3-70b --rate 20 --input 2000 --output 300 --tier realtime"
SPECULATING, SPECULATING_LIMIT_S = README.replace("llama-3.3-70b", "qwen3.8-27b"), 5 if is_compiled() else math.inf
SPANNING = "plan kimi-k2 --on p5.48xlarge --rate 5 --input 8k --output 1k --tier async"
SPANNING_LIMIT_S = 2 * SPECULATING_LIMIT_S
MODEL, TARGET = "llama-3.3-70b", SLO(ttft_ms=1000, tok_s=20)


def command_cpu_s(command):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-m", "inferplan", *command.split()], check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def report(label, call):
    start = time.process_time()
    call()
    print(f"{time.process_time() - start:6.2f} s  {label}", flush=True)


def main():
    commands = README, SPECULATING, SPANNING
    readme_s, speculating_s, spanning_s = (median(command_cpu_s(each) for _ in range(5)) for each in commands)
    print(f"{readme_s:6.2f} s  the README's plan, {'compiled' if is_compiled() else 'pure Python'} (limit {LIMIT_S})")
    print(f"{speculating_s:6.2f} s  the same for qwen3.8-27b (limit {SPECULATING_LIMIT_S})")
    print(f"{spanning_s:6.2f} s  kimi-k2 on several p5.48xlarge (limit {SPANNING_LIMIT_S})")
    pools = Workload(8000, 1000, rate=30), SLO(3000, 50)
    report("plan, where separate pools win", lambda: plan("deepseek-r1", *pools, hardware="b200"))
    answers = Workload(500, 1500, rate=20)
    report("plan, long answers at 50 tok/s from that model", lambda: plan("qwen3.8-27b", answers, SLO(1000, 50)))
    report("plan, 10,000 requests a second", lambda: plan(MODEL, Workload(2000, 300, rate=10_000), TARGET))
    report("plan, the chat preset", lambda: plan(MODEL, Workload.preset("chat", 20), SLO.tier("async")))
    job = Workload(3000, 200, requests=2_000_000)
    report("plan, a job of two million requests", lambda: plan(MODEL, job, SLO(deadline_h=10)))
    h200 = Deployment(MODEL, "h200", weights="fp8", kv="fp8")
    report("price", lambda: price(h200, 1000, 1000, TARGET))
    report("price, with thinking", lambda: price(h200, 1000, 1000, TARGET, think_s=30))
    return int(readme_s > LIMIT_S or speculating_s > SPECULATING_LIMIT_S or spanning_s > SPANNING_LIMIT_S)


if __name__ == "__main__":
    sys.exit(main())
