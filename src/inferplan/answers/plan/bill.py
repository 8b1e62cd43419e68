"""A plan's bill with a commitment, and against an API. Both take more plans, for other amounts of the same traffic."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from inferplan import units
from inferplan.answers.plan import api
from inferplan.answers.plan.commitment import Usage, commitment_of
from inferplan.answers.plan.market import Market
from inferplan.answers.plan.results import Option, Plan
from inferplan.answers.plan.staircase import Step
from inferplan.hardware.api_prices import ApiPrice, hosts_of
from inferplan.notes import Note, kind_of
from inferplan.workloads import Workload


@dataclass(frozen=True)
class Replanner:
    """Plans again with the same target, peak and spares."""

    market: Market
    spares: int  # replicas and machines
    cheapest: Callable[[Workload, float], Option | None]  # within a budget for a month
    like: Callable[[Option, Workload], Option | None]  # on that option's instance


def with_commitments(plan: Plan, replanner: Replanner) -> Plan:
    market, workload = replanner.market, plan.workload
    if not market.rates:
        return plan
    if workload.users:
        half = workload.with_load(users=math.ceil(workload.users / 2))
    else:
        half = api.at_volume(workload, api.tokens_per_day_of(workload) / 2)

    def committed(option: Option) -> Option:
        if (rates := market.rates.get(option.instance)) is None:
            text = f"No {market.commit} price is known for {option.instance}, so it is on demand."
            if kind_of(option.price_note) == "own_price":
                text = f"{option.instance} is at your own price, with no commitment."
            return replace(option, notes=(*option.notes, Note("no_commitment", text)))
        smaller = replanner.like(option, half)
        return replace(option, commitment=commitment_of(rates, _usage(option), _usage(smaller) if smaller else None))

    return _with_each_option(plan, committed)


def as_committed(option: Option, market: Market) -> Option:
    """The search prices every instance as committed to, which is right only for those that nearly always run."""
    if (rates := market.rates.get(option.instance)) is None:
        return option
    usage = _usage(option)
    count = rates.best(usage)
    usd_per_month = rates.usd_per_month(usage, count) if option.schedule else option.cost_usd
    factor = usd_per_month / option.cost_usd
    # What a slower fleet adds is not committed to.
    growth = option.slow_usd_per_hour and option.slow_usd_per_hour / option.usd_per_hour
    return replace(
        option,
        committed_instances=count,
        usd_per_hour=option.usd_per_hour * factor,
        usd_per_month=usd_per_month,
        slow_usd_per_hour=growth and rates.usd_per_month(usage, count, growth) / units.HOURS_PER_MONTH,
        usd_per_m_output=option.usd_per_m_output * factor,
    )


def _usage(option: Option) -> Usage:
    billed = option.schedule.instances if option.schedule else (option.instances,)
    return {instances: steps / len(billed) for instances, steps in Counter(billed).items()}


def against_apis(
    plan: Plan, prices: Sequence[ApiPrice], context: float, least_usd: float, replanner: Replanner
) -> Plan:
    """Without `prices` it only names the cheapest host, and simulates nothing. No fleet for any load costs under
    `least_usd` a month."""
    workload, requests = plan.workload, _requests(plan)
    if requests is None:
        return plan
    hosts = hosts_of(plan.model.name)
    plan = replace(plan, cheapest_host=api.bill_of(hosts, workload, requests, context) if hosts else None)
    if not prices:
        return plan
    bill = api.bill_of(prices, workload, requests, context)
    found = _break_even(plan, bill, least_usd, replanner) if plan.options and not workload.is_job else None
    volume = found.tokens_per_day if found else None
    return replace(
        _with_each_option(plan, lambda option: replace(option, break_even_tokens_per_day=volume)),
        api_usd=bill.usd,
        api=bill,
        break_even=found,
        notes=(*plan.notes, *api.api_notes(bill, workload, searched=found is not None)),
        warnings=(*plan.warnings, *api.api_warnings(bill)),
    )


def _break_even(plan: Plan, bill: api.ApiBill, least_usd: float, replanner: Replanner) -> api.BreakEven:
    workload, own = plan.workload, plan.options[0]
    sizer = _Sizer(replace(workload, think_s=0.0) if workload.users else workload, replanner)
    stairs = api.staircase_for(bill, workload, plan.peak, replanner.spares, sizer)
    if workload.rate:
        stairs.steps.append(sizer.step(own, workload))
    when_full = own.full_usd_per_m_output / 1e6 * workload.output_tokens * plan.peak
    return api.break_even_of(stairs, stairs.first_win(least_usd, promising=when_full < bill.usd_per_request), workload)


@dataclass(frozen=True)
class _Sizer:
    workload: Workload
    replanner: Replanner
    _options: dict[Step, Option] = field(default_factory=dict)

    def cheapest(self, volume: float, budget_usd: float = math.inf) -> Step | None:
        other = api.at_volume(self.workload, volume)
        option = self.replanner.cheapest(other, budget_usd)
        return self.step(option, other) if option and option.cost_usd <= budget_usd else None

    def like(self, step: Step, volume: float) -> Step | None:
        other = api.at_volume(self.workload, volume)
        option = self.replanner.like(self._options[step], other)
        return self.step(option, other) if option else None

    def step(self, option: Option, workload: Workload) -> Step:
        volume = api.tokens_per_day_of(workload)
        step = Step(volume, option.cost_usd, option.instance, option.instances, option.deployment.gpus)
        self._options[step] = option
        return step


def _with_each_option(plan: Plan, changed: Callable[[Option], Option]) -> Plan:
    """An option that the plan names twice stays one object."""
    named = (*plan.options, plan.without_speculation, plan.without_pools)
    new = {key: changed(option) for key, option in {id(each): each for each in named if each}.items()}
    return replace(
        plan,
        options=tuple(new[id(option)] for option in plan.options),
        without_speculation=new.get(id(plan.without_speculation)),
        without_pools=new.get(id(plan.without_pools)),
    )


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
