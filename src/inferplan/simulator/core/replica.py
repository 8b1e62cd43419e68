"""One engine on a clock. A whole run and a live server drive it the same way: submit, advance, look inside."""

from collections.abc import Callable
from functools import partial
from math import sqrt
from typing import Final

from mypy_extensions import i64

from inferplan.errors import InferplanError
from inferplan.physics.replica import Limits, ReplicaSpec, StepCost
from inferplan.simulator.core.gaps import GapLog
from inferplan.simulator.core.ranks import Ranks
from inferplan.simulator.core.readings import Snapshot, StepRun
from inferplan.simulator.core.roles import DecodeScheduler, PrefillScheduler
from inferplan.simulator.core.scheduler import ScheduledStep, Scheduler
from inferplan.simulator.core.sequence import NEVER, Sequence
from inferplan.workloads.request import Request

# These keep the duration of a run of steps within 64 bits.
_LONGEST_STEP_PS: Final = 2**61  # 26 days
_MOST_LEAPT: Final = 2**14
_LONGEST_LEAPT_PS: Final = 2**46
_STEEPEST_LEAPT_PS: Final = 2**33


class Replica:
    """Time is in whole picoseconds and never runs back. At one instant a step ends, then requests arrive, then the
    next step is scheduled. Decode steps that are alike run as one leap, which is cut short if a request arrives."""

    def __init__(
        self,
        spec: ReplicaSpec,
        number: i64 = 0,
        gaps: GapLog | None = None,
        watch: Callable[[StepRun], None] | None = None,
        seed: int = 0,
        role: str = "both",
        follows_caches: bool = False,
    ) -> None:
        self.number = number
        self.cost = spec.cost
        self.now_ps = 0
        self.next_event_ps = NEVER  # nobody is admitted, gets a first token or finishes before this
        self.in_flight: i64 = 0  # as its router counts them

        # Totals over the runs that have ended. Those in _ps are weighted by time.
        self.busy_ps = 0
        self.batch_ps = self.used_byte_ps = 0.0
        self.peak_bytes: i64 = 0
        self._steps_taken: i64 = 0
        self._output_tokens: i64 = 0  # but for accepted drafts, which the batch counts

        self._ranks = Ranks(spec, role, follows_caches, gaps, seed)
        self._schedulers = self._ranks.schedulers
        self._overlap = spec.limits.overlap
        self._follows_caches = follows_caches and len(self._schedulers) > 1
        self._layers = spec.caching.layers
        self._gaps = gaps
        self._watch = watch
        self._after_step: list[Callable[[int], None]] = []

        # The run in progress: step j of `_steps` takes `_first_ps + _slope_ps * j`. Between runs `_steps` is 0.
        self._step = ScheduledStep()
        self._start_ps = 0
        self._first_ps: i64 = 0
        self._slope_ps: i64 = 0
        self._steps: i64 = 0
        self._last_step_ps = 0
        self._intake_free_ps = 0

    def submit(self, request: Request, now_ps: int) -> Sequence:
        """Advance to `now_ps`, and take a request. One that can never run comes back with `rejected` set."""
        if request.input_tokens < 1 or request.output_tokens < 1:
            raise InferplanError("a request needs at least one input token and one output token")
        sequence = Sequence(request, max(now_ps, self.now_ps))
        self.enqueue(sequence, sequence.arrival_ps)
        return sequence

    def enqueue(self, sequence: Sequence, now_ps: int) -> None:
        """`submit`, for a sequence that a router has already looked at."""
        scheduler = self._assign(sequence, now_ps)
        if sequence.rejected is None:
            sequence.ready_ps = self.take_in(sequence, self.now_ps)
            if scheduler.waiting[0] is sequence:  # or else an earlier head of the queue is waited for already
                self._notice(scheduler)

    def take_in(self, sequence: Sequence, now_ps: int) -> int:
        """When the front end will have parsed and tokenized it."""
        if self._intake_free_ps < now_ps:
            self._intake_free_ps = now_ps
        if not sequence.computed:
            self._intake_free_ps += self.cost.intake_ps(sequence.length)
        return self._intake_free_ps

    def queue(self, sequence: Sequence, now_ps: int) -> None:
        """`enqueue`, for a sequence that has been through a front end."""
        sequence.ready_ps = max(sequence.ready_ps, now_ps)
        self._notice(self._assign(sequence, now_ps))

    def why_not(self, sequence: Sequence) -> str | None:
        """The cause for which it would be rejected."""
        return self._schedulers[0].why_not(sequence, self._schedulers[0].kv.size_bytes)

    def take_reserved(self) -> list[Sequence]:
        """Those that a decode replica has given blocks since the last call, each at its `ready_ps`."""
        reserved: list[Sequence] = []
        for scheduler in self._schedulers:
            if isinstance(scheduler, DecodeScheduler) and scheduler.reserved:
                reserved += scheduler.reserved
                scheduler.reserved = []
        return reserved

    def land(self, sequence: Sequence, now_ps: int) -> None:
        """The KV of a request that has blocks on this decode replica has come."""
        self.advance(now_ps)
        scheduler = self._schedulers[sequence.rank]
        assert isinstance(scheduler, DecodeScheduler)
        sequence.ready_ps = now_ps
        scheduler.land(sequence)
        self._notice(scheduler)

    def let_go(self, sequence: Sequence, now_ps: int) -> None:
        """Of the blocks of a prompt that this prefill replica has computed."""
        self.advance(now_ps)
        scheduler = self._schedulers[sequence.rank]
        assert isinstance(scheduler, PrefillScheduler)
        scheduler.let_go(sequence)
        self._notice(scheduler)

    def advance(self, to_ps: int) -> None:
        while self.next_event_ps <= to_ps:
            if self._steps:
                self._end_run()
            else:
                self._begin_run()
        if to_ps > self.now_ps:
            self.now_ps = to_ps

    def cancel(self, sequence: Sequence) -> None:
        """A waiting request goes at once, and a running one when the step in progress ends."""
        scheduler = self._schedulers[sequence.rank]
        if sequence.held_tokens:
            self._between_steps(partial(scheduler.cancel, sequence))
        else:
            scheduler.cancel(sequence, self.now_ps)
            self.end_leap()
            if not self._steps:
                self._rest(self.now_ps)

    def reconfigure(self, limits: Limits, cost: StepCost) -> None:
        """Takes effect when the step in progress ends. What no longer fits is preempted, newest first, and what never
        can is rejected. A pool of another shape, not just another size, starts empty. The model stays."""
        self.cost = cost
        self._between_steps(partial(self._reconfigure, limits))

    def end_leap(self) -> None:
        """Make the step in progress the last of its run. If that step ends right now, so does the run."""
        if self._steps > 1:
            self._cut(self._steps_begun())

    def warm(self, sequence: Sequence) -> None:
        """Before the first request: leave the caches as if this one had been served. It counts as in flight on its
        rank until it is forgotten."""
        self._ranks.assign(sequence).kv.warm(sequence)

    def forget(self, warmed: Sequence) -> None:
        self._schedulers[warmed.rank].in_flight -= 1

    def has_finished(self) -> bool:
        return bool(self._ranks.finished)

    def take_finished(self) -> list[Sequence]:
        """The requests completed, rejected or cancelled since the last call. The replica then forgets them."""
        finished = self._ranks.finished.copy()
        self._ranks.finished.clear()
        return finished

    def next_step_ps(self) -> int | None:
        """The next time worth advancing to for a new token: the end of the step in progress. None when idle."""
        if self._steps:
            return self._start_ps + int(self._time_of(self._steps_ended() + 1))
        return None if self.next_event_ps == NEVER else self.next_event_ps

    def emitted(self, sequence: Sequence) -> int:
        """The tokens that a request has got so far."""
        if sequence.ticket:
            batch = self._schedulers[sequence.rank].batch
            return sequence.output_tokens - batch.tokens_left(sequence, self._steps_ended())
        return sequence.length - sequence.input_tokens

    def accepted(self, sequence: Sequence) -> int:
        """How many of those were drafted, and so came together with another."""
        if sequence.ticket:
            batch = self._schedulers[sequence.rank].batch
            return sequence.accepted + batch.accepted_since_joining(sequence, self._steps_ended())
        return sequence.accepted

    def running(self) -> list[Sequence]:
        """Oldest first, on each rank."""
        return [sequence for scheduler in self._schedulers for sequence in scheduler.running_sequences()]

    def waiting(self) -> list[Sequence]:
        """The head of each rank's queue first. Those that the front end has yet to take in are among them."""
        return [sequence for scheduler in self._schedulers for sequence in scheduler.queued()]

    def holdup(self) -> str | None:
        """Why those that wait have not been admitted: one of the causes in `readings`. None if nobody waits."""
        return next((scheduler.holdup() for scheduler in self._schedulers if scheduler.waiting), None)

    def has_pending(self) -> bool:
        """Whether new limits, or a cancellation, still wait for the step in progress to end."""
        return bool(self._after_step)

    def place_of(self, sequence: Sequence, tokens: i64) -> object:
        return self._schedulers[0].kv.place_of(sequence, tokens)

    def may_have(self, place: object) -> bool:
        return any(scheduler.kv.may_have(place) for scheduler in self._schedulers)

    def cached_tokens(self, sequence: Sequence) -> i64:
        """The most of a new request's prompt that a rank's caches hold at its arrival, before which no event may be
        left."""
        self.advance(sequence.arrival_ps)
        self._settle_evictions()
        most: i64 = 0
        for scheduler in self._schedulers:
            most = max(most, scheduler.kv.look_up(sequence).cached_tokens)
        return most

    def snapshot(self) -> Snapshot:
        schedulers, ended = self._schedulers, self._steps_ended()
        used_bytes: int = self._ranks.used_bytes() + sum([self._leap_bytes(each) for each in schedulers])
        decoded = sum([ended * step.decoding for step in self._ranks.steps])
        return Snapshot(
            running=self._ranks.running(),
            waiting=self._waiting(),
            kv_used_bytes=used_bytes,
            kv_share=used_bytes / max(int(schedulers[0].kv.size_bytes) * len(schedulers), 1),
            step_ps=int(self._first_ps + self._slope_ps * ended) if self._steps else self._last_step_ps,
            steps=self._steps_taken + ended,
            prompt_tokens=sum([each.prompt_tokens for each in schedulers]),
            cached_tokens=sum([each.cached_tokens for each in schedulers]),
            output_tokens=self._output_tokens + decoded + sum([each.batch.accepted(ended) for each in schedulers]),
            completed=sum([each.dismissed - each.rejected - each.cancelled for each in schedulers]),
            rejected=sum([each.rejected for each in schedulers]),
            preemptions=sum([each.preemptions for each in schedulers]),
        )

    def _waiting(self) -> int:
        return sum([each.in_flight - each.running for each in self._schedulers])

    def _assign(self, sequence: Sequence, now_ps: int) -> Scheduler:
        self.advance(now_ps)
        if self._follows_caches:
            self._settle_evictions()
        scheduler = self._ranks.assign(sequence)
        scheduler.enqueue(sequence, self.now_ps)
        return scheduler

    def _settle_evictions(self) -> None:
        for scheduler in self._schedulers:
            scheduler.kv.evict_for(self._leap_bytes(scheduler))

    def _notice(self, scheduler: Scheduler) -> None:
        """After a change that may give this scheduler something to start."""
        if self._steps > 1:
            if (wake_ps := scheduler.wake_ps()) < self.next_event_ps:
                self._cut(self._steps_to_admission(wake_ps))
        elif not self._steps and not self._ranks.running():
            self._rest(self.now_ps)

    def _reconfigure(self, limits: Limits, now_ps: int) -> None:
        self._overlap = limits.overlap
        for scheduler in self._schedulers:
            scheduler.reconfigure(limits.of_a_rank, now_ps)

    def _begin_run(self) -> None:
        ranks, start_ps, cost = self._ranks, self._start_ps, self.cost
        # With overlap, this step was scheduled when the one before it began.
        seen_ps = start_ps - self._last_step_ps if self._overlap and ranks.running() else start_ps
        self._step = step = ranks.schedule(start_ps, seen_ps)
        if not step.repeats:
            first_ps = cost.step_ps(step.sequences, step.context, step.chunks, step.windows, step.all_tokens)
            slope_ps, most = 0, 1
            if step.load_ps:
                # Each layer is loaded while the one before is computed, so only one layer of the quicker job shows.
                first_ps = max(first_ps, step.load_ps) + min(first_ps, step.load_ps) // self._layers
        elif step.sequences:
            first_ps, slope_ps, most = cost.decode_line(step.sequences, step.context, step.windows, step.all_tokens)
        else:
            self._rest(start_ps)  # all wait for another replica
            return
        if first_ps > _LONGEST_STEP_PS:
            raise InferplanError("one step would take over 26 days, which is more than can be simulated")
        self._first_ps = first_ps
        if most == 1 or first_ps > _LONGEST_LEAPT_PS or slope_ps > _STEEPEST_LEAPT_PS:
            self._slope_ps, self._steps, self.next_event_ps = 0, 1, start_ps + first_ps
            return
        self._slope_ps = slope_ps
        self._steps = ranks.steps_alike(step, most if most < _MOST_LEAPT else _MOST_LEAPT)
        if (wake_ps := ranks.wake_ps()) != NEVER:
            self._steps = min(self._steps, self._steps_to_admission(wake_ps))
        self.next_event_ps = start_ps + int(self._time_of(self._steps))

    def _end_run(self) -> None:
        ranks, steps, end_ps = self._ranks, self._steps, self.next_event_ps
        run_ps = end_ps - self._start_ps
        first_bytes = last_bytes = ranks.used_bytes()
        self._last_step_ps = self._first_ps + self._slope_ps * (steps - 1)
        tokens: i64 = 0
        for scheduler, step in zip(self._schedulers, ranks.steps):  # noqa: B905 - mypyc compiles only a plain zip
            tokens += steps * step.decoding + scheduler.single_tokens
            scheduler.single_tokens = 0
            if step.decoding and steps > 1:
                more_bytes = scheduler.batch.bytes_due_later(steps - 1)
                scheduler.kv.used_bytes += more_bytes
                last_bytes += more_bytes
            if step.decoding and self._gaps is not None:
                self._log_gaps(self._gaps, scheduler, step.decoding)

        self.busy_ps += run_ps
        weight = float(run_ps)
        self.batch_ps += weight * float(ranks.running())
        self.used_byte_ps += weight * float((first_bytes + last_bytes) >> 1)
        if last_bytes > self.peak_bytes:
            self.peak_bytes = last_bytes
        self._steps_taken += steps
        self._output_tokens += tokens
        if self._watch is not None:
            self._watch(self._step_run(first_bytes, tokens))

        for scheduler, step in zip(self._schedulers, ranks.steps):  # noqa: B905
            scheduler.complete(step, steps, end_ps)
        self._steps = 0
        while self._after_step:
            self._after_step.pop(0)(end_ps)
        self._rest(end_ps)

    def _rest(self, start_ps: int) -> None:
        """Between runs. The next is scheduled once the clock is past its start, when all of that instant has come."""
        if not self._ranks.running():
            wake_ps = self._ranks.wake_ps()
            if wake_ps == NEVER:
                self.next_event_ps = NEVER
                return
            start_ps = max(start_ps, wake_ps)
        self._start_ps = start_ps
        self.next_event_ps = start_ps + 1

    def _log_gaps(self, gaps: GapLog, scheduler: Scheduler, decoding: i64) -> None:
        """If decoding waited for prompts, the first gap is longer, and differs for those who joined meanwhile."""
        batch = scheduler.batch
        if batch.token_ps == self._start_ps:
            gaps.add(self._first_ps, self._slope_ps, self._steps, decoding)
            return
        token_ps = self._start_ps + int(self._first_ps)
        incumbents = decoding
        for sequence in batch.newcomers():
            gaps.add(token_ps - sequence.token_ps, 0, 1, 1)
            incumbents -= 1
        if incumbents:
            gaps.add(token_ps - batch.token_ps, 0, 1, incumbents)
        if self._steps > 1:
            gaps.add(self._first_ps + self._slope_ps, self._slope_ps, self._steps - 1, decoding)

    def _step_run(self, first_bytes: i64, tokens: i64) -> StepRun:
        priced = self._step
        for scheduler, step in zip(self._schedulers, self._ranks.steps, strict=True):
            tokens += scheduler.batch.accepted(self._steps) - scheduler.batch.accepted(0) if step.decoding else 0
        return StepRun(
            replica=self.number,
            start_ps=self._start_ps,
            end_ps=self.next_event_ps,
            steps=self._steps,
            decoding=priced.sequences,
            context=priced.context,
            windows=None if priced.windows is None else priced.windows.after(0),
            chunks=tuple(priced.chunks),
            all_tokens=priced.all_tokens,
            running=self._ranks.running(),
            waiting=self._waiting(),
            output_tokens=tokens,
            first_bytes=first_bytes,
            used_bytes=self._ranks.used_bytes(),
        )

    def _between_steps(self, action: Callable[[int], None]) -> None:
        self.end_leap()
        if self._steps:
            self._after_step.append(action)
        else:
            action(self.now_ps)
            self._rest(self.now_ps)

    def _cut(self, steps: i64) -> None:
        if steps < self._steps:
            self._steps = steps
            self.next_event_ps = self._start_ps + int(self._time_of(steps))
            if self.next_event_ps <= self.now_ps:
                self.advance(self.now_ps)

    def _leap_bytes(self, scheduler: Scheduler) -> i64:
        """The blocks that the steps begun have taken, after the first."""
        return scheduler.batch.bytes_due_later(self._steps_begun() - 1) if self._steps > 1 else 0

    def _time_of(self, steps: i64) -> i64:
        return self._first_ps * steps + self._slope_ps * (steps * (steps - 1) >> 1)

    def _steps_to_admission(self, ready_ps: int) -> i64:
        """The steps of this run that a request misses."""
        early_ps = ready_ps - self._start_ps
        if early_ps <= 0:
            return 1
        steps = self._steps_to_cover(early_ps)
        return steps + 1 if self._overlap else steps

    def _steps_begun(self) -> i64:
        return self._steps_to_cover(self.now_ps - self._start_ps)

    def _steps_ended(self) -> i64:
        return self._steps_to_cover(self.now_ps - self._start_ps + 1) - 1 if self._steps > 1 else 0

    def _steps_to_cover(self, time_ps: int) -> i64:
        """The fewest steps that take `time_ps` or more, or one more than this run has if all of them take less."""
        if time_ps <= int(self._first_ps):
            return 1 if time_ps > 0 else 0
        # The root of `_time_of` in floats is never too high after this nudge, and integers do the rest.
        time, slope = float(time_ps), float(self._slope_ps)
        linear = float(self._first_ps) - slope / 2
        root = 2 * time / (linear + sqrt(linear * linear + 2 * slope * time))
        if root > float(self._steps + 1):
            return self._steps + 1
        steps: i64 = int(root + 0.999)
        while self._time_of(steps) < time_ps:
            steps += 1
        return steps
