"""Blend. A page's name is never a path or an address, so it runs only the models that are already downloaded."""

from dataclasses import replace

from inferplan import names
from inferplan.blending import downloads
from inferplan.blending.measure import require_extra
from inferplan.blending.prompts import LIMIT_MIB, parse_prompts
from inferplan.blending.result import Blend
from inferplan.errors import InferplanError
from inferplan.files import decode
from inferplan.models import catalog, load_model
from inferplan.notes import embed
from inferplan.questions import blend
from inferplan.questions.question import Question
from inferplan.reports.model import FollowUp
from inferplan.web import forms, pages
from inferplan.web.forms import Arguments, Context
from inferplan.web.workers import Progress

_STAND_IN = "llama-3.1-8b"


def answer(values: Arguments, context: Context, progress: Progress) -> pages.Reply:
    arguments = forms.read(values, pages.fields_of("blend"))
    require_extra()
    name, folders = arguments.get("model", ""), downloads.downloaded()
    if name not in folders:
        hint = "a page runs only what is in the Hub's cache on this machine, and the command line takes any other"
        raise names.unknown("model", name, folders, argument="model", hint=hint)
    if (upload := context.dumps.get("prompts")) is None:
        raise InferplanError("choose a file", argument="prompts")
    try:
        prompts = parse_prompts(decode(upload.data, upload.name, limit_mib=LIMIT_MIB), upload.name)
    except InferplanError as error:
        raise InferplanError(embed(error), argument="prompts") from None
    model = replace(load_model(folders[name]), name=name.rpartition("/")[2])
    found = blend.ask(Question(arguments | {"model": model, "prompts": prompts}, progress=progress))
    command = pages.command("blend", arguments, context)
    return pages.reply(found.report, [command], found.result, arguments, _links(name, found.result))


def _links(hub_id: str, result: Blend) -> list[FollowUp]:
    if not (to_use := blend.settings_to_use(result)):
        return []
    known = catalog.find(hub_id)
    values = {"model": known.name if known else _STAND_IN, "preset": "rag", "rate": 2, **to_use}
    notes = [] if known else [f"{result.model.name} is not in the catalog, and {_STAND_IN} may need another share"]
    return [
        FollowUp("See whether blending pays", "simulate", values | {"hardware": "h100", "compare": "caches"}, notes),
        FollowUp("Plan with this share", "plan", values | {"tier": "realtime"}, notes),
    ]
