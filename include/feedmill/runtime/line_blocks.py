"""Cuts text into blocks of whole lines, for the block index."""

import numpy as np

from feedmill.compute.arrays import ByteArray
from feedmill.compute.intrinsics import bytes_between, count_ones
from feedmill.compute.kernels import kernel
from feedmill.runtime.blocks import BlockRecorder, FileBlocks
from feedmill.sources.values.characters import NEWLINE

#: Large enough to be worth a request, and small enough that a Loader can hold a hundred.
BLOCK_BYTES = 1 << 20

# ``bytes_between`` tests this many bytes at once.
_VECTOR_BYTES = 64


class LineRecorder(BlockRecorder):
    """Ends a block with the line that brings it to ``BLOCK_BYTES``, however the text was cut when it was written."""

    def __init__(self) -> None:
        super().__init__()
        self._open_lines = 0

    def add(self, data: memoryview) -> None:
        text = _read_only(data)
        while len(text):
            room = max(BLOCK_BYTES - self.open_size, 1)
            end = find_newline(text, room - 1) + 1
            piece = text[:end]
            super().add(piece.data)
            self._open_lines += _count_newlines(piece)
            if end <= len(text):
                self._end_open_block()
            text = text[end:]

    def finish(self, xxh3: str) -> FileBlocks:
        if self.open_size:
            self._end_open_block()
        return super().finish(xxh3)

    def _end_open_block(self) -> None:
        self.end_block(self._open_lines)
        self._open_lines = 0


def count_lines(text: bytes | memoryview) -> int:
    """Return how many lines end in a text."""
    return _count_newlines(_read_only(text))


def _read_only(text: bytes | memoryview) -> ByteArray:
    """Kernels are compiled apart for writable arrays."""
    return np.frombuffer(memoryview(text).toreadonly(), np.uint8)


@kernel
def find_newline(text: ByteArray, start: int) -> int:
    """Return the place of the first newline from ``start`` on, or the text's length if there is none."""
    position = start
    while position + _VECTOR_BYTES <= len(text) and not bytes_between(text, position, NEWLINE, NEWLINE):
        position += _VECTOR_BYTES
    while position < len(text) and text[position] != NEWLINE:
        position += 1
    return min(position, len(text))


@kernel
def _count_newlines(text: ByteArray) -> int:
    vectors_end = len(text) - len(text) % _VECTOR_BYTES
    count = 0
    for position in range(0, vectors_end, _VECTOR_BYTES):
        count += count_ones(bytes_between(text, position, NEWLINE, NEWLINE))
    for position in range(vectors_end, len(text)):
        if text[position] == NEWLINE:
            count += 1
    return count
