"""What `capacity` states, beside replays and other answers. benchmarks/capacity_holds.py tries many more cases."""

import json
from functools import cache

import pytest
from capacity_checks import replay_of

from inferplan import SLO, Deployment, DoesNotFit, InferplanError, Workload, capacity, estimate, price
from inferplan.answers.capacity.layouts import layouts_and_formats
from inferplan.answers.capacity.search import Found, Search
from inferplan.answers.plan.demand import demand_of

TARGET = SLO(ttft_ms=2000, tok_s=15, percentile=95)
SHORT = Workload(600, 30, rate=2)
LLAMA = "vllm serve meta-llama/Llama-3.3-70B-Instruct -tp 8"
QUESTIONS = {
    "a rate": (Deployment("qwen3-8b", "2xl40s"), SHORT),
    "users": (Deployment("qwen3-8b", "l40s", max_num_seqs=4), Workload(600, 30, users=5, think_s=4, spread=0.5)),
    "two machines": (Deployment("llama-3.3-70b", "16xh100", tp=8, pp=2, weights="fp8", kv="fp8"), SHORT),
    "two pools": (Deployment("qwen3-8b", "4xh100", tp=1, prefill_replicas=1, weights="fp8", kv="fp8"), SHORT),
}


@cache
def answer(name):
    return capacity(*QUESTIONS[name], TARGET)


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_replay_passes_just_below_each_limit_and_misses_above_it(name):
    result = answer(name)
    for option in (result.current, result.options[0]):
        below, above = replay_of(option, result.workload, TARGET, count=8000)
        assert below >= TARGET.percentile > above


@pytest.mark.parametrize("name", QUESTIONS)
def test_options_are_changes_on_the_same_gpus_that_gain(name):
    (given, workload), result = QUESTIONS[name], answer(name)
    loads = [getattr(option, result.measure) for option in (*result.options, result.current)]
    assert loads == sorted(loads, reverse=True)
    assert result.current.deployment == given
    assert result.current.headroom == pytest.approx(loads[-1] / (workload.rate or workload.users))
    for option, load in zip(result.options, loads, strict=False):
        assert option.deployment == given.replace(**option.changes)
        assert option.deployment.gpus <= given.gpus and option.deployment.machines <= given.machines
        assert option.gain == pytest.approx(load / loads[-1]) and option.gain >= 1.05
        assert option.launch_command != result.launch_command
    assert len(json.loads(json.dumps(result.to_dict(), allow_nan=False))["options"]) == len(result.options)


def test_a_small_batch_limit_is_named_and_lifted():
    result = answer("users")
    assert "max_num_seqs=4" in result.current.cause
    assert all(option.changes["max_num_seqs"] > 4 for option in result.options)


def test_a_batch_limit_that_only_bursts_reach_is_named():
    given = Deployment("qwen3-8b", "h100", weights="fp8", kv="fp8", max_num_seqs=8)
    current = capacity(given, Workload(200, 60, rate=2), SLO(ttft_ms=150)).current
    assert current.users < 6 and "max_num_seqs=8" in current.cause


def test_long_prompts_are_named_where_they_are_the_late_ones():
    log = "time_s,input,output\n" + "".join(f"{n},{9000 if n % 10 == 0 else 100},2\n" for n in range(200))
    given = Deployment("qwen3-8b", "h100", weights="fp8", kv="fp8", max_batched_tokens=512)
    slo = SLO(ttft_ms=1.3 * estimate(given, 9000, 2).ttft_ms)
    assert "of 9,000 tokens" in capacity(given, Workload.from_trace_data(log.encode(), "log"), slo).current.cause


def test_an_option_keeps_the_router_that_prevents_convoys():
    """At 10 requests a second, least-loaded passes a short run and fails a long one."""
    given, workload = Deployment("llama-3.3-70b", "8xh100", tp=2, weights="fp8", kv="fp8"), Workload(2000, 300, rate=4)
    demand = demand_of(workload, SLO.tier("realtime"), margin=0.15, reuse="prefix", router=None, context=4096)
    search = Search(given, demand, lambda: None)
    changes, gauge = search.gauge({"router": "round-robin"})
    assert search._simplest(Found(changes, gauge, gauge.rung_of(10))).changes == changes


def test_a_starved_prefill_pool_is_named_and_given_more():
    result = answer("two pools")
    assert "the prefill pool is the busiest" in result.current.cause
    assert result.options[0].deployment.prefill_replicas != 1


