"""A log's cache hits, in each answer that replays it."""

import json
import random

import pytest

from inferplan import SLO, Deployment, Workload, analyze_cache, plan, simulate
from inferplan.answers.compare import compare_caches
from inferplan.cli import main

L40S = Deployment("llama-3.1-8b", "l40s")
TARGET = SLO(ttft_ms=1000)


def log_text(count, rate, cached=4200, prompt=6000):
    draw, now_s, text = random.Random(0), 1_772_442_000.0, ""
    for _ in range(count):
        now_s += draw.expovariate(rate)
        usage = {"prompt_tokens": prompt, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": cached}}
        text += json.dumps({"created": now_s, "model": "gpt", "usage": usage}) + "\n"
    return text


LOG = Workload.from_trace_data(log_text(300, 1.6).encode(), "log")


def test_the_hits_decide_the_verdict_and_need_a_prefix_cache():
    hit, missed = (simulate(L40S.replace(reuse=reuse), LOG, TARGET) for reuse in ("prefix", "off"))
    assert (hit.cached_share, missed.cached_share, LOG.cached_share) == (0.7, 0, 0.7)
    assert hit.slo_attainment > 0.99 and missed.slo_attainment < 0.5
    assert any("Cache hits are the log's, 70.0%" in note for note in hit.notes)


def test_a_logged_hit_is_as_fast_as_a_real_one():
    logged = Workload.from_trace_data(log_text(50, 0.01, cached=4096).encode(), "log").with_load(users=1)
    real = Workload(6000, 20, prefix_tokens=4096, users=1, requests=50)
    assert simulate(L40S, logged).ttft_ms.p50 == pytest.approx(simulate(L40S, real).ttft_ms.p50, rel=0.02)


@pytest.mark.parametrize("router", ["round-robin", "random", "least-loaded", "cache-aware"])
@pytest.mark.parametrize("load", [{}, {"rate": 0.2}, {"rate": 9, "requests": 700}, {"users": 6, "think_s": 1}])
def test_the_hits_hold_on_any_fleet_and_at_any_pace(router, load):
    assert simulate(L40S.replace(replicas=3, router=router), LOG.with_load(**load)).cached_share == 0.7


def test_plan_and_cache_replay_them_too():
    busy = LOG.with_load(rate=8)
    uncached = Workload.from_trace_data(log_text(300, 1.6, cached=0).encode(), "log").with_load(rate=8)
    hit, missed = (plan(L40S.model, each, TARGET, hardware="g6e.xlarge", top=1).options[0] for each in (busy, uncached))
    assert hit.simulation.cached_share == 0.7 and hit.deployment.replicas < missed.deployment.replicas
    assert [analyze_cache(busy, reuse).token_share for reuse in ("prefix", "blend", "off")] == [0.7, 0.7, 0]
    options = compare_caches(L40S, LOG, TARGET).options
    assert {name: option.simulation.cached_share for name, option in options.items()} == {"off": 0, "prefix": 0.7}


def test_the_terminal_picks_a_model_and_shows_the_hits(tmp_path, capsys):
    log = tmp_path / "log.jsonl"
    log.write_text(log_text(5, 1) + log_text(5, 1, cached=0).replace("gpt", "claude"))
    assert main(["cache", str(log)]) == 0
    assert "--trace-model picks one" in " ".join(capsys.readouterr().out.split())
    assert main(["cache", str(log), "--trace-model", "gpt"]) == 0
    assert "The log found 70.0% of the prompt tokens" in " ".join(capsys.readouterr().out.split())
