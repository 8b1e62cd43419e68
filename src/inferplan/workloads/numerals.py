"""Columns of numbers, however a spreadsheet wrote them."""

import math
import re
from typing import Any

import numpy as np

from inferplan import checks
from inferplan.errors import InferplanError
from inferplan.workloads import columns
from inferplan.workloads.arrays import Floats, Ints
from inferplan.workloads.table import Table

_SPACED = re.compile(r"\d{1,3}([ '\u2019\u00a0\u202f\u2009]\d{3})+([.,]\d+)?")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")  # 1.234: a thousand and more, or one and a bit
_GROUPED = {
    ",": re.compile(r"[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d+)?"),
    ".": re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,\d+)?"),
}
_DECIMAL = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,3})?")
_OTHER_MARK = {",": ".", ".": ","}


def token_counts(table: Table, role: str, most: int, of: str = "tokens") -> Ints:
    """0 for an empty cell, and throughout if there is no such column."""
    if role not in table.cells:
        return np.zeros(len(table), dtype=np.int64)
    values = numbers(table, role, whole=True)
    if np.isnan(values).any():
        values[table.blank(role)] = 0
    good = (values >= 0) & (values <= most) & (values == np.floor(values))
    if not good.all():
        raise table.bad_cell(role, int(np.argmin(good)), f"a whole number of {of}, at most {most:,}")
    return values.astype(np.int64)


def numbers(table: Table, role: str, *, whole: bool, refuse: bool = True) -> Floats:
    """A column as floats, with NaN for what is no number. Unless it may `refuse`, a doubtful column is all NaN."""
    cells = table.cells[role]
    kinds = set(map(type, cells))
    try:
        if kinds <= {int, float, type(None)}:
            return np.array(cells, dtype=float)
        if kinds == {str} and _is_plain(cells, dots=not whole and table.delimiter != ";"):
            return np.array([float(cell or math.nan) for cell in cells])
        if kinds == {str} and _has_plain_decimal_commas(cells):
            return np.array([float(cell.replace(",", ".")) for cell in cells])
    except (ValueError, OverflowError):
        pass
    texts = [_tidy(cell) for cell in cells]
    try:
        group_mark = _group_mark(table, role, texts, whole)
    except InferplanError:
        if refuse:
            raise
        return np.full(len(cells), np.nan)
    return np.array([_number(text, group_mark) for text in texts])


def is_number(cell: Any) -> bool:
    return not math.isnan(_number(_tidy(cell), ","))


def _is_plain(cells: list[str], *, dots: bool) -> bool:
    return re.fullmatch(r"[0-9 .]*" if dots else r"[0-9 ]*", "".join(cells)) is not None


def _has_plain_decimal_commas(cells: list[str]) -> bool:
    text = "\n".join(["", *cells, ""])
    return bool(re.fullmatch(r"[0-9,\n]*", text) and re.search(r"\n0,|\d{4},|,\d\d?\n|,\d{4}", text))


def _tidy(cell: Any) -> str:
    if type(cell) is float:
        return f"{cell:.9f}"
    text = str(cell).strip() if isinstance(cell, str | int) else ""
    text = text.removeprefix("'").removeprefix("=").strip('"')  # how spreadsheets keep a number as text
    return re.sub(r"[^\d.,]", "", text) if _SPACED.fullmatch(text) else text


def _group_mark(table: Table, role: str, texts: list[str], whole: bool) -> str | None:
    """The mark that parts thousands in cells such as 1.234, judged by the column's other cells."""
    doubtful = {match[1]: row for row in reversed(range(len(texts))) if (match := _EITHER_WAY.fullmatch(texts[row]))}
    if not doubtful:
        return None
    mark, row = next(iter(doubtful.items()))
    verdicts = {_group_mark_shown_by(text) for text in texts if not _EITHER_WAY.fullmatch(text)} - {None}
    if not verdicts and len(doubtful) == 1:
        verdicts = {_likely_group_mark(table, mark, texts, whole)} - {None}
    if len(verdicts) != 1:
        cell, header = checks.quoted(texts[row]), checks.quoted(table.header_of[role])
        raise table.error(row, f"{cell} under {header} may be thousands or a fraction; save numbers without grouping")
    return verdicts.pop()


def _group_mark_shown_by(text: str) -> str | None:
    for mark, other in _OTHER_MARK.items():
        if mark in text and _GROUPED[mark].fullmatch(text):
            return mark
        if mark in text and _DECIMAL.fullmatch(text):
            return other
    return None


def _likely_group_mark(table: Table, mark: str, texts: list[str], whole: bool) -> str | None:
    """Where no cell settles it: the file's convention, unless other numbers speak against that."""
    is_usual_decimal = mark == ("," if table.delimiter == ";" else ".")
    bare = [text for text in texts if text.isdigit()]
    if any(len(text) > 3 for text in bare):
        return _OTHER_MARK[mark]  # thousands are not grouped here
    if whole:
        return mark if bare or not is_usual_decimal else None
    if is_usual_decimal:
        return _OTHER_MARK[mark] if mark == "." or not bare else None
    counts = (cell for role in columns.REQUIRED for cell in table.cells.get(role, ()))
    if any(mark in str(cell) and _GROUPED[mark].fullmatch(_tidy(cell)) for cell in counts):
        return mark
    # Times with a fraction start near zero, where 822.291 to 822.321 may well be 30 seconds.
    values = [_number(text, None) for text in texts]
    starts_near_zero = 2 * min(values) <= max(values)
    return _OTHER_MARK[mark] if starts_near_zero and not bare and mark != table.delimiter else None


def _number(text: str, group_mark: str | None) -> float:
    for mark, grouped in _GROUPED.items():
        if mark in text and grouped.fullmatch(text) and (mark == group_mark or not _EITHER_WAY.fullmatch(text)):
            text = text.replace(mark, "")
            break
    return float(text.replace(",", ".")) if _DECIMAL.fullmatch(text) else math.nan
