"""Where the engines differ: whom they admit, whom they preempt, and whether prompts share a step with decoding."""

from collections import deque
from typing import Final

from mypy_extensions import i64

from inferplan.physics.replica import Limits
from inferplan.simulator.core.batch import DecodeBatch
from inferplan.simulator.core.kv_cache import KvCache
from inferplan.simulator.core.readings import MEMORY, RESERVATION, STATIC_BATCH
from inferplan.simulator.core.sequence import Sequence

# SGLang's allowance for the output that running requests have yet to write.
_MOST_TOKENS: Final = 4096  # of one request's output
_FIRST_SHARE: Final = 0.7
_LEAST_OF_FIRST: Final = 0.14
_DECAY_STEPS: Final = 600
_RETRACT_STEPS: Final = 20


class Queues:
    """Where a replica's requests are, and the memory that they hold: what a policy decides on."""

    def __init__(self, kv: KvCache, batch: DecodeBatch) -> None:
        self.kv = kv
        self.waiting: deque[Sequence] = deque()
        self.prefilling: Sequence | None = None  # its prompt is partly computed
        self.prefilled: list[Sequence] = []  # their last chunks are in the step in progress
        self.batch = batch
        self.running: i64 = 0  # in the last three


class Policy:
    """vLLM: admit whatever fits now, whatever it will grow to, and preempt the newest when blocks run out."""

    def __init__(self, limits: Limits) -> None:
        self.prefill_first = False  # prompts get steps of their own, while decoding stalls
        self.slots: i64 = min(limits.max_num_seqs, limits.most_decoding)
        self.refusal = MEMORY  # why `admits` last said no
        self._admit_whole_prompt = limits.admit_whole_prompt

    def admits(self, queues: Queues, sequence: Sequence, first_tokens: i64, shared_bytes: i64) -> bool:
        """`first_tokens` is what it would hold after this step, and `shared_bytes` what others hold of that already."""
        kv = queues.kv
        tokens = sequence.length if self._admit_whole_prompt else first_tokens
        return kv.used_bytes + kv.bytes_for(tokens) - shared_bytes <= kv.size_bytes

    def has_room(self, queues: Queues, sequence: Sequence, shared_bytes: i64, holders: i64) -> bool:
        """For a prompt that another replica computes. `holders` more have blocks here, and do not run yet."""
        return self.admits(queues, sequence, sequence.length, shared_bytes)

    def victim(self, batch: DecodeBatch) -> Sequence:
        return next(reversed(batch.members.values()))

    def requeue(self, queues: Queues, sequence: Sequence) -> None:
        queues.waiting.appendleft(sequence)


class SGLang(Policy):
    """Prompts come first. Admission sets aside a share of the output that running requests have yet to write: a
    share that shrinks step by step, and is estimated anew after a retraction."""

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self.prefill_first = True
        self.slots = limits.max_num_seqs
        self.refusal = RESERVATION
        self._token_bytes = limits.pool.full_bytes_per_token
        self._reserved_bytes: i64 = limits.reserved_tokens * self._token_bytes
        self._first_share = _FIRST_SHARE * limits.reserve_scale
        self._least_share = _LEAST_OF_FIRST * self._first_share
        self._decay_per_step = (self._first_share - self._least_share) / _DECAY_STEPS
        self._share = self._first_share
        self._share_step = 0

    def admits(self, queues: Queues, sequence: Sequence, first_tokens: i64, shared_bytes: i64) -> bool:
        kv, batch, token_bytes = queues.kv, queues.batch, self._token_bytes
        if not queues.running:
            self._share, self._share_step = self._first_share, batch.step
            return kv.used_bytes + kv.bytes_for(sequence.length) - shared_bytes <= kv.size_bytes
        new_tokens = 0
        for new in [*queues.prefilled, sequence]:
            new_tokens += min(int(new.final_length - new.length), _MOST_TOKENS)
        need_bytes = kv.bytes_for(sequence.length) - shared_bytes + new_tokens * token_bytes
        spare_bytes = float(kv.size_bytes - kv.used_bytes - need_bytes)
        share = max(self._least_share, self._share - self._decay_per_step * float(batch.step - self._share_step))
        # The batch knows a sum that is never smaller, which usually settles it.
        if share * float((batch.final_context - batch.context) * batch.width) * token_bytes <= spare_bytes:
            return True
        tokens_left = 0
        for member in batch.members.values():
            tokens_left += min(int(batch.tokens_left(member)), _MOST_TOKENS)
        return share * tokens_left * token_bytes <= spare_bytes

    def has_room(self, queues: Queues, sequence: Sequence, shared_bytes: i64, holders: i64) -> bool:
        kv, others = queues.kv, queues.running + holders
        need_bytes = kv.bytes_for(sequence.length) - shared_bytes + (others + 1) * self._reserved_bytes
        return not others or kv.used_bytes + need_bytes <= kv.size_bytes

    def victim(self, batch: DecodeBatch) -> Sequence:
        """The fewest tokens emitted, then the longest prompt, then the newest."""
        return min(
            reversed(batch.members.values()),
            key=lambda member: (member.output_tokens - batch.tokens_left(member), -member.input_tokens),
        )

    def requeue(self, queues: Queues, sequence: Sequence) -> None:
        queues.waiting.append(sequence)
        batch = queues.batch
        wanted = sum(int(member.output_tokens) for member in batch.members.values())
        emitted = wanted - sum(int(batch.tokens_left(member)) for member in batch.members.values())
        self._share = min(1.0, (emitted + _RETRACT_STEPS * len(batch.members)) / (wanted + 1))
        self._share_step = batch.step


class NoEvict(Policy):
    """TensorRT-LLM: a request starts only when blocks for its whole answer can be promised. Where llama.cpp's server
    would overfill its context and fail a request, it is taken to make the request wait in the same way."""

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self.refusal = RESERVATION

    def admits(self, queues: Queues, sequence: Sequence, first_tokens: i64, shared_bytes: i64) -> bool:
        kv = queues.kv
        return kv.promised_bytes + sequence.peak_bytes - shared_bytes <= kv.size_bytes


class Static(NoEvict):
    """A batch is formed from those waiting when the last one is wholly done. Nobody joins it later."""

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._seats = 0  # members of the batch whose prompts have yet to be started

    def admits(self, queues: Queues, sequence: Sequence, first_tokens: i64, shared_bytes: i64) -> bool:
        if not queues.running:
            self._seats = min(int(self.slots), len(queues.waiting))
        self.refusal = RESERVATION if self._seats else STATIC_BATCH
        admitted = self._seats > 0 and super().admits(queues, sequence, first_tokens, shared_bytes)
        self._seats = self._seats - 1 if admitted else 0
        return admitted


def policy_for(limits: Limits) -> Policy:
    if limits.static_batching:
        return Static(limits)
    if limits.reserves_answers:
        return NoEvict(limits)
    return SGLang(limits) if limits.policy == "sglang" else Policy(limits)
