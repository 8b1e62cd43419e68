"""What a family's code knows and its configs leave unsaid."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Family:
    name: str
    defaults: Mapping[str, Any] = field(default_factory=dict)  # each key that it reads, and its value when absent
    fixed: Mapping[str, Any] = field(default_factory=dict)  # what its code does, whatever the config says
    renames: Mapping[str, str] = field(default_factory=dict)  # names that it uses in a sense of its own
    ignores: frozenset[str] = frozenset()  # leftovers in its published configs
    known: bool = True


@cache
def rows() -> dict[str, dict[str, Any]]:
    return tomllib.loads((_HERE / "families.toml").read_text(encoding="utf-8"))


@cache
def _classes() -> dict[str, dict[str, Any]]:
    classes: dict[str, dict[str, Any]] = json.loads((_HERE / "class_defaults.json").read_text(encoding="utf-8"))
    return classes


def family_named(name: str) -> Family:
    row = dict(rows()[name])
    base = family_named(row.pop("like")) if "like" in row else Family(name)
    row.pop("also", None)
    reads, renames, ignores = row.pop("reads", {}), row.pop("renames", {}), row.pop("ignores", "").split()
    own = _classes().get(name, {}).get("defaults", {})
    # TOML has no null, so false stands for a key that has no default.
    extra = {key: None if value is False else value for key, value in reads.items()}
    inherited = {key: value for key, value in base.fixed.items() if key not in extra}
    return Family(
        name, {**base.defaults, **own, **extra}, inherited | row, {**base.renames, **renames}, base.ignores | {*ignores}
    )


def find_family(model_types: list[str], architecture: str) -> Family:
    """The class named in `architectures` decides, since that is what engines load. Then the first type known."""
    by_class = [name for name, found in _classes().items() if architecture == found["architecture"]]
    by_type = (
        name for wanted in model_types for name, row in rows().items() if wanted in (name, *row.get("also", "").split())
    )
    name = next(by_type, None)
    if by_class and name not in by_class:
        name = min(by_class, key=lambda name: not architecture.lower().startswith(name))
    return family_named(name) if name else Family(model_types[0], known=False)
