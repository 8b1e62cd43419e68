"""The scoreboard of some runs, against the stored tables read afresh."""

import csv
import json
import re
import statistics
from pathlib import Path

import pytest
from command_line import run

from inferplan.calibration.measurements import TABLE
from inferplan.calibration.scores import PREDICTIONS, scored_runs

ROOT = Path(__file__).parents[2]


def stored(metric, way="model_left_out", hardware=".*", at_a_rate=False):
    """Each run's row, measurement and prediction, which is 0 for a refused one."""
    rows = list(csv.DictReader(TABLE.read_text(encoding="utf-8").splitlines()))
    found = []
    for cells in csv.DictReader(PREDICTIONS.read_text(encoding="utf-8").splitlines()):
        row = rows[int(cells["row"])]
        if row["kind"] in ("speculative", "pools") or (row["kind"] == "open-loop") != at_a_rate:
            continue
        if cells["metric"] == metric and re.fullmatch(hardware, row["hardware"]):
            found.append((row, float(re.search(rf"\b{metric}=(\S+)", row["measured"])[1]), float(cells[way] or 0)))
    return found


def errors(runs):
    return sorted(abs(predicted / measured - 1) * 100 for _, measured, predicted in runs)


@pytest.mark.parametrize("macs", ["macs", "'all Macs'", "Mac"])
def test_all_macs_are_the_m_chips(macs):
    theirs = errors(stored("decode_tok_s", "gpu_left_out", r"m\d-.*"))
    text = run(f"accuracy --on {macs} --left-out gpu").text
    assert f"within {statistics.median(theirs):.1f}%" in text and f"{len(theirs)} published runs on Macs" in text


def test_few_runs_are_given_as_they_are_and_not_as_percentiles():
    low, high = errors(stored("tpot_ms", hardware="l40s"))
    text = run("accuracy --on l40s").text
    assert text.startswith(f"Too few runs: time per token was off by {low:.1f}% to {high:.1f}% in 2 runs")
    assert "typically" not in text and "run of ten" not in text
    assert re.search(r"l40s 2 fitted [\d.]+ / few", run("accuracy --by hardware").text)


@pytest.mark.parametrize("metric", ["tpot_ms", "prefill_tok_s", "kv_gib"])
def test_the_worst_misses_and_the_refused_runs_are_listed_with_their_sources(metric):
    runs = stored(metric)
    factors = sorted((max(got / measured, measured / got), measured) for _, measured, got in runs if got)
    answer, text = run(f"accuracy --metric {metric} --json").json, run(f"accuracy --metric {metric}").text
    listed = [each["figures"][metric]["measured"] for each in answer["worst_misses"]]
    assert listed == [measured for _, measured in factors[:-7:-1]]
    assert [each["origin"] for each in answer["refused"]] == [row["origin"] for row, _, got in runs if not got]
    assert ("Refused runs" in text) == bool(answer["refused"])
    for each in (*answer["worst_misses"], *answer["refused"]):
        assert each["url"] in text and f"weights={each['settings']['weights']}" in text


def test_every_origin_is_an_address():
    urls = {each.origin: each.url for each in scored_runs()}
    assert all(re.fullmatch(r"https://[\w./%~-]+", url) for url in urls.values())
    assert (
        urls["ROCm/vllm:docs/dev-docker/README.md@c15dc3d"]
        == "https://github.com/ROCm/vllm/blob/c15dc3d/docs/dev-docker/README.md"
    )


def test_the_breakdown_by_gpu_has_the_errors_with_that_gpu_left_out():
    median = statistics.median(errors(stored("tpot_ms", "gpu_left_out", "mi300x")))
    assert (
        re.search(r"mi300x \d+ fitted .*? GPU left out ([\d.]+)", run("accuracy --by hardware").text)[1]
        == f"{median:.1f}"
    )


def test_filters_take_the_names_that_other_commands_do():
    theirs = [row for row, *_ in stored("tpot_ms", hardware="h100-sxm") if row["model"] == "Qwen/Qwen3-32B"]
    count = sum("engine=vllm" in row["settings"] for row in theirs)
    line = "accuracy --on H100 --engine vLLM --only-model qwen3-32b --model-kind dense --metric tpot_ms --json"
    assert run(line).json["lines"][0]["runs"] == count > 0


@pytest.mark.parametrize("flags", ["--metric ttft_tail_ms", "--metric ttft_ms --run-kind open-loop"])
def test_runs_at_a_rate_are_scored_apart_with_their_source_left_out(flags):
    theirs = errors(stored(flags.split()[1], "source_left_out", at_a_rate=True))
    text = run(f"accuracy {flags} --left-out source").text
    assert f"within {statistics.median(theirs):.1f}%" in text and f"{len(theirs)} published runs at a rate" in text
    assert "--sweep takes a40/G2, a40/S3" in text


