"""The machines that a plan may use, each at the price that the user would pay."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from inferplan import checks, units
from inferplan.answers.plan.commitment import Rates
from inferplan.answers.plan.results import RuledOut
from inferplan.errors import InferplanError
from inferplan.files import PathLike
from inferplan.hardware import Hardware, instances, load_hardware, read_prices
from inferplan.hardware.commitments import term_prices
from inferplan.hardware.device import USD_PER_HOUR_LIMITS
from inferplan.hardware.lookup import provider_name
from inferplan.hardware.prices import is_made_of, prices_on
from inferplan.notes import Note, kind_of, setting

HardwareChoice = Hardware | PathLike | Iterable[Hardware | PathLike]
Prices = Mapping[str, float] | PathLike

_HOURS_PER_YEAR = 12 * units.HOURS_PER_MONTH
_MOST_TIMES_LISTED = 50  # a month's price is 730 times an hour's
_MOST_NAMED = 1000
_OWN_PRICE = Note("own_price", "your own price")


@dataclass(frozen=True)
class Ownership:
    purchase_usd: float
    usd_per_kwh: float
    years: float


@dataclass(frozen=True)
class Market:
    machines: tuple[Hardware, ...]  # all with a price
    unpriced: tuple[RuledOut, ...]
    spot: bool
    warnings: tuple[Note, ...]
    commit: str | None
    rates: Mapping[str, Rates]  # by label, of the machines that are priced as committed to


def listed(name: str, value: Any) -> list[Any]:
    """One value or several, as a list. Text may hold several names between commas, unless it is a file's."""
    values = []
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    for item in islice(value, _MOST_NAMED + 1) if several else [value]:
        splits = isinstance(item, str) and not item.lower().endswith(".toml")
        values += [part.strip() for part in item.split(",") if part.strip()] if splits else [item]
    if not 1 <= len(values) <= _MOST_NAMED:
        raise InferplanError(
            f"{setting(name)} must name from 1 to {_MOST_NAMED:,} things, or be left out", argument=name
        )
    return values


def market_of(
    hardware: HardwareChoice | None,
    providers: str | Iterable[str] | None,
    *,
    spot: bool,
    prices: Prices | None,
    discount: float,
    ownership: Ownership | None,
    commit: str | None = None,
) -> Market:
    if commit and (spot or ownership):
        message = (
            f"{setting('commit')} cannot go with {setting('spot' if spot else 'purchase_usd')}: choose one way to pay"
        )
        raise InferplanError(message, argument="commit")
    stated = _own_prices(prices)
    rented = _rented(providers)
    own_prices, unsold = (stated, []) if providers is None else _at_providers(stated, rented)
    if hardware is None:
        if ownership:
            message = f"{setting('purchase_usd')} needs {setting('hardware')}: name the machine that it buys"
            raise InferplanError(message, argument="purchase_usd")
        unlisted = [load_hardware(label) for label in own_prices]
        machines = [*rented, *(machine for machine in unlisted if not machine.instance)]
    else:
        specs = listed("hardware", hardware)
        if ownership and len(specs) > 1:
            message = f"{setting('purchase_usd')} is the price of one kind of machine; name one"
            raise InferplanError(message, argument="hardware")
        machines = [
            machine
            for spec in specs
            for machine in _meant(spec, rented, providers is not None, bool(ownership), own_prices)
        ]
        if not machines:
            at = " or ".join(sorted({machine.instance.provider for machine in rented if machine.instance}))
            wanted = " or ".join(load_hardware(spec).label for spec in specs)
            raise InferplanError(f"the catalog has no {wanted} at {at}", argument="providers")
    priced = [_priced(machine, own_prices, spot, discount, ownership) for machine in dict.fromkeys(machines)]
    rates = _rates(priced, commit, discount) if commit else {}
    priced = [
        _committed(machine, rates[machine.label], discount) if machine.label in rates else machine for machine in priced
    ]
    rental = {"prices": prices is not None, "spot": spot, "discount": discount > 0} if ownership else {}
    warnings = tuple(
        Note(f"unused_{key}", f"{setting(key)} has no effect: it is for renting, and {setting('purchase_usd')} buys.")
        for key, given in rental.items()
        if given
    )
    if not ownership:
        warnings += (*_unused(priced, unsold, discount, bool(commit and not rates)), *_doubts(own_prices, priced))
    usable = tuple(each for each in priced if each.usd_per_hour)
    return Market(usable, _unpriced(priced, spot), spot, warnings, commit, rates)


def _at_providers(prices: dict[str, float], rented: list[Hardware]) -> tuple[dict[str, float], list[str]]:
    """A plan that is held to some providers buys only their instances, so a bare card's price goes to those that have
    it. The narrowest name wins. Also gives the cards that none of them has."""
    found: dict[str, float] = {}
    unsold = []
    for named in sorted(map(load_hardware, prices), key=lambda each: (bool(each.instance), bool(each.count))):
        usd = prices[named.label]
        theirs = {named.label: usd} if named.instance else prices_on(rented, named, usd)
        found |= theirs
        unsold += [] if theirs else [named.label]
    return found, unsold


def _rates(machines: list[Hardware], term: str, discount: float) -> dict[str, Rates]:
    listed_at = {each.label: each.usd_per_hour for each in machines if kind_of(each.price_note) == "listed_price"}
    return {
        label: Rates(committed, on_demand, price)
        for label, price in term_prices(term).items()
        if (committed := price.usd_per_hour * (1 - discount)) < (on_demand := listed_at.get(label) or 0)
    }


