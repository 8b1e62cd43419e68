"""Predicted beside observed, and which rate an answer from metrics is for."""

from dataclasses import replace

import pytest
from command_line import run
from metrics_samples import SGLANG, dump_of, log_of, vllm_dump

from inferplan import SLO, Deployment, InferplanError, Workload, simulate
from inferplan.answers.observed import missed_in_metrics
from inferplan.notes import kind_of
from inferplan.profiles import Profile

SERVER = Deployment("llama-3.1-8b", "l40s")
SLOW = SERVER.replace(profile=Profile(factors={"bandwidth": 0.6}))
LOAD = Workload(700, 40, rate=3, spread=0.4, requests=600, seed=7)


def kinds(result):
    return {kind_of(each) for each in (*result.notes, *result.warnings)}


def ratio(result, name):
    check = result.observed.latencies[name]
    return check.predicted.mean / check.observed.mean


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    return dump_of(simulate(SERVER, LOAD, steady=True), tmp_path_factory.mktemp("dumps") / "now.prom")


@pytest.fixture(scope="module")
def own(dumps):
    return simulate(SERVER, Workload.from_metrics(**dumps))


def test_a_server_that_behaves_as_predicted_shows_no_gap(own):
    assert [ratio(own, name) for name in ("ttft_ms", "itl_ms", "e2e_ms")] == pytest.approx([1, 1, 1], rel=0.06)
    assert own.observed.latencies["ttft_ms"].predicted == own.ttft_ms
    assert "observed_differs" not in kinds(own)


def test_the_comparison_keeps_the_observed_load_whatever_is_asked(dumps, own):
    workload = Workload.from_metrics(**dumps).with_load(rate=9, requests=300)
    heavier = simulate(SERVER, workload, margin=0.3)
    assert heavier.itl_ms.mean > 1.5 * own.itl_ms.mean
    assert heavier.observed.latencies == own.observed.latencies


def test_each_replica_gets_the_load_that_a_real_one_had(dumps):
    doubled = Deployment("llama-3.1-8b", "2xl40s", tp=1, router="random")
    result = simulate(doubled, Workload.from_metrics(**dumps).with_load(requests=100))
    assert ratio(result, "itl_ms") == pytest.approx(1, rel=0.04)
    assert {"observed_replicas", "observed_scaled"} <= kinds(result)


def test_a_log_is_compared_at_the_pace_that_it_was_recorded_at(tmp_path):
    log = log_of(simulate(SERVER, LOAD), tmp_path / "log.csv")
    result = simulate(SERVER, Workload.from_trace(log, speed=3))
    assert [ratio(result, name) for name in ("ttft_ms", "tpot_ms", "e2e_ms")] == pytest.approx([1, 1, 1], rel=0.005)

    slow = simulate(SERVER, Workload.from_trace(log_of(simulate(SLOW, LOAD), log)))
    assert ratio(slow, "tpot_ms") < 0.65
    assert "real limit may be lower" in next(each for each in slow.warnings if kind_of(each) == "observed_differs")


@pytest.mark.parametrize(
    ("dump", "window", "kind"),
    [
        (vllm_dump([(100, 10)] * 99, ttft_s=30, queue_s=29), 60, "observed_overloaded"),
        (vllm_dump([(100, 10)] * 99), None, "observed_no_rate"),
    ],
    ids=["overloaded", "no rate"],
)
def test_latencies_whose_load_cannot_be_simulated_stand_alone(tmp_path, dump, window, kind):
    (tmp_path / "dump").write_text(dump)
    result = simulate(SERVER, Workload.from_metrics(tmp_path / "dump", window=window).with_load(requests=20))
    assert (result.observed.latencies["ttft_ms"].predicted, kind in kinds(result)) == (None, True)


