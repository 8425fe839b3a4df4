"""Uploads files from memory while they are being written."""

import io
import mmap
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import xxhash

from feedmill.core.thread_pool import ThreadPool
from feedmill.errors import Cancelled
from feedmill.store.clouds.client import CloudClient
from feedmill.store.clouds.errors import network_errors

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_PART_BYTES = 8 << 20
#: S3 takes 10,000 parts, and a file's size is not known ahead. Doubling the parts this often reaches its 5 TB.
_PARTS_OF_ONE_SIZE = 1000
_BYTES_IN_FLIGHT = 48 << 20
#: What a request counts for at least, so that tiny files do not pile up.
_MIN_REQUEST_BYTES = 1 << 20
_THREADS = 16


class Uploader:
    """The uploads of one draft. A writer waits while 48 MiB are on their way, and hears of any upload's failure.

    :param root: The path that the files' names start from.
    """

    def __init__(self, client: CloudClient, root: str) -> None:
        self.client = client
        self._root = root
        self._pool = ThreadPool(_THREADS, "feedmill-upload")
        self._changed = threading.Condition()
        #: The bytes that each unfinished request counts for.
        self._in_flight: dict[Future[Any], int] = {}
        self._failure: BaseException | None = None
        self._spare_buffers: list[mmap.mmap] = []
        #: The id of each upload in parts that was begun and not finished, by path.
        self.unfinished: dict[str, str] = {}

    def create(self, name: str) -> "Upload":
        """Open a new file. It is on the server once it is closed and ``wait`` has returned."""
        return Upload(self, f"{self._root}/{name}")

    def wait(self) -> None:
        """Wait until all that was written is on the server, or raise what went wrong."""
        with self._changed:
            self._changed.wait_for(lambda: self._failure or not self._in_flight)
            self._raise_if_failed()
        self._spare_buffers.clear()

    def stop(self) -> None:
        """Start no more requests, and make every writer raise Cancelled."""
        with self._changed:
            self._failure = self._failure or Cancelled()
            self._changed.notify_all()
        self._spare_buffers.clear()

    def discard_unfinished(self) -> None:
        """After ``stop``, wait for the requests that are under way, and discard the parts of unfinished files."""
        wait(self._in_flight.copy())
        while self.unfinished:
            with suppress(OSError), network_errors():
                self.client.abort_upload(*self.unfinished.popitem())

    # The methods below are for an Upload.

    def submit(self, size: int, request: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Start a request that holds that many bytes, once there is room. It may wait for earlier requests."""
        size = max(size, _MIN_REQUEST_BYTES)

        def has_room() -> bool:
            return len(self._in_flight) < 2 or sum(self._in_flight.values()) + size <= _BYTES_IN_FLIGHT

        with self._changed:
            self._changed.wait_for(lambda: self._failure or has_room())
            self._raise_if_failed()
            future = self._pool.submit(self._request, request, arguments)
            self._in_flight[future] = size
        future.add_done_callback(self._note_done)
        return future

    def take_buffer(self, size: int) -> mmap.mmap:
        """Return a buffer for a part. A new one takes memory only as it is filled."""
        with suppress(IndexError):
            buffer = self._spare_buffers.pop()
            if len(buffer) == size:
                return buffer
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)

    def give_back(self, buffer: mmap.mmap) -> None:
        """Keep a buffer for another part, as fresh memory costs more than sending it does."""
        if (len(self._spare_buffers) + 1) * len(buffer) <= _BYTES_IN_FLIGHT:
            self._spare_buffers.append(buffer)

    def _request(self, request: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        self._raise_if_failed()
        with network_errors():
            return request(*arguments)

    def _note_done(self, future: Future[Any]) -> None:
        with self._changed:
            del self._in_flight[future]
            self._failure = self._failure or future.exception()
            self._changed.notify_all()

    def _raise_if_failed(self) -> None:
        if self._failure is not None:
            raise self._failure


class Upload(io.BufferedIOBase):
    """Writes one object from start to end, and checksums it. A file of one part is a single request."""

    def __init__(self, uploader: Uploader, path: str) -> None:
        self._uploader = uploader
        self._client = uploader.client
        self._path = path
        self._checksum = xxhash.xxh3_64()
        self._buffer: mmap.mmap | None = uploader.take_buffer(_PART_BYTES)
        self._filled = 0
        self._bytes_sent = 0
        self._upload_id: Future[str] | None = None
        self._receipts: list[Future[str]] = []
        #: The file's size and checksum, once it is closed.
        self.size = 0
        self.xxh3: str | None = None

    def __exit__(self, error_type: type[BaseException] | None, *error: object) -> None:
        if error_type is not None and not issubclass(error_type, Exception):
            self._uploader.stop()  # A job that is being stopped must not wait for room.
        self.close()

    def __del__(self) -> None:
        pass  # A file that nobody closed is unfinished, and must not be sent as if it were whole.

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._bytes_sent + self._filled

    def write(self, data: "ReadableBuffer", /) -> int:
        if self._buffer is None:
            raise ValueError("write to closed file")
        view = memoryview(data)
        rest = view.cast("B") if view.nbytes else memoryview(b"")
        while rest:
            # A full buffer waits for more bytes, so that the last part is never empty.
            if self._filled == len(self._buffer):
                self._send_part(self._buffer)
                doublings = len(self._receipts) // _PARTS_OF_ONE_SIZE
                self._buffer = self._uploader.take_buffer(_PART_BYTES * 2**doublings)
            piece = rest[: len(self._buffer) - self._filled]
            self._buffer[self._filled : self._filled + len(piece)] = piece
            self._filled += len(piece)
            rest = rest[len(piece) :]
        return view.nbytes

    def close(self) -> None:
        buffer = self._buffer
        if buffer is None:
            return
        self._buffer = None
        super().close()
        self.size = self.tell()
        with suppress(Cancelled):  # Whatever stopped the job is being raised already.
            if self._receipts:
                self._send_part(buffer)
                self._uploader.submit(0, self._finish)
            else:
                self._uploader.submit(self._filled, self._put_whole, buffer, self._checksummed(buffer))
            self.xxh3 = self._checksum.hexdigest()

    def _checksummed(self, buffer: mmap.mmap) -> memoryview:
        data = memoryview(buffer)[: self._filled]
        self._checksum.update(data)
        return data

    def _send_part(self, buffer: mmap.mmap) -> None:
        if self._upload_id is None:
            self._upload_id = self._uploader.submit(0, self._begin)
        number = len(self._receipts) + 1
        data = self._checksummed(buffer)
        self._receipts.append(self._uploader.submit(len(data), self._put_part, buffer, number, data))
        self._bytes_sent += self._filled
        self._filled = 0

    # The methods below run on the uploader's threads.

    def _put_whole(self, buffer: mmap.mmap, data: memoryview) -> None:
        self._client.put(self._path, data)
        self._uploader.give_back(buffer)

    def _begin(self) -> str:
        upload_id = self._client.begin_upload(self._path)
        self._uploader.unfinished[self._path] = upload_id
        return upload_id

    def _put_part(self, buffer: mmap.mmap, number: int, data: memoryview) -> str:
        assert self._upload_id is not None
        receipt = self._client.put_part(self._path, self._upload_id.result(), number, data)
        self._uploader.give_back(buffer)
        return receipt

    def _finish(self) -> None:
        assert self._upload_id is not None
        receipts = [receipt.result() for receipt in self._receipts]
        self._client.finish_upload(self._path, self._upload_id.result(), receipts)
        del self._uploader.unfinished[self._path]
