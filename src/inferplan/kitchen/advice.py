"""What to try next. Nothing is advised until a replay of the whole shift has shown that it helps."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from inferplan.errors import InferplanError
from inferplan.kitchen import guessing, record
from inferplan.kitchen.holdups import HOLDUPS, REDOING
from inferplan.kitchen.record import Stretch
from inferplan.kitchen.service import PlayedShift, play
from inferplan.kitchen.shifts import LEAST_RATE, Shift
from inferplan.kitchen.stove import Settings
from inferplan.kitchen.wording import listed, phrases
from inferplan.records import Record
from inferplan.units import plural, usd

_NEAR_BEST = 1.05
_USUAL = {"cache": "on", "batching": "continuous"}  # worth having even where a rush is too heavy to show it


@dataclass(frozen=True)
class Retry(Record):
    """A way to play the shift again, from the start."""

    label: str
    fields: Mapping[str, float | str]  # every control, and in free play what changes of the rush
    changes: tuple[Mapping[str, float], ...] = ()  # to make on the way, each with its `at_s`


class Advice(NamedTuple):
    text: str | None = None
    retries: tuple[Retry, ...] = ()


def advise(run: PlayedShift) -> Advice:
    """It is about the player's last settings, so where they changed on the way it judges a replay with those alone."""
    if run.passed:
        return _cheaper(run) if run.shift.priced else Advice()
    if run.shift.rush.party:
        return _better_timed(run)
    last = run if len(run.stoves) == 1 else play(run.shift, run.settings)
    if last.passed:
        text = f"Your last settings are right, but came too late. From the start, they give {_outcome(last)}."
        return Advice(text, (Retry("Try them from the start", _fields(last, run)),))
    if run.shift.priced:
        cause, betters = _price_cause(last), [_cheapest(run.shift)]
    else:
        cause, betters = _line_cause(last), _betters(last, run.served_share)
    opening = "" if last is run else "With your last settings for the whole shift, "
    sentences = [opening + cause if opening else cause[0].upper() + cause[1:]]
    if not run.shift.priced and not (betters and betters[0].shift is run.shift):
        sentences.append("No setting that was tried does better in this rush.")
    sentences += [f"With {_changes(better, last)}, a replay gives {_outcome(better)}." for better in betters]
    labels = ("Try those settings" if better.shift is run.shift else "Try the lighter rush" for better in betters)
    retries = map(Retry, labels, (_fields(better, last) for better in betters))
    return Advice(" ".join(sentences), tuple(retries))


@cache
def by_burners(shift: Shift) -> tuple[PlayedShift, ...]:
    """A whole shift with each number of burners."""
    return tuple(play(shift, shift.settings(burners=burners)) for burners in shift.controls["burners"])


def _cheapest(shift: Shift) -> PlayedShift:
    return min(by_burners(shift), key=lambda run: (not run.passed, run.usd_per_m))


def _cheaper(run: PlayedShift) -> Advice:
    best = _cheapest(run.shift)
    if (run.usd_per_m or 0) <= (best.usd_per_m or 0) * _NEAR_BEST:
        return Advice("That is about as cheap as this kitchen can cook at that speed.")
    burners = plural(best.settings.burners, "burner")
    text = f"It can be done for less. With {burners} from the start, a replay gives {_outcome(best)}."
    return Advice(text, (Retry(f"Try {burners}", _fields(best, run)),))


def _better_timed(run: PlayedShift) -> Advice:
    best, changes = guessing.well_timed(run.shift)
    off, on = changes
    text = (
        f"{guessing.causes(run)} With {on.settings.guesses} guesses, stopped as the bus comes and started again "
        f"{on.at_s - off.at_s:g} s later for the regulars, a replay gives {_outcome(best)}."
    )
    timed = tuple({"at_s": at_s, "guesses": settings.guesses} for at_s, settings in changes)
    return Advice(text, (Retry("Watch that replay", {"guesses": on.settings.guesses}, timed),))


def _price_cause(run: PlayedShift) -> str:
    if run.served_enough:
        return "the diners were happy, but too few of them shared the bill."
    return "too many diners got their tokens too slowly."


