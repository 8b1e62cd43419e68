"""What the search promises, on loads of several kinds. benchmarks/plan_speed.py --check tries many more."""

from dataclasses import replace

import pytest
from plan_checks import cheapest_by_exhaustion, faults_of

from inferplan import SLO, Deployment, Workload, estimate, plan, simulate
from inferplan.answers.plan import planner, search

MODEL = "llama-3.1-8b"


def target(workload, slower):
    alone = estimate(Deployment(MODEL, "l4", weights="fp8"), workload.longest_input, workload.output_tokens)
    return SLO(ttft_ms=3 * slower * alone.ttft_ms, tok_s=alone.decode_tok_s / slower)


@pytest.mark.parametrize(
    "workload",
    [Workload(400, 30, rate=25), Workload(200, 60, rate=40, spread=0.8), Workload(400, 30, users=150, think_s=5)],
    ids=Workload.describe,
)
def test_the_cheapest_holds_and_is_no_larger_than_need_be(workload):
    assert faults_of(MODEL, workload, target(workload, 2), hardware="g6.xlarge", weights="fp8", kv="fp8") == []


def test_pruning_loses_nothing():
    workload = Workload(400, 30, rate=25)
    slo, machines = target(workload, 1.6), ["g6.xlarge", "g6.12xlarge", "g5.xlarge", "g6e.xlarge", "g4dn.xlarge"]
    found = plan(MODEL, workload, slo, hardware=machines, top=1).options[0].usd_per_hour
    assert found == pytest.approx(cheapest_by_exhaustion(MODEL, workload, slo, machines, at_most_usd=found))


def test_a_queue_that_takes_many_minutes_to_grow_is_caught():
    """Answers take minutes, there is no latency limit, and no margin hides a mistake."""
    workload, batch = Workload(100, 3000, rate=0.6), SLO.tier("batch")
    (option,) = plan(MODEL, workload, batch, hardware="g6.xlarge", weights="fp8", kv="bf16", margin=0, top=1).options
    hours = workload.with_load(requests=5000)
    assert not simulate(option.deployment, hours).overloaded
    assert simulate(option.deployment.replace(replicas=option.instances - 1), hours).overloaded


@pytest.mark.parametrize("top", [1, 2])
def test_an_option_that_misses_in_its_longer_run_is_sized_again_alone(monkeypatch, top):
    """The L4 is made to miss, and to find no fleet the second time. With top=1 it had outbid the L40S."""
    size_service, option_of, sized = search.size_service, planner.option_of, []

    def size(candidate, bound, demand, ceiling):
        sized.append((candidate.card, bound.budget, demand.confirms))
        return search.Sized(None, float("inf")) if demand.confirms else size_service(candidate, bound, demand, ceiling)

    def shown(candidate, *others):
        option = option_of(candidate, *others)
        return replace(option, simulation=replace(option.simulation, slo_met=candidate.card != "l4"))

    monkeypatch.setattr(search, "size_service", size)
    monkeypatch.setattr(planner, "option_of", shown)
    arguments = {"hardware": ["g6.xlarge", "g6e.xlarge"], "weights": "fp8", "kv": "fp8", "top": top}
    result = plan(MODEL, Workload(100, 10, rate=1), SLO.tier("realtime"), **arguments)
    assert [option.instance for option in result.options] == ["aws/g6e.xlarge"]
    assert len(set(sized)) == len(sized)
    assert {card for card, _, again in sized if again} == {"l4"}
