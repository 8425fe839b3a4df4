"""Adds to what the detector finds in a text file: word2vec's counts, keys of several words, and lists of values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from feedmill.core.workers import Workers
from feedmill.errors import DataError, setting
from feedmill.params.inputs.batches import INVALID_SLOT
from feedmill.params.inputs.paddle_rows import AccessorDetector
from feedmill.params.inputs.roles import (
    KEY_NAMES,
    FirstRows,
    GuessedKey,
    VectorOrder,
    key_role,
    slot_folder,
    slot_role,
    vector_role,
)
from feedmill.params.inputs.value_lists import is_list
from feedmill.params.inputs.word2vec import Counts
from feedmill.params.settings import MAX_DIM, MAX_SLOT, Accessor, ParamSettings
from feedmill.sources.files import InputFile
from feedmill.sources.reading_log import Form
from feedmill.sources.text.detection import TableDetector, detect_table
from feedmill.sources.text.dialect import BLANKS, Dialect
from feedmill.sources.text.evidence import is_majority, is_value
from feedmill.sources.text.expected import Expected, Role
from feedmill.sources.text.head import MAX_TITLE_ROWS, FileHead, filled_width, usual_width
from feedmill.sources.text.layout import TableLayout, describe_columns
from feedmill.sources.text.separators import detect_dialect, word_dialect
from feedmill.sources.values.floats import is_number

# A key, a blank and a list whose own commas must not be taken for the separator.
_KEY_AND_LIST = re.compile(rb"[^\t,;|\[\"]+ +\[[^\]\[]*\]\s*")
_DIGIT = re.compile(rb"\d")
_PADDING = b" \t,;|"
_FEASIGN_AND_SLOT = 2


@dataclass(frozen=True, eq=False)
class Announcement:
    """word2vec's counts at the top of a file. No two are equal, so such files are never parsed together."""

    url: str
    line: int
    counts: Counts


@dataclass(frozen=True, kw_only=True)
class VectorLayout(TableLayout):
    """How one text file holds vectors, or keys to delete."""

    format: str = "text"
    #: If a plain row is its key and then its values and no more, their count. Otherwise 0.
    dim: int = 0
    #: Whether the vector's cells are one list.
    is_list: bool = False
    announcement: Announcement | None = None
    #: The slot of every row, from a folder such as ``slot=3``.
    folder_slot: int | None = None
    #: Of a dump of Paddle's.
    accessor: Accessor | None = None

    @property
    def is_in_order(self) -> bool:
        """Whether the roles have all the columns, in their usual order."""
        return [position for _, positions in self.roles for position in positions] == list(range(self.width))

    def describe(self) -> Form:
        form = super().describe()
        notes = list(form.notes)
        if self.dim and self.dim != self.width - 1:
            names = [str(position) for position in range(self.dim + 1)]
            form = replace(form, columns=describe_columns(names, {"key": (0,), "vector": tuple(range(1, len(names)))}))
        if self.is_list:
            notes.append("with each vector as one list")
        if self.folder_slot is not None:
            notes.append("with slot from the folders")
        if self.accessor is not None:
            notes.append(f"with the rows of the {self.accessor} accessor")
        return replace(form, format=self.format, notes=tuple(notes))


