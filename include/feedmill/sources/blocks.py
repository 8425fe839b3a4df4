"""Text files as blocks of whole lines. Where the blocks fall depends on the files alone."""

import codecs
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np

from feedmill.errors import DataError
from feedmill.runtime.arrays import Array
from feedmill.runtime.shards import Share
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
    #: The byte of a plain local file that ``text[0]`` is.
    position: int | None = None


@dataclass(frozen=True)
class Piece:
    """The lines, or the row groups, that start in a range of a file's bytes."""

    file: InputFile
    start: int
    stop: int


def piece_of_each(files: Sequence[InputFile], share: Share) -> list[Piece | None]:
    """Return what a shard reads of each file, if anything.

    Files are cut at multiples of ``BLOCK_BYTES``. A compressed one goes whole to the shard that has its first byte.
    """
    sizes = [max(file.size, 1) for file in files]
    own = share.of(sum(sizes))
    pieces: list[Piece | None] = []
    for file, size, end in zip(files, sizes, accumulate(sizes), strict=True):
        unit = size if file.codec else BLOCK_BYTES
        start, stop = (min(-(-max(edge - end + size, 0) // unit) * unit, size) for edge in (own.start, own.stop))
        pieces.append(Piece(file, start, min(stop, file.size)) if start < stop else None)
    return pieces


def block_of(file: InputFile, offset: int, lines: bytes) -> Block:
    """Return a block of lines that are already in memory."""
    text = np.empty(2 * len(lines) + PADDING, np.uint8)
    text[: len(lines)] = np.frombuffer(lines, np.uint8)
    return Block(file, offset, text, len(lines))


def blocks_of(what: InputFile | Piece, block_bytes: int = BLOCK_BYTES) -> Iterator[Callable[[], Block]]:
    """Yield a function for each block that returns it, so that threads can read a plain file side by side."""
    piece = what if isinstance(what, Piece) else Piece(what, 0, what.size)
    file = piece.file
    if file.is_local and file.codec is None:
        for start in range(piece.start, piece.stop, block_bytes):
            yield partial(_read_range, file, start, min(start + block_bytes, piece.stop))
        return
    with file.open() as stream:
        # A server may not tell a file's size, and that of a compressed one says nothing of its content.
        stop = piece.stop if file.size and not file.codec else sys.maxsize
        position = _seek_line(stream, piece.start, stop)
        for start in range(piece.start, stop, block_bytes):
            if not stream.peek(1):  # type: ignore[attr-defined]
                return
            if (wanted := min(start + block_bytes, stop) - position) > 0:
                block, read = _read_lines(file, stream, start, wanted)
                position += read
                yield partial(lambda ready: ready, block)


def lines_before(piece: Piece, check: Callable[[], None]) -> int:
    """Count the lines of a file that come before a piece. It reads them all, so it is for naming a bad row."""
    lines = 0
    for load in blocks_of(Piece(piece.file, 0, piece.start)) if piece.start else ():
        check()
        block = load()
        lines += int(np.count_nonzero(block.text[: block.size] == ord("\n")))
    return lines


def _seek_line(stream: BinaryIO, start: int, stop: int) -> int:
    """Go to the first line that starts in a range, or else to the range's end, and return that position."""
    if not start:
        return 0
    stream.seek(start - 1)
    return start - 1 + len(stream.readline(min(stop - start, MAX_LINE_BYTES) + 1))


def _read_range(file: InputFile, start: int, stop: int) -> Block:
    """Read the lines that start in a range of bytes."""
    with file.open() as stream:
        position = _seek_line(stream, start, stop)
        has_mark = not start and stream.peek(3).startswith(codecs.BOM_UTF8)  # type: ignore[attr-defined]
        return replace(_read_lines(file, stream, start, stop - position)[0], position=3 if has_mark else position)


def _read_lines(file: InputFile, stream: Any, offset: int, wanted: int) -> tuple[Block, int]:
    """Read about ``wanted`` bytes, and then on to the end of the line. Also return how many bytes that took."""
    text = np.empty(2 * wanted + (1 << 16), np.uint8)
    size = read = stream.readinto(text[:wanted].data)
    if offset == 0:
        size = _check_start(file, text, size)
    if size and text[size - 1] != ord("\n"):
        rest = stream.readline(MAX_LINE_BYTES)
        if len(rest) == MAX_LINE_BYTES:
            raise DataError(f"{file.url}: a line near byte {offset + size} is longer than the limit of 64 MiB.")
        read += len(rest)
        rest = rest.removesuffix(b"\n") + b"\n"
        if 2 * (size + len(rest)) + PADDING > len(text):
            return block_of(file, offset, text[:size].tobytes() + rest), read
        text[size : size + len(rest)] = np.frombuffer(rest, np.uint8)
        size += len(rest)
    return Block(file, offset, text, size), read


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
