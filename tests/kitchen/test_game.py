"""The Kitchen's rules. What a shift teaches must hold with every step a fifth faster or slower, as after a refit."""

import json
import random
from dataclasses import replace
from itertools import product

import pytest

from inferplan import Deployment, InferplanError, estimate
from inferplan.kitchen import SHIFTS, Change, Settings, debrief, free_play, play, service
from inferplan.kitchen.debrief import tradeoffs
from inferplan.kitchen.stove import light
from inferplan.units import PS_PER_MS

LESSONS = {"1": {"burners": 12}, "2": {"batching": "continuous"}, "3": {"bits": 8}, "4": {"burners": 5}}


def played(key, at_s=0, **chosen):
    shift = SHIFTS[key]
    return play(shift, shift.opening, [Change(at_s, shift.settings(**chosen))])


def real(model="llama-3.1-8b", hardware="h100", rate=2, input_tokens=500, output_tokens=100):
    return free_play(Deployment(model, hardware), rate=rate, input_tokens=input_tokens, output_tokens=output_tokens)


def alter_stoves(monkeypatch, alter):
    monkeypatch.setattr(service, "light", lambda *arguments, **options: alter(light(*arguments, **options)))


@pytest.fixture(params=[0.8, 1.0, 1.2])
def refitted(request, monkeypatch):
    alter_stoves(monkeypatch, lambda stove: replace(stove, cost=stove.cost.slowed(request.param)))


@pytest.mark.parametrize("key", LESSONS)
def test_a_shift_fails_as_it_opens_and_passes_with_its_lesson(key, refitted):
    assert not played(key).passed
    assert played(key, **LESSONS[key]).passed
    assert played(key, at_s=8, **LESSONS[key]).passed


@pytest.mark.parametrize("key", ["1", "2", "3"])
def test_a_lesson_can_come_too_late(key):
    run = played(key, at_s=35, **LESSONS[key])
    assert not run.passed
    assert "too late" in debrief(run).advice


def test_no_static_batch_size_passes_shift_2(refitted):
    shift = SHIFTS["2"]
    for burners in (*shift.controls["burners"], 32, len(shift.orders)):
        assert play(shift, Settings(burners, "static")).served_share < 0.75, burners


def test_turning_the_cache_off_is_no_way_out_of_shift_3():
    for burners, bits in product((1, 2, 3, 4, 8, 16), (16, 8)):
        assert played("3", burners=burners, bits=bits, cache="off").served_share < 0.3


def test_no_number_of_burners_passes_shift_3_in_16_bits():
    assert max(played("3", burners=burners).served_share for burners in (1, 2, 3, 4, 8, 16)) < 0.6


def test_8_bit_weights_pass_shift_3_by_their_room_and_not_by_their_speed(monkeypatch):
    shift = SHIFTS["3"]
    tight = light(shift.deployment, shift.opening, shift.longest, made_up=True).limits.pool
    alter_stoves(monkeypatch, lambda stove: replace(stove, limits=replace(stove.limits, pool=tight)))
    assert played("3", bits=8).served_share < 0.8


def test_shift_4_trades_speed_for_cost():
    curve = tradeoffs(SHIFTS["4"])
    speeds, costs = [point.diner_tok_s for point in curve], [point.usd_per_m for point in curve]
    assert speeds == sorted(speeds, reverse=True) and speeds[0] > 2 * speeds[-1]
    assert costs == sorted(costs, reverse=True) and costs[0] > 4 * costs[-1]
    assert sum(point.passed for point in curve) >= 2


def test_shift_4_is_lost_on_either_side(refitted):
    few, many = played("4", burners=2), played("4", burners=16)
    assert few.served_share == 1 and not few.within_budget
    assert many.within_budget and many.served_share < 0.5


def test_slow_cooking_cannot_hide_behind_closing_time():
    assert played("4", at_s=54, burners=16).count("too-slow") >= 14


def test_the_bill_is_the_minutes_rent_over_the_tokens_made():
    run = played("4", burners=1)
    last = run.frames[-1].pans[0]
    done = [order for order in run.fates if not last or order != last.order]
    tokens = sum(run.shift.orders[order].output_tokens for order in done) + (last.tokens if last else 0)
    assert run.usd_per_m == pytest.approx(0.25 / 60 / tokens * 1e6)


def test_a_step_is_one_read_of_the_weights_for_any_batch():
    weights_bytes = 2 * (20 * (4 * 2048**2 + 3 * 2048 * 5632) + 8192 * 2048)
    read_ms = weights_bytes / 20e9 * 1000
    alone, together = played("1").frames[300], played("1", burners=16).frames[300]
    assert together.cooking >= 5
    assert read_ms < alone.step_ms < together.step_ms < 1.6 * read_ms


