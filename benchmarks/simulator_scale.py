"""CPU time and peak memory for a million requests over 64 replicas, and for a tenth as many.

    python benchmarks/simulator_scale.py [--sharing]

Llama-3.1-8B on H100s, 1,024 tokens in and 256 out give or take half, Poisson at 15 requests a second for each replica.
With --sharing, three quarters of each prompt is one of 500 prefixes, and the router is cache-aware.
Each size runs in a process of its own, and is charged for all of it. Needs Linux or macOS.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

REPLICAS = 64
MOST_CPU_S, MOST_MB, MOST_GROWTH = 120, 1000, 11.5


def measure(requests: int, sharing: bool) -> tuple[float, float]:
    from inferplan import Deployment, Workload, simulate

    prefixes = {"prefix_tokens": 768, "prefix_groups": 500} if sharing else {}
    workload = Workload(1024, 256, rate=15 * REPLICAS, requests=requests, spread=0.5, **prefixes)
    router = "cache-aware" if sharing else "least-loaded"
    result = simulate(Deployment("llama-3.1-8b", "h100", replicas=REPLICAS, router=router), workload)
    assert result.completed == requests and not result.overloaded
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time(), peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sharing", action="store_true")
    sharing = parser.parse_args().sharing

    times_s = []
    for requests in (100_000, 1_000_000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            cpu_s, peak_mb = process.submit(measure, requests, sharing).result()
        times_s.append(cpu_s)
        print(f"{requests:>9,} requests: {cpu_s:5.1f} CPU s, {peak_mb:4.0f} MB", flush=True)
    growth = times_s[1] / times_s[0]
    print(f"Ten times the requests cost {growth:.1f} times as much.")
    print(f"Targets: {MOST_CPU_S} CPU s, {MOST_MB:,} MB, and about ten times.")
    return int(cpu_s > MOST_CPU_S or peak_mb > MOST_MB or growth > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
