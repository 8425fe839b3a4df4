"""Answers requests to encode rows."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from feedmill.errors import DataError
from feedmill.serving.encoders import formats
from feedmill.serving.encoders.openapi import describe_encode
from feedmill.serving.followed_encoder import FollowedEncoder
from feedmill.serving.messages import JSON, MSGPACK, VERSION_HEADER, media_type_of, read_body
from feedmill.serving.names import ServedNames


class EncoderService:
    """The ``Service`` for MultiSlot artifacts."""

    def __init__(self, names: ServedNames) -> None:
        self._names = names

    def routes(self) -> list[Route]:
        return [Route("/v1/encoders/{name:path}/encode", self.encode, methods=["POST"])]

    def openapi_paths(self, names: list[str]) -> dict[str, Any]:
        return describe_encode(names)

    async def encode(self, request: Request) -> Response:
        encoder = self._names.reader(request.path_params["name"], FollowedEncoder)
        media_type = media_type_of(request, (JSON, MSGPACK))
        rows = formats.decode_rows(await read_body(request), media_type)
        try:
            version, batch = encoder.encode(rows)
        except DataError as error:
            raise HTTPException(400, str(error)) from None
        answer = formats.encode_slots(version, batch, media_type)
        return Response(answer, media_type=media_type, headers={VERSION_HEADER: version})
