"""Does this fleet meet this target under this load, in the long run?

A screen is a short run that fails only a fleet that clearly misses. A confirmation is a long one: it stops once
the answer is plain, and a close call fails.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from inferplan.simulator.fleet import FleetRun, run_fleet
from inferplan.simulator.load import Load, cold_load, steady_load
from inferplan.simulator.outcomes import Outcomes
from inferplan.trials.parts import Scenario, Size, densest_stretch, heaviest_stretch, part_of
from inferplan.trials.stopping import Rule, allowed_share, in_order
from inferplan.workloads import SLO, Workload

# What a fleet that fails is limited by.
FIRST_TOKEN = "first token"
SPEED = "speed per user"
ANSWER_TIME = "answer time"
KV_POOL = "KV pool"
THROUGHPUT = "throughput"

CONFIRMED_REQUESTS = 40_000
CONFIRMED_SIZE = Size(in_flight=1600, replicas=256)
_SCREENED_REQUESTS = 1000
_SCREENED_SIZE = Size(in_flight=250, replicas=32)
_SCREENED_LIFETIMES = 5
_SCREENED_OF_A_LOG = 3000
_LEAST_TO_PASS = 10_000  # requests
_LIFETIMES = 25  # for a slow instability to show
_MOST_REQUESTS = 100_000
_LEAST_BURST = 200  # requests
_CLUMP = 10  # misses that a screen expects to come together
_SCREENED_ERRORS, _CONFIRMED_ERRORS = 1.5, 3  # standard errors past the limit, at which a run fails


@dataclass(frozen=True, eq=False)
class Trial:
    limit: str | None  # what the fleet failed on; None if it passed
    run: FleetRun

    @property
    def passed(self) -> bool:
        return self.limit is None


def screen(scenario: Scenario, slo: SLO) -> Trial:
    workload, allowed = scenario.workload, allowed_share(slo)
    if workload.is_replay and not _is_short_log(scenario):
        # More misses in one stretch than the whole log allows are sure to fail it.
        scenario, most_misses = part_of(scenario, CONFIRMED_SIZE), allowed * workload.count
        count = max(_SCREENED_OF_A_LOG, math.ceil(4 * most_misses), _SCREENED_LIFETIMES * scenario.in_flight)
        if count < scenario.workload.count:
            return _run(heaviest_stretch(scenario, count), Rule(scenario, slo, most_misses, is_stretch=True))
        return confirm(scenario, slo)
    part = part_of(scenario, _SCREENED_SIZE)
    count = min(max(_SCREENED_REQUESTS, _rounded(_SCREENED_LIFETIMES * part.in_flight)), _MOST_REQUESTS)
    most_misses = allowed * count + 3 * math.sqrt(_CLUMP * count * allowed * (1 - allowed))
    part = _lasting(part, max(count, workload.count) if workload.is_replay else count)
    return _run(_brief(_steady(part)), Rule(part, slo, most_misses, errors_to_fail=_SCREENED_ERRORS))


def confirm(scenario: Scenario, slo: SLO) -> Trial:
    """A log must pass whole, from a cold start. One that is too short to show a queue growing is also repeated."""
    if scenario.workload.is_replay:
        part = part_of(scenario, CONFIRMED_SIZE)
        trial = _run(cold_load(part.workload), Rule(part, slo, allowed_share(slo) * part.workload.count))
        if not trial.passed or not _is_short_log(scenario):
            return trial
    part = confirming(scenario)
    load, in_flight = _steady(part), part.in_flight
    most_misses = allowed_share(slo) * part.workload.count
    if not _has_chance(part):
        return _run(load, Rule(part, slo, most_misses))
    early = math.inf if _forms_convoys(part) else max(_LEAST_TO_PASS, _LIFETIMES * in_flight)
    rule = Rule(part, slo, most_misses, is_sample=True, errors_to_fail=_CONFIRMED_ERRORS, passes_after=early)
    if part.workload.rate and not load.history and not part.workload.is_trace and in_flight <= CONFIRMED_SIZE.in_flight:
        # The run's worst burst is tried first. One clump has a standard error as large as itself, so half is too many.
        stretch = _brief(densest_stretch(load, max(_LEAST_BURST, 2 * in_flight)))
        burst = _run(stretch, Rule(part, slo, most_misses / 2, is_stretch=True))
        if not burst.passed:
            return burst
        rule = replace(rule, burst_is_clean=int(np.sum(~burst.run.outcomes.met(slo))) < most_misses / 8)
    return _run(load, rule)


def confirming(scenario: Scenario) -> Scenario:
    """The part of the fleet, and the length of the steady run, that confirm it."""
    part = part_of(scenario, CONFIRMED_SIZE)
    lifetimes = min(_rounded(_LIFETIMES * part.in_flight), _MOST_REQUESTS)
    if part.workload.is_replay:
        return _lasting(part, max(part.workload.count, lifetimes))
    return _lasting(part, max(CONFIRMED_REQUESTS if _has_chance(part) else _SCREENED_REQUESTS, lifetimes))


def is_one_length(workload: Workload) -> bool:
    return workload.longest_tokens < 1.05 * (workload.input_tokens + workload.output_tokens)


def _run(load: Load, rule: Rule) -> Trial:
    scenario, verdict = rule.scenario, None

    def is_plain(finished: Outcomes) -> bool:
        nonlocal verdict
        verdict = rule.early_verdict(finished, len(load.measured))
        return verdict is not None

    run = run_fleet(load, scenario.spec, scenario.replicas, scenario.router, stop=is_plain)
    if rule.final_verdict(run.outcomes) if verdict is None else verdict:
        return Trial(None, replace(run, outcomes=in_order(run.outcomes)))
    return Trial(limit_of(run, rule), run)


def limit_of(run: FleetRun, rule: Rule) -> str:
    """What a run that failed was limited by: of the latency limits, the one that the most requests missed."""
    outcomes, slo = run.outcomes, rule.slo
    if outcomes.preemptions.any() and run.peak_kv_share > 0.97:
        return KV_POOL
    late = outcomes.completed & ~outcomes.met(slo)
    # A log's run that was stopped in a burst looks overloaded, though the burst would have been worked off.
    if not late.any() or (rule.is_overloaded(outcomes) and not (run.stopped and rule.scenario.workload.is_replay)):
        return THROUGHPUT
    over = {
        FIRST_TOKEN: outcomes.ttft_ms > (slo.ttft_ms or math.inf),
        SPEED: outcomes.tpot_ms > (1000 / slo.tok_s if slo.tok_s else math.inf),
        ANSWER_TIME: outcomes.e2e_ms > 1000 * (slo.e2e_s or math.inf),
    }
    return max(over, key=lambda name: int(np.count_nonzero(over[name] & late)))


def _has_chance(scenario: Scenario) -> bool:
    """One replica whose users all ask alike does the same for ever, unless pauses make them collide, or
    speculation lets some overtake others."""
    workload = scenario.workload
    alike = workload.longest_tokens == workload.input_tokens + workload.output_tokens and not workload.has_sharing
    regular = workload.users == 1 or bool(
        workload.users and not (workload.think_s or scenario.spec.limits.rounds_spread)
    )
    return not (regular and alike and scenario.replicas == 1)


def _forms_convoys(scenario: Scenario) -> bool:
    """Requests of one length that start together end together. A router that looks at load sends the emptied replica
    the next burst, and such a convoy takes very long to grow."""
    looks = scenario.router in ("least-loaded", "cache-aware")
    return looks and scenario.replicas > 1 and is_one_length(scenario.workload)


def _is_short_log(scenario: Scenario) -> bool:
    return scenario.workload.count < _SCREENED_LIFETIMES * scenario.in_flight


def _lasting(scenario: Scenario, count: int) -> Scenario:
    return replace(scenario, workload=scenario.workload.with_load(requests=count))


def _steady(scenario: Scenario) -> Load:
    return steady_load(scenario.workload, scenario.spec, scenario.replicas, scenario.router)


def _brief(load: Load) -> Load:
    """A short run spends much of its time on the lead-in, and makes do with less of it."""
    cut = 0 if load.history else load.measured.start // 3
    return replace(
        load, requests=load.requests[cut:], measured=range(load.measured.start - cut, load.measured.stop - cut)
    )


def _rounded(count: int) -> int:
    """Up to the next thousand, so that fleets of about one size are tried on the same requests."""
    return -(-count // 1000) * 1000
