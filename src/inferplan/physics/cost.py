"""The one cost model: the time of any step of one deployment, in whole picoseconds. It is compiled with the core."""

from collections.abc import Sequence
from dataclasses import replace
from math import log
from typing import Any, Final

from inferplan.deployment import Deployment
from inferplan.physics import local, serving
from inferplan.physics.attention import Span, spans_of
from inferplan.physics.drafter import drafter_of, verified_tokens
from inferplan.physics.drafting import Drafting
from inferplan.physics.replica import Chunk
from inferplan.physics.step import US, Attended, Batch, Terms
from inferplan.physics.windows import Windows
from inferplan.profiles import constants_with
from inferplan.units import PS_PER_S

_FOR_EVER: Final = 2**61
_MOST_REMEMBERED: Final = 150_000
_KEY_BITS: Final = 17  # for each count of sequences in a batch's key, which is at most MAX_SEQUENCES
_GOLDEN: Final = 0.6180339887498949  # its multiples spread evenly over 0 to 1, however many are taken
_ONE_OVER_E: Final = 0.36787944117144233


def jitter(number: int) -> float:
    """Exponential over the requests, with a mean of 1, which is also what number 0 gets."""
    return -log(1.0 - (1.0 - _ONE_OVER_E + float(number) * _GOLDEN) % 1.0)


class _Layers:
    """A Span, with fields that compiled code reads directly."""

    def __init__(self, span: Span, caps: tuple[int, ...]) -> None:
        self.cap = span.cap or 0
        self.place = caps.index(span.cap) if span.cap else -1  # in Windows
        self.read_bytes = float(span.read_bytes)
        self.decode_flops = float(span.decode_flops)
        self.prefill_flops = float(span.prefill_flops)

    def context(self, decoding: int, context: int, windows: Windows | None) -> int:
        """The part of it that these layers attend to."""
        if not self.cap:
            return context
        return min(context, decoding * self.cap) if windows is None else windows.tokens[self.place]

    def pairs(self, cached: int, new: int) -> float:
        """The (query, key) pairs of `new` tokens that follow `cached` ones."""
        growing = max(0, min(new, self.cap - cached)) if self.cap else new
        return growing * (cached + (growing + 1.0) / 2) + (new - growing) * self.cap


class _BatchTime:
    """What a step's time needs of a batch's Terms, kept small since many are remembered. The rates are for attention
    over the whole replica, of which the busiest GPU does a share."""

    __slots__ = ("base_s", "least_s", "s_per_decode_flop", "s_per_kv_byte", "s_per_prefill_flop")

    def __init__(self, terms: Terms, decode_share: float, prompt_share: float) -> None:
        self.base_s = float(terms.base_s)
        self.s_per_kv_byte = terms.s_per_kv_byte * decode_share
        self.s_per_decode_flop = terms.s_per_decode_flop * decode_share
        self.s_per_prefill_flop = terms.s_per_prefill_flop * prompt_share
        self.least_s = float(terms.least_s)

    def seconds(self, kv_bytes: float, decode_flops: float, prefill_flops: float) -> float:
        """`step.step_s`, for one step where that takes arrays."""
        read_s = kv_bytes * self.s_per_kv_byte
        attention_s = read_s + decode_flops * self.s_per_decode_flop + prefill_flops * self.s_per_prefill_flop
        return max(self.base_s + attention_s, self.least_s)


class _DecodeTime:
    """A decode step's time without attention, and each span's time per token."""

    def __init__(self, base_ps: int, spans: list[tuple[_Layers, int]]) -> None:
        self.base_ps = base_ps
        self.spans = spans


