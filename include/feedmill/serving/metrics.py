"""The server's metrics. Each worker writes its own to files in one folder, and any of them reports all of those."""

import os
import time
from pathlib import Path

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LATENCY_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_OPEN = "feedmill_open"

REQUESTS = Counter("feedmill_requests", "Requests that were answered.", ["route", "status"])
LATENCY = Histogram("feedmill_request_seconds", "The time to answer a request.", ["route"], buckets=_LATENCY_BUCKETS)
HITS = Counter("feedmill_hits", "Keys that were found.", ["name"])
MISSES = Counter("feedmill_misses", "Keys that were not found.", ["name"])
REFRESH_ERRORS = Counter("feedmill_refresh_errors", "Tries to open the current version that failed.", ["name"])
IS_OPEN = Gauge(_OPEN, "1 if every worker has the name open, and else 0.", ["name"], multiprocess_mode="livemin")
AGE = Gauge(
    "feedmill_version_age_seconds", "The age of the oldest served version.", ["name"], multiprocess_mode="livemax"
)

_OF_ALL_WORKERS = CollectorRegistry()
MultiProcessCollector(_OF_ALL_WORKERS)


class RequestMetrics:
    """Counts and times each request. No label holds anything that a client has sent."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        status = 500

        async def send_and_note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        started = time.perf_counter()
        try:
            await self._app(scope, receive, send_and_note_status)
        finally:
            route = scope["endpoint"].__name__ if "endpoint" in scope else "none"
            LATENCY.labels(route).observe(time.perf_counter() - started)
            REQUESTS.labels(route, status).inc()


async def scrape(request: Request) -> Response:
    return Response(generate_latest(_OF_ALL_WORKERS), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def are_all_open() -> bool:
    """Return whether all workers have all names open. A probe reaches only one, which must answer for the others."""
    families = [family for family in _OF_ALL_WORKERS.collect() if family.name == _OPEN]
    return all(sample.value for family in families for sample in family.samples)


def forget_this_worker() -> None:
    mark_process_dead(os.getpid())


def forget_dead_workers() -> None:
    """Drop the gauges of workers that were killed. uvicorn has no hook for that, so their successors do it."""
    for path in Path(os.environ["PROMETHEUS_MULTIPROC_DIR"]).glob("gauge_live*.db"):
        pid = int(path.stem.rpartition("_")[2])
        try:
            os.kill(pid, 0)  # The signal 0 only asks.
        except OSError:
            path.unlink(missing_ok=True)
