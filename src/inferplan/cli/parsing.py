"""From a command's settings to its parser and its help."""

import argparse
import inspect
import os
import re
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from inferplan import checks, files, names, settings
from inferplan.cli import output, tables, vllm_flags
from inferplan.cli.spelling import error_line
from inferplan.errors import InferplanError
from inferplan.notes import setting
from inferplan.questions.command import without_secrets
from inferplan.questions.question import Question
from inferplan.reports.model import Text
from inferplan.reports.wording import accent, strong
from inferplan.settings import Setting

_HELP = ("--help", "-h")
_FIRST_PANELS = ("Arguments", "Options", "Hardware")
# What other engines, benchmark tools and first guesses call our flags. They may not mean quite the same.
_KNOWN_AS = {
    "--on": "gpu gpus gpu-type device instance instance-type machine accelerator",
    "--providers": "cloud clouds",
    "--rate": "qps rps",
    "--users": "concurrency concurrent-users",
    "--requests": "num-requests",
    "--input": "isl input-len prompt-tokens context ctx ctx-size",
    "--output": "osl output-len max-tokens",
    "--weights": "quant dtype precision",
    "--tp": "tp-size",
    "--prefill-replicas": "disaggregate disaggregated disagg",
    "--disaggregate": "prefill-replicas disaggregated disagg",
    "--speculative-tokens": "num-speculative-tokens draft-tokens speculative-num-steps",
    "--acceptance-length": "acceptance acceptance-rate accept-length",
    "--memory-gb": "ram vram memory",
    "--memory-fraction": "mem-fraction-static",
    "--gpu-layers": "ngl n-gpu-layers",
    "--tok-s": "tps tokens-per-second",
    "--e2e-s": "latency",
    "--trace": "log",
    "--autoscale": "autoscaling min-replicas max-replicas target-rate",
    "--target-rate": "autoscale autoscaling",
    "--commit": "reserved commitment",
    "--metrics": "prometheus prometheus-url metrics-url",
}


def settings_of(name: str) -> tuple[Setting, ...]:
    """Every argument and flag of a command, vLLM's among them."""
    own: tuple[Setting, ...] = import_module(f"inferplan.cli.{name}").SETTINGS
    return (*own, *vllm_flags.beside(own))


def run(name: str, arguments: list[str]) -> int:
    command, taken = import_module(f"inferplan.cli.{name}").command, settings_of(name)
    if any(word in _HELP for word in arguments):
        _print_help(name, inspect.getdoc(command) or "", taken)
        return 0
    try:
        values = vllm_flags.translated(_parse(name, taken, arguments), [each.key for each in taken])
        paths = {
            use: {each.key: values[each.key] for each in taken if each.file == use and each.key in values}
            for use in ("written", "read")
        }
        if _names_a_script(values.get("command", "")):
            paths["read"]["command"] = values["command"]
            values["command"] = files.read_text(values["command"], limit_mib=1)
        _refuse_dashes(paths["written"])
        files.check_outputs(paths["written"], paths["read"])
        return int(command(Question(without_secrets(values))))
    except InferplanError as error:
        error.args = (error_line(error, taken),)
        raise


def _names_a_script(command: str) -> bool:
    """Only here: a page must not open a file."""
    is_file = os.path.isfile(command)  # noqa: PTH113 - Path.is_file raises for text too long to be a name
    return is_file or bool(re.fullmatch(r"\S+\.sh", command))


def _refuse_dashes(outputs: dict[str, object]) -> None:
    """Elsewhere - means standard output, so nobody who gives it wants a file of that name."""
    for key, path in outputs.items():
        if path == "-":
            message = f"{setting(key)} takes a file, not -: standard output has the answer. /dev/stdout adds to that"
            raise InferplanError(message, argument=key)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if lacking := re.fullmatch(r"argument ([^/:]+).*: expected one argument", message):
            message = f"{lacking[1]} needs a value"
        raise InferplanError(f"{message}; see '{self.prog} --help'")


