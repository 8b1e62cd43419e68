"""`inferplan capacity`."""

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
