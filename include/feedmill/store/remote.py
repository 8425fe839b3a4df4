"""Reaches files by URL through fsspec, for stores and for sources."""

import io
from collections.abc import Callable
from typing import Any, BinaryIO

import fsspec
from fsspec import AbstractFileSystem

from feedmill.errors import SettingsError
from feedmill.store.clouds.choosing import client_of, cloud_of
from feedmill.store.clouds.downloads import MIN_RANGE_BYTES, RangeReader
from feedmill.store.clouds.errors import network_errors
from feedmill.store.credentials import check_login, redacting_errors, without_credentials

__all__ = ["FileSystems", "default_file_system", "network_errors", "open_stream", "read_range", "read_whole"]

#: Gives the file system of a URL, and the path on it.
FileSystems = Callable[[str], tuple[AbstractFileSystem, str]]

_SMALL_READS_BYTES = 64 << 10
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
            cloud = cloud_of(url)
            reason = f"install feedmill[{cloud.extra}]." if cloud and isinstance(error, ImportError) else error
            raise SettingsError(f"Cannot reach {without_credentials(url)}: {reason}") from None


@network_errors()
def read_whole(fs: AbstractFileSystem, path: str) -> bytes:
    """Return a remote file's bytes. From a cloud that is one request, and any number of threads may make one."""
    client = client_of(fs)
    return client.get(path).data if client else fs.cat_file(path)


@network_errors()
def read_range(fs: AbstractFileSystem, path: str, start: int, stop: int) -> bytes:
    """Return a range of a remote file, with no reading ahead. It is shorter if the file ends first."""
    if start >= stop:
        return b""
    client = client_of(fs)
    if client is None:
        return fs.cat_file(path, start=start, end=stop)
    reply = client.get(path, range(start, stop))
    # A server that ignores ranges sends the whole object.
    return reply.data[start:stop] if len(reply.data) == reply.size else reply.data


def open_stream(fs: AbstractFileSystem, path: str, size: int, stop: int | None = None, head: bytes = b"") -> BinaryIO:
    """Open a remote file of about that size. While a large one is read in order, several ranges are fetched ahead.

    :param stop: How far it will be read, if that is known. Reading on is possible, but not prepared for.
    :param head: Its first bytes, if they are at hand, so that they are not fetched again.
    """
    client = client_of(fs)
    if client is None:
        options: dict[str, Any] = {}
        if size > _MIN_BYTES_TO_READ_AHEAD:
            options = {"cache_type": "adaptive", "cache_options": {"max_prefetch_size": _READ_AHEAD_BYTES}}
        return io.BufferedReader(fs.open(path, "rb", block_size=_BLOCK_BYTES, **options), _BLOCK_BYTES)
    if size <= MIN_RANGE_BYTES and not head:
        return io.BufferedReader(io.BytesIO(read_whole(fs, path)))
    return io.BufferedReader(RangeReader(client, path, size, stop, head), _SMALL_READS_BYTES)
