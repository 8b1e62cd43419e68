"""Verdicts name their true cause, and remedies deliver. Each is checked against raw rows or a second command."""

import csv
import re

import numpy as np
import pytest
from command_line import run
from web_samples import CONFIG

from inferplan import SLO, Deployment, Workload, price, units
from inferplan.answers.routers import compare_routers
from inferplan.reports.model import in_plain_words
from inferplan.reports.price import side_by_side

LOAD = "simulate llama-3.2-1b --on l4 --input 1000 --output 30 --spread 0.9 --rate 14 --requests 300"


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """The latencies of each request of LOAD."""
    path = tmp_path_factory.mktemp("load") / "requests.csv"
    run(LOAD, "--csv", path)
    with path.open(encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    return {name: np.array([float(row[name]) for row in table]) for name in ("ttft_ms", "tpot_ms", "e2e_ms")}


def opening(ran):
    return re.split(r"\. (?=[A-Z\d])", ran.text)[0]


@pytest.mark.parametrize(
    ("column", "flag", "per_ms", "words"),
    [("ttft_ms", "--ttft-ms", 1, "the first token"), ("e2e_ms", "--e2e-s", 0.001, "the whole answer")],
)
def test_a_missed_target_leads_with_the_limit_and_the_excess(rows, column, flag, per_ms, words):
    limit_ms, tail_ms = round(np.percentile(rows[column], 80)), np.percentile(rows[column], 95)
    assert rows[column].mean() < limit_ms
    said = opening(run(f"{LOAD} --percentile 95 --tok-s 1 {flag} {limit_ms * per_ms}"))
    excess = f"{units.duration(tail_ms - limit_ms)} over the limit of {units.duration(limit_ms)}"
    assert said == f"Target missed: {words} takes {units.duration(tail_ms)} at p95, {excess}"


def test_the_limit_that_most_requests_miss_comes_first(rows):
    speed = round(1000 / np.median(rows["tpot_ms"]))
    ran = run(f"{LOAD} --tok-s {speed} --ttft-ms {np.percentile(rows['ttft_ms'], 90)}")
    slowest = 1000 / np.percentile(rows["tpot_ms"], 99)
    assert f"a user gets {units.figure(slowest)} tok/s at p99, {units.figure(speed - slowest)} under" in opening(ran)
    assert "The first token takes" in ran.text


def test_limits_that_fail_only_together_are_counted(rows):
    ttft_ms, e2e_ms = (np.percentile(rows[name], 91) for name in ("ttft_ms", "e2e_ms"))
    assert np.mean((rows["ttft_ms"] > ttft_ms) | (rows["e2e_ms"] > e2e_ms)) > 0.1
    text = run(f"{LOAD} --percentile 90 --ttft-ms {ttft_ms} --e2e-s {e2e_ms / 1000}").text
    for words in ("the first token", "the whole answer"):
        assert f"9.00% of requests miss the limit on {words}, where 10% may miss in all" in text


def test_rejections_a_deadline_and_a_lone_user_are_named():
    line = f"{LOAD} --tier batch --max-model-len 1500"
    assert f"{units.figure(run(line, '--json').json['rejected'] / 3)}% of requests are rejected" in opening(run(line))
    job = "simulate llama-3.2-1b --on l4 --requests 20 --deadline-h 0.0005"
    late_ms = 1000 * run(job, "--json").json["duration_s"] - 1800
    assert f"{units.duration(late_ms)} over the deadline of 1.80 s" in opening(run(job))
    alone = opening(run("price llama-3.2-1b --on l4 --output 10 --max-num-seqs 2 --tok-s 5000"))
    assert re.fullmatch(r"Even one user misses this target: a user gets .* under the limit of 5000", alone)


def test_a_count_of_users_says_whether_they_pause():
    line = "price llama-3.2-1b --on l4 --output 10 --max-num-seqs 2"
    assert re.match(r"It carries 2 users who never pause", run(line).text)
    assert re.match(r"It carries \d+ users who pause for 1.00 s", run(f"{line} --think-s 1").text)


@pytest.mark.parametrize("slo", [None, SLO(ttft_ms=200, percentile=90)])
@pytest.mark.parametrize("rate", [2, 20, 45])
def test_a_router_is_called_best_only_by_a_clear_figure(rate, slo):
    workload = Workload(1000, 20, rate=rate, requests=200, spread=0.9)
    result = compare_routers(Deployment("llama-3.2-1b", "l4", replicas=3), workload, slo)
    figures = {
        name: (each.slo_attainment or 0, each.e2e_ms.mean, each.ttft_ms.mean)
        for name, each in result.simulations.items()
    }
    leaders = [figures[name] for name in result.tied]
    for name, (share, e2e_ms, ttft_ms) in figures.items():
        is_behind = any(a - share > 0.005 or e2e_ms > 1.05 * b or ttft_ms > 1.1 * c for a, b, c in figures.values())
        assert is_behind or name in result.tied
    assert max(each[1] for each in leaders) <= 1.05 * min(each[1] for each in leaders)
    assert ("does best" in result.verdict) == (len(leaders) == 1)
    if rival := re.search(r"against (.*) with ([\w-]+)", result.verdict):
        share, e2e_ms, ttft_ms = figures[rival[2]]
        assert rival[1] in (f"{share:.2%}", units.duration(e2e_ms), units.duration(ttft_ms))


@pytest.mark.parametrize(("usd_per_hour", "ties"), [(1.01, True), (1.1, False)])
def test_one_machine_at_nearly_one_price_ties(usd_per_hour, ties):
    prices = [price(Deployment("llama-3.2-1b", "l4", usd_per_hour=usd), 100, 20) for usd in (usd_per_hour, 1)]
    headline = in_plain_words(side_by_side(prices).headline)
    assert (" tie " in headline) == ties
    assert ("$1.01/hour" in headline or "$1.10/hour" in headline) == ties


def test_a_mac_that_needs_a_higher_memory_limit_is_told_how_to_set_it():
    asked = "estimate llama-3.3-70b --on m4-pro-48gb"
    share, command = re.search(r"use (\d+)% of the memory \((sudo sysctl \S+)\)", run(asked).text).groups()
    assert command in run(f"{asked} --memory-fraction 0.{share}").text
    assert "sysctl" not in run("estimate qwen3-8b --on m4-pro-48gb --memory-fraction 0.5").text


def test_machines_within_a_hair_tie():
    assert (
        "m4-pro-16c-24gb and m4-pro-16c-48gb tie as the fastest"
        in run("estimate qwen3-8b --on m4-pro-16c-24gb --on m4-pro-16c-48gb").text
    )


@pytest.mark.parametrize("question", ["estimate", "estimate --on h100", "price", "simulate"])
def test_a_prompt_past_the_context_is_not_blamed_on_the_card(question):
    ran = run(f"{question} llama-3.1-8b --on l4 --input 200k")
    said = opening(ran) if question.startswith("estimate") else ran.err
    assert re.search("too long for llama-3.1-8b|the context of llama-3.1-8b is 131,072", said)
    assert "does not fit" not in ran.text + ran.err


@pytest.mark.parametrize("flags", ["", "--weights awq"])
def test_a_loose_config_is_not_served(tmp_path, flags):
    (tmp_path / "mine.json").write_text(CONFIG, encoding="utf-8")
    text = run(f"estimate --on l4 {flags}", tmp_path / "mine.json").text
    assert "vllm serve ./your-checkpoint" in text
    assert "in place of ./your-checkpoint" in text


@pytest.mark.parametrize("typed", ["5000", "$5,000", "5k", "$5K", "5,000 USD", "0.005m"])
def test_money_is_read_as_people_write_it(typed):
    assert run("estimate llama-3.2-1b --on l4 --json --usd-per-hour", typed).json["deployment"]["usd_per_hour"] == 5000


def test_a_share_may_be_a_percentage_and_a_doubtful_sum_is_refused():
    assert (
        run("estimate llama-3.2-1b --on l4 --json --memory-fraction 85%").json["deployment"]["memory_fraction"] == 0.85
    )
    for typed in ("5,00", "€5", "$", "5kk"):
        assert run("plan llama-3.2-1b --rate 1 --budget", typed).err.startswith("error: --budget-usd must be a number")


TOO_LARGE = [
    "qwen3-32b --on cpu --memory-gb 16 --bandwidth-gb-s 50",
    "llama-3.3-70b --on rtx-4090 --bandwidth-gb-s 500 --usd-per-hour 1",
    "llama-3.3-70b --on rtx-4090 --memory-gb 48",
    "llama-3.3-70b --on 2xl4 --tflops-16 50 --engine sglang",
    "qwen3-32b --on custom --memory-gb 40 --bandwidth-gb-s 900 --tflops-16 200",
    "qwen3-32b --on m4-pro --memory-gb 24 --weights q8_0 --bandwidth-gb-s 200",
    "qwen3-32b --on m2-16gb --engine mlx",
    "qwen3.8-27b --on g6e.xlarge --weights-gib 52 --engine-version 0.19",
    "gpt-oss-120b --on rtx-3060 --engine llama.cpp --gpu-layers 30 --host-bandwidth-gb-s 40",
    "llama-3.1-8b --on l4 --max-model-len 100k",
    "llama-3.1-8b --on l4 --kv-tokens 500",
    "llama-3.1-8b --on l4 --input 200k",
]


def remedies(line):
    """Each one's promised speed, and its command."""
    found = re.findall(r": ([\d.,]+) tok/s each, first token.*\n +inferplan (.*)", run(line).out)
    assert found
    return found


@pytest.fixture
def unwrapped(monkeypatch):
    monkeypatch.setattr("inferplan.cli.output._PROSE_COLUMNS", 10_000)
    monkeypatch.setenv("COLUMNS", "10000")


@pytest.mark.parametrize("asked", [*TOO_LARGE, "llama-3.1-8b --on l4 --batch 99 --cached-tokens 4k --max-num-seqs 8"])
def test_every_remedy_fits_at_the_speed_that_it_promised(unwrapped, asked):
    for speed, line in remedies(f"estimate {asked}"):
        result = run(line, "--json").json
        assert result["fits"], line
        assert units.figure(1000 / result["tpot_ms"]) == speed, line


@pytest.mark.parametrize("asked", TOO_LARGE)
def test_every_remedy_of_a_simulation_serves_its_requests(unwrapped, asked):
    for _, line in remedies(f"simulate {asked} --output 3 --requests 2"):
        ran = run(line, "--json")
        assert (ran.status, ran.json["completed"]) == (0, 2), line
