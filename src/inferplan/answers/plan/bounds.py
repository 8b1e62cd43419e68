"""What a candidate can do at best, without simulating it: the batch limits to give it, and the least that it needs."""

import math
from dataclasses import dataclass, replace

from inferplan.answers.flow import Flow
from inferplan.answers.plan.candidates import LEAST_SEQUENCES, USUAL_BUDGET, Candidate, started_for
from inferplan.answers.plan.demand import Demand
from inferplan.physics import Started
from inferplan.workloads import SLO

# How much better than an even flow a simulated run is allowed to come out, by luck or by fuller steps.
_LUCK = 1.04
_LUCK_BELOW_P90 = 1.15  # the median request is faster than the mean
_SMALL_BUDGETS = (1024, 512)
_WORTH_CHANGING = 1.03
_MOST_SEQUENCES = 1024
_USUAL_SHARE = 0.92  # of an even flow, which random arrivals tend to reach


@dataclass(frozen=True)
class Bound:
    """For one replica, in the units of the load: requests a second (also for a job), or users."""

    most: float  # no simulation does better; 0 if a request alone misses the target
    likely: float  # only to choose what to try first
    running: int
    sequences: int
    budget: int


def bound_of(candidate: Candidate, demand: Demand, slowdown: float) -> Bound:
    """With the token budget that promises the most. A small one lets prompts ride on the decode steps' reads."""
    started = candidate.started
    deployment = started.deployment
    engine, hardware = deployment.stack.engine, deployment.hardware
    lanes = started.limits.max_batched_tokens // started.settings.max_batched_tokens
    default = engine.batch_defaults(hardware.memory_gib, hardware.arch)
    budgets = [started.settings.max_batched_tokens]
    if lanes == 1 and engine.chunked_prefill and not engine.local:
        budgets += [default.batched_tokens] if default.batched_tokens > USUAL_BUDGET else []
        budgets += _SMALL_BUDGETS if engine.policy == "vllm" else []
    best = None
    for budget in budgets:
        most_sequences = min(default.sequences * 8 if engine.local else _MOST_SEQUENCES, budget)
        limits = replace(
            started.limits, max_num_seqs=most_sequences * deployment.attention_dp, max_batched_tokens=budget * lanes
        )
        flow = Flow(started.cost, limits, demand.mean)
        bound = _bound(flow, demand, slowdown, budget, most_sequences)
        if best is None or bound.likely > best.likely * _WORTH_CHANGING:
            best = bound
        elif budget < USUAL_BUDGET:
            break
    assert best is not None
    return best


def tuned(candidate: Candidate, bound: Bound, demand: Demand) -> Started:
    """The replica with every setting stated. Larger limits take memory from the pool, and may not start."""
    base = candidate.started
    deployment = base.deployment.replace(max_model_len=base.settings.max_model_len)
    sequences = max(min(bound.sequences, LEAST_SEQUENCES), -(-bound.sequences // deployment.attention_dp))
    started = started_for(deployment.replace(max_num_seqs=sequences, max_batched_tokens=bound.budget), demand.workload)
    if started.problem:
        started = started_for(deployment.replace(max_batched_tokens=base.settings.max_batched_tokens), demand.workload)
    holds = -(-_sequences(Flow(started.cost, started.limits, demand.mean), demand) // deployment.attention_dp)
    if holds < started.settings.max_num_seqs:
        return started_for(started.deployment.replace(max_num_seqs=holds), demand.workload)
    return started


def alone(flow: Flow, demand: Demand, slowdown: float) -> tuple[float, float, float]:
    """The least TTFT, TPOT and whole time, in ms, that a target would have to allow."""
    tpot_ms = 1000 * slowdown * flow.tpot_s(1)
    firsts = [1000 * slowdown * flow.alone_ttft_s(fresh) for fresh, _ in demand.hard]
    wholes = [first + tpot_ms * (output - 1) for first, (_, output) in zip(firsts, demand.hard, strict=True)]
    return max(firsts), tpot_ms, max(wholes)


def _bound(flow: Flow, demand: Demand, slowdown: float, budget: int, most_sequences: int) -> Bound:
    slo, workload = demand.slo, demand.workload
    luck = _LUCK if slo.percentile >= 90 else _LUCK_BELOW_P90
    scale_ms = 1000 * slowdown
    firsts = [(scale_ms * flow.alone_ttft_s(fresh), output) for fresh, output in demand.hard] if slo.has_limits else []

    def holds(running: int) -> bool:
        tpot_ms = scale_ms * flow.tpot_s(running) / luck
        return all(slo.met_by(ms, tpot_ms * (output > 1), ms + tpot_ms * (output - 1)) for ms, output in firsts)

    running = flow.largest(holds)
    sequences = min(_sequences(flow, demand), most_sequences)
    if not running:
        return Bound(0.0, 0.0, 0, sequences, budget)
    if workload.is_job and slo.tok_s:
        # A job always has requests waiting, so only the batch limit can keep each one fast.
        sequences = min(sequences, max(1, int(0.8 * running)))
    # A pool that holds few sequences holds more of the short ones.
    most = flow.rate(running + 1) / slowdown * luck
    likely = flow.rate(running) / slowdown * _USUAL_SHARE
    if slo.ttft_ms and not workload.is_job:
        # Prompts queue behind one another, and the less time there is to spare, the less of it they may fill.
        spare = 1 - max(ms for ms, _ in firsts) / slo.ttft_ms
        likely = min(likely, max(spare, 0.01) / (slowdown * max(flow.prompt_s(running), 1e-9)))
    if workload.users:
        waits_s = _longest_wait_s(slo)
        most = luck * (running + 1 + most * (workload.think_s * luck + waits_s))
        likely = running * likely / (flow.rate(running) / slowdown) + likely * workload.think_s
        likely = most if math.isinf(most) else likely
    return Bound(most, likely, running, sequences, budget)


def _sequences(flow: Flow, demand: Demand) -> int:
    """Admitting more than the pool holds only leads to preemptions. Where lengths vary, short requests need slots."""
    workload = demand.workload
    alike = workload.longest_tokens < 1.2 * (workload.input_tokens + workload.output_tokens)
    return flow.pool_holds if alike else max(LEAST_SEQUENCES, math.ceil(1.1 * flow.pool_holds))


def _longest_wait_s(slo: SLO) -> float:
    """In a closed loop, users may also stand in the queue for as long as the target lets them."""
    return min(slo.ttft_ms / 1000 if slo.ttft_ms else math.inf, slo.e2e_s or math.inf)
