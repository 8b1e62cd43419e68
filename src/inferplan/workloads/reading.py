"""From a request log to a trace. Formats are told apart by their columns, never by the file's name."""

import fnmatch
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from inferplan import checks, files, settings, units
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.workloads import buckets, columns, contents, latencies, rows, times, usage
from inferplan.workloads.arrays import Floats, Ints, collector_paused
from inferplan.workloads.contents import Content
from inferplan.workloads.exports import Skip
from inferplan.workloads.frames import Frame
from inferplan.workloads.parsing import read_frame, read_table
from inferplan.workloads.table import Table
from inferplan.workloads.trace import Trace
from inferplan.workloads.usage import Usage

LIMIT_MIB = 512
_MAIN_FILE, _SIDE_FILES = "0_trace.jsonl*", "[1-5]_*.jsonl*"  # RAGPulse's
_COARSE_TICK_S = 0.1
_BUNCHED_SHARE = 0.25
_LONG_ENOUGH = 30  # gaps, for one of them to stand out
_SHORTEST_RUN = 100  # rows; a shorter one is rows out of order, not a recording of its own


@dataclass(frozen=True)
class Options:
    """How to read a log."""

    model: str | None
    named: Mapping[str, str]  # the user's names for columns, by role
    unwanted: set[str]  # the roles to do without
    time_unit: str | None

    @classmethod
    def of(cls, model: str | None, names: columns.ColumnNames, time_unit: str | None) -> "Options":
        given = columns.parse(names)
        unwanted = {role for role, name in given.items() if name == columns.NO_COLUMN} - set(columns.REQUIRED)
        named = {role: name for role, name in given.items() if role not in unwanted}
        return cls(model, named, unwanted, times.parse_unit(time_unit))


def read_file(path: files.PathLike, options: Options) -> Trace:
    file = _trace_file(path)

    def part_lengths() -> dict[contents.Name, int]:
        sides = sorted(set(file.parent.glob(_SIDE_FILES)) - {file})
        return _part_lengths((files.read_text(side, limit_mib=LIMIT_MIB), str(side)) for side in sides)

    trace = read_log(files.read_text(file, limit_mib=LIMIT_MIB), str(file), options, part_lengths)
    return replace(trace, name=file.name, path=Path(path).expanduser().absolute())


def side_lengths(beside: Mapping[str, bytes], limit_mib: int) -> dict[contents.Name, int]:
    """As from a folder that holds these files, by name."""
    sides = sorted(fnmatch.filter(beside, _SIDE_FILES))
    return _part_lengths((files.decode(beside[name], name, limit_mib=limit_mib), name) for name in sides)


def log_among(names: Iterable[str]) -> str:
    """Which of several files is the log."""
    if not (found := sorted(fnmatch.filter(names, _MAIN_FILE))):
        message = "choose one log; only RAGPulse is read from several files, 0_trace.jsonl and those numbered 1 to 5"
        raise InferplanError(message, argument="trace")
    return found[0]


def _part_lengths(sides: Iterable[tuple[str, str]]) -> dict[contents.Name, int]:
    return {part: tokens for text, name in sides for part, tokens in contents.part_lengths(text, name).items()}


def _trace_file(path: files.PathLike) -> Path:
    try:
        file = Path(path).expanduser()
        if not file.is_dir():
            return file
        found = sorted(file.glob(_MAIN_FILE))
    except (TypeError, OSError, ValueError, RuntimeError):
        raise InferplanError(f"cannot read {checks.quoted(path)}: not a usable path") from None
    if not found:
        raise InferplanError(f"{file} is a folder; name the log in it (only RAGPulse is read as a folder)")
    return found[0]


@collector_paused()
def read_log(text: str, name: str, options: Options, part_lengths: contents.PartLengths = dict) -> Trace:
    return _trace_of(read_table(text, name, options.named), options, part_lengths)


@collector_paused()
def read_rows(frame: Frame, options: Options) -> Trace:
    return _trace_of(read_frame(frame, options.named), options, dict)


