"""Rows and columns that give way in steps as the terminal narrows."""

from collections.abc import Sequence

from inferplan.cli import output
from inferplan.cli.output import Span, Text

_GAP = 2
_LEAST_VALUE_COLUMNS = 30


def fields(rows: Sequence[tuple[Text, Text]], *, indent: int = 0, label_width: int | None = None) -> None:
    """Labels with their values beside them, wrapped. On a narrow terminal each value goes below its label."""
    width = output.prose_columns()
    start = indent + (label_width or max((output.length(label) for label, _ in rows), default=0)) + _GAP
    if width - start < _LEAST_VALUE_COLUMNS:
        start = indent + _GAP
    for label, value in rows:
        lead = [Span(" " * indent), *output.spans(label)]
        lines = output.wrap(value, width - start)
        if output.length(lead) + _GAP > start and output.length(lead) > indent:
            output.say(*output.spans(label), indent=indent)
            lead = []
        for wrapped in filter(None, lines) if not lead else lines:
            output.line([*lead, " " * (start - output.length(lead)), *wrapped])
            lead = []


def table(
    headers: Sequence[str],
    rows: Sequence[Sequence[Text]],
    align: str = "",
    drop: Sequence[int] = (),
    *,
    fold: bool = False,
) -> None:
    """`align` has an l or an r for each column: by default, l for the first and r for the rest.

    A header may have several lines. Where the table is too wide, `fold` first moves each range below its value, then
    the columns numbered in `drop` are left out in that order, and at last each row becomes a list of fields.
    """
    align = align or "l".ljust(len(headers), "r")
    height = max(header.count("\n") + 1 for header in headers)
    titles = [[""] * (height - 1 - header.count("\n")) + header.split("\n") for header in headers]
    head: list[Sequence[Text]] = [[output.dim(title[row]) for title in titles] for row in range(height)]
    grid = [*head, *rows]
    if fold and not _fits(_widths(grid)):
        grid = [*head, *(line for row in rows for line in zip(*map(_folded, row), strict=True))]
    widths, spare = _widths(grid), list(drop)
    while not _fits(widths):
        if not spare:
            _records(headers, rows)
            return
        del widths[spare.pop(0)]
    for row in grid:
        if any(output.length(row[column]) for column in widths):
            output.line([span for at, width in widths.items() for span in _cell(row[at], width, align[at])])


def _widths(grid: list[Sequence[Text]]) -> dict[int, int]:
    return {column: max(map(output.length, cells)) for column, cells in enumerate(zip(*grid, strict=True))}


def _fits(widths: dict[int, int]) -> bool:
    return sum(widths.values()) + _GAP * (len(widths) - 1) <= output.columns()


def _folded(cell: Text) -> tuple[Text, Text]:
    parts = output.spans(cell)
    if len(parts) == 2 and parts[1].text.startswith(" ("):
        return parts[0], Span(parts[1].text.strip(" ()"), parts[1].style)
    return cell, ""


def _cell(text: Text, width: int, align: str) -> list[Span]:
    padding = Span(" " * (width - output.length(text)))
    parts = [padding, *output.spans(text)] if align == "r" else [*output.spans(text), padding]
    return [*parts, Span(" " * _GAP)]


def _records(headers: Sequence[str], rows: Sequence[Sequence[Text]]) -> None:
    for first, *rest in rows:
        output.say(*(Span(text, style or output.bold("").style) for text, style in output.spans(first)))
        for header, cell in zip(headers[1:], rest, strict=True):
            if output.length(cell):
                label = " ".join(header.split())
                output.say(output.dim(f"{label}: " if label else ""), *output.spans(cell), indent=_GAP)
