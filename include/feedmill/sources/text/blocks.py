"""Text files as blocks of whole lines. Where the blocks fall depends on the files alone."""

import codecs
import sys
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from io import BufferedReader
from itertools import chain
from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import ByteArray, Padded
from feedmill.errors import DataError
from feedmill.sources.files import InputFile
from feedmill.sources.splits import BLOCK_BYTES, FileSplit
from feedmill.sources.text.dialect import Dialect
from feedmill.sources.text.quoting import NOWHERE, Syntax, find_open_quote, may_start_in_cell
from feedmill.sources.text.row_bounds import rest_of_row, row_start_from
from feedmill.sources.text.scanner import syntax_of
from feedmill.sources.values.cells import PADDING
from feedmill.sources.values.characters import NEWLINE

MAX_LINE_BYTES = 64 << 20

# A block's buffer has this much more room, so that the rest of its last line usually fits.
_SPARE_BYTES = 1 << 16
_BOM_BYTES = len(codecs.BOM_UTF8)
_SIGNATURE_BYTES = 8
#: By a file's first bytes. UTF-32's mark comes first, as it starts with UTF-16's.
_OTHER_ENCODINGS = {
    codecs.BOM_UTF32_LE: 'is in UTF-32. Set encoding="utf-32"',
    codecs.BOM_UTF16_LE: 'is in UTF-16. Set encoding="utf-16"',
    codecs.BOM_UTF16_BE: 'is in UTF-16. Set encoding="utf-16"',
}
_OTHER_MARKS = tuple(_OTHER_ENCODINGS)


class BlockMember(NamedTuple):
    """One of the small files that a block is joined from."""

    #: Where its lines start in the block's text.
    start: int
    file: InputFile
    #: How many lines at its top were left out.
    skipped_lines: int
    #: The byte of its content that those lines start at.
    position: int = 0


class TextBlock(NamedTuple):
    """Whole lines of one file, or of several small ones."""

    file: InputFile
    #: Where it starts in the file's content, give or take a line.
    offset: int
    #: The lines are ``text[:size]``, and end with a newline. As much again is free for the scanner to use.
    text: Padded[ByteArray]
    size: int
    #: The byte of the file's content that ``text[0]`` is.
    position: int = 0
    #: If it is joined from small files, those. ``file`` is then only the first.
    members: Sequence[BlockMember] = ()

    def lines(self) -> bytes:
        return self.text[: self.size].tobytes()

    def member_at(self, position: int) -> BlockMember:
        """Return the file that a byte of the text came from."""
        if not self.members:
            return BlockMember(0, self.file, 0, self.position)
        following = bisect_right(self.members, position, key=lambda member: member.start)
        return self.members[following - 1]


BlockLoader = Callable[[], TextBlock]


def block_from_bytes(file: InputFile, offset: int, lines: bytes, position: int = 0) -> TextBlock:
    """Return a block of lines that are already in memory."""
    text = np.empty(_buffer_size(len(lines)), np.uint8)
    text.data[: len(lines)] = lines
    return TextBlock(file, offset, text, len(lines), position)


def block_loaders(
    source: InputFile | FileSplit, block_bytes: int = BLOCK_BYTES, dialect: Dialect | None = None
) -> Iterator[BlockLoader]:
    """Yield a function for each block that returns it.

    A plain local file is read by those functions, so threads can read it side by side. Any other is read here.

    :param dialect: If its cells can span lines, a block has the rows that start in its range, and not the lines.
    """
    split = source if isinstance(source, FileSplit) else FileSplit(source, 0, source.size)
    file = split.file
    syntax = syntax_of(dialect, file.text_options) if dialect and dialect.spans_lines else None
    if file.is_local and file.is_plain:
        for start in range(split.start, split.stop, block_bytes):
            yield partial(_read_range, file, start, min(start + block_bytes, split.stop), syntax)
    else:
        yield from map(_loader_of, _stream_blocks(split, block_bytes, syntax))


def read_small_file(file: InputFile) -> tuple[bytes, int]:
    """Return the lines of a small plain file as its one block would have them, and their position, at half the cost."""
    stored = file.read_stored()[: file.size]
    _raise_unless_utf8(file, stored[:_SIGNATURE_BYTES])
    content = stored.removeprefix(codecs.BOM_UTF8)
    position = len(stored) - len(content)
    if content and not content.endswith(b"\n"):
        content += b"\n"
    return content, position


def count_lines_before(split: FileSplit, raise_if_cancelled: Callable[[], None], dialect: Dialect | None = None) -> int:
    """Count the lines of a file that come before a split. It reads them all, so it is only for naming a bad row."""
    lines = 0
    for load in block_loaders(FileSplit(split.file, 0, split.start), dialect=dialect):
        raise_if_cancelled()
        block = load()
        lines += int(np.count_nonzero(block.text[: block.size] == NEWLINE))
    return lines


def _buffer_size(text_bytes: int) -> int:
    return 2 * text_bytes + PADDING


def _loader_of(block: TextBlock) -> BlockLoader:
    return lambda: block


def _stream_blocks(split: FileSplit, block_bytes: int, syntax: Syntax | None) -> Iterator[TextBlock]:
    """Read a split's blocks in order, from one stream."""
    file = split.file
    # A server may give no size for a file, and that of a compressed one says nothing of its content.
    has_size = file.size and file.is_plain
    stop = split.stop if has_size else sys.maxsize

    def blocks_beyond() -> Iterator[TextBlock]:
        if has_size:
            yield from _line_blocks(file, stream, stream.tell(), range(stop, file.size, block_bytes))

    with file.open(split.stop if has_size else None) as stream:
        position = _seek_line(stream, split.start, stop)
        blocks = _line_blocks(file, stream, position, range(split.start, stop, block_bytes))
        if syntax is None:
            yield from blocks
            return
        for block in _row_blocks(chain(blocks, blocks_beyond()), stop, syntax, starts_row=split.start == 0):
            if block.size:
                yield block


