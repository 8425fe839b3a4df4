"""The columns that a table's input has, in text and in Parquet alike, and the doubts that only this job can have."""

from collections.abc import Sequence
from typing import NamedTuple

from feedmill.errors import SettingsError, question, quote, setting
from feedmill.params.settings import ParamSettings
from feedmill.sources.files import InputFile
from feedmill.sources.tables import find_columns
from feedmill.sources.text.column_names import names_id, plain_name
from feedmill.sources.text.evidence import Column
from feedmill.sources.text.expected import Role

KEY_NAMES = ("key", "feasign", "id", "word", "token", "node", "name")
_VECTOR_NAMES = ("vector", "embedding", "emb", "features")

# A log of updates may list each key a few times. A label or a category under a header repeats far sooner than that.
_MAX_REPEATED_SHARE = 0.9
_MAX_REPEATED_SHARE_UNDER_A_HEADER = 0.25


def key_role(settings: ParamSettings) -> Role:
    return Role("key", "key", KEY_NAMES, chosen=settings.key_column, setting="key_column")


def slot_role(required: bool) -> Role:
    return Role("slot", "integer", ("slot",), required=required)


def vector_role(settings: ParamSettings) -> Role:
    return Role("vector", "number", _VECTOR_NAMES, run=True, chosen=settings.vector_column, setting="vector_column")


def names_key(name: str) -> bool:
    return plain_name(name) in KEY_NAMES or names_id(name)


def slot_folder(file: InputFile, table_has_slots: bool) -> str | None:
    """Return the name by which a file's folders give its slot. One above the source counts if a slot is expected."""
    folders = list(file.all_partitions if table_has_slots else file.partitions)
    if not folders:
        return None
    (position,) = find_columns(folders, ["slot"])
    return None if position is None else folders[position]


class VectorOrder:
    """Keeps a vector's named columns in the order of the first file that had them, however later ones list them."""

    def __init__(self) -> None:
        self._first_names: list[str] = []

    def arrange(self, names: Sequence[str], positions: tuple[int, ...]) -> tuple[int, ...]:
        by_name = {names[position]: position for position in positions} if names else {}
        if len(by_name) < len(positions):
            return positions  # They have no names, or none that tell them apart.
        self._first_names = self._first_names or list(by_name)
        if by_name.keys() != set(self._first_names):
            return positions
        return tuple(by_name[name] for name in self._first_names)


class FirstRows(NamedTuple):
    """The first rows of a file, as the evidence for a question."""

    url: str
    #: Of the first row.
    line: int | None
    #: Empty if the columns have none.
    names: Sequence[str]
    rows: Sequence[Sequence[bytes]]

    def ask(self, doubt: str, advice: str) -> SettingsError:
        return question(self.url, self.line, self.rows[0] if self.rows else None, doubt, advice)

    def refuse_ids_among_values(self, positions: Sequence[int]) -> None:
        """Ask if a column such as ``item_id`` would become a value of the vector."""
        for position in positions if self.names else ():
            name = self.names[position]
            if names_id(name) and Column(position, name, self.rows).holds_integers:
                raise self.ask(
                    f"the column {quote(name)} holds ids, but would be part of the vector",
                    "Set vector_column to the vector's columns, such as \"e*\", and key_column to the key's.",
                )

    def guess_at(self, position: int) -> "GuessedKey | None":
        """Return the key's column as a guess, unless its name says what it is."""
        name = self.names[position] if self.names else None
        if name and names_key(name):
            return None
        return GuessedKey(self._replace(rows=self.rows[:1]), name or position)


class GuessedKey(NamedTuple):
    """A column that was taken for the key by its place or its values."""

    first_rows: FirstRows
    column: str | int

    def ask_if_repetitive(self, rows: int, repeats: int) -> None:
        """Raise SettingsError if the column has turned out to be far from unique."""
        limit = _MAX_REPEATED_SHARE_UNDER_A_HEADER if self.first_rows.names else _MAX_REPEATED_SHARE
        if repeats > limit * rows:
            raise self.first_rows.ask(
                f"column {self.column!r} may not be the key, as it gives only {rows - repeats:,} keys in {rows:,} rows",
                f"Set key_column to the key's column, or {setting('key_column', self.column)} "
                "if each key's last row counts.",
            )
