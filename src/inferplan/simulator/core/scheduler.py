"""What goes into each step: admission, chunked prefill and preemption. It knows nothing of how long a step takes."""

from collections import deque
from dataclasses import replace

from mypy_extensions import i64

from inferplan.physics.replica import Caching, Chunk, Limits
from inferplan.physics.windows import Windows
from inferplan.simulator.core.batch import DecodeBatch
from inferplan.simulator.core.gaps import GapLog
from inferplan.simulator.core.kv_cache import KvCache
from inferplan.simulator.core.policies import Queues, policy_for
from inferplan.simulator.core.readings import MEMORY, NEXT_STEP, SLOTS, TOKEN_BUDGET
from inferplan.simulator.core.rounds import SpeculativeBatch
from inferplan.simulator.core.sequence import NEVER, NOT_YET, PAST_BUDGET, PAST_CONTEXT, PAST_POOL, Sequence


class ScheduledStep:
    """What the scheduler put in a step."""

    __slots__ = ("all_tokens", "chunks", "context", "decoding", "load_ps", "repeats", "sequences", "windows")

    def __init__(self) -> None:
        self.decoding: i64 = 0  # the batch's members
        self.sequences: i64 = 0  # that take a decode step: those, and any whose KV has just come from another replica
        self.context: i64 = 0  # summed over these
        self.windows: Windows | None = None  # of those too, until the step is complete
        self.chunks: list[Chunk] = []
        self.repeats = True  # the next step may be the same again
        self.all_tokens: i64 = 0  # of all attention ranks, where there are several
        self.load_ps = 0  # to bring KV in from RAM or disk


