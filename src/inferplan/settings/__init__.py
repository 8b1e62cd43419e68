"""One table of settings, in settings.toml. It feeds the library's checks, the flags, the web forms and the command
shown under a page."""

import os
import re
import shlex
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from inferplan import checks, units
from inferplan.errors import InferplanError
from inferplan.notes import Mention, setting

_RANGE_CHECKS: dict[str, Any] = {
    "whole": checks.whole,
    "real": checks.real,
    "tokens": units.tokens,
    "count": units.count,
}
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", re.ASCII)
_UNITS = ("ms", "s", "h", "gb", "gib")
_MONEY = re.compile(r"(?:(?:us)?\$|usd)? ?(?P<number>[\d.,]+) ?(?P<suffix>[km]?) ?(?:\$|usd)?", re.ASCII)
_EXPONENTS = {"": "", "k": "e3", "m": "e6"}


@dataclass(frozen=True)
class Setting:
    """A row of the table. The top of settings.toml says what each field means."""

    key: str
    type: str
    help: str
    group: str = "options"
    label: str = ""
    metavar: str = ""
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    default: Any = None
    unset: str = ""
    example: str = ""
    flag: str = ""
    aliases: tuple[str, ...] = ()
    file: str = ""
    holds_for: tuple[str, ...] = ()
    repeats: bool = False
    positional: bool = False
    required: bool = False

    def but(self, **changes: Any) -> "Setting":
        """The setting as one command takes it."""
        return replace(self, **changes)

    @property
    def flags(self) -> tuple[str, ...]:
        """Its spellings, the usual one first. A positional argument has none."""
        if self.positional:
            return ()
        usual = self.flag or "--" + self.key.replace("_", "-")
        negated = [f"--no-{usual[2:]}"] if self.type == "switch" and self.default is not False else []
        return (usual, *negated, *self.aliases)

    @property
    def when_unset(self) -> str:
        """The default in a word or two, if it has one."""
        if self.unset or self.default is None or self.type == "switch":
            return self.unset
        return self.default if isinstance(self.default, str) else f"{self.default:,g}"

    def parse(self, text: str) -> Any:
        """What a user typed, as the library's argument. Lengths and counts stay text, since it reads 8k itself."""
        if self.type == "switch":
            return checks.one_of(self.key, text, ("true", "false")) == "true"
        if self.type not in ("whole", "real"):
            return text
        number, scale = self._bare(text.strip().lower())
        if _GROUPED_DIGITS.fullmatch(number):
            number = number.replace(",", "")
        try:
            return int(number) if self.type == "whole" else float(number + scale)
        except ValueError:
            example = "0.5" if self.limits and self.limits[1] < 1500 else "1500 or 0.5"
            wanted = "a whole number" if self.type == "whole" else f"a number such as {example}"
            message = f"{setting(self.key)} must be {wanted}, not {checks.quoted(text)}"
            raise InferplanError(message, argument=self.key) from None

    def _bare(self, text: str) -> tuple[str, str]:
        """A number without the unit that its setting implies, and the exponent that a suffix stands for."""
        if "usd" in self.key.split("_") and (money := _MONEY.fullmatch(text)):
            return money["number"], _EXPONENTS[money["suffix"]]
        if text.endswith("%") and (self.metavar == "SHARE" or self.key == "percentile"):
            return text[:-1].rstrip(), "e-2" * (self.metavar == "SHARE")
        unit = self.key.rpartition("_")[2]
        return text.removesuffix(unit).rstrip() if unit in _UNITS else text, ""  # --deadline-h 10h

    def check(self, value: Any) -> Any:
        """A library argument in its proper type and within its limits. None passes where that is the default."""
        if value is None and self.default is None:
            return None
        if self.type == "choice":
            return checks.one_of(self.key, value, self.choices)
        if self.type == "switch" and not isinstance(value, bool):
            message = f"{setting(self.key)} must be True or False, not {checks.quoted(value)}"
            raise InferplanError(message, argument=self.key)
        return value if self.limits is None else _RANGE_CHECKS[self.type](self.key, value, *self.limits)

    def words(self, value: Any) -> list[str]:
        """The words of a command that give it this value."""
        if value is None:
            return []
        if isinstance(value, list | tuple):
            return [word for item in value for word in self.words(item)]
        if isinstance(value, bool):
            return [self.flags[0]] if value else [flag for flag in self.flags if flag.startswith("--no-")]
        text = repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
        if self.positional:
            return [text]
        return [f"{self.flags[0]}={text}"] if text.startswith("-") else [self.flags[0], text]


def _read_table() -> tuple[dict[str, str], dict[str, Setting]]:
    titles, table = {}, {}
    for group, rows in tomllib.loads(Path(__file__).with_name("settings.toml").read_text(encoding="utf-8")).items():
        titles[group] = rows.pop("title")
        for key, row in rows.items():
            fields: dict[str, Any] = {name: tuple(cell) if type(cell) is list else cell for name, cell in row.items()}
            table[key] = Setting(key, group=group, **fields)
    return titles, table


GROUP_TITLES, SETTINGS = _read_table()


def pick(*keys: str) -> tuple[Setting, ...]:
    return tuple(SETTINGS[key] for key in keys)


def in_groups(*groups: str, without: Iterable[str] = ()) -> tuple[Setting, ...]:
    return tuple(each for each in SETTINGS.values() if each.group in groups and each.key not in without)


def checked(key: str, value: Any) -> Any:
    return SETTINGS[key].check(value)


def as_flag(mention: Mention, table: Mapping[str, Setting] = SETTINGS) -> str:
    """A name that is no setting's, such as a key in a file, stays as it is."""
    if mention.key not in table:
        return str(mention)
    named = table[mention.key]
    return f"{named.flags[0] if named.flags else named.metavar} {mention.value}".rstrip()


def command_line(command: str, taken: Iterable[Setting], values: Mapping[str, Any]) -> str:
    """The inferplan command that gives `values` to the settings that it takes, quoted for this machine's shell."""
    return shell_line(
        ["inferplan", *command.split(), *(word for each in taken for word in each.words(values.get(each.key)))]
    )


def shell_line(words: Iterable[str]) -> str:
    if os.name != "nt":
        return shlex.join(words)
    import subprocess

    return subprocess.list2cmdline(words)


HARDWARE_FIGURES = pick("memory_gb", "bandwidth_gb_s", "tflops_16", "tflops_8", "stack")
# The keyword arguments of Deployment. Of the hardware's own figures it takes only the memory.
DEPLOYMENT = (
    *pick("memory_gb", "usd_per_hour"),
    *in_groups("engine", "layout", "pools", "limits", "speculation", "local", "caching"),
)
