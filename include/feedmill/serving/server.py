"""Checks what the command was given, and runs uvicorn."""

import os
import tempfile
from contextlib import suppress
from importlib.util import find_spec

from feedmill.errors import Cancelled, DataError, PrunedError, SettingsError
from feedmill.params.table.layout import KIND
from feedmill.serving.settings import ServerSettings
from feedmill.store.store import Store

#: How long the requests that have begun may take after SIGTERM. Kubernetes kills a pod after 30 seconds.
DRAIN_SECONDS = 20

_LIBRARIES = ("orjson", "prometheus_client", "starlette", "uvicorn")
# Longer than the usual load balancer keeps an idle connection, so that the server never closes one under it.
_KEEP_ALIVE_SECONDS = 75
# A worker that imports and compiles on a busy machine has not hung.
_WORKER_PING_SECONDS = 60


def serve(settings: ServerSettings) -> None:
    """Answer requests until SIGTERM or Ctrl-C."""
    missing = [library for library in _LIBRARIES if find_spec(library) is None]
    if missing:
        raise SettingsError(f"Serving needs {', '.join(missing)}: pip install 'feedmill[serve]'.")
    import uvicorn

    from feedmill.serving.supervisor import run_workers

    settings.token()
    _check_names(settings)
    settings.export()
    # Once it has drained, uvicorn raises the signal again. For a server that is the usual way to end.
    with tempfile.TemporaryDirectory(prefix="feedmill-metrics-") as folder, suppress(Cancelled):
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder  # Prometheus' client reads it when it is imported.
        config = uvicorn.Config(
            "feedmill.serving.app:create_app",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            lifespan="on",
            ws="none",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
            timeout_worker_healthcheck=_WORKER_PING_SECONDS,
        )
        run_workers(config)


def _check_names(settings: ServerSettings) -> None:
    """Refuse what no waiting would mend. The workers wait for a name that is missing or out of reach."""
    store = Store(settings.store)
    for name in settings.names:
        try:
            artifact = store.show(name)
        except PrunedError:
            raise
        except OSError:
            continue
        if artifact.kind != KIND and "spec" not in artifact.details.get("slots", {}):
            raise DataError(
                f"Only tables are served, and slots that a spec has encoded. {artifact} is of kind {artifact.kind}."
            )