class Cost:
    """Implements StepCost. `budget` is the tokens that one pipeline stage or attention rank takes in a step."""

    def __init__(self, deployment: Deployment, budget: int, slowdown: float = 1.0) -> None:
        constants = constants_with(deployment.profile)
        self.formula = (local.formula if deployment.stack.engine.local else serving.formula)(deployment)
        spans = spans_of(deployment)
        self.caps = tuple(sorted(span.cap for span in spans if span.cap))
        self._layers = [_Layers(span, self.caps) for span in spans]
        self._rates: Any = self.formula.rates(constants)
        self._verified = verified_tokens(deployment)
        self._plain_sizes = replace(self.formula.sizes, verified_tokens=1) if self._verified > 1 else None
        self._drafter = drafter = drafter_of(deployment)
        self._drafting = None if drafter is None else Drafting(drafter, self._verified - 1, constants, budget)
        front_end_ps = {
            name: constants.product(names) * US * PS_PER_S for name, names in self.formula.front_end.items()
        }
        self._intake_ps, self._tokenize_ps = front_end_ps["intake_us"], front_end_ps["tokenize_us"]
        self._delay_ps, self._jitter_ps = front_end_ps["delay_us"], front_end_ps["jitter_us"]
        self._deployment, self._budget, self._slowdown = deployment, budget, slowdown
        self._ps_per_s = PS_PER_S * slowdown
        self._stages = 1 if deployment.stack.engine.local else deployment.pp
        self._ranks = deployment.attention_dp
        self._batch_times: dict[object, _BatchTime] = {}
        self._decode_times: dict[int, _DecodeTime] = {}
        self._slower: dict[float, Cost] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Cost, (self._deployment, self._budget, self._slowdown)

    def slowed(self, factor: float) -> "Cost":
        if factor not in self._slower:
            self._slower[factor] = slower = Cost(self._deployment, self._budget, self._slowdown * factor)
            slower._batch_times = self._batch_times
        return self._slower[factor]

    def decode_line(
        self, decoding: int, context: int, windows: Windows | None = None, all_tokens: int = 0
    ) -> tuple[int, int, int]:
        time = self._decode_times.get(all_tokens << _KEY_BITS | decoding) or self._decode_time(decoding, all_tokens)
        first, slope, steps = time.base_ps, 0, _FOR_EVER
        for layers, ps_per_token in time.spans:
            first += ps_per_token * layers.context(decoding, context, windows)
            if not layers.cap:
                slope += ps_per_token * decoding
            elif windows is not None:
                slope += ps_per_token * windows.growing[layers.place]
            elif context < decoding * layers.cap:
                slope += ps_per_token * decoding
                steps = min(steps, (decoding * layers.cap - context) // decoding + 1)
        return first, slope, steps

    def step_ps(
        self, decoding: int, context: int, chunks: Sequence[Chunk], windows: Windows | None = None, all_tokens: int = 0
    ) -> int:
        if not chunks:
            return self.decode_line(decoding, context, windows, all_tokens)[0]
        time = self._batch_time(decoding, chunks, all_tokens)
        kv_bytes, decode_flops, prefill_flops = self.attended(decoding, context, chunks, windows)
        return int(time.seconds(kv_bytes, decode_flops, prefill_flops) * self._ps_per_s) + 1

    def intake_ps(self, input_tokens: int) -> int:
        return int(self._intake_ps + input_tokens * self._tokenize_ps)

    def front_end_ps(self, number: int = 0) -> int:
        return int(self._delay_ps + jitter(number) * self._jitter_ps)

    def flops(self, decoding: int, context: int, chunks: Sequence[Chunk]) -> float:
        """The operations that the step needs, over the whole replica."""
        deployment, tokens = self._deployment, decoding * self._verified + sum(new for _, new in chunks)
        _, decode_flops, prefill_flops = self.attended(decoding, context, chunks)
        sampled = decoding * self._verified + len(chunks)
        matrices = tokens * deployment.parameters_per_token + sampled * deployment.stored.head.parameters
        if self._drafter is not None:
            drafted = decoding * (self._verified - 1)
            matrices += (tokens + drafted - decoding) * self._drafter.parameters_per_token
            matrices += drafted * self._drafter.stored.head.parameters
        return 2 * matrices + (decode_flops + prefill_flops) * deployment.tp

    def load(
        self, decoding: int, context: int, chunks: Sequence[Chunk], windows: Windows | None = None, all_tokens: int = 0
    ) -> tuple[Batch, Attended]:
        """What a replica's step asks of its busiest GPU."""
        kv_bytes, decode_flops, prefill_flops = self.attended(decoding, context, chunks, windows)
        prompt_tokens, longest = _sum_and_longest(chunks)
        batch, decode_share, prompt_share = self._busiest(decoding, len(chunks), prompt_tokens, longest, all_tokens)
        return batch, (kv_bytes * decode_share, decode_flops * decode_share, prefill_flops * prompt_share)

    def terms(self, batch: Batch) -> Terms:
        terms = self.formula.terms(self.formula.sizes, self._rates, batch)
        if self._drafting is None:
            return terms
        if self._deployment.stack.engine.local:
            # More tokens can tip a step into quicker kernels. That is not counted as a gain of speculation.
            plain = self.formula.terms(self._plain_sizes, self._rates, batch)
            terms = plain if plain.base_s > terms.base_s else terms
        return self._drafting.added_to(terms, batch)

    def attended(
        self, decoding: int, context: int, chunks: Sequence[Chunk], windows: Windows | None = None
    ) -> Attended:
        kv_bytes = decode_flops = prefill_flops = 0.0
        for layers in self._layers:
            tokens = layers.context(decoding, context, windows)
            kv_bytes += tokens * layers.read_bytes
            decode_flops += tokens * layers.decode_flops
            for cached, new in chunks:
                prefill_flops += layers.pairs(cached, new) * layers.prefill_flops
        return kv_bytes, decode_flops, prefill_flops

    def _busiest(
        self, decoding: int, prompts: int, prompt_tokens: int, longest: int, all_tokens: int
    ) -> tuple[Batch, float, float]:
        """The batch on the busiest GPU, and its shares of the decoding and of the prompts.

        Pipeline stages work on different requests at once, so a request waits for its own share of the batch to
        pass them all. Attention ranks step together, so all wait for the one with the longest prompt.
        """
        ranks = 1 if all_tokens else self._ranks
        decode_share = 1 / min(self._stages * ranks, decoding or 1)
        stage_share = 1 / min(float(self._stages), max(1.0, prompt_tokens / (self._budget * ranks)))
        prompt_share = stage_share * max(1 / ranks, longest / (prompt_tokens or 1))
        expert_tokens = decoding * self._verified / min(self._stages, decoding or 1) + prompt_tokens * stage_share
        if all_tokens:
            expert_tokens *= all_tokens / (decoding * self._verified + prompt_tokens)
        batch = Batch(decoding * decode_share, prompts * prompt_share, prompt_tokens * prompt_share, expert_tokens)
        return batch, decode_share, prompt_share

    def _batch_time(self, decoding: int, chunks: Sequence[Chunk], all_tokens: int) -> _BatchTime:
        prompts = len(chunks)
        prompt_tokens, longest = _sum_and_longest(chunks)
        key: object = (prompt_tokens << _KEY_BITS | prompts) << _KEY_BITS | decoding
        if self._ranks > 1:
            key = key, 0 if all_tokens else longest, all_tokens
        time = self._batch_times.get(key)
        if time is None:
            if len(self._batch_times) >= _MOST_REMEMBERED:
                self._batch_times.clear()
            batch, decode_share, prompt_share = self._busiest(decoding, prompts, prompt_tokens, longest, all_tokens)
            time = self._batch_times[key] = _BatchTime(self.terms(batch), decode_share, prompt_share)
        return time

    def _decode_time(self, decoding: int, all_tokens: int) -> _DecodeTime:
        time = self._batch_time(decoding, (), all_tokens)
        spans = []
        for layers in self._layers:
            s_per_token = layers.read_bytes * time.s_per_kv_byte + layers.decode_flops * time.s_per_decode_flop
            spans.append((layers, round(s_per_token * self._ps_per_s)))
        line = _DecodeTime(int(time.seconds(0.0, 0.0, 0.0) * self._ps_per_s) + 1, spans)
        self._decode_times[all_tokens << _KEY_BITS | decoding] = line
        return line


def _sum_and_longest(chunks: Sequence[Chunk]) -> tuple[int, int]:
    """Of their new tokens."""
    total = longest = 0
    for _, new in chunks:
        total += new
        if new > longest:
            longest = new
    return total, longest
