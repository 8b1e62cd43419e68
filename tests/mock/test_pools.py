"""The mock, serving from separate prefill and decode pools."""

import asyncio
import random

import pytest
from mock_harness import deployment, ids, run

from inferplan import Workload
from inferplan.answers.simulate import run_simulation
from inferplan.workloads import Request

ENGINES = ("vllm", "sglang", "trtllm")


def pools(engine, **settings):
    return deployment(engine=engine, **{"replicas": 2, "prefill_replicas": 3, "max_model_len": 8192} | settings)


def drawn(seed, count):
    draw = random.Random(seed)
    times_s = sorted(draw.uniform(0, 0.5) for _ in range(count))
    return [Request(time_s - times_s[0], draw.randint(50, 4000), draw.randint(2, 30)) for time_s in times_s]


def streams(caller, requests, hang_ups_s=None):
    hang_ups_s = hang_ups_s or [None] * len(requests)
    return asyncio.gather(
        *(
            caller.stream(ids(each.input_tokens, n), each.output_tokens, after_s=each.arrival_s, hang_up_s=hang_up_s)
            for n, (each, hang_up_s) in enumerate(zip(requests, hang_ups_s, strict=True))
        )
    )


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("settings", [{}, {"network_gb_s": 8, "prefill_hardware": "l40s", "kv_tokens": 9000}])
def test_streams_keep_the_times_of_a_simulation(engine, settings):
    requests, fleet = drawn(1, 24), pools(engine, **settings)
    exchanges = run(lambda caller: streams(caller, requests), fleet)
    expected = run_simulation(fleet, Workload(8000, 192, rate=1), requests=requests).per_request()
    assert [each.events[-1]["usage"]["completion_tokens"] for each in exchanges] == expected.output_tokens.tolist()
    assert [1000 * each.ttft_s for each in exchanges] == pytest.approx(expected.ttft_ms, abs=0.01)
    assert [1000 * each.token_times_s[-1] for each in exchanges] == pytest.approx(expected.e2e_ms, abs=0.01)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("seed", range(3))
def test_clients_may_hang_up_at_any_stage(engine, seed):
    draw, requests = random.Random(seed), drawn(seed, 30)
    hang_ups_s = [draw.choice([None, draw.uniform(0, 0.05), draw.uniform(0, 1.5)]) for _ in requests]

    async def scenario(caller):
        exchanges = await streams(caller, requests, hang_ups_s)
        await asyncio.sleep(5)
        return exchanges, await caller.metrics()

    exchanges, metrics = run(scenario, pools(engine, network_gb_s=8, prefill_hardware="l40s", kv_tokens=9000))
    assert all(each.complete for each, hang_up_s in zip(exchanges, hang_ups_s, strict=True) if hang_up_s is None)
    assert (
        0
        < metrics("vllm:request_success_total", finished_reason="abort")
        <= sum(not each.complete for each in exchanges)
    )
    assert metrics("vllm:request_success_total") == len(requests)
    for name in ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"):
        assert metrics(f"vllm:{name}") == 0


@pytest.mark.parametrize("engine", ENGINES)
def test_metrics_count_each_request_once_wherever_it_is(engine):
    async def scenario(caller):
        sent = asyncio.gather(*(caller.stream(ids(8000), 5) for _ in range(6)))
        await asyncio.sleep(0.15)
        return await caller.metrics(), await sent, await caller.metrics()

    in_prefill, exchanges, after = run(scenario, pools(engine, prefill_replicas=1))
    assert in_prefill("vllm:num_requests_running") + in_prefill("vllm:num_requests_waiting") == 6
    cached = sum(each.events[-1]["usage"]["prompt_tokens_details"]["cached_tokens"] for each in exchanges)
    assert after("vllm:prefix_cache_hits_total") == cached > 8000
    assert (after("vllm:prompt_tokens_total"), after("vllm:generation_tokens_total")) == (6 * 8000, 6 * 5)
    assert after("vllm:time_to_first_token_seconds_sum") == pytest.approx(sum(each.ttft_s for each in exchanges))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_full_prefill_queue_turns_requests_away(engine):
    requests = [Request(0.02 * n, 8000, 2) for n in range(12)]
    exchanges = run(lambda caller: streams(caller, requests), pools(engine, prefill_replicas=1), max_queue=2)
    assert exchanges[0].status == 200
    assert 0 < sum(each.status != 200 for each in exchanges) < 11
