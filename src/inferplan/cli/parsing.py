"""From a command's signature to its parser and its help.

This is argparse rather than typer, which takes longer to start than `estimate` is allowed for its whole answer.
"""

import argparse
import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, NoReturn, Union, get_args, get_origin

from inferplan import checks, names
from inferplan.cli import output, tables
from inferplan.cli.flags import HARDWARE, SHARED, Flags, Only, Spec
from inferplan.cli.spelling import error_line
from inferplan.errors import InferplanError

Command = Callable[..., int | None]
_HELP = ("--help", "-h")
_FIRST_PANELS = ("Arguments", "Options", HARDWARE)
_REQUIRED = inspect.Parameter.empty
# What engines, benchmark tools and first guesses call our flags.
_KNOWN_AS = {
    "--on": "gpu gpus gpu-type device instance instance-type machine accelerator",
    "--providers": "cloud clouds",
    "--rate": "qps rps request-rate",
    "--users": "concurrency max-concurrency concurrent-users",
    "--requests": "num-prompts num-requests",
    "--input": "isl input-len prompt-tokens context ctx ctx-size",
    "--output": "osl output-len max-tokens",
    "--weights": "quant quantization dtype precision",
    "--kv": "kv-cache-dtype",
    "--tp": "tensor-parallel-size tp-size",
    "--pp": "pipeline-parallel-size",
    "--memory-gb": "ram vram memory",
    "--memory-fraction": "gpu-memory-utilization mem-fraction-static",
    "--max-batched-tokens": "max-num-batched-tokens",
    "--gpu-layers": "ngl n-gpu-layers",
    "--tok-s": "tps tokens-per-second",
    "--e2e-s": "latency",
    "--trace": "log",
}


class Parameter(NamedTuple):
    name: str
    kind: type  # of one value
    repeats: bool
    default: Any
    spec: Spec
    group: str | None  # the command's parameter that it is a field of

    @property
    def flags(self) -> tuple[str, ...]:
        """Its spellings, the usual one first. A positional argument has none."""
        return () if self.spec.positional else self.spec.names or ("--" + self.name.replace("_", "-"),)


def run(name: str, command: Command, arguments: list[str]) -> int:
    parameters = list(parameters_of(command))
    if any(word in _HELP for word in arguments):
        _print_help(name, inspect.getdoc(command) or "", parameters)
        return 0
    values = _parse(name, parameters, arguments)
    keywords = {item.name: values[item.name] for item in parameters if item.group is None}
    for group, kind in _groups(command).items():
        keywords[group] = kind(**{item.name: values[item.name] for item in parameters if item.group == group})
    try:
        return command(**keywords) or 0
    except InferplanError as error:
        error.args = (error_line(error, {item.name: item.flags[0] for item in parameters if item.flags}),)
        raise


def parameters_of(command: Command) -> Iterator[Parameter]:
    """Every argument and flag of a command, with its groups spelled out."""
    groups = _groups(command)
    for name, parameter in inspect.signature(command).parameters.items():
        if name not in groups:
            yield _parameter(name, parameter.annotation, parameter.default, None)
            continue
        picks: tuple[Only, ...] = get_args(parameter.annotation)[1:]
        for field in dataclasses.fields(groups[name]):
            if all(pick.keeps(field.name) for pick in picks):
                yield _parameter(field.name, field.type, field.default, name)


def _groups(command: Command) -> dict[str, type[Flags]]:
    hints = {name: parameter.annotation for name, parameter in inspect.signature(command).parameters.items()}
    kinds = {name: get_args(hint)[0] if get_origin(hint) is Annotated else hint for name, hint in hints.items()}
    return {name: kind for name, kind in kinds.items() if isinstance(kind, type) and issubclass(kind, Flags)}


def _parameter(name: str, hint: Any, default: Any, group: str | None) -> Parameter:
    kind, spec = get_args(hint)
    if get_origin(kind) in (Union, UnionType):
        (kind,) = (member for member in get_args(kind) if member is not NoneType)
    repeats = get_origin(kind) is list
    return Parameter(name, get_args(kind)[0] if repeats else kind, repeats, default, spec, group)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if lacking := re.fullmatch(r"argument ([^/:]+).*: expected one argument", message):
            message = f"{lacking[1]} needs a value"
        raise InferplanError(f"{message}; see '{self.prog} --help'")


