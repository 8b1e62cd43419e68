"""The Kitchen's routes. They keep nothing: each request plays a whole shift afresh."""

from typing import Any

from fastapi import APIRouter
from fastapi.responses import JSONResponse

from inferplan import checks, kitchen
from inferplan.errors import InferplanError
from inferplan.settings import Setting, pick
from inferplan.web import api, forms

router = APIRouter(prefix="/api/kitchen")

_MOST_CHANGES = 601  # one in each tenth of a second
_TYPES = {"burners": "whole", "batching": "text", "cache": "text", "bits": "whole", "guesses": "whole"}
_CONTROLS = [Setting(key, kind, "") for key, kind in _TYPES.items()]
_FREE_PLAY = pick("model", "hardware", "rate", "input_tokens", "output_tokens")
_FREE_DEFAULTS = {"model": "llama-3.1-8b", "hardware": "rtx-4090", "rate": 5, "input_tokens": 500, "output_tokens": 200}


@router.get("/shifts")
def get_shifts() -> Any:
    free = _free_play(forms.read(_FREE_DEFAULTS, _FREE_PLAY), forms.Context()).to_dict() | {"setup": _FREE_DEFAULTS}
    return {"shifts": [*(shift.to_dict() for shift in kitchen.SHIFTS.values()), free]}


@router.post("/play")
def play(values: api.Values, context: api.Here) -> JSONResponse:
    """The body holds the page's fields, and `changes`: a list of settings, each with its time in `at_s`.

    The debrief replays the shift several times, so until closing time a page leaves it out with `debrief: false`.
    """
    wants_debrief = values.pop("debrief", True) is not False
    changes = values.pop("changes", [])
    if not isinstance(changes, list) or len(changes) > _MOST_CHANGES or not all(isinstance(c, dict) for c in changes):
        raise InferplanError(f"changes must be a list of up to {_MOST_CHANGES} objects", argument="changes")
    key = checks.one_of("shift", str(values.pop("shift", "")), (*kitchen.SHIFTS, "free"))
    arguments = forms.read(values, [*_CONTROLS, *_FREE_PLAY] if key == "free" else _CONTROLS)
    shift = kitchen.SHIFTS.get(key) or _free_play(arguments, context)
    opening = _controls(shift, arguments)
    run = kitchen.play(shift, opening, [_change(shift, change) for change in changes])
    debrief = kitchen.debrief(run).to_dict() if wants_debrief else None
    return JSONResponse({**run.to_dict(), "shift": shift.to_dict(), "debrief": debrief})


def _free_play(arguments: forms.Arguments, context: forms.Context) -> kitchen.Shift:
    question = forms.question({each.key: arguments.get(each.key) for each in _FREE_PLAY}, context)
    deployment = question.deployment()
    if "rate" not in arguments:
        raise InferplanError("give a number of orders a second", argument="rate")
    return kitchen.free_play(deployment, rate=arguments["rate"], **question.lengths())


def _controls(shift: kitchen.Shift, arguments: forms.Arguments) -> kitchen.Settings:
    return shift.settings(**{key: value for key, value in arguments.items() if key in _TYPES})


def _change(shift: kitchen.Shift, values: dict[str, Any]) -> kitchen.Change:
    arguments = forms.read(values, [Setting("at_s", "real", ""), *_CONTROLS])
    if "at_s" not in arguments:
        raise InferplanError("each change needs its time, as at_s", argument="at_s")
    return kitchen.Change(arguments["at_s"], _controls(shift, arguments))
