"""A simulation in detail: a row for each request, a timeline, and series for charts."""

import csv
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Any

import numpy as np

from inferplan import files
from inferplan.errors import InferplanError
from inferplan.files import PathLike
from inferplan.records import FORMAT_VERSION, Record, Row, Tabular, rows_of
from inferplan.simulator.core.readings import StepRun
from inferplan.simulator.core.sequence import CAUSES
from inferplan.simulator.hand_offs import HandOffs
from inferplan.simulator.outcomes import Column, Outcomes
from inferplan.units import PS_PER_MS, PS_PER_S
from inferplan.workloads import SLO

MAX_TIMELINE_REQUESTS = 200_000  # about 300 MB; a browser opens little more
_ROWS_AT_ONCE = 20_000
_PS_PER_US = 10**6

_Event = dict[str, Any]


@dataclass(frozen=True)
class Series(Tabular, Record):
    """Means over equal stretches of the run, for the whole fleet. `time_s` is the middle of each."""

    time_s: tuple[float, ...]
    running: tuple[float, ...]  # in the steps being run
    waiting: tuple[float, ...]  # for their first admission
    kv_share: tuple[float, ...]
    output_tok_s: tuple[float, ...]

    def __iter__(self) -> Iterator[Row]:
        return rows_of(self.to_dict())


