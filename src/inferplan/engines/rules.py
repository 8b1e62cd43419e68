"""The rules in rules.toml, which look at a model's features, a GPU's generation and an engine's release together."""

import math
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from inferplan.engines.engine import Engine
from inferplan.engines.support import Device
from inferplan.errors import InferplanError
from inferplan.formats import KvFormat, WeightFormat
from inferplan.notes import Note
from inferplan.releases import Releases

METHOD_TITLES = {"mtp": "MTP", "eagle3": "EAGLE3", "draft": "a draft model", "ngram": "n-gram lookup"}
_ALL_RELEASES = Releases()


class Situation(NamedTuple):
    """What is to run where. A rule that asks about a cache or a model that is left out does not apply."""

    engine: Engine
    device: Device
    weights: WeightFormat
    kv: KvFormat | None = None
    features: frozenset[str] = frozenset()
    model: str = ""
    speculative: str | None = None
    parallel: frozenset[str] = frozenset()  # those of pp and attention_dp that are above 1
    role: str | None = None  # "prefill" or "decode", with separate pools


class Capabilities(NamedTuple):
    since: float = 0.0
    before: float = math.inf


class LongContext(NamedTuple):
    """With a context above so many tokens, the engine takes only this share of its memory fraction."""

    above_tokens: float = math.inf
    share: float = 1.0


_NO_LIMIT = LongContext()


@dataclass(frozen=True)
class Quirks:
    """Where an engine departs from its defaults for one model on one device."""

    default_kv: str | None = None
    keeps_windows: bool = False  # layers with a sliding window keep every token all the same
    most_fraction: float = 1.0  # the system needs the rest of the memory
    long_context_share: LongContext = _NO_LIMIT
    default_requests: int | None = None  # the most that run at once, over all attention ranks, unless it is told
    one_at_a_time: bool = False  # it does not batch requests
    stops_overlap: bool = False  # by default, the host does not plan the next step while one runs


@dataclass(frozen=True)
class Rule:
    source: str
    engines: tuple[str, ...]
    releases: Releases = _ALL_RELEASES
    stacks: tuple[str, ...] = ()
    archs: tuple[str, ...] = ()
    capability: Capabilities | None = None
    lacks: str | None = None
    unified: bool = False
    features: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    kv: tuple[str, ...] = ()
    speculative: tuple[str, ...] = ()
    parallel: tuple[str, ...] = ()
    role: str | None = None

    refuse: str = ""
    warn: str = ""
    quirks: tuple[tuple[str, Any], ...] = ()

    def suits(self, device: Device) -> bool:
        units = {"fp8": device.tflops_8, "fp4": device.tflops_4}
        return (
            _allows(self.stacks, [device.stack])
            and _allows(self.archs, [device.arch])
            and (self.capability is None or self.capability.since <= capability_of(device) < self.capability.before)
            and not (self.lacks and units[self.lacks])
            and (device.unified or not self.unified)
        )

    def applies_to(self, situation: Situation) -> bool:
        return (
            _allows(self.features, situation.features)
            and _allows(self.weights, [situation.weights.name, situation.weights.family])
            and _allows(self.kv, [situation.kv.name] if situation.kv else [])
            and _allows(self.speculative, [situation.speculative] if situation.speculative else [])
            and situation.parallel.issuperset(self.parallel)
            and self.role in (None, situation.role)
        )

    @property
    def argument(self) -> str:
        """The setting to change."""
        if self.parallel:
            return f"prefill_{self.parallel[0]}" if self.role == "prefill" else self.parallel[0]
        if self.speculative:
            return "speculative"
        return "kv" if self.kv else "weights" if self.weights else "engine"


def capability_of(device: Device) -> float:
    """NaN, which is in no range, for what is not a CUDA device of a known generation."""
    try:
        return float(device.compute_capability) if device.stack == "cuda" else math.nan
    except ValueError:
        return math.nan


def refusal_of(situation: Situation) -> InferplanError | None:
    rule = next((rule for rule in _rules_of(situation) if rule.refuse), None)
    if rule is None:
        return None
    return InferplanError(Note("unsupported", _filled(rule.refuse, situation)), argument=rule.argument)


def warnings_of(situation: Situation) -> list[Note]:
    doubts = (rule for rule in _rules_of(situation) if rule.warn)
    return [Note(f"doubtful_{rule.argument}", _filled(rule.warn, situation)) for rule in doubts]


def quirks_of(situation: Situation) -> Quirks:
    return Quirks(**{name: value for rule in _rules_of(situation) for name, value in rule.quirks})


@cache
def all_rules() -> tuple[Rule, ...]:
    rows = tomllib.loads(Path(__file__).with_name("rules.toml").read_text(encoding="utf-8"))["rule"]
    return tuple(map(_rule, rows))


def _rule(row: dict[str, Any]) -> Rule:
    tables: dict[str, Any] = {"releases": Releases, "capability": Capabilities, "long_context_share": LongContext}
    values: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in row.items()}
    values |= {key: kind(**row[key]) for key, kind in tables.items() if key in row}
    quirks = tuple((name, values.pop(name)) for name in vars(Quirks()) if name in values)
    return Rule(**values, quirks=quirks)


@lru_cache(maxsize=256)
def _rules_of(situation: Situation) -> tuple[Rule, ...]:
    return tuple(rule for rule in _rules_on(situation.engine, situation.device) if rule.applies_to(situation))


@lru_cache(maxsize=1024)
def _rules_on(engine: Engine, device: Device) -> tuple[Rule, ...]:
    return tuple(
        rule
        for rule in all_rules()
        if engine.name in rule.engines and engine.release in rule.releases and rule.suits(device)
    )


def _allows(listed: tuple[str, ...], values: Iterable[str]) -> bool:
    return not listed or any(value in listed for value in values)


def _filled(text: str, situation: Situation) -> str:
    engine, device = situation.engine, situation.device
    return text.format(
        engine=engine.title,
        version=engine.version,
        device=device.name,
        capability=device.compute_capability,
        model=situation.model,
        weights=situation.weights.name,
        kv=situation.kv and situation.kv.name,
        method=situation.speculative and METHOD_TITLES[situation.speculative],
    )