@pytest.mark.parametrize(
    ("slow", "slo", "is_missed"),
    [
        (5, SLO(ttft_ms=1000), True),
        (5, SLO(ttft_ms=1100), False),  # within their bucket, so nothing is proven
        (5, SLO(ttft_ms=1000, percentile=90), False),
        (20, SLO(ttft_ms=1000, percentile=95), True),
        (20, SLO(ttft_ms=1000, percentile=30), False),
    ],
)
def test_a_target_that_the_real_server_missed_is_told_from_its_buckets(tmp_path, slow, slo, is_missed):
    fast = vllm_dump([(100, 10)] * (100 - slow), ttft_s=0.05)
    (tmp_path / "dump").write_text(fast + vllm_dump([(100, 10)] * slow, ttft_s=2, labels='engine="1",model_name="m"'))
    assert bool(list(missed_in_metrics(Workload.from_metrics(tmp_path / "dump"), slo))) == is_missed


@pytest.mark.parametrize(
    ("times", "sign"),
    [
        ({"ttft_s": 30, "queue_s": 29}, "was overloaded"),
        ({"ttft_s": 2}, "missed this target"),
        ({"ttft_s": 0.4}, "was slower than predicted"),
    ],
)
def test_capacity_gives_no_all_clear_against_the_metrics(tmp_path, times, sign):
    (tmp_path / "dump").write_text(vllm_dump([(100, 10)] * 99, **times))
    text = run("capacity llama-3.1-8b --on l4 --ttft-ms 1000 --window 1m --metrics", tmp_path / "dump").text
    assert text.startswith("In doubt") and f"But the real server {sign}" in text


def test_another_engine_and_another_pool_are_pointed_out(tmp_path):
    (tmp_path / "dump").write_text(SGLANG)
    workload = Workload.from_metrics(tmp_path / "dump").with_load(requests=20)
    assert {"observed_engine", "observed_pool"} <= kinds(simulate(SERVER, workload))
    told = simulate(SERVER.replace(engine="sglang", kv_tokens=50_000), workload)
    assert not {"observed_engine", "observed_pool"} & kinds(told)
    assert told.observed.kv_tokens.predicted == pytest.approx(50_000, rel=0.001)


def test_under_speculation_vllm_times_rounds_and_sglang_tokens(dumps):
    def predicted_gap_ms(engine):
        workload = Workload.from_metrics(**dumps)
        metrics = replace(workload.metrics, observed=replace(workload.observed, engine=engine))
        result = simulate(drafting, Workload._of_metrics(metrics))
        return result.observed.latencies["itl_ms"].predicted.mean / result.tpot_ms.mean

    drafting = SERVER.replace(speculative="eagle3", acceptance_length=2.5)
    assert [predicted_gap_ms("vllm"), predicted_gap_ms("sglang")] == pytest.approx([2.5, 1], rel=0.08)


def test_lengths_that_the_server_served_are_not_rejected_for_its_context(tmp_path):
    (tmp_path / "dump").write_text(vllm_dump([(1500, 500)] * 99))
    workload = Workload.from_metrics(tmp_path / "dump").with_load(requests=100)
    assert workload.longest_tokens > 4096
    assert simulate(SERVER.replace(max_model_len=4096), workload).rejected == 0


def test_no_output_replaces_a_dump(dumps, own):
    for dump in ("source", "before"):
        with pytest.raises(InferplanError, match="would replace"):
            own.write_csv(dumps[dump])


def test_the_terminal_says_which_rate_it_used(dumps):
    flags = "--metrics", dumps["source"], "--before", dumps["before"], "--window", "200s"
    text = run("simulate llama-3.1-8b --on l40s", *flags).text
    assert "3 requests/s as a mean over 3.33 min" in text
    assert "A busier time has less headroom" in text
    assert "Predicted beside observed" in text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("plan llama-3.1-8b --metrics", "the rate is unknown"),
        ("simulate llama-3.1-8b --on l40s --input 500 --metrics", "--input cannot go with --metrics"),
        ("simulate llama-3.1-8b --on l40s --before", "--before is for --metrics"),
        ("calibrate", "give it with --metrics"),
    ],
)
def test_the_terminal_refuses_what_does_not_go_together(dumps, line, cause):
    ran = run(line, dumps["source"])
    assert (ran.status, cause in " ".join(ran.err.split())) == (2, True)
