"""Checks on a plan that share nothing with its trials: requests are drawn here, and served from a cold start by the
whole fleet, with the warm-up thrown away."""

import math
import random
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from inferplan import SLO, Deployment, Workload, estimate, load_model, plan
from inferplan.answers.plan.bounds import bounds_of, tuned
from inferplan.answers.plan.candidates import Choices, Spares, candidates_of
from inferplan.answers.plan.demand import demand_of
from inferplan.answers.plan.market import market_of
from inferplan.physics import start
from inferplan.simulator.fleet import run_fleet
from inferplan.simulator.load import Load, Occupancy
from inferplan.trials.parts import Scenario
from inferplan.trials.trial import confirm
from inferplan.workloads import Request

MARGIN = 0.15
REPLAYED = 40_000
MACHINES = {
    "dense": [("llama-3.1-8b", "g6e.xlarge"), ("llama-3.1-8b", "g6.xlarge"), ("llama-3.3-70b", "verda/1x-b200")],
    "expert": [("gpt-oss-120b", "p5.4xlarge"), ("gpt-oss-20b", "g6e.xlarge"), ("qwen3-30b-a3b", "p5.4xlarge")],
    "hybrid": [("qwen3.8-27b", "p5.4xlarge"), ("qwen3.8-27b", "g7e.2xlarge")],
}
KINDS = ("rate", "users", "preset", "log", "prefixes")


class Case(NamedTuple):
    model: str
    machine: str
    workload: Workload
    slo: SLO


class Replay(NamedTuple):
    """Percents of requests on target."""

    instances: int
    replicas: int
    router: str
    plain: float
    with_margin: float
    smaller_with_margin: float | None  # on one instance or 3% fewer; None if there is only one


