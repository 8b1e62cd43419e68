"""A command in parts, and what the engines' commands have in common."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from inferplan.deployment import Deployment
from inferplan.physics import Started
from inferplan.physics.memory import fraction_of

Flag = tuple[object, ...]


class Expanded(str):
    """A word of our own, in which ${NAME} stands for a variable. Any other word stays text."""

    def spelt(self, form: str) -> str:
        """With each variable's name in place of the {} of `form`."""
        return re.sub(r"\$\{(\w+)\}", lambda found: form.replace("{}", found[1]), self)


@dataclass(frozen=True)
class Launch:
    """How to start one process."""

    words: tuple[str, ...]  # the program and its arguments, not quoted
    environment: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)  # the text of each file that it reads, by relative path
    notes: tuple[str, ...] = ()  # what the command needs, or cannot say

    @property
    def line(self) -> str:
        """For a POSIX shell."""
        writes = [f"echo {_quoted(text)} > {_quoted(path)}" for path, text in self.files.items()]
        variables = [f"{name}={_quoted(value)}" for name, value in self.environment.items()]
        return " && ".join([*writes, " ".join([*variables, *map(_quoted, self.words)])])


def _quoted(word: str) -> str:
    """The shell stops at a variable that is not set. An empty address would listen on every network."""
    if isinstance(word, Expanded) and "$" in word:
        return '"' + word.spelt("${{}:?}").replace('"', '\\"') + '"'
    return shlex.quote(word)


def variable(name: str) -> Expanded:
    return Expanded(f"${{{name}}}")


def joined(*parts: str) -> Expanded:
    """Of our own words, never a user's."""
    return Expanded("".join(parts))


def words_of(flags: Iterable[Flag]) -> tuple[str, ...]:
    return tuple(word if isinstance(word, str) else str(word) for flag in flags for word in flag)


def spelling(deployment: Deployment, flag: str) -> Flag:
    """A flag as the engine's release spells it; no words if the release lacks it."""
    return tuple(deployment.stack.engine.flags.get(flag, "").split())


def fraction(started: Started) -> str:
    return f"{fraction_of(started.deployment, started.settings):g}"
