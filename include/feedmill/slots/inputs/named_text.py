"""Reads PaddleRec's named text as batches of fields.

A line is words of the form ``slot:value`` or ``feasign:slot``, and a repeated name makes a list. An instance id and
a TAB may come first.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from feedmill.compute.arrays import BoolArray, Borrowed, ByteArray, Int64Array, Scratch, UInt32Array
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.errors import DataError, quote
from feedmill.slots.inputs.batch import FieldBatch, SlotTextLayout
from feedmill.slots.spec.model import TextFormat
from feedmill.sources.reading_log import Form
from feedmill.sources.text.dialect import BLANKS, Dialect
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.rows import BlockRows
from feedmill.sources.values.cells import Cells, cells_from_bytes
from feedmill.sources.values.characters import SPACE, TAB
from feedmill.sources.values.interner import StringInterner
from feedmill.sources.values.words import find_either

#: The column that holds the word before a line's TAB.
_INSTANCE_ID_COLUMN = "instance_id"
_COLON = ord(":")
_NO_WORD = -1
#: What the interner gives for a name that no feature reads.
_UNWANTED = -1

_LEFT_SIDES = Scratch()
_RIGHT_SIDES = Scratch()
_GROUPED_VALUES = Scratch()


@dataclass(frozen=True, kw_only=True)
class NamedTextLayout(SlotTextLayout):
    """A file of named text."""

    text_format: TextFormat
    names: tuple[str, ...]
    #: Numbers the distinct columns that are read.
    columns: StringInterner
    #: The number of each feature's column, and that of the instance id's or _UNWANTED.
    positions: tuple[int, ...]
    instance_id_position: int

    def describe(self) -> Form:
        return Form(
            self.text_format, columns=tuple((name, name) for name in self.names), notes=super().describe().notes
        )

    def to_batch(self, rows: BlockRows) -> FieldBatch:
        text = rows.cells.text
        word_count = int(rows.widths.sum())
        left_sides = _borrow_cells(_LEFT_SIDES, text, word_count)
        right_sides = _borrow_cells(_RIGHT_SIDES, text, word_count)
        has_instance_id = np.zeros(len(rows), np.bool_)
        wrong_words = np.full(len(rows), _NO_WORD)
        _split_words(rows.cells, rows.firsts, rows.widths, left_sides, right_sides, has_instance_id, wrong_words)

        def explain(row: int) -> str:
            return f"expected {self.text_format}, but found {quote(rows.cell(row, wrong_words[row]))}"

        is_bad = wrong_words != _NO_WORD
        if is_bad.any():
            rows.reject(is_bad, explain)
            return self.to_batch(rows)

        names, values = (left_sides, right_sides) if self.text_format == "slot:value" else (right_sides, left_sides)
        word_columns = self.columns.find(names)
        first_words = np.cumsum(rows.widths) - rows.widths
        word_columns[first_words[has_instance_id]] = self.instance_id_position

        column_count = len(self.columns)
        list_offsets = np.zeros(len(rows) * column_count + 1, np.uint32)
        grouped = _borrow_cells(_GROUPED_VALUES, text, word_count)
        _group_by_column(values, word_columns, rows.widths, column_count, list_offsets, grouped)
        return FieldBatch(
            grouped,
            text_size=rows.block.size,
            row_offsets=np.arange(len(rows), dtype=np.uint32) * column_count,
            column_offsets=np.array(self.positions),
            list_offsets=list_offsets,
            decimal_mark=ord(rows.decimal),
        )


def _borrow_cells(buffer: Scratch, text: ByteArray, count: int) -> Borrowed[Cells]:
    bounds = buffer.borrow(2 * count, np.uint32)
    return Cells(text, bounds[:count], bounds[count:])


@kernel
def _split_words(
    words: Cells,
    first_words: UInt32Array,
    word_counts: UInt32Array,
    left_sides: Cells,
    right_sides: Cells,
    has_instance_id: BoolArray,
    wrong_words: Int64Array,
) -> None:
    """Split each of the rows' words at its first colon. An instance id is put whole on both sides.

    :param wrong_words: Is set, for a row in which a word has no colon, to that word's place in the row.
    """
    text, starts, ends = words
    count = 0
    for row in range(len(first_words)):
        for place in range(word_counts[row]):
            word = u64(first_words[row] + place)
            start = i64(starts[word])
            end = i64(ends[word])
            left_end = find_either(text, start, end, _COLON, _COLON)
            right_start = min(left_end + 1, end)
            has_colon = left_end < end
            if place == 0 and word_counts[row] > 1 and _is_instance_id(words, word, has_colon):
                has_instance_id[row] = True
                left_end = end
                right_start = start
            elif not has_colon:
                wrong_words[row] = place
            left_sides.starts[count] = start
            left_sides.ends[count] = left_end
            right_sides.starts[count] = right_start
            right_sides.ends[count] = end
            count += 1


@inline
def _is_instance_id(words: Cells, word: int, has_colon: bool) -> bool:
    """Return whether the first of a row's words is an instance id.

    A TAB must follow it. One with a colon could be a value in a line that TABs separate, so a space must follow
    the next word too.
    """
    text, _, ends = words
    if text[ends[word]] != TAB:
        return False
    return not has_colon or text[ends[word + u64(1)]] == SPACE


@kernel
def _group_by_column(
    values: Cells,
    word_columns: Int64Array,
    word_counts: UInt32Array,
    column_count: int,
    list_offsets: UInt32Array,
    grouped: Cells,
) -> None:
    """Order each row's values by their columns, with a counting sort, and leave out the unwanted ones.

    :param list_offsets: Starts as zeros, and becomes ``FieldBatch.list_offsets``.
    """
    first_word = 0
    for row in range(len(word_counts)):
        end_word = first_word + i64(word_counts[row])
        first_field = row * column_count
        # These hold each column's count, then its next free place, and so at last where its list ends.
        cursors = list_offsets[first_field + 1 : first_field + 1 + column_count]
        for word in range(first_word, end_word):
            if word_columns[word] != _UNWANTED:
                cursors[word_columns[word]] += 1
        list_start = i64(list_offsets[first_field])
        for column in range(column_count):
            length = i64(cursors[column])
            cursors[column] = list_start
            list_start += length
        for word in range(first_word, end_word):
            column = word_columns[word]
            if column != _UNWANTED:
                grouped.starts[cursors[column]] = values.starts[word]
                grouped.ends[cursors[column]] = values.ends[word]
                cursors[column] += 1
        first_word = end_word


@lru_cache(2)  # Small files are read together only if their layouts are equal, and an interner equals only itself.
def named_text_layout(text_format: TextFormat, feature_columns: tuple[str, ...]) -> NamedTextLayout:
    """Return the layout for reading those columns."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(feature_columns))}
    columns = StringInterner()
    columns.add(cells_from_bytes([name.encode() for name in numbers]))
    return NamedTextLayout(
        separator=BLANKS,
        text_format=text_format,
        names=tuple(numbers),
        columns=columns,
        positions=tuple(numbers[name] for name in feature_columns),
        instance_id_position=numbers.get(_INSTANCE_ID_COLUMN, _UNWANTED),
    )


