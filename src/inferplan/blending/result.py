"""What blending cost at each share, and the share to use."""

from collections.abc import Iterator
from dataclasses import dataclass

from inferplan.models import Model
from inferplan.records import Record, Result, Row, Tabular


@dataclass(frozen=True)
class BlendPoint(Record):
    """Means over the prompts, but for the times, which are medians."""

    recompute_share: float
    kl: float  # nats for each token of the full prefill's answer
    kl_range: tuple[float, float] | None  # 90%, over prompts; None for too few
    agreement: float  # the share of that answer's tokens that are still the likeliest
    speedup: float
    prefill_ms: float
    random_kl: float  # with as many tokens, chosen at random
    f1: float | None  # over the prompts that give an answer


@dataclass(frozen=True)
class BlendedPrompt(Record):
    """Its tuples follow the points."""

    question: str
    input_tokens: int
    document_tokens: int
    full_answer: str
    kl: tuple[float, ...]
    answers: tuple[str, ...] | None  # written only where the prompt gives the right one


@dataclass(frozen=True)
class Blend(Tabular, Result):
    model: Model
    device: str
    dtype: str
    choose_by: str
    tolerance: float
    recompute_share: float | None  # the one to use; None if only a full prefill meets the tolerance
    recompute_share_range: tuple[float, float] | None  # by the two ends of each point's range
    points: tuple[BlendPoint, ...]
    full_prefill_ms: float
    full_f1: float | None
    prompts: tuple[BlendedPrompt, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]

    def __iter__(self) -> Iterator[Row]:
        return (point.to_row() for point in self.points)

    def at(self, share: float) -> BlendPoint:
        return {point.recompute_share: point for point in self.points}[share]
