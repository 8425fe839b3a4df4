"""The format of a file between stages: blocks, each followed by its checksum.

Any range can then be read and checked by itself, as a shard of the shuffle needs. A block's checksum is seeded with
its file and its number, so a block in the wrong place is noticed too.
"""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, cast

import msgspec
import xxhash

from feedmill.compute.direct_io import bypass_cache, read_pages
from feedmill.errors import DamagedError
from feedmill.store.storage import Storage

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_BLOCK_BYTES = 1 << 16
_CHECKSUM_BYTES = 8
_STORED_BLOCK_BYTES = _BLOCK_BYTES + _CHECKSUM_BYTES
# Only large files have reads of this size. They were written past the page cache, and are read once.
_MIN_DIRECT_READ_BYTES = 256 << 10


class ExchangeRecord(msgspec.Struct, frozen=True):
    """Where an exchange file lies."""

    #: Its key in the store's storage.
    key: str
    #: Of its content, without the checksums.
    size: int

    @property
    def stored_size(self) -> int:
        return self.size + _CHECKSUM_BYTES * _blocks_in(self.size)


def _blocks_in(size: int) -> int:
    return (size + _BLOCK_BYTES - 1) // _BLOCK_BYTES


def _checksum(key: str, block_number: int, block: "ReadableBuffer") -> bytes:
    seed = xxhash.xxh3_64_intdigest(key.encode(), block_number)
    return xxhash.xxh3_64_digest(block, seed)


class ExchangeWriter(io.BufferedIOBase):
    """Writes an exchange file from start to end.

    :param on_close: Gets the finished file's record.
    """

    def __init__(self, file: BinaryIO, key: str, on_close: Callable[[ExchangeRecord], None]) -> None:
        self._file = file
        self._key = key
        self._on_close = on_close
        self._pending = bytearray()
        self._blocks_written = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._blocks_written * _BLOCK_BYTES + len(self._pending)

    def write(self, data: "ReadableBuffer", /) -> int:
        view = memoryview(data)
        size = view.nbytes
        rest = view.cast("B") if size else memoryview(b"")
        while rest:
            room = _BLOCK_BYTES - len(self._pending)
            if room == _BLOCK_BYTES and len(rest) >= room:
                self._write_block(rest[:room])
            else:
                self._pending += rest[:room]
                if len(self._pending) == _BLOCK_BYTES:
                    self._write_pending()
            rest = rest[room:]
        return size

    def close(self) -> None:
        if self.closed:
            return
        record = ExchangeRecord(self._key, self.tell())
        super().close()
        with self._file:
            if self._pending:
                self._write_pending()
        self._on_close(record)

    def _write_pending(self) -> None:
        self._write_block(memoryview(self._pending))
        self._pending = bytearray()

    def _write_block(self, block: memoryview) -> None:
        self._file.write(block)
        self._file.write(_checksum(self._key, self._blocks_written, block))
        self._blocks_written += 1


class ExchangeFile:
    """A finished exchange file. Every read is checked, and it is safe on threads.

    :param local_path: Where it lies, if this process wrote it.
    """

    def __init__(self, record: ExchangeRecord, storage: Storage, local_path: os.PathLike[str] | None = None) -> None:
        self.record = record
        self.size = record.size
        self._storage = storage
        self._local_path = local_path

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        """Return a range of the content, by default all of it. That takes one request."""
        return self._read_checked(self._read_stored, start, self.size if stop is None else stop)

    def open(self) -> BinaryIO:
        """Open the content as a buffered, seekable stream."""
        stored = self._open_stored()
        read_range = partial(self._read_checked, partial(_read_stream, stored))
        return cast(BinaryIO, io.BufferedReader(_ContentReader(stored, self.size, read_range), _BLOCK_BYTES))

    def _open_stored(self) -> BinaryIO:
        with self._reporting_loss():
            if self._local_path:
                return open(self._local_path, "rb")
            return self._storage.open(self.record.key, self.record.stored_size)

    def _read_stored(self, start: int, stop: int) -> memoryview:
        """Return a range of the stored bytes, or less if the file is too short."""
        if not self._local_path and not self._storage.is_local:
            with self._reporting_loss():
                return memoryview(self._storage.read_range(self.record.key, start, stop))
        with self._open_stored() as stored:
            descriptor = stored.fileno()
            if stop - start < _MIN_DIRECT_READ_BYTES or os.fstat(descriptor).st_size < stop:
                return _read_stream(stored, start, stop)
            bypass_cache(descriptor)
            return read_pages(descriptor, start, stop).data

    def _read_checked(self, read_stored: Callable[[int, int], memoryview], start: int, stop: int) -> bytes:
        """Read and check the blocks that hold a range of the content, and return that range."""
        stop = min(stop, self.size)
        if start >= stop:
            return b""
        numbers = range(start // _BLOCK_BYTES, _blocks_in(stop))
        stored_stop = min(numbers.stop * _STORED_BLOCK_BYTES, self.record.stored_size)
        data = read_stored(numbers.start * _STORED_BLOCK_BYTES, stored_stop)
        pieces = []
        for number in numbers:
            block_start = number * _BLOCK_BYTES
            block_size = min(_BLOCK_BYTES, self.size - block_start)
            block = data[:block_size]
            checksum = data[block_size : block_size + _CHECKSUM_BYTES]
            if checksum != _checksum(self.record.key, number, block):
                raise self._damage("has changed")
            pieces.append(block[max(start - block_start, 0) : stop - block_start])
            data = data[_STORED_BLOCK_BYTES:]
        return b"".join(pieces)

    @contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise self._damage("is missing") from None

    def _damage(self, what: str) -> DamagedError:
        url = self._storage.url_of(self.record.key)
        return DamagedError(f"{url}, which an earlier stage wrote, {what}. In a task group, clear the whole group.")


def _read_stream(stream: BinaryIO, start: int, stop: int) -> memoryview:
    stream.seek(start)
    return memoryview(stream.read(stop - start))


class _ContentReader(io.RawIOBase):
    """An exchange file's content as a stream."""

    def __init__(self, stored: BinaryIO, size: int, read_range: Callable[[int, int], bytes]) -> None:
        self._stored = stored
        self._size = size
        self._read_range = read_range
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        target = memoryview(buffer).cast("B")
        data = self._read_range(self._position, self._position + len(target))
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._stored.close()
        super().close()
