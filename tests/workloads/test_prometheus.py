"""Against a real Prometheus, on loopback."""

import asyncio
import csv
import json
import math
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from collections import defaultdict
from contextlib import contextmanager, suppress
from itertools import accumulate

import httpx
import pytest
from command_line import run
from metrics_samples import dump_of

from inferplan import Deployment, InferplanError, Workload, calibrate, simulate
from inferplan.mock import MockServer
from inferplan.notes import kind_of
from inferplan.profiles import Profile

DAY = 86_400
START = 1_767_225_600  # 2026-01-01
MINUTES = 8 * 1440  # more than the 11,000 points that one query may have
SPIKE = range(5 * 1440, 5 * 1440 + 10)
GAP = range(2 * 1440, 2 * 1440 + 300)
EIGHT_DAYS = {"window": "8d", "end": "2026-01-09"}


def program(name):
    folder = os.environ.get("INFERPLAN_PROMETHEUS")
    return os.path.join(folder, name) if folder else shutil.which(name) or pytest.skip(f"{name} is not installed")  # noqa: PTH118


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as reply:
        return reply.read()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.05)
    pytest.fail("Prometheus did not get there")


@contextmanager
def prometheus(folder, config=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        listening = f"127.0.0.1:{free.getsockname()[1]}"
    (folder / "config.yml").write_text(json.dumps(config or {}))
    flags = {
        "config.file": folder / "config.yml",
        "storage.tsdb.path": folder / "data",
        "storage.tsdb.retention.time": "100y",
        "web.listen-address": listening,
    }
    command = [program("prometheus"), *(f"--{flag}={value}" for flag, value in flags.items())]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            wait_for(lambda: get(f"http://{listening}/-/ready"))
            yield f"http://{listening}"
        finally:
            process.kill()


def backfill(folder, series, step_s):
    """`series` holds a value, or None, for each step from START."""
    with (folder / "history").open("w") as file:
        for name, values in series.items():
            file.writelines(f"{name} {v} {START + at * step_s}\n" for at, v in enumerate(values) if v is not None)
        file.write("# EOF\n")
    create = ["tsdb", "create-blocks-from", "--max-block-duration=1000h", "openmetrics"]
    subprocess.run([program("promtool"), *create, folder / "history", folder / "data"], check=True, capture_output=True)


def counter(gains, restart=None):
    """From what it gains in each step. None is a step that was not scraped."""
    totals = list(accumulate(gains, initial=0))
    return [total - (totals[restart] if restart and at > restart else 0) for at, total in enumerate(totals)]


def rate_at(minute):
    return 30 if minute in SPIKE else 10 - 8 * math.cos(2 * math.pi * minute / 1440)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Two replicas of one model, of which one restarts, and another model. For five hours nothing was scraped."""
    folder, series = tmp_path_factory.mktemp("history"), {}
    requests = [30 * rate_at(minute) for minute in range(MINUTES)]
    each = {"request_success_total": 1, "time_to_first_token_seconds_count": 1, "time_to_first_token_seconds_sum": 0.25}
    each |= {"request_prompt_tokens_count": 1, "request_prompt_tokens_sum": 1200}
    each |= {"request_generation_tokens_count": 1, "request_generation_tokens_sum": 150}
    for instance, restart in (("a", None), ("b", 4000)):
        totals = [None if at in GAP else total for at, total in enumerate(counter(requests, restart))]
        labels = f'{{instance="{instance}",job="vllm",model_name="chat"}}'
        for name, factor in each.items():
            series[f"vllm:{name}{labels}"] = [total and round(total * factor, 2) for total in totals]
        series[f"vllm:num_requests_running{labels}"] = [total and 5 for total in totals]
        config = f'vllm:cache_config_info{{instance="{instance}",job="vllm",kv_cache_size_tokens="9000"}}'
        series[config] = [total and 1 for total in totals]

    # An hour of SGLang, with two ranks. Its queue grows by a request a second for ten minutes, then drains.
    labels = 'instance="c",job="sglang",model_name="code"'
    for name, factor in (("num_requests_total", 1), ("prompt_tokens_total", 500), ("generation_tokens_total", 50)):
        series[f"sglang:{name}{{{labels}}}"] = counter([120 * factor] * 60)
    for rank in (0, 1):
        series[f'sglang:num_queue_reqs{{{labels},tp_rank="{rank}"}}'] = [
            max(0, 600 - 60 * abs(at - 30)) for at in range(61)
        ]
    backfill(folder, series, 60)
    with prometheus(folder) as address:
        yield address


@pytest.fixture(scope="module")
def week(history):
    return Workload.from_metrics(history, labels="model_name=chat", **EIGHT_DAYS)


def test_a_backfilled_week_is_read_whole(week):
    curve, scraped = week.rate_curve, [minute for minute in range(MINUTES) if minute not in GAP]
    assert len(curve.rates) == pytest.approx(len(scraped), abs=4)
    assert (curve.times_s[0], curve.duration_s) == (pytest.approx(START, abs=60), pytest.approx(8 * DAY, abs=120))
    far_from_steps = [
        at
        for at, time_s in enumerate(curve.times_s)
        if min(abs((time_s - START) / 60 - edge) for edge in (SPIKE[5], GAP[0])) > 9
    ]
    expected = [rate_at((curve.times_s[at] - START) / 60) for at in far_from_steps]
    assert [curve.rates[at] for at in far_from_steps] == pytest.approx(expected, rel=0.02)
    assert week.count == pytest.approx(60 * sum(map(rate_at, scraped)), rel=0.005)
    assert week.observed.rate == pytest.approx(sum(map(rate_at, scraped)) / len(scraped), rel=0.002)
    assert (week.input_tokens, week.output_tokens, round(week.observed.ttft_ms.mean)) == (1200, 150, 250)
    assert (week.observed.replicas, week.observed.kv_tokens) == (2, 9000)
    assert "metrics_gaps" in map(kind_of, week.notes)


def test_the_rate_is_that_of_the_busiest_five_minutes_and_says_so(week):
    assert week.rate == pytest.approx(30, rel=0.001)
    assert "30 requests/s in the busiest 5 min" in week.describe()
    assert "from 2026-01-06 00:0" in week.notes[0]
    rates = [each.rate for each in week.as_observed()]
    assert (len(rates), rates[0], rates) == (5, pytest.approx(30, rel=0.001), sorted(rates, reverse=True))


def test_requests_that_wait_count_when_they_arrive(history):
    workload = Workload.from_metrics(history, labels={"job": "sglang"}, window="1d", end=START + DAY / 2)
    assert (workload.count, workload.input_tokens, workload.observed.engine) == (7200, 500, "sglang")
    assert (workload.observed.rate, workload.rate) == pytest.approx((2, 3), rel=0.01)
    assert "metrics_overloaded" in map(kind_of, workload.warnings)
    again = workload.stated
    assert Workload.from_metrics(again.pop("metrics"), **again) == workload


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (EIGHT_DAYS, "2 models, 'chat' and 'code'"),
        ({**EIGHT_DAYS, "labels": 'job="x\\"} or vector(1) #"'}, "no two samples"),
        ({**EIGHT_DAYS, "labels": "job=~(?=x)"}, "refuses a query"),
        ({"end": "2020-01-01"}, "in that time, no metrics"),
        ({"end": "noon"}, "end must be a time"),
    ],
)
def test_a_range_that_cannot_be_read_is_refused_with_its_cause(history, options, cause):
    with pytest.raises(InferplanError, match=cause):
        Workload.from_metrics(history, **options)


def test_a_real_day_in_ten_minute_samples_is_sized_for_its_heaviest_tokens(corpus, tmp_path):
    with (corpus / "production/load/servegen-deepseek-r1-day.csv").open() as file:
        rows = [[float(cell) for cell in row[1:4]] for row in list(csv.reader(file))[1:]]
    series = {
        "sglang:num_requests_total": counter(600 * rate for rate, _, _ in rows),
        "sglang:prompt_tokens_total": counter(600 * rate * tokens for rate, tokens, _ in rows),
        "sglang:generation_tokens_total": counter(600 * rate * tokens for rate, _, tokens in rows),
    }
    backfill(tmp_path, series, 600)
    with prometheus(tmp_path) as address:
        workload = Workload.from_metrics(address, end=START + DAY)
    assert (workload.input_tokens, workload.output_tokens) == pytest.approx((1268, 1527), abs=1)
    assert (workload.observed.rate, max(workload.rate_curve.rates)) == pytest.approx((16.0, 42.5), rel=0.03)
    heaviest = max(rate * (prompt + 10 * answer) for rate, prompt, answer in rows) / (1268 + 10 * 1527)
    assert workload.rate == pytest.approx(heaviest, rel=0.03)


def test_calibrate_learns_from_the_loads_of_a_range(tmp_path):
    default = Deployment("llama-3.1-8b", "h100")
    slow = default.replace(profile=Profile(factors={"bandwidth": 0.85, "matmul": 0.8, "layer_time": 1.6}))
    gains = defaultdict(list)
    for rate in (2, 16, 8):  # for twenty minutes each
        served = simulate(slow, Workload(700, 30, rate=rate, spread=0.4, requests=600), steady=True)
        for line in dump_of(served, tmp_path / "dump")["source"].read_text().splitlines():
            name, _, total = line.rpartition(" ")
            gains[name] += [float(total) * 60 / served.duration_s] * 20
    backfill(tmp_path, {name: counter(each) for name, each in gains.items()}, 60)
    with prometheus(tmp_path) as address:
        result = calibrate(Workload.from_metrics(address, end=START + DAY), hardware="h100")
    unseen = Workload(1500, 300, users=12, requests=36)
    before, after, real = (
        simulate(each, unseen).tpot_ms.mean for each in (default, default.replace(profile=result.profile), slow)
    )
    assert len(result.runs) >= 3 and before < 0.85 * real and after == pytest.approx(real, rel=0.04)


async def send(address, rate, lengths):
    async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
        began = time.monotonic()

        async def ask(number, prompt, answer):
            await asyncio.sleep(began + number / rate - time.monotonic())
            body = {"model": "llama-3.1-8b", "prompt": [number] * prompt, "max_tokens": answer, "ignore_eos": True}
            (await client.post(f"{address}/v1/completions", json=body)).raise_for_status()

        await asyncio.gather(*(ask(number, *pair) for number, pair in enumerate(lengths)))


def test_capacity_recovers_the_load_that_the_mock_was_sent(tmp_path):
    with MockServer(Deployment("llama-3.1-8b", "h100")) as mock:
        targets = [{"targets": [mock.url.removeprefix("http://")]}]
        config = {"scrape_configs": [{"job_name": "mock", "scrape_interval": "250ms", "static_configs": targets}]}
        with prometheus(tmp_path, config) as address:

            def is_scraped(count):
                query = "/api/v1/query?query=sum(vllm:request_success_total)"
                return [each["value"][1] for each in json.loads(get(address + query))["data"]["result"]] == [count]

            wait_for(lambda: is_scraped("0"))
            asyncio.run(send(mock.url, 15, [(300, 10), (900, 30), (1200, 50)] * 60))
            wait_for(lambda: is_scraped("180"))
            answer = run(f"capacity llama-3.1-8b --on h100 --metrics {address} --json").json

    workload, observed = answer["workload"], answer["observed"]
    assert (workload["rate"], workload["input_tokens"], workload["output_tokens"]) == pytest.approx(
        (15, 800, 30), rel=0.05
    )
    assert answer["current"]["headroom"] == pytest.approx(answer["current"]["rate"] / workload["rate"])
    assert observed["kv_tokens"]["observed"] == pytest.approx(observed["kv_tokens"]["predicted"], rel=0.01)
    gaps = observed["latencies"]["itl_ms"]
    assert gaps["predicted"]["mean"] == pytest.approx(gaps["observed"]["mean"], rel=0.2)
