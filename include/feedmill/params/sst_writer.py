"""The calls that write an SST file. They hold the GIL, so subprocesses run them, and import nothing else."""

from __future__ import annotations  # They would be pickled with the functions, and rocksdict's classes cannot be.

import io
import mmap
import operator
import struct
from collections import deque
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

import rocksdict

_ROWS_AT_ONCE = 64


def table_options() -> rocksdict.Options:
    """With these, each value lies whole in its file, where the index can point at it."""
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_block_restart_interval(1)
    blocks.set_block_size(16 << 10)
    blocks.set_format_version(5)  # The newest that Debian's ldb reads.
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(blocks)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    options.set_disable_auto_compactions(True)
    return options


def _put_alike(writer: Any, records: memoryview) -> None:
    """No bytecode runs for a row, and no tuple is made."""
    row = "8x{}s{}s".format(*struct.unpack_from("<II", records))
    cut = len(records) - len(records) % struct.calcsize(row * _ROWS_AT_ONCE)
    groups = chain(struct.iter_unpack(row * _ROWS_AT_ONCE, records[:cut]), struct.iter_unpack(row, records[cut:]))
    cells = chain.from_iterable(groups)
    deque(map(operator.setitem, repeat(writer), cells, cells), maxlen=0)


def _items(records: memoryview) -> Iterator[tuple[bytes, bytes]]:
    read = io.BytesIO(records).read
    sizes = map(struct.Struct("<II").unpack, iter(lambda: read(8), b""))
    return ((read(key_size), read(value_size)) for key_size, value_size in sizes)


def write_sst(path: str, descriptor: int, size: int, alike: bool) -> str | None:
    """Write the sorted records that lie in shared memory. Returns what went wrong, if anything did.

    :param alike: Whether all keys have one size and all values have one size.
    """
    records = memoryview(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ))
    try:
        writer = rocksdict.SstFileWriter(table_options())
        writer.open(path)
        if alike and struct.unpack_from("<II", records)[1]:
            _put_alike(writer, records)
        else:
            for key, value in _items(records):
                if value:
                    writer[key] = value
                else:
                    del writer[key]
        writer.finish()
    except Exception as error:  # rocksdict has no finer kind, even for a full disk.
        return str(error)
    return None
