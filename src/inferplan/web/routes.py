"""The API behind the pages."""

import asyncio
from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response

from inferplan.questions.weights import weight_groups
from inferplan.settings import HARDWARE_FIGURES, pick
from inferplan.web import api, forms, limits
from inferplan.web.choices import blend_choices, choices
from inferplan.web.pages import run_page

router = APIRouter(prefix="/api")


@router.get("/choices")
def get_choices() -> Response:
    return JSONResponse(choices() | {"blend": blend_choices()})


@router.post("/traces")
async def upload_trace(request: Request, name: str = "") -> Response:
    return JSONResponse({"trace": request.app.state.uploads.add(name, await api.body(request, limits.UPLOAD_MIB))})


@router.post("/traces/join")
async def join_traces(request: Request, values: api.Values) -> Response:
    return JSONResponse({"trace": request.app.state.uploads.join(values.get("traces"))})


@router.post("/weights")
def get_weights(values: api.Values, context: api.Here) -> Response:
    asked = forms.question(forms.read(values, [*pick("hardware", "engine"), *HARDWARE_FIGURES]), context)
    return JSONResponse({"groups": list(weight_groups(asked).items())})


@router.post("/command")
def clean_command(values: api.Values) -> Response:
    """The page keeps this in its address, and not what was pasted, which may hold a key."""
    return JSONResponse({"command": "", **forms.read(values, pick("command"))})


@router.post("/estimate")
async def answer_estimate(request: Request, values: api.Values, context: api.Here) -> Response:
    # A dragged slider drops questions faster than they are answered. Taken in turn, those cost nothing.
    async with request.app.state.estimating:
        if await request.is_disconnected():
            return Response(status_code=204)
        return JSONResponse({"answer": await asyncio.to_thread(run_page, "estimate", values, context)})


@router.post("/price")
@router.post("/plan")
@router.post("/capacity")
@router.post("/simulate")
@router.post("/blend")
@router.post("/accuracy")
async def answer_in_a_worker(request: Request, values: api.Values, context: api.Here) -> Response:
    if values.get("trace"):
        context = replace(context, trace=request.app.state.uploads.get(values["trace"]))
    dumps = {
        key: request.app.state.uploads.get(values[key], key) for key in (*forms.DUMPS, "prompts") if values.get(key)
    }
    if values.get("curve") and values["curve"] != forms.DAILY:
        dumps["curve"] = request.app.state.uploads.get(values["curve"], "curve")
    context = replace(context, dumps=dumps)
    return api.streamed(request, partial(run_page, request.url.path.rpartition("/")[2], values, context))
