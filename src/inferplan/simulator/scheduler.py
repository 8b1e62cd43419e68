"""What goes into each step: admission, chunked prefill and preemption. It knows nothing of how long a step takes."""

from collections import deque
from dataclasses import replace

from inferplan.physics.contract import Chunk, Limits
from inferplan.simulator.batch import DecodeBatch
from inferplan.simulator.gaps import TokenGaps
from inferplan.simulator.memory import Memory
from inferplan.simulator.policies import policy_for
from inferplan.simulator.sequence import NOT_YET, PAST_BUDGET, PAST_CONTEXT, PAST_POOL, Sequence
from inferplan.simulator.tiers import Caching


class Scheduler:
    """A request waits, is prefilled in one or more chunks, then decodes in the batch. Prompts are served in order, so
    between steps at most one is partly computed."""

    def __init__(self, limits: Limits, caching: Caching, gaps: TokenGaps | None) -> None:
        self.limits = limits
        self.policy = policy_for(limits)
        self.memory = Memory(limits.pool, caching, shares_blocks=self.policy.shares_blocks)
        self.waiting: deque[Sequence] = deque()
        self.prefilling: Sequence | None = None
        self.batch = DecodeBatch(limits.pool)
        self.done: list[Sequence] = []
        self.running = 0
        self.blocked = False  # the head of the queue did not fit, and will not until a request leaves

        # The step that was last planned.
        self.decoding = 0
        self.chunks: list[Chunk] = []
        self.prefilled: list[Sequence] = []  # those whose last chunk is in it
        self.load_ps = 0

        self.dismissed = self.rejected = self.cancelled = 0  # the rest of the dismissed were completed
        self.preemptions = self.prompt_tokens = self.cached_tokens = 0
        self._caching = caching
        self._gaps = gaps

    def enqueue(self, sequence: Sequence, now_ps: int) -> None:
        sequence.peak_bytes = self.memory.bytes_for(sequence.final_length - 1)
        sequence.rejected = _why_not(sequence, self.limits)
        if sequence.rejected:
            self.rejected += 1
            self._dismiss(sequence, now_ps)
        else:
            self.waiting.append(sequence)

    def can_admit(self) -> bool:
        """Whether the head of the queue is worth trying, if there is one and once it is ready."""
        return not self.blocked and self.running < self.policy.slots

    def plan(self, now_ps: int, seen_ps: int) -> None:
        """Choose the next step and give it its blocks. Requests that are not ready by `seen_ps` miss it."""
        self.chunks = []
        self.load_ps = 0
        budget = self.limits.max_batched_tokens
        if self.policy.prefill_first:
            self._plan_prompts(budget, now_ps, seen_ps)
            if self.chunks:
                self.decoding = 0
            else:
                self._plan_decoding()
        elif self._plan_decoding() and (self.prefilling or (self.waiting and self.waiting[0].ready_ps <= seen_ps)):
            self._plan_prompts(budget - self.decoding, now_ps, seen_ps)

    def complete(self, steps: int, end_ps: int) -> None:
        """The planned step has run `steps` times: hand out its tokens."""
        if self.decoding:
            for sequence in self.batch.advance(steps, end_ps):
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
            self.blocked = self.blocked and sequence is not self.waiting[0]
            self.waiting.remove(sequence)
        sequence.cancelled = True
        self.cancelled += 1
        self._dismiss(sequence, now_ps)

    def reconfigure(self, limits: Limits, now_ps: int) -> None:
        """Between steps: preempt the newest until the rest fit the new limits, and reject what never will."""
        policy = policy_for(limits)
        same_blocks = (
            replace(limits.pool, size_bytes=0) == replace(self.limits.pool, size_bytes=0)
            and policy.shares_blocks == self.policy.shares_blocks
        )
        for sequence in reversed(self.running_sequences()):
            held_bytes = self.memory.promised_bytes if policy.never_preempts else self.memory.used_bytes
            fits = same_blocks and self.running <= policy.slots and held_bytes <= limits.pool.size_bytes
            if not fits or _why_not(sequence, limits):
                self._preempt(sequence)
        if same_blocks:
            self.memory.resize(limits.pool.size_bytes)
        else:
            self.memory = Memory(limits.pool, self._caching, shares_blocks=policy.shares_blocks)
            self.batch = DecodeBatch(limits.pool)
        self.limits, self.policy, self.blocked = limits, policy, False
        queue, self.waiting = self.waiting, deque()
        for sequence in queue:
            self.enqueue(sequence, now_ps)

    def running_sequences(self) -> list[Sequence]:
        """Oldest first."""
        return [*self.batch.members, *self.prefilled, *([self.prefilling] if self.prefilling else [])]

    def _plan_decoding(self) -> bool:
        """Give the batch its blocks, preempting until they are there. True if nobody had to go."""
        memory, batch = self.memory, self.batch
        calm = True
        while (used_bytes := memory.used_bytes + batch.bytes_due()) > memory.size_bytes:
            self._preempt(self.prefilling or self.policy.victim(batch))
            calm = False
        memory.used_bytes = used_bytes
        self.decoding = len(batch.members)
        return calm

    def _plan_prompts(self, budget: int, now_ps: int, seen_ps: int) -> None:
        if sequence := self.prefilling:
            grant = min(sequence.length - sequence.computed, budget)
            if not self.memory.grow(sequence, sequence.computed + grant):
                self._preempt(sequence)
                return
            self._add_chunk(sequence, grant)
            budget -= grant
        while budget and self.waiting and self.waiting[0].ready_ps <= seen_ps and self.can_admit():
            grant = self._admit(self.waiting[0], budget, now_ps)
            if not grant:
                return
            budget -= grant

    def _admit(self, sequence: Sequence, budget: int, now_ps: int) -> int:
        """Start the head of the queue, if it can start. Returns the tokens of the budget that it takes."""
        hit = self.memory.look_up(sequence)
        computed = hit.saved_tokens or sequence.computed
        grant = sequence.length - computed
        if grant > budget:
            # A preempted request is chunked in any case, since it may have outgrown the budget.
            if not self.limits.chunked_prefill and not sequence.preemptions:
                self.blocked = not self.chunks
                return 0
            grant = budget
        tokens = computed + grant if computed + grant > hit.found_tokens else hit.found_tokens
        if not self.policy.admits(self, sequence, tokens, hit.shared_bytes):
            self.blocked = True
            return 0

        self.waiting.popleft()
        self.running += 1
        self.memory.admit(sequence, hit, tokens)
        self.load_ps += hit.load_ps
        if sequence.start_ps == NOT_YET:
            sequence.start_ps = now_ps
            sequence.cached_tokens = hit.cached_tokens
            self.cached_tokens += hit.cached_tokens
            self.prompt_tokens += sequence.length
        sequence.computed = computed
        self._add_chunk(sequence, grant)
        return grant

    def _add_chunk(self, sequence: Sequence, tokens: int) -> None:
        self.chunks.append((sequence.computed, tokens))
        sequence.computed += tokens
        if sequence.computed < sequence.length:
            self.prefilling = sequence
        else:
            self.prefilling = None
            self.prefilled.append(sequence)
            self.memory.publish(sequence)

    def _emit(self, sequence: Sequence, now_ps: int) -> None:
        """The last chunk of a prompt yields a token."""
        if sequence.first_token_ps == NOT_YET:
            sequence.first_token_ps = now_ps
        elif self._gaps:
            self._gaps.add(now_ps - sequence.token_ps, 0, 1, 1)
        sequence.token_ps = now_ps
        sequence.length += 1
        if sequence.length < sequence.final_length:
            self.batch.join(sequence)
        else:
            self._release(sequence)
            self._dismiss(sequence, now_ps)

    def _preempt(self, sequence: Sequence) -> None:
        self._evict(sequence)
        sequence.preemptions += 1
        self.preemptions += 1
        self.policy.requeue(sequence, self.waiting, self.batch)

    def _evict(self, sequence: Sequence) -> None:
        if sequence is self.prefilling:
            self.prefilling = None
        else:
            self.batch.leave(sequence)
        self._release(sequence)

    def _release(self, sequence: Sequence) -> None:
        self.memory.release(sequence)
        self.running -= 1
        self.blocked = False

    def _dismiss(self, sequence: Sequence, now_ps: int) -> None:
        sequence.finish_ps = now_ps
        self.done.append(sequence)
        self.dismissed += 1


def _why_not(sequence: Sequence, limits: Limits) -> str | None:
    """The cause for rejecting a request that could never finish."""
    if sequence.final_length > limits.max_model_len:
        return PAST_CONTEXT
    if sequence.peak_bytes > limits.pool.size_bytes:
        return PAST_POOL
    if not limits.chunked_prefill and sequence.start_ps == NOT_YET and sequence.length > limits.max_batched_tokens:
        return PAST_BUDGET
    return None
