"""Dumps of metrics: what each series means, and how several add up."""

import math
import os
import random
from statistics import fmean

import pytest
from metrics_samples import SGLANG, histogram, vllm_dump

from inferplan import InferplanError, Workload
from inferplan.notes import kind_of
from inferplan.workloads.curve import RateCurve

SHORT, LONG = (100, 10), (3000, 400)
START = 1_780_000_000


@pytest.fixture
def read(tmp_path):
    def read(text, before=None, **options):
        (tmp_path / "after.prom").write_text(text)
        if before is not None:
            options["before"] = tmp_path / "before.prom"
            options["before"].write_text(before)
        return Workload.from_metrics(tmp_path / "after.prom", **options)

    return read


def kinds(workload):
    return {kind_of(each) for each in (*workload.notes, *workload.warnings)}


def stamped(text, time):
    return "".join(line + "\n" if line.startswith("#") else f"{line} {time}\n" for line in text.splitlines())


def config(**labels):
    return "vllm:cache_config_info{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "} 1.0\n"


def test_the_real_dump_of_an_overloaded_server_that_speculates(corpus):
    workload = Workload.from_metrics(corpus / "production/metrics/vllm-qwen3-30b-a3b.prom")
    observed = workload.observed
    assert (workload.count, workload.input_tokens, workload.output_tokens) == (52_043, 360, 128)
    assert (round(observed.ttft_ms.mean, -2), round(workload.cached_share, 3)) == (72_600, 0.305)
    assert (observed.ttft_ms.count, round(observed.itl_ms.count, -4)) == (52_916, 2_160_000)
    assert observed.acceptance_length == pytest.approx(6.72 / 2.16, rel=0.02)
    assert {"metrics_overloaded", "metrics_cancelled", "metrics_no_rate"} <= kinds(workload)


def test_the_real_dump_of_a_hybrid_model_with_no_prefix_cache(corpus):
    workload = Workload.from_metrics(corpus / "production/metrics/vllm-qwen3.6-35b-a3b.prom")
    observed = workload.observed
    assert (workload.count, workload.input_tokens, workload.output_tokens) == (12_218, 4694, 147)
    assert (round(observed.ttft_ms.mean, -1), round(observed.itl_ms.mean, 1)) == (1350, 5.6)
    assert (workload.cached_share, observed.kv_tokens) == (None, None)
    assert "metrics_overloaded" not in kinds(workload)


def test_the_real_dumps_of_older_releases(corpus):
    old = Workload.from_metrics(corpus / "production/metrics/vllm-2024-llama-3.1-8b.prom", window=100)
    assert (old.count, old.input_tokens, old.output_tokens, old.observed.kv_tokens) == (6, 10, 400, 4574 * 16)
    assert old.observed.itl_ms.mean == pytest.approx(98_350.7 / 2537)
    assert old.rate == (9 + 2) / 100  # and not the 3 that wait for another model

    sglang = Workload.from_metrics(corpus / "production/metrics/sglang-2025-llama-3.1-8b.prom", window=1000)
    assert (sglang.count, sglang.observed.ttft_ms.count, sglang.rate) == (11_228, 11_008, (11_228 + 2826) / 1000)
    assert (sglang.input_tokens, sglang.output_tokens) == (round(8_128_902 / 11_228), round(7_557_572 / 11_228))
    assert (sglang.cached_share, sglang.observed.kv_tokens) == (None, None)
    assert {"metrics_overloaded", "metrics_one_length"} <= kinds(sglang)


@pytest.mark.parametrize("prefix", ["sglang:", "sglang_"])
def test_sglang_counts_each_request_once_among_its_ranks_and_priorities(read, prefix):
    workload = read(SGLANG.replace("sglang:", prefix), window=10)
    observed = workload.observed
    assert (workload.count, workload.input_tokens, workload.output_tokens) == (100, 1000, 200)
    assert (workload.rate, workload.cached_share) == ((100 + 5) / 10, 0.4)
    assert (observed.replicas, observed.kv_tokens, observed.engine) == (2, 50_000, "sglang")
    assert (observed.queue_ms.mean, observed.queue_ms.count, observed.itl_ms.mean) == (200, 100, 20)


