"""Reading a file that is not on a local disk. Nothing is asked of the server before it is needed, and nothing twice."""

import io
from collections.abc import Iterator
from typing import Any, BinaryIO, Literal

from fsspec import AbstractFileSystem

from feedmill.errors import FeedmillError, StorageError
from feedmill.sources import http
from feedmill.sources.fetch_cache import FetchCache, KeptRange, ScratchFile
from feedmill.sources.lookup import is_object_store, storage_errors, url_of
from feedmill.sources.thread_safety import open_exclusively
from feedmill.store.remote import open_stream, read_range, read_whole

#: A file of up to this size is fetched whole, in one request.
WHOLE_FILE_BYTES = 1 << 20

#: - ``"stream"``: in order, with the server sending ahead.
#: - ``"ranges"``: just the bytes that each read asks for.
#: - ``"peek"``: the same, and they are kept for the reading that follows.
Access = Literal["stream", "ranges", "peek"]

_CHUNK_BYTES = 1 << 20


class RemoteStream(io.RawIOBase):
    """A file's stored bytes. Any failure to get them is a StorageError or a MissingError.

    :param size: 0 if it is not known.
    :param stop: Where the reading will probably end. Nothing beyond is fetched ahead.
    """

    def __init__(
        self, fs: AbstractFileSystem, path: str, size: int, cache: FetchCache, access: Access, stop: int | None = None
    ) -> None:
        self._fs = fs
        self._path = path
        self._key = (fs, path)
        self._size = size
        self._cache = cache
        self._access = access
        self._stop = stop
        self._position = 0
        self._whole: KeptRange | None = None
        self._stream: BinaryIO | http.Body | None = None
        self._stream_position = 0
        #: The last failure, for those whose decoder does not pass it on.
        self.error: FeedmillError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            if not self._size:
                self._read_some(0)  # A file of unknown size is fetched whole.
            offset += self._whole.stop if self._whole else self._size
        elif whence == io.SEEK_CUR:
            offset += self._position
        if offset < 0:
            raise OSError("A position before the start of the file was asked for.")
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        data = self._read_some(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def read(self, size: int = -1) -> bytes:
        """Return that many bytes, or fewer only at the end."""
        if size < 0:
            return self.readall()
        chunks = []
        while size and (chunk := self._read_some(size)):
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._read_some(max(self._size, _CHUNK_BYTES)), b""))

    def close(self) -> None:
        self._close_stream()
        super().close()

    def _read_some(self, size: int) -> bytes:
        self._cache.raise_if_cancelled()
        try:
            data = self._read_kept(size)
            if data is None:
                with storage_errors(self._fs, self._path):
                    data = self._fetch(size)
        except FeedmillError as error:
            self.error = error
            raise
        self._position += len(data)
        return data

    def _read_kept(self, size: int) -> bytes | None:
        for kept in [self._whole] if self._whole else self._cache.ranges(self._key):
            if kept.is_whole:
                self._whole = kept
            if kept.is_whole or kept.start <= self._position < kept.stop:
                return kept.read(self._position, size)
        return None

    def _fetch(self, size: int) -> bytes:
        if self._size <= WHOLE_FILE_BYTES and is_object_store(self._fs):
            return self._take_whole(io.BytesIO(read_whole(self._fs, self._path)), size)
        if self._size <= WHOLE_FILE_BYTES:
            with self._open(None) as stream:
                return self._take_whole(stream, size)
        size = min(size, self._size - self._position)
        if size <= 0:
            return b""
        if self._access != "stream":
            size = self._up_to_kept(size)
        data = self._fetch_part(size)
        if self._whole is not None:
            return data
        if not data:
            raise StorageError(f"{url_of(self._fs, self._path)} ended at byte {self._position} of {self._size}.")
        if self._access == "peek":
            kept = KeptRange(self._position, self._position + len(data), False, data)
            self._cache.keep(self._key, kept)
        return data

    def _up_to_kept(self, size: int) -> int:
        """Shorten a read so that it ends where a range starts that is at hand."""
        distances = [kept.start - self._position for kept in self._cache.ranges(self._key)]
        return min([size, *(distance for distance in distances if distance > 0)])

    def _fetch_part(self, size: int) -> bytes:
        stop = None if self._access == "stream" else self._position + size
        if stop is not None and is_object_store(self._fs):
            return read_range(self._fs, self._path, self._position, stop)
        if self._stream is None or self._stream_position != self._position:
            self._move_stream(stop)
        assert self._stream is not None
        if isinstance(self._stream, http.Body) and not self._stream.is_range:
            return self._take_whole(self._stream, size)
        data = self._stream.read(size)
        self._stream_position = self._position + len(data)
        if isinstance(self._stream, http.Body) and stop is not None:
            self._close_stream()
        return data

    def _move_stream(self, stop: int | None) -> None:
        if isinstance(self._stream, http.Body):
            self._close_stream()
        if self._stream is None:
            self._stream = self._open(self._position, stop)
        if not isinstance(self._stream, http.Body):
            self._stream.seek(self._position)

    def _open(self, start: int | None, stop: int | None = None) -> BinaryIO | http.Body:
        """Open the file. Only a web server is told which part is wanted."""
        if http.is_http(self._fs):
            return http.Body(self._fs, self._path, start, stop)
        if is_object_store(self._fs):
            return open_stream(self._fs, self._path, self._size, self._stop)
        return open_exclusively(self._fs, self._path)

    def _take_whole(self, stream: BinaryIO | http.Body, size: int) -> bytes:
        """Read all of a small file, or of one that its server sends only whole, and return the wanted bytes."""
        data = stream.read(WHOLE_FILE_BYTES + 1)
        if len(data) <= WHOLE_FILE_BYTES:
            self._whole = KeptRange(0, len(data), True, data)
        else:
            scratch = ScratchFile(self._chunks(data, stream))
            self._whole = KeptRange(0, scratch.size, True, scratch)
        if self._access == "peek":
            self._cache.keep(self._key, self._whole)
        return self._whole.read(self._position, size)

    def _chunks(self, first: bytes, stream: BinaryIO | http.Body) -> Iterator[bytes]:
        yield first
        while chunk := stream.read(_CHUNK_BYTES):
            self._cache.raise_if_cancelled()
            yield chunk

    def _close_stream(self) -> None:
        if self._stream is not None:
            self._stream.close()
            self._stream = None
