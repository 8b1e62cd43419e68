"""One prompt, prefilled in full and then blended at each share."""

import math
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from inferplan.blending.checkpoint import refusal
from inferplan.blending.decoder import Cache, Decoder, Placed
from inferplan.blending.layout import Layout
from inferplan.blending.runtime import Device

_SAME_KL = 0.05  # far above what rounding in 16 bits gives, and far below what a misread model does
_WARM_UP_TOKENS = 64
_GUESSED_TOKENS = 6  # about as many as cost no more to compute than one


@dataclass(frozen=True)
class Reading:
    """A prompt at one share."""

    kl: float
    agreement: float
    random_kl: float
    prefill_ms: float
    answer: list[int] | None


@dataclass(frozen=True)
class Outcome:
    prefill_ms: float  # in full
    answer: list[int]
    readings: list[Reading]


@dataclass(frozen=True)
class Trial:
    model: Any
    device: Device
    shares: Sequence[float]
    choose_by: str
    answer_tokens: int
    stops: Collection[int]
    repeats: int  # of whatever is timed

    def warm_up(self, layout: Layout) -> None:
        ids = layout.ids[:_WARM_UP_TOKENS]
        self._full_prefill(ids)
        Decoder(self.model).blend(ids, self._stored(Layout(ids, (range(len(ids) - 1),))), 0.5, self.choose_by)

    def run(self, layout: Layout, draw: random.Random, with_answers: bool, step: Callable[[], None]) -> Outcome:
        """`step` is called after each share. The last share is 1, and is what the others are held against."""
        start = len(layout.ids)
        blend = partial(Decoder(self.model).blend, layout.ids, self._stored(layout), room=self.answer_tokens)
        own, full_ms = self.device.timed(partial(self._full_prefill, layout.ids), self.repeats)
        (first, cache), whole_ms = self.device.timed(partial(blend, 1, self.choose_by), self.repeats)
        if not _kl(own, first) <= _SAME_KL:
            raise refusal("this model does not run here as it does in transformers, so it cannot be measured")
        seen = list(layout.ids)
        answer = self._continued([int(first.argmax())], start, cache, seen)
        full = self._along(answer, first, start, cache)
        step()

        by_chance = torch.tensor(draw.sample(range(start), start))
        readings = []
        for share in self.shares[:-1]:
            (first, cache), blend_ms = self.device.timed(partial(blend, share, self.choose_by), self.repeats)
            logits = self._along(answer, first, start, cache)
            kl = random_kl = _kl(full, logits)
            tops = logits.argmax(-1).tolist()
            agrees = [top == token for top, token in zip(tops, full.argmax(-1).tolist(), strict=True)]
            own_answer = self._continued(_begun(tops, answer), start, cache, seen) if with_answers else None
            if share:
                first, cache = blend(share, by_chance)
                random_kl = _kl(full, self._along(answer, first, start, cache))
            if not math.isfinite(kl + random_kl):
                raise refusal(f"this model's numbers overflow on the {self.device.name}; try another device")
            readings.append(Reading(kl, sum(agrees) / len(agrees), random_kl, blend_ms, own_answer))
            step()
        return Outcome(full_ms, answer, [*readings, Reading(0.0, 1.0, 0.0, whole_ms, answer if with_answers else None)])

    def _full_prefill(self, ids: Sequence[int]) -> Tensor:
        """By transformers itself, with the work that a blend does: a cache, and the last token's logits."""
        tokens = torch.tensor([ids], device=self.device.name)
        return self.model(tokens, use_cache=True, logits_to_keep=1).logits[0].float()

    def _stored(self, layout: Layout) -> list[Placed]:
        texts = {span.start: layout.ids[span.start : span.stop] for span in layout.documents}
        caches = {text: Decoder(self.model).store(text) for text in dict.fromkeys(texts.values())}
        return [Placed(start, caches[text]) for start, text in texts.items()]

    def _continued(self, begun: list[int], start: int, cache: Cache, seen: list[int]) -> list[int]:
        """The greedy answer, which is added to `seen`. The cache holds all of `begun` but its last token.

        Answers mostly quote the prompt or each other, so each step also checks a guess from the text seen so far.
        """
        decoder, answer = Decoder(self.model), list(begun)
        while len(answer) < self.answer_tokens and answer[-1] not in self.stops:
            guess = _what_followed(answer, seen)[: self.answer_tokens - len(answer) - 1]
            tops = decoder.extend([answer[-1], *guess], start + len(answer) - 1, cache).argmax(-1).tolist()
            for top, guessed in zip(tops, [*guess, None], strict=True):
                answer.append(top)
                if top != guessed or top in self.stops:
                    break
        seen += answer
        return answer

    def _along(self, answer: list[int], first: Tensor, start: int, cache: Cache) -> Tensor:
        """The logits for each token of `answer`, given those before it."""
        return torch.cat([first, Decoder(self.model).extend(answer[:-1], start, cache)]) if answer[1:] else first


def _begun(tops: list[int], answer: list[int]) -> list[int]:
    """A blend's own answer, up to where it leaves the full prefill's, is its likeliest tokens along that."""
    parting = next((at for at, token in enumerate(answer) if tops[at] != token), len(answer))
    return tops[: parting + 1]


def _what_followed(answer: list[int], seen: list[int]) -> list[int]:
    """The tokens after the latest place where the answer's last few have been seen."""
    for end in (answer[-3:], answer[-2:], answer[-1:]):
        for after in range(len(seen) - 1, len(end) - 1, -1):
            if seen[after - len(end) : after] == end:
                return seen[after : after + _GUESSED_TOKENS]
    return []


def _kl(full: Tensor, other: Tensor) -> float:
    """KL(full || other) in nats, as a mean over the rows of logits."""
    full, other = full.log_softmax(-1), other.log_softmax(-1)
    return max(float((full.exp() * (full - other)).sum(-1).mean()), 0.0)
