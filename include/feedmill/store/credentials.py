"""Keeps the credentials of URLs out of manifests, logs and errors.

People paste secrets into URLs without escaping them, so a password may hold ``/``, ``@``, ``+`` or ``?``.
``urllib.parse`` would take a part of such a password for the host or the path, so it is not used to split URLs here.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import quote, unquote

import msgspec

from feedmill.errors import SettingsError, StorageError

_MASK = "***"

#: fsspec chains URLs, as in ``zip://rows.tsv::https://host/data.zip``.
_CHAIN_SEPARATOR = re.compile(r"::(?=[\w+]+://)")
_SCHEME = re.compile(r"([\w+]+)://")
_END_OF_AUTHORITY = re.compile(r"[/?#]")
_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:]*)(:\d+)?")
#: After these comes a path at once, in which ``@`` and ``?`` are ordinary characters.
_SCHEMES_WITHOUT_HOST = ("file", "local", "tar", "zip")
_S3_SCHEMES = ("s3", "s3a")
#: In ``abfss://CONTAINER@ACCOUNT.dfs.core.windows.net``, what looks like a login is none.
_AZURE_CONTAINER = re.compile(r"(az|abfss?)://[a-z0-9$-]{3,63}@\w+\.(dfs|blob)\.core\.[\w.]+(/|$)")

#: Shorter text is masked only beside its user's name, or ordinary words of the message would be masked too.
_MIN_PASSWORD_LENGTH = 4
_MIN_QUERY_VALUE_LENGTH = 8


class _UrlParts(NamedTuple):
    """One URL of a chain: ``PREFIX[LOGIN@]LOCATION[?QUERY]``."""

    #: Up to and including ``://``.
    prefix: str
    #: ``USER:PASSWORD``, or a token.
    login: str
    location: str
    query: str


def without_credentials(url: str) -> str:
    """Return a URL without its user, password and query. It may be a chain of URLs."""
    return "::".join(parts.prefix + parts.location for parts in _split_chain(url))


def check_login(url: str) -> None:
    """Raise SettingsError if a library would take a part of a URL's login for a bucket, a host or a path."""
    for parts in _split_chain(url):
        if parts.login and parts.prefix.removesuffix("://") in _S3_SCHEMES:
            raise SettingsError(
                f"Cannot reach {without_credentials(url)}: an s3:// URL cannot hold credentials. "
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use an Airflow connection."
            )
        if _END_OF_AUTHORITY.search(parts.login):
            raise SettingsError(
                f"Cannot reach {without_credentials(url)}: in a URL's password, write / as %2F, ? as %3F and # as %23."
            )


def redact(text: str, *values: object) -> str:
    """Return a text without the secrets of the URLs in ``values``, which are as for ``redacting_errors``."""
    return _Redactor(values).redact(text)


@contextmanager
def redacting_errors(*values: object) -> Iterator[None]:
    """Remove the secrets of the URLs in ``values`` from any error that leaves the block.

    A value is a string, a path, or a list, dict or settings object that holds some. They are only searched once
    there is an error. The error keeps its type, unless its class builds the message in a way of its own.
    """
    try:
        yield
    except Exception as error:
        redactor = _Redactor(values)
        if any(redactor.shows_secret(cause) for cause in _causes_of(error)):
            error.__cause__ = None
            error.__context__ = None
        if redactor.shows_secret(error):
            redactor.redact_in_place(error)
        if redactor.shows_secret(error):
            message = redactor.redact(f"{type(error).__name__}: {error}")
            raise StorageError(message).with_traceback(error.__traceback__) from None
        raise


