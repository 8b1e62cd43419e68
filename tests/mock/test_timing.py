import asyncio
import logging
import math
from itertools import count

import pytest
from mock_harness import CHAT, COMPLETIONS, MESSAGES, deployment, ids, run, user

from inferplan import Deployment, DoesNotFit, Workload, simulate
from inferplan.mock import MockServer

BLOCK = MockServer()._service.started.limits.pool.block_tokens
SETUPS = {
    "one replica": {},
    "sglang": {"engine": "sglang"},
    "a pool that fills": {"kv_tokens": 2048},
    "three replicas": {"replicas": 3},
    "round robin": {"replicas": 2, "router": "round-robin"},
    "llama.cpp": {"hardware": "rtx4090", "engine": "llama.cpp", "weights": "q4_k_m"},
}


@pytest.mark.parametrize("setup", SETUPS)
def test_every_request_is_timed_as_simulate_times_it(setup):
    on = deployment(max_model_len=1024, **SETUPS[setup])
    workload = Workload(400, 30, rate=150, requests=24, spread=0.5, seed=3)
    expected = simulate(on, workload).per_request()

    async def scenario(caller):
        return await asyncio.gather(
            *(
                caller.stream(ids(request.input_tokens, number), request.output_tokens, after_s=request.arrival_s)
                for number, request in enumerate(workload.generate())
            )
        )

    streams = run(scenario, on)
    assert [stream.ttft_s * 1000 for stream in streams] == pytest.approx(expected.ttft_ms, rel=1e-6)
    assert [stream.tpot_s * 1000 for stream in streams] == pytest.approx(expected.tpot_ms, rel=1e-6)


def test_users_in_a_closed_loop_get_simulates_means():
    on, numbers = deployment(max_model_len=1024), count()
    expected = simulate(on, Workload(500, 20, users=6, requests=24))

    async def scenario(caller):
        async def one_user():
            streams = []
            while (number := next(numbers)) < 24:
                streams.append(await caller.stream(ids(500, number), 20))
            return streams

        return [stream for streams in await asyncio.gather(*(one_user() for _ in range(6))) for stream in streams]

    streams = run(scenario, on)
    assert sum(stream.ttft_s for stream in streams) / 24 * 1000 == pytest.approx(expected.ttft_ms.mean, rel=1e-6)
    assert sum(stream.tpot_s for stream in streams) / 24 * 1000 == pytest.approx(expected.tpot_ms.mean, rel=1e-6)


def test_a_long_prompt_delays_the_first_token_and_a_batch_slows_each_stream():
    async def scenario(caller):
        short, long = await caller.stream(ids(100), 5), await caller.stream(ids(20_000, 1), 5)
        crowd = await asyncio.gather(*(caller.stream(ids(500, 2 + number), 5) for number in range(32)))
        return short, long, crowd

    short, long, crowd = run(scenario)
    assert long.ttft_s > 5 * short.ttft_s
    assert min(stream.tpot_s for stream in crowd) > short.tpot_s


def test_speed_divides_every_delay_and_inf_leaves_none():
    def times(speed):
        return run(lambda caller: caller.stream(ids(300), 8), speed=speed).token_times_s

    assert times(10) == pytest.approx([time_s / 10 for time_s in times(1)])
    assert times(math.inf) == [0.0] * 8


def test_an_unstreamed_answer_comes_when_its_last_token_would():
    body = {"prompt": ids(300), "max_tokens": 8}
    whole = run(lambda caller: caller.send(COMPLETIONS, body))
    assert whole.writes[0][0] == run(lambda caller: caller.stream(ids(300), 8)).token_times_s[-1]


def test_a_repeated_prefix_is_fast_and_is_reported():
    async def scenario(caller):
        return [await caller.stream(ids(8000) + ids(100, tail), 2) for tail in (1, 2)]

    first, second = run(scenario)
    cached = [stream.events[-1]["usage"]["prompt_tokens_details"]["cached_tokens"] for stream in (first, second)]
    assert cached == [0, 8000]
    assert second.ttft_s < first.ttft_s / 2
    assert run(scenario, deployment(reuse="off"))[1].events[-1]["usage"]["prompt_tokens_details"]["cached_tokens"] == 0


