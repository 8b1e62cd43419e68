"""The API behind the pages."""

from typing import Any

from fastapi import APIRouter, Request

from inferplan.web import api, limits
from inferplan.web.choices import choices

router = APIRouter(prefix="/api")


@router.get("/choices")
def get_choices() -> Any:
    return choices()


@router.post("/traces")
async def upload_trace(request: Request, name: str = "") -> Any:
    return {"trace": request.app.state.uploads.add(name, await api.body(request, limits.UPLOAD_MIB))}
