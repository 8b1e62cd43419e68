"""The break-even with an API, and commitments."""

import math
import random
import re
import shlex
from statistics import fmean
from types import SimpleNamespace

import pytest
from command_line import run

from inferplan import SLO, InferplanError, Workload, plan
from inferplan.answers.plan.commitment import Rates
from inferplan.answers.plan.staircase import Staircase, Step
from inferplan.hardware import load_hardware
from inferplan.hardware.api_prices import api_prices
from inferplan.hardware.commitments import term_prices
from inferplan.notes import kind_of

LIGHT = Workload(100, 10, rate=1)
HEAVY = Workload(2000, 2, rate=12)


def quick(workload=LIGHT, **arguments):
    usual = {"top": 1, "weights": "fp8", "kv": "bf16", "hardware": "g6.xlarge", "disaggregate": False}
    return plan("llama-3.1-8b", workload, SLO.tier("batch"), **usual | arguments)


def made_up_costs(draw):
    """Of a few kinds of instance, with spares. The API costs 1 for each unit of volume."""
    spare = draw.randint(0, 2)
    kinds = [(carries := draw.uniform(1, 20), carries * draw.uniform(0.3, 1.6)) for _ in range(draw.randint(1, 3))]

    def step(volume, budget_usd=math.inf):
        usd, count = min(((count := math.ceil(volume / each) + spare) * usd, count) for each, usd in kinds)
        return Step(volume, usd, "made-up", count, count) if usd <= budget_usd else None

    return step, min(usd / carries for carries, usd in kinds)


def test_the_search_of_a_staircase_agrees_with_a_scan():
    found = never = 0
    for seed in range(100):
        step, at_scale = made_up_costs(random.Random(seed))
        stairs = Staircase(SimpleNamespace(cheapest=step, like=lambda _, volume, step=step: step(volume)), 1.0, 1e9)
        first = stairs.first_win(step(1e-9).usd_per_month, promising=seed % 2)
        if at_scale > 1:
            never += 1
            assert first is None and len(stairs.steps) <= 4
        elif at_scale < 0.95:
            found += 1
            even, above = stairs.even_at(first), stairs.lasting_win(first)
            assert step(1.02 * even).usd_per_month <= even * (1 + 1e-9)
            below = [even * at / 400 for at in range(1, 380)]
            earlier = [volume for volume in below if step(1.04 * volume).usd_per_month <= volume]
            assert not earlier or at_scale > 0.85  # where the two run close, it strides
            beyond = [above * 1.01**at for at in range(300)]
            assert all(step(volume).usd_per_month <= volume * (1 + 1e-9) for volume in beyond)
    assert found > 40 and never > 10


def test_many_spares_do_not_hide_a_win():
    def step(volume, budget_usd=math.inf):
        count = math.ceil(volume / 10) + 200
        return Step(volume, 8.0 * count, "made-up", count, count) if 8 * count <= budget_usd else None

    stairs = Staircase(SimpleNamespace(cheapest=step), 1.0, 1e9, spares=200)
    assert 8000 <= stairs.even_at(stairs.first_win(8 * 201, promising=False)) < 9600  # 1,600 + 0.8 v = v


def test_one_instance_breaks_even_where_the_api_costs_as_much():
    result = quick(prices={"g6.xlarge": 1.08}, api_price=(1, 5))
    # A request costs $0.00015 there, so $1.08 an hour buys 2 a second.
    assert result.api_usd == pytest.approx(0.00015 * 3600 * 730)
    assert result.options[0].break_even_tokens_per_day == pytest.approx(2 * 110 * 86_400)
    assert result.break_even.always_above_tokens_per_day == result.break_even.tokens_per_day


def test_planning_again_around_the_break_even_bears_it_out():
    terms = {"peak": 2.5, "spare": 1, "router": "round-robin", "prices": {"g6.xlarge": 1}, "hardware": "g6.xlarge"}
    result = quick(HEAVY.with_load(rate=0.2), api_price=(0.2, 1), **terms)
    found = result.break_even
    assert found.fleet.instances > result.options[0].instances  # the plan's own fleet would not carry it
    for share in (0.8, 1.02):
        rate = share * found.rate
        api_usd = rate * 3600 * 730 * (2000 * 0.2 + 2) / 1e6
        assert (quick(HEAVY.with_load(rate=rate), **terms).options[0].usd_per_month <= api_usd) == (share > 1)


