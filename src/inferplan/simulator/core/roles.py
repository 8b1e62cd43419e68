"""The schedulers of replicas that only prefill, and of those that only decode."""

from collections import deque

from mypy_extensions import i64

from inferplan.physics.replica import Caching, Limits
from inferplan.simulator.core.gaps import GapLog
from inferplan.simulator.core.scheduler import ScheduledStep, Scheduler
from inferplan.simulator.core.sequence import NOT_YET, Sequence


class PrefillScheduler(Scheduler):
    """A request ends with its prompt, but keeps its blocks until they have been read."""

    def let_go(self, sequence: Sequence) -> None:
        self.kv.release(sequence)
        self._blocked = False

    def _add_chunk(self, step: ScheduledStep, sequence: Sequence, tokens: i64) -> None:
        super()._add_chunk(step, sequence, tokens)
        sequence.moved_tokens = tokens
        self.single_tokens = 0  # clients get theirs from the decode replica

    def _emit(self, sequence: Sequence, now_ps: int) -> None:
        sequence.length += 1
        self.running -= 1
        self._blocked = False
        self._dismiss(sequence, now_ps)


class DecodeScheduler(Scheduler):
    """A request waits for blocks for its prompt, then for its KV to land in them, then for a slot. Only those that were
    preempted wait in the usual queue, and until that is empty nobody else gets blocks."""

    def __init__(
        self,
        limits: Limits,
        caching: Caching,
        caps: tuple[int, ...],
        gaps: GapLog | None,
        seed: int,
        finished: list[Sequence],
    ) -> None:
        super().__init__(limits, caching, caps, gaps, seed, finished)
        self.reserved: list[Sequence] = []  # have just been given blocks; the cluster empties it
        self._inbound: deque[Sequence] = deque()
        self._landed: deque[Sequence] = deque()
        self._holders: i64 = 0  # have blocks, and do not run yet
        self._no_room = False  # for the head of `_inbound`, until a request leaves
        self._relays = limits.hand_off != "recompute"
        self._restores = limits.hand_off == "reserve"

    def enqueue(self, sequence: Sequence, now_ps: int) -> None:
        if sequence.computed:
            super().enqueue(sequence, now_ps)
        else:
            sequence.peak_bytes = self.kv.bytes_for(sequence.final_length - 1)
            self._inbound.append(sequence)

    def land(self, sequence: Sequence) -> None:
        self._landed.append(sequence)

    def queued(self) -> list[Sequence]:
        return [*self._landed, *self.waiting, *self._inbound]

    def wake_ps(self) -> int:
        wake_ps = super().wake_ps()
        if self._landed and self.running < self._policy.slots:
            wake_ps = min(wake_ps, self._landed[0].ready_ps)
        if self._inbound and not (self.waiting or self._no_room):
            wake_ps = min(wake_ps, self._inbound[0].ready_ps)
        return wake_ps

    def schedule(self, now_ps: int, seen_ps: int) -> ScheduledStep:
        while self._landed and self._landed[0].ready_ps <= seen_ps and self.running < self._policy.slots:
            self._start(self._landed.popleft(), now_ps)
        riders: i64 = len(self.prefilled)
        step = super().schedule(now_ps, seen_ps)
        if riders:
            self._add_riders(step, self.prefilled[:riders])
        while self._inbound and not (self.waiting or self._no_room) and self._inbound[0].ready_ps <= seen_ps:
            self._reserve(self._inbound[0], now_ps)
        return step

    def cancel(self, sequence: Sequence, now_ps: int) -> None:
        if sequence.finish_ps != NOT_YET or sequence.start_ps != NOT_YET or sequence.computed:
            super().cancel(sequence, now_ps)
            return
        if sequence.held_tokens:
            self.kv.release(sequence)
            self._holders -= 1
        for queue in (self._inbound, self._landed):
            if sequence in queue:
                queue.remove(sequence)
        self._blocked = self._no_room = False
        self._dismiss_cancelled(sequence, now_ps)

    def _reserve(self, sequence: Sequence, now_ps: int) -> None:
        hit = self.kv.look_up(sequence)
        if not self._policy.has_room(self, sequence, hit.shared_bytes, self._holders):
            self._no_room = True
            return
        self._inbound.popleft()
        self._holders += 1
        self.kv.admit(sequence, hit, sequence.length)
        sequence.moved_tokens, sequence.ready_ps = sequence.length - hit.cached_tokens, now_ps
        self.reserved.append(sequence)

    def _start(self, sequence: Sequence, now_ps: int) -> None:
        self._holders -= 1
        self.running += 1
        self.prompt_tokens += sequence.length
        self.single_tokens += 1
        sequence.start_ps, sequence.computed = now_ps, sequence.length
        self.kv.publish(sequence)
        if self._relays and sequence.output_tokens > 1:
            self._emit(sequence, now_ps)
        else:
            self.prefilled.append(sequence)

    def _add_riders(self, step: ScheduledStep, riders: list[Sequence]) -> None:
        """Computing a prompt's last token again is a decode step like any other."""
        windows = self.batch.windows
        if windows is not None:
            step.windows = windows = windows.after(0) if step.decoding else windows.emptied()
        for sequence in riders:
            step.context += sequence.length
            if windows is not None:
                windows.add(sequence.length, 1)
        step.sequences += len(riders)
        step.repeats = False

    def _preempt(self, sequence: Sequence) -> None:
        super()._preempt(sequence)
        if self._restores:
            sequence.computed = sequence.length - 1  # its KV waits in RAM

    def _release(self, sequence: Sequence) -> None:
        super()._release(sequence)
        self._no_room = False

    def _must_fit_a_step(self, sequence: Sequence) -> bool:
        return False
