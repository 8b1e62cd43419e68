"""A plan: the ranked options, how to start each, and what was ruled out."""

import json
from collections.abc import Iterator, Mapping

from inferplan import units
from inferplan.answers.attribution import attributed
from inferplan.answers.plan import Option, Plan
from inferplan.charts.plan import option_costs
from inferplan.web.markup import Content, Html, join, tag
from inferplan.web.views import parts

_CAUSES = {
    "budget": "Over the budget",
    "cost": "Dearer",
    "target": "Too slow",
    "memory": "Too small",
    "engine": "Not supported",
    "price": "No price known",
}
_MOST_NAMED = 3


def view(plan: Plan) -> Html:
    options = {f"Option {rank}": option for rank, option in enumerate(plan.options, 1)}
    if options:
        opening = _answer(plan)
    else:
        opening = _refusal(plan)
        options = {"Nearest": plan.nearest} if plan.nearest else {}
    return join(
        opening,
        parts.warnings([*plan.warnings, *attributed({name: option.warnings for name, option in options.items()})]),
        _options_card(options, plan.api_usd, "The options, cheapest first" if plan.options else "The nearest option"),
        _ruled_out_card(plan),
        _assumed(plan, options),
    )


def tiers_view(plans: Mapping[str, Plan]) -> Html:
    """The cheapest option for each tier."""
    best = {tier.capitalize(): plan.options[0] for tier, plan in plans.items() if plan.options}
    if not best:
        return view(list(plans.values())[-1])
    first = next(plan for plan in plans.values() if plan.options)
    (name, strictest), *looser = best.items()
    savings = [(tier, 1 - option.cost_usd / strictest.cost_usd) for tier, option in looser]
    lead = " ".join(f"{tier} saves {f'{saved:.0%}' if saved >= 0.005 else 'nothing'}." for tier, saved in savings)
    problems = [f"{tier.capitalize()}: {plan.problem}" for tier, plan in plans.items() if plan.problem]
    answer = [f"{name} costs ", parts.key(units.usd(strictest.cost_usd)), f" {_period(strictest)}"]
    return join(
        parts.headline(None, _subject(first), answer, lead=lead),
        parts.warnings([*problems, *first.model.warnings, *attributed({t: o.warnings for t, o in best.items()})]),
        _options_card(best, first.api_usd, "The cheapest option for each tier"),
        _assumed(first, best, *(plan.slo.describe() for plan in plans.values())),
    )


def _subject(plan: Plan) -> str:
    peak = f"; {plan.peak:g} times that at the peak" if plan.peak != 1 else ""
    return f"{plan.model.name}: {plan.workload.describe()}{peak}"


def _fleet(option: Option) -> str:
    return f"{option.instances:,} \N{MULTIPLICATION SIGN} {option.instance}"


def _period(option: Option) -> str:
    return "a month" if option.hours is None else "in all"


def _slow_end(option: Option) -> str:
    cost = option.slow_cost_usd
    return "misses at the slow end" if cost is None else f"{units.usd(cost)} at the slow end"


def _answer(plan: Plan) -> Html:
    best = plan.options[0]
    lead = [parts.target(plan.slo), *_api(plan)]
    if best.precision_changes:
        lead.append(f"It takes {' and '.join(best.precision_changes)}, a change of precision.")
    if best.hours is None:
        third = parts.stat("In use", f"{best.utilisation:.0%}", detail="of what it serves when full")
    else:
        third = parts.stat("Done in", units.duration(3.6e6 * best.hours))
    answer = [f"{_fleet(best)}, at ", parts.key(units.usd(best.cost_usd)), f" {_period(best)}"]
    return join(
        parts.headline(parts.badge("Cheapest", "good"), _subject(plan), answer, lead=" ".join(lead)),
        parts.stats(
            parts.stat(_period(best).capitalize(), units.usd(best.cost_usd), detail=_slow_end(best)),
            parts.stat("An hour", units.usd(best.usd_per_hour), detail=units.plural(best.deployment.gpus, "GPU")),
            parts.stat(
                "A million output tokens",
                units.usd(best.usd_per_m_output),
                detail=f"{units.usd(best.full_usd_per_m_output)} when full",
            ),
            third,
        ),
        parts.trust(best.evidence),
    )


def _api(plan: Plan) -> Iterator[str]:
    best = plan.options[0]
    if plan.api_usd is None:
        return
    cheaper = "hosting" if best.cost_usd < plan.api_usd else "the API"
    yield f"The API would cost {units.usd(plan.api_usd)} {_period(best)}, so {cheaper} is cheaper."
    if best.break_even_tokens_per_day is not None:
        yield f"They break even at {units.figure(best.break_even_tokens_per_day / 1e6)} million tokens a day."


