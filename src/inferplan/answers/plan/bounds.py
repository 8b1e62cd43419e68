"""What a candidate can do at best, without simulating it: the batch limits to give it, and the least that it needs."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from inferplan.answers.launch.context import context_of
from inferplan.answers.plan.candidates import LEAST_SEQUENCES, Candidate, started_for
from inferplan.answers.plan.demand import Demand
from inferplan.physics import Started
from inferplan.physics.memory import fraction_of
from inferplan.physics.replica import Limits, ReplicaSpec
from inferplan.physics.startup import least_budget
from inferplan.physics.steady_state import SteadyState
from inferplan.units import PS_PER_MS, PS_PER_S
from inferplan.workloads import SLO

# How much better than an even flow a simulated run is allowed to come out, by luck or by fuller steps.
_LUCK = 1.04
_LUCK_BELOW_P90 = 1.15  # the median request is faster than the mean
_SMALL_BUDGETS = (1024, 512)
_WORTH_CHANGING = 1.05
_MOST_SEQUENCES = 1024
_MOST_LOCAL_SEQUENCES = 32
_COMPARED_BATCHES = (1, 16, 128)
_FULL_STEP_TOKENS = 65_536
_SHORT_PROMPT = 512  # tokens, below which attention adds next to nothing
_USUAL_SHARE = 0.92  # of an even flow, which random arrivals tend to reach


@dataclass(frozen=True)
class Bound:
    """For one replica, in the units of the load: requests a second (also for a job), or users."""

    most: float  # no simulation does better; 0 if a request alone misses the target
    likely: float  # only to choose what to try first
    running: int
    sequences: int
    budget: int
    unqueued: float = 0.0  # `likely`, less the users who could wait for ever where no limit stops that


def bounds_of(candidate: Candidate, demand: Demand) -> list[Bound]:
    """For the token budgets worth simulating: the best usual one, and a small one where that promises more.

    A small budget lets prompts ride on the decode steps' reads of the weights, but makes them wait longer.
    """
    started = candidate.started
    engine, hardware = started.deployment.stack.engine, started.deployment.hardware
    usual = bound_at(candidate, demand, started.settings.max_batched_tokens, demand.slowdown)
    if started.limits.max_batched_tokens != usual.budget or engine.local or not engine.chunked_prefill:
        return [usual]
    default = engine.batch_defaults(hardware.memory_gib, hardware.arch).batched_tokens
    if default > usual.budget:
        large = bound_at(candidate, demand, default, demand.slowdown)
        usual = large if large.likely > usual.likely * _WORTH_CHANGING else usual
    small = usual
    for budget in _SMALL_BUDGETS if engine.policy == "vllm" else ():
        if budget < least_budget(started.deployment):
            break
        smaller = bound_at(candidate, demand, budget, demand.slowdown)
        if smaller.likely <= small.likely:
            break
        small = smaller
    return [usual, small] if small.likely > usual.likely * _WORTH_CHANGING else [usual]


def bound_at(candidate: Candidate, demand: Demand, budget: int, slowdown: float) -> Bound:
    spec = _with_budget(candidate, budget, slowdown)
    return _bound(SteadyState(spec, demand.mean), _pace(spec.limits, demand), demand, budget, spec.limits.max_num_seqs)


def slowness_of(candidate: Candidate, demand: Demand, budget: int) -> tuple[float, ...]:
    """Figures by which variants compare. Less is better in each."""
    formula = SteadyState(_with_budget(candidate, budget, demand.slowdown), demand.mean)
    times = (time(batch) for batch in _COMPARED_BATCHES for time in (formula.tpot_s, formula.prompt_s))
    return -formula.pool_holds, *times


def _with_budget(candidate: Candidate, budget: int, slowdown: float) -> ReplicaSpec:
    """And with as many sequences as are worth allowing."""
    started = candidate.started
    deployment = started.deployment
    lanes = started.limits.max_batched_tokens // started.settings.max_batched_tokens
    most_sequences = min(_MOST_LOCAL_SEQUENCES if deployment.stack.engine.local else _MOST_SEQUENCES, budget)
    most_sequences = min(most_sequences, deployment.most_sequences) * deployment.attention_dp
    limits = replace(started.limits, max_num_seqs=most_sequences, max_batched_tokens=budget * lanes)
    return replace(candidate.spec(slowdown), limits=limits)


def most_at_any_depth(candidate: Candidate, demand: Demand) -> float:
    """Like `Bound.most`, but cheap to find, and true however much is drafted. Speculation saves reads of the weights,
    and never the arithmetic on a token, which costs least in a very full step of prompts."""
    started, mean, slo = candidate.started, demand.mean, demand.slo
    spec = candidate.spec(demand.slowdown)
    lanes = started.limits.max_batched_tokens // started.settings.max_batched_tokens
    length = max(_SHORT_PROMPT, round(mean.fresh_tokens))
    prompts = lanes * -(-_FULL_STEP_TOKENS // length)
    tokens_per_s = prompts * length * PS_PER_S / spec.cost.step_ps(0, 0, [(0, length)] * prompts)
    rate = _luck(slo) * tokens_per_s / (mean.fresh_tokens + mean.output_tokens - 1)
    if not demand.workload.users:
        return rate
    answer_s = mean.output_tokens / slo.tok_s if slo.tok_s else math.inf
    return _users(min(SteadyState(spec, mean).pool_holds, rate * answer_s), rate, demand)


def is_late_alone(candidate: Candidate, demand: Demand) -> bool:
    """Whether a prompt alone, even in one step, misses the target. Speculation does nothing for that."""
    step_ps = candidate.spec(demand.slowdown).cost.step_ps(0, 0, [(0, demand.hard[0][0])])
    return not demand.slo.met_by(step_ps / PS_PER_MS, 0.0, step_ps / PS_PER_MS)


def tuned(candidate: Candidate, bound: Bound, demand: Demand) -> Started:
    """The replica with every setting stated. Larger limits take memory from the pool, and may not start."""
    base = candidate.started
    deployment = base.deployment
    if deployment.stack.engine.local:
        deployment = deployment.replace(max_model_len=base.settings.max_model_len)
    sequences = max(min(bound.sequences, LEAST_SEQUENCES), -(-bound.sequences // deployment.attention_dp))
    started = started_for(deployment.replace(max_num_seqs=sequences, max_batched_tokens=bound.budget), demand.workload)
    if started.problem:
        started = started_for(deployment.replace(max_batched_tokens=base.settings.max_batched_tokens), demand.workload)
    holds = -(-_sequences(SteadyState(started.spec(), demand.mean), demand) // deployment.attention_dp)
    holds = min(holds, started.split.sequences) if started.split else holds
    if holds < started.settings.max_num_seqs:
        started = started_for(started.deployment.replace(max_num_seqs=holds), demand.workload)
    if deployment.stack.engine.local:
        return started
    rest = {"max_model_len": context_of(started), "memory_fraction": fraction_of(started.deployment, started.settings)}
    started = started_for(started.deployment.replace(**rest), demand.workload)
    if started.split and started.split.sequences < started.settings.max_num_seqs:
        # The longer context took a few places, and the command states those that are left.
        return started_for(started.deployment.replace(max_num_seqs=started.split.sequences), demand.workload)
    return started


def alone(spec: ReplicaSpec, demand: Demand) -> tuple[float, float, float]:
    """The least TTFT, TPOT and whole time, in ms, that a target would have to allow."""
    formula, pace = SteadyState(spec, demand.mean), _pace(spec.limits, demand)
    tpot_ms = 1000 * formula.tpot_s(1) * pace.mean
    firsts = [1000 * formula.alone_ttft_s(fresh) for fresh, _ in demand.hard]
    wholes = [first + tpot_ms * (output - 1) for first, (_, output) in zip(firsts, demand.hard, strict=True)]
    return max(firsts), tpot_ms * pace.tail, max(wholes)


class _Pace(NamedTuple):
    """How speculation moves the least time per token from the formula's, as factors."""

    mean: float  # the formula rounds up to a whole round for a mean answer, which a longer one hardly feels
    tail: float  # of the request at the target's percentile, which is harder to draft for than most


