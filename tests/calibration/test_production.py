"""Learning from a production server's metrics, and from the latencies in its log."""

from dataclasses import replace

import pytest
from command_line import run
from metrics_samples import dump_of, log_of, vllm_dump

from inferplan import Deployment, InferplanError, Workload, calibrate, simulate
from inferplan.notes import kind_of
from inferplan.physics import start
from inferplan.profiles import Profile, load_profile

SETUP = {"model": "llama-3.1-8b", "hardware": "h100", "engine": "vllm"}
DEFAULT = Deployment(**SETUP)
SLOW = DEFAULT.replace(profile=Profile(factors={"bandwidth": 0.85, "matmul": 0.8, "layer_time": 1.6}))


def served(rate, requests=600, **options):
    return simulate(SLOW, Workload(700, 30, rate=rate, spread=0.4, requests=requests), **options)


def miss(profile):
    """Of the time per token, under a load that nothing was learned from."""
    load = Workload(1500, 300, users=12, requests=36)
    return simulate(DEFAULT.replace(profile=profile), load).tpot_ms.mean / simulate(SLOW, load).tpot_ms.mean - 1


def test_metrics_of_three_loads_predict_a_fourth(tmp_path):
    workloads = [
        Workload.from_metrics(**dump_of(served(rate, steady=True), tmp_path / f"{rate}.prom")) for rate in (2, 8, 16)
    ]
    result = calibrate(workloads, hardware="h100")
    assert (result.deployment.model.name, result.deployment.engine, result.profile.runs_at_rate) == (
        "llama-3.1-8b",
        "vllm",
        3,
    )
    assert miss(None) < -0.15
    assert abs(miss(result.profile)) < 0.04


@pytest.mark.parametrize("latencies", [("ttft_ms", "e2e_ms"), ("e2e_ms",)])
def test_a_log_teaches_by_its_own_latencies(tmp_path, latencies):
    log = log_of(served(4, 1500), tmp_path / "log.csv", latencies)
    ran = run(
        "calibrate --model llama-3.1-8b --on h100 --engine vllm --json --trace", log, "--out", tmp_path / "p.toml"
    )
    assert len(ran.json["runs"]) == 3
    assert abs(miss(load_profile(tmp_path / "p.toml"))) < 0.05


def test_the_pool_is_learned_even_where_the_latencies_teach_nothing(tmp_path):
    pool = start(DEFAULT.replace(memory_fraction=0.8), longest_input=2048, longest_tokens=2048).limits.pool
    tokens = (pool.size_bytes - 2**31) // pool.bytes_per_token
    config = f'vllm:cache_config_info{{kv_cache_size_tokens="{tokens}",gpu_memory_utilization="0.8"}} 1'
    (tmp_path / "dump").write_text(vllm_dump([(100, 10)] * 99) + config)
    result = calibrate(Workload.from_metrics(tmp_path / "dump"), **SETUP)
    assert (result.runs, result.profile.extra_overhead_gib) == ((), pytest.approx(2, abs=0.01))
    assert "run_left_out" in map(kind_of, result.warnings)


def between(tmp_path, count=99, **series):
    (tmp_path / "before").write_text(vllm_dump([]))
    (tmp_path / "after").write_text(vllm_dump([(100, 10)] * count, **series))
    return Workload.from_metrics(tmp_path / "after", before=tmp_path / "before", window=60)


@pytest.mark.parametrize(
    ("series", "cause"),
    [
        ({"ttft_s": 30, "queue_s": 29}, r"overloaded \(requests waited 29.0 s"),
        ({"num_requests_waiting": 50}, r"overloaded \(the queue grew by 50"),
        ({"admission_rejections_total": 20}, "turned away 20"),
        ({"count": 5}, "only 5 requests"),
        ({"inter_token_latency_seconds_sum": 0.1, "inter_token_latency_seconds_count": 900}, "above the ceiling"),
        ({"spec_decode_num_drafts_total": 300, "spec_decode_num_accepted_tokens_total": 600}, "method of speculative"),
    ],
)
def test_metrics_that_cannot_teach_are_refused_with_the_cause(tmp_path, series, cause):
    with pytest.raises(InferplanError, match=cause):
        calibrate(between(tmp_path, **series), **SETUP)


def test_other_workloads_that_cannot_teach_are_refused_with_the_cause(tmp_path):
    between(tmp_path)
    short = simulate(SLOW, replace(served(1, 1).workload, input_tokens=8000, output_tokens=3, requests=60))
    causes = {
        "all the loads of the server's life": Workload.from_metrics(tmp_path / "after", window=60),
        "records no latencies": Workload.from_trace(log_of(served(1, 60), tmp_path / "plain.csv", ())),
        r"overloaded \(first tokens took": Workload.from_trace(log_of(served(200), tmp_path / "full.csv")),
        "times only whole answers": Workload.from_trace(log_of(short, tmp_path / "short.csv", ("e2e_ms",))),
        "only if it is from metrics or from a log": Workload(100, 10),
    }
    for cause, workload in causes.items():
        with pytest.raises(InferplanError, match=cause):
            calibrate(workload, **SETUP)
