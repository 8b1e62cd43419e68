"""Tables in text: Markdown, a console's box drawing, and CSV as tools and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from inferplan.errors import InferplanError

_BAR = re.compile(r"[|\u2502\u2503\u2551]")
_RULE = re.compile(r"[-:+= ]*")
# A row is a header if it holds one of these sets of names.
_HEADERS = (
    {"metric", "avg"},
    {"statistic", "avg"},
    {"metric", "value"},
    {"test", "t/s"},
    {"n_prompt", "avg_ts"},
    {"pp", "tg", "b"},
)
_KNOWN_COLUMN = re.compile(r'(?i)(?:avg(?:.ts)?|t/s)[ "]*+(?:[,;\t|\u2502\u2503\u2551]|$)', re.MULTILINE)
_DECIMAL_COMMA = re.compile(r"-?\d[\d. \u202f']*,(\d\d?|\d{4,})")
_GROUPED = {
    ".": re.compile(r"-?\d{1,3}(?:[, \u202f']\d{3})+(?:\.\d+)?"),
    ",": re.compile(r"-?(?:\d{1,3}(?:[. \u202f']\d{3})+|\d+)(?:,\d+)?"),
}
_Line = tuple[int, list[str]]  # its number, from 0, and its cells


@dataclass
class Table:
    header: list[str]  # in lower case
    before: str  # the text between the table above and this one
    after: str = ""
    rows: list[dict[str, str]] = field(default_factory=list)


def find_tables(text: str) -> list[Table]:
    """The tables that have the columns of a known tool, with their numbers written as Python reads them."""
    if not _KNOWN_COLUMN.search(text):
        return []
    lines = text.split("\n")
    if tables := _assemble(list(_barred(lines)), lines, delimited=False):
        return tables
    for delimiter in ",;\t":
        if tables := _assemble(list(_delimited(text, delimiter)), lines, delimited=True):
            return tables
    return []


def _barred(lines: list[str]) -> Iterator[_Line]:
    for number, line in enumerate(lines):
        cells = [cell.strip() for cell in _BAR.split(line)[1:-1]]
        if len(cells) > 1 and not all(map(_RULE.fullmatch, cells)):
            yield number, cells


def _delimited(text: str, delimiter: str) -> Iterator[_Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if sum(bool(cell.strip()) for cell in row) > 1:
                yield reader.line_num - 1, [cell.strip() for cell in row]
    except csv.Error:
        return


def _assemble(rows: list[_Line], lines: list[str], *, delimited: bool) -> list[Table]:
    point = "," if delimited and any(_DECIMAL_COMMA.fullmatch(cell) for _, row in rows for cell in row) else "."
    tables: list[Table] = []
    end = 0
    for number, cells in rows:
        names = [" ".join(cell.lower().split()) for cell in cells]
        names = names if any(header <= set(names) for header in _HEADERS) else [n.replace(" ", "_") for n in names]
        if any(header <= set(names) for header in _HEADERS):
            between = "\n".join(lines[end:number])
            if tables:
                tables[-1].after = between
            tables.append(Table(names, between))
        elif not tables or (len(cells) != len(tables[-1].header) and not _is_ragged_row(cells, tables[-1], number)):
            continue
        elif not delimited and tables[-1].rows and not any(cells[1:]):
            # A narrow console wraps a long label onto the next line.
            tables[-1].rows[-1][tables[-1].header[0]] += f" {cells[0]}"
        else:
            tables[-1].rows.append(dict(zip(tables[-1].header, (_plain(cell, point) for cell in cells), strict=False)))
        end = number + 1
    if tables:
        tables[-1].after = "\n".join(lines[end:])
    return tables


def _is_ragged_row(cells: list[str], table: Table, number: int) -> bool:
    """Whether a line of another width is a row that only gained or lost empty cells. Other text is passed over."""
    width = len(table.header)
    if not any(cells[width:]) and not any(table.header[len(cells) :]):
        return True
    if sum(bool(re.fullmatch(r"[\d.]+", cell)) for cell in cells) > width / 2:
        raise InferplanError(f"line {number + 1} has {len(cells)} cells under a header of {width}")
    return False


def _plain(cell: str, point: str) -> str:
    if not _GROUPED[point].fullmatch(cell):
        return cell
    return re.sub(rf"[^\d{point}-]", "", cell).replace(",", ".")