def _parse(name: str, taken: Sequence[Setting], arguments: list[str]) -> dict[str, Any]:
    """The values that were given, by key."""
    parser = _Parser(f"inferplan {name}", usage="", add_help=False, allow_abbrev=False)
    for each in taken:
        if each.positional:
            parser.add_argument(each.key, nargs="*" if each.repeats else "?")
        elif each.type == "switch":
            for flag in each.flags:
                turns_on = flag == each.flags[0] or not flag.startswith("--no-")
                parser.add_argument(flag, dest=each.key, action="store_const", const=str(turns_on))
        else:
            parser.add_argument(*each.flags, dest=each.key, action="append" if each.repeats else "store")
    given, unknown = parser.parse_known_intermixed_args(list(map(_with_dashes, arguments)))
    if stray := [word.partition("=")[0] for word in unknown if re.match(r"--?[^\d.]", word)]:
        parser.error("; ".join(_what_is_wrong(name, flag, taken) for flag in dict.fromkeys(stray)))
    if unknown:
        parser.error(f"unexpected word {checks.quoted(unknown[0])} (a name with spaces needs quotes)")
    values = {}
    for each in taken:
        text = getattr(given, each.key)
        if text not in (None, []):
            values[each.key] = list(map(each.parse, text)) if each.repeats else each.parse(text)
        elif each.required and not (each.key == "model" and getattr(given, "command", None)):
            parser.error(f"missing {each.metavar}")
    return values


def _with_dashes(word: str) -> str:
    """vLLM takes --max_num_seqs too."""
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if re.fullmatch(r"--\w[\w-]*", flag) else word


def _what_is_wrong(name: str, flag: str, taken: Sequence[Setting]) -> str:
    known = [spelling for each in taken for spelling in each.flags]
    if flag == "--model" and any(each.key == "model" for each in taken):
        return f"the model takes no flag: inferplan {name} MODEL"
    meant = (ours for ours, theirs in _KNOWN_AS.items() if ours in known and flag.lstrip("-") in theirs.split())
    hint = next((f"; here that is {ours}" for ours in meant), "")
    if any(flag in each.flags for each in settings.SETTINGS.values()):
        return f"{name} does not take {flag}{hint}"
    if hint:
        return f"unknown flag {checks.quoted(flag)}{hint}"
    if "--command" in known and _is_an_engines(flag):
        return f"{flag} is an engine's flag: give the engine's whole command in quotes, with --command"
    return str(names.unknown("flag", flag, known, argument="flag"))


def _is_an_engines(flag: str) -> bool:
    from inferplan.engines.command.flags import flag_table

    return any(flag in flag_table(engine).known for engine in ("vllm", "sglang", "llama.cpp"))


def panel_of(each: Setting) -> str:
    return "Arguments" if each.positional else settings.GROUP_TITLES.get(each.group, each.group)


def help_of(each: Setting) -> str:
    meaning = f"{each.help.removesuffix('.')}: {', '.join(each.choices)}." if each.choices else each.help
    return meaning + (f" Default: {each.when_unset}." if each.when_unset not in ("", "0") else "")


def _print_help(name: str, description: str, taken: Sequence[Setting]) -> None:
    usage = ["inferplan", name]
    for each in taken:
        if each.positional:
            word = each.metavar + "..." * each.repeats
            usage.append(word if each.required else f"[{word}]")
    output.say(strong("Usage: "), " ".join([*usage, "[FLAGS]"]))
    for paragraph in description.split("\n\n"):
        output.blank()
        if paragraph.startswith((" ", "inferplan ")):  # examples
            output.verbatim(inspect.cleandoc(f"\n{paragraph}"), indent=2)
        else:
            output.say(" ".join(paragraph.split()))
    panels: dict[str, list[tuple[Text, str]]] = {title: [] for title in _FIRST_PANELS}
    for each in taken:
        label = accent(", ".join(each.flags)), " " * bool(each.flags) + each.metavar
        panels.setdefault(panel_of(each), []).append((label, help_of(each)))
    for title, rows in panels.items():
        if rows:
            output.heading(title)
            tables.fields(rows, indent=2, label_width=26)
