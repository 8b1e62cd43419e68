"""Bring the catalog's prices up to date from their public sources.

    python scripts/refresh_prices.py [--only SOURCE ...] [--from SOURCE=FILE_OR_URL ...] [--dry-run]

It changes prices and their dates, and adds no instance or model. Nothing is written unless every source was read. A
price that would move more than threefold is held back, since a changed unit or name is the likelier cause. No source
here has the term prices of AWS and Azure: those come in through build_hardware.py.
"""

import argparse
import csv
import io
import json
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import urlopen

import yaml
from build_hardware import CATALOG, Row, entries, write

from inferplan import InferplanError, files, units
from inferplan.hardware import ages, catalog_hardware

_GITHUB = "https://raw.githubusercontent.com"
_SKYPILOT = f"{_GITHUB}/skypilot-org/skypilot-catalog/HEAD/catalogs/v8"
_LIMIT_MIB = 128
_MOST_CHANGE = 3
_FILES = ("instances", "commitments", "api_prices")
_RENTAL_PROVIDERS = {"datacrunch": "verda"}
# A bare name that means another variant than it does here, or that inferplan does not read.
_RENTAL_CARDS = {
    ("hyperstack", "h100"): "h100-pcie",
    ("hyperstack", "a100"): "a100-pcie-80gb",
    ("lambda", "v100"): "v100-sxm-16gb",
    (None, "rtx-pro-6000"): "rtx-pro-6000-server",
    (None, "rtx-pro-6000-wk"): "rtx-pro-6000",
}
_LITELLM_PROVIDERS = {
    "aws-bedrock": ("bedrock", "bedrock_converse"),
    "alibaba": ("dashscope",),
    "cohere": ("cohere_chat",),
    "fireworks": ("fireworks_ai",),
    "google": ("gemini",),
    "together": ("together_ai",),
}
_LITELLM_KEYS = {
    "usd_per_m_input": "input_cost_per_token",
    "usd_per_m_output": "output_cost_per_token",
    "usd_per_m_cached_input": "cache_read_input_token_cost",
    "usd_per_m_cache_write": "cache_creation_input_token_cost",
}

Catalog = dict[str, list[Row]]
Updates = Iterator[tuple[Row, Row]]  # a row of the catalog, and its new fields


class Source(NamedTuple):
    url: str
    read: Callable[[str, Catalog], Updates]


def skypilot(provider: str, rebuilt_daily: bool) -> Callable[[str, Catalog], Updates]:
    """Its rows have no dates, so only a file that is rebuilt daily vouches for today."""

    def read(text: str, catalog: Catalog) -> Updates:
        offers: dict[str, list[Row]] = {}
        for offer in csv.DictReader(io.StringIO(text)):
            offers.setdefault(offer["InstanceType"], []).append(offer)
        for row in _of(catalog["instances"], provider):
            if not (rebuilt_daily or "SkyPilot" in row["source"]):
                continue
            found = offers.get(row["name"], [])
            zones = [each for each in found if each["Region"] == row["region"]]
            zones = zones or (found if len({each["Price"] for each in found}) == 1 and not rebuilt_daily else [])
            if usd := _median(zones, "Price"):
                unchanged = row["as_of"] if usd == row["usd_per_hour"] else None
                as_of = ages.today().isoformat() if rebuilt_daily else unchanged
                spot = {"spot_usd_per_hour": _median(zones, "SpotPrice")} if rebuilt_daily else {}
                yield row, {"usd_per_hour": usd, **spot, "as_of": as_of, "source": "SkyPilot's catalog"}

    return read


def _median(zones: list[Row], column: str) -> float | None:
    prices = [price for zone in zones if (price := float(zone[column] or 0))]
    return round(statistics.median(prices), 6) if prices else None


def karpenter_azure(text: str, catalog: Catalog) -> Updates:
    head, *parts = re.split(r'initialOnDemandPrices\["([\w-]+)"\] = ', text)
    regions = dict(zip(parts[::2], parts[1::2], strict=True))
    (as_of,) = re.findall(r"generated at (\d{4}-\d\d-\d\d)", head)
    for row in _of(catalog["instances"], "azure"):
        if found := re.search(rf'"{re.escape(row["name"])}":\s*([\d.]+)', regions.get(row["region"], "")):
            yield row, {"usd_per_hour": float(found[1]), "as_of": as_of, "source": "Karpenter's Azure price list"}


