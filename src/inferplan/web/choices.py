"""What the pickers and menus offer."""

from functools import cache
from typing import Any

from inferplan import units
from inferplan.deployment import BATCHING, REUSE, ROUTERS
from inferplan.engines.engine import ENGINES, load_engine
from inferplan.formats import KV_FORMATS, WEIGHT_FORMATS
from inferplan.hardware import Hardware, accelerators, instances
from inferplan.models import Model, catalog_models
from inferplan.web import limits
from inferplan.workloads.presets import PRESETS

_OTHER_HARDWARE = (
    {"value": "this", "detail": "This machine, as detected"},
    {"value": "custom", "detail": "Your own figures, under More settings"},
)


@cache
def choices() -> dict[str, Any]:
    machines = instances()
    return {
        "model": [_model(model) for model in catalog_models()],
        "hardware": [*map(_card, accelerators()), *_OTHER_HARDWARE, *map(_instance, machines)],
        "engine": [{"value": name, "label": load_engine(name).title} for name in ENGINES],
        "weights": [{"value": name, "group": format.family} for name, format in WEIGHT_FORMATS.items()],
        "kv": list(KV_FORMATS),
        "batching": BATCHING,
        "reuse": REUSE,
        "router": ROUTERS,
        "preset": [{"value": name, "detail": text} for name, text in PRESETS.items()],
        "provider": sorted({machine.instance.provider for machine in machines if machine.instance}),
        "limits": {"upload_mib": limits.UPLOAD_MIB, "compared": limits.COMPARED_DEPLOYMENTS},
    }


def _model(model: Model) -> dict[str, str]:
    size = f"{units.figure(model.parameters / 1e9)}B"
    if model.active_parameters < model.parameters:
        size += f", {units.figure(model.active_parameters / 1e9)}B active"
    return {"value": model.name, "detail": f"{size} · {model.checkpoint.format}", "keywords": model.hub_id or ""}


def _card(card: Hardware) -> dict[str, str]:
    sizes = card.memory_options_gb
    memory = f"{sizes[0]:g} to {sizes[-1]:g}" if len(sizes) > 1 else f"{card.memory_gb:g}"
    detail = f"{memory} GB · {card.bandwidth_gb_s:,.0f} GB/s{_price(card)}"
    return {"value": card.label, "detail": detail, "keywords": card.title}


def _instance(machine: Hardware) -> dict[str, str]:
    return {"value": machine.label, "detail": f"{machine.count} x {machine.name}{_price(machine)}"}


def _price(hardware: Hardware) -> str:
    return "" if hardware.usd_per_hour is None else f" · {units.usd(hardware.usd_per_hour)}/h"