def _line_cause(run: PlayedShift) -> str:
    if (holdup := _holdup(run)) is None:
        return "the orders took too long to cook."
    also = f", while {HOLDUPS[REDOING].cause}" if run.settings.cache == "off" and holdup != REDOING else ""
    return (
        f"the line was held up for {Stretch(run.samples).held_s(holdup):.0f} s because {HOLDUPS[holdup].cause}{also}."
    )


def _holdup(run: PlayedShift) -> str | None:
    """What held the line for longest. None if more orders were lost to closing time than to the line."""
    if run.count(record.UNFINISHED) > run.count(record.WALKED_OUT):
        return None
    return max(HOLDUPS, key=Stretch(run.samples).held_s)


def _betters(run: PlayedShift, share_to_beat: float) -> list[PlayedShift]:
    """Better settings and, if those do not pass in free play, a rush in which they do."""
    best = run
    while not best.passed and (better := _one_step_better(best)):
        best = better
    betters = [best] if best is not run and best.served_share > share_to_beat else []
    lighter = best
    while run.shift.real and not lighter.passed and (shift := _lighter(lighter)):
        lighter = play(shift, best.settings)
    return [*betters, lighter] if lighter is not best and lighter.passed else betters


def _one_step_better(run: PlayedShift) -> PlayedShift | None:
    holdup = _holdup(run)
    first = "cache" if run.settings.cache == "off" else HOLDUPS[holdup].control if holdup else "bits"
    for name, value in sorted(_moves(run.shift, run.settings), key=lambda move: move[0] != first):
        with suppress(InferplanError):  # this machine may not run them
            tried = play(run.shift, replace(run.settings, **{name: value}))  # type: ignore[arg-type]
            gain = tried.served_share - run.served_share
            if gain > 0 or (gain == 0 and name in _USUAL):
                return tried
    return None


def _moves(shift: Shift, settings: Settings) -> Iterator[tuple[str, int | str]]:
    """The changes of one control that could help, the likeliest first."""
    most_burners = int(shift.controls["burners"][-1])
    moves: list[tuple[str, int | str]] = [
        *_USUAL.items(),
        *(("bits", bits) for bits in (8, 4) if bits < settings.bits and bits in shift.controls.get("bits", ())),
        *(("burners", min(times * settings.burners, most_burners)) for times in (2, 4, most_burners)),
        ("burners", max(1, settings.burners // 2)),
    ]
    return (
        move for move in dict.fromkeys(moves) if move[0] in shift.controls and getattr(settings, move[0]) != move[1]
    )


def _lighter(run: PlayedShift) -> Shift | None:
    """Half the orders where the line lost them, and otherwise half of whichever length takes more of the time."""
    rush, whole = run.shift.rush, Stretch(run.samples)
    if _holdup(run) and rush.peak_rate and rush.peak_rate > LEAST_RATE:
        return replace(run.shift, rush=replace(rush, peak_rate=max(LEAST_RATE, round(rush.peak_rate / 2, 1))))
    (dish,) = rush.menu
    reads_most = whole.per_step("step_ms") > 2 * (whole.per_step("weights_ms") + whole.per_step("cache_ms"))
    if dish.input_tokens > 1 and (reads_most or dish.output_tokens == 1):
        dish = dish._replace(input_tokens=dish.input_tokens // 2)
    elif dish.output_tokens > 1:
        dish = dish._replace(output_tokens=dish.output_tokens // 2)
    else:
        return None
    return replace(run.shift, rush=replace(rush, menu=(dish,)))


def _differences(run: PlayedShift, before: PlayedShift) -> dict[str, float | str]:
    now, then = ({**each.settings.to_dict(), **each.shift.setup} for each in (run, before))
    return {name: value for name, value in now.items() if value != then[name]}


def _changes(run: PlayedShift, before: PlayedShift) -> str:
    return listed(phrases(_differences(run, before)))


def _fields(run: PlayedShift, before: PlayedShift) -> dict[str, float | str]:
    return {name: getattr(run.settings, name) for name in run.shift.controls} | _differences(run, before)


def _outcome(run: PlayedShift) -> str:
    price = f" at {usd(run.usd_per_m)} per million tokens" if run.shift.priced and run.usd_per_m else ""
    verdict = "which passes" if run.passed else "still short of a pass"
    return f"{run.count(record.SERVED):,} of {len(run.fates):,} served{price}, {verdict}"