@pytest.mark.parametrize(
    ("hardware", "settings", "gpus"),
    [
        ("16xh100", {"tp": 8, "pp": 2}, 16),
        ("p5.48xlarge", {"tp": 8, "pp": 2}, 16),
        ("8xh100", {"tp": 2, "replicas": 2}, 4),
        ("8xh100", {"tp": 2, "prefill_replicas": 1, "prefill_tp": 4}, 8),
        ("h200", {"tp": 2, "prefill_replicas": 2, "prefill_hardware": "h100"}, 6),
    ],
)
def test_every_layout_that_is_tried_keeps_to_the_gpus(hardware, settings, gpus):
    given = Deployment("qwen3-32b", hardware, **settings)
    tried = [given.replace(**changes) for changes in layouts_and_formats(given, SHORT)]
    assert {each.gpus for each in tried} == {gpus}
    assert {each.hourly_usd for each in tried} == {given.hourly_usd}
    assert {each.weights for each in tried} == {"bf16", "fp8"}


def test_eight_cards_without_a_fast_link_carry_more_as_two_replicas():
    given, slo = Deployment.from_command(LLAMA, "8xl40s"), SLO(e2e_s=30)
    result = capacity(given, Workload(1000, 250, users=4), slo, margin=0)
    assert result.current.users == pytest.approx(price(given, 1000, 250, slo).at_slo.users, abs=1)
    (free,) = (option for option in result.options if not (option.precision_changes or option.assumes_acceptance))
    assert free.deployment.tp < 8 and free.gain > 1.4
    assert f"-tp {free.deployment.tp} " in free.launch_command
    assert Deployment.from_command(free.launch_command, "8xl40s") == free.deployment.replace(router="least-loaded")
    assert any("not 131,072" in note for note in free.notes)


def test_without_a_load_it_gives_a_rate_and_users_and_no_headroom():
    given = Deployment("qwen3-8b", "l4", weights="fp8", kv="fp8")
    result = capacity(given, Workload(600, 30), TARGET)
    assert not result.has_load and result.current.headroom is None
    at_its_limit = capacity(given, Workload(600, 30, users=result.current.users), TARGET)
    assert at_its_limit.current.headroom == pytest.approx(1, abs=0.05)


def test_a_target_that_a_lone_request_misses_has_no_limit():
    given = Deployment("qwen3-8b", "l4")
    result = capacity(given, SHORT, SLO(tok_s=1.1 * estimate(given, 600, 30).decode_tok_s, percentile=90))
    assert result.current is None and "Even a light load misses on the speed per user" in result.problem
    assert result.options and all(option.gain is None for option in result.options)


def test_settings_that_make_it_start_are_options():
    result = capacity(Deployment("qwen3-32b", "l40s"), SHORT, SLO(e2e_s=10, percentile=90))
    assert result.current is None and "does not start" in result.problem
    assert result.options[0].changes["weights"] == "fp8"
    with pytest.raises(DoesNotFit):
        capacity(Deployment("llama-3.3-70b", "l4"), SHORT, TARGET)


def test_an_option_keeps_the_rest_of_a_pasted_command():
    text = "vllm serve Qwen/Qwen3-8B --port 9 --max-num-seqs 2 -q fp8 --kv-cache-dtype fp8"
    result = capacity(Deployment.from_command(text, "l40s"), SHORT, TARGET)
    assert result.launch_command == text
    for option in result.options:
        assert "--port 9" in option.launch_command
        assert Deployment.from_command(option.launch_command, "l40s") == option.deployment
    assert result.options


def test_a_pool_that_a_flag_caps_is_lifted_before_any_bits_are_given_up():
    given = Deployment.from_command("llama-server -m Qwen3-8B-Q4_K_M.gguf -c 2048", "rtx-4090")
    free = capacity(given, Workload(600, 30, users=2), SLO(e2e_s=5)).options[-1]
    assert free.changes["kv_tokens"] is None and not free.precision_changes
    assert Deployment.from_command(free.launch_command, "rtx-4090").kv_tokens > 2048


def test_an_option_for_ollama_names_the_slots_that_its_command_has():
    given = Deployment("llama3.1:8b", "m4-pro", engine="ollama")
    best = capacity(given, Workload(500, 50, users=2), SLO(e2e_s=30)).options[0]
    assert f"OLLAMA_NUM_PARALLEL={best.changes['max_num_seqs']} " in best.launch_command


def test_only_a_context_that_nobody_asked_for_gives_way():
    def layouts(text, **own):
        tried = layouts_and_formats(Deployment.from_command(text, "8xl40s", **own), SHORT)
        return {each["replicas"] for each in tried if (each["weights"], each["kv"]) == ("bf16", "bf16")}

    assert layouts(LLAMA) == {1, 2}
    assert layouts(LLAMA, max_model_len=131072) == layouts(f"{LLAMA} --max-model-len 128K") == {1}


@pytest.mark.parametrize(
    ("changes", "argument"),
    [({"slo": SLO(deadline_h=1)}, "deadline_h"), ({"margin": -1}, "margin"), ({"workload": 3}, "workload")],
)
def test_refusals(changes, argument):
    with pytest.raises(InferplanError) as refused:
        capacity(**{"deployment": Deployment("qwen3-8b", "l4"), "workload": SHORT, "slo": TARGET} | changes)
    assert refused.value.argument == argument
