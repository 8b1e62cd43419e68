"""A plan on one screen: the answer, the options that differ in a way that matters, and the assumptions that could
change the choice. The rest is folded away."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from inferplan import units
from inferplan.answers.attribution import attributed
from inferplan.answers.plan import Option, Plan, RuledOut
from inferplan.answers.plan.pool_reasons import beside
from inferplan.answers.plan.speculation import acceptance_warning
from inferplan.notes import Note, kind_of, setting
from inferplan.reports import deployments, launch, plan_api, plan_commitment, plan_options, scaling
from inferplan.reports import fleet as diagram
from inferplan.reports.model import (
    Block,
    Bullets,
    Fact,
    Figure,
    Fold,
    Report,
    Section,
    Suggestion,
    Suggestions,
)
from inferplan.reports.plan_options import cost, fleet, period
from inferplan.reports.wording import bad, good, strong
from inferplan.workloads import SLO

# The kinds of assumption that, if wrong, could call for another fleet.
_DECISIVE = {
    "margin",
    "router",
    "replica_start",
    "target_rate",
    "coarse_curve",
    "daily_curve",
    "scaled_curve",
    "spare",
    "part_of_fleet",
    "no_times",
    "one_length",
    "context",
    "unlimited_wait",
    "rare_misses",
    "no_spot_price",
    "job_billing",
    "sharing_unknown",
    "acceptance",
    "acceptance_depth",
    "no_commitment",
    "api_price",
    "api_cache",
    "api_volumes",
}

_CAUSES = {
    "budget": "Over the budget",
    "cost": "Dearer",
    "target": "Too slow",
    "memory": "Too small",
    "engine": "Not supported",
    "price": "No price known",
}
_MOST_NAMED = 3
_MOST_REASONS = 6


def report(plan: Plan, *, every: bool = False, budget_usd: float = math.inf) -> Report:
    """With `every`, the table lists all the options."""
    if not plan.options:
        return _no_plan(plan, budget_usd)
    best = plan.options[0]
    reasons = plan_options.worth_listing(plan.options)
    places = range(len(plan.options)) if every else reasons
    listed = {f"#{at + 1} {reasons.get(at, '')}".strip(): plan.options[at] for at in places}
    table = plan_options.comparison("The options", listed | _unranked(plan, "no"), plan.api_usd)
    ranked = {f"Option {rank}": option for rank, option in enumerate(plan.options, 1)}
    ranked |= _unranked(plan, "Without")
    about = _about(plan, {"#1": best})
    return replace(
        about,
        notes=[*_assumed_by_others(listed), *about.notes, *plan_api.mention(plan)],
        headline=[f"{fleet(best)}, at ", strong(units.usd(best.cost_usd)), f" {period(best)}"],
        verdicts=[good("cheapest")],
        lead=[
            *scaling.lead(plan, "It"),
            *plan_commitment.lead(best.commitment, best.cost_usd),
            *_precision(best),
            *_pools(best),
            *_speculation(plan, "It"),
            *plan_api.lead(plan),
        ],
        figures=list(_figures(best)),
        body=[
            *_relaxed(plan),
            table,
            *scaling.of_an_option(best),
            *plan_commitment.sections(best.commitment),
            *plan_api.sections(plan),
            *diagram.sections(best.deployment),
            *_launch({"": best}),
            plan_options.downloads(best),
            *plan_options.check(best),
            *_folded(plan, ranked),
        ],
    )


def tiers(plans: Mapping[str, Plan], budget_usd: float = math.inf) -> Report:
    """The cheapest option for each tier."""
    best = {tier.capitalize(): plan.options[0] for tier, plan in plans.items() if plan.options}
    if not best:
        return _no_plan(list(plans.values())[-1], budget_usd)
    first = next(plan for plan in plans.values() if plan.options)
    about = _about(first, best)
    (name, strictest), *looser = best.items()
    listed: dict[str, Option] = {}
    for tier, plan in plans.items():
        listed |= {tier.capitalize(): option for option in plan.options[:1]}
        if plan.without_speculation and plan.without_speculation is not plan.options[0]:
            listed[f"{tier.capitalize()}, no speculation"] = plan.without_speculation
        if plan.without_pools and plan.options:
            listed[f"{tier.capitalize()}, no pools"] = plan.without_pools
    table = plan_options.comparison("The cheapest option for each tier", listed, first.api_usd)
    return replace(
        about,
        headline=[f"{name} costs ", strong(units.usd(strictest.cost_usd)), f" {period(strictest)}"],
        lead=[
            *(f"{tier} saves {plan_options.saving(option, strictest)}" for tier, option in looser),
            *plan_commitment.lead(strictest.commitment, strictest.cost_usd, name),
            *(f"For {name.lower()}, {text[0].lower()}{text[1:]}" for text in _pools(strictest)),
            *scaling.lead(first, f"The {name.lower()} fleet"),
            *_speculation(first, f"The {name.lower()} fleet"),
            *plan_api.tiers_lead(plans),
        ],
        alerts=[
            *(f"{tier.capitalize()}: " + each.problem for tier, each in plans.items() if each.problem),
            *about.alerts,
        ],
        asked=[_load(first), *(("Target", plan.slo.describe()) for plan in plans.values())],
        body=[
            table,
            *plan_commitment.sections(strictest.commitment),
            *plan_api.sections(first),
            *_diagrams(best),
            *_launch(best),
            *_folded(first, listed),
        ],
    )


def _no_plan(plan: Plan, budget_usd: float) -> Report:
    nearest = {"Nearest": plan.nearest} if plan.nearest else {}
    body: list[Block] = []
    if plan.nearest and plan.nearest_slo:
        offer = _offer(plan.nearest_slo, plan.nearest, budget_usd)
        body.append(Section("The nearest terms that can be met", [offer]))
    if plan.without_pools:
        nearest["Without pools"] = plan.without_pools
    if nearest:
        body.append(plan_options.comparison("The nearest option", nearest, plan.api_usd))
    if len(plan.ruled_out) > 1:
        body.append(Section("Why not", [Bullets(list(map(_reason, plan.ruled_out[:_MOST_REASONS])))]))
    return replace(
        _about(plan, nearest),
        headline="nothing meets these terms",
        verdicts=[bad("no plan")],
        lead=[plan.problem or ""],
        body=[*body, *_folded(plan, nearest)],
    )


def _about(plan: Plan, options: Mapping[str, Option]) -> Report:
    """What every report of a plan has: the question, and how far to trust `options`."""
    evidence = {option.deployment.hardware.name: option.evidence for option in options.values()}
    if "thin_evidence" in map(kind_of, plan.warnings):  # it says enough, except of what was never measured
        evidence = {name: each for name, each in evidence.items() if each.level == "unmeasured"}
    own = attributed({name: option.notes for name, option in options.items()})
    warnings = attributed({name: option.warnings for name, option in options.items()})
    assumed = attributed({name: acceptance_warning(option.deployment) for name, option in options.items()})
    return Report(
        "Plan",
        plan.model.name,
        "",
        alerts=[*assumed, *plan.warnings, *_no_pause(plan)],
        asked=[_load(plan), ("Target", plan.slo.describe())],
        evidence=evidence,
        warnings=[warning for warning in warnings if warning not in assumed],
        notes=[*(note for note in (*plan.notes, *own) if kind_of(note) in _DECISIVE), *_price_notes(plan, options)],
    )


def _no_pause(plan: Plan) -> Iterator[str]:
    if plan.options and plan.workload.users and not plan.workload.think_s:
        advice = f"People do, and need fewer GPUs: try {setting('think_s', 30)}."
        yield Note("no_pause", f"These users never pause. {advice}")


def _load(plan: Plan) -> Fact:
    peak = f"; {plan.peak:g} times that at the peak" if plan.peak != 1 and not plan.workload.rhythm else ""
    return "Load", plan.workload.describe() + peak


def _price_notes(plan: Plan, options: Mapping[str, Option]) -> Iterator[str]:
    yield from attributed({name: [f"Price: {option.price_note}"] for name, option in options.items()})
    if any(deployments.needs_credit(option.deployment.hardware) for option in options.values()):
        yield plan.price_credit


def _precision(option: Option) -> Iterator[str]:
    if option.precision_changes:
        yield f"It changes precision, to {' and '.join(option.precision_changes)}"


def _pools(option: Option) -> Iterator[str]:
    if option.deployment.prefill_replicas:
        why = [note.removesuffix(".") for note in option.notes if kind_of(note) == "why_pools"]
        yield from why or ["It has separate prefill and decode pools, and no fleet meets these terms without"]


def _speculation(plan: Plan, subject: str) -> Iterator[str]:
    best, plain = plan.options[0], plan.without_speculation
    if (speculation := best.deployment.speculation) is None:
        return
    yield f"{subject} counts on speculative decoding, with {speculation.describe()}: {plan_options.acceptance(best)}"
    if plain is None:
        yield "No fleet meets these terms without speculation"
    elif plain.cost_usd <= best.cost_usd:
        yield f"That saves nothing: without it, {beside(plain, best)} would do, for {cost(plain)}"
    else:
        yield f"Without that it takes {beside(plain, best)}, at {cost(plain)}"


def _unranked(plan: Plan, without: str) -> dict[str, Option]:
    """The cheapest without speculation and without pools, where they are not among the options."""
    others = {f"{without} speculation": plan.without_speculation, f"{without} pools": plan.without_pools}
    return {name: each for name, each in others.items() if each and not any(each is one for one in plan.options)}


def _assumed_by_others(listed: Mapping[str, Option]) -> Iterator[Note]:
    """The cheapest has a warning of its own."""
    others = {name.split()[0]: option for name, option in list(listed.items())[1:] if option.assumes_acceptance}
    if others:
        lengths = [f"{name} ({option.deployment.acceptance_length:.1f})" for name, option in others.items()]
        yield Note(
            "assumed_acceptance",
            f"The tokens that a round of speculative decoding yields are assumed for {units.listing(lengths)}. If "
            f"your text gets fewer, such a fleet may miss the target ({setting('acceptance_length')}).",
        )


def _figures(best: Option) -> Iterator[Figure]:
    what = "on average, for up to" if plan_options.scales(best) else "for"
    yield Figure("Per hour", units.usd(best.usd_per_hour), f"{what} {plan_options.gpus(best)}")
    full = f"per million output tokens; {units.usd(best.full_usd_per_m_output)} at 100% load"
    yield Figure("Token cost", units.usd(best.usd_per_m_output), full)
    if best.hours is None:
        yield Figure("Utilisation", f"{best.utilisation:.0%}", f"of full load; limited by: {best.binds}")
    else:
        yield Figure("Done in", plan_options.hours(best))


def _relaxed(plan: Plan) -> Iterator[Section]:
    if plan.relaxed_slo and plan.relaxed:
        yield Section("A looser target costs far less", [_offer(plan.relaxed_slo, plan.relaxed)])


def _offer(slo: SLO, option: Option, budget_usd: float = math.inf) -> Suggestions:
    """All the changes that it takes to get `option`."""
    limits = {key: None if slo.name else getattr(slo, key) for key in ("ttft_ms", "tok_s", "e2e_s")}
    changes = limits | {"tier": slo.name, "deadline_h": slo.deadline_h}
    changes["percentile"] = None if slo.percentile == SLO().percentile else slo.percentile
    action = slo.describe()
    if option.cost_usd > budget_usd:
        changes["budget_usd"] = needed_usd = math.floor(option.cost_usd) + 1
        action += f", with a budget of {units.usd(needed_usd)}"
    return Suggestions(
        [Suggestion(action, f"{fleet(option)}, {cost(option)}{plan_options.with_what(option)}", changes)]
    )


def _diagrams(options: Mapping[str, Option]) -> Iterator[Section]:
    """Tiers that share a fleet share its diagram."""
    for deployment in dict.fromkeys(option.deployment for option in options.values()):
        names = [name.lower() for name, option in options.items() if option.deployment == deployment]
        yield from (replace(each, about=f"for {units.listing(names)}") for each in diagram.sections(deployment))


def _launch(options: Mapping[str, Option]) -> Iterator[Block]:
    """Options that share a command share its line."""
    names: dict[str, list[str]] = {}
    for name, option in options.items():
        names.setdefault(option.launch_command, []).append(name.lower())
    for alike in names.values():
        option = next(each for name, each in options.items() if name.lower() == alike[0])
        whose = f" for {' and '.join(alike)}" if len(names) > 1 else ""
        needs = [note for note in option.notes if kind_of(note) in launch.TO_START]
        fleet_name = f"the fleet{whose}" if whose else "it"
        yield launch.briefly(f"Start each replica{whose} with", option.launch_commands, needs, fleet_name)


def _folded(plan: Plan, options: Mapping[str, Option]) -> list[Section]:
    details = [plan_options.in_full(name, option) for name, option in options.items()]
    details.append(Fold("Every assumption", "all", [Bullets(plan.notes)]))
    return [Section("In detail", details), Section("Ruled out", list(_ruled_out(plan.ruled_out)))]


def _ruled_out(ruled_out: Sequence[RuledOut]) -> Iterator[Fold]:
    for cause, title in _CAUSES.items():
        if found := [each for each in ruled_out if each.cause == cause]:
            count = units.plural(sum(len(each.instances) for each in found), "instance")
            yield Fold(f"{title}: {count}", "why", [Bullets(list(map(_reason, found)))])


def _reason(each: RuledOut) -> str:
    few = len(each.instances) <= _MOST_NAMED
    which = ", ".join(each.instances) if few else f"{each.hardware} ({len(each.instances)} instances)"
    return f"{which}: " + each.reason