def test_a_cheap_api_is_never_beaten():
    result = quick(HEAVY.with_load(rate=1), api_price=(0.02, 0.02))
    assert result.options[0].break_even_tokens_per_day is None
    assert result.break_even.searched_to_tokens_per_day > 100 * 2002 * 86_400


def test_a_short_log_is_not_played_as_one_burst(tmp_path):
    (tmp_path / "log.csv").write_text(
        "time,input_tokens,output_tokens\n" + "".join(f"{at},90,9\n" for at in range(120))
    )
    found = quick(Workload.from_trace(tmp_path / "log.csv", time_unit="s"), api_price=(0.01, 0.01)).break_even
    assert (found.tokens_per_day, found.cut_short) == (None, True)


def test_a_shared_prompt_is_billed_as_cached():
    result = quick(Workload(1000, 10, requests=500, system_tokens=800), api_price=(1, 4, 0.1))
    assert result.api_usd == pytest.approx(500 * (200 + 80 + 40) / 1e6, rel=0.02)
    assert result.break_even is None  # a job has no daily volume


def test_the_cheapest_host_is_named_without_a_search():
    result = quick()
    bills = [100 * each.usd_per_m_input + 10 * each.usd_per_m_output for each in api_prices("cheapest", "llama-3.1-8b")]
    assert result.cheapest_host.usd == pytest.approx(min(bills) / 1e6 * 3600 * 730)
    assert (result.api_usd, result.break_even) == (None, None)


def test_the_committed_count_is_that_of_a_brute_force_search():
    counts = set()
    for seed in range(300):
        draw = random.Random(seed)
        hours = [draw.randint(draw.randint(0, 5), draw.randint(5, 30)) for _ in range(draw.choice((1, 24, 168)))]
        rates = Rates(draw.uniform(0.5, 1.9), 2.0, None)
        bills = [sum(rates.committed * count + 2.0 * max(0, used - count) for used in hours) for count in range(32)]
        usage = {used: hours.count(used) / len(hours) for used in hours}
        counts.add(best := rates.best(usage))
        assert best == bills.index(min(bills))
        assert rates.usd_per_month(usage, best) == pytest.approx(min(bills) / len(hours) * 730)
    assert len(counts) > 10


def test_a_fixed_fleet_commits_to_all_and_pays_for_idle_ones_at_half_the_load(monkeypatch):
    monkeypatch.setenv("INFERPLAN_TODAY", "2099-01-01")
    (option,) = quick(HEAVY, commit="1y", discount=0.1).options
    half = quick(HEAVY.with_load(rate=6)).options[0].instances
    committed, on_demand = (
        0.9 * term_prices("1y")["aws/g6.xlarge"].usd_per_hour,
        0.9 * load_hardware("g6.xlarge").usd_per_hour,
    )
    assert option.committed_instances == option.instances > half
    assert option.usd_per_month == pytest.approx(730 * committed * option.instances)
    assert option.commitment.total_usd == pytest.approx(12 * option.usd_per_month)
    more = round(quick(HEAVY).options[0].slow_usd_per_hour / on_demand * 0.9) - option.instances
    assert more > 0 and option.slow_usd_per_hour == pytest.approx(committed * option.instances + on_demand * more)
    halved = option.commitment.halved
    assert halved.unused_usd_per_month == pytest.approx(730 * committed * (option.instances - half))
    assert halved.loss_usd == pytest.approx(8760 * (committed * option.instances - on_demand * half))
    assert list(map(kind_of, option.warnings)).count("old_price") == 1