def test_a_card_with_no_closed_loop_shows_its_runs_at_a_rate():
    assert (
        f"{len(stored('tpot_ms', hardware='a40', at_a_rate=True))} published runs at a rate"
        in run("accuracy --on a40").text
    )


def test_wrong_verdicts_are_shares_of_the_runs_with_both_tails():
    tails = [stored(name, "source_left_out", at_a_rate=True) for name in ("ttft_tail_ms", "tpot_tail_ms")]
    first_tokens = [each for each in tails[0] if "tpot_tail_ms" in each[0]["measured"]]
    pairs = [
        (0 < ttft <= 1000 and tpot <= 50, real_ttft <= 1000 and real_tpot <= 50)
        for (_, real_ttft, ttft), (_, real_tpot, tpot) in zip(first_tokens, tails[1], strict=True)
    ]
    passed, failed = (statistics.mean(said == way != truth for said, truth in pairs) for way in (True, False))
    line = run("accuracy --run-kind open-loop --json").json["lines"][0]
    assert line["verdicts"]["source_left_out"] == pytest.approx(
        {"runs": len(pairs), "wrongly_passed": passed, "wrongly_failed": failed}
    )
    assert f"{passed:.1%} of runs are wrongly passed and {failed:.1%} wrongly failed" in run("accuracy").text


def test_a_sweep_is_a_table_that_names_its_statistics_and_averages_repeats():
    text = run("accuracy --sweep SLO-lab/awq --left-out source").text
    repeats = [
        figures
        for row, *figures in stored("ttft_ms", "source_left_out", at_a_rate=True)
        if row["series"] == "slo-lab/awq" and "rate=7.54 " in row["load"]
    ]
    measured, predicted = map(statistics.geometric_mean, zip(*repeats, strict=True))
    assert len(repeats) == 3
    assert f"TTFT median TTFT p95 TPOT median TPOT p95 7.54/s {measured:.1f} / {predicted:.1f} " in text
    assert "Rate TTFT mean TTFT p99 TPOT mean 8.00/s" in run("accuracy --sweep blis/16-llama-3-1-8b-tp1-general-1").text


def test_the_readme_gives_the_stored_scores():
    def median(metric, **which):
        return f"{statistics.median(errors(stored(metric, 'source_left_out', **which))):.0f}%"

    scoreboard = run("accuracy --json").json
    lines = {line["kind"]: line for line in scoreboard["lines"] if line["by"] == "all"}
    at_a_rate = " | ".join(
        median(f"{name}{part}_ms", at_a_rate=True) for name in ("tpot", "ttft") for part in ("", "_tail")
    )
    calibrated = json.loads((ROOT / "benchmarks/results/calibration.json").read_text(encoding="utf-8"))
    readme = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    claims = [
        f"| {lines['open-loop']['runs']:,} | {at_a_rate} | {scoreboard['capacity_check']['median']:.0f}% |",
        f"| {lines['serving']['runs']:,} | {median('tpot_ms')} | | {median('ttft_ms')} | | {median('output_tok_s')} |",
        f"On {lines['local']['runs']:,} runs of llama.cpp and MLX, decode is off by {median('decode_tok_s')}",
        f"down to about {calibrated['tpot_ms']['after'][0]:.0f}%",
        f"in ten is off by {lines['open-loop']['scores']['ttft_tail_ms']['source_left_out']['p90']:.0f}% or more",
        f"{lines['open-loop']['verdicts']['source_left_out']['wrongly_passed']:.1%} of runs at a rate",
    ]
    assert not [claim for claim in claims if claim not in readme]


def test_no_match_is_a_no():
    ran = run("accuracy --on l40s --metric decode_tok_s")
    assert ran.status == 1 and "No published run" in ran.text and "time per token" in ran.text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--on h1000", "h1000"),
        ("--on h100 --on l40s", "--on"),
        ("--source hearsay", "--source"),
        ("--run-kind closed", "--run-kind"),
        ("--sweep slo-lab/aqw", "slo-lab/awq"),
        ("--metric speed", "--metric"),
        ("--left-out all", "--left-out"),
        ("--only-model soup", "soup"),
        ("--on h100 --by all", "--by"),
        ("qwen3-8b --on h100 --source gpustack", "--source"),
    ],
)
def test_a_bad_filter_is_named(flags, cause):
    ran = run(f"accuracy {flags}")
    assert ran.status == 2 and cause in ran.err and ran.err.count("\n") == 1
