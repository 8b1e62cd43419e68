"""The shift in which guessing helps the regulars and hurts the bus party."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from statistics import fmean

from inferplan.kitchen import record
from inferplan.kitchen.record import TICKS_PER_S, Stretch
from inferplan.kitchen.rush import CLEARING_S, Party
from inferplan.kitchen.service import Change, PlayedShift, play
from inferplan.kitchen.shifts import Shift
from inferplan.kitchen.stove import light
from inferplan.kitchen.wording import listed
from inferplan.records import Record
from inferplan.units import duration, plural

_NOTICED_S = 2  # anything shorter was only passed on the way
_CROWDS = {"Quiet": range(1, 5), "Packed": range(12, 17)}  # by the orders that are cooking


@dataclass(frozen=True)
class Gains(Record):
    """How many times as fast so many guesses make one order, two at once, and so on."""

    guesses: int
    speed_ups: tuple[float, ...]


def gains(run: PlayedShift) -> Gains:
    """For the guesses that the player used for longest, or else the best."""
    shift = run.shift
    used = [sample.settings for sample in run.samples if sample.settings.guesses]
    settings = max(dict.fromkeys(used), key=used.count, default=None) or well_timed(shift)[0].settings
    stove = light(shift.deployment, settings, shift.longest, made_up=True)
    dish = _party(shift).dish
    context = dish.input_tokens + dish.output_tokens // 2
    speed_ups = (stove.gain(orders, orders * context) for orders in range(1, settings.burners + 1))
    return Gains(settings.guesses, tuple(speed_ups))


@cache
def well_timed(shift: Shift) -> tuple[PlayedShift, list[Change]]:
    """The best of the shifts that stop guessing for the party, with its changes."""
    party, tried = _party(shift), []
    for guesses in filter(None, shift.controls["guesses"]):
        guessing = shift.settings(guesses=guesses)
        changes = [Change(party.from_s, replace(guessing, guesses=0)), Change(party.until_s + CLEARING_S, guessing)]
        tried.append((play(shift, guessing, changes), changes))
    return max(tried, key=lambda each: each[0].served_share)


def causes(run: PlayedShift) -> str:
    """Who was lost, and what the player did that costs orders."""
    party, orders = _party(run.shift), run.shift.orders
    lost = [orders[order].arrival_s for order, fate in run.fates.items() if fate.kind != record.SERVED]
    of_party = sum(map(party.shuts_out, lost))
    who = [plural(len(lost) - of_party, "regular")] * (len(lost) > of_party)
    who += [f"{of_party} of the party"] * bool(of_party)
    sentences = [f"You lost {listed(who)}."]
    regular = (each for tick, each in enumerate(run.samples) if not party.holds_kitchen(tick / TICKS_PER_S))
    unaided = Stretch(each for each in regular if each.cooking and not each.settings.guesses)
    if len(lost) > of_party and unaided.seconds >= _NOTICED_S:
        sentences.append(f"For {unaided.seconds:.0f} s, feasts were cooked one token at a time.")
    wasted = Stretch(each for each in run.samples if each.gain < 1)
    if wasted.seconds >= _NOTICED_S:
        sentences.append(f"For {wasted.seconds:.0f} s, guesses took more time than they saved.")
    if sent_back := sum(one.cooking for one, then in pairwise(run.samples) if one.settings != then.settings):
        sentences.append(f"Your changes sent {plural(sent_back, 'order')} back to the line.")
    return " ".join(sentences)


def findings(run: PlayedShift) -> Iterator[str]:
    for name, crowd in _CROWDS.items():
        samples = [each for each in run.samples if each.cooking in crowd]
        for guesses in dict.fromkeys(sample.settings.guesses for sample in samples):
            stretch = Stretch(each for each in samples if each.settings.guesses == guesses)
            if stretch.seconds >= _NOTICED_S:
                yield f"{name}, with {guesses or 'no'} guesses: {_pace(stretch, guesses)}."


def _pace(stretch: Stretch, guesses: int) -> str:
    step = f"a step took {duration(stretch.per_step('step_ms'))}"
    if not guesses:
        return f"{step} and gave each order 1 token"
    tokens, gain = stretch.per_step("tokens_each"), fmean(sample.gain for sample in stretch.samples)
    return f"{step} and gave each order {tokens:.1f} tokens, {gain:.2f} times as fast as with none"


def _party(shift: Shift) -> Party:
    assert shift.rush.party is not None
    return shift.rush.party
