import csv
import re

import pytest
from command_line import run

from inferplan import SLO, Workload, plan, units

SMALL = "plan llama-3.2-1b --input 100 --output 10"
ON_L4 = f"{SMALL} --rate 1 --on g6.xlarge"


def test_json_and_text_give_the_library_result(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    expected = plan("llama-3.2-1b", Workload(100, 10, rate=1), SLO.tier("realtime"), hardware="g6.xlarge")
    assert run(f"{ON_L4} --json").json == expected.to_dict()
    ran, option = run(ON_L4), expected.options[0]
    assert ran.status == 0
    assert ran.text.startswith(f"Cheapest: 1 x aws/g6.xlarge, at {units.usd(option.usd_per_month)} a month")
    assert f"\n  {option.launch_command}\n" in ran.out
    for words in ("100 tokens in and 10 out", "The realtime tier", "as of 2026-", "15% slower"):
        assert words in ran.text
    assert max(len(line) for line in ran.out.splitlines() if not line.startswith(("  vllm ", "  inferplan "))) <= 80


def test_no_plan_exits_1_with_flags_that_have_one():
    ran = run(f"{ON_L4} --tok-s 5000")
    assert (ran.status, ran.text[:8]) == (1, "No plan:")
    nearest = re.search(r"can be met\n.*\n  inferplan (plan .*--tok-s.*)", ran.out)[1]
    assert run(f"{nearest} --top 1").status == 0


def test_all_tiers_side_by_side_and_in_one_file(tmp_path):
    ran = run(f"{ON_L4} --tier all --api-price 1,10 --csv {(tmp_path / 'plan.csv').as_posix()}")
    assert re.findall(r"^1 x aws/g6.xlarge +(\w+)", ran.out, re.MULTILINE) == ["Realtime", "Async", "Batch"]
    assert re.search(r"Realtime hosting breaks even at .* Batch hosting first breaks even at", ran.text)
    assert ran.out.count("vllm serve") == 1
    with (tmp_path / "plan.csv").open(encoding="utf-8", newline="") as file:
        assert [row["target"] for row in csv.DictReader(file)] == ["realtime", "async", "batch"]
    assert list(run(f"{ON_L4} --tier all --json").json["tiers"]) == ["realtime", "async", "batch"]


def test_a_job_with_own_prices_and_an_api():
    ran = run(f"{SMALL} --requests 2m --deadline-h 10 --on l4 --prices l4=0.1 --api-price 1,10 --top 1 --kv bf16")
    assert re.search(r" in all\. .* Done in [\d.]+ (min|h)", ran.text)
    assert "$400.00 in all for the same tokens, so hosting is cheaper" in ran.text


def test_a_commitment_and_a_named_api():
    ran = run(f"{ON_L4} --commit 3y --api-price gpt-5.5")
    assert re.search(
        r"commits to 1 instance for three years.* all upfront.* At half load a new plan would need 1 instance", ran.text
    )
    assert "API: openai's gpt-5.5" in ran.text
    assert re.search(r"cheapest known host would charge .* --api-price \w+", run(ON_L4).text)


def test_why_gives_each_reason():
    ran = run("plan llama-3.1-8b --input 100 --output 10 --rate 1 --on g6.xlarge,g4dn.xlarge --weights bf16 --why")
    assert "aws/g4dn.xlarge: does not fit on 1 GPU with bf16 weights" in ran.text


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("", "--rate"),
        ("--rate 1 --tokens-per-day 1m", "--tokens-per-day"),
        ("--rate 1 --tier all --tok-s 5", "--tier all"),
        ("--rate 1 --provider nowhere", "--providers"),
        ("--rate 1 --api-price 3", "--api-price"),
        ("--rate 1 --api-price a,b", "--api-price"),
        ("--rate 1 --api-price nobody", "--api-price"),
        ("--rate 1 --commit 1y --spot", "--commit"),
        ("--rate 1 --deadline-h 3", "--deadline-h"),
        ("--rate 1 --usd-per-kwh 3", "--purchase-usd"),
        ("--rate 1 --discount 30", "--discount"),
        ("--rate 1 --tp 2", "--tp"),
    ],
)
def test_bad_input_gets_one_line(flags, named):
    status, out, err = run(f"{SMALL} {flags}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert named in err


def test_only_the_first_launch_command_is_shown_unless_all_are_asked_for():
    line = f"{SMALL} --rate 1 --on g6.xlarge,g6e.xlarge --weights bf16 --kv bf16"
    short, full = run(line), run(f"{line} --all")
    assert (short.out.count("vllm serve"), full.out.count("vllm serve")) == (1, 3)
    assert "--all for every option" in short.text
    assert short.out.count("Price: ") == 1


def test_what_qualifies_the_cheapest_option_comes_before_the_tables():
    line = f"{SMALL} --users 2 --on g6.xlarge --weights fp8 --kv bf16"
    opening = run(line).text.partition("Listed as")[0]
    assert "changes precision, to fp8 weights" in opening
    assert "Warning: The cheapest option is thinly measured" in opening
    assert "never pause" in opening
    assert "never pause" not in run(f"{line} --think-s 5").text


def test_a_plan_with_many_options_fits_one_screen(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    line = "plan llama-3.1-8b --rate 5 --input 500 --output 50 --tier realtime --provider aws"
    short, full = run(line), run(f"{line} --all")
    options = run(f"{line} --json").json["options"]
    assert sum(1 + max(0, len(row) - 1) // 100 for row in short.out.splitlines()) <= 36
    assert len(re.findall(r"  #\d", short.out, re.MULTILINE)) < len(options)
    assert all(option["launch_command"] in full.out for option in options)


def test_the_command_that_checks_the_cheapest_option_gives_its_latency(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    line = f"{SMALL} --preset chat --rate 2 --on g6.xlarge --weights bf16 --kv bf16 --percentile 95"
    ran = run(line)
    check = re.search(r"Check its latency with\n  inferplan (.*)", ran.out)[1]
    p95 = re.search(r"^First token .* (\S+ m?s) +\S+ m?s \(.+\)$", run(check).out, re.MULTILINE)[1]
    assert re.search(rf"p95 +p95.*\n1 x aws/g6.xlarge .* {p95} ", ran.out)


def test_an_idle_fleet_is_warned_of_first_with_the_command_for_a_looser_target():
    ran = run("plan llama-3.1-8b --requests 20000 --tier realtime --on g6e.xlarge --weights bf16 --kv bf16")
    assert ran.out.splitlines()[1].startswith("Warning: A job's requests all arrive at once")
    assert "the fleet is the smallest" not in ran.text
    cost, looser = re.search(r"costs far less\n.*, (\$\S+ in all)\.\n  inferplan (.*)", ran.out).groups()
    assert f", at {cost}." in run(looser).out.splitlines()[0]


def test_a_plan_at_a_rate_says_where_tails_are_unchecked():
    option = run("plan llama-3.2-1b --on mi300x --rate 1 --input 100 --output 5 --top 1 --json").json["options"][0]
    assert "No published run at a rate has hardware other than" in option["evidence"]["text"]


def test_a_plan_says_what_is_unmeasured():
    text = run("plan llama-3.2-1b --on h100 --rate 0.01 --input 60k --output 5 --tier batch --top 1").text
    assert "The cheapest option is unmeasured" in text
    assert "Never checked against a measurement: contexts near 64k tokens" in text
