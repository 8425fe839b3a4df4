"""What all routes share: the media types, reading a body within its limit, and the form of a refusal."""

from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from feedmill.errors import quote

JSON = "application/json"
BINARY = "application/octet-stream"
MSGPACK = "application/msgpack"
VERSION_HEADER = "Feedmill-Version"
MAX_BODY_BYTES = 4 << 20
#: In one answer.
MAX_VALUES = 1 << 22
#: JavaScript rounds a larger number, and nothing in the request shows that it has.
MAX_SAFE_INTEGER = 2**53 - 1


def media_type_of(request: Request, allowed: tuple[str, str]) -> str:
    """Return which of a route's types the body has. The answer has the same type."""
    given = request.headers.get("content-type", "")
    media_type = given.partition(";")[0].strip().lower()
    if media_type not in allowed:
        raise HTTPException(415, f"Expected the Content-Type {' or '.join(allowed)}, but found {quote(given)}.")
    return media_type


async def read_body(request: Request) -> bytes:
    """Return the body. One past the limit is refused unread, or as soon as it gets there if it states no length."""
    _refuse_if_too_long(int(request.headers.get("content-length", 0)))
    chunks = []
    size = 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            _refuse_if_too_long(size)
            chunks.append(chunk)
    except ClientDisconnect:
        raise HTTPException(400, "The connection ended before the body did.") from None
    return b"".join(chunks)


def _refuse_if_too_long(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"The body is longer than the limit of {MAX_BODY_BYTES:,} bytes. Split the request.")


def refusal(status: int, cause: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse({"error": cause}, status, headers)


async def answer_refusal(request: Request, error: Exception) -> Response:
    """Answer for a route that has raised HTTPException."""
    assert isinstance(error, HTTPException)
    return refusal(error.status_code, error.detail, error.headers)
