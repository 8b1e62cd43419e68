"""A description of traffic."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from inferplan import checks, files, units
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.records import Record, plain
from inferplan.workloads import arguments, arrivals, presets, restating, wording
from inferplan.workloads.arrivals import Arrivals
from inferplan.workloads.columns import ColumnNames
from inferplan.workloads.frames import Frame, is_frame
from inferplan.workloads.observed import Observed
from inferplan.workloads.presets import Preset
from inferplan.workloads.request import MAX_PIECES, Request
from inferplan.workloads.shape import Shape

if TYPE_CHECKING:
    from datetime import datetime, timedelta

    from inferplan.workloads.curve import RateCurve
    from inferplan.workloads.metered import Metered
    from inferplan.workloads.rates import UploadedRates
    from inferplan.workloads.rhythm import Rhythm
    from inferplan.workloads.trace import Trace  # needs numpy, which loads only once requests are read or drawn

MAX_GENERATED = 10_000_000
_LEAST_FOR_PRESET = 200  # to draw its rare long requests too
_LEAST_FOR_METRICS = 3000  # at a rate; real lengths have long tails
_LENGTHS = ("input_tokens", "output_tokens")


@dataclass(frozen=True)
class Workload(Record):
    """Requests of a mean length, from `users` in a closed loop or at a `rate` per second.

    `requests` alone is a job, sent all at once. Shared text is part of `input_tokens`, not on top of it.
    """

    input_tokens: int
    output_tokens: int
    _: KW_ONLY
    users: int | None = None
    rate: float | None = None
    requests: int | None = None
    spread: float = 0.0  # lengths are uniform in mean * (1 +- spread)
    burstiness: float = 1.0  # 1 is Poisson, lower is burstier, inf is evenly spaced
    think_s: float = 0.0  # a user's pause between an answer and the next request
    seed: int = 0
    system_tokens: int = 0  # a system prompt that every request starts with
    prefix_tokens: int = 0  # then the prefix of one of `prefix_groups` groups
    prefix_groups: int = 0
    prompts_per_group: int = 0  # fixed prompts that come again; 0: every request ends in new text
    documents: int = 0  # then so many of a pool of documents, in any order
    document_tokens: int = 512
    document_pool: int = 0
    document_skew: float = 0.0  # Zipf exponent of their popularity
    turns: int = 1  # of a chat, each repeating the prompt and the answer before it
    turn_gap_s: float = 30.0  # from one turn to the next, at a rate
    _trace: "Trace | None" = None
    _preset: Preset | None = None
    _observed: Observed | None = None
    _metrics: "Metered | None" = None
    _rhythm: "Rhythm | None" = None

    def __post_init__(self) -> None:
        vars(self).update(arguments.completed(self._arguments))
        if (self._trace or self._preset) and (self.spread or self._shape.has_sharing):
            raise InferplanError("a trace or a preset brings its own spread and shared text, and takes no others")
        if self._metrics and self._changed.keys() - {*arguments.OF_THE_LOAD, "burstiness"}:
            raise InferplanError("metrics bring their own lengths and cache hits, and take no others")
        if self._rhythm and self.rate is None:
            message = f"{setting('curve')} shapes a {setting('rate')}, and cannot go with {setting('users')} or a job"
            raise InferplanError(message, argument="curve")
        self._shape.check()
        if self._preset and self.longest_tokens > units.MAX_TOKENS:
            raise InferplanError(
                f"with these means the {self._preset.name} preset's longest request has {self.longest_tokens:,} "
                f"tokens, over the limit of {units.MAX_TOKENS:,}; lower {setting('input_tokens')} or "
                f"{setting('output_tokens')}"
            )

    @classmethod
    def preset(
        cls,
        name: str,
        rate: float | None = None,
        *,
        users: int | None = None,
        requests: int | None = None,
        think_s: float = 0.0,
        seed: int = 0,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        burstiness: float | None = None,
    ) -> "Workload":
        """Typical `chat`, `code`, `rag` or `agent` traffic, summarised from published traces.

        Another mean length stretches every prompt, or every answer, in proportion: the longest grows with the mean.
        """
        load = cls(1, 1, rate=rate, users=users, requests=requests, think_s=think_s, seed=seed)
        typical = load._like(presets.load(checks.one_of("preset", name, presets.PRESETS)))
        overrides = {"input_tokens": input_tokens, "output_tokens": output_tokens, "burstiness": burstiness}
        return replace(typical, **_given(overrides))

    def _like(self, preset: Preset) -> "Workload":
        return replace(self, _preset=preset, **preset.arguments_at(self.rate))

    @classmethod
    def from_trace(
        cls,
        path: "files.PathLike | Frame",
        model: str | None = None,
        *,
        columns: ColumnNames = None,
        time_unit: str | None = None,
        speed: float = 1.0,
        start_s: float | None = None,
        duration_s: float | None = None,
        requests: int | None = None,
        spread_ticks: bool = False,
    ) -> "Workload":
        """The requests of a log, in a file or a pandas or polars DataFrame: all of them, or those to one `model`.

        `columns` names any that are not recognised: {"input": "size"}.
        """
        from inferplan.workloads import reading

        options = reading.Options.of(model, columns, time_unit)
        stretch: dict[str, Any] = {"speed": speed, "start_s": start_s, "duration_s": duration_s}
        stretch["spread_ticks"] = spread_ticks
        if is_frame(path):
            return cls._of_trace(reading.select(reading.read_rows(path, options), **stretch), requests)
        file = cast(files.PathLike, path)
        trace = reading.select(reading.read_file(file, options), **stretch)
        trace = restating.read_with(trace, os.fspath(file), model, columns, time_unit, requests, stretch)
        return cls._of_trace(trace, requests)

    @classmethod
    def from_trace_data(
        cls,
        data: bytes,
        name: str,
        *,
        model: str | None = None,
        columns: ColumnNames = None,
        time_unit: str | None = None,
        speed: float = 1.0,
        start_s: float | None = None,
        duration_s: float | None = None,
        requests: int | None = None,
        spread_ticks: bool = False,
        limit_mib: int = 128,
        beside: Mapping[str, bytes] | None = None,
        path: str | None = None,
    ) -> "Workload":
        """As `from_trace`, for an upload of at most `limit_mib` once unzipped. `name` is only shown, never opened.

        `beside` holds the other files of its folder, by name. `path` is where a command would find the same log.
        """
        from inferplan.workloads import reading

        text = files.decode(data, name, limit_mib=limit_mib)
        options = reading.Options.of(model, columns, time_unit)
        trace = reading.read_log(text, name, options, lambda: reading.side_lengths(beside or {}, limit_mib))
        trace = reading.select(trace, speed, start_s, duration_s, spread_ticks)
        stretch = {"speed": speed, "start_s": start_s, "duration_s": duration_s, "spread_ticks": spread_ticks}
        if path:
            trace = restating.read_with(trace, path, model, columns, time_unit, requests, stretch)
        return cls._of_trace(trace, requests)

    @classmethod
    def _of_trace(cls, trace: "Trace", requests: int | None = None) -> "Workload":
        count = arguments.checked("requests", requests) or len(trace)
        trace = trace.part(0, count)
        if trace.rate is not None and not arguments.MIN_RATE <= trace.rate <= arguments.MAX_RATE:
            raise InferplanError(
                f"{trace.name} comes to {trace.rate:.3g} requests a second; check {setting('time_unit')} and "
                f"{setting('speed')}",
                argument="time_unit",
            )
        return cls(*trace.means, rate=trace.rate, requests=count, _trace=trace, _observed=trace.observed)

    @classmethod
    def from_metrics(
        cls,
        source: files.PathLike,
        *,
        before: files.PathLike | None = None,
        window: "str | float | timedelta | None" = None,
        end: "str | float | datetime | None" = None,
        labels: str | Mapping[str, str] | None = None,
        token_env: str | None = None,
        timeout_s: float | None = None,
    ) -> "Workload":
        """Traffic like that in the metrics of vLLM or SGLang: a dump, or the address of a server or of Prometheus.

        `window` is the time that the figures cover: since the dump `before`, since a single dump's server started, or
        of Prometheus's history up to `end`. A server's address is watched for that long. From Prometheus, `rate` is
        that of the busiest five minutes; otherwise it is the mean, or None if no time is known.
        """
        from inferplan.workloads import metrics

        remote = {"end": end, "token_env": token_env, "timeout_s": timeout_s}
        return cls._of_metrics(metrics.read(source, before=before, window=window, labels=labels, **remote))

    @classmethod
    def _of_metrics(cls, metrics: "Metered") -> "Workload":
        return cls(*metrics.means, rate=metrics.rate, _observed=metrics.observed, _metrics=metrics)

    def sampled(self, context: int | None = None) -> "Workload":
        """Of metrics, as many requests as a run needs, none past a `context` that the server's may have kept within.
        Any other workload stays as it is."""
        if self._metrics is None:
            return self
        metrics = self._metrics if context is None else self._metrics.within(context)
        return replace(self, requests=self.requests or (None if self._rhythm else self._usual_count), _metrics=metrics)

    def as_observed(self, most_requests: int | None = None) -> list["Workload"]:
        """The traffic under which anything was observed, at its own pace and with its own `observed`.

        Prometheus's history comes as a few stretches, and a log is cut into parts of `most_requests`. The busiest
        is first.
        """
        if self._metrics is not None:
            return list(map(self._of_metrics, self._metrics.stretches or [self._metrics]))
        if self._trace is None or self._observed is None:
            return []
        trace = self._trace
        if trace.speed != 1:
            trace = replace(trace, times_s=trace.times_s * trace.speed, speed=1.0)
        count = -(-len(trace) // (most_requests or len(trace)))
        cuts = pairwise(len(trace) * part // count for part in range(count + 1))
        return sorted((self._of_trace(trace.part(*cut)) for cut in cuts), key=lambda part: -(part.rate or 0))

    def with_load(
        self,
        rate: float | None = None,
        users: int | None = None,
        requests: int | None = None,
        seed: int | None = None,
        think_s: float | None = None,
    ) -> "Workload":
        """The same kind of traffic at another load or length. What is not given stays as it is."""
        if rate is None and users is None:
            rate, users = self.rate, self.users
        burstiness = None
        if self._preset and self.burstiness == self._preset.burstiness_at(self.rate):
            burstiness = self._preset.burstiness_at(arguments.checked("rate", rate))
        changes = {"requests": requests, "seed": seed, "think_s": think_s, "burstiness": burstiness}
        return replace(self, rate=rate, users=users, **_given(changes))

    def with_curve(self, curve: "files.PathLike | UploadedRates | None") -> "Workload":
        """The rate follows a shape and keeps its mean, for as long as the shape lasts. None makes it steady again.

        `curve` is "daily", "recorded" for what Prometheus saw, or a file of rates, usage buckets or requests. Where no
        load is given, a file brings its own mean.
        """
        if curve is None:
            return replace(self, _rhythm=None) if self._rhythm else self
        from inferplan.workloads import rates

        if self.is_replay:
            message = f"a log has its own times; to lend them to other requests, give it as {setting('curve')} alone"
            raise InferplanError(message, argument="curve")
        rhythm, rate = rates.rhythm_of(curve, self._metrics), self.rate
        if self._metrics and self._metrics.curve and rate == self._metrics.rate:
            rate = self._metrics.curve.mean  # in place of the busiest time's
        if rate is None and self.users in (None, 1) and rhythm.stated != rates.DAILY:
            rate = min(max(rhythm.mean, arguments.MIN_RATE), arguments.MAX_RATE)
        return replace(self if rate is None else self.with_load(rate), requests=None, _rhythm=rhythm)

    def busiest(self, requests: int) -> "Workload":
        """The stretch of a trace in which so many requests arrive fastest. Other loads are only cut short."""
        requests = min(arguments.checked("requests", requests or 0), self.count)
        trace = self._trace
        if trace is None or trace.rate is None or self.rate is None or requests >= len(trace):
            return self.with_load(requests=requests)
        part = trace.busiest(requests)
        rate = min(arguments.MAX_RATE, (part.rate or trace.rate) * (self.rate / trace.rate))
        inputs, outputs = part.means
        return replace(self, input_tokens=inputs, output_tokens=outputs, rate=rate, requests=requests, _trace=part)

    @property
    def _arguments(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _DEFAULTS}

    @cached_property
    def _shape(self) -> Shape:
        return Shape(**{field.name: getattr(self, field.name) for field in fields(Shape)})

    @cached_property
    def _source(self) -> "Shape | Preset | Trace | Metered":
        """What the requests' lengths and text come from."""
        if self._metrics is not None:
            return self._metrics
        if self._preset is not None:
            return presets.with_means(self._preset, self.input_tokens, self.output_tokens)
        return self._trace or self._shape

    @property
    def _arrivals(self) -> Arrivals:
        return Arrivals(**{field.name: getattr(self, field.name) for field in fields(Arrivals)})

    @property
    def is_job(self) -> bool:
        return self.users is None and self.rate is None

    @property
    def is_trace(self) -> bool:
        return self._trace is not None

    @property
    def is_replay(self) -> bool:
        """Whether requests arrive as a log recorded them, at its own pace or another."""
        return self._trace is not None and self._trace.rate is not None and self.rate is not None

    @property
    def observed(self) -> Observed | None:
        """What the deployment that served this traffic measured, where its log or its metrics say."""
        return self._observed

    @property
    def metrics(self) -> "Metered | None":
        """What it was read from, if that was a server's metrics."""
        return self._metrics

    @property
    def rate_curve(self) -> "RateCurve | None":
        """The rate over time that Prometheus recorded."""
        return None if self._metrics is None else self._metrics.curve

    @property
    def rhythm(self) -> "Rhythm | None":
        """The shape that `with_curve` gave its rate."""
        return self._rhythm

    @property
    def trace_path(self) -> Path | None:
        """The log that it was read from, which no output may replace."""
        return None if self._trace is None else self._trace.path

    @property
    def files_read(self) -> dict[str, Path | None]:
        """Its log or its dumps, by the key of the setting that names each."""
        curve = {"curve": self._rhythm.path} if self._rhythm else {}
        return {"trace": self.trace_path, **curve, **dict(self._metrics.paths if self._metrics else ())}

    @property
    def has_sharing(self) -> bool:
        """Whether anything is known, or made up, about the text that prompts have in common."""
        return self._source.has_sharing

    @property
    def cached_share(self) -> float | None:
        """The share of prompt tokens that came from a cache, as logged or measured. None if that is unknown."""
        if self._trace is not None:
            return self._trace.cached_share
        return None if self._observed is None else self._observed.hit_rate

    @property
    def replays_hits(self) -> bool:
        """Whether each request brings its cache hit from a log or from metrics, and no text that a cache could find."""
        if self._metrics is not None:
            return self._metrics.has_sharing
        return self._trace is not None and self._trace.replays_logged_hits

    @property
    def has_chats(self) -> bool:
        return self._source.has_chats

    @property
    def block_tokens(self) -> int | None:
        """The size of the blocks that a trace gives hashes for."""
        return None if self._trace is None else self._trace.block_tokens

    @property
    def count(self) -> int:
        """How many requests `generate` gives."""
        if self.requests is not None:
            return self.requests
        return self._usual_count if self._metrics is None or self._rhythm else self._metrics.count

    @property
    def _usual_count(self) -> int:
        if self.rate is not None and self._rhythm:
            return max(1, round(self.rate * self._rhythm.duration_s))
        if self.rate is not None:
            count = arrivals.default_count_at(self.rate, self.turn_gap_s if self.has_chats else 0)
            return max(count, _LEAST_FOR_METRICS if self._metrics else 0)
        least = _LEAST_FOR_PRESET if self._preset or self._metrics else 0
        return max(arrivals.default_count_from(self.users or 1, self.turns), least)

    @property
    def longest_input(self) -> int:
        """No prompt is longer."""
        return self._source.longest[0]

    @property
    def longest_tokens(self) -> int:
        """No prompt with its answer is longer."""
        return self._source.longest[1]

    @property
    def _changed(self) -> dict[str, Any]:
        """The arguments that differ from their defaults, or from what the preset or the trace brings."""
        usual = dict(_DEFAULTS)
        if self._preset is not None:
            usual |= self._preset.arguments_at(self.rate)
        if recorded := self._trace or self._metrics:
            usual |= dict(zip(_LENGTHS, recorded.means, strict=True))
        return {key: value for key, value in self._arguments.items() if value != usual[key]}

    @property
    def stated(self) -> dict[str, Any] | None:
        """The settings that make this workload again, by key. None where no flags would, as for an upload."""
        if self._rhythm is not None:
            steady, curve = self.with_curve(None).stated, self._rhythm.stated
            return None if steady is None or curve is None else {**steady, "rate": self.rate, "curve": curve}
        if self._preset is not None:
            return restating.of_preset(self._preset, self._changed)
        if self._metrics is not None:
            return None if self.is_job else restating.of_metrics(self._metrics, self._changed, self._usual_count)
        if self._trace is None:
            return self._changed
        return None if self.is_job and self._trace.rate is not None else restating.of_trace(self._trace, self._changed)

    @property
    def warnings(self) -> tuple[Note, ...]:
        """The arguments that were given and have no effect, and what makes metrics poor evidence."""
        unused = wording.unused_warnings(
            self._changed, self._arrivals, is_replay=self.is_replay, has_chats=self.has_chats, documents=self.documents
        )
        return (*unused, *(self._metrics.warnings_at(self._arrivals) if self._metrics else ()))

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed, changed or left out."""
        if self._rhythm is not None:
            return (*self.with_curve(None).notes, *self._rhythm.notes_at(self.rate or 0))
        if self._metrics is not None:
            return self._metrics.notes_at(self._arrivals)
        if (trace := self._trace) is not None:
            pace = wording.pace_notes(self.rate, trace.rate, trace.slices(self.rate, self.count))
            hits = wording.hit_notes(trace.cached_share or 0) if self.replays_hits else []
            return (*trace.notes, *hits, *pace, *wording.count_notes(self.count, len(trace)))
        origin = wording.preset_notes(self._preset, self.input_tokens, self.output_tokens) if self._preset else []
        return (*origin, *(wording.chat_notes(self._arrivals) if self.has_chats else ()))

    def describe(self) -> str:
        if self._rhythm is not None:
            return f"{self.with_curve(None).describe()}; {self._rhythm.describe(self.rate or 0)}"
        if self._metrics is not None:
            return self._metrics.describe(self._arrivals)
        text = f"{wording.load(self._arrivals)}, {self.input_tokens:,} tokens in and {self.output_tokens:,} out"
        if self._trace is not None:
            count = "" if self.is_job else f"{units.plural(self.count, 'request')}, "
            return f"{' '.join(self._trace.name.split())}: {count}{text} on average"
        if self._preset is not None:
            return f"{self._preset.name} preset: {text} on average"
        return "; ".join([text, *wording.details(self._shape, self._arrivals)])

    def to_dict(self) -> dict[str, Any]:
        derived = ("count", "longest_input", "longest_tokens", "has_sharing", "cached_share", "notes", "warnings")
        return {
            "description": self.describe(),
            "trace": self._trace.name if self._trace else None,
            "preset": self._preset.name if self._preset else None,
            "metrics": self._metrics.name if self._metrics else None,
            **super().to_dict(),
            "observed": plain(self.observed),
            "rate_curve": plain(self.rate_curve),
            "curve": plain(self._rhythm and self._rhythm.at_mean(self.rate or 0)),
            **{name: plain(getattr(self, name)) for name in derived},
        }

    def generate(self, *, rescaled: bool = True) -> list[Request]:
        """The requests in order of arrival. In a closed loop or a job every `arrival_s` is 0.

        Random arrivals are `rescaled` to exactly their mean rate, as a benchmark tool's are and real traffic's are not.
        Likewise, users start their chats together only if `rescaled`.
        """
        requests = self._generate(merge=True, rescaled=rescaled)
        return self._rhythm.follow(requests) if self._rhythm else requests

    def generate_as_listed(self) -> list[Request]:
        """For counting reuse: blocks stay apart, and a trace that names every part of a prompt has no template."""
        requests = self._generate(merge=False)
        if self._trace is None or not self._trace.names_whole_prompts:
            return requests
        return [request._replace(input_tokens=sum(size for _, size in request.pieces) or 1) for request in requests]

    def _generate(self, *, merge: bool, rescaled: bool = True) -> list[Request]:
        source = self._source
        pieces_each = self._trace.pieces_each if self._trace else self.documents + self.turns
        most = min(MAX_GENERATED, int(MAX_PIECES / max(1, pieces_each)))
        if self.count > most:
            message = f"{self.count:,} requests are more than the {most:,} that one run can hold; ask for fewer"
            raise InferplanError(message, argument="requests")
        from inferplan.workloads import synthetic
        from inferplan.workloads.metered import Metered

        if isinstance(source, Metered):
            return source.generate(self._arrivals, rescaled=rescaled)
        if isinstance(source, Shape | Preset):
            return synthetic.generate(source, self._arrivals, rescaled=rescaled)
        if self.rate is None or source.rate is not None:
            return source.replay(self.rate, self.count, self.seed, merge=merge)
        requests = source.replay(None, self.count, self.seed, merge=merge)
        times_s = synthetic.arrival_times(self._arrivals, rescaled=rescaled)
        return [Request(time, *request[1:]) for time, request in zip(times_s, requests, strict=True)]


_DEFAULTS = {field.name: field.default for field in fields(Workload) if not field.name.startswith("_")}


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
