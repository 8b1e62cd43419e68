"""The text of a server's /metrics, and the period that one or two such dumps cover."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from prometheus_client.parser import text_string_to_metric_families

from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.workloads.metrics.period import Period, Readings, one_deployment
from inferplan.workloads.metrics.series import FULL_NAME, GAUGE_NAMES, Labels, Matcher, Sample, matching, sample_of

_NAME = re.compile(r"[\w:]+")
_EXEMPLAR = re.compile(r" # \{.*")
_MOST_VALUE = 1e18
_FIRST_TIME_S = 1e8  # in 1973
_LEAST_BETWEEN_FILES_S = 5  # files that are closer in time were probably copied together
NO_SERIES = "no metrics of vLLM or SGLang; SGLang needs --enable-metrics, and vLLM's --disable-log-stats removes them"


@dataclass(frozen=True)
class Dump:
    name: str
    samples: list[Sample]
    time_s: float | None = None  # when it was taken, by its own timestamps or by the clock
    saved_s: float | None = None  # when its file was last changed

    @property
    def started_s(self) -> float | None:
        """vLLM makes its counters as it starts."""
        return min((each.value for each in Readings(self.samples).of("started")), default=None)


def parse(text: str, name: str) -> Dump:
    """Only the lines of the series that are read have to be valid."""
    samples: dict[tuple[str, str, Labels], Sample] = {}
    times = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not (start := _NAME.match(line)) or not FULL_NAME.fullmatch(start[0]):
            continue
        try:
            sample, time_s = _parse_line(line)
        except (ValueError, IndexError, KeyError, OverflowError):
            raise _wrong(name, f"line {number} is cut short or is no valid sample") from None
        if sample[:3] in samples:
            two = f"keep one scrape in a file, and give an earlier one as {setting('before')}"
            raise _wrong(name, f"line {number} repeats a series; {two}")
        samples[sample[:3]] = sample
        times += [time_s] if time_s else []
    if not samples and re.match(r"\s*[\[{]|[^#\n{]*,", text):
        message = f"{name} is JSON or CSV, not what /metrics gives; a log of requests goes in {setting('trace')}"
        raise InferplanError(message, argument="metrics")
    if not samples:
        raise InferplanError(f"{name} has {NO_SERIES}", argument="metrics")
    _check_histograms(name, list(samples.values()))
    return Dump(name, list(samples.values()), max(times, default=None))


def _parse_line(line: str) -> tuple[Sample, float | None]:
    (family,) = text_string_to_metric_families(_EXEMPLAR.sub("", line))
    (read,) = family.samples
    sample = sample_of(read.name, read.labels, float(read.value))
    if sample is None or not (0 <= sample.value <= _MOST_VALUE or sample.name == "gpu_prefix_cache_hit_rate"):
        raise ValueError
    if sample.name.endswith("_bucket") and not float(sample.label("le")) >= 0:
        raise ValueError
    if read.timestamp is None:
        return sample, None
    # The parser takes a timestamp for milliseconds, and OpenMetrics writes seconds.
    time_s = float(read.timestamp)
    time_s *= 1000 if time_s < _FIRST_TIME_S else 1
    if not _FIRST_TIME_S < time_s < 1000 * _FIRST_TIME_S:
        raise ValueError
    return sample, time_s


def _check_histograms(name: str, samples: Sequence[Sample]) -> None:
    """A file that ends early, or a filter, must not leave a sum without its count."""
    present = {(sample.name, sample.without("le")) for sample in samples}
    for sample in samples:
        base, _, part = sample.name.rpartition("_")
        for other in ("sum", "count") if part in ("sum", "count", "bucket") else ():
            if (f"{base}_{other}", sample.without("le")) not in present:
                raise _wrong(name, f"a series of {base} lacks its _{other}, so the dump is not whole")


def _wrong(name: str, problem: str) -> InferplanError:
    return InferplanError(f"{name}: {problem}", argument="metrics")


def picked(dump: Dump, matchers: Sequence[Matcher]) -> Dump:
    samples = matching(dump.samples, matchers)
    if not any(sample.name not in GAUGE_NAMES for sample in samples):
        problem = f"no series with these {setting('labels')}" if matchers else "no counter of requests"
        raise InferplanError(f"{dump.name} has {problem}", argument="labels" if matchers else "metrics")
    return replace(dump, samples=samples)


def since_start(dump: Dump, window_s: float | None) -> Period:
    started_s = dump.started_s
    if window_s is None and dump.time_s and started_s and dump.time_s > started_s:
        window_s = dump.time_s - started_s
    return replace(_period(dump.name, dump.samples, dump.samples, [], window_s), is_lifetime=True)


def between(before: Dump, after: Dump, window_s: float | None) -> tuple[Period, list[Note]]:
    """If the server restarted in between, the period is that since the restart."""
    earlier = {sample[:3]: sample.value for sample in before.samples if sample.name not in GAUGE_NAMES}
    counters = [sample for sample in after.samples if sample.name not in GAUGE_NAMES]
    if not any(sample[:3] in earlier for sample in counters) and any(earlier.values()):
        raise InferplanError(f"{before.name} and {after.name} have no series in common", argument="before")
    fell = {each.server for each in counters if each.value < earlier.get(each[:3], 0)}
    starts, earlier_starts = _starts(after), _starts(before)
    moves = {server: starts[server] - earlier_starts[server] for server in starts.keys() & earlier_starts.keys()}
    if any(move < 0 or (move == 0 and server in fell) for server, move in moves.items()):
        message = f"{before.name} is later than {after.name}, or of another server; {setting('before')} is the earlier"
        raise InferplanError(message, argument="before")
    restarted = fell | {server for server, move in moves.items() if move}
    if restarted >= {each.server for each in counters}:
        text = "The counters began again between the two dumps, so the figures are those since that restart."
        return since_start(after, None), [Note("metrics_restart", text)]

    gains = [
        each if each.server in restarted else each._replace(value=each.value - earlier.get(each[:3], 0))
        for each in counters
    ]
    window_s, notes = (window_s, []) if window_s else _apart(before, after)
    if restarted:
        text = "Some servers restarted between the two dumps. What they served before that is lost from the rate."
        notes.append(Note("metrics_restart", text))
    return _period(
        f"the time from {before.name} to {after.name}", gains, after.samples, before.samples, window_s
    ), notes


def _starts(dump: Dump) -> dict[Labels, float]:
    latest_first = sorted(Readings(dump.samples).of("started"), key=lambda each: -each.value)
    return {each.server: each.value for each in latest_first}


def _apart(before: Dump, after: Dump) -> tuple[float, list[Note]]:
    if before.time_s and after.time_s and after.time_s > before.time_s:
        return after.time_s - before.time_s, []
    window_s = (after.time_s or after.saved_s or -math.inf) - (before.time_s or before.saved_s or math.inf)
    if not window_s >= _LEAST_BETWEEN_FILES_S:
        message = f"the dumps do not say how far apart they were taken; give that as {setting('window', '10m')}"
        raise InferplanError(message, argument="window")
    text = (
        f"The dumps are taken to be {window_s:,.0f} s apart, from the times of their files. If those were copied, "
        f"give {setting('window')}."
    )
    return window_s, [Note("metrics_file_times", text)]


def _period(name: str, gains: list[Sample], last: list[Sample], first: list[Sample], seconds: float | None) -> Period:
    engine, matchers = one_deployment(name, gains)
    counted, at_end, at_start = (Readings(matching(samples, matchers)) for samples in (gains, last, first))
    return Period(engine, counted, at_end, at_start, seconds)
