"""What a plan says of APIs."""

from collections.abc import Iterator, Mapping

from inferplan import units
from inferplan.answers.plan import Plan
from inferplan.answers.plan.api import BreakEven, tokens_per_day_of
from inferplan.answers.plan.staircase import ROOM
from inferplan.charts.plan_api import costs_by_volume
from inferplan.notes import Note, setting
from inferplan.reports.model import Block, Chart, Charts, Fold, Section, Table, Text
from inferplan.reports.plan_options import period


def lead(plan: Plan, hosting: str = "Hosting") -> Iterator[str]:
    best = plan.options[0]
    if plan.api is None:
        return
    cheaper = "hosting" if best.cost_usd < plan.api.usd else "the API"
    cost = f"{units.usd(plan.api.usd)} {period(best)}"
    yield f"The API would cost {cost} for the same tokens, so {cheaper} is cheaper"
    if plan.break_even:
        yield from verdict(plan.break_even, hosting)
        if cheaper == "hosting" and 0 < tokens_per_day_of(plan.workload) < (plan.break_even.tokens_per_day or 1e99):
            yield "This load wins only because it just fits its fleet"


def tiers_lead(plans: Mapping[str, Plan]) -> Iterator[str]:
    (tier, first), *others = ((tier, plan) for tier, plan in plans.items() if plan.options)
    yield from lead(first, f"{tier.capitalize()} hosting")
    for tier, plan in others:
        if found := plan.break_even:
            even = found.tokens_per_day
            outcome = f"first breaks even at {volume(even)}" if even else "does not break even"
            yield f"{tier.capitalize()} hosting {outcome}"


def verdict(found: BreakEven, hosting: str) -> Iterator[str]:
    limit = volume(found.searched_to_tokens_per_day)
    if found.tokens_per_day and found.rate and found.fleet:
        fleet = f"{found.fleet.instances:,} x {found.fleet.instance}"
        at = f"{volume(found.tokens_per_day)} tokens a day ({units.figure(found.rate)} requests a second)"
        above = found.always_above_tokens_per_day
        if above and above <= ROOM * found.tokens_per_day:
            yield f"{hosting} breaks even at {at}, on {fleet}, and is cheaper at any volume above that"
        else:
            yield f"{hosting} first breaks even at {at}, on {fleet}"
            until = f", up to {volume(above)}" if above else ""
            yield f"The API may win again just after each added instance{until}"
    elif found.cut_short:
        yield f"{hosting} does not break even by {limit} tokens a day, the most that this load can be raised to"
    else:
        yield f"{hosting} never breaks even at this target, not even at {limit} tokens a day"


def volume(tokens: float) -> str:
    sizes = ((1e12, " trillion"), (1e9, " billion"), (1e6, " million"))
    size, word = next((pair for pair in sizes if tokens >= pair[0]), (1, ""))
    return units.figure(tokens / size) + word


def mention(plan: Plan) -> Iterator[Note]:
    if (bill := plan.cheapest_host) and plan.options and not plan.api:
        cost, host = f"{units.usd(bill.usd)} {period(plan.options[0])}", bill.price.provider
        text = f"Its cheapest known host would charge {cost} ({bill.price.as_of}): see {setting('api_price', host)}."
        yield Note("cheapest_host", text)


def sections(plan: Plan) -> Iterator[Block]:
    found = plan.break_even
    if found is None or not found.fleets:
        return
    rows: list[list[Text]] = [
        [
            volume(step.tokens_per_day),
            f"{step.instances:,} x {step.instance}",
            units.usd(step.usd_per_month),
            units.usd(found.api_usd_per_month(step.tokens_per_day)),
        ]
        for step in found.fleets
    ]
    table = Table("Volumes", ["Tokens a day", "Fleet", "Hosting,\n$/month", "API,\n$/month"], rows, "llrr")
    description = "The monthly cost of hosting and of the API, against the volume. The table below gives the figures."
    caption = "Each dot is a fleet sized for that volume. Between dots, hosting costs no more than the dashed steps."
    own = tokens_per_day_of(plan.workload)
    chart = Charts(lambda: [Chart("volumes", costs_by_volume(found, own), description)], caption)
    yield Section("Against the API", [chart, Fold("The fleets that were sized", "all", [table])])
