"""Which columns hold an edge's source, target and weight, in text and in tables alike.

The shared detector gives the roles their columns. This adds what only a graph knows: which other columns could be a
weight, and when the two ends may be of different kinds.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from feedmill.errors import SettingsError, question, quote, setting
from feedmill.graph.settings import GraphSettings
from feedmill.sources.files import InputFile
from feedmill.sources.tables import find_columns
from feedmill.sources.text import column_names
from feedmill.sources.text.evidence import Column, columns_of
from feedmill.sources.text.expected import Role
from feedmill.sources.text.roles import find_named

SOURCE = "source"
TARGET = "target"
WEIGHT = "weight"

#: Each role's position among a file's own columns.
EdgeColumns = dict[str, int]
#: The value of each role that a ``key=value`` folder gives, after that key.
FolderCells = dict[str, tuple[str, str | None]]

#: How many of a file's first rows are evidence.
SAMPLE_ROWS = 200


def _end_names(words: str, number: int, thing: str) -> tuple[str, ...]:
    directions = [word + suffix for word in words.split() for suffix in ("", "id", "node", "nodeid")]
    return (*directions, f"node{number}", f"id{number}", f"vertex{number}", thing, f"{thing}id")


_ROLES = (
    Role(SOURCE, "id", _end_names("source src from head start subject", 1, "user"), setting="columns"),
    Role(TARGET, "id", _end_names("target tgt dst dest destination to tail end object", 2, "item"), setting="columns"),
    Role(WEIGHT, "number", ("weight", "weights", "edge_weight"), required=False, setting="columns"),
)
# These say how strong a tie is, where no column is named weight. A distance or a cost says the opposite.
# pandas saves the counts of groupby().size() under the name 0.
_STRENGTH = Role(
    WEIGHT, "number", ("w", "wt", "strength", "score", "combined_score", "similarity", "rating", "count", "value", "0")
)
# Numbers under such a name are no amounts.
_NO_AMOUNT = re.compile(r"(year|month|week|hour|dt|ds|label|type|kind|class|category|split|[ _]at)\Z|\Aunnamed|\Ais_")
_ID_SUFFIX = re.compile(r"[\W_]*ids?\Z")

# Fewer negative values than this are bad rows. More show that the column holds no weights.
_MIN_NEGATIVES = 3
_MIN_NEGATIVE_SHARE = 0.05
# An edge list of numbers seldom has more than its ends, a weight and a time.
_USUAL_WIDTH = 4


@dataclass(frozen=True)
class Sample:
    """A file's first rows."""

    url: str
    #: Empty if the columns have none.
    names: Sequence[str]
    #: Each row's line, if it has one, and its cells.
    rows: Sequence[tuple[int | None, Sequence[bytes]]]
    width: int

    def columns(self) -> list[Column]:
        return columns_of(self.names, [cells for _, cells in self.rows], self.width)

    def question(self, doubt: str, advice: str) -> SettingsError:
        line, cells = self.rows[0] if self.rows else (None, None)
        return question(self.url, line, cells, doubt, advice)


class UnlikeEnds(NamedTuple):
    """Two ends that must not share an id, as their names stand for different things."""

    url: str
    source: str
    target: str

    def question(self, shared: str, line: int | None = None, row: Sequence[bytes] | None = None) -> SettingsError:
        """Return the question for the ids that they have in common."""
        types = [re.sub(r"[:\s]+", "_", _ID_SUFFIX.sub("", name.lower())) for name in (self.source, self.target)]
        return question(
            self.url,
            line,
            row,
            f"{quote(self.source)} and {quote(self.target)} seem to be different things, but share {shared}",
            f"Set {setting('node_types', types)} to keep them apart, "
            f"or {setting('node_types', ['node'])} if they are one kind of node.",
        )


def edge_roles(settings: GraphSettings) -> tuple[Role, ...]:
    """Return the roles, with the user's choice of columns."""
    if not settings.columns:
        return _ROLES
    return tuple(
        replace(role, chosen=chosen, required=True) for role, chosen in zip(_ROLES, settings.columns, strict=False)
    )


def has_folder_for_role(file: InputFile, roles: Sequence[Role]) -> bool:
    """Whether a ``key=value`` folder has the name of a role."""
    return any(_folder_key(file, role) for role in roles)


def take_from_folders(
    file: InputFile, roles: Sequence[Role], names: Sequence[str]
) -> tuple[FolderCells, tuple[Role, ...]]:
    """Return the cells that a file's folders give, and the roles that are left for its own columns.

    :param names: Those of its own columns. If it may have no header, the cells of its first row.
    """
    own_names = {role.name: _own_name(role, names) for role in roles}
    cells: FolderCells = {}
    for role in roles:
        key = _folder_key(file, role)
        if key is None or own_names[role.name] is not None:
            continue
        # source=web/ above a file that has both ends says where it came from.
        other_end = TARGET if role.name == SOURCE else SOURCE
        if role.kind == "number" or role.chosen is not None or own_names[other_end] is not None or len(names) == 1:
            cells[role.name] = (key, file.all_partitions[key])
    if not cells:
        return cells, tuple(roles)
    left = [role for role in roles if role.name not in cells]
    return cells, tuple(replace(role, chosen=own_names[role.name] or role.chosen) for role in left)


