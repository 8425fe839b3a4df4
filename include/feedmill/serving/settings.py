"""The settings of ``feedmill serve``."""

import ipaddress
import os
import re
from typing import Annotated, Self

import msgspec
from msgspec import Meta, Struct

from feedmill.errors import SettingsError

#: It is no option, as any user of a machine can see a command line.
TOKEN_VARIABLE = "FEEDMILL_SERVE_TOKEN"

_SETTINGS_VARIABLE = "_FEEDMILL_SERVE_SETTINGS"
_TOKEN = re.compile(r"[!-~]{16,}")


class ServerSettings(Struct, frozen=True, kw_only=True):
    """What the command was given."""

    names: list[str]
    store: str | None = None
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535)] = 8000
    workers: Annotated[int, Meta(ge=1, le=1024)] = 1
    refresh_every: Annotated[float, Meta(gt=0, le=86400)] = 5

    def export(self) -> None:
        """Leave the settings in the environment, which is all that uvicorn hands on to its workers."""
        os.environ[_SETTINGS_VARIABLE] = msgspec.json.encode(self).decode()

    @classmethod
    def exported(cls) -> Self:
        return msgspec.json.decode(os.environ[_SETTINGS_VARIABLE], type=cls)

    def token(self) -> str | None:
        """Return the token that requests must bear. Raises SettingsError if the host needs one and has none."""
        token = os.environ.get(TOKEN_VARIABLE) or None
        if token is None and not is_loopback(self.host):
            raise SettingsError(
                f"Other machines could reach the address {self.host!r}, so it needs a token. Set {TOKEN_VARIABLE}."
            )
        if token is not None and not _TOKEN.fullmatch(token):
            raise SettingsError(f"{TOKEN_VARIABLE} needs at least 16 characters of ASCII, and no blank.")
        return token


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
