"""The columns that matter of a CSV, JSON Lines or JSON log, as they are written."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from inferplan import checks, files
from inferplan.errors import InferplanError
from inferplan.workloads import columns

MAX_ROWS = 10_000_000
_MAX_TITLE_LINES = 50
_MAX_HEADER_LENGTH = 100_000
_MAX_COLUMNS = 2000
_MAX_LAYOUTS = 10_000
_DELIMITERS = ",;\t|"
_COMMENT_MARKS = ("#", "//", "```")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@dataclass
class Table:
    name: str
    delimiter: str | None = None  # None for JSON
    headers: list[str] = field(default_factory=list)  # all of them; for JSON, those of the first record
    header_of: dict[str, str] = field(default_factory=dict)  # by role
    cells: dict[str, list[Any]] = field(default_factory=dict)  # by role
    lines: list[int] = field(default_factory=list)
    counted_in: str = "line"

    def place(self, row: int) -> str:
        return f"{self.name}, {self.counted_in} {self.lines[row]}"

    def error(self, row: int, problem: str, argument: str | None = None) -> InferplanError:
        return InferplanError(f"{self.place(row)}: {problem}", argument=argument)

    def bad_cell(self, role: str, row: int, expected: str) -> InferplanError:
        cell = self.cells[role][row]
        found = "empty" if cell is None or (isinstance(cell, str) and not cell.strip()) else checks.quoted(cell)
        return self.error(row, f"{checks.quoted(self.header_of[role])} must be {expected}, not {found}")

    def has(self, *names: str) -> bool:
        return set(names) <= {columns.squashed(header.rpartition(".")[2]) for header in self.headers}


def read_table(text: str, name: str, named: Mapping[str, str]) -> Table:
    if text.count("\n") > MAX_ROWS + _MAX_TITLE_LINES:
        raise InferplanError(f"{name} has more lines than the limit of {MAX_ROWS:,}; cut out the part that matters")
    head = list(islice((line for line in enumerate(_lines(text), 1) if line[1].strip()), _MAX_TITLE_LINES))
    if not head:
        raise InferplanError(f"{name} is empty")
    table = _read_any(text, name, named, head)
    for role in named.keys() - table.cells.keys():
        raise columns.missing(role, table.headers, named, name)
    if not table.lines:
        raise InferplanError(f"{name} holds no requests")
    return table


def _read_any(text: str, name: str, named: Mapping[str, str], head: list[tuple[int, str]]) -> Table:
    if re.match(r"\s*(\[\s*[\[{\]]|\{\s*\n)", text):
        return _read_json_document(text, name, named)
    best: tuple[tuple[int, int], int, list[str]] = ((-1, 0), 0, [])
    for number, line in head:
        # The second test catches a first record whose start is lost, which must not pass for a title.
        if line.lstrip().startswith("{") or line.rstrip().endswith("}"):
            return _read_json_lines(text, name, named, number)
        for delimiter in _DELIMITERS:
            headers = _split(line[:_MAX_HEADER_LENGTH], delimiter)[:_MAX_COLUMNS]
            found = columns.candidates(headers, named)
            if all(role in found for role in columns.REQUIRED):
                return _read_csv(Table(name, delimiter, headers), text, named, number)
            if (len(found), len(headers)) > best[0]:
                best = (len(found), len(headers)), number, headers
    _, number, headers = best
    role = next(role for role in columns.REQUIRED if role not in columns.candidates(headers, named))
    raise columns.missing(role, headers, named, f"{name}, line {number}")


def _lines(text: str) -> Iterator[str]:
    return map(re.Match.group, _LINE.finditer(text))


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])


def _read_csv(table: Table, text: str, named: Mapping[str, str], header_line: int) -> Table:
    places = columns.match(table.headers, named, f"{table.name}, line {header_line}")
    table.header_of = {role: table.headers[place].strip() for role, place in places.items()}
    table.cells = {role: [] for role in places}
    appends = [(place, table.cells[role].append) for role, place in places.items()]
    width, key, counts = len(table.headers), places["input"], [places[role] for role in columns.REQUIRED]
    csv.field_size_limit(2**31 - 1)  # a log may hold whole prompts
    reader = csv.reader(
        islice(_lines(text), header_line, None), delimiter=table.delimiter or ",", skipinitialspace=True, strict=True
    )
    last_line = header_line
    try:
        for row in reader:
            line, last_line = last_line + 1, header_line + reader.line_num
            if len(row) != width or not row[key].isdigit():
                if _holds_no_request(row, table.headers, counts):
                    continue
                if any(cell.strip() for cell in row[width:]):
                    raise InferplanError(f"{table.name}, line {line}: {len(row)} cells under {width} headers")
                row += [""] * (width - len(row))
            table.lines.append(line)
            for place, append in appends:
                append(row[place])
    except csv.Error:
        raise InferplanError(f"{table.name}, line {last_line + 1}: a quotation mark is out of place") from None
    return table


def _holds_no_request(row: Sequence[str], headers: Sequence[str], counts: Sequence[int]) -> bool:
    """A blank row, a comment, or the header again where files were joined."""
    text = "".join(row).strip(" \t\u00a0\ufeff\x1a")
    if not text or text == "".join(headers).strip():
        return True
    # A real row may open with an id such as #1042, or with a spreadsheet's #DIV/0!.
    has_counts = len(row) > max(counts) and any(re.match(r"#[A-Z]|\d", row[place].strip()) for place in counts)
    return text.startswith(_COMMENT_MARKS) and not has_counts


def _read_json_lines(text: str, name: str, named: Mapping[str, str], first_line: int) -> Table:
    def records() -> Iterator[tuple[int, Any]]:
        for number, line in islice(enumerate(_lines(text), 1), first_line - 1, None):
            line = line.strip(" \t\n\u00a0\ufeff\x1a,")
            if not line or line.startswith(_COMMENT_MARKS):
                continue
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "too large or too deep")
                raise InferplanError(f"{name}, line {number}: not valid JSON ({cause})") from None

    first_two = list(islice(records(), 2))
    if len(first_two) == 1 and _listed_records(first_two[0][1], named):
        return _read_json_document(text, name, named)
    return _read_records(Table(name), records(), named)


def _read_json_document(text: str, name: str, named: Mapping[str, str]) -> Table:
    document = files.parse_json(text, name)
    records = document if isinstance(document, list) else _listed_records(document, named) or [document]
    return _read_records(Table(name, counted_in="record"), enumerate(records, 1), named)


def _listed_records(document: Any, named: Mapping[str, str]) -> list[Any]:
    """The requests of an export such as {"data": [{...}, {...}]}."""
    for value in document.values() if isinstance(document, dict) else ():
        is_records = isinstance(value, list) and value and isinstance(value[0], dict)
        if is_records and "input" in columns.candidates(list(_flat(value[0])), named):
            return list(value)
    return []


def _read_records(table: Table, records: Iterable[tuple[int, Any]], named: Mapping[str, str]) -> Table:
    layouts: dict[tuple[str, ...], dict[str, str]] = {}
    for number, record in records:
        table.lines.append(number)
        if not isinstance(record, dict):
            raise table.error(-1, f"a request must be a JSON object, not {checks.quoted(record)}")
        if dict in map(type, record.values()):
            record = _flat(record)
        keys = tuple(record)
        layout = layouts.get(keys)
        if layout is None:
            if len(layouts) > _MAX_LAYOUTS:
                layouts.clear()
            layout = layouts[keys] = _add_layout(table, keys, named)
        for role, cells in table.cells.items():
            cells.append(record.get(layout.get(role)))
    return table


def _add_layout(table: Table, keys: Sequence[str], named: Mapping[str, str]) -> dict[str, str]:
    layout = {role: keys[place] for role, place in columns.match(keys, named, table.place(-1)).items()}
    table.headers = table.headers or list(keys)
    for role, key in layout.items():
        if role not in table.cells:
            table.header_of[role], table.cells[role] = key, [None] * (len(table.lines) - 1)
        elif role == "time" and columns.squashed(key) != columns.squashed(table.header_of[role]):
            before = checks.quoted(table.header_of[role])
            raise table.error(-1, f"the time is under {checks.quoted(key)} here, but under {before} before")
    return layout


def _flat(record: dict[str, Any], depth: int = 4) -> dict[str, Any]:
    """`record` with what is nested in it also under keys such as `usage.prompt_tokens`."""
    flat = dict(record)
    for key, value in record.items():
        if type(value) is dict and depth and key.lower() != "hash_ids":
            for inner, item in _flat(value, depth - 1).items():
                flat[f"{key}.{inner}"] = item
    return flat
