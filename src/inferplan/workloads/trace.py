"""Recorded requests, and replaying them at another load or length."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from inferplan import units
from inferplan.notes import Note
from inferplan.workloads.arrays import Floats, Ints, collector_paused, listed
from inferplan.workloads.observed import Observed, ObservedLatency
from inferplan.workloads.request import Piece, Request

Prompt = tuple[Piece, ...]

# A piece in more prompts than this, and than a tenth of a slice, is common stock such as a system prompt.
_LARGEST_FAMILY = 64


@dataclass(frozen=True, eq=False)
class Trace:
    """Columns in order of arrival, with time starting at 0."""

    name: str
    times_s: Floats
    inputs: Ints
    outputs: Ints
    prompts: list[Prompt] | None = None  # None: the log says nothing about what prompts share
    output_ids: list[int | None] | None = None
    block_tokens: int | None = None  # where the pieces are blocks of one size
    names_whole_prompts: bool = False  # what the pieces leave over is the chat template, not unique text
    logged_hits: Ints | None = None  # the cached tokens of each prompt, where the log gives them
    hits: Ints | None = None  # those that any cache grants in a replay; such a prompt has no pieces
    latencies: Mapping[str, Floats] = field(default_factory=dict)  # as measured, by the names of `Observed`
    speed: float = 1.0  # how much faster than recorded the times are
    notes: tuple[str, ...] = ()
    path: Path | None = None  # absolute; None for an upload
    read_with: Mapping[str, Any] | None = None  # the settings that give these rows again, where any do

    def __len__(self) -> int:
        return len(self.inputs)

    def __repr__(self) -> str:
        return f"<trace {self.name!r} of {len(self):,} requests>"

    def __hash__(self) -> int:
        return hash((self.name, len(self)))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Trace)
            and (self.name, self.prompts, self.output_ids) == (other.name, other.prompts, other.output_ids)
            and np.array_equal(self.times_s, other.times_s)
            and np.array_equal(self.inputs, other.inputs)
            and np.array_equal(self.outputs, other.outputs)
            and np.array_equal(self._hits_or_none, other._hits_or_none)
        )

    @property
    def duration_s(self) -> float:
        return float(self.times_s[-1])

    @property
    def rate(self) -> float | None:
        return len(self) / self.duration_s if self.duration_s else None

    @property
    def means(self) -> tuple[int, int]:
        return round(float(self.inputs.mean())), round(float(self.outputs.mean()))

    @property
    def has_chats(self) -> bool:
        """A log's turns keep their recorded order, so none need arranging."""
        return False

    @property
    def has_sharing(self) -> bool:
        return self.prompts is not None or self.hits is not None

    @property
    def replays_logged_hits(self) -> bool:
        return self.prompts is None and self.hits is not None

    @property
    def cached_share(self) -> float | None:
        return None if self.logged_hits is None else float(self.logged_hits.sum() / self.inputs.sum())

    @property
    def observed(self) -> Observed | None:
        if not self.latencies:
            return None
        values_ms = dict(self.latencies)
        if {"e2e_ms", "ttft_ms"} <= values_ms.keys():
            decoding_ms = values_ms["e2e_ms"] - values_ms["ttft_ms"]
            gaps = np.where((self.outputs > 1) & (decoding_ms > 0), self.outputs - 1, np.nan)
            values_ms["tpot_ms"] = decoding_ms / gaps
        latencies: dict[str, Any] = {name: ObservedLatency.of(values) for name, values in values_ms.items()}
        return Observed(rate=self.rate and self.rate / self.speed, hit_rate=self.cached_share, **latencies)

    @property
    def _hits_or_none(self) -> Ints:
        return np.zeros_like(self.inputs) if self.hits is None else self.hits

    @property
    def pieces_each(self) -> float:
        return sum(map(len, self.prompts or ())) / len(self)

    @cached_property
    def longest(self) -> tuple[int, int]:
        """The longest prompt, and the longest prompt with its answer."""
        return int(self.inputs.max()), int((self.inputs + self.outputs).max())

    def part(self, start: int, stop: int) -> "Trace":
        rows = slice(start, stop)
        return replace(
            self,
            times_s=self.times_s[rows] - self.times_s[start],
            inputs=self.inputs[rows],
            outputs=self.outputs[rows],
            prompts=self.prompts and self.prompts[rows],
            output_ids=self.output_ids and self.output_ids[rows],
            logged_hits=None if self.logged_hits is None else self.logged_hits[rows],
            hits=None if self.hits is None else self.hits[rows],
            latencies={name: values[rows] for name, values in self.latencies.items()},
        )

    def busiest(self, count: int) -> "Trace":
        """The `count` requests in a row that arrive in the least time."""
        spans = self.times_s[count - 1 :] - self.times_s[: len(self) - count + 1]
        # Requests of a single instant have no rate.
        start = int(np.argmin(np.where(spans > 0, spans, np.inf)))
        note = Note(
            "trace_busiest", f"Only the busiest {units.plural(count, 'request')} of {len(self):,} are replayed."
        )
        return replace(self.part(start, start + count), notes=(*self.notes, note), read_with=None)

    def slices(self, rate: float | None, count: int) -> int:
        """Into how many slices the trace is dealt, to be played one after another.

        A part of a fleet sees the same bursts as the whole, with fewer requests in them. Stretching time instead would
        make each burst last longer. Without a rate, the first slice serves as a sample of the whole.
        """
        ratio = self.rate / rate if rate and self.rate else len(self) / count
        return max(1, min(int(ratio * (1 + 1e-9)), len(self)))

    @collector_paused()
    def replay(self, rate: float | None, count: int, seed: int, *, merge: bool) -> list[Request]:
        """`count` requests at a mean `rate`, or all at time 0. Past its end the trace repeats with fresh ids."""
        slices = self.slices(rate, count)
        slice_of = self._deal(slices, seed)
        order = np.argsort(slice_of, kind="stable")
        laps, places = np.divmod(np.arange(count), len(self))
        rows = order[places]
        times = self.times_s[rows] + (laps * slices + slice_of[rows]) * self.duration_s
        times = np.maximum.accumulate(times - times[0])  # rounding can put a lap's start before the last one's end
        if rate is None:
            times = np.zeros(count)
        elif times[-1] == 0:
            times = np.arange(count) / rate
        elif (rate, count) != (self.rate, len(self)):
            times *= count / rate / times[-1]

        columns = times.tolist(), listed(self.inputs[rows]), listed(self.outputs[rows])
        if not self.has_sharing:
            return list(map(Request, *columns))
        hits = listed(self._hits_or_none[rows])
        if self.prompts is None:
            return list(map(Request, *columns, itertools.repeat(()), itertools.repeat(None), hits))
        prompts = self._merged if merge and self.block_tokens else self.prompts
        output_ids = self.output_ids or [None] * len(self)
        picked = rows.tolist()
        texts = (prompts[row] for row in picked), (output_ids[row] for row in picked)
        requests = list(map(Request, *columns, *texts, hits))
        if count > len(self):
            self._refresh_ids(requests)
        return requests

    def _deal(self, slices: int, seed: int) -> Ints:
        """The slice of each request: at random, but with requests that share text kept together."""
        if slices == 1:
            return np.zeros(len(self), dtype=np.int64)
        families = self._families(max(_LARGEST_FAMILY, len(self) // slices // 10))
        sizes = np.bincount(families)
        shuffled = np.random.default_rng(seed).permutation(len(sizes))
        before = np.empty_like(sizes)
        before[shuffled] = np.cumsum(sizes[shuffled]) - sizes[shuffled]
        return (before[families] * slices // len(self)).astype(np.int64)

    def _families(self, largest: int) -> Ints:
        """For each request, the first request that has the same leading piece, leaving aside the common ones."""
        if self.prompts is None:
            return np.arange(len(self))
        prompts = self._merged if self.block_tokens else self.prompts
        uses = Counter(itertools.chain.from_iterable(prompts))
        leads = (next((piece for piece in prompt if 1 < uses[piece] <= largest), None) for prompt in prompts)
        founders: dict[Piece, int] = {}
        return np.array([row if lead is None else founders.setdefault(lead, row) for row, lead in enumerate(leads)])

    def _refresh_ids(self, requests: list[Request]) -> None:
        first_lap = requests[: len(self)]
        ids = itertools.chain(
            (piece[0] for request in first_lap for piece in request.pieces),
            (request.output_id or 0 for request in first_lap),
        )
        stride = max(ids) + 1
        for index in range(len(self), len(requests)):
            arrival_s, inputs, outputs, pieces, output_id, hit = requests[index]
            shift = index // len(self) * stride
            pieces = tuple([(content + shift, tokens) for content, tokens in pieces])
            requests[index] = Request(
                arrival_s, inputs, outputs, pieces, None if output_id is None else output_id + shift, hit
            )

    @cached_property
    def _merged(self) -> list[Prompt]:
        """The prompts with blocks that only ever stand together joined into one piece, which changes no hit."""
        prompts = self.prompts or []
        flat = np.fromiter(itertools.chain.from_iterable(itertools.chain.from_iterable(prompts)), dtype=np.int64)
        ids, tokens = flat[0::2], flat[1::2]
        if not len(ids):
            return prompts
        bounds = np.cumsum([0, *map(len, prompts)])
        following = np.append(ids[1:], -1)
        following[bounds[1:] - 1] = -1
        uses = np.bincount(ids)
        successor = np.full(len(uses), -1)
        successor[ids] = following
        # A block joins the next if it is always followed by that one, which stands nowhere else.
        always = np.bincount(ids[following == successor[ids]], minlength=len(uses)) == uses
        joins = always & (successor >= 0) & (uses[successor] == uses)
        starts = np.flatnonzero(np.append(True, ~joins[ids[:-1]]))
        pieces = list(zip(ids[starts].tolist(), np.add.reduceat(tokens, starts).tolist(), strict=True))
        return [tuple(pieces[start:end]) for start, end in itertools.pairwise(np.searchsorted(starts, bounds).tolist())]