def test_sglang_has_no_counter_of_hits_until_the_first(read):
    assert read("".join(line for line in SGLANG.splitlines(True) if "cached_tokens" not in line)).cached_share == 0


def test_sglang_prefill_workers_do_not_count_requests_again(read):
    decode, prefill = (SGLANG.replace("{", f'{{engine_type="{role}",') for role in ("decode", "prefill"))
    assert read(decode + prefill).count == 100


def test_engines_add_up_on_the_edges_that_they_share(read):
    first = vllm_dump([SHORT] * 30, num_requests_running=0)
    second = vllm_dump(
        [LONG] * 10, labels='engine="1",model_name="m"', edges=(100, 500, 10_000), num_requests_running=0
    )
    workload = read(first + second)
    assert (workload.count, workload.input_tokens, workload.observed.replicas) == (40, 825, 2)
    prompts = [request.input_tokens for request in workload.with_load(requests=1000).generate()]
    assert sum(tokens > 100 for tokens in prompts) == 250


@pytest.mark.parametrize(
    ("configs", "tokens"),
    [
        (config(block_size=16, num_gpu_blocks=1000), 16_000),
        (config(block_size=16, num_gpu_blocks=144, mamba_block_size=65536), None),
        (config(block_size=16, num_gpu_blocks=144, sliding_window=4096), None),
        (config(block_size=16, num_gpu_blocks=144, mamba_block_size=65536, kv_cache_size_tokens=300_000), 300_000),
        ("".join(config(engine=engine, block_size=16, num_gpu_blocks=1000) for engine in (0, 1)), 8000),
        (config(block_size=16, num_gpu_blocks="None"), None),
    ],
)
def test_the_pool_is_of_one_engine_and_only_where_blocks_hold_tokens(read, configs, tokens):
    assert read(vllm_dump([SHORT]) + configs).observed.kv_tokens == tokens


@pytest.mark.parametrize(
    ("series", "share"),
    [
        ({"prefix_cache_queries_total": 200, "prefix_cache_hits_total": 50}, 0.25),
        (
            {"prefix_cache_queries_total": 200, "prefix_cache_hits_total": 50, "external_prefix_cache_hits_total": 50},
            0.5,
        ),
        ({"gpu_prefix_cache_queries_total": 200, "gpu_prefix_cache_hits_total": 20}, 0.1),
        ({"gpu_prefix_cache_hit_rate": 0.3}, 0.3),
        ({"gpu_prefix_cache_hit_rate": -1}, None),
        ({"prefix_cache_queries_total": 0, "prefix_cache_hits_total": 0}, None),
    ],
)
def test_the_hit_rate_under_each_of_its_names(read, series, share):
    workload = read(vllm_dump([LONG] * 10, **series))
    requests = workload.with_load(requests=1000).generate()
    assert workload.cached_share == share
    assert sum(each.cached_tokens for each in requests) / 3e6 == pytest.approx(share or 0, abs=0.002)


def test_prompts_that_missed_the_cache_stay_in_the_tail(read):
    computed = histogram(
        "vllm:request_prefill_kv_computed_tokens", 'model_name="m"', [100] * 90 + [1000] * 10, (100, 1000)
    )
    dump = vllm_dump([(1000, 10)] * 100, prefix_cache_queries_total=100_000, prefix_cache_hits_total=81_000)
    requests = read(dump + "\n".join(computed)).with_load(requests=1000).generate()
    assert sorted(each.cached_tokens for each in requests) == [0] * 100 + [900] * 900


