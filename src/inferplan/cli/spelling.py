"""The library's argument names, as a user types them."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping

from inferplan.errors import InferplanError

_SHORT_FORMS = {"hardware": "--on", "input_tokens": "--input", "output_tokens": "--output"}
# Quoted text is the user's own, and a name that touches a dot or a slash is part of a path.
_QUOTED_OR_NAME = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|(?<![\w./\\-])([a-z]\w*)(=(?=\d))?(?![\w/\\-](?<!=\d)|\.\w)""")
_NOT_WORDS = ("tp", "pp", "ep")
_ABOUT_A_FILE = re.compile(r"\.(toml|json|gguf)\b", re.IGNORECASE)


def flag(name: str) -> str:
    return _SHORT_FORMS.get(name) or "--" + name.replace("_", "-")


def as_flags(text: str, flags: Mapping[str, str]) -> str:
    """`text` with the names in `flags` replaced. A name that is also a plain word is left, unless written `tp=2`."""

    def replace(match: re.Match[str]) -> str:
        name, equals = match.groups()
        if name not in flags or not (equals or "_" in name or name in _NOT_WORDS):
            return match[0]
        return flags[name] + (" " if equals else "")

    return _QUOTED_OR_NAME.sub(replace, text)


def error_line(error: InferplanError, flags: Mapping[str, str]) -> str:
    """The message in terms of `flags`, naming the one at fault."""
    text, argument = str(error), error.argument
    if argument in ("model", "hardware", "profile") and _ABOUT_A_FILE.search(text.partition(": ")[0]):
        return text  # the names in it are the file's keys
    if argument != "columns":  # where the names are a log's
        text = as_flags(text, flags)
    if argument is None or argument not in flags:
        return text
    text = re.sub(rf"^{argument}(?= (must|is|needs|takes)\b)", flags[argument], text)
    return text if flags[argument] in text else f"{flags[argument]}: {text}"


def words_for(arguments: Mapping[str, object]) -> list[str]:
    """Keyword arguments as the words of a command. None and an empty list give no flag."""
    words: list[str] = []
    for name, value in arguments.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif value is not None:
            for item in value if isinstance(value, list | tuple) else [value]:
                words += [flag(name), f"{item:.12g}" if isinstance(item, float) else str(item)]
    return words


def shell_line(words: Iterable[str]) -> str:
    if os.name != "nt":
        return shlex.join(words)
    import subprocess

    return subprocess.list2cmdline(words)


def command_line(command: str, *positional: str, **arguments: object) -> str:
    """A whole inferplan command, quoted for the shell."""
    return shell_line(["inferplan", command, *positional, *words_for(arguments)])
