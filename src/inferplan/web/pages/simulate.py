"""Simulate: one run, or the routers or the caches side by side."""

from inferplan.questions.question import refusal
from inferplan.settings import Setting, in_groups
from inferplan.web import forms, pages
from inferplan.web.forms import Arguments, Context
from inferplan.web.workers import Progress

_OF_SCALING = [each.key for each in in_groups("scaling")]
_COMPARE = Setting("compare", "choice", "What to set side by side.", choices=("nothing", "routers", "caches"))


def answer(values: Arguments, context: Context, progress: Progress) -> pages.Reply:
    arguments = forms.read(values, [*pages.fields_of("simulate"), forms.CONFIG, _COMPARE])
    compare = _COMPARE.check(arguments.pop("compare", None))
    if compare == "routers":
        arguments["router"] = ["all"]
    if compare != "caches":
        return pages.ask("simulate", arguments, context, progress)
    if stray := [key for key in arguments if key == "steady" or key in _OF_SCALING]:
        raise refusal(stray[0], "does not apply to a comparison of caches")
    of_the_caches = {key: value for key, value in values.items() if key != "compare"}
    return pages.ask("cache", forms.read(of_the_caches, [*pages.fields_of("cache"), forms.CONFIG]), context, progress)
