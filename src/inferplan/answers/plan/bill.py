"""A plan's bill with a commitment, and against an API. Both take more plans, for other amounts of the same traffic."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from inferplan import units
from inferplan.answers.plan.api import api_notes, api_warnings, bill_of, break_even_of, tokens_per_day_of
from inferplan.answers.plan.commitment import Usage, commitment_of
from inferplan.answers.plan.market import Market
from inferplan.answers.plan.results import Option, Plan
from inferplan.answers.plan.staircase import Step
from inferplan.hardware.api_prices import ApiPrice, hosts_of
from inferplan.notes import Note
from inferplan.workloads import Workload
from inferplan.workloads.arguments import MIN_RATE

Replan = Callable[[Workload], Option | None]


def with_commitments(plan: Plan, market: Market, alike_for: Callable[[Option, Workload], Option | None]) -> Plan:
    if not market.rates:
        return plan
    workload = plan.workload
    half = workload.with_load(
        rate=workload.rate and max(MIN_RATE, workload.rate / 2), users=workload.users and -(-workload.users // 2)
    )

    def committed(option: Option) -> Option:
        if (rates := market.rates.get(option.instance)) is None:
            text = f"No {market.commit} price is known for {option.instance}, so it is on demand."
            return replace(option, notes=(*option.notes, Note("no_commitment", text)))
        smaller = alike_for(option, half)
        commitment = commitment_of(rates, usage_of(option), smaller and usage_of(smaller))
        return replace(option, committed_instances=commitment.instances, commitment=commitment)

    return with_each_option(plan, committed)


def usage_of(option: Option) -> Usage:
    return {option.instances: 1.0}


def against_apis(plan: Plan, prices: Sequence[ApiPrice], context: float, least_usd: float, replan: Replan) -> Plan:
    """Without `prices` it only names the cheapest host, and simulates nothing."""
    workload, requests = plan.workload, _requests(plan)
    if requests is None:
        return plan
    hosts = hosts_of(plan.model.name)
    plan = replace(plan, cheapest_host=bill_of(hosts, workload, requests, context) if hosts else None)
    if not prices:
        return plan
    bill, found = bill_of(prices, workload, requests, context), None
    if plan.options and not workload.is_job:

        def sized_for(other: Workload) -> Step | None:
            option = replan(other)
            return option and _step(option, other)

        found = break_even_of(bill, workload, _step(plan.options[0], workload), least_usd, plan.peak, sized_for)
        plan = with_each_option(plan, lambda option: replace(option, break_even_tokens_per_day=found.tokens_per_day))
    return replace(
        plan,
        api_usd=bill.usd,
        api=bill,
        break_even=found,
        notes=(*plan.notes, *api_notes(bill, workload, searched=found is not None)),
        warnings=(*plan.warnings, *api_warnings(bill)),
    )


def with_each_option(plan: Plan, changed: Callable[[Option], Option]) -> Plan:
    """An option that the plan names twice stays one object."""
    others = {name: getattr(plan, name) for name in ("without_speculation", "without_pools")}
    distinct = {id(option): option for option in (*plan.options, *others.values()) if option}
    new = {key: changed(option) for key, option in distinct.items()}
    options = tuple(new[id(option)] for option in plan.options)
    return replace(plan, options=options, **{name: option and new[id(option)] for name, option in others.items()})


def _requests(plan: Plan) -> float | None:
    """In a month, or in the job. How often users ask depends on the fleet that answers."""
    workload = plan.workload
    if workload.is_job:
        return workload.count
    if workload.rate:
        return workload.rate * 3600 * units.HOURS_PER_MONTH
    if not plan.options:
        return None
    return 1e6 * plan.options[0].cost_usd / plan.options[0].usd_per_m_output / workload.output_tokens


def _step(option: Option, workload: Workload) -> Step:
    return Step(tokens_per_day_of(workload), option.cost_usd, option.instance, option.instances, option.deployment.gpus)
