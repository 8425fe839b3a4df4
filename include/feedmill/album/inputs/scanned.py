"""Keeps a scanned album's records in exchange files, so that each task reads only the parts that it needs.

Three files hold the parts end to end: their records in msgpack, those records' fingerprints, and for each boundary
between parts its offset in the other two. A fourth has the classes.
"""

import json
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import xxhash

from feedmill.album.inputs.listing import REQUESTS_IN_FLIGHT, AlbumLocation
from feedmill.album.inputs.records import ArrayFile, Record, RecordId
from feedmill.compute.arrays import Int64Array, UInt64Array
from feedmill.core.workers import Workers
from feedmill.errors import InputChangedError
from feedmill.runtime.exchange import Exchange
from feedmill.sources.bad_rows import BadRow
from feedmill.sources.files import InputFile
from feedmill.sources.input_records import FoundFile
from feedmill.sources.lookup import url_of
from feedmill.sources.other_hosts import is_same_file
from feedmill.sources.stat_cache import StatCache

FINGERPRINT_BYTES = 8

_READ_BYTES = 4 << 20

_RECORDS = "records"
_FINGERPRINTS = "fingerprints"
_BOUNDARIES = "boundaries"
_CLASSES = "classes"
_BOUNDARY = np.dtype([("records", np.int64), ("fingerprints", np.int64)])


class _PackedRecord(msgspec.Struct, array_like=True):
    """A record as it is stored."""

    id: RecordId
    file: FoundFile
    picture: FoundFile | None
    values: dict[str, Any]
    array_files: dict[str, tuple[FoundFile, str]]
    error: BadRow | None
    fingerprint: int


def _decode_packed(data: bytes) -> list[_PackedRecord]:
    packed = msgspec.msgpack.decode(data, type=list[_PackedRecord] | str)
    return msgspec.convert(json.loads(packed), list[_PackedRecord]) if isinstance(packed, str) else packed


class _RecordCodec:
    """Turns the records of one album into bytes and back."""

    def __init__(self, location: AlbumLocation) -> None:
        self._fs = location.fs
        # Remote paths are stored relative to the album's own, which may hold a credential.
        self._base_path = "" if location.is_local else location.folders[0]

    def encode(self, records: list[Record]) -> bytes:
        """Return records as a msgpack list or, if msgpack cannot hold them, as a msgpack string of JSON.

        It has no integers of over 64 bits, and no lone surrogates, which file names that are not UTF-8 have too.
        """
        packed = [self._pack(record) for record in records]
        try:
            return msgspec.msgpack.encode(packed)
        except (OverflowError, UnicodeEncodeError):
            return msgspec.msgpack.encode(json.dumps(msgspec.to_builtins(packed)))

    def decode(self, data: bytes) -> list[Record]:
        return [self._unpack(packed) for packed in _decode_packed(data)]

    def files_in(self, data: bytes, without_own: bool) -> dict[str, FoundFile]:
        """Return the files of some encoded records by path, at a fraction of the cost of ``decode``.

        :param without_own: Whether to leave out those that describe a record, or are a plain picture.
        """
        files = []
        for packed in _decode_packed(data):
            if not without_own:
                files.append(packed.file)
            if packed.picture and packed.picture != packed.file:
                files.append(packed.picture)
            for array_file, _ in packed.array_files.values():
                files.append(array_file)
        return {file.path(self._base_path): file for file in files}

    def _pack(self, record: Record) -> _PackedRecord:
        array_files = {}
        for column, (array_file, dtype) in record.array_files.items():
            array_files[column] = self._pack_file(array_file), dtype
        file = self._pack_file(record.file)
        picture = self._pack_file(record.picture) if record.picture else None
        return _PackedRecord(record.id, file, picture, record.values, array_files, record.error, record.fingerprint)

    def _unpack(self, packed: _PackedRecord) -> Record:
        array_files = {}
        for column, (array_file, dtype) in packed.array_files.items():
            array_files[column] = ArrayFile(self._unpack_file(array_file), dtype)
        file = self._unpack_file(packed.file)
        picture = self._unpack_file(packed.picture) if packed.picture else None
        return Record(packed.id, file, picture, packed.values, array_files, packed.error, packed.fingerprint)

    def _pack_file(self, file: InputFile) -> FoundFile:
        if not self._base_path:  # Comparing paths would be a tenth of the scan.
            return FoundFile(0, file.path, file.size, file.identity)
        return FoundFile.of(file, self._base_path)

    def _unpack_file(self, file: FoundFile) -> InputFile:
        return InputFile(self._fs, file.path(self._base_path), file.size, file.identity)