def _parse(name: str, parameters: list[Parameter], arguments: list[str]) -> dict[str, Any]:
    parser = _Parser(f"inferplan {name}", usage="", add_help=False, allow_abbrev=False)
    for item in parameters:
        if not item.flags:
            parser.add_argument(item.name, nargs="*" if item.repeats else "?")
        elif item.kind is bool:
            for spelling in item.flags:
                turns_on = spelling == item.flags[0] or not spelling.startswith("--no-")
                parser.add_argument(spelling, dest=item.name, action="store_const", const=turns_on)
        else:
            parser.add_argument(*item.flags, dest=item.name, action="append" if item.repeats else "store")
    given, unknown = parser.parse_known_intermixed_args(arguments)
    if stray := [word.partition("=")[0] for word in unknown if re.match(r"--?[^\d.]", word)]:
        _refuse_flag(name, stray[0], parameters, parser)
    if unknown:
        parser.error(f"unexpected word {checks.quoted(unknown[0])} (a name with spaces needs quotes)")
    values = {}
    for item in parameters:
        text = getattr(given, item.name)
        if text not in (None, []):
            values[item.name] = [_value(item, one) for one in text] if item.repeats else _value(item, text)
        elif item.default is _REQUIRED:
            parser.error(f"missing {item.flags[0] if item.flags else item.spec.metavar}")
        else:
            values[item.name] = item.default
    return values


def _refuse_flag(name: str, given: str, parameters: list[Parameter], parser: _Parser) -> NoReturn:
    known = [spelling for item in parameters for spelling in item.flags]
    if given == "--model" and any(item.name == "model" for item in parameters):
        parser.error(f"the model takes no flag: inferplan {name} MODEL")
    if given in SHARED.values():
        parser.error(f"{name} does not take {given}")
    for ours, theirs in _KNOWN_AS.items():
        if ours in known and given.lstrip("-").replace("_", "-") in theirs.split():
            parser.error(f"unknown flag {checks.quoted(given)}; here that is {ours}")
    raise names.unknown("flag", given, known, argument="flag", hint=f"see '{parser.prog} --help'")


def _value(item: Parameter, text: Any) -> Any:
    unit = item.name.rpartition("_")[2]
    if item.kind is float and unit in ("ms", "s", "h", "gb", "gib"):
        text = re.sub(rf"(?<=\d) ?{unit}$", "", text, flags=re.IGNORECASE)  # --deadline-h 10h
    if item.kind is int and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):
        text = text.replace(",", "")
    try:
        return item.kind(text)
    except ValueError:
        wanted = "a whole number" if item.kind is int else "a number such as 1500 or 0.5"
        name = item.flags[0] if item.flags else item.spec.metavar
        raise InferplanError(f"{name} must be {wanted}, not {checks.quoted(text)}") from None


def _print_help(name: str, description: str, parameters: list[Parameter]) -> None:
    usage = ["inferplan", name]
    for item in parameters:
        word = f"{item.flags[0]} {item.spec.metavar}" if item.flags else item.spec.metavar + "..." * item.repeats
        usage += [word] if item.default is _REQUIRED else [] if item.flags else [f"[{word}]"]
    output.say(output.bold("Usage: "), " ".join([*usage, "[FLAGS]"]))
    for paragraph in description.split("\n\n"):
        output.blank()
        if paragraph.startswith((" ", "inferplan ")):  # examples
            output.verbatim(inspect.cleandoc(f"\n{paragraph}"), indent=2)
        else:
            output.say(" ".join(paragraph.split()))
    panels: dict[str, list[tuple[output.Text, str]]] = {title: [] for title in _FIRST_PANELS}
    for item in parameters:
        label = output.accent(", ".join(item.flags)), " " * bool(item.flags) + item.spec.metavar
        shows_default = item.kind is not bool and item.default not in (None, _REQUIRED)
        help = item.spec.help + (f" Default: {item.default}." if shows_default else "")
        panels.setdefault(item.spec.panel, []).append((label, help))
    for title, rows in panels.items():
        if rows:
            output.heading(title)
            tables.fields(rows, indent=2, label_width=26)