def _trace_of(table: Table, options: Options, part_lengths: contents.PartLengths) -> Trace:
    # Cached tokens may have to be added to the prompt, even where their hits are not wanted.
    for role in options.unwanted - {"cached"}:
        table.forget(role)
    column_notes = _choose_time(table)
    buckets.settle_column(table)
    served, counts, model_notes = _served(table, options.model)
    notes = [*rows.left_out_notes(table), *column_notes, *model_notes, *served.notes]

    content = Content()
    has_hits = served.cached is not None and served.cached.any() and "cached" not in options.unwanted
    if counts is None and (not has_hits or "blocks" in table.cells):
        content = contents.read(table, served.inputs.tolist(), part_lengths)
    times_s = np.zeros(len(table))
    if "time" in table.cells:
        times_s = times.arrival_times(table, options.time_unit, _usual_time_unit(table, content))
        times_s, run_notes = _join_runs(table, times_s)
        notes += run_notes
    until_end_ms = latencies.since_arrival_ms(table, "end", options.time_unit)
    if counts is None:
        buckets.refuse_bare_periods(table, times_s, until_end_ms)
        measured = latencies.read(table, until_end_ms, options.time_unit)
        trace = _in_order(table, served, Content() if has_hits else content, times_s, measured)
    else:
        trace = buckets.spread_out(table, served, counts, times_s, until_end_ms)
    if "time" in table.cells and len(trace) > 1 and not trace.duration_s:
        advice = f"Give {setting('rate')} or {setting('users')} to send them over time."
        notes.append(Note("no_times", f"Every row has the same time, so all requests come at once. {advice}"))
    return replace(trace, hits=trace.logged_hits if has_hits else trace.hits, notes=(*notes, *trace.notes))


def _served(table: Table, model: str | None) -> tuple[Usage, Ints | None, list[str]]:
    """Leaves in the table the requests that were answered, each once. Gives their tokens, how many requests each row
    stands for if it is a sum, and notes on their models."""
    if model is not None:
        rows.keep_model(table, model)
    rows.drop_failures_and_totals(table)
    if (counts := buckets.counts_of(table)) is not None:
        table.drop((counts == 0) & ~table.blank("requests") | table.blank("requests") & table.blank("input"), None)
        counts = buckets.counts_of(table)
    models, names = rows.models_of(table)
    inputs, outputs, cached, notes = usage.read(table, models, names)
    repeated = rows.repeats(table, inputs, outputs)
    failed = ((inputs == 0) | (outputs == 0)) & ~repeated
    table.left_out[Skip.REPEAT] += int(repeated.sum())
    table.left_out[Skip.FAILED] += int(failed.sum())
    kept = ~(repeated | failed)
    if not kept.any():
        raise InferplanError(f"{table.name} holds no request with both input and output tokens and no error")
    table.drop(~kept, None)
    if counts is not None and not (counts := counts[kept]).all():
        raise table.bad_cell("requests", int(np.argmin(counts)), "a number of requests")
    served = Usage(inputs[kept], outputs[kept], None if cached is None else cached[kept], notes)
    if model is None:
        return served, counts, rows.model_notes(models[kept], names, counts)
    return served, counts, [Note("one_model", f"Only the requests to {checks.quoted(names[-1])} are read.")]


def _in_order(
    table: Table, served: Usage, content: Content, times_s: Floats, measured: tuple[dict[str, Floats], list[str]]
) -> Trace:
    inputs, outputs, cached, _ = served
    order = np.arange(len(table))
    if "time" in table.cells:
        # Ties are broken by content, so that the order of the rows does not matter, and not by length, which would
        # put the short requests of every burst first.
        ties = content.tie_breaks() or ((inputs * 40503 + outputs) * 2654435761 % 65521)
        order = np.lexsort([outputs if cached is None else cached, outputs, inputs, np.asarray(ties), times_s])
    trace = Trace(
        table.name,
        np.round(times_s[order] - times_s[order[0]], 6),
        inputs[order],
        outputs[order],
        logged_hits=None if cached is None else cached[order],
        latencies={name: values[order] for name, values in measured[0].items()},
    )
    trace = content.added_to(trace, order.tolist())
    return replace(trace, notes=(*measured[1], *trace.notes))


