"""The questions that follow from an answer, each with as many of its settings as that question takes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from inferplan import settings, units
from inferplan.answers.capacity import Capacity
from inferplan.answers.estimate import Estimate, estimate
from inferplan.answers.price import Price
from inferplan.answers.simulate import Simulation
from inferplan.notes import Note, setting
from inferplan.questions import capacity, plan, price, simulate
from inferplan.questions import estimate as estimating
from inferplan.reports.memory import past_a_limit
from inferplan.reports.model import FollowUp
from inferplan.reports.price import chosen

Values = Mapping[str, Any]

_TAKEN = {
    "estimate": estimating.SETTINGS,
    "price": price.SETTINGS,
    "plan": plan.SETTINGS,
    "capacity": capacity.SETTINGS,
    "simulate": simulate.SETTINGS,
}
_PLAN = "Find the cheapest hardware for it"
_TRACE_PACE = ("rate", "users", "think_s", "requests", "deadline_h")


def links(question: str, values: Values, result: object) -> list[FollowUp]:
    """`result` is what `question` gave for `values`. A plan's options have links of their own."""
    found = _links(question, values, result)
    if "command" not in values or "model" in values:
        return found
    # A plan takes no command, so it needs the command's model by name.
    model = {"model": each.model.name} if (each := getattr(result, "deployment", None)) else None
    kept = (link for link in found if model or link.question != "plan")
    return [
        replace(link, values={**(model or {}), **link.values}) if link.question == "plan" else link for link in kept
    ]


def _links(question: str, values: Values, result: object) -> list[FollowUp]:
    if isinstance(result, Capacity):
        return list(_from_capacity(values, result))
    if isinstance(result, Estimate):
        return list(_from_estimate(values, result))
    if isinstance(result, Price):
        return list(_from_price(values, result))
    if isinstance(result, Simulation):
        return [_plan_for_load(values), _price_of_load(values, result), *_headroom(values, result)]
    if question == "estimate" and isinstance(result, dict):
        return list(_from_machines(values, result["estimates"]))
    if question in ("simulate", "cache"):
        return [_plan_for_load({key: value for key, value in values.items() if key != "router"})]
    return [_to_plan({"users": 1, **values})] if question == "price" else []


def _link(label: str, question: str, values: Values, *notes: str, without: tuple[str, ...] = ()) -> FollowUp:
    """None in `values` marks a setting that has been accounted for."""
    taken = {each.key for each in _TAKEN[question]}.difference(without)
    given = {key: value for key, value in values.items() if value is not None and key in settings.SETTINGS}
    if left := [key for key in given if key not in taken]:
        notes = (*notes, Note("not_carried", f"Not carried over: {units.listing(list(map(setting, left)))}"))
    return FollowUp(label, question, {key: value for key, value in given.items() if key in taken}, notes)


def _to_plan(values: Values, *notes: str, without: tuple[str, ...] = ()) -> FollowUp:
    """A plan chooses the hardware, so it takes nothing that holds only for this one."""
    of_the_machine = (each.key for each in settings.SETTINGS.values() if "hardware" in each.holds_for)
    return _link(_PLAN, "plan", {**values, "hardware": None}, *notes, without=(*of_the_machine, *without))


def _from_estimate(values: Values, result: Estimate) -> Iterator[FollowUp]:
    lengths = {"input_tokens": result.cached_tokens + result.input_tokens, "output_tokens": result.output_tokens}
    values, notes = {**values, **lengths, "cached_tokens": None}, []
    if result.cached_tokens:
        notes.append(f"The cached context joins the prompt, so all {lengths['input_tokens']:,} tokens are read anew")
    users = {"batch": None, "users": result.batch * result.deployment.replicas}
    if result.fits:
        batch = {"batch": None} if result.batch == 1 else {}
        yield _link("See what it costs with more users", "price", values | batch, *notes)
        yield _link("Simulate it under load", "simulate", values | users, *notes)
    if not past_a_limit(result):
        yield _to_plan(values | users, *notes)


def _from_machines(values: Values, results: list[Estimate]) -> Iterator[FollowUp]:
    for result in results:
        label = result.deployment.hardware.label
        yield _link(f"Only {label}", "estimate", {**values, "hardware": label})


def _from_price(values: Values, result: Price) -> Iterator[FollowUp]:
    target, point = chosen(result)
    point, deployment = point or result.curve[0], result.deployment
    values = {**values, "input_tokens": result.input_tokens, "output_tokens": result.output_tokens}
    waiting = point.rate * point.e2e_ms.mean / 1000 if result.think_s else point.users
    at_once = max(1, round(waiting / deployment.replicas))
    batch = min(at_once, estimate(deployment, result.input_tokens, result.output_tokens).max_sequences or 1)
    notes = [f"It takes {batch:,} of the {point.users:,} users as one batch"] if batch != point.users else []
    if batch > 1:
        notes.append("A batch starts together, so its first token is later and no new prompts slow its answers")
    yield _link("See why it is this fast", "estimate", values | {"batch": batch, "think_s": None}, *notes)
    load = values | {"users": point.users} | ({} if target == "slo" else {"tier": target})
    yield _link(f"Simulate {units.plural(point.users, 'user')}", "simulate", load | {"steady": True})
    yield _to_plan(load)


def _from_capacity(values: Values, result: Capacity) -> Iterator[FollowUp]:
    named = {f"#{rank}": option for rank, option in enumerate(result.options, 1)}
    for name, option in (({"it": result.current} if result.current else {}) | named).items():
        load = {"rate": None, "users": None, result.measure: getattr(option, result.measure), "margin": result.margin}
        # A cleared setting would fall back on the command, so the option's own command takes its place.
        own: dict[str, Any] = {"command": option.launch_command} if "command" in values else {}
        if own and option.deployment.prefill_replicas:
            own |= {key: getattr(option.deployment, key) for key in ("replicas", "prefill_replicas")}
        target = {"tier": result.slo.name, "steady": None if result.workload.is_replay else True}
        yield _link(f"Simulate {name} at its limit", "simulate", {**values, **option.changes, **own, **load, **target})
    if result.has_load:
        yield _plan_for_load(values)


def _headroom(values: Values, run: Simulation) -> Iterator[FollowUp]:
    if not run.workload.is_job:
        asked = {**values, "steady": None, "margin": None, "requests": None}
        yield _link("See its headroom", "capacity", asked, without=("rate", "users") if "trace" in values else ())


def _plan_for_load(values: Values) -> FollowUp:
    """A plan takes a trace at its own pace, and a count of requests or a deadline only for a job."""
    if "trace" in values:
        return _to_plan(values, without=_TRACE_PACE)
    if values.keys() & {"rate", "users", "metrics", "curve"}:
        return _to_plan(values, without=("requests", "deadline_h"))
    return _to_plan(values if "requests" in values else {**values, "users": 1})


def _price_of_load(values: Values, run: Simulation) -> FollowUp:
    lengths = {"input_tokens": round(run.workload.input_tokens), "output_tokens": round(run.workload.output_tokens)}
    link = _link("See how many users it carries", "price", {**values, **lengths})
    if values.keys() & {"preset", "trace", "metrics"}:
        return replace(link, notes=["Every request gets the mean lengths", *link.notes])
    return link
