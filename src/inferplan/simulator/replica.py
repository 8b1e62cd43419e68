"""One engine on a clock. A whole run and a live server drive it the same way: submit, advance, look inside."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import isqrt
from typing import NamedTuple

from inferplan.errors import InferplanError
from inferplan.physics.contract import Chunk, Limits, StepCost
from inferplan.simulator.gaps import TokenGaps
from inferplan.simulator.scheduler import Scheduler
from inferplan.simulator.sequence import Sequence
from inferplan.simulator.tiers import Caching
from inferplan.workloads.request import Request

NEVER = 2**256


class Turn(NamedTuple):
    """One step that computes prompts, or a leap over decode steps that are alike but for their growing context."""

    replica: int
    start_ps: int
    end_ps: int
    steps: int
    decoding: int
    context: int  # in the first step; each later one has `decoding` more
    chunks: tuple[Chunk, ...]
    running: int
    waiting: int  # at its end
    output_tokens: int
    first_bytes: int  # of the pool, used in its first step
    used_bytes: int  # at its end, before the requests that finish let go


@dataclass(frozen=True)
class Snapshot:
    """A replica at the time that it was advanced to. The counts run from its start."""

    running: int
    waiting: int
    kv_used_bytes: int
    kv_share: float
    step_ps: int  # of the step in progress, or else the last
    steps: int
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    completed: int
    rejected: int
    preemptions: int


class Replica:
    """Time is in whole picoseconds and never runs back. At one instant a step ends, then requests arrive, then the
    next step is planned. A leap is planned as if nothing will arrive, and is cut short if something does."""

    def __init__(
        self,
        limits: Limits,
        cost: StepCost,
        caching: Caching | None = None,
        *,
        number: int = 0,
        gaps: TokenGaps | None = None,
        watch: Callable[[Turn], None] | None = None,
    ) -> None:
        self.cost = cost
        self.now_ps = 0
        self.next_event_ps = NEVER  # nobody is admitted, gets a first token or finishes before this

        # Totals over the turns that have ended. Those in _ps are weighted by time.
        self.busy_ps = self.batch_ps = self.used_byte_ps = self.peak_bytes = 0
        self._steps_taken = self._output_tokens = 0

        self._caching = caching or Caching()
        self._scheduler = Scheduler(limits, self._caching, gaps)
        self._number = number
        self._gaps = gaps
        self._watch = watch
        self._after_step: list[Callable[[int], None]] = []

        # The turn in progress: step j of `_steps` takes `_first_ps + _slope_ps * j`. Between turns `_steps` is 0.
        self._start_ps = self._first_ps = self._slope_ps = self._steps = 0
        self._last_step_ps = 0
        self._intake_free_ps = 0

    def submit(self, request: Request, now_ps: int) -> Sequence:
        """Advance to `now_ps`, and take a request. One that can never run comes back with `rejected` set."""
        if request.input_tokens < 1 or request.output_tokens < 1:
            raise InferplanError("a request needs at least one input token and one output token")
        sequence = Sequence(request, max(now_ps, self.now_ps))
        self.enqueue(sequence)
        return sequence

    def enqueue(self, sequence: Sequence) -> None:
        """`submit`, for a sequence that a router has already looked at."""
        scheduler = self._scheduler
        self.advance(sequence.arrival_ps)
        scheduler.enqueue(sequence, self.now_ps)
        if sequence.rejected:
            return
        if self._intake_free_ps < self.now_ps:
            self._intake_free_ps = self.now_ps
        self._intake_free_ps = sequence.ready_ps = self._intake_free_ps + self.cost.intake_ps(sequence.length)
        if self._steps > 1:
            # An earlier head of the queue has bounded the leap already.
            if scheduler.waiting[0] is sequence and scheduler.can_admit():
                self._cut(self._steps_to_admission())
        elif self.next_event_ps == NEVER:
            self._rest(self.now_ps)

    def advance(self, to_ps: int) -> None:
        while self.next_event_ps <= to_ps:
            if self._steps:
                self._end_turn()
            else:
                self._begin_turn()
        if to_ps > self.now_ps:
            self.now_ps = to_ps

    def cancel(self, sequence: Sequence) -> None:
        """A waiting request goes at once, and a running one when the step in progress ends."""
        if sequence.held_tokens:
            self._between_steps(partial(self._scheduler.cancel, sequence))
        else:
            self._scheduler.cancel(sequence, self.now_ps)
            self.end_leap()
            if not self._steps:
                self._rest(self.now_ps)

    def reconfigure(self, limits: Limits, cost: StepCost) -> None:
        """Takes effect when the step in progress ends. What no longer fits is preempted, newest first, and what never
        can is rejected. A pool of another shape, not just another size, starts empty."""
        self.cost = cost
        self._between_steps(partial(self._scheduler.reconfigure, limits))

    def end_leap(self) -> None:
        """Make the step in progress the last of its turn. If that step ends right now, so does the turn."""
        if self._steps > 1:
            self._cut(self._steps_begun())

    def drain(self) -> list[Sequence]:
        """The requests completed, rejected or cancelled since the last call. The replica then forgets them."""
        done = self._scheduler.done
        self._scheduler.done = []
        return done

    def next_step_ps(self) -> int | None:
        """The next time worth advancing to for a new token: the end of the step in progress. None when idle."""
        if self._steps:
            return self._start_ps + self._time_of(self._steps_ended() + 1)
        return None if self.next_event_ps == NEVER else self.next_event_ps

    def emitted(self, sequence: Sequence) -> int:
        """The tokens that a request has got so far."""
        if sequence.ticket:
            return sequence.request.output_tokens - self._scheduler.batch.tokens_left(sequence) + self._steps_ended()
        return sequence.length - sequence.request.input_tokens

    def running(self) -> list[Sequence]:
        """Oldest first."""
        return self._scheduler.running_sequences()

    def waiting(self) -> list[Sequence]:
        """The head of the queue first. Those that the front end has yet to take in are among them."""
        return list(self._scheduler.waiting)

    def cached_tokens(self, sequence: Sequence) -> int:
        """How much of a new request's prompt the caches hold at its arrival, before which no event may be left."""
        memory = self._scheduler.memory
        if not memory.may_have(sequence):
            return 0
        self.advance(sequence.arrival_ps)
        memory.evict_for(self._leap_bytes())
        return memory.look_up(sequence).cached_tokens

    def snapshot(self) -> Snapshot:
        scheduler = self._scheduler
        used_bytes = scheduler.memory.used_bytes + self._leap_bytes()
        ended = self._steps_ended()
        return Snapshot(
            running=scheduler.running,
            waiting=len(scheduler.waiting),
            kv_used_bytes=used_bytes,
            kv_share=used_bytes / max(scheduler.memory.size_bytes, 1),
            step_ps=self._first_ps + self._slope_ps * ended if self._steps else self._last_step_ps,
            steps=self._steps_taken + ended,
            prompt_tokens=scheduler.prompt_tokens,
            cached_tokens=scheduler.cached_tokens,
            output_tokens=self._output_tokens + ended * scheduler.decoding,
            completed=scheduler.dismissed - scheduler.rejected - scheduler.cancelled,
            rejected=scheduler.rejected,
            preemptions=scheduler.preemptions,
        )

    def _begin_turn(self) -> None:
        scheduler = self._scheduler
        start_ps = self._start_ps
        # With overlap, this step was planned when the one before it began.
        planned_ps = start_ps - self._last_step_ps if scheduler.limits.overlap and scheduler.running else start_ps
        scheduler.plan(start_ps, planned_ps)
        if scheduler.chunks:
            context = scheduler.batch.context if scheduler.decoding else 0
            step_ps = self.cost.step_ps(scheduler.decoding, context, scheduler.chunks)
            if scheduler.load_ps:
                step_ps = self._caching.overlapped_ps(step_ps, scheduler.load_ps)
            self._first_ps, self._slope_ps, self._steps = step_ps, 0, 1
            self.next_event_ps = start_ps + step_ps
        else:
            self._first_ps, self._slope_ps, most = self.cost.decode_line(scheduler.decoding, scheduler.batch.context)
            if scheduler.waiting and scheduler.can_admit():
                most = min(most, self._steps_to_admission())
            memory = scheduler.memory
            self._steps = steps = scheduler.batch.steps_alike(most, memory.size_bytes - memory.used_bytes)
            self.next_event_ps = start_ps + (self._time_of(steps) if steps > 1 else self._first_ps)

    def _end_turn(self) -> None:
        scheduler, steps, end_ps = self._scheduler, self._steps, self.next_event_ps
        decoding, turn_ps = scheduler.decoding, end_ps - self._start_ps
        first_bytes = last_bytes = scheduler.memory.used_bytes
        self._last_step_ps = self._first_ps
        if steps > 1:
            scheduler.memory.used_bytes = last_bytes = first_bytes + scheduler.batch.bytes_due_later(steps - 1)
            self._last_step_ps += self._slope_ps * (steps - 1)

        self.busy_ps += turn_ps
        self.batch_ps += turn_ps * scheduler.running
        self.used_byte_ps += turn_ps * ((first_bytes + last_bytes) >> 1)
        if last_bytes > self.peak_bytes:
            self.peak_bytes = last_bytes
        self._steps_taken += steps
        self._output_tokens += steps * decoding + len(scheduler.prefilled)
        if decoding and (gaps := self._gaps):
            if scheduler.batch.token_ps == self._start_ps:
                gaps.add(self._first_ps, self._slope_ps, steps, decoding)
            else:
                self._note_stalled_gaps(gaps)
        if self._watch:
            self._watch(self._turn(first_bytes))

        scheduler.complete(steps, end_ps)
        self._steps = 0
        while self._after_step:
            self._after_step.pop(0)(end_ps)
        self._rest(end_ps)

    def _rest(self, start_ps: int) -> None:
        """Between turns. The next is planned once the clock is past its start, when all of that instant has arrived."""
        scheduler = self._scheduler
        if not scheduler.running:
            if not scheduler.waiting:
                self.next_event_ps = NEVER
                return
            start_ps = max(start_ps, scheduler.waiting[0].ready_ps)
        self._start_ps = start_ps
        self.next_event_ps = start_ps + 1

    def _note_stalled_gaps(self, gaps: TokenGaps) -> None:
        """Decoding waited for prompts, so the first gap is longer, and differs for those who joined meanwhile."""
        batch, decoding = self._scheduler.batch, self._scheduler.decoding
        token_ps = self._start_ps + self._first_ps
        incumbents = decoding
        for sequence in batch.newcomers():
            gaps.add(token_ps - sequence.token_ps, 0, 1, 1)
            incumbents -= 1
        if incumbents:
            gaps.add(token_ps - batch.token_ps, 0, 1, incumbents)
        if self._steps > 1:
            gaps.add(self._first_ps + self._slope_ps, self._slope_ps, self._steps - 1, decoding)

    def _turn(self, first_bytes: int) -> Turn:
        scheduler = self._scheduler
        return Turn(
            replica=self._number,
            start_ps=self._start_ps,
            end_ps=self.next_event_ps,
            steps=self._steps,
            decoding=scheduler.decoding,
            context=scheduler.batch.context if scheduler.decoding else 0,
            chunks=tuple(scheduler.chunks),
            running=scheduler.running,
            waiting=len(scheduler.waiting),
            output_tokens=self._steps * scheduler.decoding + len(scheduler.prefilled),
            first_bytes=first_bytes,
            used_bytes=scheduler.memory.used_bytes,
        )

    def _between_steps(self, action: Callable[[int], None]) -> None:
        self.end_leap()
        if self._steps:
            self._after_step.append(action)
        else:
            action(self.now_ps)
            self._rest(self.now_ps)

    def _cut(self, steps: int) -> None:
        if steps < self._steps:
            self._steps = steps
            self.next_event_ps = self._start_ps + self._time_of(steps)
            if self.next_event_ps <= self.now_ps:
                self.advance(self.now_ps)

    def _leap_bytes(self) -> int:
        """The blocks that the steps begun have taken, after the first."""
        return self._scheduler.batch.bytes_due_later(self._steps_begun() - 1) if self._steps > 1 else 0

    def _time_of(self, steps: int) -> int:
        return self._first_ps * steps + self._slope_ps * (steps * (steps - 1) // 2)

    def _steps_to_admission(self) -> int:
        """The steps of this turn that the head of the queue misses."""
        scheduler = self._scheduler
        early_ps = scheduler.waiting[0].ready_ps - self._start_ps
        return self._steps_to_cover(early_ps) + scheduler.limits.overlap if early_ps > 0 else 1

    def _steps_begun(self) -> int:
        return self._steps_to_cover(self.now_ps - self._start_ps)

    def _steps_ended(self) -> int:
        return self._steps_to_cover(self.now_ps - self._start_ps + 1) - 1 if self._steps > 1 else 0

    def _steps_to_cover(self, time_ps: int) -> int:
        """The fewest steps of this turn that take `time_ps` or more: the root of `_time_of`, rounded up."""
        first, slope = self._first_ps, self._slope_ps
        if time_ps <= first or not slope:
            return -(-time_ps // first)
        linear = 2 * first - slope
        steps = (isqrt(linear * linear + 8 * slope * (time_ps - 1)) - linear) // (2 * slope)
        return steps + 1
