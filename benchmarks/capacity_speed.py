"""CPU seconds that `capacity` takes on machines of eight GPUs. Exits 1 if any passes the limit.

    python benchmarks/capacity_speed.py

Each runs as a command, from a cold start, and may take 3 CPU seconds on the compiled core. The median of `--runs` is
reported. Needs Linux or macOS.
"""

import argparse
import math
import sys
from statistics import median

from plan_speed import command_cpu_s

from inferplan.simulator.core import is_compiled

LIMIT_S = 3 if is_compiled() else math.inf
QUESTIONS = (
    "llama-3.3-70b --on 8xl40s --users 10 --tier async",
    "llama-3.3-70b --on 8xh100 --rate 4 --input 2000 --output 300",
    "gpt-oss-120b --on 8xh200 --users 500 --think-s 30 --spread 0.5",
    "llama-3.1-8b --on 8xl4",
    "qwen3-32b --on 8xh100 --preset chat --rate 10",
)


def main(runs):
    print(f"{'Compiled' if is_compiled() else 'Pure Python'}, limit {LIMIT_S} s")
    over = 0
    for line in QUESTIONS:
        cpu_s = median(command_cpu_s(f"capacity {line}") for _ in range(runs))
        over += cpu_s > LIMIT_S
        print(f"{cpu_s:6.2f} s  {'OVER' if cpu_s > LIMIT_S else '':4}  {line}", flush=True)
    return int(over > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    sys.exit(main(parser.parse_args().runs))
