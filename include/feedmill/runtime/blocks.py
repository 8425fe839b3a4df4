"""The block index of an artifact, by which a Loader fetches and checks a small piece of a file by itself.

A *block* is a run of whole rows: some lines, a gzip member, an Arrow record batch or a Parquet row group. A file's
blocks cover it from start to end. The footer of an Arrow or a Parquet file is a last block with no rows.
"""

import io
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import xxhash

from feedmill.store.artifact import Artifact
from feedmill.store.draft import Draft

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

BLOCK_INDEX = "_blocks.msgpack"
#: One block of a file.
BLOCK = np.dtype([("size", "<i8"), ("rows", "<i8"), ("xxh3", "<u8")])


class FileBlocks(msgspec.Struct, omit_defaults=True):
    """The blocks of one file. They are found by its checksum, so they hold wherever the file is renamed or carried."""

    xxh3: str
    #: Each ``BLOCK``, end to end.
    blocks: bytes
    #: Of an album's part: its rows' distinct labels, and the most that one row has.
    labels: list[str] = []
    most_labels: int = 0


class BlockRecorder:
    """Is shown a file's bytes in order, and is told where its blocks end."""

    def __init__(self) -> None:
        self._blocks: list[tuple[int, int, int]] = []
        self._checksum = xxhash.xxh3_64()
        #: The bytes of the block that has not ended yet.
        self.open_size = 0

    def add(self, data: memoryview) -> None:
        self._checksum.update(data)
        self.open_size += data.nbytes

    def end_block(self, rows: int) -> None:
        """End a block of that many rows after the bytes that were added so far."""
        self._blocks.append((self.open_size, rows, self._checksum.intdigest()))
        self._checksum.reset()
        self.open_size = 0

    def finish(self, xxh3: str) -> FileBlocks:
        """Return the blocks of the file that has this checksum. Any bytes after the last one are its footer."""
        if self.open_size:
            self.end_block(0)
        return FileBlocks(xxh3, np.array(self._blocks, BLOCK).tobytes())


class IndexedFile(io.BufferedIOBase):
    """Writes a file, and shows all its bytes to a recorder.

    :param file: From ``Draft.create``. It is closed with this one.
    :param on_close: Gets the finished file's blocks.
    """

    def __init__(self, file: Any, recorder: BlockRecorder, on_close: Callable[[FileBlocks], None]) -> None:
        self._file = file
        self._on_close = on_close
        self.recorder = recorder

    def __exit__(self, *error: Any) -> None:
        self._file.__exit__(*error)  # An upload must hear that the job is being stopped.
        self.close()

    def __del__(self) -> None:
        pass  # A file that nobody closed is unfinished.

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._file.tell()

    def write(self, data: "ReadableBuffer", /) -> int:
        self.recorder.add(memoryview(data))
        return self._file.write(data)

    def close(self) -> None:
        if self.closed:
            return
        super().close()
        self._file.close()
        self._on_close(self.recorder.finish(self._file.xxh3))


def write_block_index(draft: Draft, files: Iterable[FileBlocks]) -> None:
    """Write the index. It is sorted, so that it does not show which shard wrote which file."""
    by_checksum = {file.xxh3: file for file in files}
    ordered = [by_checksum[xxh3] for xxh3 in sorted(by_checksum)]
    draft.write_side_file(BLOCK_INDEX, msgspec.msgpack.encode(ordered))


def read_block_index(artifact: Artifact) -> dict[str, FileBlocks]:
    """Return the blocks of an artifact's files by their checksums. Artifacts of release 0.1.0 have none."""
    if not artifact.has(BLOCK_INDEX):
        return {}
    files = msgspec.msgpack.decode(artifact.read(BLOCK_INDEX), type=list[FileBlocks])
    return {file.xxh3: file for file in files}
