"""The columns that matter of a log, as they are written."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inferplan import checks
from inferplan.errors import InferplanError
from inferplan.workloads import columns
from inferplan.workloads.arrays import Flags
from inferplan.workloads.exports import Skip

Layout = dict[str, str]  # the key of each role in a record
TOTAL_LABEL = re.compile(r"\s*((.{0,60} |sub-?)?totals?|sum|summe|gesamt|average|avg|mean)[\s:]*", re.IGNORECASE)
_NOTHING = {"", "null", "none", "nan", "n/a", "na", "-", "\\n"}


class _CutOff(str):
    """An empty cell that the row does not even have a place for."""


CUT_OFF = _CutOff()


def is_blank(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and cell.strip().lower() in _NOTHING)


@dataclass
class Table:
    name: str
    named: Mapping[str, str]  # the user's own names for columns, by role
    delimiter: str | None = None  # None for JSON
    headers: list[str] = field(default_factory=list)  # all of them; for JSON, those of the first request
    header_of: dict[str, str] = field(default_factory=dict)  # by role
    cells: dict[str, list[Any]] = field(default_factory=dict)  # by role
    lines: list[int] = field(default_factory=list)
    layouts: list[Layout] = field(default_factory=list)  # of each row, where rows have keys of their own
    counted_in: str = "line"
    left_out: Counter[Skip] = field(default_factory=Counter)
    has_requests: bool = False
    is_batch: bool = False

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.name}, {self.counted_in} {self.lines[row]}"

    def error(self, row: int, problem: str, argument: str | None = None) -> InferplanError:
        return InferplanError(f"{self.place(row)}: {problem}", argument=argument)

    def bad_cell(self, role: str, row: int, expected: str) -> InferplanError:
        cell = self.cells[role][row]
        found = "empty" if cell is None or (isinstance(cell, str) and not cell.strip()) else checks.quoted(cell)
        return self.error(row, f"{checks.quoted(self.header(role, row))} must be {expected}, not {found}")

    def has(self, *names: str) -> bool:
        return set(names) <= {columns.squashed(header.rpartition(".")[2]) for header in self.headers}

    def header(self, role: str, row: int) -> str:
        return (self.layouts[row] if self.layouts else {}).get(role, self.header_of[role])

    def where(self, role: str, test: Callable[[str], bool]) -> Flags:
        """The rows that have this column under a name that passes `test`."""
        if role not in self.cells or not self.layouts:
            return np.full(len(self), role in self.cells and test(self.header_of[role]))
        if self.layouts.count(first := self.layouts[0]) == len(self):
            return np.full(len(self), role in first and test(first[role]))
        headers = [layout.get(role) for layout in self.layouts]
        verdicts = {header: header is not None and test(header) for header in set(headers)}
        return np.array(list(map(verdicts.__getitem__, headers)), dtype=bool)

    def blank(self, role: str) -> Flags:
        if role not in self.cells:
            return np.ones(len(self), dtype=bool)
        cells = self.cells[role]
        kinds = set(map(type, cells))
        if kinds == {int} or (kinds == {str} and min(cells)[:1].isdigit() and max(cells)[:1] <= "9"):
            return np.zeros(len(self), dtype=bool)
        surely_not = (type(cell) is int or (type(cell) is str and cell[:1].isdigit()) for cell in cells)
        return np.array([not filled and is_blank(cell) for filled, cell in zip(surely_not, cells, strict=True)], bool)

    def drop(self, rows: Flags, why: Skip | None) -> None:
        """And count them, if there is a reason to tell."""
        if not rows.any():
            return
        if why is not None:
            self.left_out[why] += int(rows.sum())
        kept = (~rows).tolist()
        self.lines, self.layouts = (
            list(itertools.compress(self.lines, kept)),
            list(itertools.compress(self.layouts, kept)),
        )
        self.cells = {role: list(itertools.compress(cells, kept)) for role, cells in self.cells.items()}

    def rename(self, role: str, new_role: str) -> None:
        self.cells[new_role], self.header_of[new_role] = self.cells.pop(role), self.header_of.pop(role)
        for layout in self.layouts:
            layout[new_role] = layout.get(role, self.header_of[new_role])

    def forget(self, role: str) -> None:
        self.cells.pop(role, None)
        self.header_of.pop(role, None)