def _usual_time_unit(table: Table, content: Content) -> str | None:
    """The unit of a published format's bare numbers."""
    if columns.squashed(table.header_of["time"]) != "timestamp":
        return None
    is_burstgpt = table.has("requesttokens", "responsetokens", "logtype")
    is_bailian = table.has("chatid", "parentchatid", "hashids")
    if is_burstgpt or is_bailian or contents.has_named_parts(table):
        return "s"
    is_mooncake = table.has("inputlength", "outputlength", "hashids") and content.block_tokens == 512
    return "ms" if is_mooncake else None


def _choose_time(table: Table) -> list[str]:
    """Leaves the arrivals under the role "time". Beside dates that have a clock, `time_ms` is something else."""
    notes: list[str] = []
    header = table.header_of.get("time")
    if "date" in table.cells and (header is None or times.are_dates_the_arrivals(table)):
        table.rename("date", "time")
        if header is not None:
            text = f"Arrivals are read from {checks.quoted(table.header_of['time'])}, not {checks.quoted(header)}"
            notes.append(Note("time_column", f"{text}; {setting('columns')} can name either as the time."))
    elif table.is_batch and header is None:
        notes.append(Note("no_times", "These are the results of a batch, so all requests come at once."))
    elif header is None:
        text = f"No time column was found ({setting('columns')} can name one), so all requests come at once."
        notes.append(Note("no_times", text))
    elif columns.words(header)[:1] == ["time"] and columns.unit_in(header):
        text = "The time column is read as when each request arrived, not as how long it took."
        notes.append(Note("time_column", text))
    return notes


def _join_runs(table: Table, times_s: Floats) -> tuple[Floats, list[Note]]:
    """A log whose clock starts again. RAGPulse's runs are one week and the next; others may be servers side by side."""
    restarts = np.flatnonzero(np.diff(times_s) < -times_s.max() / 2) + 1
    if not len(restarts) or np.diff([0, *restarts, len(times_s)]).min() < _SHORTEST_RUN:
        return times_s, []
    note = f"Time starts again at {table.counted_in} {table.lines[restarts[0]]:,}; the {len(restarts) + 1} runs"
    if not contents.has_named_parts(table):
        return times_s, [Note("clock_restarts", f"{note} are overlaid.")]
    runs = np.split(times_s, restarts)
    starts = np.cumsum([0, *(run.max() for run in runs[:-1])])
    joined = np.concatenate([run + start for run, start in zip(runs, starts, strict=True)])
    return joined, [Note("clock_restarts", f"{note} play in turn.")]


def select(trace: Trace, speed: float, start_s: float | None, duration_s: float | None, spread_ticks: bool) -> Trace:
    """The stretch of a trace to replay, at its new pace. `start_s` and `duration_s` are in the trace's own time."""
    speed = settings.checked("speed", speed)
    from_s = settings.checked("start_s", start_s) or 0.0
    end_s = from_s + (settings.checked("duration_s", duration_s) or np.inf)
    start, stop = np.searchsorted(trace.times_s, [from_s, end_s]).tolist()
    if start == stop:
        message = f"{trace.name} lasts {trace.duration_s:,.6g} s and has no request in the stretch from {from_s:,.6g} s"
        raise InferplanError(message, argument="start_s")
    trace = trace.part(start, stop)

    times_s, notes = trace.times_s, list(trace.notes)
    gaps = np.diff(times_s)
    tick = times.tick_s(times_s)
    if tick and spread_ticks:
        times_s = times.spread_over_ticks(times_s, tick)
        text = f"Arrivals with one time stamp were spread over the next {units.duration(tick * 1000)}."
        notes.append(Note("ticks_spread", text))
    elif tick and tick >= _COARSE_TICK_S and np.mean(gaps == 0) > _BUNCHED_SHARE:
        text = (
            f"Arrivals are bunched on ticks about {units.duration(tick * 1000)} apart, which inflates the tail of "
            f"TTFT; {setting('spread_ticks')} evens each tick out."
        )
        notes.append(Note("coarse_ticks", text))
    if len(gaps) >= _LONG_ENOUGH and gaps.max() > trace.duration_s / 2:
        pause = units.duration(float(gaps.max()) * 1000)
        notes.append(Note("long_pause", f"One pause of {pause} is most of the trace, so its mean rate says little."))
    if speed != 1:
        notes.append(Note("trace_speed", f"Replayed at {speed:g} times the recorded pace."))
    return replace(trace, times_s=times_s / speed, speed=speed, notes=tuple(notes))
