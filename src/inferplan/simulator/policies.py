"""Where the engines differ: whom they admit, whom they preempt, and whether prompts share a step with decoding."""

from collections import deque
from typing import TYPE_CHECKING

from inferplan.physics.contract import Limits
from inferplan.simulator.batch import DecodeBatch
from inferplan.simulator.sequence import Sequence

if TYPE_CHECKING:
    from inferplan.simulator.scheduler import Scheduler


class Policy:
    """vLLM: admit whatever fits now, whatever it will grow to, and preempt the newest when blocks run out."""

    prefill_first = False  # prompts get steps of their own, while decoding stalls
    shares_blocks = True  # running requests with the same prefix hold one copy of it
    never_preempts = False

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        # A decoding sequence takes one token of the budget, unless prompts have the budget to themselves.
        self.slots = limits.max_num_seqs if self.prefill_first else min(limits.max_num_seqs, limits.max_batched_tokens)

    def admits(self, scheduler: "Scheduler", sequence: Sequence, first_tokens: int, shared_bytes: int) -> bool:
        """`first_tokens` is what it would hold after this step, and `shared_bytes` what others hold of that already."""
        memory = scheduler.memory
        tokens = sequence.length if self.limits.admit_whole_prompt else first_tokens
        return memory.used_bytes + memory.bytes_for(tokens) - shared_bytes <= memory.size_bytes

    def victim(self, batch: DecodeBatch) -> Sequence:
        return next(reversed(batch.members))

    def requeue(self, sequence: Sequence, waiting: deque[Sequence], batch: DecodeBatch) -> None:
        waiting.appendleft(sequence)


class SGLang(Policy):
    """Prompts come first. Admission sets aside a share of the output that running requests have yet to write: a
    share that shrinks step by step, and is estimated anew after a retraction."""

    prefill_first = True
    _MOST_TOKENS = 4096  # of one request's output
    _FIRST_SHARE = 0.7
    _LEAST_SHARE = 0.14 * _FIRST_SHARE
    _DECAY_PER_STEP = (_FIRST_SHARE - _LEAST_SHARE) / 600
    _RETRACT_STEPS = 20

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._share = self._FIRST_SHARE
        self._share_step = 0

    def admits(self, scheduler: "Scheduler", sequence: Sequence, first_tokens: int, shared_bytes: int) -> bool:
        memory, batch = scheduler.memory, scheduler.batch
        if not scheduler.running:
            self._share, self._share_step = self._FIRST_SHARE, batch.step
            return True
        token_bytes = self.limits.pool.full_bytes_per_token
        newcomers = (*scheduler.prefilled, sequence)
        new_tokens = sum(min(new.final_length - new.length, self._MOST_TOKENS) for new in newcomers)
        need_bytes = memory.bytes_for(sequence.length) - shared_bytes + new_tokens * token_bytes
        spare_bytes = memory.size_bytes - memory.used_bytes - need_bytes
        share = max(self._LEAST_SHARE, self._share - self._DECAY_PER_STEP * (batch.step - self._share_step))
        # The batch knows the sum without the cap, which is never smaller and usually settles it.
        if share * (batch.final_context - batch.context) * token_bytes <= spare_bytes:
            return True
        tokens_left = sum(min(batch.tokens_left(member), self._MOST_TOKENS) for member in batch.members)
        return share * tokens_left * token_bytes <= spare_bytes

    def victim(self, batch: DecodeBatch) -> Sequence:
        """The fewest tokens emitted, then the longest prompt, then the newest."""
        return min(
            reversed(batch.members),
            key=lambda member: (member.request.output_tokens - batch.tokens_left(member), -member.request.input_tokens),
        )

    def requeue(self, sequence: Sequence, waiting: deque[Sequence], batch: DecodeBatch) -> None:
        waiting.append(sequence)
        wanted = sum(member.request.output_tokens for member in batch.members)
        emitted = wanted - (batch.final_context - batch.context)
        self._share = min(1.0, (emitted + self._RETRACT_STEPS * len(batch.members)) / (wanted + 1))
        self._share_step = batch.step


class NoEvict(Policy):
    """TensorRT-LLM: a request starts only when blocks for its whole answer can be promised."""

    never_preempts = True

    def admits(self, scheduler: "Scheduler", sequence: Sequence, first_tokens: int, shared_bytes: int) -> bool:
        memory = scheduler.memory
        return memory.promised_bytes + sequence.peak_bytes - shared_bytes <= memory.size_bytes


class Slots(NoEvict):
    """llama.cpp's server: each slot has its own copy of a prefix, and reuses only what finished requests left.
    Where the real server would overfill its context and fail a request, this one makes the request wait."""

    shares_blocks = False


class Static(NoEvict):
    """A batch is formed from those waiting when the last one is wholly done. Nobody joins it later."""

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._seats = 0  # members of the batch whose prompts have yet to be started

    def admits(self, scheduler: "Scheduler", sequence: Sequence, first_tokens: int, shared_bytes: int) -> bool:
        if not scheduler.running:
            self._seats = min(self.slots, len(scheduler.waiting))
        admitted = self._seats > 0 and super().admits(scheduler, sequence, first_tokens, shared_bytes)
        self._seats = self._seats - 1 if admitted else 0
        return admitted


_POLICIES = {"vllm": Policy, "sglang": SGLang, "trtllm": NoEvict, "llama.cpp": Slots}


def policy_for(limits: Limits) -> Policy:
    policy = _POLICIES[limits.policy](limits)
    if limits.static_batching:
        shares_blocks = policy.shares_blocks
        policy = Static(limits)
        policy.shares_blocks = shares_blocks
    return policy