def _committed(machine: Hardware, rates: Rates, discount: float) -> Hardware:
    """A fleet that never shrinks commits to all its instances, so they are compared at that price."""
    price = rates.listed
    note = Note("listed_price", f"{price.provider} {price.term} commitment ({price.terms}), as of {price.as_of}")
    oldest = min(price.as_of, machine._price_date or price.as_of)
    return replace(machine, usd_per_hour=rates.committed, price_note=_less(note, discount), _price_date=oldest)


def _less(note: str, discount: float) -> str:
    return note + f", less {100 * discount:g}%" if discount else note


def _unused(machines: list[Hardware], unsold: list[str], discount: float, no_terms: bool) -> Iterator[Note]:
    if unsold:
        text = f"Your price of {units.listing(unsold)} is not used: no instance of {setting('providers')} has that."
        yield Note("unused_prices", text)
    if discount and all(map(_has_own_price, machines)):
        yield Note("unused_discount", f"{setting('discount')} has no effect: it is off list prices, not your own.")
    if no_terms:
        why = "such prices are known only for listed instances of aws, azure and gcp, and not for all"
        if all(map(_has_own_price, machines)):
            why = "it replaces list prices, not your own"
        yield Note("unused_commit", f"{setting('commit')} has no effect: {why}.")


def _doubts(own_prices: dict[str, float], machines: list[Hardware]) -> Iterator[Note]:
    for machine in machines:
        usd, usual = own_prices.get(machine.label), machine.instance and machine.instance.usd_per_hour
        if usd and (usual := usual or load_hardware(machine.label).usd_per_hour) and usd > _MOST_TIMES_LISTED * usual:
            text = f"Your {units.usd(usd)} an hour for {machine.label} is {usd / usual:,.0f} times its list price."
            yield Note("monthly_price", f"{text} If it is for a month, divide it by {units.HOURS_PER_MONTH:g}.")
            return


def _has_own_price(machine: Hardware) -> bool:
    return kind_of(machine.price_note) not in ("listed_price", "median_price", "no_price")


def _own_prices(prices: Prices | None) -> dict[str, float]:
    if prices is None:
        return {}
    if isinstance(prices, str | os.PathLike):
        return read_prices(prices)
    if not isinstance(prices, Mapping):
        raise InferplanError(
            f"{setting('prices')} must be a file, or a mapping of hardware to USD an hour, not {checks.quoted(prices)}",
            argument="prices",
        )
    try:
        return {
            load_hardware(name).label: checks.real(f"the price of {name}", usd, *USD_PER_HOUR_LIMITS)
            for name, usd in prices.items()
        }
    except InferplanError as error:
        raise InferplanError(str(error), argument="prices") from None


def _rented(providers: str | Iterable[str] | None) -> list[Hardware]:
    machines = instances()
    if providers is None:
        return machines
    wanted = set(map(provider_name, listed("providers", providers)))
    return [machine for machine in machines if machine.instance and machine.instance.provider in wanted]


def _meant(
    spec: Hardware | PathLike, rented: list[Hardware], filtered: bool, owned: bool, own_prices: dict[str, float]
) -> list[Hardware]:
    """A card's name stands for the instances that have it. Anything else is taken as it is."""
    named = load_hardware(spec)
    if named.instance:
        return [named] if not filtered or any(machine.instance == named.instance for machine in rented) else []
    from_catalog = isinstance(spec, str) and not spec.lower().endswith(".toml") and spec.strip().lower() != "this"
    if not from_catalog or owned or named.label in own_prices:
        return [named]
    found = [machine for machine in rented if is_made_of(machine, named)]
    # Such as 8xh100, where the card is h100.
    found += [each for each in map(load_hardware, own_prices) if not each.instance and is_made_of(each, named)]
    return found if found or filtered else [named]


def _priced(
    machine: Hardware, own_prices: dict[str, float], spot: bool, discount: float, ownership: Ownership | None
) -> Hardware:
    if ownership:
        return _owned(machine, ownership)
    if machine.label in own_prices:
        return replace(machine, usd_per_hour=own_prices[machine.label], price_note=_OWN_PRICE)
    offer, usd, note = machine.instance, machine.usd_per_hour, machine.price_note or _OWN_PRICE
    if spot:
        usd = offer.spot_usd_per_hour if offer else None
        if offer:
            note = Note("listed_price", f"{offer.provider} spot price, as of {offer.as_of or 'an unknown date'}")
    if usd and not _has_own_price(machine):
        usd, note = usd * (1 - discount), _less(note, discount)
    return replace(machine, usd_per_hour=usd, price_note=note)


def _owned(machine: Hardware, ownership: Ownership) -> Hardware:
    watts = (machine.tdp_w or 0) * (machine.count or 1)
    usd = ownership.purchase_usd / (ownership.years * _HOURS_PER_YEAR) + watts / 1000 * ownership.usd_per_kwh
    power = f"{watts:,.0f} W of GPU power at {units.usd(ownership.usd_per_kwh)} a kWh"
    note = Note(
        "own_price",
        f"{units.usd(ownership.purchase_usd)} written off over {ownership.years:g} years, "
        f"plus {power if watts else 'no power, since its draw is not known'}",
    )
    return replace(machine, usd_per_hour=max(usd, USD_PER_HOUR_LIMITS[0]), price_note=note)


def _unpriced(machines: list[Hardware], spot: bool) -> tuple[RuledOut, ...]:
    labels: dict[str, list[str]] = {}
    for machine in machines:
        if not machine.usd_per_hour:
            labels.setdefault(machine.name, []).append(machine.label)
    text = f"no price is known; give {setting('prices')} or {setting('purchase_usd')}"
    reason = Note("no_price", f"no spot price is known; give {setting('prices')}" if spot else text)
    return tuple(RuledOut(card, tuple(each), "price", reason) for card, each in labels.items())