def test_the_next_turn_finds_the_prompt_and_the_answer_in_the_cache():
    async def scenario(caller):
        messages = user("Tell me about rivers. " * 20)
        first = (await caller.send(CHAT, {"messages": messages})).json
        messages += [first["choices"][0]["message"], *user("And lakes?")]
        return first["usage"], (await caller.send(CHAT, {"messages": messages})).json["usage"]

    first, second = run(scenario, speed=math.inf)
    # Whole blocks, and the last token of an answer is never fed back in.
    assert second["prompt_tokens_details"]["cached_tokens"] == (first["total_tokens"] - 1) // BLOCK * BLOCK


def test_anthropic_counts_cached_tokens_apart_from_the_input():
    system = [{"type": "text", "text": "Follow the rules. " * 96, "cache_control": {"type": "ephemeral"}}]

    async def scenario(caller):
        bodies = [{"system": system, "messages": user(word), "max_tokens": 3} for word in ("one", "two")]
        counted = await caller.send(f"{MESSAGES}/count_tokens", bodies[1])
        return counted.json["input_tokens"], [(await caller.send(MESSAGES, body)).json["usage"] for body in bodies]

    counted, (first, second) = run(scenario, speed=math.inf)
    assert (first["input_tokens"], first["cache_read_input_tokens"]) == (counted, 0)
    assert (second["input_tokens"], second["cache_read_input_tokens"]) == (counted - 384, 384)


def test_a_cache_salt_keeps_prompts_apart():
    async def scenario(caller):
        answers = [await caller.send(COMPLETIONS, {"prompt": ids(65), "cache_salt": salt}) for salt in "aba"]
        return [answer.json["usage"]["prompt_tokens_details"]["cached_tokens"] for answer in answers]

    assert run(scenario, speed=math.inf) == [0, 0, 64]


@pytest.mark.parametrize(("reuse", "found"), [("prefix", False), ("blend", True)])
def test_blending_finds_documents_in_another_order(reuse, found):
    one, two = (" ".join(f"{word} {number}" for number in range(101)) + "\n\n" for word in ("river", "stone"))

    async def scenario(caller):
        await caller.send(COMPLETIONS, {"prompt": one + two + "Why?"})
        return (await caller.send(COMPLETIONS, {"prompt": two + one + "How?"})).json["usage"]

    usage = run(scenario, deployment(reuse=reuse), speed=math.inf)
    assert usage["prompt_tokens_details"]["cached_tokens"] == (usage["prompt_tokens"] - 2 if found else 0)


