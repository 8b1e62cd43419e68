"""Any report, as HTML. static/css/answer.css styles it."""

import base64
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from inferplan import units
from inferplan.charts.figure import GREY, colour, legend
from inferplan.notes import spelled
from inferplan.reports import model
from inferplan.reports.model import Block, Piece, Report, Text, pieces
from inferplan.reports.wording import capitalised, gib, sentence
from inferplan.web.fleet import diagram
from inferplan.web.markup import Content, Html, join, tag
from inferplan.web.spelling import as_label

if TYPE_CHECKING:
    from inferplan.answers.evidence import Evidence

_EVIDENCE = {
    "measured": ("good", "Measured"),
    "calibrated": ("good", "Calibrated"),
    "other releases": ("good", "Measured on other releases"),
    "thin": ("caution", "Thin evidence"),
    "unmeasured": ("bad", "Unmeasured"),
}
_MEMORY_SHADES = (colour(0), GREY, colour(1), f"color-mix(in srgb, {colour(1)} 24%, var(--surface))")
_QUANTITY = re.compile(r"(?<![\w.-])\$?\d(?:[\d,.]*\d)?(?:%| (?:GB/s|GiB|GB|kB|ms|s|tok/s|TFLOPS)\b|(?![\w-]))")


def draw(report: Report) -> Html:
    assumed = _bullets(_sentences(report.notes))
    return join(
        _headline(report),
        _bullets(_sentences(report.alerts), "warnings"),
        tag("dl.stats", map(_figure, report.figures)) if report.figures else None,
        _trust(report.evidence),
        _bullets(map(_with_code, _sentences(report.warnings)), "warnings"),
        map(_block, report.body),
        assumed and tag("section.assumed", tag("h3", "Assumed"), assumed),
        ([Html("<hr>"), draw(appendix)] for appendix in report.appendices),
    )


def shell(title: str, commands: Sequence[str], notes: Sequence[str]) -> Html:
    """Lines to copy. They wrap between words, and not at a flag's dashes."""
    boxes = []
    for command in commands:
        words = (tag("span", word) if word.startswith("-") else word for word in re.split(r"(\s+)", command))
        button = tag("button.button.small.copy", "Copy", type="button", aria_label=f"Copy: {title}")
        boxes.append(tag("div.code", tag("pre", tag("code", words)), button))
    return tag("section.shell", tag("h3", title), boxes, _bullets(map(_with_code, _sentences(notes))))


def _with_code(text: str) -> Html:
    """A note puts what to type between backticks."""
    return join(tag("code", part) if at % 2 else part for at, part in enumerate(re.split(r"`([^`]+)`", text)))


def onward(links: Sequence[model.FollowUp]) -> Html | None:
    """static/js/onward.js gives each its address."""
    items = []
    for link in links:
        state = json.dumps({key: _field_text(value) for key, value in link.values.items() if value is not None})
        button = tag("a.button", link.label, data_page=link.question, data_state=state)
        items.append([button, tag("small", " ".join(_sentences(link.notes))) if link.notes else None])
    return _bullets(items, "onward")


def _sentences(notes: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(sentence(note, as_label) for note in notes if note))


def _bullets(items: Iterable[Content], kind: str = "notes") -> Html | None:
    entries = [tag("li", item) for item in items]
    return tag(f"ul.{kind}", entries) if entries else None


def _text(text: Text) -> Html:
    return join(map(_piece, pieces(text)))


def _piece(piece: Piece) -> Content:
    match piece:
        case model.Ranged():
            return [piece.value, tag("small", piece.bounds)]
        case model.Link():
            return tag("a", piece.text, href=piece.url, target="_blank", rel="noreferrer")
        case model.Series():
            return [_swatch(colour(piece.index)), piece.text]
        case model.Styled():
            return tag("small" if piece.tone == "quiet" else f"em.{piece.tone}", spelled(piece.text, as_label))
    return spelled(piece, as_label)


