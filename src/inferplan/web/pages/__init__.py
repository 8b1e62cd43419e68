"""From a page's form to its reply. A page that does more than ask one question has a module here."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from inferplan import settings
from inferplan.records import plain
from inferplan.reports.model import FollowUp, Report
from inferplan.web import drawing, forms
from inferplan.web.forms import Arguments, Context
from inferplan.web.markup import join
from inferplan.web.workers import Progress

Reply = dict[str, Any]

QUESTIONS = ("estimate", "price", "plan", "capacity", "simulate", "blend")


def run_page(name: str, values: Arguments, context: Context, progress: Progress = lambda done, total: None) -> Reply:
    """A worker's task. Questions are imported on first use, so that the server starts without the simulator."""
    if name in ("estimate", "plan", "capacity"):
        return ask(name, forms.read(values, [*fields_of(name), forms.CONFIG]), context, progress)
    page: Reply = import_module(f"{__name__}.{name}").answer(values, context, progress)
    return page


def fields_of(name: str) -> list[settings.Setting]:
    return forms.fields_of(import_module(f"inferplan.questions.{name}").SETTINGS)


def ask(name: str, arguments: Arguments, context: Context, progress: Progress) -> Reply:
    answer = import_module(f"inferplan.questions.{name}").ask(forms.question(arguments, context, progress=progress))
    links = import_module("inferplan.questions.onward").links(name, arguments, answer.result)
    return reply(answer.report, [command(name, arguments, context)], answer.result, arguments, links)


def reply(
    report: Report, commands: Sequence[str], result: object, arguments: Arguments, links: Sequence[FollowUp] = ()
) -> Reply:
    """The drawn report, the commands that give the same answer, and the result as those would print it."""
    hints = [f"Save the config as {forms.PASTED_NAME} first."] if "config" in arguments else []
    hints += ["Run it in the trace's folder."] if "trace" in arguments else []
    hints += ["Run it in the dump's folder."] if "metrics" in arguments else []
    hints += ["Run it in the prompts' folder."] if "prompts" in arguments else []
    hints += ["Run it in the curve's folder."] if arguments.get("curve", forms.DAILY) != forms.DAILY else []
    html = join(
        drawing.draw(report), drawing.onward(links), drawing.shell("The same answer in a terminal", commands, hints)
    )
    return {"html": str(html), "commands": list(commands), "result": plain(result)}


def command(name: str, arguments: Arguments, context: Context) -> str:
    values = arguments | {"profile": context.profile_path}
    values["model"] = forms.PASTED_NAME if "config" in values else arguments.get("model", "").lstrip("-") or None
    if context.trace:
        values["trace"] = context.trace.path
    values |= {key: dump.path for key, dump in context.dumps.items()}
    return settings.command_line(name, import_module(f"inferplan.questions.{name}").SETTINGS, values)
