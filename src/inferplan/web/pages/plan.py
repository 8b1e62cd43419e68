"""Plan."""

from typing import Any

from inferplan import checks
from inferplan.answers.plan import Plan, plan
from inferplan.errors import InferplanError
from inferplan.hardware import Hardware
from inferplan.web import forms
from inferplan.web.forms import Arguments, Context
from inferplan.web.pages.reply import Reply, command, reply
from inferplan.web.views.plan import tiers_view, view
from inferplan.web.workers import Progress
from inferplan.workloads import SLO, TIERS

_SEARCH = forms.kinds(
    text="tokens_per_day hardware providers weights kv engine engine_version max_model_len reuse router "
    "prices api_price",
    whole="spare top",
    real="peak margin memory_fraction budget_usd discount purchase_usd usd_per_kwh lifetime_years",
    switch="spot",
)
_FIELDS = forms.MODEL | forms.WORKLOAD | forms.TARGET | _SEARCH


def answer(values: Arguments, context: Context, progress: Progress) -> Reply:
    arguments = forms.read(values, _FIELDS)
    if arguments.get("spot") is False:
        del arguments["spot"]
    _check_load(arguments)
    model, workload, search = forms.model(arguments), forms.workload(arguments, context), _search(arguments)
    targets = _targets(arguments, job=workload.is_job and "tokens_per_day" not in arguments)
    if len(targets) > 1:
        search.setdefault("top", 1)
    plans: dict[str, Plan] = {}

    def report(done: float, total: float, text: str) -> None:
        progress(len(plans) + done / max(total, 1), len(targets))

    for name, slo in targets.items():
        plans[name] = plan(model, workload, slo, profile=context.profile, progress=report, **search)
    commands = [command("plan", arguments, context)]
    if len(plans) > 1:
        return reply(tiers_view(plans), commands, {"tiers": plans}, arguments)
    (only,) = plans.values()
    return reply(view(only), commands, only, arguments)


def _check_load(arguments: Arguments) -> None:
    given = arguments.keys() & {"rate", "users", "tokens_per_day"}
    if len(given) > 1:
        raise InferplanError("give only one of a rate, users and tokens a day", argument=min(given))
    if not given and not arguments.keys() & {"requests", "trace"}:
        raise InferplanError("give the load: a rate, users, tokens a day, or a job's requests", argument="requests")


def _search(arguments: Arguments) -> dict[str, Any]:
    """`plan` would open a name that looks like a file, so it gets only the catalog's own labels."""
    search = forms.among(arguments, _SEARCH)
    if "purchase_usd" not in search and (stray := search.keys() & {"usd_per_kwh", "lifetime_years"}):
        raise InferplanError(f"{min(stray)} needs a purchase price", argument=min(stray))
    if "hardware" in search:
        search["hardware"] = [_machine(name) for name in search["hardware"].split(",") if name.strip()]
    if "api_price" in search:
        search["api_price"] = tuple(_usd(text, "api_price") for text in search["api_price"].split(","))
    if "prices" in search:
        pairs = [pair.rpartition("=") for pair in search["prices"].split(",")]
        try:
            search["prices"] = {forms.known_hardware(name).label: _usd(usd, "prices") for name, _, usd in pairs if name}
        except InferplanError as error:
            raise InferplanError(str(error), argument="prices") from None
        if not all(name for name, _, _ in pairs):
            raise InferplanError("prices must be pairs such as h100=2.10,l40s=0.80", argument="prices")
    return search


def _machine(name: str) -> Hardware | str:
    machine = forms.known_hardware(name.strip())
    return machine if machine.label == "this" else machine.label


def _usd(text: str, argument: str) -> float:
    try:
        return float(text.strip().removeprefix("$"))
    except ValueError:
        raise InferplanError(f"{checks.quoted(text)} is not a price such as 0.60", argument=argument) from None


def _targets(arguments: Arguments, *, job: bool) -> dict[str, SLO]:
    has_limits = bool(arguments.keys() & {"ttft_ms", "tok_s", "e2e_s"})
    tiers: list[str | None] = [arguments.get("tier") or (None if has_limits else "batch" if job else "realtime")]
    if str(tiers[0]).lower() == "all":
        if has_limits:
            raise InferplanError("the tiers are compared by their own limits, and take no others", argument="tier")
        tiers = [*TIERS]
    return {tier or "": slo for tier in tiers if (slo := forms.target(arguments | {"tier": tier}))}