class _Redactor:
    """Replaces the secrets of some URLs, in each form in which a library might quote them."""

    def __init__(self, values: object) -> None:
        self._replacements: dict[str, str] = {}
        for url in _urls_in(values):
            # Where a URL can be read in two ways, the secrets of both are hidden.
            for parts in [*_split_chain(url), *_split_chain(url, longest_login=True)]:
                self._add_login(parts.login)
                self._add_query(parts.query)

    def redact(self, text: str) -> str:
        # The longest first, so that a whole login goes before its pieces are masked.
        for secret in sorted(self._replacements, key=len, reverse=True):
            # What a library takes for a host, it turns to lower case.
            text = re.sub(re.escape(secret), self._replacements[secret], text, flags=re.IGNORECASE)
        return text

    def shows_secret(self, error: BaseException) -> bool:
        if not self._replacements:
            return False
        texts = [error, *error.args, *getattr(error, "__notes__", [])]
        shown = "\n".join(map(str, texts))
        return self.redact(shown) != shown

    def redact_in_place(self, error: BaseException) -> None:
        error.args = tuple(self._redact_value(argument) for argument in error.args)
        if isinstance(error, OSError):
            for attribute in ("strerror", "filename", "filename2"):
                if getattr(error, attribute) is not None:
                    setattr(error, attribute, self._redact_value(getattr(error, attribute)))
        if hasattr(error, "__notes__"):
            error.__notes__ = [self.redact(note) for note in error.__notes__]

    def _redact_value(self, value: object) -> object:
        redacted = self.redact(str(value))
        return value if redacted == str(value) else redacted

    def _add_login(self, login: str) -> None:
        if not login:
            return
        self._add(f"://{login}@", "://")
        user, colon, password = login.partition(":")
        if not colon:
            return
        self._add(f"{login}@", "")
        # A library cuts the password where it thinks that the host or the path starts, and quotes a piece.
        pieces = re.split(r"[/@:?#]", password)
        if pieces[0]:
            self._add(f"{user}:{pieces[0]}", _MASK)
        for position, character in enumerate(password):
            if character == "@":
                self._add(f"://{password[position + 1 :]}@", "://")
        for piece in [password, *pieces]:
            if len(piece) >= _MIN_PASSWORD_LENGTH:
                self._add(piece, _MASK)

    def _add_query(self, query: str) -> None:
        # Without "=", the question mark is a glob's.
        if "=" not in query:
            return
        self._add(f"?{query}", "")
        for parameter in query.split("&"):
            value = parameter.partition("=")[2]
            if len(value) >= _MIN_QUERY_VALUE_LENGTH:
                self._add(value, _MASK)

    def _add(self, secret: str, replacement: str) -> None:
        for form in (secret, unquote(secret), quote(secret), quote(secret, safe="")):
            self._replacements[form] = replacement


def _split_chain(url: str, longest_login: bool = False) -> list[_UrlParts]:
    return [_split_url(link, longest_login) for link in _CHAIN_SEPARATOR.split(url)]


def _split_url(url: str, longest_login: bool) -> _UrlParts:
    """Split one URL as the libraries do or, if they could not use it, so that all of its password is in the login.

    :param longest_login: Take ``http://user:a@b/c@host`` to have the password ``a@b/c``, and not the host ``b``.
    """
    scheme = _SCHEME.search(url)
    if scheme is None or scheme[1] in _SCHEMES_WITHOUT_HOST:
        return _UrlParts("", "", url, "")
    rest = url[scheme.end() :]
    authority = _END_OF_AUTHORITY.split(rest)[0]
    login, _, host = authority.rpartition("@")
    if scheme[1] in _S3_SCHEMES:
        # A bucket has no port. Only an access point's ARN has colons.
        is_malformed = ":" in authority and not authority.startswith("arn:")
    else:
        is_malformed = not _HOST_AND_PORT.fullmatch(host)
    if _AZURE_CONTAINER.match(url, scheme.start()):
        login = ""
    elif is_malformed or (longest_login and ":" in login):
        login = _up_to_last_at_sign(rest)
    location, _, query = rest.removeprefix(f"{login}@").partition("?")
    return _UrlParts(url[: scheme.end()], login, location, query)


def _up_to_last_at_sign(text: str) -> str:
    """Return what comes before the last ``@`` that is not in the query."""
    query_start = text.find("?", max(text.find("@"), 0))
    if query_start >= 0:
        text = text[:query_start]
    return text.rpartition("@")[0]


def _urls_in(value: object) -> Iterator[str]:
    if isinstance(value, os.PathLike):
        value = str(value)
    elif isinstance(value, msgspec.Struct):
        value = msgspec.structs.astuple(value)
    elif isinstance(value, Mapping):
        value = list(value.values())

    if isinstance(value, str) and "://" in value:
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _urls_in(item)


def _causes_of(error: BaseException) -> list[BaseException]:
    """Return every error that this one was raised from or during, directly or not."""
    found = [error]
    for current in found:
        for cause in (current.__cause__, current.__context__):
            if cause is not None and all(cause is not seen for seen in found):
                found.append(cause)
    return found[1:]