class VectorDetector:
    """Returns the layout of each text file of one source, and holds all to one width.

    :param known_dim: The count of values that a plain row of slot 0 must have, if that is settled.
    :param known_accessor: That of the table that a delta goes on.
    """

    def __init__(
        self,
        workers: Workers,
        files: Sequence[InputFile],
        settings: ParamSettings,
        known_dim: int | None,
        table_has_slots: bool,
        known_accessor: Accessor | None,
    ) -> None:
        self._settings = settings
        self._known_dim = known_dim
        self._table_has_slots = table_has_slots
        self._expected = _expected_by_format(settings)
        self._detect_table = TableDetector(workers, files, self._expected_of)
        self._detect_accessor = AccessorDetector(files, settings, known_accessor)
        #: The detector gives the same table for files that are alike, so their layout is made only once.
        self._last_table: TableLayout | None = None
        self._last_layout: VectorLayout | None = None
        self._order = VectorOrder()
        self.guessed_key: GuessedKey | None = None
        #: That of the last of Paddle's files.
        self.accessor = known_accessor

    def __call__(self, head: FileHead) -> VectorLayout | None:
        announcement = self._announcement_of(head)
        table = self._detect_table(head)
        if table is None:
            if announcement is not None:
                announcement.counts.check_rows(head.file.url, 0)
            return None
        can_take_slot = self._settings.format == "plain" and table.position("slot") is None
        folder_slot = _folder_slot(head.file, self._table_has_slots) if can_take_slot else None
        last = self._last_layout
        if announcement or last is None or table is not self._last_table or last.folder_slot != folder_slot:
            last = self._layout_of(head, table, announcement, folder_slot)
        if self._settings.format == "paddle":
            self.accessor = self._detect_accessor(head, table)
            if last.accessor != self.accessor:
                last = replace(last, accessor=self.accessor)
        self._last_table = table
        self._last_layout = None if announcement else last
        return last

    def _expected_of(self, head: FileHead) -> Expected:
        if announcement := self._announcement_of(head):
            key, *others = self._expected.roles
            roles = (replace(key, chosen=0), *others)
            return replace(self._expected, roles=roles, skip_lines=announcement.line, header=False)
        if self._settings.separator is None and _KEY_AND_LIST.fullmatch(head.first_line):
            return replace(self._expected, separator_is_fixed=True)
        return self._expected

    def _announcement_of(self, head: FileHead) -> Announcement | None:
        """Return the counts if the first line is word2vec's, even a wrong one. Asks if it could be a row too."""
        line = 1
        text = head.first_line
        while not text.strip(_PADDING) and line <= MAX_TITLE_ROWS:
            line += 1
            text = head.line(line)
        counts = Counts.parse(text)
        if counts is None or self._settings.header is False or self._settings.format == "paddle":
            return None
        is_announced = self._settings.header or self._is_unlike_rows(head, line, counts)
        return Announcement(head.file.url, line, counts) if is_announced else None

    def _is_unlike_rows(self, head: FileHead, line: int, counts: Counts) -> bool:
        """Whether two integers cannot be a row like those below them."""
        rows = head.rows(detect_dialect(head, replace(self._expected, skip_lines=line)))
        if self._settings.format == "slotted":
            return bool(rows) and usual_width(rows) == _FEASIGN_AND_SLOT + counts.dim
        dim = usual_width(rows, _count_values) if rows else self._known_dim
        if dim == 1 and (counts.dim != 1 or not rows):
            return False
        if dim is None or counts.dim == 1:
            advice = f"Set {setting('header', True)} if it is a header, or {setting('header', False)}."
            raise head.question(line, "this could be a row, or word2vec's count of rows and of values", advice)
        return True

    def _layout_of(
        self, head: FileHead, table: TableLayout, announcement: Announcement | None, folder_slot: int | None
    ) -> VectorLayout:
        url = head.file.url
        layout = VectorLayout(**vars(table), folder_slot=folder_slot)
        if table.separator == BLANKS and not head.file.text_options.missing:
            layout = replace(layout, has_missing=False)  # A vocabulary may have the word \N.
        if announcement is not None:
            layout = replace(layout, format="word2vec text", announcement=announcement)
        if self._settings.format == "paddle":
            return replace(layout, format="Paddle dump")

        first_line = table.sample[0][0] if table.sample else None
        first_rows = FirstRows(url, first_line, table.names, [cells for _, cells in table.sample])
        if table.sample and not table.positions("vector"):
            raise first_rows.ask(
                "no column is left for the vector", "A row is a key and its values. Set separator if it has both."
            )
        if self._settings.vector_column is None:
            first_rows.refuse_ids_among_values(table.positions("vector"))
        if self._settings.key_column is None and self._settings.format == "plain":
            self.guessed_key = self.guessed_key or first_rows.guess_at(table.positions("key")[0])
        if _holds_lists(table, head.file.text_options.decimal):
            return replace(layout, is_list=True)
        roles = dict(table.roles) | {"vector": self._order.arrange(table.names, table.positions("vector"))}
        layout = replace(layout, roles=tuple(roles.items()))
        if self._settings.format == "plain" and layout.is_in_order and table.position("slot") is None:
            return replace(layout, dim=self._dim_of(url, table, announcement, is_slot_0=not folder_slot))
        return layout

    def _dim_of(self, url: str, table: TableLayout, announcement: Announcement | None, is_slot_0: bool) -> int:
        """Return the count of values in a plain row. In slot 0 it is that of the first file."""
        known_dim = self._known_dim if is_slot_0 else None
        if announcement is not None:
            announcement.counts.check_dim(url, known_dim)
            dim = announcement.counts.dim
        elif table.sample and table.separator == BLANKS:
            dim = usual_width(list(table.sample), _count_values)
        elif table.sample and table.width == 2:  # A single name may stand for all the values.
            dim = usual_width(list(table.sample)) - 1
        else:
            dim = table.width - 1
        if dim > MAX_DIM:
            raise DataError(f"{url} has vectors of more values than the limit of {MAX_DIM:,}.")
        dim = known_dim or max(1, dim)
        if is_slot_0 and table.sample:
            self._known_dim = dim
        return dim


