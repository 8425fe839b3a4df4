"""Recognises a file that is written like the source's first, so that thousands of tiny files need no detection."""

import re
from dataclasses import replace
from itertools import islice

from feedmill.sources.text.column_names import plain_name
from feedmill.sources.text.dialect import BLANKS
from feedmill.sources.text.evidence import columns_of
from feedmill.sources.text.expected import Expected
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.layout import TableLayout
from feedmill.sources.text.separators import DOUBLE_COLON, SEPARATORS
from feedmill.sources.values.floats import is_number

# A row that has numbers in this many of the first file's columns of numbers is like its rows.
_CHECKED_COLUMNS = 3
# A shorter number is no Unix time.
_TIME_DIGITS = 9


class Resemblance:
    """Compares a file's first line with the source's first file. It gives only what detection would give too."""

    def __init__(self, head: FileHead, expected: Expected, layout: TableLayout) -> None:
        self._layout = layout
        self._expected = expected
        self._is_ragged = expected.is_ragged
        self._top = head.top(layout) if layout.has_header else None
        continuing = replace(layout, skip_lines=0, has_header=False, header_is_guessed=False)
        self._continuing = layout if continuing == layout else continuing
        # A banner differs from file to file.
        self._can_continue = not expected.skip_lines and not (self._is_ragged and layout.has_header)
        self._separator = None if layout.separator == BLANKS else layout.separator.encode()

        columns = columns_of((), [cells for _, cells in layout.sample], layout.width)
        numbers = (column.position for column in columns if column.holds_numbers)
        self._numbers = list(islice(numbers, _CHECKED_COLUMNS))
        self._texts = [column.position for column in columns if not column.holds_numbers and expected.has_free_order]
        self._weight = layout.optional_number(expected)
        known = [name for role in expected.roles for name in role.names]
        self._names = {plain_name(name) for name in (*known, *layout.names, "")}

        rivals = {"\x01"} if layout.separator == "\t" else {*SEPARATORS, DOUBLE_COLON} - {layout.separator}
        # Among numbers, TABs and spaces may both separate.
        self._may_mix_blanks = layout.separator == BLANKS or (layout.separator == "\t" and len(self._numbers) > 1)
        if layout.separator == BLANKS and len(self._numbers) >= min(layout.width - 1, 2) and self._numbers:
            rivals.remove("\t")
        self._find_doubt = re.compile("|".join([*map(re.escape, rivals), '"', r"\A[#%\s]"]).encode()).search

    def layout_of(self, head: FileHead) -> TableLayout | None:
        """Return the layout of a file that is like the first, and None if it takes detection to know."""
        has_other_quoting = head.contains('\\"' if self._layout.quotes else '"') and not self._layout.escapes
        if has_other_quoting:
            return None
        if self._top is not None and head.starts_with(self._top):
            return self._layout
        line = head.first_line
        if not self._can_continue or not line or self._find_doubt(line):
            return None
        if self._may_mix_blanks and (head.contains(" "), head.contains("\t")) != (b" " in line, b"\t" in line):
            return None
        if self._separator is None and b"\t" in line and len(line.split(b"\t")[0].split()) > 1:
            return None  # It could start with a key of several words.
        return self._continuing if self._is_row(line.split(self._separator)) else None

    def _is_row(self, cells: list[bytes]) -> bool:
        if self._is_ragged:
            return len(cells) > 1 and cells[0].isdigit()
        if len(cells) != self._layout.width:
            return False
        filled = [cells[place] for place in self._numbers if cells[place]]  # A log's counts are often blank.
        if (self._numbers and not filled) or not all(map(is_number, filled)):
            return False
        if self._texts and any(is_number(cells[place]) for place in self._texts):
            return False
        if self._weight is not None and len(cells[self._weight].partition(b".")[0]) >= _TIME_DIGITS:
            return False
        if not self._numbers and self._top is not None:
            return False  # It could be another header.
        # A row of words could be a header, and so could one with numbers that pandas wrote.
        words = cells[:1] if self._numbers else cells
        return not any(plain_name(word.decode(errors="replace")) in self._names for word in words if not word.isdigit())
