"""`inferplan capacity`."""

import re

from command_line import run

SERVE = "vllm serve Qwen/Qwen3-8B -q fp8 --kv-cache-dtype fp8 --max-num-seqs 2"
LOAD = "--on l40s --input 600 --output 30 --percentile 90"


def test_the_answer_comes_first_and_then_the_commands():
    ran = run(f"capacity {LOAD} --rate 1 --command", SERVE)
    assert ran.status == 0
    assert ran.out.startswith("Within capacity: it carries")
    before, after = (line.strip() for line in ran.out.splitlines() if "vllm serve" in line)
    assert before == SERVE and after.startswith(SERVE[:-1]) and after != SERVE


def test_too_much_load_is_status_1():
    ran = run(f"capacity {LOAD} --rate 500 --json --command", SERVE)
    assert ran.status == 1
    assert ran.json["current"]["headroom"] == ran.json["current"]["rate"] / 500


def test_a_plan_on_a_count_of_cards_points_here():
    line = "plan qwen3-8b --users 2 --input 100 --output 10 --tier async --on"
    assert "inferplan capacity" in run(line, "2xl4").text
    assert "inferplan capacity" not in run(line, "l4").text


def test_a_script_is_read_from_its_file_and_the_changed_flags_are_named(tmp_path):
    script = tmp_path / "serve.sh"
    script.write_text(f"#!/bin/sh\nSEQS=2\n{SERVE[:-1]}$SEQS\n")
    ran = run(f"capacity {LOAD} --rate 1 --command", str(script))
    assert re.search(r"In the command, set --max-num-seqs \d+( --max-num-batched-tokens \d+)?\.", ran.text)
    assert "default limits" not in ran.text
    assert run(f"capacity {LOAD} --command", str(script), "--html", str(script)).status == 2
    assert script.read_text().startswith("#!")
    assert "lost.sh" in run(f"capacity {LOAD} --command lost.sh").err


def test_a_log_and_metrics_that_are_mixed_up_are_told_apart(tmp_path):
    (dump := tmp_path / "dump").write_text('# HELP vllm:a b\nvllm:num_requests_running{engine="0",model="m"} 1\n')
    (log := tmp_path / "log").write_text('{"input": 5, "output": 5}\n')
    assert "give them as --metrics" in run("capacity qwen3-8b --on l4 --trace", str(dump)).err
    assert "goes in --trace" in run("capacity qwen3-8b --on l4 --metrics", str(log)).err


def test_a_log_of_two_models_says_so_before_the_figures_and_a_shortfall_is_rounded_once(tmp_path):
    rows = "".join(f"{n / 47},600,30,{'ab'[n % 2]}\n" for n in range(100))
    (log := tmp_path / "log.csv").write_text(f"time_s,input,output,model\n{rows}")
    text = run("capacity --on l40s --percentile 90 --trace", str(log), "--command", SERVE).text
    assert text.index("mixes 2 models") < text.index("Limited by")
    assert int(re.search(r"which is (\d+)%", text)[1]) == int(re.search(r"Headroom 0\.(\d\d)", text)[1])
