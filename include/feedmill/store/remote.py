"""Reaches files by URL through fsspec, for stores and for sources."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import fsspec
from fsspec import AbstractFileSystem

from feedmill.errors import SettingsError, StorageError
from feedmill.store.credentials import check_login, redacting_errors, without_credentials

#: Gives the file system of a URL, and the path on it.
FileSystems = Callable[[str], tuple[AbstractFileSystem, str]]

_NETWORK_LIBRARIES = ("aiobotocore", "aiohttp", "botocore")
_URL_IN_TEXT = re.compile(r"\w+://\S+")

_BLOCK_BYTES = 1 << 20
_MIN_BYTES_TO_READ_AHEAD = 4 * _BLOCK_BYTES
_READ_AHEAD_BYTES = 32 << 20


def default_file_system(url: str, **options: object) -> tuple[AbstractFileSystem, str]:
    """Return the file system of a URL, with fsspec's own settings and ``options``, and the path on it."""
    check_login(url)
    with redacting_errors(url):
        try:
            return fsspec.url_to_fs(url, **options)
        except (ImportError, ValueError) as error:
            raise SettingsError(f"Cannot reach {without_credentials(url)}: {error}") from None


def open_stream(fs: AbstractFileSystem, path: str, size: int, stop: int | None = None, head: bytes = b"") -> BinaryIO:
    """Open a remote file of about that size. While a large one is read in order, several ranges are fetched ahead."""
    if "s3" in fs.protocol and 0 < size <= _BLOCK_BYTES:
        # Opening it would take a request of its own.
        return io.BufferedReader(io.BytesIO(fs.cat_file(path, max_concurrency=1)))
    options: dict[str, Any] = {}
    if size > _MIN_BYTES_TO_READ_AHEAD:
        options = {"cache_type": "adaptive", "cache_options": {"max_prefetch_size": _READ_AHEAD_BYTES}}
    return io.BufferedReader(fs.open(path, "rb", block_size=_BLOCK_BYTES, **options), _BLOCK_BYTES)


@contextmanager
def network_errors() -> Iterator[None]:
    """Turn the network libraries' errors into StorageError, so that callers need only know of OSError."""
    try:
        yield
    except Exception as error:
        library = type(error).__module__.partition(".")[0]
        if library not in _NETWORK_LIBRARIES:
            raise
        message = _URL_IN_TEXT.sub(lambda url: without_credentials(url[0]), str(error))
        raise StorageError(message) from None
