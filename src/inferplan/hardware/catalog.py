"""The built-in accelerators and cloud instances."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from inferplan import units
from inferplan.hardware.device import Hardware, Instance
from inferplan.notes import Note

PRICE_CREDIT = "GPU rental price data by gpurentalprices.com (https://gpurentalprices.com), CC BY 4.0, adapted."


def accelerators() -> list[Hardware]:
    """Every card and chip in the catalog, and a few typical CPU hosts."""
    return [card(name) for name in specifications()]


def instances() -> list[Hardware]:
    """One machine for each cloud instance in the catalog."""
    return [machine(offer) for offer in offers()]


@cache
def specifications() -> dict[str, dict[str, Any]]:
    return {row["name"]: row for row in rows("accelerators.json")}


@cache
def offers() -> tuple[Instance, ...]:
    return tuple(Instance(**row) for row in rows("instances.json"))


@cache
def networks() -> dict[str, dict[str, Any]]:
    """By the label of each instance whose network is known."""
    return {f"{row['provider']}/{row['name']}": row for row in rows("networks.json")}


@cache
def card(name: str) -> Hardware:
    """The card with this exact name, at the median on-demand price of one GPU."""
    priced = [offer for offer in offers() if offer.accelerator == name and offer.usd_per_hour]
    if not priced:
        return Hardware(**specifications()[name])
    prices = sorted(offer.usd_per_hour / offer.count for offer in priced if offer.usd_per_hour)
    median = (prices[len(prices) // 2] + prices[(len(prices) - 1) // 2]) / 2
    providers = units.plural(len({offer.provider for offer in priced}), "provider")
    note = (
        f"{units.usd(median)} per GPU-hour, the median on-demand price of {units.plural(len(priced), 'instance')} "
        f"at {providers}, {_dates(priced)}"
    )
    dates = sorted(offer.as_of for offer in priced if offer.as_of)
    return Hardware(
        **specifications()[name],
        usd_per_hour=round(median, 6),
        price_note=Note("median_price", note),
        _price_date=dates[(len(dates) - 1) // 2] if dates else None,  # a median is as old as half its prices
    )


def machine(offer: Instance) -> Hardware:
    region = "" if offer.region == "global" else f" in {offer.region}"
    note = f"{offer.provider} on-demand price{region}, {_dates([offer])}, from {offer.source}"
    unknown = f"no on-demand price is known for {offer.label}"
    return replace(
        card(offer.accelerator),
        count=offer.count,
        instance=offer,
        usd_per_hour=offer.usd_per_hour,
        price_note=Note("listed_price", note) if offer.usd_per_hour else Note("no_price", unknown),
        host_ram_gib=offer.ram_gib,
        _price_date=offer.as_of,
    )


def several(hardware: Hardware, count: int, machines: int = 1) -> Hardware:
    """`count` of these GPUs, at the same price for each."""
    counted = replace(hardware, count=count, machines=machines)
    if hardware.usd_per_hour is None:
        return counted
    return replace(counted, usd_per_hour=round(hardware.usd_per_hour / (hardware.count or 1) * count, 6))


def _dates(priced: list[Instance]) -> str:
    dates = sorted({offer.as_of for offer in priced if offer.as_of})
    if not dates:
        return "undated"
    return f"as of {dates[0]}" if len(dates) == 1 else f"dated {dates[0]} to {dates[-1]}"


def rows(file: str) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = json.loads(Path(__file__).with_name(file).read_text(encoding="utf-8"))
    return found
