"""The price curve in characters: speed per user across, throughput and its cost up."""

from itertools import pairwise

from inferplan import units
from inferplan.answers.price import READING_TOK_S, Price
from inferplan.answers.price_points import Point
from inferplan.cli import output
from inferplan.reports.model import Styled
from inferplan.reports.wording import accent, quiet, strong

_ROWS = 9
_MOST_COLUMNS = 60
_LEAST_COLUMNS = 28
_SAMPLES = 60  # on each stretch between two points


def draw(result: Price) -> None:
    """The target and the tiers are marked by their initials."""
    plain = result.without_speculation.curve if result.without_speculation else ()
    top = max(point.output_tok_s for point in (*result.curve, *plain))
    levels = [top * row / (_ROWS - 0.5) for row in (each + 0.5 for each in range(_ROWS))]
    labels = [units.figure(level) if (_ROWS - 1 - row) % 2 == 0 else "" for row, level in enumerate(levels)]
    left = max(map(len, labels))
    width = min(_MOST_COLUMNS, output.prose_columns() - left - 12)
    if width < _LEAST_COLUMNS or len(result.curve) < 2:
        output.say(quiet("There is too little room, or too few points, for the chart."))
        return
    fastest = max(READING_TOK_S[1], *(point.tok_s for point in (*result.curve, *plain)))

    def place(tok_s: float, output_tok_s: float) -> tuple[int, int]:
        return min(_ROWS - 1, int(output_tok_s / top * (_ROWS - 0.5))), round(tok_s / fastest * (width - 1))

    slow, fast = (place(tok_s, 0)[1] for tok_s in READING_TOK_S)
    band = quiet(output.glyph("░", ":"))
    grid = [[band if slow <= column <= fast else Styled(" ") for column in range(width)] for _ in range(_ROWS)]
    dot, plain_dot = accent(output.glyph("•", "*")), quiet(output.glyph("·", "."))
    _trace(grid, [place(*spot) for spot in _along(plain)], plain_dot)
    _trace(grid, [place(*spot) for spot in _along(result.curve)], dot)
    _mark(grid, {name: place(point.tok_s, point.output_tok_s) for name, point in _marked(result).items()})

    priced = result.usd_per_hour is not None
    output.line(quiet("tok/s in all".ljust(left + width + 1) + "$/M output" * priced))
    for row in reversed(range(_ROWS)):
        cost = ""
        if labels[row] and result.usd_per_hour is not None:
            cost = units.usd(units.usd_per_million(result.usd_per_hour, levels[row]))
        axis = output.glyph("┤" if labels[row] else "│", "|")
        output.line([quiet(f"{labels[row]:>{left}} {axis}"), *grid[row], quiet(f"{cost:>9}")])
    output.line(quiet(f"{0:>{left}} {output.glyph('└', '+')}{output.glyph('─', '-') * width}"))
    legend = f"{band.text} reading, {READING_TOK_S[0]} to {READING_TOK_S[1]}"
    end = f"{units.figure(fastest)} tok/s each"
    legend = " " * min(slow, max(0, width - len(legend) - len(end) - 1)) + legend
    output.line(quiet(" " * (left + 2) + legend + " " + end.rjust(width - len(legend) - 1)))
    if plain:
        output.line([" " * (left + 2), dot, quiet(" speculating  "), plain_dot, quiet(" without")])


def _trace(grid: list[list[Styled]], places: list[tuple[int, int]], dot: Styled) -> None:
    """One dot in each column, and at least one in each row."""
    drawn: set[int] = set()
    for row, column in places:
        if column not in drawn or dot not in grid[row]:
            grid[row][column] = dot
            drawn.add(column)


def _along(curve: tuple[Point, ...]) -> list[tuple[float, float]]:
    return [
        (a.tok_s + (b.tok_s - a.tok_s) * share, a.output_tok_s + (b.output_tok_s - a.output_tok_s) * share)
        for a, b in pairwise(curve)
        for share in (step / _SAMPLES for step in range(_SAMPLES + 1))
    ]


def _marked(result: Price) -> dict[str, Point]:
    points = {**dict(reversed(result.tiers.items())), "target": result.at_slo}
    return {name: point for name, point in points.items() if point}


def _mark(grid: list[list[Styled]], places: dict[str, tuple[int, int]]) -> None:
    """Marks that fall in one cell stand side by side."""
    taken: set[tuple[int, int]] = set()
    for name, (row, column) in places.items():
        free = (at for at in range(len(grid[row])) if (row, at) not in taken)
        at = min(free, key=lambda at: (abs(at - column), -at))
        taken.add((row, at))
        grid[row][at] = strong(name[0].upper())