class ScanWriter:
    """Writes the exchange files that ``ScannedAlbum`` reads. Use it in a ``with`` block."""

    def __init__(self, exchange: Exchange, location: AlbumLocation) -> None:
        self._exchange = exchange
        self._codec = _RecordCodec(location)

    def __enter__(self) -> Self:
        with ExitStack() as open_files:
            self._records = open_files.enter_context(self._exchange.create(_RECORDS))
            self._fingerprints = open_files.enter_context(self._exchange.create(_FINGERPRINTS))
            self._boundaries = open_files.enter_context(self._exchange.create(_BOUNDARIES))
            self._write_boundary()
            self._open_files = open_files.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._open_files.__exit__(*error)

    def write_part(self, records: list[Record]) -> bytes:
        """Append a part, and return its records' fingerprints."""
        fingerprints = array("Q", [record.fingerprint for record in records]).tobytes()
        self._records.write(self._codec.encode(records))
        self._fingerprints.write(fingerprints)
        self._write_boundary()
        return fingerprints

    def write_classes(self, records_by_label: Mapping[str, int]) -> None:
        """Keep a hash of each label, and how many records have it."""
        hashes = [xxhash.xxh3_64_intdigest(label.encode(errors="surrogatepass")) for label in records_by_label]
        with self._exchange.create(_CLASSES) as file:
            file.write(array("Q", [*hashes, *records_by_label.values()]))

    def _write_boundary(self) -> None:
        offsets = self._records.tell(), self._fingerprints.tell()
        self._boundaries.write(np.array(offsets, _BOUNDARY).tobytes())


class ScannedPart(NamedTuple):
    """The records whose rows go into one file of the artifact."""

    #: Those of its records, end to end.
    fingerprints: bytes
    #: Where its records lie in their exchange file.
    start: int
    stop: int

    @property
    def record_count(self) -> int:
        return len(self.fingerprints) // FINGERPRINT_BYTES


class ScannedAlbum:
    """Reads an album's records as the scan found them. It is safe on threads."""

    def __init__(self, exchange: Exchange, location: AlbumLocation) -> None:
        self.location = location
        # The scan may then have run on another host, where files have other inodes.
        self._is_sharded = exchange.is_sharded
        self._codec = _RecordCodec(location)
        self._records = exchange.file(_RECORDS)
        self._fingerprints = exchange.file(_FINGERPRINTS)
        self._boundaries = exchange.file(_BOUNDARIES)
        self._classes = exchange.file(_CLASSES)
        self.part_count = self._boundaries.size // _BOUNDARY.itemsize - 1

    def parts(self, numbers: range | None = None) -> list[ScannedPart]:
        """Return some consecutive parts, or all of them."""
        if numbers is None:
            numbers = range(self.part_count)
        data = self._boundaries.read(numbers.start * _BOUNDARY.itemsize, (numbers.stop + 1) * _BOUNDARY.itemsize)
        boundaries = np.frombuffer(data, _BOUNDARY)

        first, last = boundaries["fingerprints"][[0, -1]].tolist()
        fingerprints = self._fingerprints.read(first, last)
        fingerprint_spans = pairwise((boundaries["fingerprints"] - first).tolist())
        record_spans = pairwise(boundaries["records"].tolist())
        return [
            ScannedPart(fingerprints[start:stop], *record_span)
            for (start, stop), record_span in zip(fingerprint_spans, record_spans, strict=True)
        ]

    def classes(self) -> tuple[UInt64Array, Int64Array]:
        """Return a hash of each label, and how many records have it."""
        hashes, counts = np.frombuffer(self._classes.read(), np.uint64).reshape(2, -1)
        return hashes, counts.view(np.int64)

    def records_of(self, part: ScannedPart) -> list[Record]:
        return self._codec.decode(self._records.read(part.start, part.stop))

    def records_by_part(self, parts: Iterable[ScannedPart]) -> Iterator[list[Record]]:
        """Yield the records of each of some parts, which come in order."""
        return map(self._codec.decode, self._encoded(parts))

    def __iter__(self) -> Iterator[Record]:
        for records in self.records_by_part(self.parts()):
            yield from records

    def _encoded(self, parts: Iterable[ScannedPart]) -> Iterator[bytes]:
        """Yield each part's bytes. Those of neighbours come with one request."""
        remaining = deque(parts)
        while remaining:
            together = [remaining.popleft()]
            start = together[0].start
            while remaining and remaining[0].stop - start <= _READ_BYTES:
                together.append(remaining.popleft())
            data = self._records.read(start, together[-1].stop)
            for part in together:
                yield data[part.start - start : part.stop - start]

    def check_unchanged(self, workers: Workers) -> None:
        """Raise InputChangedError if a file of any record is not as the scan found it."""
        fs = self.location.fs
        fs.invalidate_cache()
        stat_cache = StatCache()
        # The runner lists the source again, and a server's listing shows any change to the records' own files.
        is_listed_again = not self.location.is_local

        def check_part(numbered: tuple[int, bytes]) -> None:
            number, data = numbered
            workers.raise_if_cancelled()
            files = self._codec.files_in(data, without_own=is_listed_again)
            # Until their folder is listed, each of the first files takes a request.
            first = list(islice(files, REQUESTS_IN_FLIGHT * 2)) if number == 0 else []
            now = dict(zip(first, self.location.map(workers, partial(stat_cache.find, fs), first), strict=True))
            for path, found in files.items():
                file = now[path] if path in now else stat_cache.find(fs, path)
                if file and file.size == found.size and file.identity == found.identity:
                    continue
                if not (self._is_sharded and is_same_file(InputFile(fs, path, found.size, found.identity), file)):
                    url = url_of(fs, path)
                    raise InputChangedError(f"{url} changed while it was being read. Nothing was published.")

        for _ in self.location.map(workers, check_part, enumerate(self._encoded(self.parts()))):
            pass
