"""Traffic as a server's metrics describe it, and requests drawn to match."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from inferplan import units
from inferplan.notes import Note, kind_of, setting
from inferplan.workloads import synthetic, wording
from inferplan.workloads.arrays import Ints, collector_paused, listed
from inferplan.workloads.arrivals import Arrivals
from inferplan.workloads.curve import RateCurve
from inferplan.workloads.histogram import BINS, Histogram, lengths_of
from inferplan.workloads.observed import Observed
from inferplan.workloads.request import Request

_PROMPTS, _ANSWERS = 5, 6  # random streams, after those of `synthetic`


@dataclass(frozen=True)
class Metered:
    """What the counters of one deployment did over some time."""

    name: str
    count: int  # of finished requests
    prompts: Histogram
    answers: Histogram
    computed: Histogram | None  # the part of each prompt that no cache held
    observed: Observed
    rate: float | None  # to size for: the busiest stretch's where the rate over time is known, and else the mean
    rate_words: str = ""  # which rate that is, to follow "5 requests/s"
    is_lifetime: bool = False  # counted since the server started
    overload: str | None = None  # the sign that requests came faster than they were served
    curve: RateCurve | None = None
    stretches: tuple["Metered", ...] = ()  # short enough to have a steady load each, the busiest first
    context: int = units.MAX_TOKENS  # no prompt with its answer is longer
    settings: tuple[tuple[str, str], ...] = ()  # those that the server's labels give, by the engine's names
    notes: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()
    paths: tuple[tuple[str, Path], ...] = ()  # of the dumps, each with the key of its setting
    read_with: Mapping[str, Any] | None = field(default=None, hash=False)  # the settings that give it again, if any do

    def __repr__(self) -> str:
        return f"<metrics {self.name!r} of {self.count:,} requests>"

    @property
    def means(self) -> tuple[int, int]:
        return max(1, round(self.prompts.mean)), max(1, round(self.answers.mean))

    @property
    def has_chats(self) -> bool:
        return False

    @property
    def has_sharing(self) -> bool:
        return self.observed.hit_rate is not None

    @cached_property
    def longest(self) -> tuple[int, int]:
        """The longest prompt, and the longest prompt with its answer."""
        prompt, answer = int(self._inputs[-1]), int(self._outputs[-1])
        return prompt, min(prompt + answer, self.context)

    def within(self, context: int) -> "Metered":
        """Buckets are coarse, and prompts and answers are counted apart, so a drawn request can pass a context that no
        real one did. It is cut to fit, unless the buckets or the means prove that real ones were longer."""
        tops = (lengths.bucket_at(100) or (lengths.mean,) for lengths in (self.prompts, self.answers))
        proven = max(sum(self.means), *(top[0] + 2 for top in tops))
        return replace(self, context=context) if proven <= context < self.longest[1] else self

    def describe(self, arrivals: Arrivals) -> str:
        load = wording.load(arrivals) + (f" {self.rate_words}" if self._sets(arrivals) else "")
        inputs, outputs = self.means
        return f"{' '.join(self.name.split())}: {load.strip()}, {inputs:,} tokens in and {outputs:,} out on average"

    def notes_at(self, arrivals: Arrivals) -> tuple[Note, ...]:
        chance = ", and arrive at random" if arrivals.rate else ""
        text = f"Requests are drawn to match the lengths of the {self.count:,} in the metrics{chance}."
        return (*self.notes, Note("metrics_drawn", text))

    def warnings_at(self, arrivals: Arrivals) -> tuple[Note, ...]:
        """A doubt about the rate holds only while that rate is used."""
        if self.rate is None and arrivals.users == 1:
            text = (
                f"The metrics do not say what time they cover, so the rate is unknown. Give {setting('rate')}, an "
                f"earlier dump as {setting('before')}, or the server's age as {setting('window')}."
            )
            return Note("metrics_no_rate", text), *self.warnings
        return tuple(each for each in self.warnings if self._sets(arrivals) or kind_of(each) != "metrics_mean_rate")

    def _sets(self, arrivals: Arrivals) -> bool:
        return self.rate is not None and arrivals.rate == self.rate

    @collector_paused()
    def generate(self, arrivals: Arrivals, *, rescaled: bool) -> list[Request]:
        bins = tuple(range(BINS))
        prompts, answers = (
            synthetic.stratified(bins, arrivals.count, np.random.default_rng([stream, arrivals.seed]))
            for stream in (_PROMPTS, _ANSWERS)
        )
        inputs = self._inputs[prompts]
        outputs = np.minimum(self._outputs[answers], self.context - inputs)
        columns = listed(inputs), listed(outputs), listed(self._cached[prompts])
        rows = zip(synthetic.arrival_times(arrivals, rescaled=rescaled), *columns, strict=True)
        return [Request(time, prompt, answer, cached_tokens=cached) for time, prompt, answer, cached in rows]

    @property
    def _inputs(self) -> Ints:
        return lengths_of(self.prompts, self.context - 1)

    @property
    def _outputs(self) -> Ints:
        return lengths_of(self.answers, self.context - 1)

    @cached_property
    def _cached(self) -> Ints:
        """The hit of each of `_inputs`. The slowest first tokens are those of long prompts that missed, so where the
        server counts computed tokens too, the longest prompts get the most of those."""
        inputs, hit_rate = self._inputs, self.observed.hit_rate or 0.0
        cached = inputs * hit_rate
        if hit_rate and self.computed and (by_rank := np.maximum(inputs - lengths_of(self.computed), 0)).any():
            cached = by_rank * (cached.sum() / by_rank.sum())
        return np.asarray(np.minimum(np.rint(cached), inputs - 1), dtype=np.int64)