def test_an_autoscaled_fleet_commits_to_what_a_brute_force_search_would():
    (option,) = quick(HEAVY.with_curve("daily"), autoscale=True, commit="1y", router="round-robin").options
    billed, on_demand = option.schedule.instances, load_hardware("g6.xlarge").usd_per_hour
    committed = term_prices("1y")["aws/g6.xlarge"].usd_per_hour
    bills = [
        730 * fmean(committed * count + on_demand * max(0, used - count) for used in billed)
        for count in range(max(billed) + 2)
    ]
    assert 0 < option.committed_instances == bills.index(min(bills)) < max(billed)
    assert option.usd_per_month == pytest.approx(min(bills)) == pytest.approx(730 * option.usd_per_hour)
    assert option.commitment.on_demand_usd_per_month == pytest.approx(bills[0])
    assert option.fixed_usd_per_month == pytest.approx(730 * committed * option.instances)


def test_a_break_even_counts_on_the_autoscaler():
    terms = {"autoscale": True, "cold_start_s": 60, "spare": 1, "prices": {"g6.xlarge": 1}, "router": "round-robin"}
    daily = HEAVY.with_load(rate=1).with_curve("daily")
    found = quick(daily, api_price=(0.15, 1), **terms).break_even
    assert found.fleet.usd_per_month < 730 * found.fleet.instances
    for share in (0.8, 1.02):
        api_usd = share * found.rate * 3600 * 730 * (2000 * 0.15 + 2) / 1e6
        usd = quick(daily.with_load(rate=share * found.rate), **terms).options[0].usd_per_month
        assert (usd <= api_usd) == (share > 1)


def test_an_instance_with_no_such_price_stays_on_demand():
    result = quick(commit="3y", prices={"g6.xlarge": 1})
    assert (result.options[0].committed_instances, result.options[0].usd_per_hour) == (0, 1)
    assert "not your own" in next(each for each in result.warnings if kind_of(each) == "unused_commit")
    mixed = quick(commit="3y", prices={"g6.xlarge": 0.01}, hardware=["g6.xlarge", "g6e.xlarge"]).options[0]
    assert "your own price" in next(each for each in mixed.notes if kind_of(each) == "no_commitment")


def test_a_payment_up_front_is_not_passed_off_as_monthly():
    line = "plan llama-3.1-8b --on g6.xlarge --weights fp8 --kv bf16 --input 100 --output 10 --rate 1 --commit"
    monthly, upfront = (run(f"{line} {term}").text for term in ("1y", "3y"))
    assert "is owed over 12 months" in monthly and "up front" not in monthly
    assert f"(${term_prices('3y')['aws/g6.xlarge'].usd_per_hour * 3 * 8760:,.0f} up front)" in upfront
    assert "owed" not in upfront


def test_a_fleet_that_is_all_committed_to_may_as_well_be_fixed():
    line = "plan llama-3.1-8b --on g6.xlarge --weights fp8 --kv bf16 --input 2000 --output 2 --tier batch --rate 4"
    text = run(f"{line} --curve daily --autoscale --commit 3y --router round-robin").text
    assert "a fixed fleet costs the same" in text


def test_one_figure_is_no_api_price():
    with pytest.raises(InferplanError, match="not 1 figure"):
        api_prices((0.2,), "llama-3.1-8b")


def test_the_replay_of_a_commitment_gives_its_bill_on_demand(tmp_path):
    (path := tmp_path / "load.csv").write_text("minute,rps\n0,1\n10,1\n20,1.5\n30,2.2\n40,3\n50,1\n60,1\n70,1\n")
    terms = {"autoscale": True, "cold_start_s": 30, "router": "round-robin", "discount": 0.1, "commit": "3y"}
    (option,) = quick(Workload(6000, 2).with_curve(path), **terms).options
    replay = run("", *shlex.split(option.replay_command)[1:], "--json").json
    assert 730 * replay["usd_per_hour"] == pytest.approx(option.commitment.on_demand_usd_per_month, rel=0.05)
    for command in (option.replay_command, option.simulate_command):
        assert re.search(r"--usd-per-hour \d+\.\d{1,8} ", command)


@pytest.mark.parametrize(
    "arguments", [{"commit": "2y"}, {"spot": True}, {"purchase_usd": 900}, {"workload": Workload(9, 9, requests=9)}]
)
def test_a_commitment_that_cannot_apply_is_refused(arguments):
    with pytest.raises(InferplanError, match="commit"):
        quick(**{"commit": "1y", **arguments})
