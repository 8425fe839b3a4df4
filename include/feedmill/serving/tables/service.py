"""Keeps a reader for each served table, and answers lookups from it."""

import logging
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from feedmill.errors import quote
from feedmill.params.param_dict import Lookup, ParamDict
from feedmill.serving import metrics
from feedmill.serving.messages import JSON, VERSION_HEADER, media_type_of, read_body
from feedmill.serving.tables import formats
from feedmill.serving.tables.openapi import describe_lookup
from feedmill.store.store import Store

log = logging.getLogger(__name__)


class TableService:
    """The ``Service`` for parameter tables."""

    def __init__(self, store: Store, names: list[str], refresh_every: float) -> None:
        self._tables = {name: _ServedTable(store, name, refresh_every) for name in names}
        formats.load_kernels()

    def routes(self) -> list[Route]:
        # A name may have a partition after a slash.
        return [Route("/v1/tables/{name:path}/lookup", self.lookup, methods=["POST"])]

    def openapi_paths(self) -> dict[str, Any]:
        return describe_lookup(list(self._tables))

    def poll(self) -> None:
        for table in self._tables.values():
            table.poll()

    def close(self) -> None:
        for table in self._tables.values():
            table.close()

    async def lookup(self, request: Request) -> Response:
        """Answer on the event loop, as handing a lookup to a thread would take longer than most lookups do."""
        name = request.path_params["name"]
        if name not in self._tables:
            raise HTTPException(404, f"The table {quote(name)} is not served here.")
        table = self._tables[name]
        media_type = media_type_of(request)
        body = await read_body(request)
        reader = table.reader()
        if media_type == JSON:
            result = table.look_up(formats.decode_json(body, reader.key_kind, reader.dim))
            answer = formats.encode_json(result)
        else:
            result = table.look_up(formats.decode_binary(body, reader.dim))
            answer = formats.encode_binary(result)
        return Response(answer, media_type=media_type, headers={VERSION_HEADER: result.version})


class _ServedTable:
    """One name, which may have no version yet, with its metrics."""

    def __init__(self, store: Store, name: str, refresh_every: float) -> None:
        self._store = store
        self._name = name
        self._refresh_every = refresh_every
        self._reader: ParamDict | None = None
        self._last_error = ""
        self._reported_errors = 0
        self._hits = metrics.HITS.labels(name)
        self._misses = metrics.MISSES.labels(name)
        self._refresh_errors = metrics.REFRESH_ERRORS.labels(name)

    def reader(self) -> ParamDict:
        if self._reader is None:
            raise HTTPException(503, f"The table {quote(self._name)} is not open yet.", {"Retry-After": "1"})
        return self._reader

    def look_up(self, query: formats.Query) -> Lookup:
        try:
            result = self.reader().lookup(query.keys, query.slots)
        except (TypeError, ValueError) as error:  # The wrong kind of key, or wrong slots.
            raise HTTPException(400, str(error)) from None
        hits = int(np.count_nonzero(result.found))
        self._hits.inc(hits)
        self._misses.inc(len(result.found) - hits)
        return result

    def poll(self) -> None:
        """Open the table if it is not open, and report what its own thread has done."""
        if self._reader is None:
            self._try_to_open()
        metrics.IS_OPEN.labels(self._name).set(self._reader is not None)
        if self._reader is not None:
            counts = self._reader.counts()
            metrics.AGE.labels(self._name).set(counts.age_seconds)
            self._refresh_errors.inc(counts.refresh_errors - self._reported_errors)
            self._reported_errors = counts.refresh_errors

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()

    def _try_to_open(self) -> None:
        try:
            self._reader = ParamDict(self._store, self._name, refresh_every=self._refresh_every)
        except Exception as error:  # A remote store's client has its own kinds of exception.
            self._refresh_errors.inc()
            if str(error) != self._last_error:
                log.warning("Waiting for %s: %s", self._name, error)
            self._last_error = str(error)
        else:
            log.info("Serving %s at version %s.", self._name, self._reader.version)