def _swatch(shade: str) -> Html:
    return tag("i.swatch", style=f"background:{shade}")


def _headline(report: Report) -> Html:
    badges = (tag(f"span.badge.{verdict.tone}", capitalised(verdict.text)) for verdict in report.verdicts)
    first, *rest = pieces(report.headline)
    lines = [
        " ".join(_sentences(report.lead)),
        join(tag("span", tag("b", label), " ", _text(value)) for label, value in report.asked),
    ]
    return tag(
        "header.headline",
        tag("p.subject", badges, tag("span", report.subject)),
        tag("h2", _text([capitalised(first) if isinstance(first, str) else first, *rest])),
        (tag(f"p.{kind}", line) for kind, line in zip(("lead", "asked"), lines, strict=True) if line),
    )


def _figure(figure: model.Figure) -> Html:
    value, details = figure.value, [figure.detail]
    if isinstance(value, model.Ranged):
        details.append(f"likely {value.bounds}")
        value = value.value
    number, _, unit = value.partition(" ") if re.search(r"\d", value) else (value, "", "")
    shown = tag("dd.value", number, tag("small", f" {unit}") if unit else None)
    return tag("div", tag("dt", figure.label), shown, (tag("dd.detail", detail) for detail in details if detail))


def _trust(by_name: Mapping[str, "Evidence"]) -> Html | None:
    names: dict[tuple[str, str], list[str]] = {}
    for name, evidence in by_name.items():
        names.setdefault((evidence.describe(), evidence.text), []).append(name)
    lines = []
    for (level, text), alike in names.items():
        tone, words = _EVIDENCE[level]
        whose = f"{', '.join(alike)}: " if len(names) > 1 else ""
        lines.append(tag("p.trust", tag(f"span.badge.{tone}", words), tag("span", whose, text)))
    return tag("div.trusts", lines) if lines else None


def _block(block: Block) -> Content:
    match block:
        case model.Section():
            return _section(block)
        case model.Fold():
            return tag("details", tag("summary", block.title), tag("div.body", map(_block, block.blocks)))
        case model.Facts():
            return tag("dl.facts", (tag("div", tag("dt", name), tag("dd", _text(value))) for name, value in block.rows))
        case model.Table():
            return _table(block)
        case model.Bullets() if block.is_arithmetic:
            return _bullets(map(_emphasised, block.sentences), "steps")
        case model.Bullets():
            return _bullets(map(_with_code, _sentences(block.sentences)))
        case model.Command():
            return shell(block.title, [block.text], block.notes)
        case model.Suggestions():
            return _bullets(map(_suggestion, block.items), "remedies")
        case model.FollowUps():
            return onward(block.items)
        case model.Downloads():
            return _bullets(map(_download, block.build()), "downloads")
        case model.Charts():
            return _charts(block)
        case model.MemoryBar():
            return _memory_bar(block)
        case model.Fleet():
            return diagram(block)
        case model.Playback():
            return _playback(block)


def _download(file: model.Download) -> Content:
    """The link holds the file, so that it also works in a saved report."""
    address = "data:application/octet-stream;base64," + base64.b64encode(file.text.encode()).decode()
    button = tag("a.button", file.label, href=address, download=file.file_name)
    return [button, tag("small", " ".join(_sentences(file.notes))) if file.notes else None]


def _section(section: model.Section) -> Html | None:
    content = join(map(_block, section.blocks))
    captions = [block.caption for block in section.blocks if isinstance(block, model.Charts | model.Playback)]
    about = " ".join(_sentences([section.about, *captions]))
    if not (content or section.about):
        return None
    header = tag("header", tag("h3", section.title), tag("p", about) if about else None)
    return tag("section.card", header, tag("div.pair", content) if section.side_by_side else content)


def _emphasised(text: str) -> Html:
    """`text` with its quantities set off, so that arithmetic can be followed at a glance."""
    figures = [tag("b", found) for found in _QUANTITY.findall(text)]
    return join(zip(_QUANTITY.split(text), [*figures, None], strict=True))


