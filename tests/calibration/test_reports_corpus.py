"""Every published report, against figures read off the raw files."""

import json
import math
import statistics

import pytest

from inferplan.calibration.reports import read_report

# tool, input and output tokens, requests, users, rate, TTFT, TPOT, output tok/s
SERVING = {
    "vllm/deepseek-v4-flash_4xH200.json": ("vllm", 2000, 2000, 128, 32, None, 2472.40, 15.22, 256000 / 149.976),
    "vllm/deepseek-v4-flash_4xH200.txt": ("vllm", 2000, 2000, 128, 32, None, 2472.40, 15.22, 256000 / 149.976),
    "vllm/gpt-oss-120b_8xH200_1p3d.json": ("vllm", 127.99, 681.96, 500, 128, None, 386.12, 10.696, 340981 / 39.164),
    "vllm/qwen3-coder-30b-awq_RTX5090_c8.txt": ("vllm", 4000, 4000, 80, 8, None, 770.79, 8.92, 320000 / 364.52),
    "vllm/qwen3.6-27b_2xL40S_c1_detailed.json": ("vllm", 1024, 128, 100, 1, None, 239.27, 38.83, 12800 / 517.06),
    "vllm/qwen3.6-27b_2xL40S_c1_detailed.txt": ("vllm", 1024, 128, 100, 1, None, 239.27, 38.83, 12800 / 517.06),
    "sglang/qwen2.5-3b_GH200_c8.jsonl": ("sglang", 264.97, 61.8, 100, 8, None, 28.44, 5.2025, 6180 / 4.3566),
    "sglang/qwen2.5-3b_GH200_c32.jsonl": ("sglang", 264.97, 61.8, 100, 32, None, 42.45, 8.5436, 6180 / 1.961),
    "sglang/qwen3-8b_8xH100_tp4dp2.jsonl": ("sglang", 505.61, 61.08, 100, 100, None, 481.16, 9.92, 5330.37),
    "sglang/qwen3-8b_8xH100_tp4dp2.txt": ("sglang", 505.61, 61.08, 100, 100, None, 481.16, 9.92, 5330.37),
    "guidellm/legacy_anonymised_synchronous.json": ("guidellm", 257.11, 128, 46, 1, None, 16.793, 4.9416, 198.13),
    "guidellm/legacy_qwen3-0.6b_constant10.json": ("guidellm", 120.21, 128, 586, None, 10, 1006.2, 10.424, 1251.5),
    "guidellm/v2_mock-server_constant.json": ("guidellm", 71.5, 8, 2, None, 2, 11.481, 1.1508, 3.195),
    "aiperf/early_gpt-oss-20b_c100.json": ("aiperf", 550, 21624 / 89, 89, 100, None, 2343.2, 27.763, 2320.7),
    "aiperf/early_gpt-oss-20b_c100.csv": ("aiperf", 550, 21624 / 89, 89, 87, None, 2343.2, 27.763, 2320.7),
    "aiperf/qwen3-0.6b_c2.json": ("aiperf", 100, 12798 / 64, 64, 2, None, 36.455, 18.653, 12798 / 127.152),
    "aiperf/qwen3-0.6b_c2_records.jsonl": ("aiperf", 100, 200, 10, 2, None, 39.0, 18.638, 2000 / 18.76),
    "aiperf/recent_qwen3.6_H100_c8.csv": ("aiperf", 44778 / 96, 21879 / 96, 96, 8, None, 84.82, 9.29, 756.86),
    "aiperf/genai-perf_gpt2_console.txt": ("genai-perf", 200, 103.46, None, 1, None, 13.68, 1.86, 504.02),
}
# runs, then the last one's batch, cached, input and output tokens, prefill and decode tok/s
LOCAL = {
    "llama-bench/gpt-oss-20b_DGX-Spark.md": (10, 1, 32768, 0, 32, None, 61.65),
    "llama-bench/gpt-oss-20b_M2-Ultra.md": (10, 1, 32768, 0, 32, None, 98.25),
    "llama-bench/gpt-oss-20b_Radeon8060S.jsonl": (10, 1, 65536, 0, 128, None, 34.7587),
    "llama-bench/qwen2.5-7b_RTX4080.csv": (2, 1, 0, 0, 128, None, 128 / 1.0674316),
    "llama-bench/qwen2.5-7b_RTX4080.json": (2, 1, 0, 0, 128, None, 128 / 1.07676788),
    "llama-bench/step3.5-flash_Radeon8060S.json": (12, 1, 131072, 0, 128, None, 14.1595),
    "llama-batched-bench/gpt-oss-20b_DGX-Spark.md": (18, 32, 0, 8192, 32, 32 * 8192 / 59.169, 32 * 32 / 2.619),
    "llama-batched-bench/gpt-oss-20b_M2-Ultra.md": (18, 32, 0, 8192, 32, 32 * 8192 / 110.455, 32 * 32 / 2.752),
    "llama-batched-bench/readme_sample.jsonl": (2, 2, 0, 128, 128, 256 / 0.422602, 256 / 11.106112),
}
SETUPS = {
    "vllm/gpt-oss-120b_8xH200_1p3d.json": {"model": "openai/gpt-oss-120b", "engine": None, "hardware": None},
    "vllm/qwen3.6-27b_2xL40S_c1_detailed.txt": {"model": "Qwen/Qwen3.6-27B", "engine": None, "tp": None},
    "vllm/qwen3-coder-30b-awq_RTX5090_c8.txt": {
        "hardware": "NVIDIA GeForce RTX 5090",
        "gpus": 1,
        "max_model_len": 8192,
    },
    "sglang/qwen3-8b_8xH100_tp4dp2.jsonl": {"gpus": 8, "tp": 4, "replicas": 2, "kv_tokens": 1916167, "kv_gib": 65.79},
    "sglang/qwen2.5-3b_GH200_c8.jsonl": {"engine": "sglang", "max_batched_tokens": 8192, "weights": None},
    "guidellm/legacy_qwen3-0.6b_constant10.json": {"model": "Qwen/Qwen3-0.6B"},
    "aiperf/qwen3-0.6b_c2.json": {"hardware": "NVIDIA RTX 6000 Ada Generation", "gpus": None},
    "llama-bench/gpt-oss-20b_M2-Ultra.md": {"backend": "metal", "weights_gib": 11.27, "engine_version": "b7948"},
    "llama-bench/gpt-oss-20b_Radeon8060S.jsonl": {"weights": None, "weights_gib": 13779630336 / 2**30},
    "llama-bench/qwen2.5-7b_RTX4080.csv": {"weights": "q4_k_m", "flash_attention": False, "gpu_layers": 99},
    "llama-batched-bench/gpt-oss-20b_DGX-Spark.md": {"micro_batch": 2048, "flash_attention": True, "gpu_layers": None},
}


