"""Answers lookups in tables."""

from typing import Any

import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from feedmill.params.param_dict import Lookup, ParamDict
from feedmill.serving import metrics
from feedmill.serving.messages import BINARY, JSON, VERSION_HEADER, media_type_of, read_body
from feedmill.serving.names import ServedNames
from feedmill.serving.tables import formats
from feedmill.serving.tables.openapi import describe_lookup


class TableService:
    """The ``Service`` for parameter tables."""

    def __init__(self, names: ServedNames) -> None:
        self._names = names
        formats.load_kernels()

    def routes(self) -> list[Route]:
        # A name may have a partition after a slash.
        return [Route("/v1/tables/{name:path}/lookup", self.lookup, methods=["POST"])]

    def openapi_paths(self, names: list[str]) -> dict[str, Any]:
        return describe_lookup(names)

    async def lookup(self, request: Request) -> Response:
        """Answer on the event loop, as handing a lookup to a thread would take longer than most lookups do."""
        name = request.path_params["name"]
        table = self._names.reader(name, ParamDict)
        media_type = media_type_of(request, (JSON, BINARY))
        body = await read_body(request)
        if media_type == JSON:
            result = _look_up(table, name, formats.decode_json(body, table.key_kind, table.dim))
            answer = formats.encode_json(result)
        else:
            result = _look_up(table, name, formats.decode_binary(body, table.dim))
            answer = formats.encode_binary(result)
        return Response(answer, media_type=media_type, headers={VERSION_HEADER: result.version})


def _look_up(table: ParamDict, name: str, query: formats.Query) -> Lookup:
    try:
        result = table.lookup(query.keys, query.slots)
    except (TypeError, ValueError) as error:  # The wrong kind of key, or wrong slots.
        raise HTTPException(400, str(error)) from None
    hits = int(np.count_nonzero(result.found))
    metrics.HITS.labels(name).inc(hits)
    metrics.MISSES.labels(name).inc(len(result.found) - hits)
    return result