def gcosts(text: str, catalog: Catalog) -> Updates:
    """Unlike SkyPilot's, its machines include their GPUs. N1 machines, whose GPUs are attached, are not matched."""
    table = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    as_of = datetime.fromtimestamp(table["about"]["timestamp"], UTC).date().isoformat()
    for row in _of(catalog["instances"], "gcp"):
        cost = table["compute"]["instance"].get(row["name"], {}).get("cost", {}).get(row["region"], {})
        if not cost.get("hour"):
            continue
        # Other sources priced the machines that this one lacks a part of.
        if row["source"] == "the gcosts price list":
            spot = round(cost["hour_spot"], 5) if cost.get("hour_spot") else None
            yield row, {"usd_per_hour": round(cost["hour"], 5), "spot_usd_per_hour": spot, "as_of": as_of}
            for term in (each for each in _of(catalog["commitments"], "gcp") if each["name"] == row["name"]):
                usd = cost.get(f"month_{term['term']}", 0) / units.HOURS_PER_MONTH
                if 0 < usd < 0.99 * cost["hour"]:  # it repeats the price on demand where there is no commitment
                    yield term, {"usd_per_hour": round(usd, 6), "as_of": as_of}


def gpu_rental_prices(text: str, catalog: Catalog) -> Updates:
    """It has a rate for one GPU, so it prices only the instances that were worked out from that."""
    rates: dict[tuple[str, str], tuple[float, str]] = {}
    for offer in sorted(json.loads(text)["offers"], key=lambda offer: offer["fetched_at"]):
        provider = _RENTAL_PROVIDERS.get(offer["provider"], offer["provider"])
        if offer["kind"] in ("on-demand", "secure") and (card := _rental_card(provider, offer["gpu"])):
            rates[provider, card] = offer["usd_hr"], offer["fetched_at"][:10]
    for row in catalog["instances"]:
        if row["source"] == "gpurentalprices.com" and (rate := rates.get((row["provider"], row["accelerator"]))):
            yield row, {"usd_per_hour": round(rate[0] * row["count"], 6), "as_of": rate[1]}


def _rental_card(provider: str, gpu: str) -> str | None:
    name = _RENTAL_CARDS.get((provider, gpu)) or _RENTAL_CARDS.get((None, gpu)) or re.sub(r"-(40|80)$", r"-\1gb", gpu)
    try:
        return catalog_hardware(name).name
    except InferplanError:
        return None


def litellm(text: str, catalog: Catalog) -> Updates:
    """Its rows have no dates, so a price gets the month of the table."""
    table, month = json.loads(text), ages.today().isoformat()[:7]
    for row in catalog["api_prices"]:
        providers = _LITELLM_PROVIDERS.get(row["provider"], (row["provider"],))
        keys = (*(f"{provider}/{row['name']}" for provider in (*providers, row["provider"])), row["name"])
        found = (table[key] for key in keys if key in table and table[key].get("litellm_provider") in providers)
        if (entry := next(found, None)) and entry.get("input_cost_per_token") and entry.get("output_cost_per_token"):
            prices = {ours: round(1e6 * (entry.get(theirs) or 0), 6) or None for ours, theirs in _LITELLM_KEYS.items()}
            yield row, {key: usd for key, usd in prices.items() if usd or key in row} | {"as_of": month}


def _of(rows: list[Row], provider: str) -> Iterator[Row]:
    return (row for row in rows if row["provider"] == provider)


