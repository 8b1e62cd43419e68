"""Whether speculative decoding pays."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from inferplan import units
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.physics import Started, set_up
from inferplan.physics.steady_state import MeanRequest, SteadyState

PAYS, MAY_NOT_PAY, DOES_NOT_PAY = "pays", "may not pay", "does not pay"
GAIN = "speed_up"  # a kind of note

_CLOSE = 0.15  # predicted speed-ups are often this far off
_DEPTHS = range(1, 6)  # those that a plan tries
_WORTH_CHANGING = 1.05


@dataclass(frozen=True)
class SameLoad:
    """The load of a run, by formula, on its replica with other speculation or none. Slower answers stay longer in the
    batch, so the batches differ. Where the replica is full, waiting counts: a smaller batch alone would flatter it."""

    started: Started
    request: MeanRequest
    mean_batch: float  # while busy
    busy_share: float
    users: float | None  # of one replica; None at a rate
    think_s: float
    overloaded: bool

    def speed_up(self) -> float:
        plain = self._state(self._set_up(self.started.deployment.without_speculation()))
        return self._time_s(plain) / self._time_s(self._own)

    def time_s(self, deployment: Deployment) -> float | None:
        """To compare with another's. None for a depth that would not start, or that would fill the replica."""
        if deployment == self.started.deployment:
            return self._time_s(self._own)
        state = self._state(other := self._set_up(deployment))
        fills = not self._is_full and self._batch_of(state) >= state.most_running
        return None if deployment.speculation and (other.problem or fills) else self._time_s(state)

    @cached_property
    def _own(self) -> SteadyState:
        return self._state(self.started)

    @cached_property
    def _is_full(self) -> bool:
        own = self._own
        batch = own.running_for(self.users, self.think_s) if self.users else self.mean_batch
        return self.overloaded or (batch >= own.most_running and (self.users or math.inf) > batch)

    def _time_s(self, state: SteadyState) -> float:
        if not self._is_full:
            return state.tpot_s(self._batch_of(state))
        if self.users is None:
            return 1 / state.full_rate
        running = state.running_for(self.users, self.think_s)
        rate = state.rate(running)
        return max(running / rate, self.users / rate - self.think_s)

    def _batch_of(self, state: SteadyState) -> int:
        batch = max(1, round(self.mean_batch))
        if state is self._own or (self.users and not self.think_s):
            return batch
        rate = self._own.rate(batch) * self.busy_share
        if self.users is None:
            return max(1, round(state.running_at(rate)))
        return state.running_for(batch * self.busy_share + rate * self.think_s, self.think_s)

    def _set_up(self, deployment: Deployment) -> Started:
        tokens = self.started.limits.max_model_len
        return set_up(deployment, longest_input=tokens, longest_tokens=tokens)

    def _state(self, started: Started) -> SteadyState:
        return SteadyState(started.spec(), self.request)


def gain_note(deployment: Deployment, time_of: Callable[[Deployment], float | None]) -> Iterator[Note]:
    """The speed-up where it pays, since `doubts` gives it otherwise, and any depth that is clearly faster."""
    if not deployment.speculation:
        return
    own, plain = time_of(deployment), time_of(deployment.without_speculation())
    if own is None or plain is None:
        return
    sentences = []
    if pays(plain / own):
        sentences.append(f"Speculation pays: tokens come about {plain / own:.1f} times as fast as without it.")
    others = {depth: time for depth, each in _other_depths(deployment) if (time := time_of(each))}
    if others and (best := min(others.values())) < min(own / _WORTH_CHANGING, plain):
        better = setting("speculative_tokens", min(others, key=others.__getitem__))
        sentences.append(f"With {better}, tokens would come about {own / best - 1:.0%} faster.")
    if sentences:
        yield Note(GAIN, " ".join(sentences))


def _other_depths(deployment: Deployment) -> Iterator[tuple[int, Deployment]]:
    """None where the acceptance length was given, since that holds at one depth."""
    if "acceptance_length" not in deployment.stated:
        for depth in _DEPTHS:
            with suppress(InferplanError):
                yield depth, deployment.replace(speculative_tokens=depth)


def pays(speed_up: float) -> bool:
    return speed_up > 1 + _CLOSE


def verdict_of(speed_up: float) -> str:
    return PAYS if pays(speed_up) else MAY_NOT_PAY if speed_up >= 1 - _CLOSE else DOES_NOT_PAY


def doubts(speed_up: float, where: str) -> Iterator[Note]:
    if pays(speed_up):
        return
    verdict = verdict_of(speed_up)
    yield Note(
        "break_even",
        f"Speculative decoding {verdict} {where}: tokens come {units.figure(speed_up)} times as fast as without it. "
        f"Measure both, or change {setting('speculative_tokens')}.",
    )