def has_named_column(head: FileHead, text_format: TextFormat, name: str) -> bool:
    """Return whether a file's first rows have a value of that name."""
    side = 0 if text_format == "slot:value" else 2
    rows = head.rows(Dialect(separator=BLANKS))
    return any(word.partition(b":")[side] == name.encode() for _, words in rows for word in words)


def detect_named_format(url: str, rows: list[list[bytes]], columns: list[str]) -> TextFormat | None:
    """Return which kind of named text a file is, by the side of its colons that has the columns' names, or None.

    :param rows: The words of the file's first rows.
    """
    after_instance_id = rows[0][1:] or rows[0]
    if not all(b":" in word for word in after_instance_id) or any(b"," in word for word in rows[0]):
        return None
    if all(word.partition(b":")[2].startswith(b":") for word in rows[0]):  # A header whose separator is "::".
        return None

    names = {column.encode() for column in columns}
    names_on_left = 0
    names_on_right = 0
    are_left_sides_numbers = True
    for words in rows:
        pairs = [word.split(b":", 1) for word in words if b":" in word]
        names_on_left += len(names.intersection(left for left, _ in pairs))
        names_on_right += len(names.intersection(right for _, right in pairs))
        are_left_sides_numbers &= all(left.isdigit() for left, _ in pairs)

    if names_on_left == 0 and names_on_right == 0:
        return None
    # A value can happen to equal a name, so one side must clearly win. But a feasign is always a number.
    if names_on_left > 2 * names_on_right or (names_on_left > 0 and not are_left_sides_numbers):
        return "slot:value"
    if names_on_right > 2 * names_on_left:
        return "feasign:slot"
    raise DataError(f"{url} could be slot:value or feasign:slot. Give one of those as the spec's format.")
