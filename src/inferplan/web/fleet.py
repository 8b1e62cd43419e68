"""A fleet's diagram: a request's way above, and below it the machines on their network."""

from inferplan.reports.model import Fleet, Machines, Stage
from inferplan.web.markup import Content, Html, tag

_MOST_SPANNED = 4  # machines that are drawn of one replica
_MOST_GPUS = 16  # that are drawn of one replica in one machine


def diagram(fleet: Fleet) -> Html:
    stops: list[Content] = [tag("li.stop.router", tag("b", "Router"), tag("small", fleet.router))] * bool(fleet.router)
    for stage in fleet.stages:
        label = tag("small", "KV cache") if stage.role == "decode" else None
        stops += [tag("li.arrow", label) if stops else None, _stage(stage)]
    machines = [_machines(each) for each in fleet.machines()]
    return tag(
        "figure.fleet",
        tag("ol.way", stops),
        tag("ul.machines", machines) if machines else None,
        tag("figcaption", fleet.network) if fleet.network else None,
    )


def _stage(stage: Stage) -> Html:
    details = (tag("small", text) for text in (f"of {stage.gpus}", stage.layout) if text)
    return tag(f"li.stop.{stage.role}", tag("b", stage.title), details)


def _machines(alike: Machines) -> Html:
    """A mark is a GPU, and those of one replica are joined."""
    shares = [tag(f"span.{share.role}", [tag("i")] * min(share.gpus, _MOST_GPUS)) for share in alike.shares]
    boxes = [tag("div.machine", shares)] * min(alike.span, _MOST_SPANNED)
    more = tag("small", f"+{alike.span - _MOST_SPANNED}") if alike.span > _MOST_SPANNED else None
    machines = f"{alike.count * alike.span:,} machines" if alike.count * alike.span > 1 else "1 machine"
    parts = [alike.name, *[f"{alike.span} to a replica"] * (alike.span > 1)]
    parts += [f"{share.gpus} idle" for share in alike.shares if share.role == "idle"]
    drawn = tag("div.boxes" + ".stacked" * (alike.count > 1), boxes, more, aria_hidden="true")
    return tag("li", tag("p", tag("b", machines), tag("small", ", ".join(parts))), drawn)