def _refusal(plan: Plan) -> Html:
    way_out = None
    if (slo := plan.nearest_slo) and slo != plan.slo:
        limits = {name: getattr(slo, name) for name in ("ttft_ms", "tok_s", "e2e_s", "deadline_h")}
        changes = {"tier": ""} | {name: "" if limit is None else f"{limit:.12g}" for name, limit in limits.items()}
        button = tag("button.button.small.apply", "Plan for that", type="button", data_apply=json.dumps(changes))
        nearest = [tag("p", tag("b", parts.sentence(slo.describe()))), button]
        way_out = parts.card("The nearest target that can be met", parts.bullets([nearest], "remedies"))
    mark = parts.badge("No plan", "bad")
    return join(parts.headline(mark, _subject(plan), "Nothing meets these terms", lead=plan.problem), way_out)


def _options_card(options: Mapping[str, Option], api_usd: float | None, title: str) -> Html | None:
    if not options:
        return None
    rows = {f"{name}: {_fleet(option)}": option for name, option in options.items()}
    description = "The cost of each option. The list below gives the figures."
    return parts.card(
        title,
        parts.chart("options", option_costs(rows, api_usd), description) if len(rows) > 1 else None,
        tag("div", (_option(name, option, is_open=not place) for place, (name, option) in enumerate(options.items()))),
    )


def _option(name: str, option: Option, *, is_open: bool) -> Html:
    deployment = option.deployment
    layout = [f"{key}={size}" for key in ("tp", "pp", "ep", "attention_dp") if (size := getattr(deployment, key)) > 1]
    gpus = f"{deployment.gpus:,} \N{MULTIPLICATION SIGN} {deployment.hardware.title}"
    badges = [parts.evidence_badge(option.evidence), *(parts.badge(change) for change in option.precision_changes)]
    summary = tag(
        "summary",
        tag(
            "span.what",
            tag("b", tag("span.rank", name), " ", _fleet(option)),
            tag("small", ", ".join([gpus, units.plural(deployment.replicas, "replica"), *layout])),
            tag("span.badges", badges),
        ),
        tag("span.cost", tag("b", units.usd(option.cost_usd)), tag("small", _period(option))),
    )
    facts = (tag("div", tag("dt", title), tag("dd", value)) for title, value in _facts(option))
    body = tag(
        "div.body",
        tag("dl.facts", facts),
        tag("h4", "Start each replica with"),
        parts.code(option.launch_command, f"the launch command for {_fleet(option)}"),
        tag("p.aside", option.evidence.text, " ", parts.sentence(f"Price: {option.price_note}")),
    )
    return tag("details.option", summary, body, open="" if is_open else None)


def _facts(option: Option) -> Iterator[tuple[str, Content]]:
    run = option.simulation
    yield "An hour", units.usd(option.usd_per_hour)
    slow = option.slow_cost_usd
    yield "At the slow end", "misses the target" if slow is None else f"{units.usd(slow)} {_period(option)}"
    yield "$/M output", f"{units.usd(option.usd_per_m_output)}; {units.usd(option.full_usd_per_m_output)} full"
    yield "In use", f"{option.utilisation:.0%}"
    if option.hours is not None:
        yield "Done in", units.duration(3.6e6 * option.hours)
    elif run.ttft_ms:  # in a job nearly every request waits, so this would say nothing
        yield "First token", f"{units.duration(run.ttft_ms.p50)}; p99 {units.duration(run.ttft_ms.p99)}"
    if run.tpot_ms:
        yield "tok/s each", f"{units.figure(1000 / run.tpot_ms.p50)}; p99 {units.figure(1000 / run.tpot_ms.p99)}"
    yield "What binds", option.binds
    yield "Formats", f"{option.deployment.weights}, {option.deployment.kv} cache"


def _ruled_out_card(plan: Plan) -> Html | None:
    folds = []
    for cause, title in _CAUSES.items():
        if found := [each for each in plan.ruled_out if each.cause == cause]:
            count = units.plural(sum(len(each.instances) for each in found), "instance")
            reasons = [
                [tag("b", ", ".join(each.instances) if len(each.instances) <= _MOST_NAMED else each.hardware), ": "]
                for each in found
            ]
            folds.append(
                parts.fold(f"{title}: {count}", parts.bullets(zip(reasons, (e.reason for e in found), strict=True)))
            )
    return parts.card("Ruled out", folds) if folds else None


def _assumed(plan: Plan, options: Mapping[str, Option], *first: str) -> Html | None:
    own = attributed({name: option.notes for name, option in options.items()})
    rented = any(option.deployment.hardware.instance or "median" in option.price_note for option in options.values())
    return parts.assumed(*first, *plan.notes, *own, *[plan.price_credit] * rented)
