"""Any report, in a terminal."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from inferplan import units
from inferplan.cli import bars, output, tables
from inferplan.reports import model
from inferplan.reports.model import Block, Fact, Piece, Report, Styled, pieces
from inferplan.reports.wording import bad, capitalised, caution, quiet, strong
from inferplan.settings import SETTINGS

if TYPE_CHECKING:
    from inferplan.answers.evidence import Evidence

_BAR_CELLS = 60
_FILLS, _ASCII_FILLS, _FILL_TONES = "█▓▒░", "#=+:", ("first", "caution", "accent", "good")
_LEVELS = {
    "calibrated": "Calibrated on your own runs",
    "other releases": "Measured only on other releases of the engine",
    "thin": "Few or no measurements, so wider ranges",
    "unmeasured": "Nothing like it was measured, so the ranges are wide or a guess",
}


@dataclass(frozen=True)
class Drawing:
    opened: Container[str]  # the switches that were given, which open folds
    command_with: Callable[[Mapping[str, Any]], str]  # the user's own command, with some settings changed

    def report(self, report: Report) -> None:
        output.say(*_headline(report), *(f" {output.in_words(each)}" for each in report.lead if each))
        for alert in report.alerts:
            output.say(output.in_words(alert), lead=caution("Warning: "))
        figures = [(figure.label, [_emphasised(figure.value), f" {figure.detail}"]) for figure in report.figures]
        facts: list[Fact] = [*figures, *report.asked, *report.setup]
        if facts:
            output.blank()
            tables.fields(facts)
        self.body(report.body)
        output.footer(report.warnings, report.notes, evidence_text(report.evidence))
        if closed := [SETTINGS[key] for key in dict.fromkeys(self._closed(report.body))]:
            output.say(quiet(f"Add {', or '.join(f'{each.flags[0]} for {each.label}' for each in closed)}."))

    def body(self, blocks: Sequence[Block]) -> None:
        previous = None
        for block in filter(self._shows, blocks):
            if not (isinstance(block, model.Command) and isinstance(previous, model.Command)):
                output.blank()
            self._draw(block)
            previous = block

    def _shows(self, block: Block) -> bool:
        match block:
            case model.Section():
                return any(map(self._shows, block.blocks))
            case model.Fold():
                return block.key in self.opened
            case model.Charts():
                return block.price_curve is not None or block.bars is not None
            case model.Bullets():
                return bool(block.sentences)
            case model.Fleet():
                return not block.is_plain
        return not isinstance(block, model.Playback | model.FollowUps | model.Downloads)

    def _closed(self, blocks: Sequence[Block]) -> Iterator[str]:
        for block in blocks:
            if isinstance(block, model.Section):
                yield from self._closed(block.blocks)
            elif isinstance(block, model.Fold) and block.key not in self.opened:
                yield block.key

    def _draw(self, block: Block) -> None:
        match block:
            case model.Section() | model.Fold():
                self._group(block)
            case model.Facts():
                tables.fields(block.rows)
            case model.Table():
                tables.draw(block)
            case model.Bullets():
                output.bullets(block.sentences)
            case model.Command():
                output.say(strong(block.title))
                output.verbatim(block.text, indent=2)
                output.bullets(block.notes, quiet)
            case model.Suggestions():
                for item in block.items:
                    output.bullets([item.action + f": {item.outcome}"])
                    if item.changes:
                        output.verbatim(self.command_with(item.changes), indent=2)
            case model.MemoryBar():
                _memory_bar(block)
            case model.Fleet():
                _fleet(block)
            case model.Charts() if block.price_curve:
                from inferplan.cli import price_chart

                price_chart.draw(block.price_curve)
            case model.Charts() if block.bars:
                bars.draw(block.bars)

    def _group(self, group: model.Section | model.Fold) -> None:
        """A table's header says what it is, so its section needs no title."""
        shown = list(filter(self._shows, group.blocks))
        about = group.about if isinstance(group, model.Section) else ""
        has_own_title = isinstance(shown[0], model.Table | model.Fold | model.Fleet)
        if about or not (isinstance(group, model.Section) and has_own_title):
            output.say(strong(group.title), f": {about}" if about else "")
        for place, block in enumerate(shown):
            if place and isinstance(block, model.Fold):
                output.blank()
            self._draw(block)


def _headline(report: Report) -> list[Piece]:
    parts: list[Piece] = []
    for place, verdict in enumerate(report.verdicts, 1):
        parts.append(Styled(verdict.text + (": " if place == len(report.verdicts) else ", "), verdict.tone))
    first, *rest = output.styled([*parts, *pieces(report.headline), "."])
    return [Styled(capitalised(first.text), first.tone), *rest]


def _emphasised(value: str | model.Ranged) -> Piece:
    return strong(value) if isinstance(value, str) else value


def evidence_text(by_name: Mapping[str, "Evidence"]) -> str:
    """How far to trust the figures of one machine or several, in a line or two."""
    if len(texts := {evidence.text for evidence in by_name.values()}) <= 1:
        return "".join(texts)
    by_level: dict[str, list[str]] = {}
    for name, evidence in by_name.items():
        by_level.setdefault(evidence.describe(), []).append(name)
    sentences = ["Ranges hold 4 measurements in 5."] if by_level.keys() & {"measured", "other releases"} else []
    if len(by_level) == 1:
        return " ".join([*sentences, *(f"{_LEVELS[level]}." for level in by_level if level in _LEVELS)])
    sentences += [f"{words}: {', '.join(by_level[level])}." for level, words in _LEVELS.items() if level in by_level]
    return " ".join(sentences)


def _fleet(fleet: model.Fleet) -> None:
    stops = [f"{fleet.router} router"] if fleet.router else []
    stops += [f"{stage.title} of {stage.gpus}" for stage in fleet.stages]
    way = output.glyph(" → ", " > ").join(stops)
    tables.fields([("Fleet", way), ("Network", fleet.network)] if fleet.network else [("Fleet", way)])


def _memory_bar(bar: model.MemoryBar) -> None:
    """The parts differ without colour too. Where they are too much, a mark shows where the memory ends."""
    parts = {**bar.used_gib, **({} if bar.free_gib is None else {"free": bar.free_gib})}
    fills = [Styled(*pair) for pair in zip(output.glyph(_FILLS, _ASCII_FILLS), _FILL_TONES, strict=True)]
    width = min(_BAR_CELLS, output.prose_columns() - 2)
    cells_per_gib = width / (sum(parts.values()) if bar.free_gib is None else bar.total_gib)
    cells: list[Styled] = []
    legend: list[Piece] = []
    end_gib = 0.0
    for fill, (name, size_gib) in zip(fills, parts.items(), strict=False):
        end_gib += size_gib
        cells += [fill] * (min(width, round(end_gib * cells_per_gib)) - len(cells))
        legend += [fill, output.unbroken(f" {name} {units.figure(size_gib)}"), "  "]
    if bar.free_gib is None:
        end = min(width - 1, round(bar.usable_gib * cells_per_gib))
        cells[end:] = [strong("|"), *(bad(cell.text) for cell in cells[end:])]
    output.line([*cells, quiet(output.glyph("·", ".") * (width - len(cells)))])
    output.say(*legend)
