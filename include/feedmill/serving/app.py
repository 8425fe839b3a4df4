"""The ASGI app of one worker: its services, and the routes that describe the server itself."""

import asyncio
import gc
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from feedmill.serving import metrics
from feedmill.serving.access import HEALTH_PATH, AccessControl
from feedmill.serving.encoders.service import EncoderService
from feedmill.serving.messages import answer_refusal
from feedmill.serving.names import ServedNames
from feedmill.serving.openapi import describe_server
from feedmill.serving.service import Service
from feedmill.serving.settings import ServerSettings
from feedmill.serving.supervisor import stop_if_orphaned
from feedmill.serving.tables.service import TableService
from feedmill.store.store import Store

_POLL_SECONDS = 1
# While a refresh runs Python code, a request waits this long each time that it needs the GIL. The default is 5 ms.
_SWITCH_SECONDS = 0.0001


def create_app() -> Starlette:
    """Return the app for the settings that ``serve`` has exported. Each worker calls it once."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("feedmill").setLevel(logging.INFO)
    sys.setswitchinterval(_SWITCH_SECONDS)
    settings = ServerSettings.exported()
    token = settings.token()
    names = ServedNames(Store(settings.store), settings.names, settings.refresh_every)
    services: list[Service] = [TableService(names), EncoderService(names)]
    description = describe_server(services, settings.names, needs_token=token is not None)

    async def openapi(request: Request) -> Response:
        return JSONResponse(description)

    app = Starlette(
        routes=[
            *(route for service in services for route in service.routes()),
            Route(HEALTH_PATH, healthz),
            Route("/metrics", metrics.scrape),
            Route("/openapi.json", openapi),
        ],
        middleware=[Middleware(metrics.RequestMetrics), Middleware(AccessControl, token=token)],
        exception_handlers={HTTPException: answer_refusal},
        lifespan=partial(_lifespan, names, min(_POLL_SECONDS, settings.refresh_every)),
    )
    app.router.redirect_slashes = False
    return app


async def healthz(request: Request) -> Response:
    """Say whether every worker that takes requests has every name open."""
    is_ready = metrics.are_all_open()
    return JSONResponse({"ready": is_ready}, 200 if is_ready else 503)


@asynccontextmanager
async def _lifespan(names: ServedNames, poll_seconds: float, app: Starlette) -> AsyncIterator[None]:
    """Open what can be opened before the first request, and keep polling until the last one has been answered."""
    metrics.forget_dead_workers()
    await asyncio.to_thread(names.poll)
    gc.freeze()  # A collection would otherwise hold requests up while it looks through numba's objects.
    polling = asyncio.create_task(_keep_polling(names, poll_seconds))
    try:
        yield
    finally:
        polling.cancel()
        metrics.forget_this_worker()
        names.close()


async def _keep_polling(names: ServedNames, seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        stop_if_orphaned()
        await asyncio.to_thread(names.poll)
