"""The values that a script gives its own variables. The environment is never read, and nothing is run."""

import re
from collections.abc import Mapping, Sequence

from inferplan.engines.command.flags import Flag
from inferplan.engines.command.shell import MAX_LENGTH, Word

_USE = re.compile(r"\$(?:(?P<bare>\w+)|\{(?P<braced>\w+)(?::?[-=](?P<default>[^${}]*))?\})", re.ASCII)
_UNKNOWN = "$"
_MAY_ASSIGN = re.compile(r"then|else|do|local|declare|export|for|read|unset|\{|.*\)")  # .*) is a case


def with_values(flags: Sequence[Flag], assignments: Sequence[Word]) -> tuple[Flag, ...]:
    """The flags' words stay as they were written. A variable with two values may depend on a branch, so it has none."""
    values: dict[str, str] = {}
    for word in assignments:
        name, _, text = word.text.partition("=")
        value = _expanded(text, values) if word.written else text
        values[name] = value if values.get(name, value) == value else _UNKNOWN
    return tuple(_with_value(flag, values) for flag in flags)


def set_again(words: Sequence[Word], assignments: Sequence[Word]) -> list[Word]:
    """For each variable that a command such as `then TP=2` changes, an assignment that leaves its value unknown."""
    if not _MAY_ASSIGN.fullmatch(words[0].text):
        return []
    names = {word.text.partition("=")[0] for word in words} & {word.text.partition("=")[0] for word in assignments}
    return [Word(f"{name}=${{{name}:?}}", f'{name}="${{{name}:?}}"') for name in sorted(names)]


def _with_value(flag: Flag, values: Mapping[str, str]) -> Flag:
    if not (flag.known and flag.value and flag.value.written):
        return flag
    text = _expanded(flag.value.text, values)
    is_known = text and text != flag.value.text and not re.search(r"[$`]", text)
    return flag._replace(value=Word(text)) if is_known else flag


def _expanded(text: str, values: Mapping[str, str]) -> str:
    def value_of(use: re.Match[str]) -> str:
        return values.get(use["bare"] or use["braced"]) or use["default"] or _UNKNOWN

    expanded = _USE.sub(value_of, text)
    return expanded if len(expanded) <= MAX_LENGTH // 10 else _UNKNOWN
