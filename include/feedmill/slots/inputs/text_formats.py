"""Detects which of the formats of click logs a text file has, and returns its layout."""

import re
from dataclasses import replace
from functools import partial

from feedmill.core.workers import Workers
from feedmill.errors import DataError, question
from feedmill.slots.inputs.batch import SlotTextLayout
from feedmill.slots.inputs.delimited import DelimitedLayout, ExpectedTables, delimited_layout, raise_unless_rows_fit
from feedmill.slots.inputs.folder_columns import find_folder_columns
from feedmill.slots.inputs.named_text import detect_named_format, has_named_column, named_text_layout
from feedmill.slots.inputs.wanted import WantedColumn
from feedmill.slots.spec.model import SlotsSpec, TextFormat
from feedmill.sources.files import InputFile
from feedmill.sources.text.detection import TableDetector
from feedmill.sources.text.dialect import BLANKS, Dialect
from feedmill.sources.text.expected import Expected
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.layout import TableLayout

_WORDS = Dialect(separator=BLANKS)
#: Labels, and then words such as 3:0.5, qid:7 or libffm's 1:3:0.5.
_LIBSVM_LINE = re.compile(rb"[+-]?[\d.]+(,\d+)*( +(qid|\d+)(:\d+)?:[\d.eE+-]+)+ *(#.*)?")


class SlotTextDetector:
    """Returns the layout of each text file of a source, or None for one with no rows."""

    def __init__(self, workers: Workers, files: list[InputFile], spec: SlotsSpec, wanted: list[WantedColumn]) -> None:
        self._spec = spec
        self._wanted = wanted
        self._columns = tuple(column.name for column in wanted)
        self._expected_tables = ExpectedTables(wanted, [str(name) for name in spec.columns or []])
        self._detect_table = TableDetector(workers, files, self._expected_table)
        #: The detector returns one object for files that are alike, and there may be thousands.
        self._last_table: tuple[TableLayout, DelimitedLayout] | None = None

    def __call__(self, head: FileHead) -> SlotTextLayout | None:
        layout: SlotTextLayout | None
        text_format = self._format_of(head)
        if text_format == "delimited":
            layout = self._delimited_layout(head)
            if layout is None:
                return None
            has_column = layout.has_column
        elif text_format == "jsonl":
            from feedmill.slots.inputs.json_lines import detect_json_lines  # It loads pyarrow.

            layout = detect_json_lines(head, self._wanted)
            has_column = layout.has_column
        else:
            layout = named_text_layout(text_format, self._columns)
            has_column = partial(has_named_column, head, text_format)
        folder_columns = find_folder_columns(head.file, self._wanted, has_column)
        return replace(layout, folder_columns=folder_columns) if folder_columns else layout

    def _expected_table(self, head: FileHead) -> Expected | None:
        return self._expected_tables.of(head) if self._format_of(head) == "delimited" else None

    def _delimited_layout(self, head: FileHead) -> DelimitedLayout | None:
        table = self._detect_table(head)
        if table is None:
            return None
        if self._last_table is None or self._last_table[0] is not table:
            raise_unless_rows_fit(head, table)
            self._last_table = table, delimited_layout(table, self._wanted)
        return self._last_table[1]

    def _format_of(self, head: FileHead) -> TextFormat:
        """Return the spec's format, or else the one that a file's first rows show."""
        spec = self._spec
        if spec.format in ("delimited", "jsonl"):
            return spec.format
        if _LIBSVM_LINE.fullmatch(head.first_line) and not self._has_listed_columns(head):
            advice = "Set generator in place of spec: docs/slots.md has one for libsvm."
            raise question(head.file.url, None, head.first_line, "this is libsvm, which a spec does not read", advice)
        if spec.format:
            return spec.format
        could_be_named = b":" in head.first_line or not head.first_line.strip()
        if not could_be_named and not head.contains("{"):  # This spares most tiny files a scan.
            return "delimited"

        rows = [words for _, words in head.rows(_WORDS)]
        if not rows:
            return "delimited"
        if rows[0] == [b"["] or rows[0][0].startswith(b"[{"):
            raise DataError(f"{head.file.url} is one JSON array. Save it as JSON Lines, with an object on each line.")
        objects = [words for words in rows if words[0].startswith(b"{") and words[-1].endswith(b"}")]
        if 2 * len(objects) >= len(rows):
            return "jsonl"
        if spec.columns or head.file.text_options.separator:
            return "delimited"
        return detect_named_format(head.file.url, rows, list(self._columns)) or "delimited"

    def _has_listed_columns(self, head: FileHead) -> bool:
        """Whether rows such as ``1 12:30`` are just the spec's columns."""
        listed = self._spec.columns or []
        return bool(listed) and all(len(words) == len(listed) for _, words in head.rows(_WORDS))