def _pace(limits: Limits, demand: Demand) -> _Pace:
    tokens, acceptance = demand.mean.output_tokens - 1, limits.acceptance_length
    if limits.verified_tokens == 1 or tokens <= 0:
        return _Pace(1.0, 1.0)
    tail = 1 + limits.rounds_spread * acceptance * (2 * demand.slo.percentile / 100 - 1)
    return _Pace(tokens / acceptance / limits.steps_for(tokens), tail)


def _bound(formula: SteadyState, pace: _Pace, demand: Demand, budget: int, most_sequences: int) -> Bound:
    slo, workload = demand.slo, demand.workload
    luck = _luck(slo)
    limited = slo.has_limits or slo.deadline_h
    firsts = [(1000 * formula.alone_ttft_s(fresh), output) for fresh, output in demand.hard] if limited else []
    deadline_ms = 3.6e6 * (slo.deadline_h or math.inf)

    def holds(running: int) -> bool:
        tpot_ms = 1000 * formula.tpot_s(running) * pace.mean * _LUCK / luck
        # A job's requests come together, so at the very least half of a batch's prompts stand before the late ones.
        queue_ms = 1000 * formula.prompt_s(running) * (running - 1) * slo.percentile / 100 / 2 * workload.is_job
        for ttft_ms, output in firsts:
            e2e_ms = ttft_ms + tpot_ms * (output - 1)
            tail_ms = tpot_ms * pace.tail * (output > 1)
            if e2e_ms > deadline_ms or not slo.met_by(max(ttft_ms, queue_ms), tail_ms, e2e_ms):
                return False
        return not workload.is_job or running <= workload.count

    running = formula.largest(holds)
    sequences = min(_sequences(formula, demand), most_sequences)
    if not running:
        return Bound(0.0, 0.0, 0, sequences, budget)
    if workload.is_job and slo.tok_s and running < min(formula.most_running, workload.count):
        # A job always has requests waiting, so only the batch limit can keep each one fast.
        sequences = min(sequences, max(1, int(0.8 * running)))
    # A pool that holds few sequences holds more of the short ones.
    most = formula.rate(running + 1) * luck
    likely = formula.rate(running) * _USUAL_SHARE
    if slo.ttft_ms and not workload.is_job:
        # Prompts queue behind one another, and the less time there is to spare, the less of it they may fill.
        spare = 1 - max(ms for ms, _ in firsts) / slo.ttft_ms
        likely = min(likely, max(spare, 0.01) / formula.prefill_s(running))
    if workload.users:
        most = _users(running, most, demand)
        likely = running * likely / formula.rate(running) + likely * workload.think_s
    return Bound(most, most if math.isinf(most) else likely, running, sequences, budget, likely)


def _sequences(formula: SteadyState, demand: Demand) -> int:
    """Admitting more than the pool holds only leads to preemptions. Where lengths vary, short requests need slots."""
    return formula.pool_holds if demand.alike else max(LEAST_SEQUENCES, math.ceil(1.1 * formula.pool_holds))


def _luck(slo: SLO) -> float:
    return _LUCK if slo.percentile >= 90 else _LUCK_BELOW_P90


def _users(running: float, rate: float, demand: Demand) -> float:
    """The most in a closed loop, where users may also stand in the queue for as long as the target lets them."""
    slo, luck = demand.slo, _luck(demand.slo)
    waits_s = min(slo.ttft_ms / 1000 if slo.ttft_ms else math.inf, slo.e2e_s or math.inf)
    return luck * (running + 1 + rate * (demand.workload.think_s * luck + waits_s))
