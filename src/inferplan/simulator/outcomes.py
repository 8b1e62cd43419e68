"""What became of each request, as arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferplan.records import Row, Tabular, rows_of
from inferplan.simulator.gaps import Floats
from inferplan.units import PS_PER_MS, PS_PER_S
from inferplan.workloads import SLO

Column = NDArray[Any]
_ROW = (
    *("replica", "completed", "arrival_s", "input_tokens", "output_tokens", "cached_tokens", "preemptions"),
    *("queue_ms", "ttft_ms", "tpot_ms", "e2e_ms"),
)


@dataclass(frozen=True, eq=False)
class Outcomes(Tabular):
    """One entry a request. Times are the scheduler's, exact in int64 up to 106 days, and floats beyond that.
    A rejected request has -1 for its start and first token."""

    index: Column  # in the list of requests
    replica: Column
    input_tokens: Column
    output_tokens: Column
    cached_tokens: Column
    preemptions: Column
    cause: Column  # of its rejection, as a place in CAUSES; 0 if it was completed
    arrival_ps: Column  # when its client sent it
    ready_ps: Column  # when the front end had taken it in
    start_ps: Column
    first_token_ps: Column
    finish_ps: Column
    front_end_ps: Column  # what its client waits on top

    def head(self, count: int) -> "Outcomes":
        return Outcomes(*(getattr(self, name)[:count] for name in _NAMES))

    def __len__(self) -> int:
        return len(self.index)

    @property
    def completed(self) -> NDArray[np.bool_]:
        return np.equal(self.cause, 0)

    @property
    def arrival_s(self) -> Floats:
        return np.asarray(self.arrival_ps / PS_PER_S)

    # The latencies are a client's, as `vllm bench serve` defines them. They are NaN for a rejected request.

    @property
    def queue_ms(self) -> Floats:
        return self._ms(self.start_ps - self.arrival_ps)

    @property
    def ttft_ms(self) -> Floats:
        return self._ms(self.first_token_ps - self.arrival_ps + self.front_end_ps)

    @property
    def tpot_ms(self) -> Floats:
        """0 for an answer of one token."""
        return self._ms((self.finish_ps - self.first_token_ps) / np.maximum(self.output_tokens - 1, 1))

    @property
    def e2e_ms(self) -> Floats:
        return self._ms(self.finish_ps - self.arrival_ps + self.front_end_ps)

    def met(self, slo: SLO) -> NDArray[np.bool_]:
        """A rejected request is a miss."""
        return self.completed & np.asarray(slo.met_by(self.ttft_ms, self.tpot_ms, self.e2e_ms), dtype=np.bool_)

    def _ms(self, ps: Column) -> Floats:
        return np.where(self.completed, ps / PS_PER_MS, np.nan)

    def __iter__(self) -> Iterator[Row]:
        return rows_of({"request": self.index.tolist()} | {name: getattr(self, name).tolist() for name in _ROW})


_NAMES = [field.name for field in fields(Outcomes)]
_COUNTS = _NAMES.index("arrival_ps")  # the columns before the times


class OutcomeTable:
    """Filled as requests finish. `order` gives the index to report for each index that the clients gave."""

    def __init__(self, count: int, order: list[int] | None) -> None:
        self.finished = 0
        self._order = None if order is None else np.array(order)
        self._counts = np.empty((_COUNTS, count), dtype=np.int64)
        self._times: Column = np.empty((len(_NAMES) - _COUNTS, count), dtype=np.int64)
        self._filled = np.zeros(count, dtype=np.bool_)

    def add(self, cells: list[int]) -> None:
        """Rows in the order of Outcomes' fields, end to end."""
        try:
            flat: Column = np.fromiter(cells, np.int64, len(cells))
        except OverflowError:
            flat, self._times = np.array(cells, dtype=np.float64), self._times.astype(np.float64, copy=False)
        columns = flat.reshape(-1, len(_NAMES)).T
        index = columns[0].astype(np.int64)
        if self._order is not None:
            columns[0] = index = self._order[index]
        self._counts[:, index], self._times[:, index] = columns[:_COUNTS], columns[_COUNTS:]
        self._filled[index] = True
        self.finished += len(index)

    def outcomes(self) -> Outcomes:
        """Of the requests that have finished, by index."""
        rows = slice(None) if self.finished == len(self._filled) else np.flatnonzero(self._filled)
        return Outcomes(*self._counts[:, rows], *self._times[:, rows])