class ColumnJudge:
    """Completes the detector's choice of columns, so that all files with the same names are read alike."""

    def __init__(self, settings: GraphSettings) -> None:
        self._settings = settings
        self._names_by_role: dict[frozenset[str], dict[str, str]] = {}
        self.unlike_ends: UnlikeEnds | None = None

    def _known_columns(self, names: Sequence[str]) -> EdgeColumns | None:
        """Return the columns of a file whose names an earlier file had, in any order."""
        known = self._names_by_role.get(frozenset(names))
        return None if known is None else {role: names.index(name) for role, name in known.items()}

    def complete(self, sample: Sample, columns: EdgeColumns, folder_cells: FolderCells) -> EdgeColumns:
        """Return the columns with any weight that the detector does not know. Asks if the choice is in doubt."""
        known = self._known_columns(sample.names)
        if known is not None:
            return known
        if not self._settings.columns:
            if sample.names and WEIGHT not in columns and WEIGHT not in folder_cells:
                columns = columns | _find_weight(sample, columns)
            _refuse_matrix(sample)
            _refuse_unusable_weights(sample, columns)
        self._note_unlike_ends(sample, columns, folder_cells)
        are_distinct = len(set(sample.names)) == sample.width
        if sample.rows and are_distinct and not self._settings.columns:
            self._names_by_role[frozenset(sample.names)] = {role: sample.names[at] for role, at in columns.items()}
        return columns

    def _note_unlike_ends(self, sample: Sample, columns: EdgeColumns, folder_cells: FolderCells) -> None:
        if not sample.names or self._settings.node_types or self._settings.num_nodes:
            return
        source, target = (
            folder_cells[end][0] if end in folder_cells else sample.names[columns[end]] for end in (SOURCE, TARGET)
        )
        if not column_names.are_unlike(source, target):
            return
        ends = UnlikeEnds(sample.url, source, target)
        self.unlike_ends = self.unlike_ends or ends
        if SOURCE not in columns or TARGET not in columns:
            return
        # The job looks at all ids once it has read them. This spares most users that wait.
        sources = sample.columns()[columns[SOURCE]].distinct
        for line, cells in sample.rows:
            if len(cells) == sample.width and cells[columns[TARGET]] in sources:
                raise ends.question(f"the id {quote(cells[columns[TARGET]])}", line, cells)


def ask_about_signs(url: str, line: int | None, row: bytes | Sequence[bytes], labels: list[int | str]) -> SettingsError:
    """Return the question for values that may be negative. ``labels`` are those of the two ends and of the values."""
    return question(
        url,
        line,
        row,
        "the values have signs, and a weight cannot be negative",
        f"Set {setting('columns', labels[:2])} to leave them out, or {setting('columns', labels)} if they are weights.",
    )


def _folder_key(file: InputFile, role: Role) -> str | None:
    """Return the key of the folder that has a role's name. One above the source counts only if the user names it."""
    return _own_name(role, list(file.partitions if role.chosen is None else file.all_partitions))


def _own_name(role: Role, names: Sequence[str]) -> str | None:
    if role.chosen is None:
        position = find_named(role, names)
    elif role.chosen_name is not None:
        [position] = find_columns(names, [role.chosen_name])
    else:
        position = None
    return None if position is None else names[position]


def _find_weight(sample: Sample, columns: EdgeColumns) -> EdgeColumns:
    """Return a column that says how strong each edge is, if there is one. Asks about any other amount."""
    all_columns = sample.columns()
    others = [column for column in all_columns if column.position not in columns.values()]
    candidates = [column for column in others if column.holds_numbers or not sample.rows]
    place = find_named(_STRENGTH, [column.name for column in candidates])
    if place is not None:
        return {WEIGHT: candidates[place].position}
    for column in candidates:
        if _could_be_weight(column, is_whole_file=len(sample.rows) < SAMPLE_ROWS):
            ends = _labels(all_columns, columns.values())
            raise sample.question(
                f"the column {quote(column.name)} could be a weight",
                f"Set {setting('columns', [*ends, column.label])} if it is, "
                f"or {setting('columns', ends)} to leave it out.",
            )
    return {}


def _could_be_weight(column: Column, is_whole_file: bool) -> bool:
    name = column.name
    tests = (column_names.names_id, column_names.names_time, column_names.names_row_number, column_names.names_relation)
    if _NO_AMOUNT.search(name.lower()) or any(test(name) for test in tests):
        return False
    if is_whole_file and len(column.distinct) < 2:
        return False  # Equal weights are as good as none.
    return not column.holds_unix_times and not (column.position == 0 and column.is_row_number)


def _refuse_matrix(sample: Sample) -> None:
    """Ask if numbers with no header are as wide as they are long, or wider."""
    if sample.names or sample.width <= _USUAL_WIDTH or not 1 < len(sample.rows) <= sample.width:
        return
    if all(column.holds_numbers for column in sample.columns()):
        raise sample.question(
            f"these rows of {sample.width:,} numbers could be a matrix, or the sources above the targets",
            f"Save one edge on each line. If each is one already, set {setting('columns', [0, 1])} "
            f"or, with a weight, {setting('columns', [0, 1, 2])}.",
        )


def _refuse_unusable_weights(sample: Sample, columns: EdgeColumns) -> None:
    """Ask if a column of weights is empty, or often negative. Its rows are then not the ones to blame."""
    if WEIGHT not in columns:
        return
    position = columns[WEIGHT]
    labels = _labels(sample.columns(), columns.values())
    if len(sample.rows) > 1 and not sample.columns()[position].cells:
        raise sample.question("the weights are missing", f"Set {setting('columns', labels[:2])} to leave them out.")
    negatives = [row for row in sample.rows if position < len(row[1]) and row[1][position].startswith(b"-")]
    if len(negatives) >= max(_MIN_NEGATIVES, _MIN_NEGATIVE_SHARE * len(sample.rows)):
        raise ask_about_signs(sample.url, *negatives[0], labels)


def _labels(columns: Sequence[Column], positions: Collection[int]) -> list[int | str]:
    return [columns[position].label for position in positions]
