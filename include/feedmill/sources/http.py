"""Requests to a web server, on the session of fsspec's file system.

Its own methods report any failure as a missing file, and need a server that honours ``Range``.
"""

from typing import Any, Self

from fsspec import AbstractFileSystem
from fsspec.asyn import sync

from feedmill.errors import StorageError
from feedmill.store.credentials import without_credentials

_PARTIAL_CONTENT = 206
_NOT_THERE = (404, 410)
# A link that is signed for GET refuses HEAD, and so do some servers.
_HEAD_REFUSED = (400, 401, 403, 404, 405, 501)
_SECONDS_OF_SILENCE = 60


def is_http(fs: AbstractFileSystem) -> bool:
    return "http" in type(fs).protocol


def info(fs: AbstractFileSystem, url: str) -> dict[str, Any]:
    """Describe the file at a URL. Its size is None if the server gives none."""
    response = sync(fs.loop, _request, fs, "HEAD", url, {})
    if response.status in _HEAD_REFUSED:
        response = sync(fs.loop, _request, fs, "GET", url, {"Range": "bytes=0-0"})
        fs.loop.call_soon_threadsafe(response.close)
    _raise_for_status(response, url)
    size = response.headers.get("Content-Length", "")
    if response.status == _PARTIAL_CONTENT:
        size = response.headers.get("Content-Range", "").rpartition("/")[2]
    is_encoded = response.headers.get("Content-Encoding", "identity") != "identity"
    return {
        "type": "file",
        "size": int(size) if size.isdecimal() and not is_encoded else None,
        "ETag": response.headers.get("ETag"),
        "LastModified": response.headers.get("Last-Modified"),
    }


class Body:
    """The answer to a GET, to be read in order.

    :param start: With None the whole file is asked for, and else its bytes from there up to ``stop`` or its end.
    """

    def __init__(self, fs: AbstractFileSystem, url: str, start: int | None = None, stop: int | None = None) -> None:
        self._loop = fs.loop
        last = "" if stop is None else stop - 1
        headers = {} if start is None else {"Range": f"bytes={start}-{last}"}
        self._response = sync(self._loop, _request, fs, "GET", url, headers)
        if not self._response.ok:
            self.close()
        _raise_for_status(self._response, url)
        #: Whether it is the range that was asked for. A server may send the whole file instead.
        self.is_range = self._response.status == _PARTIAL_CONTENT

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def read(self, size: int) -> bytes:
        """Return that many bytes, or fewer at the end. A connection that breaks off raises an error."""
        return sync(self._loop, self._read, size)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._response.release)

    async def _read(self, size: int) -> bytes:
        chunks = []
        while size and (chunk := await self._response.content.read(size)):
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)


async def _request(fs: AbstractFileSystem, method: str, url: str, headers: dict[str, str]) -> Any:
    import aiohttp

    # aiohttp's default limits the whole transfer, which a large file outlasts.
    timeout = aiohttp.ClientTimeout(sock_connect=_SECONDS_OF_SILENCE, sock_read=_SECONDS_OF_SILENCE)
    options = {"timeout": timeout, **fs.kwargs}
    options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **headers}
    session = await fs.set_session()
    return await session.request(method, fs.encode_url(url), **options)


def _raise_for_status(response: Any, url: str) -> None:
    if response.status in _NOT_THERE:
        raise FileNotFoundError(url)
    if not response.ok:
        raise StorageError(f"Cannot read {without_credentials(url)}: HTTP {response.status} {response.reason}.")
