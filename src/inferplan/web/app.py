"""The application: pages, their files and the API."""

import asyncio
import mimetypes
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from inferplan.errors import InferplanError
from inferplan.profiles import load_profile
from inferplan.web import kitchen, routes
from inferplan.web.assets import STATIC, plotly_js
from inferplan.web.forms import Context
from inferplan.web.guard import Guard
from inferplan.web.spelling import error_message
from inferplan.web.uploads import Uploads
from inferplan.web.workers import Workers

PAGES = ("estimate", "price", "plan", "capacity", "simulate", "blend", "accuracy", "kitchen")


def create_app(profile: str | None = None) -> FastAPI:
    """`profile` is the path of a calibration that every answer then uses."""
    app = FastAPI(lifespan=_lifespan, openapi_url=None)
    app.state.context = Context() if profile is None else Context(load_profile(profile), profile)
    app.state.uploads, app.state.workers = Uploads(), Workers()
    app.state.estimating = asyncio.Lock()
    app.add_middleware(Guard)
    for kind in (InferplanError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _refused)

    app.include_router(routes.router)
    app.include_router(kitchen.router)

    for page in ("", *PAGES):
        app.add_api_route(f"/{page}", lambda: FileResponse(STATIC / "index.html"))
    # Windows takes these from its registry, where they are often wrong, and a browser then refuses the modules.
    for media_type, suffix in (("text/javascript", ".js"), ("text/css", ".css"), ("image/svg+xml", ".svg")):
        mimetypes.add_type(media_type, suffix)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.mount("/plotly", StaticFiles(directory=plotly_js().parent))
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    await asyncio.to_thread(app.state.workers.close)


async def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        if error.status_code in (404, 405) and "text/html" in request.headers.get("accept", ""):
            return FileResponse(STATIC / "index.html", 404)  # which says that there is no such page
        return JSONResponse(error_message(error.detail), error.status_code)
    # A half-typed form is an everyday answer, as it is in a stream, and no failure for a browser to log.
    return JSONResponse(error_message(error if isinstance(error, InferplanError) else str(error)))
