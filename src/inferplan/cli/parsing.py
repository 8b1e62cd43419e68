"""Hand one command to typer: expand its groups of flags, print its help, and word its errors."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import typer
from typer.core import TyperCommand

from inferplan.cli import output, tables
from inferplan.cli.flags import Flags, Only, Without
from inferplan.cli.spelling import error_line
from inferplan.errors import InferplanError

_OWN_PANEL = "Options"


def run(name: str, function: Callable[..., None], arguments: list[str]) -> int:
    command = build(name, function)
    try:
        with command.make_context(f"inferplan {name}", arguments) as context:
            command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except typer.TyperException as error:
        message = error.format_message().rstrip(".")
        raise InferplanError(f"{message[:1].lower()}{message[1:]}; see 'inferplan {name} --help'") from None
    except InferplanError as error:
        flags = {param.name: param.opts[0] for param in command.params if param.name and param.opts[0].startswith("-")}
        error.args = (error_line(error, flags),)
        raise
    return 0


def build(name: str, function: Callable[..., None]) -> Any:
    """The typer command for `function`."""
    app = typer.Typer(add_completion=False)
    app.command(name, cls=_Command, context_settings={"help_option_names": ["--help", "-h"]})(_expanded(function))
    return typer.main.get_command(app)


def _expanded(function: Callable[..., None]) -> Callable[..., None]:
    """`function` with a parameter for each flag of each group that it takes."""
    hints = get_type_hints(function, include_extras=True)
    groups: dict[str, tuple[type[Flags], list[str]]] = {}
    parameters = []
    for name, parameter in inspect.signature(function).parameters.items():
        kind, *choices = get_args(hints[name]) if get_origin(hints[name]) is Annotated else (hints[name],)
        if not (isinstance(kind, type) and issubclass(kind, Flags)):
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=hints[name]))
            continue
        picks = [choice for choice in choices if isinstance(choice, Only | Without)]
        fields = [field for field in dataclasses.fields(kind) if all(pick.keeps(field.name) for pick in picks)]
        groups[name] = kind, [field.name for field in fields]
        parameters += [
            inspect.Parameter(field.name, parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
            for field in fields
        ]

    def call(**values: Any) -> None:
        grouped = {name: kind(**{key: values.pop(key) for key in keys}) for name, (kind, keys) in groups.items()}
        function(**values, **grouped)

    call.__doc__ = function.__doc__
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(call)["__signature__"] = inspect.Signature(parameters)
    return call


class _Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Typer's boxes cut long flags short on a narrow terminal, so the panels are plain lists."""
        params: list[Any] = [param for param in self.params if not getattr(param, "hidden", False)]
        arguments = [param for param in params if param.param_type_name == "argument"]
        usage = "".join(f" {_metavar(param)}" if param.required else f" [{_metavar(param)}]" for param in arguments)
        output.say(output.bold("Usage:"), f" {ctx.command_path}{usage} [FLAGS]")
        for paragraph in (self.help or "").split("\n\n"):
            output.blank()
            if paragraph.startswith(" "):  # examples
                for line in paragraph.splitlines():
                    output.verbatim(line.strip())
            else:
                output.say(" ".join(paragraph.split()))
        panels = {"Arguments": [(output.accent(_metavar(param)), param.help or "") for param in arguments]}
        for param in params:
            if param not in arguments:
                panels.setdefault(param.rich_help_panel or _OWN_PANEL, []).append(_help_row(param))
        for title, rows in panels.items():
            if rows:
                output.heading(title)
                tables.fields(rows, indent=2, label_width=26)


def _metavar(param: Any) -> str:
    return str(param.metavar or param.name.upper())


def _help_row(param: Any) -> tuple[Any, str]:
    value = "" if param.is_flag else f" {param.metavar or 'VALUE'}"
    default = "" if param.is_flag or param.default in (None, ()) else f" Default: {param.default}."
    return (output.accent(", ".join([*param.opts, *param.secondary_opts])), value), f"{param.help or ''}{default}"