def _table(table: model.Table) -> Html:
    first, *columns = table.filled
    headers = [" ".join(header.split()) for header in table.headers]
    kind = {at: ".words" if at != first and table.holds_words(at) else "" for at in table.filled}
    head = tag("tr", (tag(f"th{kind[at]}", headers[at], scope="col") for at in table.filled))
    rows = []
    for row in table.rows:
        cells = (tag(f"td{kind[at]}", _text(row[at]), data_name=headers[at]) for at in columns)
        rows.append(tag("tr", tag("th", _text(row[first]), scope="row"), cells))
    whole = tag("table", tag("thead", head), tag("tbody", rows))
    return tag("div.table", whole, role="group", aria_label=table.name, tabindex=0)


def _suggestion(item: model.Suggestion) -> Html:
    action = capitalised(spelled(item.action, as_label))
    changes = json.dumps({key: _field_text(value) for key, value in item.changes.items()})
    button = tag("button.button.small.apply", "Apply", type="button", aria_label=f"Apply: {action}", data_apply=changes)
    return join(tag("p", tag("b", action), tag("small", item.outcome)), button if item.changes else None)


def _field_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return ",".join(map(_field_text, value))
    return "" if value is None else repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _charts(block: model.Charts) -> Content:
    figures = list(map(_chart, block.build()))
    return figures if len(figures) <= 1 else tag("div.trio" if len(figures) == 3 else "div.pair", figures)


def _chart(chart: model.Chart) -> Html:
    """A place for static/js/chart.js to draw in."""
    place = tag(
        "div.chart",
        tag("div", role="img", aria_label=chart.description),
        data_chart=chart.name,
        data_figure=json.dumps(chart.figure, separators=(",", ":"), allow_nan=False),
        style=f"height:{chart.figure['layout']['height']}px",
    )
    entries = _bullets(([_swatch(shade), text] for text, shade in legend(chart.figure)), "legend")
    return tag("figure", tag("h4", chart.title) if chart.title else None, place, entries)


def _memory_bar(bar: model.MemoryBar) -> Html:
    sizes = {**bar.used_gib, **({} if bar.free_gib is None else {"room for more KV cache": bar.free_gib})}
    parts = list(zip(sizes.items(), _MEMORY_SHADES, strict=False))
    needed_gib = sum(bar.used_gib.values())
    whole_gib = max(bar.total_gib, needed_gib)
    cells = [tag("i", style=f"width:{size / whole_gib:.3%};background:{shade}") for (_, size), shade in parts]
    if bar.free_gib is None:
        beyond = tag("span", f"{units.figure(needed_gib - bar.usable_gib)} GiB over")
        cells.append(tag("span.over", beyond, style=f"left:{bar.usable_gib / whole_gib:.3%}"))
    entries = ([_swatch(shade), capitalised(name), tag("b", gib(size))] for (name, size), shade in parts)
    return join(tag("div.memory", cells, aria_hidden="true"), _bullets(entries, "legend"))


def _playback(request: model.Playback) -> Html:
    """static/js/playback.js plays this."""
    prefill_share = request.ttft_ms / (request.ttft_ms + request.tpot_ms * (request.output_tokens - 1))
    stages = [
        tag("i.prefill", style=f"flex-grow:{prefill_share:.5f}"),
        tag("i.decode", style=f"flex-grow:{1 - prefill_share:.5f}"),
    ]
    return tag(
        "div.playback",
        tag("button.button.small", "Play", type="button"),
        tag("div.track", stages, aria_hidden="true"),
        tag("p.clock", aria_hidden="true"),
        tag("div.stream", tag("p", "Press Play to watch it."), aria_hidden="true"),
        data_ttft_ms=request.ttft_ms,
        data_tpot_ms=request.tpot_ms,
        data_tokens=request.output_tokens,
    )
