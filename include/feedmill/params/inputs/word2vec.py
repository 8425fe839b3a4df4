"""word2vec's two forms, which both start with a line ``count dim``.

A row of the binary form is a word, a space, ``dim`` little-endian float32s, and perhaps a newline.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import ByteArray
from feedmill.compute.intrinsics import copy_bytes
from feedmill.compute.kernels import kernel
from feedmill.core.text_options import BYTES, TextOptions
from feedmill.errors import DataError
from feedmill.params.inputs.batches import ParsedVectors, RowErrors
from feedmill.params.records import FLOAT_BYTES
from feedmill.params.settings import MAX_DIM, MAX_KEY_BYTES
from feedmill.sources.bad_rows import BadRow
from feedmill.sources.files import InputFile
from feedmill.sources.formats import SIGNATURE_BYTES
from feedmill.sources.splits import BLOCK_BYTES
from feedmill.sources.values.cells import PADDING, Cells, cells_from_bytes

_COUNTS = re.compile(rb'"?(\d{1,20})"?[ \t,;|]+"?(\d{1,20})"?[ \t,;|]*')
_BINARY_START = re.compile(rb"(\d{1,20} \d{1,20}) ?\r?\n[^ \n]* ")
_TEXT_VALUE = re.compile(rb"[ \t][-+]?\.?\d[-+.,\deE]*(?![^ \t\r])")
_NOT_TEXT = re.compile(rb"[^\t\n\r -~]")
# A text row with this many values cannot be a binary one by chance.
_ENOUGH_VALUES = 16
_MAX_ROWS_PER_BATCH = 16_384
_SPACE = ord(" ")
_NEWLINE = ord("\n")


class Counts(NamedTuple):
    """What the first line announces."""

    rows: int
    dim: int

    @classmethod
    def parse(cls, line: bytes) -> "Counts | None":
        match = _COUNTS.fullmatch(line.strip())
        return cls(int(match[1]), int(match[2])) if match else None

    def check_dim(self, url: str, known_dim: int | None) -> None:
        """Raise DataError unless the table can take vectors of the announced width."""
        if self.dim > MAX_DIM:
            raise DataError(f"{url} has vectors of more values than the limit of {MAX_DIM:,}.")
        if known_dim not in (None, self.dim):
            raise DataError(f"{url} announces vectors of {self.dim} values, not {known_dim}.")

    def check_rows(self, url: str, found: int) -> None:
        if found != self.rows:
            advice = "Was it cut short?" if found < self.rows else "Were several files joined?"
            raise DataError(f"{url} announces {self.rows:,} rows, but the file has {found:,}. {advice}")


def binary_counts(file: InputFile) -> Counts | None:
    """Return the counts if a file is in the binary form."""
    with _undecoded(file.for_peeking()).open() as content:
        start = content.read(SIGNATURE_BYTES)
    match = _BINARY_START.match(start)
    counts = Counts.parse(match[1]) if match else None
    if match is None or counts is None or not counts.dim:
        return None
    first_row = start[match.end() - 1 :].partition(b"\n")[0]
    if len(_TEXT_VALUE.findall(first_row)) >= min(counts.dim, _ENOUGH_VALUES):
        return None
    return counts if _NOT_TEXT.search(start, match.end(), match.end() + FLOAT_BYTES * counts.dim) else None


def _undecoded(file: InputFile) -> InputFile:
    """Return the file without its encoding, in which only its words are."""
    return replace(file, text_options=TextOptions()) if file.text_options.is_transcoded else file


@dataclass(frozen=True)
class BinaryRows:
    """Some whole rows of a binary file. Each one's values follow its word and a space."""

    file: InputFile
    dim: int
    words: Cells
    #: How many rows of the file come before.
    rows_before: int

    def __len__(self) -> int:
        return len(self.words.starts)

    def describe_row(self, row: int, cause: str) -> BadRow:
        """Name a bad row by its word, and by the line that it would have in the text form."""
        word = self.words.text[self.words.starts[row] : self.words.ends[row]].tobytes()
        return BadRow(self.file.url, self.rows_before + row + 2, word.decode(errors="backslashreplace"), cause)

    def vectors(self) -> ParsedVectors:
        values = np.empty(len(self) * self.dim, np.float32)
        _copy_values(self.words, FLOAT_BYTES * self.dim, values.view(np.uint8))
        offsets = np.arange(len(self) + 1, dtype=np.int64) * self.dim
        keys, errors = self._decoded_words()
        return ParsedVectors(keys, np.zeros(len(self), np.uint64), values, offsets, errors)

    def _decoded_words(self) -> tuple[Cells, list[RowErrors]]:
        """Return the words in UTF-8, and mark those that are not in the file's encoding."""
        encoding = self.file.text_options.encoding
        if encoding == BYTES:
            return self.words, []
        text = self.words.text.tobytes()
        words = [text[start:end] for start, end in zip(self.words.starts.data, self.words.ends.data, strict=True)]
        is_bad = np.zeros(len(self), np.bool_)
        for row, word in enumerate(words):
            try:
                words[row] = word.decode(encoding).encode()
            except UnicodeError:
                is_bad[row] = True
        cause = f'expected {encoding} (or set encoding, such as to "cp1252", "gbk" or "bytes")'
        return cells_from_bytes(words), [RowErrors(is_bad, lambda row: cause)]


def read_binary(file: InputFile, counts: Counts) -> Iterator[BinaryRows]:
    """Yield a binary file's rows. Raises DataError unless they are as many as it announces, and all whole."""
    rows = 0
    rest = b""
    with _undecoded(file).open() as content:
        content.readline()
        while block := content.read(BLOCK_BYTES):
            text = np.frombuffer(bytearray().join([rest, block, bytes(PADDING)]), np.uint8)
            size = len(text) - PADDING
            position = 0
            while True:
                starts, ends = np.empty((2, _MAX_ROWS_PER_BATCH), np.uint32)
                count, position = _find_words(Cells(text, starts, ends), position, size, FLOAT_BYTES * counts.dim)
                if not count:
                    break
                yield BinaryRows(file, counts.dim, Cells(text, starts[:count], ends[:count]), rows)
                rows += count
            rest = text[position:size].tobytes()
            if len(rest) > MAX_KEY_BYTES + FLOAT_BYTES * counts.dim + 2:
                break
    counts.check_rows(file.url, rows)
    if rest.strip():
        raise DataError(f"{file.url} goes on after the {rows:,} rows that it announces.")


@kernel
def _find_words(words: Cells, position: int, size: int, value_bytes: int) -> tuple[int, int]:
    """Note the word of each whole row from a position on. Returns their count, and where the next row starts."""
    for row in range(len(words.starts)):
        start = position + 1 if position < size and words.text[position] == _NEWLINE else position
        end = start
        while end < size and words.text[end] != _SPACE:
            end += 1
        if end + 1 + value_bytes > size:
            return row, position
        words.starts[row] = start
        words.ends[row] = end
        position = end + 1 + value_bytes
    return len(words.starts), position


@kernel
def _copy_values(words: Cells, value_bytes: int, values: ByteArray) -> None:
    for row in range(len(words.ends)):
        copy_bytes(values, row * value_bytes, words.text, words.ends[row] + 1, value_bytes)
