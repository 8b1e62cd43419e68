import csv
import json
import re
import statistics

from command_line import run

from inferplan import SLO, Deployment, Workload, simulate, units

SMALL = "simulate llama-3.2-1b --on l4"


def test_json_and_text_give_the_library_result():
    line = f"{SMALL} --rate 5 --requests 60 --input 500 --output 40 --spread 0.5 --seed 3 --ttft-ms 60000"
    workload = Workload(500, 40, rate=5, requests=60, spread=0.5, seed=3)
    expected = simulate(Deployment("llama-3.2-1b", "l4"), workload, SLO(ttft_ms=60000))
    assert run(f"{line} --json").json == expected.to_dict()
    ran, ttft = run(line), expected.ttft_ms
    assert ran.status == 0
    assert ran.text.startswith("Target met: ")
    assert "On target 100% against 99% needed" in ran.text
    mean, *percentiles = map(units.duration, (ttft.mean, ttft.p50, ttft.p90, ttft.p99))
    assert re.search(rf"First token {mean} \(.+? to .+?\) {' '.join(percentiles)} ", ran.text)
    assert "60 served" in ran.text


def test_a_missed_target_exits_1():
    for target in ("--ttft-ms 0.01", "--deadline-h 0.0001"):
        ran = run(f"{SMALL} --requests 20 {target}")
        assert (ran.status, ran.text[:13]) == (1, "Target missed")
        assert run(f"{SMALL} --requests 20 {target} --json").status == 1


def test_overload_and_rejection_open_the_answer():
    assert run(f"{SMALL} --rate 20 --requests 200 --max-num-seqs 1 --output 50").text.startswith("Overloaded")
    assert run(f"{SMALL} --max-model-len 1k").text.startswith("Every request is rejected.")
    some = run(f"{SMALL} --requests 40 --spread 0.5 --max-model-len 1250").text
    assert re.search(r"\d+ of 40 requests are rejected", some.partition("First token")[0])
    assert "(--max-model-len)" in some


def test_an_engine_that_would_not_start_exits_1_with_remedies():
    line = "simulate llama-3.1-8b --on t4 --requests 4"
    status, out, err = run(line)
    assert status == 1
    assert re.fullmatch(r"error: llama-3.1-8b does not fit on t4.*\n", err)
    commands = re.findall(r"^  inferplan (.*)$", out, re.MULTILINE)
    assert {run(f"{command} --json").json["completed"] for command in commands} == {4}
    assert run(f"{line} --json") == (1, "", err)


def test_a_trace_with_its_options(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("when,size,reply\n0,100,5\n1000,200,5\n2000,300,5\n4000,400,5\n", encoding="utf-8")
    line = f"{SMALL} --columns time=when,input=size,output=reply --time-unit ms --json"
    plain, faster = (run(f"{line} {more} --trace", log).json["workload"] for more in ("", "--speed 2"))
    assert (plain["count"], plain["input_tokens"], faster["rate"]) == (4, 250, 2 * plain["rate"])
    users = run(f"{line} --users 2 --think-s 3 --requests 3 --trace", log).json["workload"]
    assert (users["users"], users["think_s"], users["rate"], users["input_tokens"]) == (2, 3, None, 200)


def test_files_are_written_and_stdout_stays_json(tmp_path):
    rows, timeline = tmp_path / "rows.csv", tmp_path / "timeline.json"
    ran = run(f"{SMALL} --requests 7 --output 5 --json --csv", rows, "--timeline", timeline)
    assert ran.json["completed"] == 7
    assert len(list(csv.DictReader(rows.read_text(encoding="utf-8").splitlines()))) == 7
    assert json.loads(timeline.read_text(encoding="utf-8"))["traceEvents"]


def test_routers_in_one_call():
    line = f"{SMALL} --replicas 2 --users 4 --requests 24 --output 20"
    two = run(f"{line} --router random --router Round_Robin --json").json["simulations"]
    assert two == {name: run(f"{line} --router {name} --json").json for name in ("random", "round-robin")}
    ran = run(f"{line} --router all --ttft-ms 0.01")
    assert ran.status == 1
    assert all(f"\n{name} " in ran.out for name in ("round-robin", "random", "least-loaded", "cache-aware"))


def test_the_targets_own_percentile_is_shown(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    line = f"{SMALL} --rate 20 --requests 200 --output 5 --ttft-ms 900 --percentile 95"
    waits = simulate(Deployment("llama-3.2-1b", "l4"), Workload(1000, 5, rate=20, requests=200)).per_request().ttft_ms
    p95 = units.duration(statistics.quantiles(waits, n=20, method="inclusive")[-1])
    assert re.search(rf"p90 p95 p99 First token [^A-Z]* {p95} \S+ m?s \(.+?\) In the queue", run(line).text)


def test_steady_service_can_be_asked_for_or_refused():
    line = f"{SMALL} --users 2 --requests 8 --output 5 --json"
    flags = ("", "--steady", "--think-s 1", "--think-s 1 --no-steady")
    assert [run(f"{line} {more}").json["steady"] for more in flags] == [False, True, True, False]
    routers = run(f"{line} --replicas 2 --router all --steady").json["simulations"]
    assert all(each["steady"] for each in routers.values())


def test_a_pass_says_when_its_range_reaches_past_the_limit():
    result = simulate(Deployment("llama-3.2-1b", "l4"), Workload(500, 40, rate=5, requests=60))
    line = f"{SMALL} --rate 5 --requests 60 --input 500 --output 40"
    ttft_ms, tpot_ms = (result.ranges[name][1] for name in ("ttft_p99_ms", "tpot_p99_ms"))
    near = run(f"{line} --ttft-ms {0.95 * ttft_ms} --tok-s {1050 / tpot_ms}")
    assert near.status == 0
    assert f"reaches a first token of {units.duration(ttft_ms)} and {units.figure(1000 / tpot_ms)} tok/s" in near.text
    assert "could still miss" not in run(f"{line} --ttft-ms {1.05 * ttft_ms} --tok-s {950 / tpot_ms}").text


def test_a_rate_says_what_no_published_run_at_a_rate_has():
    def text(flags):
        return run(f"simulate llama-3.2-1b --requests 5 --output 5 {flags}").text

    assert "No published run at a rate has SGLang." in text("--on h100 --rate 1 --engine sglang")
    assert "other than NVIDIA's or contexts this long." in text("--on mi300x --rate 1 --input 10k")
    assert "No published run at a rate" not in text("--on h100 --rate 1") + text("--on mi300x --users 2")


def test_every_remedy_for_a_comparison_of_routers_still_compares_them():
    ran = run("simulate llama-3.3-70b --on 4xl4 --tp 1 --rate 1 --requests 10 --output 5 --router all")
    remedies = [row.removeprefix("  inferplan ") for row in ran.out.splitlines() if row.startswith("  inferplan ")]
    assert len(remedies) >= 2
    assert [run(line).status for line in remedies] == [0] * len(remedies)
