"""How many instances to commit to, with the rest on demand."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from inferplan import units
from inferplan.hardware.commitments import TERM_MONTHS, TermPrice
from inferplan.records import Record

Usage = Mapping[int, float]  # the share of the time for which each number of instances is billed


class Rates(NamedTuple):
    """USD an hour for one instance, after any discount."""

    committed: float
    on_demand: float
    listed: TermPrice

    def usd_per_month(self, usage: Usage, committed: int, growth: float = 1.0) -> float:
        """A commitment is billed for every hour, used or not. With `growth`, so many times the instances run."""
        beyond = sum(share * max(0, growth * instances - committed) for instances, share in usage.items())
        return (committed * self.committed + beyond * self.on_demand) * units.HOURS_PER_MONTH

    def best(self, usage: Usage) -> int:
        """One more instance is worth committing to if it runs for a larger share of the time than its price is of
        that on demand."""
        running = 0.0
        for instances in sorted(usage, reverse=True):
            running += usage[instances]
            if running * self.on_demand > self.committed:
                return instances
        return 0


@dataclass(frozen=True)
class Halved(Record):
    """The same commitment under half the load, on the same kind of instance."""

    instances: float  # that are then needed, on average
    usd_per_month: float
    on_demand_usd_per_month: float  # had nothing been committed to
    unused_usd_per_month: float  # paid for committed instances that stand idle
    loss_usd: float  # against on demand, over the whole term; negative where the commitment still saves


@dataclass(frozen=True)
class Commitment(Record):
    term: str
    terms: str  # what the provider calls it, and how it is paid
    as_of: str
    instances: int
    usd_per_instance_hour: float
    on_demand_usd_per_instance_hour: float
    total_usd: float  # owed over the term, whatever the load
    on_demand_usd_per_month: float  # the same fleet with no commitment
    halved: Halved | None  # None if no such fleet meets the target


def commitment_of(rates: Rates, usage: Usage, at_half: Usage | None) -> Commitment:
    count, listed = rates.best(usage), rates.listed
    months = TERM_MONTHS[listed.term]
    return Commitment(
        term=listed.term,
        terms=listed.terms,
        as_of=listed.as_of,
        instances=count,
        usd_per_instance_hour=rates.committed,
        on_demand_usd_per_instance_hour=rates.on_demand,
        total_usd=count * rates.committed * units.HOURS_PER_MONTH * months,
        on_demand_usd_per_month=rates.usd_per_month(usage, 0),
        halved=_halved(rates, at_half, count, months) if at_half else None,
    )


def _halved(rates: Rates, usage: Usage, committed: int, months: int) -> Halved:
    bill, on_demand = rates.usd_per_month(usage, committed), rates.usd_per_month(usage, 0)
    unused = sum(share * max(0, committed - instances) for instances, share in usage.items())
    return Halved(
        instances=sum(instances * share for instances, share in usage.items()),
        usd_per_month=bill,
        on_demand_usd_per_month=on_demand,
        unused_usd_per_month=unused * rates.committed * units.HOURS_PER_MONTH,
        loss_usd=(bill - on_demand) * months,
    )
