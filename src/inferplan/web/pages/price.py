"""Price. The fields of a second deployment end in .2, and so on."""

from collections.abc import Iterator
from contextlib import contextmanager

from inferplan.answers.price import price
from inferplan.errors import DoesNotFit, InferplanError
from inferplan.web import forms, limits
from inferplan.web.forms import Arguments, Context
from inferplan.web.pages.reply import Reply, command, reply
from inferplan.web.views import misfit
from inferplan.web.views.price import view
from inferplan.web.workers import Progress
from inferplan.workloads import Workload

_LOAD = forms.LENGTHS | {"think_s": float}
_FIRST = forms.DEPLOYMENT | _LOAD | forms.TARGET
_OWN = ("hardware", "model", "weights", "engine", "usd_per_hour")
_INHERITED = forms.MODEL | _LOAD | forms.TARGET | dict.fromkeys(("engine", "weights", "kv"), str)
_SUFFIXES = [f".{place}" for place in range(2, limits.COMPARED_DEPLOYMENTS + 1)]
_FIELDS = _FIRST | {name + suffix: _FIRST[name] for suffix in _SUFFIXES for name in _OWN}


def answer(values: Arguments, context: Context, progress: Progress) -> Reply:
    arguments = forms.read(values, _FIELDS)
    slo, load = forms.target(arguments), forms.among(arguments, _LOAD) | forms.lengths(arguments)
    asks = _each_deployment(arguments)
    deployments = {}
    for suffix, ask in asks.items():
        with _blaming(suffix):
            deployments[suffix] = forms.deployment(ask, context)
    results, problems = {}, {}
    for place, (suffix, deployment) in enumerate(deployments.items()):
        if place:
            progress(place, len(deployments))
        try:
            results[suffix] = price(deployment, slo=slo, **load)
        except DoesNotFit as error:
            problems[suffix] = str(error)
    if results:
        left_out = [f"Left out: {problem}" for problem in problems.values()]
        html = view(list(results.values()), left_out)
    else:
        html = misfit.for_workload(deployments[""], Workload(**forms.lengths(arguments)), problems[""])
    commands = [command("price", asks[suffix], context) for suffix in results or [""]]
    return reply(html, commands, list(results.values()), arguments)


def _each_deployment(arguments: Arguments) -> dict[str, Arguments]:
    asks = {"": forms.among(arguments, _FIRST)}
    for suffix in _SUFFIXES:
        if own := {name: arguments[name + suffix] for name in _OWN if name + suffix in arguments}:
            machine = {} if "hardware" in own else forms.among(arguments, forms.MACHINE)
            ask = machine | forms.among(arguments, _INHERITED) | own
            if "model" in own:
                ask.pop("config", None)
            asks[suffix] = {name: ask[name] for name in _FIRST if name in ask}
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