class Scheduler(Queues):
    """A request waits, is prefilled in one or more chunks, then decodes in the batch. Prompts are served in order, so
    between steps at most one is partly computed."""

    def __init__(
        self,
        limits: Limits,
        caching: Caching,
        caps: tuple[int, ...],
        gaps: GapLog | None,
        seed: int,
        finished: list[Sequence],
    ) -> None:
        kv = KvCache(limits.pool, caching, limits.shares_blocks)
        super().__init__(kv, _batch_for(limits, caps, kv, seed))
        self._finished = finished
        self.in_flight: i64 = 0
        self.single_tokens: i64 = 0  # that the step in progress yields outside the batch: one for each prompt that ends
        self.dismissed: i64 = 0  # completed, rejected or cancelled
        self.rejected: i64 = 0
        self.cancelled: i64 = 0
        self.preemptions: i64 = 0
        self.prompt_tokens = self.cached_tokens = 0
        self._caching, self._caps, self._seed = caching, caps, seed
        self._gaps = gaps
        self._set_limits(limits)

    def _set_limits(self, limits: Limits) -> None:
        self._limits = limits
        self._policy = policy_for(limits)
        self._budget: i64 = limits.max_batched_tokens
        self._max_model_len: i64 = limits.max_model_len
        self._chunked_prefill = limits.chunked_prefill
        self._blocked = False  # the head of the queue did not fit, and will not until a request leaves
        self._stopped_by = NEXT_STEP  # what ended admission when the last step was scheduled

    def enqueue(self, sequence: Sequence, now_ps: int) -> None:
        sequence.rejected = self.why_not(sequence, self.kv.size_bytes)
        if sequence.rejected is None:
            self.waiting.append(sequence)
        else:
            self.rejected += 1
            self._dismiss(sequence, now_ps)

    def can_admit(self) -> bool:
        """Whether the head of the queue is worth trying, if there is one and once it is ready."""
        return not self._blocked and self.running < self._policy.slots

    def wake_ps(self) -> int:
        """When a request that waits is first worth a look, unless another leaves before."""
        return self.waiting[0].ready_ps if self.waiting and self.can_admit() else NEVER

    def queued(self) -> list[Sequence]:
        return list(self.waiting)

    def holdup(self) -> str | None:
        """Why the queue is not moving, if anybody is in it."""
        if not self.waiting:
            return None
        if self.running < self._policy.slots:
            return self._stopped_by
        return SLOTS if self.running >= self._limits.max_num_seqs else TOKEN_BUDGET

    def schedule(self, now_ps: int, seen_ps: int) -> ScheduledStep:
        """Choose the next step and give it its blocks. Requests that are not ready by `seen_ps` miss it."""
        step = ScheduledStep()
        if not self._blocked:
            self._stopped_by = NEXT_STEP
        if self._policy.prefill_first:
            self._schedule_prompts(step, now_ps, seen_ps)
            if not step.chunks:
                self._schedule_decoding(step)
        elif self._schedule_decoding(step) and (self.prefilling is not None or self.waiting):
            self._schedule_prompts(step, now_ps, seen_ps)
        return step

    def complete(self, step: ScheduledStep, times: i64, end_ps: int) -> None:
        """The step has run so many times: hand out its tokens."""
        if step.decoding:
            for sequence in self.batch.advance(times, end_ps):
                self._release(sequence)
                self._dismiss(sequence, end_ps)
        if self.prefilled:
            for sequence in self.prefilled:
                self._emit(sequence, end_ps)
            self.prefilled = []

    def cancel(self, sequence: Sequence, now_ps: int) -> None:
        """A running sequence can be cancelled only between steps."""
        if sequence.finish_ps != NOT_YET:
            return
        if sequence.held_tokens:
            self._evict(sequence)
        else:
            self._blocked = self._blocked and sequence is not self.waiting[0]
            self.waiting.remove(sequence)
        self._dismiss_cancelled(sequence, now_ps)

    def reconfigure(self, limits: Limits, now_ps: int) -> None:
        """Between steps: preempt the newest until the rest fit the new limits, and reject what never will."""
        old, old_policy, size_bytes = self._limits, self._policy, limits.pool.size_bytes
        same_shape = replace(limits.pool, size_bytes=0) == replace(old.pool, size_bytes=0)
        same_rounds = (limits.verified_tokens, limits.acceptance_length) == (old.verified_tokens, old.acceptance_length)
        same_blocks = same_shape and same_rounds and limits.shares_blocks == old.shares_blocks
        self._set_limits(limits)
        for sequence in reversed(self.running_sequences()):
            held_bytes = self.kv.promised_bytes if limits.reserves_answers else self.kv.used_bytes
            fits = same_blocks and self.running <= self._policy.slots and held_bytes <= size_bytes
            if not fits or self.why_not(sequence, size_bytes):
                self._evict_for_later(sequence)
                old_policy.requeue(self, sequence)
        if same_blocks:
            self.kv.resize(size_bytes)
        else:
            self.kv = KvCache(limits.pool, self._caching, limits.shares_blocks)
            accepted = self.batch.accepted_by_leavers
            self.batch = _batch_for(limits, self._caps, self.kv, self._seed)
            self.batch.accepted_by_leavers = accepted
        queue, self.waiting = self.waiting, deque()
        for sequence in queue:
            self.enqueue(sequence, now_ps)

    def running_sequences(self) -> list[Sequence]:
        """Oldest first."""
        return [*self.batch.members.values(), *self.prefilled, *([self.prefilling] if self.prefilling else [])]

    def why_not(self, sequence: Sequence, pool_bytes: i64) -> str | None:
        """The cause for rejecting a request that could never finish."""
        sequence.peak_bytes = self.kv.bytes_for(sequence.final_length - 1)
        if sequence.final_length > self._max_model_len:
            return PAST_CONTEXT
        if sequence.peak_bytes > pool_bytes:
            return PAST_POOL
        if not self._chunked_prefill and self._must_fit_a_step(sequence):
            return PAST_BUDGET if sequence.length - sequence.computed > self._budget else None
        return None

    def _must_fit_a_step(self, sequence: Sequence) -> bool:
        return sequence.start_ps == NOT_YET

    def _schedule_decoding(self, step: ScheduledStep) -> bool:
        """Give the batch its blocks, preempting until they are there. True if nobody had to go."""
        kv, batch = self.kv, self.batch
        calm = True
        while (used_bytes := kv.used_bytes + batch.bytes_due()) > kv.size_bytes:
            self._preempt(self.prefilling or self._policy.victim(batch))
            calm = False
        kv.used_bytes = used_bytes
        step.decoding = step.sequences = len(batch.members)
        step.context, step.windows = batch.context, batch.windows
        return calm

    def _schedule_prompts(self, step: ScheduledStep, now_ps: int, seen_ps: int) -> None:
        budget = self._budget - step.decoding * self.batch.width
        sequence = self.prefilling
        if sequence is not None:
            grant = min(sequence.length - sequence.computed, budget)
            if not self.kv.grow(sequence, sequence.computed + grant):
                self._preempt(sequence)
                return
            self._add_chunk(step, sequence, grant)
            budget -= grant
        while self.waiting and self.waiting[0].ready_ps <= seen_ps and self.can_admit():
            if not budget:
                self._stopped_by = TOKEN_BUDGET
                return
            grant = self._admit(step, self.waiting[0], budget, now_ps)
            if not grant:
                return
            budget -= grant

    def _admit(self, step: ScheduledStep, sequence: Sequence, budget: i64, now_ps: int) -> i64:
        """Start the head of the queue, if it can start. Returns the tokens of the budget that it takes."""
        hit = self.kv.look_up(sequence)
        computed = sequence.computed or hit.saved_tokens
        grant = sequence.length - computed
        if grant > budget:
            # A preempted request is chunked in any case, since it may have outgrown the budget.
            if not self._chunked_prefill and not sequence.preemptions:
                self._blocked, self._stopped_by = not step.chunks, TOKEN_BUDGET
                return 0
            grant = budget
        tokens = computed + grant if computed + grant > hit.found_tokens else hit.found_tokens
        if not self._policy.admits(self, sequence, tokens, hit.shared_bytes):
            self._blocked, self._stopped_by = True, self._policy.refusal
            return 0

        self.waiting.popleft()
        self.running += 1
        self.kv.admit(sequence, hit, tokens)
        if not sequence.computed:
            step.load_ps += hit.load_ps
        if sequence.start_ps == NOT_YET:
            sequence.start_ps = now_ps
            sequence.cached_tokens = hit.cached_tokens
            self.cached_tokens += hit.cached_tokens
            self.prompt_tokens += sequence.length
        sequence.computed = computed
        self._add_chunk(step, sequence, grant)
        return grant

    def _add_chunk(self, step: ScheduledStep, sequence: Sequence, tokens: i64) -> None:
        step.chunks.append((sequence.computed, tokens))
        step.repeats = False
        sequence.computed += tokens
        if sequence.computed < sequence.length:
            self.prefilling = sequence
        else:
            self.prefilling = None
            self.prefilled.append(sequence)
            self.single_tokens += 1
            self.kv.publish(sequence)

    def _emit(self, sequence: Sequence, now_ps: int) -> None:
        """The last chunk of a prompt yields a token."""
        if sequence.first_token_ps == NOT_YET:
            sequence.first_token_ps = now_ps
        elif self._gaps is not None:
            self._gaps.add(now_ps - sequence.token_ps, 0, 1, 1)
        sequence.token_ps = now_ps
        sequence.length += 1
        if sequence.length < sequence.final_length:
            self.batch.join(sequence)
        else:
            self._release(sequence)
            self._dismiss(sequence, now_ps)

    def _preempt(self, sequence: Sequence) -> None:
        self._evict_for_later(sequence)
        self._policy.requeue(self, sequence)
        self._stopped_by = MEMORY

    def _evict_for_later(self, sequence: Sequence) -> None:
        self._evict(sequence)
        sequence.preemptions += 1
        self.preemptions += 1

    def _evict(self, sequence: Sequence) -> None:
        if sequence is self.prefilling:
            self.prefilling = None
        else:
            self.batch.leave(sequence)
        self._release(sequence)

    def _release(self, sequence: Sequence) -> None:
        self.kv.release(sequence)
        self.running -= 1
        self._blocked = False

    def _dismiss(self, sequence: Sequence, now_ps: int) -> None:
        sequence.finish_ps = now_ps
        self._finished.append(sequence)
        self.dismissed += 1
        self.in_flight -= 1

    def _dismiss_cancelled(self, sequence: Sequence, now_ps: int) -> None:
        sequence.cancelled = True
        self.cancelled += 1
        self._dismiss(sequence, now_ps)


def _batch_for(limits: Limits, caps: tuple[int, ...], kv: KvCache, seed: int) -> DecodeBatch:
    if limits.verified_tokens == 1:
        return DecodeBatch(limits.pool, caps)
    return SpeculativeBatch(limits, caps, kv.bytes_for, seed)