def detect_key_layout(
    head: FileHead, settings: ParamSettings, keys_are_text: bool, has_slots: bool
) -> VectorLayout | None:
    """Return how a list of keys is written. Any word or sign can be a text key, so such a list has no header."""
    folder_slot = _folder_slot(head.file, has_slots)
    names = [*([str(settings.key_column)] if settings.key_column else []), *KEY_NAMES]
    if has_slots and folder_slot is None:
        # The setting header is for the vectors. Here it would cost the first key.
        has_header = not _DIGIT.search(head.first_line)
        table = detect_table(head, Expected((Role("key", "key", names), slot_role(required=True)), header=has_header))
        return None if table is None else VectorLayout(**vars(table))
    dialect: Dialect
    if keys_are_text:
        dialect = word_dialect(head)
    else:
        dialect = head.list_dialect({name.lower().encode() for name in [*names, ""]}, is_number)
    roles = (("key", (0,)),)
    return VectorLayout(
        **vars(dialect), width=1, roles=roles, has_header=dialect.skip_lines > 0, folder_slot=folder_slot
    )


def _expected_by_format(settings: ParamSettings) -> Expected:
    key = key_role(settings)
    if settings.format == "paddle":
        return Expected((replace(key, chosen=0), replace(vector_role(settings), chosen=None)))
    return Expected((key, slot_role(required=settings.format == "slotted"), vector_role(settings)))


def _folder_slot(file: InputFile, table_has_slots: bool) -> int | None:
    name = slot_folder(file, table_has_slots)
    if name is None:
        return None
    value = file.all_partitions[name] or ""
    is_slot = value.isascii() and value.isdecimal() and int(value) <= MAX_SLOT
    return int(value) if is_slot else int(INVALID_SLOT)


def _holds_lists(table: TableLayout, decimal: str) -> bool:
    """Whether the vector is a list in one cell, or one in brackets that the separator has cut into several."""
    positions = table.positions("vector")
    rows = [cells for _, cells in table.sample if positions and len(cells) > positions[0]]
    firsts = [cells[positions[0]] for cells in rows]
    if len(positions) == 1:
        return is_majority(sum(is_list(cell, decimal) for cell in firsts), len(list(filter(None, firsts))))
    return is_majority(sum(cell.startswith(b"[") for cell in firsts), len(firsts))


def _count_values(cells: list[bytes]) -> int:
    """Count the cells after the key, which may be several words unless it starts with a number."""
    width = filled_width(cells)
    key_words = 1
    while key_words < width - 1 and not is_value(cells[key_words]) and not is_number(cells[0]):
        key_words += 1
    return width - key_words
