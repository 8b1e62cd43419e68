"""The notes and warnings that a simulated run gives of itself."""

from collections.abc import Iterator

import numpy as np

from inferplan import units
from inferplan.notes import Note, setting
from inferplan.physics import Started
from inferplan.simulator.core.sequence import CAUSES, PAST_BUDGET, PAST_CONTEXT, PAST_POOL
from inferplan.simulator.fleet import FleetRun
from inferplan.simulator.metrics import Latency
from inferplan.simulator.outcomes import Outcomes
from inferplan.trials.overload import Overload
from inferplan.workloads import Workload

_LONG_WAIT_MS = 1000
_LEAST_LIFETIMES = 3  # arrivals should last this many times a request's life, for a run to near its steady state


def opening(run: FleetRun, workload: Workload) -> Iterator[Note]:
    if run.steady:
        caches = " and warm caches" if workload.has_sharing and not workload.is_trace else ""
        pauses = " Users pause for random times." if workload.users and workload.think_s else ""
        yield Note("steady", f"This is steady service: the run opens with requests under way{caches}.{pauses}")
    elif workload.users and workload.think_s:
        yield Note(
            "in_step",
            "Users start together and all pause for the same time, as in a benchmark tool, so they stay in step. "
            f"For real users, leave {setting('steady')} unset.",
        )


def margin(slowdown: float) -> Iterator[Note]:
    if slowdown != 1:
        yield Note("margin", f"Every step is {slowdown - 1:.0%} slower than predicted ({setting('margin')}).")


def overloaded(overload: Overload, rate: float, served_per_s: float) -> Note:
    arrive = f"Overloaded: {units.figure(rate)} requests arrive a second and"
    if overload.waits_ms:
        middle, last = map(units.duration, overload.waits_ms)
        return Note(
            "overloaded",
            f"{arrive} {units.figure(served_per_s)} are served. The wait in the queue grew from {middle} in the middle "
            f"of the run to {last} at its end, and would keep growing.",
        )
    return Note(
        "overloaded",
        f"{arrive} at most about {units.figure(overload.capacity_per_s or 0)} can be served. A longer run would have "
        "longer latencies.",
    )


def rejections(outcomes: Outcomes, started: Started) -> Iterator[Note]:
    limits = (started.prefill or started).limits.of_a_rank
    context = setting("max_model_len")
    budget = setting("prefill_batched_tokens" if started.prefill else "max_batched_tokens")
    reasons = {
        PAST_CONTEXT: f"prompt and answer together pass the context of {limits.max_model_len:,} tokens ({context})",
        PAST_POOL: "the KV pool could not hold prompt and answer even if it were empty",
        PAST_BUDGET: f"the prompt passes the {limits.max_batched_tokens:,} tokens of one step ({budget})",
    }
    counts = np.bincount(outcomes.cause, minlength=len(CAUSES)).tolist()
    for cause, count in zip(CAUSES, counts, strict=True):
        if cause and count:
            yield Note("rejected", f"Rejected {count:,} of {units.plural(len(outcomes), 'request')}: {reasons[cause]}.")


def saturation(outcomes: Outcomes) -> Iterator[Note]:
    if count := int(np.count_nonzero(outcomes.preemptions)):
        yield Note(
            "preempted",
            f"The KV pool filled, and {units.plural(count, 'request')} had to be preempted. Every latency then depends "
            f"on the pool's exact size: give {setting('kv_tokens')} from the server's start-up log if you have it.",
        )


def bursts(queue: Latency, ttft: Latency) -> Iterator[Note]:
    if queue.p90 > max(_LONG_WAIT_MS, 10 * (ttft.mean - queue.mean)):
        yield Note(
            "bursts",
            f"At times requests arrive faster than they are served: one in ten waits {units.duration(queue.p90)} "
            "or more in the queue.",
        )


def short_run(outcomes: Outcomes, e2e: Latency) -> Iterator[Note]:
    arrivals_ms = float(outcomes.arrival_ps.max()) / units.PS_PER_MS
    if arrivals_ms < _LEAST_LIFETIMES * e2e.mean:
        yield Note(
            "short_run",
            f"Requests arrive for only {units.duration(arrivals_ms)}, and one takes {units.duration(e2e.mean)}. "
            "That is too short to show whether this rate can be kept up: simulate more requests.",
        )
