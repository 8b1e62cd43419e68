"""What the Kitchen says of a run: its causes are borne out by lifting them, and its advice by following it."""

import random
import re
from dataclasses import replace

import pytest

from inferplan import Deployment
from inferplan.kitchen import SHIFTS, Change, debrief, free_play, play, service
from inferplan.kitchen.stove import light

RUSH = {"rate": 5, "input_tokens": 500, "output_tokens": 200}
ENGINES = ("vllm", "sglang", "trtllm", "llama.cpp")


def free(hardware, rush=RUSH, **options):
    return free_play(Deployment("llama-3.1-8b", hardware, **options), **rush)


def played(shift, *changes, **opening):
    return play(shift, shift.settings(**opening), [Change(at_s, shift.settings(**each)) for at_s, each in changes])


def at_random(shift, draw):
    def chosen():
        return {name: draw.choice(choices) for name, choices in shift.controls.items()}

    times = sorted(draw.uniform(1, 59) for _ in range(draw.choice((0, 1, 3))))
    return played(shift, *((at_s, chosen()) for at_s in times), **chosen())


def check_by_following(run, rush=None):
    """Fills in each retry's fields as a player would, and holds the result against the sentence."""
    told = debrief(run)
    promises = re.findall(r"(\d+) of (\d+) served[^,]*, (which passes|still short)", told.advice or "")
    assert len(promises) == len(told.retries)
    assert run.passed or promises[-1][2] == "which passes"
    for retry, (served, orders, verdict) in zip(told.retries, promises, strict=True):
        shift, fields = run.shift, dict(retry.fields)
        if rush:
            shift = free_play(shift.real, **{name: fields.pop(name, value) for name, value in rush.items()})
        changes = ((change["at_s"], {"guesses": change["guesses"]}) for change in retry.changes)
        again = played(shift, *changes, **fields)
        assert (again.frames[-1].served, len(again.fates)) == (int(served), int(orders))
        assert again.passed == (verdict == "which passes")
        if run.passed:
            assert again.passed and again.usd_per_m < run.usd_per_m
        else:
            assert again.passed or again.served_share > run.served_share


@pytest.mark.parametrize("key", SHIFTS)
def test_following_any_advice_helps(key):
    draw = random.Random(key)
    check_by_following(played(SHIFTS[key]))
    for _ in range(6):
        check_by_following(at_random(SHIFTS[key], draw))


@pytest.mark.parametrize(
    ("hardware", "engine", "rush"),
    [
        *(("rtx-4090", engine, RUSH | {"input_tokens": 3000}) for engine in ENGINES),
        ("m4-pro-24gb", "llama.cpp", RUSH),
        ("m4-pro-24gb", "mlx", RUSH),
        ("l4", "vllm", {"rate": 0.2, "input_tokens": 10, "output_tokens": 4000}),
        ("cpu", "llama.cpp", {"rate": 1, "input_tokens": 8000, "output_tokens": 10}),
    ],
)
def test_following_any_advice_helps_in_free_play(hardware, engine, rush):
    shift = free(hardware, rush, engine=engine)
    run = at_random(shift, random.Random(hardware + engine))
    assert not run.passed
    check_by_following(run, rush)


@pytest.mark.parametrize(
    ("key", "chosen", "cause", "remedy"),
    [
        ("1", {}, "every burner was taken", "burners, a replay"),
        ("2", {}, "static batch", "With continuous batching, a"),
        ("3", {}, "memory had no room", "With 8-bit weights, a"),
        ("3", {"cache": "off"}, "redid every context", "the cache on"),
        ("4", {}, "too few of them shared the bill", "burners, a replay"),
        ("4", {"burners": 16}, "too slowly", "burners, a replay"),
    ],
)
def test_the_advice_names_what_went_wrong(key, chosen, cause, remedy):
    advice = debrief(played(SHIFTS[key], **chosen)).advice
    assert cause in advice and remedy in advice


def test_advice_is_about_the_last_settings():
    assert "last settings are right" in debrief(played(SHIFTS["4"], (30, {"burners": 4}), burners=16)).advice
    advice = debrief(played(SHIFTS["2"], (40, {"burners": 2, "batching": "continuous"}))).advice
    assert "every burner was taken" in advice and "batch" not in advice


def test_a_step_counts_under_the_settings_that_it_began_with():
    shift = SHIFTS["3"]
    cached, uncached = debrief(played(shift, (20, {"cache": "off"}), (25, {}))).findings
    pool_tokens = (2.2 * 2**30 - 2 * 1.045e9) / (160 * 1024)
    most = int(re.search(r"Up to (\d+) orders", cached)[1])
    assert 3 <= most <= pool_tokens / min(order.input_tokens for order in shift.orders) < 5
    assert re.search(r"a step took 1\d\d ms", cached) and re.search(r"no cache.*a step took [\d.]+ s", uncached)


def test_no_finding_mixes_two_settings():
    run = played(SHIFTS["2"], (20, {"burners": 2, "batching": "continuous"}), (40, {"batching": "continuous"}))
    static, few, many, _ = debrief(run).findings
    assert "12 burners and static" in static and "12 burners and continuous" in many
    assert "2 burners and continuous batching, up to 2 orders" in few


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("limit", "status", "cause"),
    [
        ("pool", "Memory", "memory had no room"),
        ("max_num_seqs", "Every burner", "every burner"),
        ("max_batched_tokens", "Reading prompts", "token budget"),
    ],
)
def test_the_limit_that_is_named_is_the_one_that_was_tightened(monkeypatch, engine, limit, status, cause):
    shift = free("h100", {"rate": 2, "input_tokens": 2000, "output_tokens": 200}, engine=engine)
    assert played(shift).passed

    def tightened(*arguments, **options):
        stove = light(*arguments, **options)
        pool = replace(stove.limits.pool, size_bytes=stove.limits.pool.sequence_bytes(3400))
        # SGLang decodes nothing while prompts wait, so a larger budget fills its burners first.
        tight = {"pool": pool, "max_num_seqs": 1, "max_batched_tokens": 4 if engine == "sglang" else 16}[limit]
        return replace(stove, limits=replace(stove.limits, chunked_prefill=True, **{limit: tight}))

    monkeypatch.setattr(service, "light", tightened)
    run = played(shift)
    impatient = [frame.status for frame in run.frames if any(ticket.patience < 0.5 for ticket in frame.line)]
    assert sum(each.startswith(status) for each in impatient) > 0.8 * len(impatient) > 100
    assert cause in debrief(run).advice


@pytest.mark.parametrize(("hardware", "input_tokens"), [("m4-pro-24gb", 500), ("cpu", 8000), ("l4", 8000)])
def test_the_status_names_a_holdup_whenever_diners_grow_impatient(hardware, input_tokens):
    run = played(free(hardware, RUSH | {"input_tokens": input_tokens}))
    impatient = [frame for frame in run.frames if any(ticket.patience < 0.75 for ticket in frame.line)]
    assert len(impatient) > 300
    assert all(frame.holdup and not frame.status.startswith("Nothing") for frame in impatient)
    assert all(sample.holdup for sample in run.samples if sample.waiting and sample.step_ms > 1000)
