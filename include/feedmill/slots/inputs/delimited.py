"""Reads TSV and CSV files as batches of fields. The shared detector finds out how they are written."""

from dataclasses import dataclass

import numpy as np

from feedmill.errors import question
from feedmill.slots.inputs.batch import FieldBatch, SlotTextLayout
from feedmill.slots.inputs.brackets import with_bracket_lists
from feedmill.slots.inputs.wanted import WantedColumn
from feedmill.sources.tables import find_columns
from feedmill.sources.text.expected import Expected, Role
from feedmill.sources.text.head import FileHead, usual_width
from feedmill.sources.text.layout import TableLayout
from feedmill.sources.text.rows import BlockRows, describe_fields
from feedmill.sources.text.separators import candidate_dialects

_NO_HEADER_ADVICE = "If the file has no header, list columns in the spec. If it is named text, give its format there."


@dataclass(frozen=True, kw_only=True)
class DelimitedLayout(TableLayout, SlotTextLayout):
    """A file whose rows all have the same columns."""

    wanted: list[WantedColumn]
    #: The place of each feature's column in a row, or 0 for one that the file lacks.
    feature_positions: list[int]

    def to_batch(self, rows: BlockRows) -> FieldBatch:
        # Blank cells are usual here, so one too many means that the columns have shifted.
        rows.require_width(self.width, f"{self.width} columns", trailing_separators=False)
        text_size = 2 * rows.block.size  # The scanner copies quoted cells to after the lines.
        column_offsets = np.array(self.feature_positions)
        batch = FieldBatch(rows.cells, text_size, rows.firsts, column_offsets, decimal_mark=ord(rows.decimal))
        return with_bracket_lists(batch, self.wanted, rows.block.size)

    def has_column(self, name: str) -> bool:
        return self.position(name) is not None


def delimited_layout(table: TableLayout, wanted: list[WantedColumn]) -> DelimitedLayout:
    positions = {role: places[0] for role, places in table.roles}
    feature_positions = [positions.get(column.name, 0) for column in wanted]
    return DelimitedLayout(**vars(table), wanted=wanted, feature_positions=feature_positions)


class ExpectedTables:
    """Says what table a spec expects in each file. That depends only on the keys of the file's folders.

    :param listed: The spec's ``columns``, or none.
    """

    def __init__(self, wanted: list[WantedColumn], listed: list[str]) -> None:
        self._columns = list(dict.fromkeys(column.name for column in wanted))
        self._listed = listed
        self._by_folder_keys: dict[tuple[str, ...], tuple[Expected, Expected]] = {}

    def of(self, head: FileHead) -> Expected:
        keys = tuple(head.file.all_partitions)
        if keys not in self._by_folder_keys:
            self._by_folder_keys[keys] = self._with_and_without(keys)
        with_keys, without_keys = self._by_folder_keys[keys]
        if with_keys is without_keys or self._has_all_listed(head, with_keys):
            return with_keys
        return without_keys

    def _with_and_without(self, keys: tuple[str, ...]) -> tuple[Expected, Expected]:
        """Return the table with all listed columns, and without the folders' keys, which Hive leaves out of a file."""
        places = find_columns(keys, self._columns)
        roles = tuple(
            Role(name, "any", required=place is None, chosen=name)
            for name, place in zip(self._columns, places, strict=True)
        )
        places = find_columns(keys, self._listed)
        own_names = [name for name, place in zip(self._listed, places, strict=True) if place is None]
        with_keys = Expected(roles, separator="\t", names=self._listed, advice=_NO_HEADER_ADVICE)
        if own_names == self._listed:
            return with_keys, with_keys
        return with_keys, Expected(roles, separator="\t", names=own_names, advice=_NO_HEADER_ADVICE)

    def _has_all_listed(self, head: FileHead, expected: Expected) -> bool:
        for dialect in candidate_dialects(head, expected):
            rows = head.rows(dialect)
            width = usual_width(rows, len) if rows else 0
            if width > 1:
                return width == len(self._listed)
        return False


def raise_unless_rows_fit(head: FileHead, table: TableLayout) -> None:
    """Stop if none of a file's first rows has the count of columns that the spec lists. No bad row is the cause."""
    if table.has_header or len(table.sample) < 2 or any(len(cells) == table.width for _, cells in table.sample):
        return
    line, _ = table.sample[0]
    doubt = f"expected {table.width} columns, but the rows have {describe_fields(usual_width(list(table.sample), len))}"
    raise question(head.file.url, line, head.line(line), doubt, "Correct columns in the spec, or set separator.")
