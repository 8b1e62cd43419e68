"""From CSV, JSON Lines, JSON or a DataFrame to a table."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from inferplan import checks
from inferplan.errors import InferplanError
from inferplan.workloads import columns, frames
from inferplan.workloads.exports import Call, Exports, Skip, export_keys, flat, is_envelope
from inferplan.workloads.table import CUT_OFF, TOTAL_LABEL, Layout, Table

MAX_ROWS = 10_000_000
_MAX_TITLE_LINES = 50
_MAX_HEADER_LENGTH = 100_000
_MAX_COLUMNS = 2000
_MAX_LAYOUTS = 10_000
_DELIMITERS = ",;\t|"
_COMMENT_MARKS = ("#", "//", "```")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_DECODE = json.JSONDecoder().raw_decode
_FILLER = re.compile(rf"(?:\s++|(?:{'|'.join(_COMMENT_MARKS)})[^\n]*+)*+")  # around JSON documents
_DOCUMENT = re.compile(_FILLER.pattern + r"(\[\s*[\[{\]]|\{\s*\n)")


def read_table(text: str, name: str, named: Mapping[str, str]) -> Table:
    if text.count("\n") > MAX_ROWS + _MAX_TITLE_LINES:
        raise InferplanError(f"{name} has more lines than the limit of {MAX_ROWS:,}; cut out the part that matters")
    head = list(islice((line for line in enumerate(_lines(text), 1) if line[1].strip()), _MAX_TITLE_LINES))
    if not head:
        raise InferplanError(f"{name} is empty")
    return _checked(_read_any(text, name, named, head))


def read_frame(frame: frames.Frame, named: Mapping[str, str]) -> Table:
    return _checked(_read_records(Table("DataFrame", named, counted_in="row"), enumerate(frames.records(frame))))


def _checked(table: Table) -> Table:
    if table.headers:
        for role in (*columns.REQUIRED, *table.named):
            if role not in table.cells:
                raise columns.missing(role, table.headers, table.named, table.name)
    if not table.lines:
        failed = table.left_out[Skip.FAILED]
        raise InferplanError(f"{table.name} holds no requests" + (f" but {failed:,} that failed" if failed else ""))
    return table


def _read_any(text: str, name: str, named: Mapping[str, str], head: list[tuple[int, str]]) -> Table:
    if _DOCUMENT.match(text):
        return _read_json_document(text, name, named)
    best: tuple[tuple[int, int], int, list[str]] = ((-1, 0), 0, [])
    for number, line in head:
        # The second test catches a first record whose start is lost, which must not pass for a title.
        if line.lstrip().startswith("{") or line.rstrip().endswith("}"):
            return _read_json_lines(text, name, named, number)
        for delimiter in _DELIMITERS:
            headers = _split(line[:_MAX_HEADER_LENGTH], delimiter)[:_MAX_COLUMNS]
            found = columns.candidates(headers, named)
            if keys := export_keys(headers):
                return _read_csv_export(Table(name, named, delimiter, headers), keys, text, number)
            if all(role in found for role in columns.REQUIRED):
                columns.refuse_a_report(headers, name)
                return _read_csv(Table(name, named, delimiter, headers), text, number)
            if (len(found), len(headers)) > best[0]:
                best = (len(found), len(headers)), number, headers
    _, number, headers = best
    columns.refuse_a_report([*headers, *(re.split("[,:(]", line)[0] for _, line in head)], name)
    role = next(role for role in columns.REQUIRED if role not in columns.candidates(headers, named))
    raise columns.missing(role, headers, named, f"{name}, line {number}")


def _lines(text: str) -> Iterator[str]:
    return map(re.Match.group, _LINE.finditer(text))


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])


def _read_csv(table: Table, text: str, header_line: int) -> Table:
    places = columns.match(table.headers, table.named, f"{table.name}, line {header_line}")
    table.header_of = {role: table.headers[place].strip() for role, place in places.items()}
    table.cells = {role: [] for role in places}
    appends = [(place, table.cells[role].append) for role, place in places.items()]
    counts = [places[role] for role in columns.REQUIRED]
    for line, row in _csv_rows(table, text, header_line, counts, places.get("time", 0)):
        table.lines.append(line)
        for place, append in appends:
            append(row[place])
    return table


def _read_csv_export(table: Table, keys: list[str], text: str, header_line: int) -> Table:
    rows = _csv_rows(table, text, header_line, [0], keys.index("startTime") if "startTime" in keys else 0)
    return _read_records(table, ((line, dict(zip(keys, row, strict=False))) for line, row in rows))


def _csv_rows(
    table: Table, text: str, header_line: int, counts: Sequence[int], time: int
) -> Iterator[tuple[int, list[str]]]:
    """Each with its line, and as wide as the header. `counts` and `time` are the places of those columns."""
    width, key = len(table.headers), counts[0]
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
                row += [CUT_OFF] * (width - len(row))
            # A row with a time of its own is a request, whatever its first cell says.
            if not row[time][:1].isdigit() and TOTAL_LABEL.fullmatch(next(filter(None, row))):
                table.left_out[Skip.TOTAL] += 1
            else:
                yield line, row
    except csv.Error:
        raise InferplanError(f"{table.name}, line {last_line + 1}: a quotation mark is out of place") from None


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
                end = 0
                while end < len(line):  # joined files may lack a line end between them
                    record, end = _DECODE(line, end)
                    yield number, record
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "too large or too deep")
                raise InferplanError(f"{name}, line {number}: not valid JSON ({cause})") from None

    first_two = list(islice(records(), 2))
    if len(first_two) == 1 and (listed := _listed_records(first_two[0][1], named)):
        return _read_records(Table(name, named, counted_in="record"), enumerate(listed, 1))
    return _read_records(Table(name, named), records())


def _read_json_document(text: str, name: str, named: Mapping[str, str]) -> Table:
    documents = list(_documents(text, name))
    if len(documents) == 1:
        documents = _listed_records(documents[0], named) or documents
    records = chain.from_iterable(each if isinstance(each, list) else [each] for each in documents)
    return _read_records(Table(name, named, counted_in="record"), enumerate(records, 1))


def _documents(text: str, name: str) -> Iterator[Any]:
    """Printed responses and joined downloads are several documents, one after another."""
    place = 0
    while (place := _FILLER.match(text, place).end()) < len(text):  # type: ignore[union-attr]
        try:
            document, place = _DECODE(text, place)
        except json.JSONDecodeError as error:
            raise InferplanError(f"{name}, line {error.lineno}: not valid JSON ({error.msg})") from None
        except (ValueError, RecursionError):
            raise InferplanError(f"{name}: not valid JSON (too large or too deep)") from None
        yield document


def _listed_records(document: Any, named: Mapping[str, str]) -> list[Any]:
    """The requests of an export such as {"rows": [{...}, {...}]}."""
    if not isinstance(document, dict) or is_envelope(document):
        return []
    for value in document.values():
        if isinstance(value, list):
            rows = (row for row in value if isinstance(row, dict))
            if any("input" in columns.candidates(list(flat(row)), named) for row in rows):
                return value
    return []


def _read_records(table: Table, records: Iterable[tuple[int, Any]]) -> Table:
    """Columns are looked for in every record, since the first may be a failure, or no request at all."""
    exports = Exports(table.name, named=table.named)
    layouts: dict[tuple[str, ...], Layout] = {}
    for number, record in exports.rows(records):
        if isinstance(record, Skip):
            table.left_out[record] += 1
            continue
        if not isinstance(record, dict):
            problem = f"a request must be a JSON object, not {checks.quoted(record)}"
            raise InferplanError(f"{table.name}, {table.counted_in} {number}: {problem}")
        if table.named and isinstance(record, Call):
            record = record | _named_part(flat(record.source), table.named)
        if dict in map(type, record.values()):
            record = flat(record)
        keys = tuple(record)
        table.lines.append(number)
        layout = layouts.get(keys)
        if layout is None:
            if len(layouts) > _MAX_LAYOUTS:
                layouts.clear()
            layout = layouts[keys] = _layout(table, keys)
        if not layout:
            table.lines.pop()
            table.left_out[Skip.OTHER] += 1
            continue
        table.layouts.append(layout)
        for role, cells in table.cells.items():
            cells.append(record.get(layout.get(role)))
        if len(table.lines) > MAX_ROWS:
            raise InferplanError(f"{table.name} has more than {MAX_ROWS:,} requests; cut out the part that matters")
    table.is_batch = exports.is_batch
    _drop_words(table)
    return table


def _named_part(record: dict[str, Any], named: Mapping[str, str]) -> dict[str, Any]:
    keys = list(record)
    found = columns.candidates(keys, named)
    return {keys[place]: record[keys[place]] for role in named for place in found.get(role, ())}


def _layout(table: Table, keys: Sequence[str]) -> Layout:
    """Empty for a record that has no counts, and no sign of a request that failed to get them."""
    table.headers = table.headers or list(keys)
    found = columns.candidates(keys, table.named)
    counts = [keys[found[role][0]] for role in columns.REQUIRED if role in found]
    if not table.cells:
        columns.refuse_a_report(keys, table.name)
    if not counts:
        is_attempt = {"error", "status"} & found.keys() or any("usage" in key.lower() for key in keys)
        if not is_attempt:
            return {}
    # What is not plainly a request raises no doubts about its columns.
    is_request = len(counts) == len(columns.REQUIRED)
    places = columns.match(keys, table.named, table.place(-1)) if is_request else {r: p[0] for r, p in found.items()}
    layout = {role: keys[place] for role, place in places.items()}
    if is_request and not table.has_requests:
        table.headers, table.has_requests = list(keys), True
        table.header_of |= layout
    for role, key in layout.items():
        if role not in table.cells:
            table.header_of[role], table.cells[role] = key, [None] * (len(table.lines) - 1)
        elif role == "time" and is_request and not columns.same_kind_of_time(key, table.header_of[role]):
            before = checks.quoted(table.header_of[role])
            raise table.error(-1, f"the time is under {checks.quoted(key)} here, but under {before} before")
    return layout or {"": ""}


def _drop_words(table: Table) -> None:
    """In a log that keeps counts under clear names, `input` on a row without them is the prompt's text."""
    for role in set(columns.REQUIRED) & table.cells.keys() - table.named.keys():
        vague = table.where(role, columns.may_hold_text)
        if (table.where(role, bool) & ~vague).any():
            cells = table.cells[role]
            for row in vague.nonzero()[0].tolist():
                if not isinstance(cells[row], int | float) and not str(cells[row]).isdigit():
                    cells[row] = None