def near(expected):
    return tuple(pytest.approx(each, rel=3e-4) if isinstance(each, int | float) else each for each in expected)


@pytest.fixture
def results(corpus):
    return corpus / "results"


def test_no_file_is_left_untested(results):
    assert {path.relative_to(results).as_posix() for path in results.glob("*/*")} == SERVING.keys() | LOCAL.keys()


@pytest.mark.parametrize("name", SERVING)
def test_serving_figures(results, name):
    report = read_report(results / name)
    run = report.runs[0]
    figures = run.input_tokens, run.output_tokens, run.requests, run.users, run.rate, run.ttft_ms, run.tpot_ms
    assert (report.tool, *figures, run.output_tok_s) == near(SERVING[name])
    json.dumps(report.to_dict(), allow_nan=False)


@pytest.mark.parametrize("name", LOCAL)
def test_local_figures(results, name):
    report = read_report(results / name)
    run = report.runs[-1]
    figures = run.batch, run.cached_tokens, run.input_tokens, run.output_tokens, run.prefill_tok_s, run.decode_tok_s
    assert report.tool == name.partition("/")[0]
    assert (len(report.runs), *figures) == near(LOCAL[name])
    assert [run.cold for run in report.runs].count(True) == (name == "llama-batched-bench/gpt-oss-20b_DGX-Spark.md")


@pytest.mark.parametrize("name", SETUPS)
def test_setups(results, name):
    setup = read_report(results / name).setup
    assert {key: getattr(setup, key) for key in SETUPS[name]} == pytest.approx(SETUPS[name])


def test_guidellm_tpot_is_what_its_own_requests_give(results):
    path = results / "guidellm/legacy_qwen3-0.6b_constant10.json"
    requests = json.loads(path.read_text(encoding="utf-8"))["benchmarks"][0]["requests"]["successful"]
    tpots = [1000 * (r["last_token_time"] - r["first_token_time"]) / (r["output_tokens"] - 1) for r in requests]
    (run,) = read_report(path).runs
    assert run.tpot_ms == pytest.approx(statistics.fmean(tpots))
    assert (run.burstiness, run.failed) == (math.inf, 0)


def test_aiperf_records_give_tpot_by_its_definition(results):
    path = results / "aiperf/qwen3-0.6b_c2_records.jsonl"
    requests = [json.loads(line)["metrics"] for line in path.read_text(encoding="utf-8").splitlines()]
    tpots = [(r["request_latency"]["value"] - r["time_to_first_token"]["value"]) / 199 for r in requests]
    assert read_report(path).runs[0].tpot_ms == pytest.approx(statistics.fmean(tpots))


def test_a_console_and_its_json_tell_the_same_spread(results):
    for name, spread in (("sglang/qwen3-8b_8xH100_tp4dp2", 1), ("vllm/qwen3.6-27b_2xL40S_c1_detailed", 0)):
        assert [read_report(path).runs[0].spread for path in results.glob(f"{name}.*")] == [spread, spread]
    assert read_report(results / "vllm/gpt-oss-120b_8xH200_1p3d.json").runs[0].spread is None


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("aiperf/early_gpt-oss-20b_c100.json", "11 requests failed"),
        ("aiperf/recent_qwen3.6_H100_c8.csv", "does not record the load"),
        ("guidellm/v2_mock-server_constant.json", "mock"),
        ("sglang/qwen3-8b_8xH100_tp4dp2.txt", "only 1.1 s"),
        ("llama-bench/gpt-oss-20b_Radeon8060S.jsonl", "5.3 bits"),
    ],
)
def test_weak_evidence_is_said_to_be(results, name, warning):
    assert warning in " ".join(read_report(results / name).warnings)