def _line_blocks(file: InputFile, stream: BufferedReader, position: int, starts: range) -> Iterator[TextBlock]:
    """Read on from a line's start, and yield the lines that start in each of some ranges."""
    for start in starts:
        if not stream.peek(1):
            return
        stop = min(start + starts.step, starts.stop)
        if position < stop:  # Otherwise a long line has covered this whole block.
            block, bytes_read = _read_lines(file, stream, start, position, stop - position)
            position += bytes_read
            yield block


def _row_blocks(blocks: Iterator[TextBlock], stop: int, syntax: Syntax, starts_row: bool) -> Iterator[TextBlock]:
    """Move the lines of a row that crosses a block's end into the block that it starts in.

    :param blocks: They go on past ``stop``, but those are read only if the last row could end in them.
    """
    read_ahead: deque[TextBlock] = deque()

    def following_lines() -> Iterator[bytes]:
        yield from [block.lines() for block in read_ahead]
        for block in blocks:
            read_ahead.append(block)
            yield block.lines()

    row_start = 0
    while row_start < stop:
        block = read_ahead.popleft() if read_ahead else next(blocks, None)
        if block is None or block.offset >= stop:
            return
        if not starts_row and may_start_in_cell(block.text, block.size, syntax):
            with block.file.open_stored() as stored:
                row_start = row_start_from(stored, block.position, block.file.size, syntax)
        starts_row = True
        if row_start > block.position:
            block = block_from_bytes(block.file, block.offset, block.lines()[row_start - block.position :], row_start)
        if find_open_quote(block.text, block.size, syntax, True) != NOWHERE:
            rest = rest_of_row(block.lines(), following_lines(), syntax)
            block = block_from_bytes(block.file, block.offset, block.lines() + rest, block.position)
        row_start = block.position + block.size
        yield block


def _read_range(file: InputFile, start: int, stop: int, syntax: Syntax | None) -> TextBlock:
    """Read the lines, or with a syntax the rows, that start in a range of a plain file's bytes."""
    with file.open_stored() as stream:
        position = _seek_line(stream, start, stop)
        block, bytes_read = _read_lines(file, stream, start, position, stop - position)
        if syntax is None or not block.size:
            return block
        first = position
        end = position + bytes_read
        if start > 0 and may_start_in_cell(block.text, block.size, syntax):
            first = row_start_from(stream, first, file.size, syntax)
        if end < file.size and find_open_quote(block.text, block.size, syntax, start == 0) != NOWHERE:
            end = row_start_from(stream, end, file.size, syntax)
        if (first, end) == (position, position + bytes_read):
            return block
        stream.seek(first)
        block, _ = _read_lines(file, stream, start, first, max(0, min(end, file.size) - first))
        return block


def _seek_line(stream: BufferedReader, start: int, stop: int) -> int:
    """Go to the first line that starts in a range, or else to the range's end, and return that position."""
    if start == 0:
        return 0
    stream.seek(start - 1)
    rest_of_earlier_line = stream.readline(min(stop - start, MAX_LINE_BYTES) + 1)
    return start - 1 + len(rest_of_earlier_line)


def _read_lines(
    file: InputFile, stream: BufferedReader, offset: int, position: int, wanted: int
) -> tuple[TextBlock, int]:
    """Read ``wanted`` bytes, and then on to the end of the line. Also returns how many bytes that took."""
    text = np.empty(2 * wanted + _SPARE_BYTES, np.uint8)
    bytes_read = stream.readinto(text[:wanted].data)
    size = bytes_read
    if offset == 0:
        signature = text[: min(size, _SIGNATURE_BYTES)].tobytes()
        _raise_unless_utf8(file, signature)
        if signature.startswith(codecs.BOM_UTF8):
            position += _BOM_BYTES
            size -= _BOM_BYTES
            text[:size] = text[_BOM_BYTES:bytes_read]
    if size == 0 or text[size - 1] == NEWLINE:
        return TextBlock(file, offset, text, size, position), bytes_read

    rest = stream.readline(MAX_LINE_BYTES + 1)
    if len(rest) > MAX_LINE_BYTES:
        raise DataError(f"{file.url}: a line near byte {offset + size} is longer than the limit of 64 MiB.")
    bytes_read += len(rest)
    if not rest.endswith(b"\n"):
        rest += b"\n"
    if _buffer_size(size + len(rest)) > len(text):
        return block_from_bytes(file, offset, text[:size].tobytes() + rest, position), bytes_read
    text.data[size : size + len(rest)] = rest
    return TextBlock(file, offset, text, size + len(rest), position), bytes_read


def _raise_unless_utf8(file: InputFile, signature: bytes) -> None:
    """Raise DataError if a file's first bytes show that it is in UTF-16 or UTF-32."""
    if signature.startswith(_OTHER_MARKS):
        problem = next(problem for prefix, problem in _OTHER_ENCODINGS.items() if signature.startswith(prefix))
        raise DataError(f"{file.url} {problem}.")
    if len(signature) < 4:
        return
    for high_bytes, encoding in ((signature[1::2], "utf-16-le"), (signature[::2], "utf-16-be")):
        if not any(high_bytes):
            raise DataError(f'{file.url} has a zero in every other byte. If it is text, set encoding="{encoding}".')
