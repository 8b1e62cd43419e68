"""The fifth shift: guessing helps a quiet kitchen and hurts a packed one."""

import re
from dataclasses import replace

import pytest

from inferplan import InferplanError
from inferplan.kitchen import SHIFTS, Change, debrief, play, service
from inferplan.kitchen.rush import Dish, Rush
from inferplan.kitchen.stove import light

SHIFT = SHIFTS["5"]


def played(guesses, *changes, shift=SHIFT):
    timed = [Change(at_s, shift.settings(guesses=each)) for at_s, each in changes]
    return play(shift, shift.settings(guesses=guesses), timed)


@pytest.mark.parametrize("slowing", [0.92, 1, 1.05])
def test_no_one_setting_passes_but_stopping_for_the_party_does(slowing, monkeypatch):
    def refitted(*arguments, **options):
        stove = light(*arguments, **options)
        return replace(stove, cost=stove.cost.slowed(slowing), plain_cost=stove.plain_cost.slowed(slowing))

    monkeypatch.setattr(service, "light", refitted)
    assert not any(played(guesses).passed for guesses in SHIFT.controls["guesses"])
    for off_s, on_s in (17, 39), (21, 40), (23, 43):
        assert played(3, (off_s, 0), (on_s, 3)).passed
    assert not played(0, (21, 3), (40, 0)).passed


def test_the_advice_names_who_was_lost_and_why():
    unaided, always = debrief(played(0)).advice, debrief(played(3)).advice
    regulars = sum(order.output_tokens > 50 for order in SHIFT.orders)
    assert f"You lost {regulars} regulars. For" in unaided and "one token at a time" in unaided
    assert "of the party" in always and "guesses took more time than they saved" in always
    assert "Your changes sent 16 orders back to the line" in debrief(played(3, (32, 0))).advice


@pytest.mark.parametrize("burners", [1, 4, 16])
def test_the_chart_gives_the_speed_up_of_a_kitchen_kept_that_full(burners):
    endless = Rush((Dish(1, 40),), peak_rate=None)
    full = replace(SHIFT, rush=endless, within_s=None, patience_s=None, opening=replace(SHIFT.opening, burners=burners))
    with_it, without = (played(guesses, shift=full) for guesses in (3, 0))
    charted = debrief(played(3)).gains.speed_ups[burners - 1]
    assert without.usd_per_m / with_it.usd_per_m == pytest.approx(charted, rel=0.1)
    assert (charted > 1) == (burners < 16)


def test_the_gauges_add_up_to_the_tokens_that_were_cooked():
    run = played(3)
    assert sum(frame.tok_s for frame in run.frames) / 10 == pytest.approx(0.25e6 / 60 / run.usd_per_m, rel=0.03)
    quiet, packed = run.frames[100], run.frames[320]
    assert "Guessing helps" in quiet.status and "Guessing hurts" in packed.status
    assert quiet.step_parts_ms[3] < quiet.step_parts_ms[0] < packed.step_parts_ms[3]
    speed_ups = [float(re.search(r"([\d.]+) times", finding)[1]) for finding in debrief(run).findings]
    assert speed_ups[0] > 1.5 and speed_ups[1] < 0.85


def test_an_order_is_served_only_in_time():
    run = played(5, (25, 0), (44, 3))
    kinds = set()
    for order, fate in run.fates.items():
        taken_s = fate.tick / 10 - SHIFT.orders[order].arrival_s
        assert {"served": taken_s < 8.1, "too-slow": taken_s > 8, "walked-out": taken_s > 7.9}.get(fate.kind, True)
        kinds.add(fate.kind)
    assert {"served", "too-slow"} <= kinds


def test_the_bus_is_announced_before_its_first_order():
    frames = played(0).frames
    first_s = min(order.arrival_s for order in SHIFT.orders if order.output_tokens < 50)
    news = [frames[round(10 * (first_s + later_s))].news for later_s in (-10, -3, 1, 25)]
    assert news == ["", "The bus is 3 s away", "The bus is here", ""]


@pytest.mark.parametrize(("key", "guesses"), [("5", 4), ("5", -3), ("1", 3)])
def test_other_guesses_are_refused(key, guesses):
    with pytest.raises(InferplanError) as caught:
        SHIFTS[key].settings(guesses=guesses)
    assert caught.value.argument == "guesses"
