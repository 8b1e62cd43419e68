"""Simulated requests per CPU second, beside NVIDIA's aisimulate on the same job in the same run.

    python benchmarks/simulator_speed.py [TIME_AISIMULATE]

The job is Llama-3.1-8B in bf16 on one H100 under vLLM, with Poisson arrivals of 1,024 tokens in, a budget of 8,192
tokens and 256 sequences. TIME_AISIMULATE is a script that runs aisimulate on that job: it takes the number of requests,
reads RATE, OUT_TOKENS and IN_PROCESS from the environment, and prints a line of JSON with `cpu_s`.

Both sides are timed at two sizes, and the difference is taken, which leaves out starting up. Ours includes making the
workload and every percentile. The two take turns, so that a busy machine slows both; the median round is reported.
The target is for the compiled core.

Then the whole of `simulate` is timed with speculative decoding and without, on lengths that are equal and that differ,
at a rate and with users who never pause. The quickest of several turns counts. Users with equal lengths are the worst
case: without speculation they finish in groups, so there are a third as many events or fewer.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import NamedTuple

from inferplan import Deployment, Workload, simulate


class Job(NamedTuple):
    output_tokens: int
    rate: float
    peer_requests: int  # fewer where aisimulate is slow
    target: int


JOBS = (Job(256, 16, 20_000, 15), Job(4096, 0.75, 3000, 15))
USERS = (8, 64)
MOST_WITH_SPECULATION = 1.5  # times the CPU time without


def our_cpu_s(job: Job, requests: int, speculative: str | None = None, spread: float = 0.0, users: int = 0) -> float:
    start = time.process_time()
    deployment = Deployment("llama-3.1-8b", "h100", max_batched_tokens=8192, max_num_seqs=256, speculative=speculative)
    load = {"users": users} if users else {"rate": job.rate}
    result = simulate(deployment, Workload(1024, job.output_tokens, requests=requests, spread=spread, seed=1, **load))
    assert result.completed == requests and not result.overloaded
    return time.process_time() - start


def peer_cpu_s(script: str, job: Job, requests: int) -> float:
    settings = {"IN_PROCESS": "1", "RATE": str(job.rate), "OUT_TOKENS": str(job.output_tokens)}
    done = subprocess.run([script, str(requests)], env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{script} failed: {done.stderr.strip()[-500:]}")
    return float(json.loads(done.stdout.splitlines()[-1])["cpu_s"])


def per_cpu_s(cpu_s: Callable[[int], float], requests: int) -> float:
    return (requests - requests // 10) / (cpu_s(requests) - cpu_s(requests // 10))


def speculation_ratio(job: Job, spread: float, users: int, rounds: int) -> float:
    turns = [[our_cpu_s(job, 20_000, method, spread, users) for method in ("eagle3", None)] for _ in range(3 * rounds)]
    with_it, without = map(min, zip(*turns, strict=True))
    return with_it / without


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("time_aisimulate", nargs="?", help="without it, only inferplan is timed")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    our_cpu_s(JOBS[0], 100)  # imports and catalogs
    missed = False
    for job in JOBS:
        ours, theirs = [], []
        for _ in range(arguments.rounds):
            ours.append(per_cpu_s(partial(our_cpu_s, job), 20_000))
            if arguments.time_aisimulate:
                theirs.append(per_cpu_s(partial(peer_cpu_s, arguments.time_aisimulate, job), job.peer_requests))
        line = f"{job.output_tokens:>5,} tokens out: inferplan {median(ours):,.0f} requests per CPU second"
        if theirs:
            ratio = median(ours) / median(theirs)
            line += f", aisimulate {median(theirs):,.0f}: {ratio:.1f} times (target {job.target})"
            missed |= ratio < job.target
        print(line, flush=True)
    for job, users in [*((job, 0) for job in JOBS), *((JOBS[0], users) for users in USERS)]:
        equal, differing = (speculation_ratio(job, spread, users, arguments.rounds) for spread in (0.0, 0.5))
        load = f"{users} users" if users else "at a rate"
        print(
            f"{job.output_tokens:>5,} tokens out, {load}: EAGLE3 takes {equal:.2f} times the CPU time, and "
            f"{differing:.2f} where lengths differ (at most {MOST_WITH_SPECULATION})"
        )
        missed |= max(equal, differing) > MOST_WITH_SPECULATION
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
