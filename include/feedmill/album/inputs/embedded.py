"""Reads the pictures that lie inside another file: in a table's cells, or in a tar."""

import io
import mmap
import threading
from collections import deque
from collections.abc import Generator
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
from PIL import Image

from feedmill.album.inputs.records import BadRecord, Embedded
from feedmill.core.memory import MemoryBudget
from feedmill.sources.files import InputFile
from feedmill.sources.formats import PARQUET
from feedmill.sources.tables import TableBytes, decompress_whole

_CHUNK_BYTES = 2 << 20
# The threads read neighbouring batches at once. This is about the most that one's batches in flight hold.
_KEPT_BYTES_PER_THREAD = 32 << 20
_OPEN_FILES = 4


class _Chunk(NamedTuple):
    """Some consecutive cells of a table."""

    #: The file's path, and the row group.
    section: tuple[str, int]
    rows: range
    cells: pa.Array
    size: int


class _Cursor(NamedTuple):
    chunks: Generator[_Chunk, None, None]
    next_row: int


class EmbeddedPictures:
    """Reads embedded pictures, on any thread.

    A table can only be decoded in order, and threads ask for its rows nearly in order. So the last chunks are kept.
    """

    def __init__(self, memory: MemoryBudget) -> None:
        self._max_kept_bytes = min(memory.spill_buffers // 2, _KEPT_BYTES_PER_THREAD * memory.threads)
        self._kept: deque[_Chunk] = deque()
        self._cursors: dict[tuple[str, int], _Cursor] = {}
        self._table = lru_cache(_OPEN_FILES)(TableBytes)
        self._decompressed = lru_cache(_OPEN_FILES)(decompress_whole)
        self._lock = threading.Lock()

    def read(self, file: InputFile, place: Embedded) -> bytes:
        """Return a picture's file, or raise BadRecord."""
        if place.column is None:
            return self._read_member(file, place)
        chunk = self._kept_chunk(file, place)
        if chunk is None:
            with self._lock:
                chunk = self._kept_chunk(file, place) or self._decode_up_to(file, place)
        return _as_file(chunk.cells.slice(place.position - chunk.rows.start, 1))

    def _read_member(self, tar: InputFile, place: Embedded) -> bytes:
        if not place.is_compressed:
            return tar.read_range(place.position, place.position + place.size)
        with self._lock:
            content: bytes | mmap.mmap = self._decompressed(tar)
        return content[place.position : place.position + place.size]

    def _kept_chunk(self, file: InputFile, place: Embedded) -> _Chunk | None:
        section = file.path, place.row_group
        for chunk in reversed(self._kept.copy()):
            if place.position in chunk.rows and chunk.section == section:
                return chunk
        return None

    def _decode_up_to(self, file: InputFile, place: Embedded) -> _Chunk:
        """Go on where the row group was left, or start it again if the row lies before that."""
        section = file.path, place.row_group
        cursor = self._cursors.pop(section, None)
        chunks = cursor.chunks if cursor and cursor.next_row <= place.position else self._chunks(file, place)
        for chunk in chunks:
            self._keep(chunk)
            if place.position in chunk.rows:
                self._cursors[section] = _Cursor(chunks, chunk.rows.stop)
                if len(self._cursors) > _OPEN_FILES:
                    self._cursors.pop(next(iter(self._cursors))).chunks.close()
                return chunk
        raise BadRecord("the row is no longer in its table")

    def _keep(self, chunk: _Chunk) -> None:
        self._kept.append(chunk)
        while len(self._kept) > 1 and sum(kept.size for kept in self._kept) > self._max_kept_bytes:
            self._kept.popleft()

    def _chunks(self, file: InputFile, place: Embedded) -> Generator[_Chunk, None, None]:
        assert place.column is not None
        table = self._table(file)
        is_parquet = file.format is PARQUET
        opened: Any = table.open_parquet() if is_parquet else table.open_batches()
        with opened as reader:
            if is_parquet:
                chunk_rows = _CHUNK_BYTES // place.size + 1
                batches = reader.iter_batches(chunk_rows, [place.row_group], [place.column], use_threads=False)
            else:
                batches = reader.batches([place.column])
            start = 0
            for batch in batches:
                file.cache.raise_if_cancelled()
                cells = batch[place.column]
                if not isinstance(cells.type, pa.FixedShapeTensorType):
                    cells.validate(full=True)  # Arrow has no checksums, and would follow a damaged offset.
                yield _Chunk((file.path, place.row_group), range(start, start + len(cells)), cells, cells.nbytes)
                start += len(cells)


def _as_file(cell: pa.Array) -> bytes:
    """Return the picture in a cell: a file, Hugging Face's struct with one, or the pixels of an album artifact."""
    if isinstance(cell.type, pa.FixedShapeTensorType):
        file = io.BytesIO()
        Image.fromarray(cell.to_numpy_ndarray()[0]).save(file, "BMP")
        return file.getvalue()
    value = cell[0].as_py()
    content = value["bytes"] if isinstance(value, dict) else value
    if not content:
        raise BadRecord("the row has no picture")
    return content