def test_without_a_cache_each_step_costs_a_prefill_of_every_context():
    run = played("3", burners=3, cache="off")
    checked = 0
    for frame, sample in zip(run.frames, run.samples, strict=True):
        pans = [pan for pan in frame.pans if pan]
        if pans:
            chunks = [(0, run.shift.orders[pan.order].input_tokens + pan.tokens) for pan in pans]
            assert sample.step_ms == pytest.approx(run.stoves[-1].cost.step_ps(0, 0, chunks) / PS_PER_MS)
            assert frame.kv_gib == 0
            checked += 1
    assert checked > 500


def test_a_diner_leaves_when_the_patience_is_up():
    run = played("1")
    left = {order: fate.tick / 10 for order, fate in run.fates.items() if fate.kind == "walked-out"}
    assert len(left) > 50
    assert all(6 <= at_s - run.shift.orders[order].arrival_s <= 6.1 for order, at_s in left.items())


def test_every_player_gets_the_same_rush_and_a_change_leaves_the_past_alone():
    assert replace(SHIFTS["2"]).orders == SHIFTS["2"].orders
    kept, changed = played("2"), played("2", at_s=20, batching="continuous")
    assert changed.frames[:200] == kept.frames[:200]
    assert changed.frames[210].cooking > kept.frames[210].cooking


@pytest.mark.parametrize("seed", range(12))
def test_any_changes_keep_the_books_straight(seed):
    draw = random.Random(seed)
    shift = [*SHIFTS.values(), real("qwen3-8b", "l4", rate=4, input_tokens=3000)][seed % 6]
    times = sorted(draw.uniform(0, 60) for _ in range(draw.choice((3, 40))))
    chosen = ({name: draw.choice(choices) for name, choices in shift.controls.items()} for _ in times)
    run = play(
        shift, shift.opening, [Change(at_s, shift.settings(**each)) for at_s, each in zip(times, chosen, strict=True)]
    )
    if shift.patience_s:
        assert sorted(run.fates) == list(range(len(shift.orders)))
    cooked = {}
    for frame in run.frames:
        pans = [pan for pan in frame.pans if pan]
        assert len({pan.order for pan in pans}) == frame.cooking
        for pan in pans:
            assert cooked.get(pan.order, 0) <= pan.tokens < shift.orders[pan.order].output_tokens
            cooked[pan.order] = pan.tokens
    json.dumps([run.to_dict(), debrief(run).to_dict()], allow_nan=False)


def test_the_debrief_speaks_of_the_players_own_run():
    run = played("1", at_s=10, burners=9)
    told = debrief(run)
    assert told.passed and told.headline.startswith(f"You served {run.frames[-1].served} of 94 orders")
    assert told.findings[0].startswith("In 10 s with 1 burner, a step took") and "made 1 token," in told.findings[0]
    assert told.findings[1].startswith("In 50 s with 9 burners")
    assert "no cache" in debrief(played("3", at_s=30, cache="off")).findings[1]


def test_free_play_cooks_at_the_speed_that_estimate_gives():
    shift = real(rate=0.1)
    speeds = [fate.tok_s for fate in play(shift, shift.opening).fates.values()]
    expected = estimate(shift.deployment, input_tokens=500, output_tokens=100).decode_tok_s
    assert speeds == pytest.approx([expected] * len(shift.orders), rel=0.02)


@pytest.mark.parametrize(
    ("model", "hardware", "bits"),
    [("gpt-oss-20b", "l4", 4), ("llama-3.3-70b", "4xl40s", 8), ("qwen3.5-9b", "m4-pro", 4), ("qwen3-8b", "mi300x", 16)],
)
def test_free_play_takes_real_models_and_machines(model, hardware, bits):
    shift = real(model, hardware, rate=0.2)
    run = play(shift, shift.settings(bits=bits))
    space = run.stoves[0].space
    assert run.passed
    assert space.weights_gib + space.pool_gib + space.runtime_gib == pytest.approx(space.total_gib)


@pytest.mark.parametrize(
    ("attempt", "argument"),
    [
        (lambda: SHIFTS["1"].settings(burners=17), "burners"),
        (lambda: SHIFTS["1"].settings(batching="static"), "batching"),
        (lambda: SHIFTS["3"].settings(bits=4), "bits"),
        (lambda: played("1", at_s=61), "at_s"),
        (lambda: play(SHIFTS["1"], Settings(1), [Change(9, Settings(2)), Change(8, Settings(3))]), "changes"),
        (lambda: real(rate=21), "rate"),
        (lambda: real(output_tokens="5k"), "output_tokens"),
        (lambda: real("qwen3-8b", input_tokens="32k"), "input_tokens"),
        (lambda: play(real("llama-3.3-70b"), Settings(1)), "bits"),
    ],
)
def test_bad_input_names_its_argument(attempt, argument):
    with pytest.raises(InferplanError) as refusal:
        attempt()
    assert refusal.value.argument == argument