def test_percentiles_are_the_edges_of_their_buckets(read):
    slow = histogram(
        "vllm:inter_token_latency_seconds", 'model_name="m"', [0.005] * 60 + [0.03] * 35 + [9] * 5, (0.01, 0.05)
    )
    latency = read(vllm_dump([SHORT]) + "\n".join(slow)).observed.itl_ms
    assert (latency.p50, latency.p90, latency.p99) == ((0, 10), (10, 50), (50, math.inf))
    assert latency.mean == pytest.approx(463.5)


def test_drawn_lengths_have_the_means_and_the_buckets_of_the_real_ones(read):
    draw, edges = random.Random(1), [digit * 10**power for power in range(5) for digit in (1, 2, 5)]
    for _ in range(12):
        middle, spread = draw.uniform(3, 9), draw.choice([0, 0.3, 1.2])
        real = [(math.ceil(draw.lognormvariate(middle, spread)), draw.randint(1, 900)) for _ in range(1000)]
        drawn = read(vllm_dump(real, edges=edges)).generate()
        for column in (0, 1):
            theirs, ours = [pair[column] for pair in real], [request[column + 1] for request in drawn]
            assert fmean(ours) == pytest.approx(fmean(theirs), rel=0.005, abs=0.5)
            assert [sum(n <= edge for n in ours) for edge in edges] == [
                sum(n <= edge for n in theirs) for edge in edges
            ]


def test_no_request_passes_a_context_that_the_real_ones_may_have_kept_within(read):
    workload = read(vllm_dump([(7000, 1000)] * 50 + [(200, 5000)] * 50))
    assert workload.longest_tokens > 8192
    assert max(each.input_tokens + each.output_tokens for each in workload.sampled(8192).generate()) == 8192
    assert workload.sampled(1000).longest_tokens > 8192  # the buckets prove that real ones were longer


def test_a_run_takes_a_sample_of_all_that_were_counted(read):
    workload = read(vllm_dump([SHORT] * 10).replace('"stop"} 10', '"stop"} 90000000'), window="100d")
    assert (workload.count, workload.sampled().count) == (90_000_000, 3000)


def test_one_dump_has_a_rate_only_if_its_time_is_known(read):
    dump = vllm_dump([SHORT] * 120, request_success_created=START)
    assert (read(dump).rate, read(dump, window="2m").rate) == (None, 1)
    assert read(stamped(dump, 1000 * (START + 60))).rate == read(stamped(dump, START + 60) + "# EOF\n").rate == 2
    assert "as a mean since the server started" in read(dump, window=60).describe()
    assert "metrics_mean_rate" in kinds(read(dump, window=60)) - kinds(read(dump, window=60).with_load(rate=9))


def test_two_dumps_give_what_happened_in_between(read):
    before = vllm_dump([SHORT] * 500, num_requests_waiting=2)
    workload = read(vllm_dump([SHORT] * 500 + [LONG] * 100, cancelled=15, num_requests_waiting=7), before, window="1m")
    assert (workload.count, workload.input_tokens, workload.output_tokens) == (100, *LONG)
    assert workload.rate == (100 + 15 + 5) / 60
    assert "2 requests/s as a mean over 60 s" in workload.describe()


def test_requests_that_failed_at_once_are_no_load(read):
    errors = 'vllm:request_success_total{engine="0",model_name="m",finished_reason="error"} 40\n'
    workload = read(vllm_dump([SHORT] * 60) + errors, window=60)
    assert (workload.rate, "metrics_failed" in kinds(workload)) == (1, True)


def test_the_time_between_dumps_comes_from_their_files_unless_those_were_copied(read, tmp_path):
    with pytest.raises(InferplanError, match="how far apart"):
        read(vllm_dump([SHORT] * 70), vllm_dump([SHORT] * 10))
    os.utime(tmp_path / "before.prom", (START, START))
    os.utime(tmp_path / "after.prom", (START + 30, START + 30))
    workload = Workload.from_metrics(tmp_path / "after.prom", before=tmp_path / "before.prom")
    assert (workload.rate, "metrics_file_times" in kinds(workload)) == (2, True)