class Sampler:
    """Spreads each run of steps over the stretches that it covers, so its memory does not grow with the run."""

    def __init__(self, outcomes: Outcomes, points: int, pool_bytes: int) -> None:
        self._outcomes = outcomes
        self._pool_bytes = max(pool_bytes, 1)
        self._width_ps = int(outcomes.finish_ps.max()) // points + 1
        self._running, self._bytes, self._tokens = ([0.0] * points for _ in range(3))

    def add(self, run: StepRun) -> None:
        width_ps, run_ps = self._width_ps, run.end_ps - run.start_ps
        for point in range(run.start_ps // width_ps, min(run.end_ps // width_ps + 1, len(self._running))):
            start_ps, end_ps = max(run.start_ps, point * width_ps), min(run.end_ps, (point + 1) * width_ps)
            progress = ((start_ps + end_ps) / 2 - run.start_ps) / run_ps
            used_bytes = run.first_bytes + (run.used_bytes - run.first_bytes) * progress
            self._running[point] += run.running * (end_ps - start_ps) / width_ps
            self._bytes[point] += used_bytes * (end_ps - start_ps) / width_ps
            self._tokens[point] += run.output_tokens * (end_ps - start_ps) / run_ps

    def series(self) -> Series:
        outcomes, width_ps = self._outcomes, float(self._width_ps)
        edges_ps = np.arange(len(self._running) + 1) * width_ps
        done = outcomes.completed
        waited_ps = _time_since(outcomes.arrival_ps[done], edges_ps) - _time_since(outcomes.start_ps[done], edges_ps)
        return Series(
            time_s=tuple(((edges_ps[1:] - width_ps / 2) / PS_PER_S).tolist()),
            running=tuple(self._running),
            waiting=tuple((np.diff(waited_ps).clip(0) / width_ps).tolist()),
            kv_share=tuple(used / self._pool_bytes for used in self._bytes),
            output_tok_s=tuple(tokens * PS_PER_S / width_ps for tokens in self._tokens),
        )


def _time_since(times_ps: Column, edges_ps: Column) -> Column:
    """At each edge, the sum of how long ago each earlier time was."""
    times = np.sort(times_ps).astype(np.float64)
    earlier = np.searchsorted(times, edges_ps)
    return np.asarray(earlier * edges_ps - np.concatenate([[0.0], times.cumsum()])[earlier])


def write_csv(path: PathLike, outcomes: Outcomes, slo: SLO | None, hand_offs: HandOffs | None = None) -> None:
    statuses = np.array([f"rejected-{cause}" if cause else "completed" for cause in CAUSES], dtype=object)
    columns = {
        "request": outcomes.index,
        "replica": outcomes.replica,
        "status": statuses[outcomes.cause],
        "arrival_s": (outcomes.arrival_ps / PS_PER_S).round(6),
        "input_tokens": outcomes.input_tokens,
        "output_tokens": outcomes.output_tokens,
        "cached_tokens": outcomes.cached_tokens,
        "preemptions": outcomes.preemptions,
        "queue_ms": outcomes.queue_ms.round(3),
        "ttft_ms": outcomes.ttft_ms.round(3),
        "tpot_ms": np.where(outcomes.output_tokens > 1, outcomes.tpot_ms.round(3), np.nan),
        "e2e_ms": outcomes.e2e_ms.round(3),
        "slo_met": np.full(len(outcomes), np.nan) if slo is None else outcomes.met(slo).astype(np.int8),
        "format_version": np.full(len(outcomes), FORMAT_VERSION),
        **(_hand_off_columns(hand_offs, len(outcomes)) if hand_offs else {}),
    }
    with files.writing(path) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for start in range(0, len(outcomes), _ROWS_AT_ONCE):
            parts = (_cells(column[start : start + _ROWS_AT_ONCE]) for column in columns.values())
            writer.writerows(zip(*parts, strict=True))


def _hand_off_columns(hand_offs: HandOffs, count: int) -> dict[str, Column]:
    """Empty for a request that was rejected."""
    stages, rows = hand_offs.stages_ps, hand_offs.stages_ps["index"].astype(np.int64)
    replicas, transfer_ms = np.full(count, None), np.full(count, np.nan)
    replicas[rows] = stages["replica"].astype(np.int64)
    transfer_ms[rows] = ((stages["link_wait"] + stages["transfer"]) / PS_PER_MS).round(3)
    return {"prefill_replica": replicas, "transfer_ms": transfer_ms}


def _cells(column: Column) -> list[Any]:
    """NaN becomes an empty cell."""
    return list(np.where(np.isnan(column), np.array(None), column) if column.dtype.kind == "f" else column)


@contextmanager
def timeline(
    path: PathLike, outcomes: Outcomes, pools_bytes: list[int], decoders: int
) -> Iterator[Callable[[StepRun], None]]:
    """A file in Chrome's trace event format, and the function that adds steps to it. A replica is a process.
    Any after the first `decoders` only prefill."""
    if len(outcomes) > MAX_TIMELINE_REQUESTS:
        raise InferplanError(
            f"a timeline holds at most {MAX_TIMELINE_REQUESTS:,} requests, not {len(outcomes):,}; simulate fewer",
            argument="requests",
        )
    with files.writing(path) as file:
        file.write(f'{{"format_version": {FORMAT_VERSION}, "displayTimeUnit": "ms", "traceEvents": [')
        separator = "\n"

        def write(events: Iterator[_Event]) -> None:
            nonlocal separator
            for event in events:
                file.write(separator + json.dumps(event, separators=(",", ":")))
                separator = ",\n"

        own = "decode replica" if decoders < len(pools_bytes) else "replica"
        for replica in sorted({*np.unique(outcomes.replica).tolist(), *range(decoders, len(pools_bytes))}):
            write(_names(replica, f"{own if replica < decoders else 'prefill replica'} {replica}"))
            write(_request_events(outcomes, replica))
            write(_queue_events(outcomes, replica))
        ends_ps: dict[int, int] = {}

        def add_run(run: StepRun) -> None:
            if (idle_ps := ends_ps.get(run.replica, 0)) < run.start_ps:
                write(_load_events(run.replica, idle_ps, 0, 0.0))
            ends_ps[run.replica] = run.end_ps
            write(_run_events(run, max(pools_bytes[run.replica], 1)))

        yield add_run
        for replica, end_ps in ends_ps.items():
            write(_load_events(replica, end_ps, 0, 0.0))
        file.write("\n]}\n")


def _run_events(run: StepRun, pool_bytes: int) -> Iterator[_Event]:
    name = "decode" if not run.chunks else "prefill + decode" if run.decoding else "prefill"
    details = {"steps": run.steps, "decoding": run.decoding, "prompt_tokens": sum(new for _, new in run.chunks)}
    yield _slice(name, run.replica, 0, run.start_ps, run.end_ps, details)
    yield from _load_events(run.replica, run.start_ps, run.running, run.used_bytes / pool_bytes)


def _load_events(replica: int, time_ps: int, running: int, kv_share: float) -> Iterator[_Event]:
    yield _counter("running", "requests", replica, time_ps, running)
    yield _counter("KV pool", "%", replica, time_ps, round(100 * kv_share, 2))


def _queue_events(outcomes: Outcomes, replica: int) -> Iterator[_Event]:
    """The requests waiting for their first admission."""
    rows = outcomes.completed & (outcomes.replica == replica)
    arrivals_ps, starts_ps = np.sort(outcomes.arrival_ps[rows]), np.sort(outcomes.start_ps[rows])
    times_ps = np.union1d(arrivals_ps, starts_ps)
    waiting = np.searchsorted(arrivals_ps, times_ps, "right") - np.searchsorted(starts_ps, times_ps, "right")
    for time_ps, count in zip(times_ps.tolist(), waiting.tolist(), strict=True):
        yield _counter("waiting", "requests", replica, int(time_ps), count)


def _names(replica: int, name: str) -> Iterator[_Event]:
    # Viewers write the process id after the name.
    yield {"ph": "M", "name": "process_name", "pid": replica + 1, "args": {"name": f"{name}, pid"}}
    yield _lane_name(replica, 0, "GPU")


def _request_events(outcomes: Outcomes, replica: int) -> Iterator[_Event]:
    """Slices on one thread may not overlap, so each request takes the lowest lane that is free when it arrives."""
    rows = np.flatnonzero(outcomes.replica == replica)
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    for row in rows[outcomes.arrival_ps[rows].argsort(kind="stable")].tolist():
        while busy and busy[0][0] <= outcomes.arrival_ps[row]:
            heappush(free, heappop(busy)[1])
        if not free:
            free.append(len(busy) + 1)
            yield _lane_name(replica, free[0], "requests")
        lane = heappop(free)
        heappush(busy, (int(outcomes.finish_ps[row]), lane))
        yield from _phases(outcomes, row, replica, lane)


def _phases(outcomes: Outcomes, row: int, replica: int, lane: int) -> Iterator[_Event]:
    counts = ("input_tokens", "output_tokens", "cached_tokens", "preemptions")
    details = {"request": int(outcomes.index[row])} | {name: int(getattr(outcomes, name)[row]) for name in counts}
    marks = (outcomes.arrival_ps, outcomes.start_ps, outcomes.first_token_ps, outcomes.finish_ps)
    times_ps = [int(mark[row]) for mark in marks]
    if cause := CAUSES[outcomes.cause[row]]:
        yield _slice(f"rejected-{cause}", replica, lane, times_ps[0], times_ps[0], details)
        return
    for name, start_ps, end_ps in zip(("queued", "prefill", "decode"), times_ps, times_ps[1:], strict=False):
        if end_ps > start_ps:
            yield _slice(name, replica, lane, start_ps, end_ps, details)


def _counter(name: str, unit: str, replica: int, time_ps: int, value: float) -> _Event:
    return {"ph": "C", "name": name, "pid": replica + 1, "ts": _us(time_ps), "args": {unit: value}}


def _lane_name(replica: int, lane: int, name: str) -> _Event:
    return {"ph": "M", "name": "thread_name", "pid": replica + 1, "tid": _thread(replica, lane), "args": {"name": name}}


def _slice(name: str, replica: int, lane: int, start_ps: int, end_ps: int, details: dict[str, int]) -> _Event:
    place = {"pid": replica + 1, "tid": _thread(replica, lane)}
    return {"ph": "X", "name": name, **place, "ts": _us(start_ps), "dur": _us(end_ps) - _us(start_ps), "args": details}


def _thread(replica: int, lane: int) -> int:
    """Unique over all the processes, and unlike any process id, as an operating system's would be."""
    return (replica + 1) * (MAX_TIMELINE_REQUESTS + 1) + lane


def _us(time_ps: int) -> int:
    """Whole microseconds, so that rounding cannot make two neighbouring slices overlap."""
    return time_ps // _PS_PER_US
