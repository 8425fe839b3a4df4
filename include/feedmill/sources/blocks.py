"""Text files as blocks of whole lines. Where the blocks fall depends on the files alone."""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedmill.errors import DataError
from feedmill.runtime.arrays import Array
from feedmill.sources.files import InputFile

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 64 << 20
#: Kernels load up to 64 bytes at a time, so every buffer of text has this much room after its end.
PADDING = 128

_NOT_TEXT = {
    b"\x1f\x8b": "is compressed with gzip. End its name with .gz",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd. End its name with .zst",
    b"PAR1\x15": "is a Parquet file, where text was expected",
    b"ARROW1\0": "is an Arrow file, where text was expected",
    b"PK\x03\x04": "is a zip archive or a spreadsheet. Save it as text",
    codecs.BOM_UTF16_LE: "is in UTF-16. Save it as UTF-8",
    codecs.BOM_UTF16_BE: "is in UTF-16. Save it as UTF-8",
}


@dataclass(frozen=True)
class Block:
    file: InputFile
    #: Where it starts in the file's content, give or take a line.
    offset: int
    #: The lines are ``text[:size]``, and end with a newline. As much again is free for the scanner to use.
    text: Array
    size: int


def block_of(file: InputFile, offset: int, lines: bytes) -> Block:
    """Return a block of lines that are already in memory."""
    text = np.empty(2 * len(lines) + PADDING, np.uint8)
    text[: len(lines)] = np.frombuffer(lines, np.uint8)
    return Block(file, offset, text, len(lines))


def blocks_of(file: InputFile, block_bytes: int = BLOCK_BYTES) -> Iterator[Callable[[], Block]]:
    """Yield a function for each block that returns it, so that threads can read a plain file side by side."""
    if file.is_local and file.codec is None:
        for start in range(0, file.size, block_bytes):
            yield partial(_read_range, file, start, min(start + block_bytes, file.size))
        return
    with file.open() as stream:
        offset = 0
        while stream.peek(1):  # type: ignore[attr-defined]
            block = _read_lines(file, stream, offset, block_bytes)
            offset += block_bytes
            yield partial(lambda ready: ready, block)


def _read_range(file: InputFile, start: int, stop: int) -> Block:
    """Read the lines that start in a range of bytes."""
    with file.open() as stream:
        if start:
            stream.seek(start - 1)
            stream.readline(stop - start + 1)
        return _read_lines(file, stream, start, stop - stream.tell())


def _read_lines(file: InputFile, stream: Any, offset: int, wanted: int) -> Block:
    """Read about ``wanted`` bytes, and then on to the end of the line."""
    text = np.empty(2 * wanted + (1 << 16), np.uint8)
    size = stream.readinto(text[:wanted].data)
    if offset == 0:
        size = _check_start(file, text, size)
    if size and text[size - 1] != ord("\n"):
        rest = stream.readline(MAX_LINE_BYTES)
        if len(rest) == MAX_LINE_BYTES:
            raise DataError(f"{file.url}: a line near byte {offset + size} is longer than the limit of 64 MiB.")
        rest = rest.removesuffix(b"\n") + b"\n"
        if 2 * (size + len(rest)) + PADDING > len(text):
            return block_of(file, offset, text[:size].tobytes() + rest)
        text[size : size + len(rest)] = np.frombuffer(rest, np.uint8)
        size += len(rest)
    return Block(file, offset, text, size)


def _check_start(file: InputFile, text: Array, size: int) -> int:
    """Refuse what is not text, remove a byte order mark, and return the size that is left."""
    start = text[: min(size, 8)].tobytes()
    for magic, problem in _NOT_TEXT.items():
        if start.startswith(magic):
            raise DataError(f"{file.url} {problem}.")
    if start.startswith(codecs.BOM_UTF8):
        text[: size - 3] = text[3:size]
        return size - 3
    return size
