"""The engines' flags, from flags.toml, and a command's words sorted into them."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from inferplan.engines.command.shell import Word, refusal

MODEL = "model"

_SOUNDS_LIKE_A_SWITCH = re.compile(r"(no|enable|disable|trust|enforce|skip|use)-")
_LEAST_ABBREVIATED = 2  # letters
_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)([kmgtKMGT])")


class Known(NamedTuple):
    """A flag that is read."""

    name: str
    sets: tuple[str, ...]  # the settings of Deployment that it bears on
    is_switch: bool
    variable: str  # the environment variable that can stand for it


@dataclass(frozen=True)
class FlagTable:
    known: Mapping[str, Known]  # by each spelling, dashes and all
    negated: frozenset[str]  # the spellings that turn a switch off
    abbreviates: bool
    harmless: re.Pattern[str]
    variables: re.Pattern[str]  # those of the environment that are the engine's own

    def find(self, spelling: str) -> Known | None:
        if spelling in self.known or not self.abbreviates or self.harmless.fullmatch(spelling):
            return self.known.get(spelling)
        begun = {known for other, known in self.known.items() if other.startswith(spelling)}
        is_long = spelling.startswith("--") and len(spelling) >= 2 + _LEAST_ABBREVIATED
        return begun.pop() if is_long and len(begun) == 1 else None


class Flag(NamedTuple):
    """One flag of a command, with its values. The model's name counts as one, with or without a flag before it."""

    spelling: str  # with dashes for underscores, and without any dotted keys
    known: Known | None
    keys: tuple[str, ...]  # of --speculative-config.method and its like
    value: Word | None
    words: tuple[Word, ...]

    @property
    def name(self) -> str:
        return self.known.name if self.known else self.spelling


@cache
def flag_table(engine: str) -> FlagTable:
    table = tomllib.loads(Path(__file__).with_name("flags.toml").read_text(encoding="utf-8"))[engine]
    known: dict[str, Known] = {}
    negated: set[str] = set()
    for name, row in table["read"].items():
        off = row.get("off", "").split()
        flag = Known(name, tuple(row.get("sets", "").split()), row.get("switch", bool(off)), row.get("variable", ""))
        known |= dict.fromkeys([f"--{name}", *row.get("also", "").split(), *off], flag)
        negated.update(off)
    harmless, variables = (
        re.compile("|".join(map(translate, table[key].split()))) for key in ("harmless", "variables")
    )
    return FlagTable(known, frozenset(negated), table["abbreviates"], harmless, variables)


def flags_in(words: Sequence[Word], table: FlagTable) -> list[Flag]:
    flags: list[Flag] = []
    left = list(reversed(words))
    while left:
        word = left.pop()
        if word.is_flag:
            flags.append(_flag(word, left, table))
        elif not any(flag.name == MODEL for flag in flags) and not any(_names_model(each, table) for each in left):
            flags.append(Flag("", table.known["--model"], (), word, (word,)))
        elif flags and flags[-1].known is None:  # one of several values
            flags[-1] = flags[-1]._replace(words=(*flags[-1].words, word))
        elif word.written:  # a variable, which may hold more flags
            flags.append(Flag("$", None, (), None, (word,)))
        else:
            after = flags[-1].spelling if flags and flags[-1].spelling else "the model"
            raise refusal(f"has a stray word after {after}; a value with spaces needs quotes")
    return flags


def _names_model(word: Word, table: FlagTable) -> bool:
    known = table.known.get(word.text.partition("=")[0].replace("_", "-"))
    return known is not None and known.name in (MODEL, "hf-repo", "model-url")


def _flag(word: Word, left: list[Word], table: FlagTable) -> Flag:
    """Takes its value off the end of `left`."""
    written, equals, attached = word.text.partition("=")
    spelling, *keys = written.split(".")
    spelling = spelling.replace("_", "-")
    known = table.find(spelling)
    if equals:
        return Flag(spelling, known, tuple(keys), Word(attached, word.written), (word,))
    is_switch = known.is_switch if known else bool(_SOUNDS_LIKE_A_SWITCH.match(spelling.lstrip("-")))
    follows = bool(left) and not left[-1].is_flag
    # Some switches may be told on or off.
    if follows and (not is_switch or left[-1].text.lower() in ("on", "off", "auto", "true", "false", "0", "1")):
        value = left.pop()
        return Flag(spelling, known, tuple(keys), value, (word, value))
    if known and not is_switch:
        raise refusal(f"gives {spelling} no value")
    return Flag(spelling, known, tuple(keys), None, (word,))


def fields_of(flags: Sequence[Flag], table: FlagTable) -> dict[str, Any]:
    """The values of the flags that are read, under the names that the engine's own log gives them. The last wins."""
    fields: dict[str, Any] = {}
    for flag in flags:
        if flag.known is None:
            continue
        key, value = flag.name.replace("-", "_"), _value(flag, table)
        if flag.keys:
            earlier = fields.get(key)
            value = (earlier if isinstance(earlier, dict) else {}) | {flag.keys[0].replace("-", "_"): value}
        fields[key] = value
    return fields


def _value(flag: Flag, table: FlagTable) -> Any:
    if flag.value is None:
        return flag.spelling not in table.negated
    text = flag.value.text
    if flag.name.endswith("-config") and not flag.keys:
        return _json_object(flag, text)
    if size := _SIZE.fullmatch(text):  # vLLM and SGLang take 32k for 32,000, and 32K for 32,768
        return int(float(size[1]) * (1024 if size[2].isupper() else 1000) ** (1 + "kmgt".index(size[2].lower())))
    return text


def _json_object(flag: Flag, text: str) -> dict[str, Any]:
    """Early releases took Python's spelling too."""
    for attempt in (text, text.replace("'", '"').replace("True", "true").replace("False", "false")):
        try:
            if isinstance(value := json.loads(attempt), dict):
                return value
        except (ValueError, RecursionError):
            continue
    raise refusal(f"gives {flag.spelling} no JSON object; it needs single quotes around it, and double ones within")
