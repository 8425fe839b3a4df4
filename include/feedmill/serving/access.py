"""Decides who gets an answer."""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from feedmill.serving.messages import refusal
from feedmill.serving.settings import TOKEN_VARIABLE, is_loopback

#: It is open to all, as probes bear no token.
HEALTH_PATH = "/healthz"


class AccessControl:
    """Asks for the token, or with none, that the request was meant for a loopback address.

    A web page can have its own name resolve to 127.0.0.1, and then read the answers. Its requests still name that host.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_guarded = scope["type"] == "http" and scope["path"] != HEALTH_PATH
        refused = self._refusal_of(Headers(scope=scope)) if is_guarded else None
        await (refused or self._app)(scope, receive, send)

    def _refusal_of(self, headers: Headers) -> Response | None:
        if self._token is None:
            if _names_loopback(headers.get("host", "localhost")):
                return None
            return refusal(403, f"Without {TOKEN_VARIABLE}, the header Host must be localhost or a loopback address.")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), self._token.encode()):
            return None
        message = "Expected the server's token, in the header Authorization: Bearer TOKEN."
        return refusal(401, message, {"WWW-Authenticate": "Bearer"})


def _names_loopback(host_header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False
