"""Reads one block of an album's part with pyarrow, which needs the part's footer too."""

import io
import os
from functools import lru_cache

import pyarrow as pa

from feedmill.errors import DamagedError
from feedmill.loading.files import Block, BlockFile

_CACHED_FOOTERS = 256


def read_schema(file: BlockFile) -> pa.Schema:
    """Return the columns of a part."""
    if file.name.endswith(".arrow"):
        return pa.ipc.open_file(_footer_file(file)).schema
    from pyarrow.parquet import read_schema

    return read_schema(pa.BufferReader(_footer(file)))


def read_rows(block: Block, data: pa.Buffer, columns: list[str]) -> pa.RecordBatch:
    """Return those of some columns that a block has, given its bytes. Raw pixels are not copied."""
    file = block.file
    pieces = _footer_file(file)
    pieces.add(int(file.starts[block.number]), data)
    if file.name.endswith(".arrow"):
        rows = pa.ipc.open_file(pieces, options=pa.ipc.IpcReadOptions(use_threads=False)).get_batch(block.number)
        return rows.select([name for name in columns if name in rows.schema.names])
    from pyarrow.parquet import ParquetFile, read_metadata

    parquet = ParquetFile(pieces, metadata=read_metadata(pa.BufferReader(_footer(file))), pre_buffer=False)
    present = [name for name in columns if name in parquet.schema_arrow.names]
    (rows,) = parquet.read_row_group(block.number, present, use_threads=False).combine_chunks().to_batches()
    return rows


@lru_cache(_CACHED_FOOTERS)
def _footer(file: BlockFile) -> bytes:
    return file.read(len(file.blocks) - 1).to_pybytes()


def _footer_file(file: BlockFile) -> "_FilePieces":
    pieces = _FilePieces(file.name, int(file.starts[-1]))
    pieces.add(int(file.starts[-2]), pa.py_buffer(_footer(file)))
    return pieces


class _FilePieces(io.RawIOBase):
    """A file of which only some ranges are at hand."""

    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self._size = size
        self._pieces: dict[int, pa.Buffer] = {}
        self._position = 0

    def add(self, start: int, data: pa.Buffer) -> None:
        self._pieces[start] = data

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1, /) -> pa.Buffer:
        for start, data in self._pieces.items():
            if start <= self._position and self._position + size <= start + len(data):
                piece = data.slice(self._position - start, size)
                self._position += size
                return piece
        raise DamagedError(f"The blocks of {self._name} do not lie where its footer says.")
