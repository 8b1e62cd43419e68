"""What the views are made of. static/css/answer.css styles them."""

import json
import re
from collections.abc import Callable, Iterable, Sequence

from inferplan import units
from inferplan.answers.evidence import Evidence
from inferplan.charts.figure import Figure, legend
from inferplan.deployment import Deployment
from inferplan.hardware import PRICE_CREDIT
from inferplan.web.markup import Content, Html, join, tag
from inferplan.workloads import SLO

Show = Callable[[float], str]
Bounds = tuple[float, float]

_EVIDENCE = {
    "measured": ("good", "Measured"),
    "calibrated": ("good", "Calibrated"),
    "thin": ("caution", "Thin evidence"),
    "unmeasured": ("bad", "Unmeasured"),
}
_QUANTITY = re.compile(r"(?<![\w.-])\$?\d(?:[\d,.]*\d)?(?:%| (?:GB/s|GiB|GB|ms|s|tok/s|TFLOPS)\b|(?![\w-]))")


def badge(text: str, tone: str = "") -> Html:
    """`tone` is good, caution or bad."""
    return tag(f"span.badge.{tone}", text)


def headline(mark: Content, subject: str, *answer: Content, lead: Content = None) -> Html:
    """The answer in a sentence, below what it is about."""
    return tag(
        "header.headline",
        tag("p.subject", mark, tag("span", subject)),
        tag("h2", *answer),
        lead and tag("p.lead", lead),
    )


def key(text: str) -> Html:
    """The figure that a headline is about."""
    return tag("em", text)


def sentence(text: str) -> str:
    """A clause of the library's, made to stand alone. A name such as max_num_seqs or llama.cpp keeps its case."""
    text = re.sub(r"^[a-z]+(?=[ ,:])", lambda word: word[0].capitalize(), text)
    return text if text.endswith(".") else f"{text}."


def emphasised(text: str) -> Html:
    """`text` with its quantities set off, so that arithmetic can be followed at a glance."""
    figures = [tag("b", found) for found in _QUANTITY.findall(text)]
    return join(zip(_QUANTITY.split(text), [*figures, None], strict=True))


def between(bounds: Bounds, show: Show = units.figure) -> str:
    low, high = map(show, bounds)
    number, _, unit = low.partition(" ")
    return f"{number if unit and high.endswith(f' {unit}') else low} to {high}"


def percent(share: float) -> str:
    """Rounded down, so that a near miss never reads as a pass."""
    return f"{int(share * 1000 + 1e-9) / 10:g}%"


def stat(title: str, value: str, unit: str = "", detail: str = "") -> Html:
    number, _, own_unit = value.partition(" ")
    shown = tag("dd.value", number, tag("small", f" {unit or own_unit}") if unit or own_unit else None)
    return tag("div", tag("dt", title), shown, tag("dd.detail", detail))


def ranged_stat(title: str, value: float | None, bounds: Bounds | None, show: Show, unit: str = "") -> Html | None:
    return (
        None if value is None else stat(title, show(value), unit, f"likely {between(bounds, show)}" if bounds else "")
    )


def stats(*figures: Content) -> Html:
    return tag("dl.stats", *figures)


def cell(value: Content, detail: Content) -> Html:
    """A table's cell with a second, quieter line."""
    return join(value, tag("small", detail) if detail else None)


def ranged(value: float | None, bounds: Bounds | None, show: Show = units.figure) -> Html:
    return Html() if value is None else cell(show(value), bounds and between(bounds, show))


def card(title: str, *content: Content, about: Content = None) -> Html:
    return tag("section.card", tag("header", tag("h3", title), about and tag("p", about)), *content)


def table(title: str, headers: Sequence[str], rows: Iterable[Sequence[Content]], words: Sequence[int] = ()) -> Html:
    """The first column names the rows. Those in `words` hold text, and the rest figures. Empty ones are left out."""
    cells = [list(map(join, row)) for row in rows]
    columns = [index for index in range(1, len(headers)) if any(row[index] for row in cells)]
    kind = {index: ".words" if index in words else "" for index in columns}
    head = tag(
        "tr", tag("th", headers[0], scope="col"), (tag(f"th{kind[i]}", headers[i], scope="col") for i in columns)
    )
    body = (
        tag("tr", tag("th", row[0], scope="row"), (tag(f"td{kind[i]}", row[i], data_name=headers[i]) for i in columns))
        for row in cells
    )
    whole = tag("table", tag("thead", head), tag("tbody", body))
    return tag("div.table", whole, role="group", aria_label=title, tabindex=0)


def swatch(shade: str) -> Html:
    return tag("i.swatch", style=f"background:{shade}")


def chart(name: str, figure: Figure, description: str, *, with_legend: bool = True) -> Html:
    """A place for static/js/chart.js to draw in. `description` is for those who cannot see it."""
    entries = [tag("li", swatch(shade), text) for text, shade in legend(figure)] if with_legend else []
    drawing = tag(
        "div.chart",
        tag("div", role="img", aria_label=description),
        data_chart=name,
        data_figure=json.dumps(figure, separators=(",", ":"), allow_nan=False),
        style=f"height:{figure['layout']['height']}px",
    )
    return tag("figure", drawing, tag("ul.legend", entries) if entries else None)


def code(text: str, what: str) -> Html:
    """Text to copy, such as a command. It wraps between words, and not at a flag's dashes."""
    words = (tag("span", word) if word.startswith("-") else word for word in re.split(r"(\s+)", text))
    button = tag("button.button.small.copy", "Copy", type="button", aria_label=f"Copy {what}")
    return tag("div.code", tag("pre", tag("code", words)), button)


def bullets(sentences: Iterable[Content], kind: str = "notes") -> Html | None:
    items = [tag("li", item) for item in sentences]
    return tag(f"ul.{kind}", items) if items else None


def warnings(sentences: Iterable[str]) -> Html | None:
    return bullets(map(sentence, dict.fromkeys(sentences)), "warnings")


def fold(title: str, *content: Content) -> Html:
    return tag("details", tag("summary", title), *content)


def evidence_badge(evidence: Evidence) -> Html:
    tone, words = _EVIDENCE[evidence.level]
    return badge(words, tone)


def trust(evidence: Evidence, subject: str = "") -> Html:
    return tag("p.trust", evidence_badge(evidence), tag("span", f"{subject}: " if subject else "", evidence.text))


def price_notes(deployments: Iterable[Deployment]) -> list[str]:
    """Where each price comes from and its date, then the credit."""
    machines = [item.hardware for item in deployments if item.usd_per_hour is None and item.hardware.price_note]
    notes = [f"Price of {machine.label}: {machine.price_note}" for machine in machines]
    from_catalog = any(machine.usd_per_hour and not machine.price_note.startswith("your own") for machine in machines)
    return [*notes, PRICE_CREDIT] if from_catalog else notes


def assumed(*notes: str) -> Html | None:
    items = bullets(map(sentence, dict.fromkeys(notes)))
    return items and tag("section.assumed", tag("h3", "Assumed"), items)


def target(slo: SLO) -> str:
    tier, colon, limits = slo.describe().partition(": ")
    return f"Target ({tier}): {limits}." if colon else f"Target: {tier}."


def setup(deployment: Deployment) -> str:
    price = deployment.hourly_usd
    return deployment.describe() + ("" if price is None else f", {units.usd(price)}/hour")