SOURCES = {
    "aws": Source(f"{_SKYPILOT}/aws/vms.csv", skypilot("aws", rebuilt_daily=True)),
    "oci": Source(f"{_SKYPILOT}/oci/vms.csv", skypilot("oci", rebuilt_daily=False)),
    "nebius": Source(f"{_SKYPILOT}/nebius/vms.csv", skypilot("nebius", rebuilt_daily=False)),
    "azure": Source(
        f"{_GITHUB}/Azure/karpenter-provider-azure/HEAD/pkg/providers/pricing/zz_generated.pricing.go", karpenter_azure
    ),
    "gcp": Source(f"{_GITHUB}/Cyclenerd/google-cloud-pricing-cost-calculator/HEAD/pricing.yml", gcosts),
    "gpu-clouds": Source(f"{_GITHUB}/adriannutiu/gpu-rental-prices/HEAD/data/latest.json", gpu_rental_prices),
    "apis": Source(f"{_GITHUB}/BerriAI/litellm/HEAD/model_prices_and_context_window.json", litellm),
}


def text_at(place: str) -> str:
    if not place.startswith(("http://", "https://")):
        return files.read_text(place, limit_mib=_LIMIT_MIB)
    with urlopen(place, timeout=120) as response:
        return files.decode(response.read(_LIMIT_MIB * 2**20 + 1), place, limit_mib=_LIMIT_MIB)


def updates_from(name: str, place: str, catalog: Catalog) -> list[tuple[Row, Row]]:
    try:
        found = list(SOURCES[name].read(text_at(place), catalog))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, csv.Error, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise InferplanError(f"{name}: cannot read prices from {place}: {type(error).__name__}: {cause}") from None
    if not found:
        raise InferplanError(f"{name}: {place} prices nothing in the catalog, so its format may have changed")
    return found


def objection(row: Row, fields: Row) -> str | None:
    if fields["as_of"] and fields["as_of"] < (row["as_of"] or ""):
        return f"the source is of {fields['as_of']}, and the catalog of {row['as_of']}"
    for key in ("usd_per_hour", "usd_per_m_input", "usd_per_m_output"):
        if key in fields and not (fields[key] > 0 and _is_near(fields[key], row[key] or fields[key])):
            return f"{key} would go from {row[key]} to {fields[key]}"
    return None


def _is_near(new: float, old: float) -> bool:
    return old / _MOST_CHANGE <= new <= old * _MOST_CHANGE


def label(row: Row) -> str:
    return f"{row['provider']}/{row['name']} {row.get('term', '')}".strip()


def refresh(catalog: Catalog, places: dict[str, str]) -> None:
    updates = [update for name, place in places.items() for update in updates_from(name, place, catalog)]
    confirmed = set()
    for row, fields in updates:
        if reason := objection(row, fields):
            print(f"Held back {label(row)}: {reason}")
            continue
        for key in (key for key in fields if "usd" in key and fields[key] != row.get(key)):
            print(f"{label(row)}: {key} {row.get(key)} -> {fields[key]}")
        row.update(fields)
        confirmed.add(id(row))
    for name, rows in catalog.items():
        left = sorted({row["provider"] for row in rows if id(row) not in confirmed})
        rest = f"; the others are at {', '.join(left)}" if left else ""
        print(f"{name}: refreshed {sum(id(row) in confirmed for row in rows)} of {len(rows)}{rest}")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--from", nargs="+", dest="places", default=[], metavar="SOURCE=FILE_OR_URL")
    parser.add_argument("--dry-run", action="store_true", help="print the changes, and write nothing")
    parser.add_argument("--catalog", type=Path, default=CATALOG, help="the folder of the JSON files")
    arguments = parser.parse_args(argv)
    places: dict[str, Any] = dict(pair.partition("=")[::2] for pair in arguments.places)
    if unknown := places.keys() - set(arguments.only):
        parser.error(f"--from names {', '.join(sorted(unknown))}; the sources are {', '.join(arguments.only)}")
    catalog = {name: entries(arguments.catalog / f"{name}.json") for name in _FILES}
    try:
        refresh(catalog, {name: places.get(name, SOURCES[name].url) for name in arguments.only})
    except InferplanError as error:
        print(f"{error}. Nothing was written.", file=sys.stderr)
        return 1
    for name, rows in () if arguments.dry_run else catalog.items():
        write(arguments.catalog / f"{name}.json", rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
