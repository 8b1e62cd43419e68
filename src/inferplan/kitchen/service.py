"""One shift, played on the live replica."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from math import ceil
from statistics import fmean
from typing import Any, NamedTuple

from inferplan import checks, units
from inferplan.errors import InferplanError
from inferplan.kitchen import record
from inferplan.kitchen.holdups import HOLDUPS, holdup_of
from inferplan.kitchen.record import TICKS_PER_S, Fate, Frame, Pan, Sample, Stretch, Ticket
from inferplan.kitchen.rush import CLEARING_S, SHIFT_S
from inferplan.kitchen.shifts import PASS_SHARE, Shift
from inferplan.kitchen.stove import Settings, Stove, Uncached, light
from inferplan.physics.replica import Caching, ReplicaSpec, StepCost
from inferplan.simulator.core.replica import Replica
from inferplan.simulator.core.sequence import Sequence
from inferplan.units import GIB, PS_PER_MS, PS_PER_S

LAST_TICK = SHIFT_S * TICKS_PER_S
_TICK_PS = PS_PER_S // TICKS_PER_S
_SHOWN_TICKETS = 14
_ENDLESS_LINE = 20  # more than there are burners, so that none ever lacks an order
_STEADY_S = 4
_TIMES = ("step_ms", "weights_ms", "cache_ms", "guess_ms")
_TOKENS_TO_JUDGE = 10  # the speed of an order that closing cuts short


class Change(NamedTuple):
    at_s: float
    settings: Settings


@dataclass(frozen=True)
class PlayedShift:
    shift: Shift
    stoves: list[Stove]
    frames: list[Frame]  # one for each tick, from opening to closing
    samples: list[Sample]
    fates: dict[int, Fate]  # by the order's place in the rush

    @property
    def settings(self) -> Settings:
        """The last that the player chose."""
        return self.stoves[self.frames[-1].stove].settings

    def count(self, kind: str) -> int:
        return sum(fate.kind == kind for fate in self.fates.values())

    @property
    def served_share(self) -> float:
        return self.count(record.SERVED) / max(1, len(self.fates))

    @property
    def usd_per_m(self) -> float | None:
        return self.frames[-1].usd_per_m

    @property
    def within_budget(self) -> bool:
        budget = self.shift.most_usd_per_m
        return budget is None or (self.usd_per_m is not None and self.usd_per_m <= budget)

    @property
    def served_enough(self) -> bool:
        return self.served_share >= PASS_SHARE

    @property
    def passed(self) -> bool:
        return self.served_enough and self.within_budget

    def to_dict(self) -> dict[str, Any]:
        return {
            "ticks_per_s": TICKS_PER_S,
            "orders": [order.output_tokens for order in self.shift.orders],
            "endless": self.shift.rush.peak_rate is None,
            "within_s": self.shift.within_s,
            "least_tok_s": self.shift.least_tok_s,
            "most_usd_per_m": self.shift.most_usd_per_m,
            "stoves": [stove.settings.to_dict() | stove.space.to_dict() for stove in self.stoves],
            "frames": [vars(frame) for frame in self.frames],
            "fates": {order: fate[:2] for order, fate in self.fates.items()},
        }


def play(shift: Shift, opening: Settings, changes: Iterable[Change] = ()) -> PlayedShift:
    """Changes come in order of time, and count from the nearest tick. Of several in one tick, the last counts."""
    due, last_tick = {0: opening}, 0
    for at_s, settings in changes:
        tick = round(checks.real("at_s", at_s, 0, SHIFT_S) * TICKS_PER_S)
        if tick < last_tick:
            raise InferplanError("changes must be in order of time", argument="changes")
        due[tick], last_tick = settings, tick
    stoves = [
        light(shift.deployment, each, shift.longest, made_up=not shift.real) for each in dict.fromkeys(due.values())
    ]
    places = {stove.settings: place for place, stove in enumerate(stoves)}

    service = _Service(shift, stoves[0])
    frames = []
    for tick in range(LAST_TICK + 1):
        service.advance(tick)
        if tick in due:
            service.change(stoves[places[due[tick]]])
        if tick == LAST_TICK:
            service.close()
        frames.append(service.frame(places[service.stove.settings]))
    return PlayedShift(shift, stoves, frames, service.samples, service.fates)


class _Service:
    """The front of house: it brings orders to the replica, sees diners walk out, and notes what happens."""

    def __init__(self, shift: Shift, stove: Stove) -> None:
        self.shift, self.stove = shift, stove
        self._in_force = stove  # a change waits for the step in progress to end
        self.samples: list[Sample] = []
        self.fates: dict[int, Fate] = {}
        self._replica = Replica(ReplicaSpec(stove.limits, self._cost(), Caching("off")))
        self._tick = self._ordered = self._served = 0
        self._waited_ticks: Counter[int] = Counter()
        self._burner_of: dict[int, int] = {}

    def advance(self, tick: int) -> None:
        self._tick = tick
        replica, orders, now_ps = self._replica, self.shift.orders, tick * _TICK_PS
        if self.shift.rush.peak_rate is None:
            replica.advance(now_ps)
            for _ in range(_ENDLESS_LINE - len(replica.waiting())):
                self._take_order(now_ps)
        else:
            while self._ordered < len(orders) and orders[self._ordered].arrival_s * PS_PER_S <= now_ps:
                self._take_order(int(orders[self._ordered].arrival_s * PS_PER_S))
            replica.advance(now_ps)
        for sequence in replica.waiting():
            if self._patience(sequence) <= 0:
                replica.cancel(sequence)
            self._waited_ticks[sequence.index] += 1
        self._note_change()
        for sequence in replica.take_finished():
            if sequence.cancelled or sequence.rejected:
                self._settle(sequence, record.WALKED_OUT)
            else:
                self._judge(sequence, sequence.finish_ps)

    def change(self, stove: Stove) -> None:
        if stove is not self.stove:
            self.stove = stove
            self._replica.reconfigure(stove.limits, self._cost())
            self._note_change()

    def close(self) -> None:
        """An endless line is not the player's fault, but slow cooking cannot hide behind closing time."""
        replica = self._replica
        for sequence in (*replica.running(), *replica.waiting()):
            if self.shift.rush.peak_rate is not None:
                self._settle(sequence, record.UNFINISHED)
            elif replica.emitted(sequence) >= _TOKENS_TO_JUDGE:
                self._judge(sequence, replica.now_ps)

    def frame(self, stove: int) -> Frame:
        running, waiting, snapshot = self._replica.running(), self._replica.waiting(), self._replica.snapshot()
        sample = self._sample(running, waiting, snapshot.step_ps, snapshot.kv_used_bytes)
        self.samples.append(sample)
        # A diner feels the speed of a whole order, so where that is the goal the gauges are steadier.
        recent = Stretch(self.samples[-TICKS_PER_S * (_STEADY_S if self.shift.least_tok_s else 1) :])
        step_ms, weights_ms, cache_ms, guess_ms = map(recent.per_step, _TIMES)
        prompts_ms = step_ms - weights_ms - cache_ms - guess_ms
        hourly_usd = self.shift.deployment.hourly_usd
        usd_per_m = None
        if hourly_usd and snapshot.output_tokens:
            tok_s = snapshot.output_tokens * TICKS_PER_S / self._tick
            usd_per_m = units.usd_per_million(hourly_usd / self.shift.deployment.replicas, tok_s)
        return Frame(
            stove=stove,
            pans=self._pans(running),
            line=[Ticket(each.index, round(max(0, self._patience(each)), 2)) for each in waiting[:_SHOWN_TICKETS]],
            cooking=sample.cooking,
            waiting=sample.waiting,
            served=self._served,
            lost=len(self.fates) - self._served,
            holdup=sample.holdup,
            status=self._status(sample, recent.diner_tok_s, usd_per_m),
            news=self._news(),
            kv_gib=round(sample.kv_gib, 4),
            step_parts_ms=(round(weights_ms, 2), round(cache_ms, 2), round(prompts_ms, 2), round(guess_ms, 2)),
            step_ms=round(step_ms, 2),
            tok_s=round(recent.tok_s * len(recent.busy) / len(recent.samples), 2),
            diner_tok_s=round(recent.diner_tok_s, 2),
            usd_per_m=usd_per_m,
        )

    def _note_change(self) -> None:
        if not self._replica.has_pending():
            self._in_force = self.stove

    def _cost(self) -> StepCost:
        return self.stove.cost if self.stove.settings.cache == "on" else Uncached(self.stove.cost, self._contexts)

    def _contexts(self) -> list[int]:
        return [self._length(sequence) for sequence in self._replica.running() if sequence.ticket]

    def _length(self, sequence: Sequence) -> int:
        return sequence.request.input_tokens + self._replica.emitted(sequence)

    def _take_order(self, now_ps: int) -> None:
        self._replica.enqueue(Sequence(self.shift.orders[self._ordered], now_ps, self._ordered), now_ps)
        self._ordered += 1

    def _patience(self, sequence: Sequence) -> float:
        if (time_left := self._time_left(sequence)) is not None:
            return time_left
        patience_s = self.shift.patience_s
        return 1 if patience_s is None else 1 - self._waited_ticks[sequence.index] / (patience_s * TICKS_PER_S)

    def _judge(self, sequence: Sequence, end_ps: int) -> None:
        later_tokens = self._replica.emitted(sequence) - 1
        tok_s = later_tokens * PS_PER_S / (end_ps - sequence.first_token_ps) if later_tokens else None
        too_slow = tok_s is not None and tok_s < (self.shift.least_tok_s or 0)
        too_slow |= end_ps - sequence.arrival_ps > (self.shift.within_s or SHIFT_S) * PS_PER_S
        self._settle(sequence, record.TOO_SLOW if too_slow else record.SERVED, tok_s)

    def _settle(self, sequence: Sequence, kind: str, tok_s: float | None = None) -> None:
        self.fates[sequence.index] = Fate(kind, self._tick, tok_s)
        self._served += kind == record.SERVED

    def _sample(self, running: list[Sequence], waiting: list[Sequence], step_ps: int, kv_bytes: int) -> Sample:
        settings, cost, plain = self._in_force.settings, self._in_force.cost, self._in_force.plain_cost
        sample = Sample(settings, len(running), len(waiting), self._holdup(waiting, step_ps), kv_bytes / GIB)
        if not running:
            return sample
        weights_ps = plain_ps = decode_ps = min(step_ps, plain.step_ps(1, 1, ()))
        if settings.cache == "on" and (contexts := self._contexts()):
            plain_ps, decode_ps = (
                max(weights_ps, min(step_ps, each.step_ps(len(contexts), sum(contexts), ()))) for each in (plain, cost)
            )
            sample = sample._replace(gain=self._in_force.gain(len(contexts), sum(contexts)))
        yields = [self._yield(each) for each in running if each.ticket or each.computed == each.length]
        return sample._replace(
            tokens=sum(yields),
            tokens_each=fmean(yields or [1]),
            step_ms=step_ps / PS_PER_MS,
            weights_ms=weights_ps / PS_PER_MS,
            cache_ms=(plain_ps - weights_ps) / PS_PER_MS,
            guess_ms=(decode_ps - plain_ps) / PS_PER_MS,
        )

    def _yield(self, sequence: Sequence) -> float:
        """The tokens that a step gives it. The scheduler spreads a request's right guesses evenly over its rounds."""
        if not (sequence.ticket and self._in_force.settings.guesses):
            return 1
        return int(sequence.final_length - sequence.length) / int(sequence.rounds)

    def _holdup(self, waiting: list[Sequence], step_ps: int) -> str | None:
        if not (waiting and self.shift.patience_s):
            return None
        longest_wait_s = max(self._waited_ticks[each.index] for each in waiting) / TICKS_PER_S
        return holdup_of(self._replica.holdup(), self._in_force.settings, max(longest_wait_s, step_ps / PS_PER_S))

    def _status(self, sample: Sample, diner_tok_s: float, usd_per_m: float | None) -> str:
        if self._tick == 0:
            return "Ready to open."
        if self._in_force is not self.stove:
            return "The new settings take effect when this step ends."
        if self.shift.least_tok_s and self.shift.most_usd_per_m and usd_per_m:
            speed = "Too slow" if diner_tok_s < self.shift.least_tok_s else "Fast enough"
            return f"{speed} for the diners; {'over' if usd_per_m > self.shift.most_usd_per_m else 'within'} budget."
        sentences = []
        if sample.settings.cache == "off" and sample.cooking:
            tokens = sum(map(self._length, self._replica.running()))
            sentences.append(f"No cache: each step reads {tokens:,} tokens over again.")
        if sample.gain != 1:
            effect = "helps" if sample.gain > 1 else "hurts"
            sentences.append(f"Guessing {effect}: tokens come {sample.gain:.2f} times as fast.")
        if sample.holdup:
            idle = units.plural(sample.settings.burners - sample.cooking, "burner")
            sentences.append(HOLDUPS[sample.holdup].status.format(idle=idle))
        return " ".join(sentences) or (
            "Nothing holds up the line." if sample.cooking or sample.waiting else "Nothing to cook."
        )

    def _news(self) -> str:
        party, now_s = self.shift.rush.party, self._tick / TICKS_PER_S
        if not (party and party.shuts_out(now_s)):
            return ""
        if now_s < party.from_s:
            return f"The bus is {ceil(party.from_s - now_s)} s away"
        if now_s <= party.until_s:
            return "The bus is here"
        return f"Regulars return in {ceil(party.until_s + CLEARING_S - now_s)} s"

    def _time_left(self, sequence: Sequence) -> float | None:
        if self.shift.within_s is None:
            return None
        taken_s = (self._tick * _TICK_PS - sequence.arrival_ps) / PS_PER_S
        return round(max(0, 1 - taken_s / self.shift.within_s), 2)

    def _pans(self, running: list[Sequence]) -> list[Pan | None]:
        """The scheduler's slots have no numbers. Here an order keeps its burner for as long as that one is lit."""
        burners = max(self.stove.settings.burners, len(running))
        kept = {each.index: at for each in running if (at := self._burner_of.get(each.index, burners)) < burners}
        taken = set(kept.values())
        free = (burner for burner in count() if burner not in taken)
        self._burner_of = {each.index: kept[each.index] if each.index in kept else next(free) for each in running}

        pans: list[Pan | None] = [None] * burners
        for each in running:
            tokens = self._replica.emitted(each)
            held = each.request.input_tokens + tokens if each.ticket else each.held_tokens
            kv_gib = self._in_force.limits.pool.sequence_bytes(held) / GIB
            pans[self._burner_of[each.index]] = Pan(each.index, tokens, round(kv_gib, 4), self._time_left(each))
        return pans
