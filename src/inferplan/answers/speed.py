"""Whether a lock-step batch fits and how fast it runs: what `estimate` and its remedies both ask."""

from dataclasses import dataclass

from inferplan import units
from inferplan.deployment import Deployment
from inferplan.notes import Note, embed, setting
from inferplan.physics import Started, set_up
from inferplan.physics.lockstep import hand_off_ps, prefill_steps, ps_per_token
from inferplan.physics.replica import Chunk
from inferplan.units import PS_PER_MS


@dataclass(frozen=True)
class BatchShape:
    """`batch` equal sequences on one replica."""

    input_tokens: int
    output_tokens: int
    batch: int = 1
    cached_tokens: int = 0

    @property
    def prompt_tokens(self) -> int:
        return self.cached_tokens + self.input_tokens

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    def cut_to(self, tokens: int) -> "BatchShape":
        """With each length cut in proportion."""
        share = tokens / self.tokens
        output, cached = max(1, int(self.output_tokens * share)), int(self.cached_tokens * share)
        return BatchShape(max(1, tokens - output - cached), output, self.batch, cached)


@dataclass(frozen=True)
class BatchTrial:
    """A deployment set up for a batch."""

    started: Started
    shape: BatchShape

    @property
    def prefiller(self) -> Started:
        return self.started.prefill or self.started

    @property
    def max_sequences(self) -> int:
        deployment = self.started.deployment
        if self.shape.tokens > self.started.limits.max_model_len or self.started.problem:
            return 0
        held = self.started.max_sequences(self.shape.tokens)
        if deployment.max_batched_tokens or deployment.speculation:
            held = min(held, self.started.limits.most_decoding)
        return min(held, self.started.limits.max_num_seqs) if deployment.max_num_seqs else held

    @property
    def shortfall_gib(self) -> float:
        return max(self.started.shortfall_gib, self.started.shortfall_for(self.shape.batch, self.shape.tokens))

    @property
    def problem(self) -> str | None:
        """Why the batch does not fit; None if it does."""
        started, shape, deployment = self.started, self.shape, self.started.deployment
        if shape.tokens > started.limits.max_model_len:
            limit = setting("max_model_len") if deployment.max_model_len else f"the context of {deployment.model.name}"
            rejected = f"a request of {shape.tokens:,} tokens is rejected: {limit} is {started.limits.max_model_len:,}"
            return Note("past_context", f"{embed(started.problem)}; and {rejected}" if started.problem else rejected)
        fuller = started.shortfall_for(shape.batch, shape.tokens) > started.shortfall_gib
        if problem := (None if fuller else started.problem) or started.problem_for(shape.batch, shape.tokens):
            return problem
        if shape.batch > deployment.most_sequences:
            slots = units.plural(deployment.most_sequences, "slot")
            limit = f"the {slots} that {deployment.stack.engine.title} can give {deployment.model.name}"
            return Note("batch_limit", f"a batch of {shape.batch:,} is more than {limit}")
        if shape.batch > self.max_sequences:
            budget = started.limits.most_decoding if deployment.speculation else deployment.max_batched_tokens
            limit = "max_batched_tokens" if self.max_sequences == budget else "max_num_seqs"
            allowed = f"{setting(limit)} allows, which is {self.max_sequences:,}"
            return Note("batch_limit", f"a batch of {shape.batch:,} is more than {allowed}")
        return None

    def prefill_steps(self) -> list[tuple[float, list[Chunk]]]:
        shape = self.shape
        return prefill_steps(self.prefiller.limits, shape.batch, shape.input_tokens, shape.cached_tokens)

    def prefill_ms(self) -> float:
        return (
            sum(times * self.prefiller.cost.step_ps(0, 0, chunks) for times, chunks in self.prefill_steps()) / PS_PER_MS
        )

    def ttft_ms(self) -> float:
        tokens = self.shape.prompt_tokens
        outside_ps = self.prefiller.cost.intake_ps(tokens) + self.started.cost.front_end_ps()
        return self.prefill_ms() + self.hand_off_ms() + outside_ps / PS_PER_MS

    def hand_off_ms(self) -> float:
        """From the end of prefill to the last sequence's first token. Its KV may queue behind that of the others."""
        if self.started.prefill is None:
            return 0.0
        spec, shape = self.started.spec(), self.shape
        alone_ms = hand_off_ps(spec, shape.prompt_tokens, shape.cached_tokens) / PS_PER_MS
        if shape.batch == 1 or spec.prefill is None:
            return alone_ms
        link, ports = spec.prefill.link, (spec.prefill.spec.limits.ranks, spec.limits.ranks)
        ahead = [-(-shape.batch // each) - 1 for each in ports]
        queue_ps = self.sent_bytes * max(ahead[0] * link.out_ps_per_byte, ahead[1] * link.in_ps_per_byte)
        together = max(1, spec.prefill.spec.limits.max_batched_tokens // shape.input_tokens)
        # The link has been at work since the first prompts were done.
        head_start_ms = self.prefill_ms() * max(0.0, 1 - together / shape.batch)
        last_step_share = min(1.0, (together - 1) / (shape.batch - 1))
        return alone_ms + max(queue_ps / PS_PER_MS - head_start_ms, queue_ps / PS_PER_MS * last_step_share)

    @property
    def sent_bytes(self) -> int:
        """Of one sequence, to each decode GPU."""
        cached = self.shape.cached_tokens if self.started.spec().caching.in_pool else 0
        return self.started.limits.pool.moved_bytes(self.shape.prompt_tokens, cached)

    def prefill_tok_s(self) -> float:
        return 1000 * self.shape.batch * self.shape.input_tokens / self.prefill_ms()

    def decode_tok_s(self) -> float:
        return 1000 * self.shape.batch / self.tpot_ms()

    def tpot_ms(self) -> float:
        """The first token comes from prefill, so decoding makes one fewer than there are."""
        started, shape = self.started, self.shape
        tokens = max(1, shape.output_tokens - 1)
        return ps_per_token(started.cost, started.limits, shape.batch, shape.prompt_tokens, tokens) / PS_PER_MS


def try_out(deployment: Deployment, shape: BatchShape) -> BatchTrial:
    started = set_up(deployment, longest_input=shape.prompt_tokens, longest_tokens=shape.tokens, sequences=shape.batch)
    return BatchTrial(started, shape)