@pytest.mark.parametrize("count", [40, 400])
def test_after_a_restart_only_the_later_dump_counts(read, count):
    before = stamped(vllm_dump([SHORT] * 100, request_success_created=START), START + 1000)
    workload = read(stamped(vllm_dump([LONG] * count, request_success_created=START + 1100), START + 1120), before)
    assert (workload.count, workload.input_tokens, workload.rate) == (count, 3000, count / 20)
    assert "metrics_restart" in kinds(workload)


def test_one_of_several_servers_restarts(read):
    def fleet(first, second):
        return "".join(
            vllm_dump([SHORT] * count, labels=f'model_name="m",instance="{name}"')
            for name, count in (("a", first), ("b", second))
        )

    assert read(fleet(150, 10), fleet(100, 100), window=60).rate == 1


def test_labels_pick_a_model(read):
    dump = (
        vllm_dump([SHORT] * 3) + vllm_dump([LONG] * 5, labels='model_name="big, new"') + config(kv_cache_size_tokens=9)
    )
    with pytest.raises(InferplanError, match="2 models, 'big, new' and 'm'; pick one with labels=model_name=NAME"):
        read(dump)
    for labels in ({"model_name": "big, new"}, '{model_name="big, new"}', "model_name=~big.*", "model_name != m,"):
        workload = read(dump, labels=labels)
        assert (workload.count, workload.observed.kv_tokens) == (5, 9)
        again = workload.stated
        assert Workload.from_metrics(again.pop("metrics"), **again) == workload


GOOD = vllm_dump([SHORT] * 9, request_success_created=START)


@pytest.mark.parametrize(
    ("dump", "options", "cause"),
    [
        ("python_info 1\n", {}, "SGLang needs --enable-metrics"),
        (vllm_dump([]), {}, "counts no finished request"),
        (SGLANG.replace("generation", "other"), {}, "lacks the lengths of answers"),
        (GOOD + GOOD, {}, "repeats a series"),
        (GOOD[: GOOD.index("vllm:request_prompt_tokens_sum")], {}, "lacks its _sum"),
        (GOOD[:90], {}, "line 2 is cut short"),
        (GOOD.replace("} 900", "} NaN"), {}, "no valid sample"),
        (GOOD.replace("} 900", "} 1e17"), {}, "tokens on average"),
        (GOOD, {"before": vllm_dump([SHORT] * 20, request_success_created=START), "window": 9}, "is later than"),
        (GOOD, {"before": GOOD, "window": 9}, "counts no finished request"),
        (GOOD, {"before": SGLANG, "window": 9}, "no series in common"),
        (GOOD + SGLANG, {}, "both vLLM and SGLang"),
        (GOOD.replace("{", '{instance="a",job="x",') + GOOD.replace("{", '{instance="a",job="y",'), {}, "several jobs"),
        (GOOD, {"labels": "job=none"}, "no series with these labels"),
        (GOOD, {"labels": "job"}, "must be pairs"),
        (GOOD, {"labels": "job=~("}, "not a regular expression"),
        (GOOD, {"window": "soon"}, "must be a time such as"),
        (GOOD, {"window": 1e-9}, "requests a second; check window"),
        (GOOD, {"token_env": "HOME"}, "is for an address"),
        (GOOD, {"end": "2026-01-01"}, "is for an address"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, dump, options, cause):
    with pytest.raises(InferplanError, match=cause):
        read(dump, **options)


def test_a_stretch_of_a_curve_does_not_reach_over_a_gap():
    curve = RateCurve((0, 60, 120, 600, 660), (1, 4, 6, 9, 0), 60)
    assert (curve.mean, curve.duration_s) == (4, 720)
    assert curve.busiest(120) == (60, 120, 5)
    assert curve.busiest(240) == (600, 60, 9)
