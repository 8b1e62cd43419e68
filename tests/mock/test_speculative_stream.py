"""The mock streams a round's tokens together."""

import asyncio
from collections import Counter

import pytest
from mock_harness import deployment, ids, run

from inferplan import Workload, simulate


def test_a_rounds_tokens_arrive_together_and_the_metrics_count_one_gap_for_them():
    async def scenario(caller):
        return await caller.stream(ids(100), 41), await caller.metrics()

    stream, metrics = run(scenario, deployment(speculative="eagle3", acceptance_length=4))
    assert list(Counter(stream.token_times_s).values()) == [1] + [4] * 10
    assert metrics("vllm:inter_token_latency_seconds_count") == 10
    assert metrics("vllm:generation_tokens_total") == 41


@pytest.mark.parametrize("pools", [{}, {"prefill_replicas": 1}])
def test_metrics_count_the_rounds_and_what_they_kept(pools):
    async def scenario(caller):
        streams = await asyncio.gather(*(caller.stream(ids(100, number), 41) for number in range(3)))
        return sum(len(set(stream.token_times_s)) - 1 for stream in streams), await caller.metrics()

    rounds, metrics = run(scenario, deployment(speculative="eagle3", acceptance_length=2.5, **pools))
    counts = [metrics(f"vllm:spec_decode_num_{name}_total") for name in ("drafts", "draft_tokens", "accepted_tokens")]
    assert counts == [rounds, 3 * rounds, 3 * 40 - rounds]


def test_every_request_has_the_acceptance_that_simulate_gives_it():
    on = deployment(speculative="eagle3", max_model_len=1024)
    workload = Workload(400, 90, rate=150, requests=24, spread=0.5, seed=3)

    async def scenario(caller):
        return await asyncio.gather(
            *(
                caller.stream(ids(request.input_tokens, number), request.output_tokens, after_s=request.arrival_s)
                for number, request in enumerate(workload.generate())
            )
        )

    expected = simulate(on, workload).per_request().tpot_ms
    assert [stream.tpot_s * 1000 for stream in run(scenario, on, seed=3)] == pytest.approx(expected, rel=1e-6)
