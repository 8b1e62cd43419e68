"""What the pickers and menus offer."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from inferplan import units
from inferplan.engines.engine import ENGINES, load_engine
from inferplan.formats import KV_FORMATS, WEIGHT_FORMATS
from inferplan.hardware import Hardware, accelerators, instances
from inferplan.models import Model, catalog_models, ollama
from inferplan.reports.wording import capitalised
from inferplan.settings import GROUP_TITLES, Setting
from inferplan.web import limits
from inferplan.web.pages import QUESTIONS, fields_of

_OTHER_HARDWARE = (
    {"value": "this", "detail": "This machine, as detected"},
    {"value": "custom", "detail": "Your own figures, under More settings"},
)


@cache
def choices() -> dict[str, Any]:
    return {
        "model": [_model(model) for model in catalog_models()],
        "tag": [{"value": tag.name, "detail": f"Ollama · {tag.gb:g} GB · {tag.weights}"} for tag in ollama.tags()],
        "hardware": [
            *(_card(each) for card in accelerators() for each in _sizes(card)),
            *_OTHER_HARDWARE,
            *map(_instance, instances()),
        ],
        "fields": {page: list(map(_field, fields_of(page))) for page in QUESTIONS},
        "groups": GROUP_TITLES,
        "provider": sorted({machine.instance.provider for machine in instances() if machine.instance}),
        "limits": {"upload_mib": limits.UPLOAD_MIB, "compared": limits.COMPARED_DEPLOYMENTS},
    }


def blend_choices() -> dict[str, Any]:
    """Not cached, since a model or the extra may arrive while the server runs."""
    from inferplan.blending import measure

    if not measure.is_installed():
        return {"install": measure.INSTALL, "models": []}
    from inferplan.blending.downloads import downloaded

    return {"install": None, "models": list(downloaded())}


def _field(setting: Setting) -> dict[str, Any]:
    """`blank` says what an empty field means."""
    menus: dict[str, Sequence[object]] = {
        "engine": [{"value": name, "label": load_engine(name).title} for name in ENGINES],
        "weights": list(WEIGHT_FORMATS),
        "kv": list(KV_FORMATS),
        "draft_model": _smallest_first(),
    }
    menu = setting.choices or (() if setting.repeats else menus.get(setting.key, ()))
    shown = {name: getattr(setting, name) for name in ("key", "type", "group", "label", "default", "holds_for")}
    blank = f"{setting.when_unset} (default)" if setting.when_unset in menu else capitalised(setting.when_unset)
    return shown | {"menu": menu, "blank": blank or setting.example}


@cache
def _smallest_first() -> list[str]:
    return [model.name for model in sorted(catalog_models(), key=lambda model: model.parameters)]


def _model(model: Model) -> dict[str, str]:
    size = f"{units.figure(model.parameters / 1e9)}B"
    if model.active_parameters < model.parameters:
        size += f", {units.figure(model.active_parameters / 1e9)}B active"
    return {"value": model.name, "detail": f"{size} · {model.checkpoint.format}", "keywords": model.hub_id or ""}


def _sizes(card: Hardware) -> list[Hardware]:
    """The largest first, which is what a code name such as Strix Halo means."""
    return [card.with_memory(gb) for gb in reversed(card.memory_options_gb)] or [card]


def _card(card: Hardware) -> dict[str, Any]:
    detail = f"{card.memory_gb:g} GB · {card.bandwidth_gb_s:,.0f} GB/s{_price(card)}"
    return {"value": card.label, "detail": detail, "keywords": card.title, "mixes": card.link != "none"}


def _instance(machine: Hardware) -> dict[str, str]:
    return {"value": machine.label, "detail": f"{machine.count} x {machine.name}{_price(machine)}"}


def _price(hardware: Hardware) -> str:
    return "" if hardware.usd_per_hour is None else f" · {units.usd(hardware.usd_per_hour)}/h"
