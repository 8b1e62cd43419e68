"""What a plan says of a commitment."""

from collections.abc import Iterator

from inferplan import units
from inferplan.answers.plan.commitment import Commitment, Halved
from inferplan.hardware.commitments import TERM_MONTHS
from inferplan.reports.model import Fact, Facts, Section

_TERMS = {"1y": "a year", "3y": "three years"}


def lead(commitment: Commitment | None, usd_per_month: float, subject: str = "That") -> Iterator[str]:
    if commitment and commitment.instances:
        saving = 1 - usd_per_month / commitment.on_demand_usd_per_month
        upfront = f" ({units.usd(commitment.total_usd)} up front)" if _is_upfront(commitment) else ""
        yield (
            f"{subject} commits to {units.plural(commitment.instances, 'instance')} "
            f"for {_TERMS[commitment.term]}{upfront}, "
            f"and saves {saving:.0%} against {units.usd(commitment.on_demand_usd_per_month)} on demand"
        )
    elif commitment:
        yield "No instance runs for long enough to be worth a commitment"


def sections(commitment: Commitment | None) -> Iterator[Section]:
    if rows := list(facts(commitment)):
        yield Section("The commitment", [Facts(rows)])


def facts(commitment: Commitment | None) -> Iterator[Fact]:
    if not (commitment and commitment.instances):
        return
    price, on_demand = commitment.usd_per_instance_hour, commitment.on_demand_usd_per_instance_hour
    yield (
        "Committed",
        f"{commitment.instances:,} at {units.usd(price)} an hour, and any others on demand at {units.usd(on_demand)}",
    )
    when = "paid at the start, for" if _is_upfront(commitment) else "owed over"
    owed = f"{units.usd(commitment.total_usd)} is {when} {TERM_MONTHS[commitment.term]} months, used or not"
    yield "Terms", f"{commitment.terms} ({commitment.as_of}); {owed}"
    if commitment.halved:
        yield "At half load", _halved(commitment.halved)


def _is_upfront(commitment: Commitment) -> bool:
    return commitment.terms.endswith("all upfront")


def _halved(halved: Halved) -> str:
    needed = units.plural(round(halved.instances), "instance")
    if abs(halved.instances - round(halved.instances)) > 1e-6:
        needed = f"{halved.instances:,.1f} instances on average"
    idle = f"{units.usd(halved.unused_usd_per_month)} a month" if halved.unused_usd_per_month else "nothing"
    outcome = "loses" if halved.loss_usd > 0 else "still saves"
    return (
        f"a new plan would need {needed}, so {idle} is paid for idle ones; over the term it {outcome} "
        f"{units.usd(abs(halved.loss_usd))} against on demand"
    )
