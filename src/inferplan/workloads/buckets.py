"""Usage reports, where a row sums the requests of a minute, an hour or a day."""

import numpy as np

from inferplan import checks, units
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.workloads import columns, numerals
from inferplan.workloads.arrays import Floats, Ints
from inferplan.workloads.table import Table
from inferplan.workloads.trace import Trace
from inferplan.workloads.usage import Usage

MOST_REQUESTS = 2_000_000
_MINUTE_MS = 60_000


def settle_column(table: Table) -> None:
    """A count is a period's, unless each row has a request's id or the count is always 1."""
    if "requests" in table.cells and "requests" not in table.named:
        counts = numerals.numbers(table, "requests", whole=True, refuse=False)
        has_request_ids = columns.squashed(table.header_of.get("id", "id")) != "id"
        if has_request_ids or not (counts > 1).any():
            table.forget("requests")
    if "requests" in table.cells:
        # Here `failed` and `succeeded` are counts, and no verdict on the row.
        table.forget("error")
        table.forget("success")


def counts_of(table: Table) -> Ints | None:
    if "requests" not in table.cells:
        return None
    return numerals.token_counts(table, "requests", columns.MOST_SUMMED, of="requests")


def refuse_bare_periods(table: Table, times_s: Floats, spans_ms: Floats) -> None:
    """Rows that all last the same whole minutes, and start in step, are periods."""
    span_ms = spans_ms[0]
    are_alike = span_ms % _MINUTE_MS == 0 and (spans_ms == span_ms).all()
    if are_alike and times_s.any() and not (np.round(times_s * 1000) % span_ms).any():
        raise InferplanError(
            f"{table.name} sums tokens over periods of {units.duration(span_ms)}, and does not count the requests; "
            f"{setting('columns')} can name their column, as requests=NAME",
            argument="columns",
        )


def spread_out(table: Table, usage: Usage, counts: Ints, times_s: Floats, spans_ms: Floats) -> Trace:
    """Each period's requests at random times in it, which is how a steady rate falls, and with equal lengths."""
    cached = np.zeros_like(counts) if usage.cached is None else usage.cached
    are_means = not {"avg", "average", "mean"}.isdisjoint(columns.words(table.header_of["input"]))
    widths_s = _widths_s(times_s, spans_ms)
    if (total := int(counts.sum())) > MOST_REQUESTS:
        message = f"{table.name} sums {total:,} requests, and at most {MOST_REQUESTS:,} are replayed"
        raise InferplanError(f"{message}; cut out the part that matters")
    sums = [tokens * counts if are_means else tokens for tokens in (usage.inputs, usage.outputs, cached)]
    longest = np.maximum(sums[0], sums[1]) / counts
    if (unfit := (np.minimum(sums[0], sums[1]) < counts) | (longest > units.MAX_TOKENS)).any():
        row = int(np.argmax(unfit))
        problem = f"these tokens cannot be the sums of {units.plural(int(counts[row]), 'request')}"
        raise table.error(row, f"{problem}; for one request a row, give {setting('columns')} as requests=none")

    periods = np.lexsort((*sums, counts, times_s))
    rows = np.repeat(periods, counts[periods])
    places = np.arange(total) - np.repeat(np.cumsum(counts[periods]) - counts[periods], counts[periods])
    inputs, outputs, hits = (tokens[rows] // counts[rows] + (places < tokens[rows] % counts[rows]) for tokens in sums)
    arrivals_s = times_s[rows] + widths_s[rows] * np.random.default_rng(0).random(total)
    order = np.argsort(arrivals_s, kind="stable")
    header = checks.quoted(table.header_of["requests"])
    when = " and random times in their period" if widths_s.any() else ""
    text = (
        f"Each row stands for {header} requests. They get equal lengths{when}, so bursts and long prompts are missed."
    )
    return Trace(
        table.name,
        np.round(arrivals_s[order] - arrivals_s.min(), 6),
        inputs[order],
        outputs[order],
        logged_hits=None if usage.cached is None else hits[order],
        notes=(Note("summed_rows", text),),
    )


def _widths_s(times_s: Floats, spans_ms: Floats) -> Floats:
    """Where no end is given, a period lasts the least time between two starts."""
    steps = np.diff(np.unique(times_s))
    return np.where(np.isnan(spans_ms), steps.min() if len(steps) else 0.0, spans_ms / 1000)
