"""A user's own machine, described in a TOML file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from inferplan import checks, files, names
from inferplan.errors import InferplanError
from inferplan.hardware import catalog
from inferplan.hardware.device import MAX_GPUS_PER_MACHINE, STACKS, Hardware
from inferplan.hardware.lookup import catalog_hardware
from inferplan.notes import Note

_REQUIRED = ("memory_gb", "bandwidth_gb_s", "tflops_16")
_KEYS = (
    *("format_version", "base", "name", "title", *_REQUIRED, "tflops_8", "tops_int8", "tflops_4"),
    *("stack", "arch", "compute_capability", "reported_mib", "unified", "gpu_share"),
    *("link", "link_gb_s", "pcie_gb_s", "tdp_w", "count", "usd_per_hour", "host_ram_gib", "host_bandwidth_gb_s"),
    "network_gb_s",
)
_OF_THE_MACHINE = ("name", "title", "pcie_gb_s", "usd_per_hour", "host_ram_gib", "host_bandwidth_gb_s", "network_gb_s")


def read_machine(path: files.PathLike) -> Hardware:
    table = files.parse_toml(files.read_text(path, limit_mib=1), str(path))
    try:
        hardware = _machine(table, Path(path).stem)
    except InferplanError as error:
        raise InferplanError(f"{path}: {error}", argument="hardware") from None
    price_note = Note("own_price", f"your own price, from {path}") if "usd_per_hour" in table else hardware.price_note
    return replace(hardware, price_note=price_note, _origin=str(path))


def check_version(table: dict[str, Any]) -> None:
    version = table.get("format_version", 1)
    if version not in (1, "1") or isinstance(version, bool):
        raise InferplanError(f"format_version is {checks.quoted(version)}, and this inferplan reads only version 1")


def _machine(table: dict[str, Any], default_name: str) -> Hardware:
    check_version(table)
    for key in table:
        if key not in _KEYS:
            raise names.unknown("key", key, _KEYS, argument="hardware")
    given = {key: value for key, value in table.items() if key not in ("format_version", "base")}
    if isinstance(given.get("compute_capability"), float):
        given["compute_capability"] = str(given["compute_capability"])
    if "base" in table:
        return _amended(catalog_hardware(table["base"]), given)
    if missing := [key for key in _REQUIRED if key not in given]:
        raise InferplanError(f'missing {", ".join(missing)}; to start from a known card, add a line like base = "h100"')
    stack = checks.one_of("stack", given.get("stack", "cuda"), STACKS)
    alone = stack in ("metal", "cpu") or given.get("unified") is True
    return Hardware(**{"name": default_name, "unified": stack == "metal", "link": "none" if alone else "pcie", **given})


def _amended(base: Hardware, given: dict[str, Any]) -> Hardware:
    base = replace(base, instance=None)
    for key in given:
        if key not in _OF_THE_MACHINE:
            base.refuse_if_mixed(key)
    if "memory_gb" in given:
        base = base.with_memory(given["memory_gb"])
    if "count" in given:
        base = catalog.several(base, checks.whole("count", given["count"], 1, MAX_GPUS_PER_MACHINE))
    # The catalog's name is kept, since it ties the card to its measurements.
    changes: dict[str, Any] = {"title": given.get("name") or base.title, **given, "name": base.name}
    if given.get("link", base.link) != base.link or ("pcie_gb_s" in given and base.link == "pcie"):
        changes.setdefault("link_gb_s", 0.0)
    return replace(base, **changes)
