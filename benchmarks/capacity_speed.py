"""CPU seconds that `capacity` takes on machines of eight GPUs. Exits 1 if the first passes its limit.

    python benchmarks/capacity_speed.py

The first runs as a command, from a cold start, and may take 3 CPU seconds on the compiled core. The median of five runs
is reported. Needs Linux or macOS.
"""

import math
import sys
from statistics import median

from plan_speed import command_cpu_s

from inferplan.simulator.core import is_compiled

LIMIT_S = 3 if is_compiled() else math.inf
FIRST = "llama-3.3-70b --on 8xl40s --users 10 --tier async"
OTHERS = (
    "llama-3.3-70b --on 8xh100 --rate 4 --input 2000 --output 300",
    "gpt-oss-120b --on 8xh200 --users 500 --think-s 30 --spread 0.5",
    "llama-3.1-8b --on 8xl4",
    "qwen3-32b --on 8xh100 --preset chat --rate 10",
)


def main():
    first_s = median(command_cpu_s(f"capacity {FIRST}") for _ in range(5))
    print(f"{first_s:6.2f} s  {FIRST}, {'compiled' if is_compiled() else 'pure Python'} (limit {LIMIT_S})")
    for line in OTHERS:
        print(f"{command_cpu_s(f'capacity {line}'):6.2f} s  {line}", flush=True)
    return int(first_s > LIMIT_S)


if __name__ == "__main__":
    sys.exit(main())
