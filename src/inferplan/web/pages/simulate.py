"""Simulate: one run, or the routers or the caches side by side."""

from inferplan import checks
from inferplan.answers.cache import reuse_by_size
from inferplan.answers.compare import compare_caches, compare_routers
from inferplan.answers.simulate import simulate
from inferplan.deployment import Deployment
from inferplan.errors import DoesNotFit, InferplanError
from inferplan.web import forms, limits
from inferplan.web.forms import Arguments, Context
from inferplan.web.markup import Html
from inferplan.web.pages.reply import Reply, command, reply
from inferplan.web.views import cache, misfit
from inferplan.web.views.simulate import routers_view, view
from inferplan.web.workers import Progress
from inferplan.workloads import SLO, Workload

_FIELDS = forms.DEPLOYMENT | forms.WORKLOAD | forms.TARGET | forms.CACHING | {"compare": str}


def answer(values: Arguments, context: Context, progress: Progress) -> Reply:
    arguments = forms.read(values, _FIELDS)
    compare = checks.one_of("compare", arguments.pop("compare", "nothing"), ("nothing", "routers", "caches"))
    deployment, slo = forms.deployment(arguments, context), forms.target(arguments)
    workload = forms.workload(arguments, context)
    _check_size(deployment, workload)
    if compare == "routers":
        arguments["router"] = "all"
    line = command(
        "cache" if compare == "caches" else "simulate", arguments, context, model_as_flag=compare == "caches"
    )
    try:
        html, result = _run(compare, deployment, workload, slo, progress)
    except DoesNotFit as error:
        html, result = misfit.for_workload(deployment, workload, str(error)), None
    return reply(html, [line], result, arguments)


def _check_size(deployment: Deployment, workload: Workload) -> None:
    sizes = {
        "requests": (workload.count, limits.SIMULATED_REQUESTS),
        "replicas": (deployment.replicas, limits.SIMULATED_REPLICAS),
    }
    for name, (size, most) in sizes.items():
        if size > most:
            message = f"a page simulates at most {most:,} {name}, not {size:,}; the command line takes more"
            raise InferplanError(message, argument=name)


def _run(
    compare: str, deployment: Deployment, workload: Workload, slo: SLO | None, progress: Progress
) -> tuple[Html, object]:
    if compare == "routers":
        routers = compare_routers(deployment, workload, slo, progress=progress)
        return routers_view(routers), routers
    if compare == "caches":
        curves = reuse_by_size(workload)
        caches = compare_caches(deployment, workload, slo, progress) if workload.has_sharing else None
        return cache.view(curves, caches), {"curves": curves, "comparison": caches}
    run = simulate(deployment, workload, slo)
    return view(run), run
