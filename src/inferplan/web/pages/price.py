"""Price, on one deployment or several. The fields of a second deployment end in .2, and so on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from inferplan import settings, units
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.questions import onward, price
from inferplan.reports.price import side_by_side
from inferplan.web import forms, limits, pages
from inferplan.web.forms import Arguments, Context
from inferplan.web.workers import Progress

_FIELDS = [*forms.fields_of(price.SETTINGS), forms.CONFIG]
_OWN: tuple[str, ...] = ("hardware", "model", "weights", "engine", "speculative", "draft_model", "tp", "usd_per_hour")
_OWN += tuple(row.key for row in settings.HARDWARE_FIGURES)
_SPECULATION = [row.key for row in settings.in_groups("speculation")]  # turning it off says that they go
_SUFFIXES = [f".{place}" for place in range(2, limits.COMPARED_DEPLOYMENTS + 1)]


def answer(values: Arguments, context: Context, progress: Progress) -> pages.Reply:
    asks, answers = _each_deployment(dict(values)), {}
    for place, (suffix, ask) in enumerate(asks.items()):
        if place:
            progress(place, len(asks))
        with _blaming(suffix):
            answers[suffix] = price.ask(forms.question(ask, context))
    results = {suffix: each.result for suffix, each in answers.items() if each.refusal is None}
    report = answers[""].report
    if results and len(answers) > 1:
        left_out = ["Left out: " + each.refusal.message for each in answers.values() if each.refusal]
        report = side_by_side(list(results.values()), [*left_out, *_not_shared(asks)])
    commands = [pages.command("price", asks[suffix], context) for suffix in results or [""]]
    links = onward.links("price", asks[""], answers[""].result)
    if len(asks) > 1:
        links = [replace(link, label=f"Deployment 1: {link.label.lower()}") for link in links]
        for suffix in filter(None, results):
            link, *_ = onward.links("price", asks[suffix], results[suffix])
            links.append(replace(link, label=f"Deployment {suffix[1:]}: {link.label.lower()}"))
    return pages.reply(report, commands, list(results.values()), asks[""], links)


def _not_shared(asks: dict[str, Arguments]) -> Iterator[str]:
    for suffix, ask in asks.items():
        unsaid = {forms.CONFIG.key, *(_SPECULATION if "speculative" not in ask else ())}
        if left := [setting(key) for key in asks[""] if key not in ask and key not in unsaid]:
            yield Note("not_carried", f"Deployment {suffix[1:]} goes without the first one's {units.listing(left)}.")


def _each_deployment(values: Arguments) -> dict[str, Arguments]:
    others = {suffix: {key: values.pop(key + suffix, None) for key in _OWN} for suffix in _SUFFIXES}
    first = forms.read(values, _FIELDS)
    asks = {"": first}
    for suffix, texts in others.items():
        is_off = texts["speculative"] == "off"
        with _blaming(suffix):
            own = forms.read(texts | {"speculative": None} if is_off else texts, _FIELDS)
        if is_off:
            own["speculative"] = None
        if own:
            asks[suffix] = {key: value for key, value in price.varied(first, own).items() if value is not None}
            if "model" in own:
                asks[suffix].pop("config", None)
    return asks


@contextmanager
def _blaming(suffix: str) -> Iterator[None]:
    """Points an error at the fields of the deployment that it is about."""
    try:
        yield
    except InferplanError as error:
        if suffix:
            error.argument = (error.argument if error.argument in _OWN else "hardware") + suffix
        raise
