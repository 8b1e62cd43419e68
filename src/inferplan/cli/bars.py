"""A bar chart in characters."""

from inferplan.cli import output
from inferplan.reports.model import Bars, Styled
from inferplan.reports.wording import accent, quiet, strong

_MOST_CELLS = 60


def draw(chart: Bars) -> None:
    """A bar's second value shows where it reaches past the first."""
    left = max(len(bar.label) for bar in chart.bars)
    width = min(_MOST_CELLS, output.prose_columns() - left - 2)
    top = max(chart.limit, *(max(bar.value, bar.behind) for bar in chart.bars))
    front, back, mark = accent(output.glyph("█", "#")), quiet(output.glyph("░", ":")), strong("|")
    for bar in chart.bars:
        value, behind, limit = (round(each / top * width) for each in (bar.value, bar.behind, chart.limit))
        cells = [front if at < value else back if at < behind else Styled(" ") for at in range(width)]
        cells.insert(limit, mark)
        output.line([f"{bar.label:>{left}} ", *cells])
    names = [output.unbroken(f" {name}") for name in (*chart.names, chart.limit_name)]
    output.say(front, names[0], "  ", back, names[1], "  ", mark, names[2], indent=left + 1)
