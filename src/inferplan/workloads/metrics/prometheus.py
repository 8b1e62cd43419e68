"""A range of time from a Prometheus server. It takes `rate` and `increase` of each series, which undoes restarts."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import Any

from inferplan.errors import InferplanError
from inferplan.notes import setting
from inferplan.workloads.metrics import series
from inferplan.workloads.metrics.dumps import NO_SERIES
from inferplan.workloads.metrics.fetch import Client
from inferplan.workloads.metrics.period import FAILED, RANKS, Period, Readings, one_deployment
from inferplan.workloads.metrics.series import FULL_NAME, GAUGE_NAMES, NAMES, Matcher, Sample

_MOST_POINTS = 10_000  # in one query; Prometheus refuses over 11,000
_LONGEST_QUERY_S = 86_400  # keeps each well within its limits of 50 million samples and two minutes
_STEP_S = 60
_LEAST_STEPS = 100
_SEARCH_STEPS = 500
_SAMPLED_S = 3600  # of raw samples, to find how often a server is scraped
_SCRAPES_IN_A_RATE = 2.5  # a rate needs two samples, however they jitter


def is_prometheus(client: Client) -> bool:
    reply = client.get("/api/v1/query", {"query": "1"})
    return reply.status == 200 and b'"resultType"' in reply.body


@dataclass(frozen=True)
class Span:
    """From the first sample in a range to the last."""

    start_s: float
    end_s: float
    scrape_s: float  # between two samples of a series

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s

    @property
    def step_s(self) -> float:
        return _to_ms(max(self.scrape_s, min(_STEP_S, self.duration_s / _LEAST_STEPS)))

    @property
    def rate_window_s(self) -> float:
        return max(self.step_s, _SCRAPES_IN_A_RATE * self.scrape_s)


@dataclass(frozen=True)
class Prometheus:
    client: Client
    matchers: tuple[Matcher, ...]
    names: tuple[str, ...] = ()  # in full, of the series that it has
    engine: str = ""

    @classmethod
    def of_one_deployment(
        cls, client: Client, matchers: tuple[Matcher, ...], start_s: float, end_s: float
    ) -> tuple["Prometheus", Span]:
        server = cls(client, matchers)
        wanted = Matcher("__name__", "=~", FULL_NAME.pattern)
        asked = {"match[]": f"{{{wanted}}}", "start": _to_ms(start_s), "end": _to_ms(end_s)}
        server = replace(server, names=tuple(filter(FULL_NAME.fullmatch, server._data("label/__name__/values", asked))))
        anchors = [name for role in ("finished", "e2e_count") for name in server._named(role)]
        if not anchors:
            raise client.failure(f"has, in that time, {NO_SERIES}")
        span = server._span(anchors, start_s, end_s)
        engine, narrowing = one_deployment(client.address, server._gains(anchors, span.start_s, span.end_s))
        names = tuple(name for name in server.names if name.startswith(engine))
        server = cls(client, (*matchers, *narrowing), names, engine)
        return server, server._span([name for name in anchors if name in names], start_s, end_s)

    def period(self, start_s: float, end_s: float, span: Span) -> Period:
        counters = [name for name in self.names if _short(name) not in GAUGE_NAMES]
        counted = Readings(self._gains(counters, start_s, end_s))
        last, first = (self._gauges(time_s, span.rate_window_s) for time_s in (end_s, start_s))
        return Period(self.engine, counted, last, first, end_s - start_s)

    def rates(self, role: str, span: Span) -> dict[int, float]:
        """Of a counter, summed over its series, by the number of each step that has samples."""
        served = [Matcher("finished_reason", "!=", FAILED)] * (role == "finished")
        window = _range(span.rate_window_s)
        rates = [f"rate({self._selector(name, *served)}{window})" for name in self._named(role)]
        return self._by_step(f"sum({' or '.join(rates)})", span) if rates else {}

    def queue_growth(self, span: Span) -> dict[int, float]:
        """In requests a second."""
        total, window = Matcher("priority", "=", ""), _range(span.rate_window_s)
        deltas = " or ".join(f"delta({self._selector(name, total)}{window})" for name in self._named("waiting"))
        query = f"sum(avg without ({', '.join(RANKS)}) ({deltas})) / {span.rate_window_s:.3f}"
        return self._by_step(query, span) if deltas else {}

    def _named(self, role: str) -> list[str]:
        return [name for short in NAMES[role] for name in self.names if _short(name) == short]

    def _selector(self, name: str, *more: Matcher) -> str:
        matchers = (each for each in (*self.matchers, *more) if each.applies_to(_short(name)))
        return f"{name}{{{','.join(map(str, matchers))}}}"

    def _span(self, anchors: Sequence[str], start_s: float, end_s: float) -> Span:
        """A coarse search for the first and the last sample, then a look at the samples themselves."""
        step_s = _to_ms(max(1.0, (end_s - start_s) / _SEARCH_STEPS))
        counts = " or ".join(f"count_over_time({self._selector(name)}{_range(step_s)})" for name in anchors)
        steps = math.ceil((end_s - start_s) / step_s)
        found = [time_s for time_s, _ in self._points(f"sum({counts})", end_s - (steps - 1) * step_s, step_s, steps)]
        times = [
            [float(time_s) for time_s, _ in each["values"] if time_s >= start_s]
            for at_s, back_s in ([(found[0], step_s), (found[-1], max(step_s, _SAMPLED_S))] if found else [])
            for name in anchors
            for each in self._instant(self._selector(name) + _range(back_s), at_s)
        ]
        gaps = [later - earlier for its in times for earlier, later in pairwise(its)]
        if not gaps:
            these = f" with these {setting('labels')}" if self.matchers else ""
            raise InferplanError(
                f"{self.client.address} has no two samples of a request counter{these} in that time; check "
                f"{setting('window')} and {setting('end')}",
                argument="labels" if self.matchers else "window",
            )
        return Span(min(its[0] for its in times if its), max(its[-1] for its in times if its), _to_ms(median(gaps)))

    def _gains(self, names: Sequence[str], start_s: float, end_s: float) -> list[Sample]:
        parts = math.ceil((end_s - start_s) / _LONGEST_QUERY_S)
        part_s = (end_s - start_s) / parts
        gains: dict[tuple[str, str, series.Labels], float] = defaultdict(float)
        for name in names:
            for part in range(parts):
                # A range leaves out its very start, from Prometheus 3 on.
                query = f"increase({self._selector(name)}{_range(part_s + 0.002)})"
                for sample in self._samples(name, query, end_s - part * part_s):
                    gains[sample[:3]] += sample.value
        return [Sample(*key, value) for key, value in gains.items()]

    def _gauges(self, time_s: float, back_s: float) -> Readings:
        """Of the servers that were up at that time."""
        names = [name for name in self.names if _short(name) in GAUGE_NAMES]
        queries = {name: f"last_over_time({self._selector(name)}{_range(back_s)})" for name in names}
        return Readings(sample for name, query in queries.items() for sample in self._samples(name, query, time_s))

    def _samples(self, name: str, query: str, time_s: float) -> Iterator[Sample]:
        for each in self._instant(query, time_s):
            sample = series.sample_of(name, each["metric"], float(each["value"][1]))
            if sample and 0 <= sample.value < math.inf:
                yield sample

    def _by_step(self, query: str, span: Span) -> dict[int, float]:
        """A rate is asked for as a window ends, and belongs to the step at that window's middle."""
        first_s = span.start_s + span.rate_window_s
        steps = max(1, math.floor((span.end_s - first_s) / span.step_s + 1e-6) + 1)
        points = self._points(query, first_s, span.step_s, steps)
        return {round((time_s - first_s) / span.step_s): value for time_s, value in points}

    def _points(self, query: str, first_s: float, step_s: float, steps: int) -> Iterator[tuple[float, float]]:
        most = max(1, min(_MOST_POINTS, int(_LONGEST_QUERY_S / step_s)))
        for step in range(0, steps, most):
            start_s, end_s = (_to_ms(first_s + at * step_s) for at in (step, min(step + most, steps) - 1))
            asked = {"query": query, "start": start_s, "end": end_s, "step": _range(step_s)[1:-1]}
            for each in self._data("query_range", asked)["result"]:
                points = ((float(time_s), float(value)) for time_s, value in each["values"])
                yield from (point for point in points if math.isfinite(point[1]))

    def _instant(self, query: str, time_s: float) -> list[Any]:
        return list(self._data("query", {"query": query, "time": _to_ms(time_s)})["result"])

    def _data(self, path: str, query: Mapping[str, object]) -> Any:
        reply = self.client.get(f"/api/v1/{path}", query)
        try:
            answer = json.loads(reply.body)
        except (ValueError, RecursionError):
            raise self.client.failure(f"answers a query with HTTP {reply.status} and no JSON") from None
        if answer.get("status") != "success":
            cause = self.client.quoted(str(answer.get("error", f"HTTP {reply.status}")))
            advice = f"try a shorter {setting('window')}, or fewer series with {setting('labels')}"
            raise self.client.failure(f"refuses a query ({cause}); {advice}")
        return answer["data"]


def _short(full_name: str) -> str:
    return full_name.removeprefix("vllm").removeprefix("sglang")[1:]


def _to_ms(seconds: float) -> float:
    return round(seconds, 3)


def _range(seconds: float) -> str:
    return f"[{max(1, round(1000 * seconds))}ms]"
