"""Keeps a scanned album's records in exchange files, so that each task reads only the parts that it needs.

Three files hold the parts end to end: their records in msgpack, those records' fingerprints, and for each boundary
between parts its offset in the other two. A fourth has the classes.
"""

from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash
from fsspec.implementations.local import LocalFileSystem

from feedmill.album.inputs.album_files import SourceKind, locate_album
from feedmill.album.inputs.prefetch import REQUESTS_IN_FLIGHT
from feedmill.album.inputs.record_codec import RecordCodec
from feedmill.album.inputs.records import Record
from feedmill.album.settings import AlbumSettings
from feedmill.compute.arrays import Int64Array, UInt64Array
from feedmill.core.workers import Workers
from feedmill.errors import InputChangedError
from feedmill.runtime.context import Context
from feedmill.runtime.exchange import Exchange
from feedmill.sources.files import InputFile
from feedmill.sources.other_hosts import is_same_file
from feedmill.sources.stat_cache import StatCache

FINGERPRINT_BYTES = 8

_READ_BYTES = 4 << 20

_RECORDS = "records"
_FINGERPRINTS = "fingerprints"
_BOUNDARIES = "boundaries"
_CLASSES = "classes"
_BOUNDARY = np.dtype([("records", np.int64), ("fingerprints", np.int64)])


class ScanWriter:
    """Writes the exchange files that ``ScannedAlbum`` reads. Use it in a ``with`` block."""

    def __init__(self, exchange: Exchange, codec: RecordCodec) -> None:
        self._exchange = exchange
        self._codec = codec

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

    def __init__(self, settings: AlbumSettings, context: Context, kind: SourceKind, has_text_ids: bool) -> None:
        exchange = context.exchange
        self.location = locate_album(settings, context.inputs, kind)
        # The runner lists such a source again, and a server's listing shows any change to the records' own files.
        self._is_listed_again = context.inputs.get("source") is None and not isinstance(
            self.location.fs, LocalFileSystem
        )
        # The scan may then have run on another host, where files have other inodes.
        self._is_sharded = exchange.is_sharded
        self._codec = RecordCodec(self.location, context, has_text_ids)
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
        for fs in self.location.file_systems:
            fs.invalidate_cache()
        stat_cache = StatCache()

        def check_file(found: InputFile) -> None:
            file = stat_cache.find(found.fs, found.path)
            if file and file.size == found.size and file.identity == found.identity:
                return
            if not (self._is_sharded and is_same_file(found, file)):
                raise InputChangedError(f"{found.url} changed while it was being read. Nothing was published.")

        def check_part(numbered: tuple[int, bytes]) -> None:
            number, data = numbered
            workers.raise_if_cancelled()
            files = self._codec.files_in(data, without_own=self._is_listed_again)
            # Until their folder is listed, each of the first files takes a request.
            first = list(islice(files, REQUESTS_IN_FLIGHT * 2)) if number == 0 else []
            for _ in chain(self.location.map(workers, check_file, first), map(check_file, files)):
                pass

        for _ in self.location.map(workers, check_part, enumerate(self._encoded(self.parts()))):
            pass
