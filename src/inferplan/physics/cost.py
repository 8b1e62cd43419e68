"""The one cost model: the time of any step of one deployment, in whole picoseconds."""

from collections.abc import Sequence

from inferplan.deployment import Deployment
from inferplan.physics import local, serving
from inferplan.physics.attention import spans_of
from inferplan.physics.contract import Chunk
from inferplan.physics.step import US, Attended, Batch, Recipe, Terms, step_s
from inferplan.profiles import constants_with
from inferplan.units import PS_PER_S

_FOR_EVER = 2**62
_MOST_REMEMBERED = 20_000
_NO_ATTENTION = (0.0, 0.0, 0.0)
# A server takes requests in one at a time, and then each waits a little more on its way in and out.
FRONT_END: Recipe = {
    name: (name, "profile.front_end_time") for name in ("intake_us", "tokenize_us", "delay_us", "token_delay_us")
}


class Cost:
    """Implements StepCost. `budget` is the tokens that one pipeline stage or attention rank takes in a step."""

    def __init__(self, deployment: Deployment, budget: int, slowdown: float = 1.0) -> None:
        constants = constants_with(deployment.profile)
        self.formula = (local if deployment.stack.engine.local else serving).formula(deployment)
        self.spans = spans_of(deployment)
        self._rates = self.formula.rates_type(
            **{name: constants.product(names) for name, names in self.formula.recipe.items()}
        )
        self._front_end_ps = {name: constants.product(names) * US * PS_PER_S for name, names in FRONT_END.items()}
        self._deployment, self._budget, self._slowdown = deployment, budget, slowdown
        self._ps_per_s = PS_PER_S * slowdown
        self._stages = 1 if deployment.stack.engine.local else deployment.pp
        self._ranks = deployment.attention_dp
        self._whole = self._stages == self._ranks == 1  # every GPU sees the whole batch
        self._terms: dict[tuple[float, ...], Terms] = {}
        self._lines: dict[int, tuple[int, list[tuple[int, int]]]] = {}

    def slowed(self, factor: float) -> "Cost":
        """The same deployment with every step `factor` times as long."""
        return Cost(self._deployment, self._budget, self._slowdown * factor)

    def decode_line(self, decoding: int, context: int) -> tuple[int, int, int]:
        first, spans = self._lines.get(decoding) or self._line(decoding)
        slope, steps = 0, _FOR_EVER
        for most, ps_per_token in spans:
            if context >= most:
                first += ps_per_token * most
            else:
                first += ps_per_token * context
                slope += ps_per_token * decoding
                if most != _FOR_EVER:
                    steps = min(steps, (most - context) // decoding + 1)
        return first, slope, steps

    def step_ps(self, decoding: int, context: int, chunks: Sequence[Chunk]) -> int:
        if not chunks:
            return self.decode_line(decoding, context)[0]
        if self._whole:
            prompt_tokens = chunks[0][1] if len(chunks) == 1 else sum(new for _, new in chunks)
            key = decoding, len(chunks), prompt_tokens, decoding + prompt_tokens
            terms, attended = self._terms.get(key) or self.terms(Batch(*key)), self.attended(decoding, context, chunks)
        else:
            batch, attended = self.load(decoding, context, chunks)
            terms = self._terms.get(batch) or self.terms(batch)
        return int(step_s(terms, attended) * self._ps_per_s) + 1

    def intake_ps(self, input_tokens: int) -> int:
        return int(self._front_end_ps["intake_us"] + input_tokens * self._front_end_ps["tokenize_us"])

    def front_end_ps(self, input_tokens: int) -> int:
        return int(self._front_end_ps["delay_us"] + input_tokens * self._front_end_ps["token_delay_us"])

    def flops(self, decoding: int, context: int, chunks: Sequence[Chunk]) -> float:
        """The operations that the step needs, over the whole replica."""
        deployment, tokens = self._deployment, decoding + sum(new for _, new in chunks)
        _, decode_flops, prefill_flops = self.attended(decoding, context, chunks)
        sampled = decoding + len(chunks)
        matrices = tokens * deployment.parameters_per_token + sampled * deployment.stored.head.parameters
        return 2 * matrices + (decode_flops + prefill_flops) * deployment.tp

    def load(self, decoding: int, context: int, chunks: Sequence[Chunk]) -> tuple[Batch, Attended]:
        """What a replica's step asks of its busiest GPU.

        Pipeline stages work on different requests at once, so a request waits for its own share of the batch to
        pass them all. Attention ranks step together, so all wait for the one with the longest prompt.
        """
        kv_bytes, decode_flops, prefill_flops = self.attended(decoding, context, chunks)
        prompt_tokens = sum(new for _, new in chunks)
        decode_share = 1 / min(self._stages * self._ranks, decoding or 1)
        stage_share = 1 / min(self._stages, max(1, prompt_tokens / (self._budget * self._ranks)))
        rank_share = max([1 / self._ranks, *(new / prompt_tokens for _, new in chunks)])
        prompt_share = stage_share * rank_share
        batch = Batch(
            decoding * decode_share,
            len(chunks) * prompt_share,
            prompt_tokens * prompt_share,
            decoding / min(self._stages, decoding or 1) + prompt_tokens * stage_share,
        )
        return batch, (kv_bytes * decode_share, decode_flops * decode_share, prefill_flops * prompt_share)

    def terms(self, batch: Batch) -> Terms:
        if len(self._terms) >= _MOST_REMEMBERED:
            self._terms.clear()
        self._terms[batch] = self.formula.terms(self.formula.sizes, self._rates, batch)
        return self._terms[batch]

    def attended(self, decoding: int, context: int, chunks: Sequence[Chunk]) -> Attended:
        kv_bytes = decode_flops = prefill_flops = 0.0
        for span in self.spans:
            cap, span_bytes, span_decode_flops, span_prefill_flops = span
            tokens = context if cap is None else min(context, decoding * cap)
            kv_bytes += tokens * span_bytes
            decode_flops += tokens * span_decode_flops
            for cached, new in chunks:
                prefill_flops += span.pairs(cached, new) * span_prefill_flops
        return kv_bytes, decode_flops, prefill_flops

    def _line(self, decoding: int) -> tuple[int, list[tuple[int, int]]]:
        """A decode step's time without attention, and for each span its most context and its time per token."""
        batch, _ = self.load(decoding, 0, ())
        terms = self.formula.terms(self.formula.sizes, self._rates, batch)
        ps_per_s = self._ps_per_s * batch.decoding / decoding
        spans = [
            (
                _FOR_EVER if span.cap is None else decoding * span.cap,
                round((span.read_bytes * terms.s_per_kv_byte + span.decode_flops * terms.s_per_decode_flop) * ps_per_s),
            )
            for span in self.spans
        ]
        line = self._lines[decoding] = int(step_s(terms, _NO_ATTENTION) * self._ps_per_s) + 1, spans
        return line
