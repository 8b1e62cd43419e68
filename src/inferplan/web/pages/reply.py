"""What a page gets back: the view, the commands that give the same answer, and the result as those would print it."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from typing import Any

from inferplan.records import plain
from inferplan.web import forms
from inferplan.web.forms import Arguments, Context
from inferplan.web.markup import Html, join, tag
from inferplan.web.views import parts

Reply = dict[str, Any]

_SHORT_FORMS = {"hardware": "--on", "input_tokens": "--input", "output_tokens": "--output"}


def reply(view: Html, commands: Sequence[str], result: object, arguments: Arguments) -> Reply:
    hints = [f"Save the config as {forms.PASTED_NAME} first."] if "config" in arguments else []
    hints += ["Run it in the trace's folder."] if "trace" in arguments else []
    shell = tag(
        "section.shell",
        tag("h3", "The same answer in a terminal"),
        (parts.code(command, "the command") for command in commands),
        tag("p.aside", " ".join(hints)) if hints else None,
    )
    return {"html": str(join(view, shell)), "commands": list(commands), "result": plain(result)}


def command(name: str, arguments: Arguments, context: Context, *, model_as_flag: bool = False) -> str:
    """Each argument as its flag, quoted for this machine's shell."""
    flags: Arguments = arguments | {"profile": context.profile_path}
    if flags.pop("config", None):
        flags["model"] = forms.PASTED_NAME
    if context.trace:
        flags["trace"] = "./" * context.trace.name.startswith(("-", "~")) + context.trace.name
    words = ["inferplan", name]
    if "model" in flags and not model_as_flag:
        words.append(flags.pop("model").lstrip("-"))
    for argument, value in flags.items():
        flag = _SHORT_FORMS.get(argument, f"--{argument.replace('_', '-')}")
        if isinstance(value, bool):
            words.append(flag if value else f"--no-{flag[2:]}")
        elif value is not None:
            for item in value if isinstance(value, list) else [value]:
                text = str(item).removesuffix(".0") if isinstance(item, float) else str(item)
                words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
