"""What a cache would reuse of a workload's prompts, whatever the model and the hardware."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from inferplan import checks, units
from inferplan.errors import InferplanError
from inferplan.records import Record, Result, Row, Tabular
from inferplan.workloads import Workload

if TYPE_CHECKING:
    from inferplan.answers.cache_depths import Lookups

RULES = ("prefix", "blend", "blend-first-miss")
_MAX_CAPACITY = 10**15
_SMALLEST_SIZE = 10_000
_MOST_REQUESTS = 1_000_000

_NO_SHARING = (
    "This workload does not say what its prompts have in common, so reuse is unknown rather than zero. "
    "A log can say so with cached tokens, session ids, document ids or block hashes."
)
_NO_SHARING_ASKED = "These prompts share nothing. Add a system prompt, prefixes, turns or documents, or use a trace."
_METHOD = (
    "One cache that starts empty, evicts what was least recently used and serves the very next request. "
    "An engine reuses less: it keeps whole blocks only, and running requests take room."
)
_LOGGED = "The log counts cached tokens without saying which, so a cache's size and blending cannot be judged."
_BLEND = (
    "Blending recomputes a share of what it reuses, and approximates the model's answer; quality is not predicted. "
    "blend is the CacheBlend paper's rule. blend-first-miss, which stops at the first new document, is LMCache's."
)
_NO_DOCUMENTS = "This trace hashes fixed blocks and marks no documents, so its figures for blending are only a guide."


@dataclass(frozen=True)
class CacheAnalysis(Result):
    """Reuse under one rule. A block is one of the trace's blocks or, without those, a document or other piece."""

    workload: Workload
    reuse: str
    capacity_tokens: int | None  # None: unbounded
    has_sharing: bool  # if not, the shares are 0 for want of information
    token_share: float
    block_share: float
    requests: int
    tokens: int
    reused_tokens: int
    blocks: int
    reused_blocks: int
    distinct_blocks: int
    distinct_tokens: int
    hottest_tenth_share: float  # of the hits, going to the most-hit tenth of all distinct blocks
    hottest_tenth_of_reused_share: float  # the same, for a tenth of the blocks that were ever hit
    notes: tuple[str, ...]


@dataclass(frozen=True)
class CachePoint(Record):
    capacity_tokens: int
    token_share: float
    block_share: float


@dataclass(frozen=True)
class CacheCurve(Tabular, Result):
    """Reuse against the size of the cache, under one rule."""

    unbounded: CacheAnalysis
    points: tuple[CachePoint, ...]
    tokens_for_90_percent: int | None  # the smallest cache that gives 90% of the unbounded reuse, if there is any

    @property
    def reuse(self) -> str:
        return self.unbounded.reuse

    def __iter__(self) -> Iterator[Row]:
        return ({"reuse": self.reuse, **point.to_row()} for point in self.points)


def analyze_cache(workload: Workload, reuse: str = "prefix", capacity_tokens: int | None = None) -> CacheAnalysis:
    """The share of prompt tokens found in a cache of `capacity_tokens`, or in an unbounded one."""
    reuse = checks.one_of("reuse", reuse, ("off", *RULES))
    capacity = None if capacity_tokens is None else _capacity(capacity_tokens)
    workload, sample_notes = _sample(workload)
    (lookups,) = _look_up(workload, [reuse])
    return _analysis(workload, reuse, capacity, lookups, sample_notes)


def reuse_by_size(workload: Workload, capacities: Sequence[int] | None = None) -> dict[str, CacheCurve]:
    """A curve for each of `RULES`, all at the same sizes: by default 1, 3, 10, ... up to one that misses nothing."""
    sizes = None if capacities is None else [_capacity(size) for size in capacities]
    workload, sample_notes = _sample(workload)
    by_rule = dict(zip(RULES, _look_up(workload, RULES), strict=True))
    if sizes is None and workload.replays_hits:
        sizes = []
    elif sizes is None:
        sizes = _round_sizes(max(lookups.capacity_for(1.0) or 0 for lookups in by_rule.values()))
    return {
        rule: CacheCurve(
            _analysis(workload, rule, None, lookups, sample_notes),
            tuple(CachePoint(size, *lookups.shares(size)) for size in sizes),
            None if workload.replays_hits else lookups.capacity_for(0.9),
        )
        for rule, lookups in by_rule.items()
    }


def _capacity(value: object) -> int:
    return units.tokens("capacity_tokens", value, 0, _MAX_CAPACITY)


def _sample(workload: Workload) -> tuple[Workload, tuple[str, ...]]:
    if not isinstance(workload, Workload):
        message = f"workload must be a Workload, such as Workload.from_trace(path), not {checks.quoted(workload)}"
        raise InferplanError(message, argument="workload")
    if workload.count <= _MOST_REQUESTS or workload.is_trace:
        return workload, ()
    return workload.with_load(requests=_MOST_REQUESTS), (f"A sample of the {workload.count:,} requests was counted.",)


def _look_up(workload: Workload, rules: Sequence[str]) -> list["Lookups"]:
    from inferplan.answers.cache_depths import look_up

    return look_up(workload.generate_as_listed(), rules, workload.block_tokens)


def _analysis(
    workload: Workload, reuse: str, capacity: int | None, lookups: "Lookups", sample_notes: tuple[str, ...]
) -> CacheAnalysis:
    size = math.inf if capacity is None else capacity
    hits = lookups.hits(size)
    token_share, block_share = lookups.shares(size)
    distinct_blocks, distinct_tokens = lookups.distinct()
    of_all, of_reused = lookups.concentration(size)
    return CacheAnalysis(
        workload=workload,
        reuse=reuse,
        capacity_tokens=capacity,
        has_sharing=workload.has_sharing,
        token_share=token_share,
        block_share=block_share,
        requests=workload.count,
        tokens=int(lookups.tokens.sum()),
        reused_tokens=int(lookups.tokens[hits].sum()),
        blocks=len(hits),
        reused_blocks=int(hits.sum()),
        distinct_blocks=distinct_blocks,
        distinct_tokens=distinct_tokens,
        hottest_tenth_share=of_all,
        hottest_tenth_of_reused_share=of_reused,
        notes=(*_notes(workload, reuse), *sample_notes, *workload.notes),
    )


def _notes(workload: Workload, reuse: str) -> list[str]:
    if not workload.has_sharing:
        is_recorded = workload.is_trace or workload.to_dict()["preset"]
        return [_NO_SHARING if is_recorded else _NO_SHARING_ASKED]
    if workload.replays_hits:
        return [_LOGGED]
    if not reuse.startswith("blend"):
        return [_METHOD]
    return [_METHOD, _BLEND, _NO_DOCUMENTS] if workload.block_tokens else [_METHOD, _BLEND]


def _round_sizes(largest: int) -> list[int]:
    sizes = [_SMALLEST_SIZE]
    while sizes[-1] < largest:
        sizes.append(sizes[-2] * 10 if len(sizes) > 1 else 3 * _SMALLEST_SIZE)
    return sizes