def random_case(seed, folder, most_replicas=200):
    """The kinds of load and of model take turns. A log is written into `folder`."""
    draw = random.Random(f"case {seed}")
    kind = KINDS[seed % len(KINDS)]
    model, machine = draw.choice(list(MACHINES.values())[seed % len(MACHINES)])
    inputs, outputs = draw.choice((300, 1000, 3000)), draw.choice((40, 150, 400))
    if kind == "preset":
        shape = Workload.preset(draw.choice(("chat", "code", "rag", "agent")), 1)
    elif kind == "prefixes":
        shared = {"prefix_tokens": inputs * 3 // 4, "prefix_groups": draw.choice((1, 20, 200))}
        shape = Workload(inputs, outputs, spread=draw.choice((0, 0.5)), **shared)
    else:
        shape = Workload(inputs, outputs, spread=draw.choice((0, 0.5, 0.9)))

    # Targets and loads are set by what one replica does, so that most cases have a plan of the size that is drawn.
    one = Deployment(model, machine, weights=None if model.startswith("gpt-oss") else "fp8")
    alone = estimate(one, shape.longest_input, shape.output_tokens)
    if alone.ttft_ms is None:  # the preset's longest request does not fit
        return random_case(seed + 1000 * len(KINDS) * len(MACHINES), folder, most_replicas)
    typical = estimate(one, shape.input_tokens, shape.output_tokens)
    slo = SLO(
        ttft_ms=round(max(500, draw.choice((3, 6, 15)) * alone.ttft_ms), -1),
        tok_s=round(alone.decode_tok_s / draw.choice((2, 3, 5))),
        percentile=draw.choice((90, 95, 99, 99)),
    )
    if draw.random() < 0.2:
        slo = SLO(e2e_s=round(max(10, 4 * shape.longest_tokens / alone.decode_tok_s / 4)), percentile=slo.percentile)
    answer_s = shape.output_tokens / typical.decode_tok_s
    rate = most_replicas ** draw.random() * 0.4 / (typical.ttft_ms / 1000 + answer_s / 40)
    if kind == "users":
        think_s = draw.choice((5, 30))
        return Case(model, machine, shape.with_load(users=math.ceil(rate * think_s), think_s=think_s), slo)
    if kind == "log":
        return Case(model, machine, _random_log(folder / f"log-{seed}.csv", shape, rate / 2, draw), slo)
    return Case(model, machine, shape.with_load(rate=float(f"{rate:.2g}")), slo)


def _random_log(path, shape, rate, draw):
    """Eight stretches, each with its own rate and its own length of prompts."""
    now_s, lines = 0.0, ["time,input_tokens,output_tokens"]
    for _ in range(8):
        pace, scale = rate * draw.uniform(0.4, 1.6), draw.uniform(0.3, 1)
        for _ in range(REPLAYED // 8):
            now_s += draw.expovariate(pace)
            inputs = scale * shape.longest_input * draw.uniform(0.3, 1)
            lines.append(f"{now_s:.6f},{math.ceil(inputs)},{draw.randint(1, 2 * shape.output_tokens)}")
    path.write_text("\n".join(lines))
    return Workload.from_trace(path, time_unit="s")


def replay_of(case):
    """None if there is no plan."""
    options = plan(case.model, case.workload, case.slo, hardware=case.machine, margin=MARGIN, top=1).options
    if not options:
        return None
    deployment, instances = options[0].deployment, options[0].instances
    load = drawn_load(case.workload, options[0].simulation.e2e_ms.mean / 1000, deployment.replicas)
    fewer = min(instances - 1, math.floor(0.97 * instances)) * deployment.replicas // instances
    return Replay(
        instances,
        deployment.replicas,
        deployment.router,
        on_target(deployment, case.workload, load, case.slo),
        on_target(deployment, case.workload, load, case.slo, 1 + MARGIN),
        on_target(deployment.replace(replicas=fewer), case.workload, load, case.slo, 1 + MARGIN) if fewer else None,
    )


def on_target(deployment, workload, load, slo, slowdown=1.0):
    started = start(deployment, longest_input=workload.longest_input, longest_tokens=workload.longest_tokens)
    outcomes = run_fleet(load, started.spec(slowdown), deployment.replicas, deployment.router).outcomes
    met = outcomes.completed & (outcomes.ttft_ms <= (slo.ttft_ms or np.inf))
    in_time = outcomes.e2e_ms <= 1000 * (slo.e2e_s or np.inf)
    if slo.name == "async":  # or else as fast as the realtime tier
        in_time |= (outcomes.ttft_ms <= 1000) & (outcomes.tpot_ms * 15 <= 1000)
    met &= (outcomes.tpot_ms * (slo.tok_s or 0) <= 1000) & in_time
    return 100 * float(met.mean())


def drawn_load(workload, answer_s, replicas, count=REPLAYED, seed=1):
    """A log is replayed whole. Any other load climbs to its full rate over the first half of a long warm-up, and goes
    on after the requests that count."""
    if workload.is_replay:
        return Load.cold(workload.generate())
    draw = random.Random(f"replay {seed}")
    rate = workload.rate or workload.users / (answer_s + workload.think_s)
    caches = max(120 * rate * workload.has_chats, 5 * workload.prefix_groups * replicas)
    warm_up = round(max(count / 8, 12 * rate * answer_s, 3 * (workload.users or 0), caches))
    total = warm_up + count + round(4 * rate * answer_s)
    now_s, requests = 0.0, []
    for number, content in enumerate(_contents(workload, total, draw)):
        pace = rate * min(1, 0.3 + 1.4 * number / warm_up)
        now_s += draw.gammavariate(workload.burstiness, 1 / (workload.burstiness * pace))
        requests.append(Request(now_s, *content))
    measured = range(warm_up, warm_up + count)
    if workload.users:
        return Load(requests, measured, workload.users, workload.think_s, seed, occupancy=Occupancy(0, 0))
    return Load(requests, measured)


def _contents(workload, count, draw):
    """A preset's lengths and chats are the product's own, under another seed."""
    if workload.to_dict()["preset"] or workload.turns > 1:
        return [request[1:] for request in workload.with_load(requests=count, seed=draw.getrandbits(32)).generate()]

    def around(mean):
        return max(1, round(mean * draw.uniform(1 - workload.spread, 1 + workload.spread)))

    shared = workload.prefix_tokens
    return [
        (
            shared + around(workload.input_tokens - shared),
            around(workload.output_tokens),
            ((draw.randrange(workload.prefix_groups), shared),) if shared else (),
        )
        for _ in range(count)
    ]


def cheapest_by_exhaustion(model, workload, slo, hardware, at_most_usd, **settings):
    """Tries every fleet of every candidate up to a price, whatever its bounds and its screens say."""
    demand = demand_of(workload, slo, margin=MARGIN, reuse="prefix", router=None, context=math.inf)
    market = market_of(hardware, None, spot=False, prices=None, discount=0, ownership=None)
    choices = Choices(None, None, {"engine": None, "reuse": "prefix", **settings}, None, Spares())
    passing = [math.inf]
    for candidate in candidates_of(load_model(model), market.machines, workload, choices)[0]:
        fleets = {candidate.cheapest(replicas) for replicas in range(1, candidate.most_working(at_most_usd) + 1)}
        for bound in bounds_of(candidate, demand) if fleets else ():
            scenario = Scenario(tuned(candidate, bound, demand).spec(1 + MARGIN), 1, "", workload)
            passing += [
                fleet.usd_per_hour
                for fleet in fleets
                for router in demand.routers
                if confirm(replace(scenario, replicas=fleet.working, router=router), slo).passed
            ]
    return min(passing)
