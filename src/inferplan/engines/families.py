"""What families.toml says of a model, found by its name."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from inferplan.engines.engine import Engine
from inferplan.notes import Note
from inferplan.releases import Releases


@dataclass(frozen=True)
class Parsers:
    """Those that take tool calls and reasoning out of a model's text."""

    tools: str | None = None
    reasoning: str | None = None
    since: str | None = None


@dataclass(frozen=True)
class Family:
    names: str = ""
    features: tuple[str, ...] = ()
    mtp_head: str | None = None
    media_tokens: int = 0
    remote_code: tuple[str, ...] = ()
    parsers: Mapping[str, Parsers] = field(default_factory=dict, hash=False)

    def parsers_on(self, engine: Engine) -> Parsers:
        """An engine does not start with a parser that it does not know, so an older release gets none."""
        parsers = self.parsers.get(engine.name, Parsers())
        return parsers if engine.release in Releases(since=parsers.since) else Parsers()


@lru_cache(maxsize=256)
def family_named(name: str) -> Family:
    """An empty family for a name that no entry matches."""
    return next((family for family in all_families() if _matches(family.names, name)), Family())


def too_early_warnings(name: str, engine: Engine) -> list[Note]:
    """Not a refusal, since the image made for a model's first day reports the release before it."""
    first = _first_releases(name).get(engine.name)
    if engine.release in Releases(since=first):
        return []
    text = f"{engine.title} {engine.version} probably cannot load this model, whose architecture came with {first}."
    return [Note("doubtful_engine", text)]


@lru_cache(maxsize=256)
def _first_releases(name: str) -> Mapping[str, str]:
    return next((each for names, each in _table()["first_releases"].items() if _matches(names, name)), {})


def _matches(names: str, name: str) -> bool:
    return bool(re.search(names, name.lower().rpartition("/")[2]))


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("families.toml").read_text(encoding="utf-8"))


@cache
def all_families() -> tuple[Family, ...]:
    return tuple(map(_family, _table()["family"]))


def _family(row: dict[str, Any]) -> Family:
    values: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in row.items()}
    values["parsers"] = {engine: Parsers(**names) for engine, names in row.get("parsers", {}).items()}
    return Family(**values)