@pytest.mark.parametrize(("router", "cached"), [("round-robin", 0), ("cache-aware", 960)])
def test_the_router_decides_whether_the_cache_is_hit(router, cached):
    async def scenario(caller):
        return [await caller.stream(ids(961), 2) for _ in range(2)][1]

    usage = run(scenario, deployment(replicas=2, router=router)).events[-1]["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == cached


def test_requests_queue_when_the_pool_is_full():
    async def scenario(caller):
        both = asyncio.gather(caller.stream(ids(700), 100), caller.stream(ids(700, 1), 100))
        await asyncio.sleep(run_time_s / 2)
        return await caller.metrics(), await both

    on = deployment(kv_tokens=1024)
    run_time_s = run(lambda caller: caller.stream(ids(700), 100), on).token_times_s[-1]
    metrics, (first, second) = run(scenario, on)
    assert (metrics("vllm:num_requests_running"), metrics("vllm:num_requests_waiting")) == (1, 1)
    assert 700 / 1024 < metrics("vllm:kv_cache_usage_perc") == metrics("vllm:gpu_cache_usage_perc") < 800 / 1024
    assert second.ttft_s > first.token_times_s[-1]


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_hangs_up_frees_its_slot(stream):
    async def scenario(caller):
        body = {"prompt": "a", "max_tokens": 100_000, "ignore_eos": True, "stream": stream}
        gone, waiting = await asyncio.gather(caller.send(COMPLETIONS, body, hang_up_s=1), caller.stream(ids(10), 3))
        return gone, waiting, await caller.metrics()

    gone, waiting, metrics = run(scenario, deployment(max_num_seqs=1))
    assert not gone.complete
    assert 1 < waiting.ttft_s < 2
    assert metrics("vllm:request_success_total", finished_reason="abort") == 1
    assert metrics("vllm:num_requests_running") == metrics("vllm:kv_cache_usage_perc") == 0


def test_a_client_can_leave_the_queue():
    async def scenario(caller):
        await asyncio.gather(caller.stream(ids(10), 200), caller.stream(ids(10, 1), 5, hang_up_s=0.001))
        return await caller.metrics()

    metrics = run(scenario, deployment(max_num_seqs=1))
    assert (metrics("vllm:generation_tokens_total"), metrics("vllm:num_requests_waiting")) == (200, 0)


def test_metrics_hold_what_the_clients_saw():
    async def scenario(caller):
        streams = [await caller.stream(ids(320), 11) for _ in range(3)]
        return streams, await caller.metrics()

    streams, metrics = run(
        scenario, deployment(replicas=2, router="round-robin", kv_tokens=4096), served_model_name="m"
    )
    assert metrics("vllm:prompt_tokens_total", model_name="m") == metrics("vllm:prefix_cache_queries_total") == 960
    assert metrics("vllm:prefix_cache_hits_total") == 320 - BLOCK
    assert [metrics("vllm:generation_tokens_total", engine=engine) for engine in "01"] == [22, 11]
    assert metrics("vllm:request_success_total", finished_reason="length") == 3
    assert metrics("vllm:time_to_first_token_seconds_sum") == pytest.approx(sum(each.ttft_s for each in streams))
    assert metrics("vllm:e2e_request_latency_seconds_sum") == pytest.approx(sum(s.token_times_s[-1] for s in streams))
    for name in ("inter_token_latency_seconds", "time_per_output_token_seconds"):
        assert metrics(f"vllm:{name}_count") == metrics(f"vllm:{name}_bucket", le="+Inf") == 30
        assert metrics(f"vllm:{name}_sum") == pytest.approx(sum(10 * each.tpot_s for each in streams))
    assert [metrics("vllm:request_prompt_tokens_bucket", le=le) for le in ("200.0", "500.0")] == [0, 3]
    assert metrics("vllm:cache_config_info", engine="1", block_size=str(BLOCK), num_gpu_blocks=str(4096 // BLOCK)) == 1
    assert metrics("inferplan:mock_late_tokens_total") == 0


def test_it_says_so_when_it_cannot_keep_pace(caplog):
    async def scenario(caller):
        stream = asyncio.create_task(caller.stream(ids(10), 2000))
        await asyncio.sleep(0.5)
        asyncio.get_running_loop().now_s += 1  # as if the process had lost the processor
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        return await caller.metrics(), await stream, await caller.metrics()

    undisturbed = run(lambda caller: caller.stream(ids(10), 2000))
    with caplog.at_level(logging.WARNING, "inferplan.mock"):
        during, stream, after = run(scenario)
    assert ["cannot keep pace" in record.message for record in caplog.records] == [True]
    assert 0.9 < during("inferplan:mock_lag_seconds") <= 1
    assert after("inferplan:mock_lag_seconds") == 0
    late = sum(0.5 < time_s < 1.45 for time_s in undisturbed.token_times_s)
    assert after("inferplan:mock_late_tokens_total") == late
    assert stream.token_times_s[-1] == pytest.approx(undisturbed.token_times_s[-1])


def test_the_default_context_is_the_models_or_the_longest_that_fits():
    assert MockServer().max_model_len == 131_072
    tokens = MockServer(deployment("l4")).max_model_len
    assert tokens < 131_072
    assert MockServer(deployment("l4", max_model_len=tokens)).max_model_len == tokens
    with pytest.raises(DoesNotFit):
        MockServer(deployment("l4", max_model_len=tokens + 256))
    with pytest.raises(DoesNotFit):
        MockServer(Deployment("llama-3.3-70b", "l4"))
