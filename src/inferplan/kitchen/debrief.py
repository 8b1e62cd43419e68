"""What a run teaches, in the figures of that run."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean, median

from inferplan.kitchen import guessing, holdups, record
from inferplan.kitchen.advice import Retry, advise, by_burners
from inferplan.kitchen.record import Stretch
from inferplan.kitchen.service import PlayedShift
from inferplan.kitchen.shifts import Shift
from inferplan.kitchen.stove import Settings
from inferplan.kitchen.wording import listed, phrases
from inferplan.records import Record
from inferplan.units import duration, figure, plural, usd

_LEAST_SAMPLES = 10  # a setting that cooked for less was only passed on the way to another
_MOST_STRETCHES = 3
_LOSSES = {record.WALKED_OUT: "walked out", record.TOO_SLOW: "too slow", record.UNFINISHED: "unfinished at closing"}


@dataclass(frozen=True)
class Tradeoff(Record):
    """A whole shift with one number of burners."""

    burners: int
    diner_tok_s: float
    usd_per_m: float
    passed: bool


@dataclass(frozen=True)
class Debrief(Record):
    passed: bool
    headline: str
    findings: tuple[str, ...]
    lesson: str
    advice: str | None
    retries: tuple[Retry, ...]  # the advice, as settings
    tradeoffs: tuple[Tradeoff, ...]  # where cost is the goal
    gains: guessing.Gains | None  # where guessing is the lesson


def debrief(run: PlayedShift) -> Debrief:
    findings, lesson = _LESSONS[run.shift.key]
    advice = advise(run)
    return Debrief(
        passed=run.passed,
        headline=_headline(run),
        findings=tuple(findings(run)),
        lesson=lesson,
        advice=advice.text,
        retries=advice.retries,
        tradeoffs=tradeoffs(run.shift) if run.shift.priced else (),
        gains=guessing.gains(run) if run.shift.rush.party else None,
    )


def tradeoffs(shift: Shift) -> tuple[Tradeoff, ...]:
    return tuple(
        Tradeoff(run.settings.burners, _speed(run), run.usd_per_m or 0, run.passed) for run in by_burners(shift)
    )


def _headline(run: PlayedShift) -> str:
    # Rounded down, so that a near miss never reads as the pass mark.
    served, orders = run.count(record.SERVED), len(run.fates)
    text = f"You served {served:,} of {plural(orders, 'order')} ({100 * served // max(1, orders)}%)"
    if run.shift.priced and run.usd_per_m is not None:
        text += f" at {usd(run.usd_per_m)} per million tokens"
    losses = ", ".join(f"{run.count(kind):,} {words}" for kind, words in _LOSSES.items() if run.count(kind))
    return f"{text}; {losses}." if losses else f"{text}."


def _speed(run: PlayedShift) -> float:
    return median([fate.tok_s for fate in run.fates.values() if fate.tok_s] or [0.0])


def _stretches(run: PlayedShift) -> dict[Settings, Stretch]:
    """The run, split by its settings: those that cooked for longest, in the order that they were first used."""
    groups = defaultdict(list)
    for sample in run.samples[:-1]:
        groups[sample.settings].append(sample)
    stretches = {settings: Stretch(samples) for settings, samples in groups.items()}
    longest = sorted(stretches.values(), key=lambda stretch: -len(stretch.busy))[:_MOST_STRETCHES]
    return {key: each for key, each in stretches.items() if each in longest and len(each.busy) >= _LEAST_SAMPLES}


def _opening(run: PlayedShift, stretch: Stretch, *always: str) -> str:
    """Names the settings that tell this stretch from the others."""
    values = stretch.samples[0].settings.to_dict()
    varied = {name for stove in run.stoves for name, value in stove.settings.to_dict().items() if value != values[name]}
    named = {name: value for name, value in values.items() if name in (*always, *varied)}
    return f"In {stretch.seconds:.0f} s with {listed(phrases(named))}"


def _pace(stretch: Stretch) -> str:
    tokens = round(stretch.per_step("tokens"), 1)
    made = "1 token" if tokens == 1 else f"{tokens:g} tokens"
    return f"a step took {duration(stretch.per_step('step_ms'))} and made {made}, or {figure(stretch.tok_s)} a second"


def _sharing(run: PlayedShift) -> Iterator[str]:
    for stretch in _stretches(run).values():
        yield f"{_opening(run, stretch, 'burners')}, {_pace(stretch)}."
    weights_ms = Stretch(run.samples).per_step("weights_ms")
    yield (
        f"Each step spent {duration(weights_ms)} on reading the {figure(run.stoves[0].space.weights_gib)} GiB of "
        "weights, however many orders were cooking."
    )


def _idleness(run: PlayedShift) -> Iterator[str]:
    for stretch in _stretches(run).values():
        opening = _opening(run, stretch, "batching")
        if held := [sample for sample in stretch.samples if sample.holdup == holdups.BATCH]:
            idle = fmean(sample.settings.burners - sample.cooking for sample in held)
            yield (
                f"{opening}, burners stood idle with diners in the line for {stretch.held_s(holdups.BATCH):.0f} s: "
                f"{idle:.1f} of them on average. You made {figure(stretch.tok_s)} tokens a second."
            )
        else:
            yield (
                f"{opening}, up to {plural(max(sample.cooking for sample in stretch.busy), 'order')} cooked at once, "
                f"and you made {figure(stretch.tok_s)} tokens a second."
            )
    lengths = [order.output_tokens for order in run.shift.orders]
    yield f"The shortest order took {min(lengths)} steps and the longest {max(lengths)}."


def _room(run: PlayedShift) -> Iterator[str]:
    spaces = {stove.settings: stove.space for stove in run.stoves}
    for settings, stretch in _stretches(run).items():
        opening, space = _opening(run, stretch, "cache", "bits"), spaces[settings]
        if settings.cache == "off":
            yield f"{opening}, {_pace(stretch)}: it read every recipe again each time."
        else:
            most = plural(max(sample.cooking for sample in stretch.busy), "order")
            yield (
                f"{opening}, the weights took {figure(space.weights_gib)} GiB and left {figure(space.pool_gib)} GiB "
                f"for the cache. Up to {most} cooked at once, and {_pace(stretch)}."
            )


def _bill(run: PlayedShift) -> Iterator[str]:
    for stretch in _stretches(run).values():
        cooking = fmean(sample.cooking for sample in stretch.busy)
        yield f"{_opening(run, stretch, 'burners')}, {cooking:.1f} orders cooked on average, and {_pace(stretch)}."
    if speed := _speed(run):
        yield f"Over the whole shift, the median diner got {figure(speed)} tokens a second."
    if (hourly_usd := run.shift.deployment.hourly_usd) and run.usd_per_m:
        yield f"At {usd(hourly_usd)} an hour for the whole shift, a million tokens cost {usd(run.usd_per_m)}."


_LESSONS: dict[str, tuple[Callable[[PlayedShift], Iterator[str]], str]] = {
    "1": (
        _sharing,
        "A step reads all of the model's weights from memory, and that takes far longer than the arithmetic. A batch "
        "shares that one read, so more orders at once are nearly free. Engines call the burners max_num_seqs.",
    ),
    "2": (
        _idleness,
        "A static batch lasts as long as its longest order, whatever its size. Continuous batching refills a burner "
        "at the step after it comes free, which is why today's engines all work that way.",
    ),
    "3": (
        _room,
        "The KV cache buys speed with memory: without it, each step redoes the whole context. So the memory that the "
        "weights leave caps the batch. 8-bit weights make room, and are quicker to read, at a small risk to quality.",
    ),
    "4": (
        _bill,
        "Orders share the weights, but each brings its own cache and prompt. So a larger batch is cheaper for each "
        "token and slower for each diner: a speed target is a price. The Price page draws this curve for real GPUs.",
    ),
    "5": (
        guessing.findings,
        "This is speculative decoding. In a quiet kitchen a step mostly waits for the weights, so checking guesses is "
        "nearly free. In a packed one the arithmetic is all in use, and each wrong guess wastes some. The answers are "
        "the same either way. The Price page shows where it stops paying on real GPUs.",
    ),
    "free": (
        _bill,
        "This was one minute, with diners who give up. For steady service, and how far to trust a prediction, use the "
        "Simulate and Plan pages.",
    ),
}
