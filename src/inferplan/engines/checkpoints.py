"""The published quantized checkpoints in checkpoints.toml, and the draft heads in eagle3_heads.toml."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from inferplan.engines.engine import Engine
from inferplan.formats import WeightFormat

FP8_BLOCK = 128


class ReadyMade(NamedTuple):
    hub_id: str
    kv: str | None  # the cache that it asks for, or is run with

    @property
    def publisher(self) -> str:
        return self.hub_id.partition("/")[0]


def ready_made(hub_id: str | None, weights: WeightFormat, engine: Engine) -> ReadyMade | None:
    """The checkpoint of this model in this format that the engine loads, if one is known."""
    table = checkpoint_table()
    formats = table["models"].get(hub_id, {})
    names = ("awq", "gptq", "int4") if weights.name == "int4" else (weights.name,)
    stem = str(hub_id).rpartition("/")[2]
    found = (each.replace("*", stem) for name in names for each in formats.get(name, "").split())
    starts = tuple(table["loads"].get(engine.name, {}).get(weights.family, ()))
    chosen = next((each for each in found if each.startswith(starts)), None)
    return None if chosen is None else ReadyMade(chosen, "fp8" if chosen in table["with_fp8_cache"] else None)


def original_of(hub_id: str) -> tuple[str, str] | None:
    """The Hub id of the model that a published checkpoint was made from, and the checkpoint's format."""
    for original, formats in checkpoint_table()["models"].items():
        for name, published in formats.items():
            if hub_id.lower() in published.replace("*", original.rpartition("/")[2]).lower().split():
                return original, name
    return None


def has_fp8_blocks(hub_id: str | None) -> bool:
    """Whether an FP8 checkpoint of this name has a scale for each block, which no GPU's share may cut through."""
    return (hub_id or "").startswith(tuple(checkpoint_table()["fp8_in_blocks"]))


def eagle3_head(hub_id: str | None, engine: Engine) -> str | None:
    """The Hub id of a head for this model that the engine is known to load."""
    return eagle3_heads().get(engine.name, {}).get(hub_id or "")


@cache
def eagle3_heads() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_name("eagle3_heads.toml").read_text(encoding="utf-8"))


@cache
def checkpoint_table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("checkpoints.toml").read_text(encoding="utf-8"))
