"""Gives each of a job's roles its column: by the user's choice, by name, and then by the values. For any format."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import combinations

from feedmill.errors import SettingsError, question, quote, setting
from feedmill.sources.tables import find_columns
from feedmill.sources.text import column_names
from feedmill.sources.text.column_names import plain_name
from feedmill.sources.text.evidence import Column, columns_of
from feedmill.sources.text.expected import Expected, Role

#: Each role's columns. A role that has none is left out.
Positions = dict[str, tuple[int, ...]]

# In fewer rows, counting up or repeating is no sign of anything.
_MIN_COUNTING_ROWS = 3
_MIN_RELATION_ROWS = 12
_MIN_REPEATING_ROWS = 20
# A column has a handful of values if it has no more than this, and its neighbours several times as many.
_HANDFUL = 20
_SEVERAL = 3
# An integer of this many digits among fractions is an id rather than a vector's first value.
_ID_DIGITS = 3
_MAX_LISTED_COLUMNS = 30


def assign_roles(
    expected: Expected,
    names: Sequence[str],
    rows: Sequence[Sequence[bytes]],
    url: str,
    line: int | None = None,
    width: int | None = None,
) -> Positions:
    """Return the columns of each role, or raise SettingsError if that is in doubt.

    :param names: The columns' names. With none, ``width`` says how many columns there are.
    :param rows: The first rows, as text. A missing value is empty, and a list starts and ends with a bracket.
    :param line: The line of the first of those rows.
    """
    columns = columns_of(names, rows, len(names) if width is None else width)
    return _Assignment(expected, columns, url, line, rows[0] if rows else None).complete()


def find_named(role: Role, names: Sequence[str]) -> int | None:
    """Return the position of the column that has the best of a role's usual names."""
    plain_names = [plain_name(name) for name in names]
    for name in map(plain_name, role.names):
        if name and name in plain_names:
            return plain_names.index(name)
    return None


class _Assignment:
    """The roles that have their columns so far."""

    def __init__(
        self, expected: Expected, columns: list[Column], url: str, line: int | None, row: Sequence[bytes] | None
    ) -> None:
        self._expected = expected
        self._columns = columns
        self._names = [column.name for column in columns if column.has_name]
        self._url = url
        self._line = line
        self._row = row
        self._positions: Positions = {}

    def complete(self) -> Positions:
        self._assign_chosen()
        self._assign_named()
        ends = self._open(self._expected.of_kind("id"))
        if len(ends) == 2:
            self._assign_ends(ends)
        for key in self._open(self._expected.of_kind("key")):
            self._assign(key, self._find_key(key))
        for role in self._open(self._expected.roles):
            if role.run:
                self._assign(role, *self._find_run(role))
            elif role.required:
                self._assign(role, self._find_required(role))
            elif not self._names and role.kind == "number":
                self._assign_optional(role)
        return {role.name: self._positions[role.name] for role in self._expected.roles if role.name in self._positions}

    def _open(self, roles: Sequence[Role]) -> list[Role]:
        return [role for role in roles if role.name not in self._positions]

    def _free(self, at_least: int = 0) -> list[Column]:
        """Return the columns that have no role yet."""
        taken = {position for positions in self._positions.values() for position in positions}
        free = [column for column in self._columns if column.position not in taken]
        if len(free) < at_least:
            wanted = ", ".join(role.name for role in self._expected.roles if role.required)
            raise SettingsError(f"{self._url}: expected a column for each of {wanted}. It has: {self._listed()}.")
        return free

    def _assign(self, role: Role, *columns: Column) -> None:
        self._positions[role.name] = tuple(column.position for column in columns)

    def _ask(self, doubt: str, advice: str) -> SettingsError:
        return question(self._url, self._line, self._row, doubt, advice)

    def _listed(self) -> str:
        if not self._names:
            return f"positions 0 to {len(self._columns) - 1}"
        more = ", …" if len(self._names) > _MAX_LISTED_COLUMNS else ""
        return ", ".join(map(quote, self._names[:_MAX_LISTED_COLUMNS])) + more

    # By the user's choice, and by name

    def _assign_chosen(self) -> None:
        roles = [role for role in self._expected.roles if role.chosen is not None]
        found = find_columns(self._names, [str(role.chosen) for role in roles])
        taken: set[Column] = set()
        for role, position in zip(roles, found, strict=True):
            columns = self._chosen_columns(role, position)
            if not columns and role.required:
                raise SettingsError(f"{self._url} has no column {role.chosen!r}. It has: {self._listed()}.")
            if role.kind != "any" and not taken.isdisjoint(columns):
                wanted = ", ".join(role.name for role in roles)
                raise SettingsError(f"{self._url}: {wanted} need a column each. Set {role.setting}.")
            taken.update(columns)
            if columns:
                self._assign(role, *columns)

    def _chosen_columns(self, role: Role, named_position: int | None) -> list[Column]:
        """Return the columns that a choice stands for. An id's digits are a position, as pandas may name it so."""
        is_position = role.chosen_name is None
        if is_position and int(str(role.chosen)) in range(len(self._columns)):
            return [self._columns[int(str(role.chosen))]]
        if named_position is not None:
            return [self._columns[named_position]]
        if role.run:
            return [column for column in self._free() if fnmatchcase(column.name, str(role.chosen))]
        if role.required or role.kind == "any":
            return []
        raise SettingsError(f"{self._url} has no column {role.chosen!r}. It has: {self._listed()}.")

    def _assign_named(self) -> None:
        roles = [role for role in self._open(self._expected.roles) if role.names and not role.run]
        for role in roles if self._names else ():
            free = self._free()
            place = find_named(role, [column.name for column in free])
            # A column named id may be the label, or the text beside it.
            if place is not None and not (role.kind == "integer" and free[place].holds_text):
                self._assign(role, free[place])
        # One end's name says too little: user_id stands first beside item_id, and second beside seller_id.
        ends = [role for role in roles if role.kind == "id"]
        if self._open(ends):
            for role in ends:
                self._positions.pop(role.name, None)
        for key in roles:
            if key.kind == "key" and key.name in self._positions:
                self._check_named_key(key)
        for label in self._expected.of_kind("integer"):
            if label in roles and label.name in self._positions:
                self._check_named_integer(label)

    def _check_named_integer(self, role: Role) -> None:
        """Ask if a role has fallen to a column named ``id``, which may be the table's own key, beside integers."""
        [position] = self._positions[role.name]
        column = self._columns[position]
        rivals = [other for other in self._free() if other.holds_integers]
        if rivals and column_names.names_row_id(column.name) and column.is_unique:
            raise self._ask(
                f"the {role.name} could be {quote(column.name)} or {quote(rivals[0].name)}",
                f"Name its column {role.names[0]} in the header.",
            )

    # Two ends

    def _assign_ends(self, ends: list[Role]) -> None:
        free = self._free(at_least=2)
        while len(free) > 2 and _is_no_id(*free[:3]):
            del free[0]
        if len(free) > 2 and self._is_row_id(ends[0], *free[:3]):
            del free[0]
        if len(free) > 2 and self._is_relation(ends[0], *free[:3]):
            del free[1]
        self._check_no_better_ends(ends[0], free)
        self._assign(ends[0], free[0])
        self._assign(ends[1], free[1])

    def _check_no_better_ends(self, role: Role, free: list[Column]) -> None:
        """Ask if the first two columns do not look like a pair of ends, and two others do."""
        first, second = free[:2]
        if not self._names or column_names.name_two_ends(first.name, second.name):
            return
        if first.shares_values(second) and not column_names.are_unlike(first.name, second.name):
            return
        for source, target in combinations(free[:_MAX_LISTED_COLUMNS], 2):
            if column_names.name_two_ends(source.name, target.name) and source.shares_values(target):
                raise self._ask(
                    f"the ends could be {quote(source.name)} and {quote(target.name)}, or the columns that come first",
                    f"Set {_choice(role, source, target)} or {_choice(role, first, second)}.",
                )

    def _is_row_id(self, role: Role, first: Column, second: Column, third: Column) -> bool:
        """Whether the first of three columns is the table's own key. Asks where it could be an end too."""
        if not first.is_unique or third.is_measurement or third.holds_dates:
            return False
        counts_rows = first.is_row_number and len(first.cells) >= _MIN_COUNTING_ROWS
        are_ends = second.shares_values(third) and second.cells != third.cells and not first.shares_values(second)
        have_id_names = column_names.names_id(second.name) and column_names.names_id(third.name)
        if column_names.names_row_id(first.name):
            if column_names.names_other_row(second.name) and not have_id_names:
                return False
            if have_id_names and are_ends:
                return True
            is_in_doubt = first.is_row_number or have_id_names or are_ends
        else:
            are_alike = are_ends and third.holds_integers == second.holds_integers
            is_in_doubt = counts_rows and (have_id_names or are_alike or _follow_an_index(second, third))
        if not is_in_doubt:
            return False
        raise self._ask(
            "the first column could be an id, or only the row's number",
            f"Set {_choice(role, second, third)} to leave it out, or {_choice(role, first, second)}.",
        )

    def _is_relation(self, role: Role, first: Column, middle: Column, last: Column) -> bool:
        """Whether a column says how its neighbours are related. Asks where it could be an end too."""
        if column_names.names_relation(middle.name):
            return True
        if column_names.names_event(middle.name) and middle.holds_text and plain_name(last.name).endswith("id"):
            return True
        if last.is_measurement or last.holds_dates or first.holds_text != last.holds_text:
            return False
        stands_apart = middle.holds_text and not middle.shares_values(first) and not middle.shares_values(last)
        is_between_ends = stands_apart and first.shares_values(last)
        if is_between_ends and last.holds_text:
            return True
        repeats = 2 * len(middle.distinct) <= len(middle.cells)
        if not (is_between_ends and repeats) and not _is_handful_between_ids(first, middle, last):
            return False
        raise self._ask(
            "the second column has so few values that it could be a relation between its neighbours",
            f"Set {_choice(role, first, last)} if it is, or {_choice(role, first, middle)} if it holds ids.",
        )

    # A key and its values

    @property
    def _has_compound_key(self) -> bool:
        """Whether an integer, such as a slot, stands beside the key, so that the key alone may repeat."""
        return any(role.required for role in self._expected.of_kind("integer"))

    def _check_named_key(self, role: Role) -> None:
        [position] = self._positions[role.name]
        key = self._columns[position]
        rivals = [column for column in self._free() if find_named(role, [column.name]) is not None]
        if key.is_row_number and rivals:
            raise self._ask_for_key(role, [key, *rivals])

    def _find_key(self, role: Role) -> Column:
        first, *others = self._free(at_least=1)
        if (
            first.is_measurement
            or first.holds_lists
            or _starts_series(first, others)
            or self._repeats_like_values(first)
        ):
            keys = [column for column in others if _could_be_key(column, others)]
            if not keys:
                raise self._ask(
                    "the rows have no key, as every column holds measurements",
                    f"Put each row's key first, or set {setting(str(role.setting), str(first.label))} if it is there.",
                )
        elif first.has_name and column_names.names_row_number(first.name):
            keys = [column for column in others if _could_be_key(column, others)]
            keys = keys or [first, *(column for column in others if column.holds_text and not column.holds_lists)]
        elif first.is_row_number and others and not self._has_compound_key:
            is_rival = len(first.cells) > 1 and _could_be_key(others[0], others)
            keys = [first, others[0]] if is_rival else [first]
        else:
            keys = [first]
        if len(keys) > 1:
            raise self._ask_for_key(role, keys)
        return keys[0]

    def _repeats_like_values(self, column: Column) -> bool:
        """Whether a column is small integers that repeat all the time, as in a matrix of counts."""
        if self._has_compound_key or len(column.cells) < _MIN_REPEATING_ROWS:
            return False
        is_repetitive = _SEVERAL * len(column.distinct) <= len(column.cells)
        return is_repetitive and all(other.holds_integers for other in self._columns) and len(self._columns) > _SEVERAL

    def _ask_for_key(self, role: Role, keys: list[Column]) -> SettingsError:
        choices = " or ".join(setting(str(role.setting), str(key.label)) for key in keys)
        return self._ask("more than one column could be the key", f"Set {choices}.")

    def _find_run(self, role: Role) -> list[Column]:
        free = self._free()
        if role.kind != "number" or not free:
            return free
        if free[0].position == 0 and self._is_index(free[0]):
            del free[0]
        if not self._names:
            return free
        free = [column for column in free if column.name or column.cells]  # A separator may end each line.
        place = find_named(role, [column.name for column in free])
        if place is not None and not free[place].holds_numbers:
            return [free[place]]
        lists = [column for column in free if column.holds_lists]
        if len(lists) > 1:
            choices = " or ".join(setting(str(role.setting), column.name) for column in lists)
            raise self._ask("more than one column holds vectors", f"Set {choices}.")
        return lists or self._numbered_or_all(role, [column for column in free if not column.holds_text] or free)

    def _is_index(self, column: Column) -> bool:
        """Whether a column before the key numbers the rows."""
        if column.has_name and (column_names.names_row_number(column.name) or column_names.names_id(column.name)):
            return True
        return column.is_row_number and len(column.cells) > 1

    def _numbered_or_all(self, role: Role, columns: list[Column]) -> list[Column]:
        """Return the columns of a vector. Asks about a column such as ``year`` among ``e0, e1, ...``."""
        stem = columns[len(columns) // 2].name.rstrip("0123456789") if columns else ""
        numbered = [column for column in columns if column.name.removeprefix(stem).isdecimal()]
        others = [column for column in columns if column not in numbered]
        strays = [column for column in others if column.holds_integers or column.holds_unix_times]
        if len(numbered) < 2 or not strays or not numbered[0].is_measurement:
            return columns
        raise self._ask(
            f"the column {quote(strays[0].name)} could be part of the vector or not",
            f"Set {setting(str(role.setting), f'{stem}[0-9]*')} to leave it out, or {setting(str(role.setting), '*')}.",
        )

    # Other roles

    def _find_required(self, role: Role) -> Column:
        free = self._free(at_least=1)
        is_index = free[0].has_name and not free[0].name and free[0].is_row_number
        if role.kind == "integer" and is_index:
            if len(free) == 1:
                raise self._ask(
                    f"the only column that could be the {role.name} numbers the rows, as pandas' index does",
                    f"Add a column named {role.names[0]}, or give the first column that name.",
                )
            del free[0]
        could_be_anywhere = role.kind == "integer" and self._open(self._expected.of_kind("any"))
        if not could_be_anywhere:
            return free[0]
        counts = [sum(map(bytes.isdigit, column.cells)) for column in free]
        if max(counts) > 0 and counts.count(max(counts)) > 1:
            choices = f" to {role.choices}" if role.choices else ""
            raise self._ask(f"either column could be the {role.name}", f"Set {role.setting}{choices}.")
        return free[counts.index(max(counts))]

    def _assign_optional(self, role: Role) -> None:
        """Give a role of a table with no header the column after the others, if there is one."""
        taken = [positions[0] for positions in self._positions.values()]
        if max(taken) + 1 >= len(self._columns):
            return
        column = self._columns[max(taken) + 1]
        without = setting(str(role.setting), taken)
        if role.kind == "number" and column.holds_unix_times:
            raise self._ask(
                f"column {column.position} looks like Unix times",
                f"Set {without} to leave it out, or {setting(str(role.setting), [*taken, column.position])} "
                f"if it is a {role.name}.",
            )
        if role.kind == "number" and column.holds_text:
            raise self._ask(
                f"column {column.position} holds text, where a {role.name} would be",
                f"Set {without} to leave it out, or {setting(str(role.setting), [taken[0], column.position])} "
                "if it holds the other end.",
            )
        self._assign(role, column)


def _choice(role: Role, *columns: Column) -> str:
    return setting(str(role.setting), [column.label for column in columns])


def _is_no_id(first: Column, second: Column, third: Column) -> bool:
    """Whether the first of three named columns is an index, a time or a measurement."""
    if not first.has_name or third.is_measurement:
        return False
    if column_names.names_row_number(first.name):
        is_matrix = plain_name(second.name) in ("col", "column")
        return (first.is_unique or not first.name) and not is_matrix
    is_time = column_names.names_time(first.name) and (first.holds_dates or first.holds_unix_times)
    is_quantity = column_names.names_quantity(first.name) and first.holds_numbers
    return is_time or is_quantity or first.is_measurement


def _follow_an_index(second: Column, third: Column) -> bool:
    """Whether two columns with no names could be the ends, as the last has too many integers to be a plain weight."""
    if third.has_name or second.is_unique or not second.holds_integers or not third.holds_integers:
        return False
    return len(third.distinct) > _HANDFUL and second.shares_values(third) and second.largest <= 2 * third.largest


def _is_handful_between_ids(first: Column, middle: Column, last: Column) -> bool:
    values = len(middle.distinct)
    if not 0 < values <= _HANDFUL or _SEVERAL * values > min(len(first.distinct), len(last.distinct)):
        return False
    if last.holds_text:
        return True
    # The last column could be a weight, and the middle one a few hubs. Relations are numbered from the start.
    is_numbered = middle.holds_text or (values > 1 and middle.largest <= 2 * values)
    are_alike = first.largest <= 2 * last.largest and last.largest <= 2 * first.largest
    return is_numbered and are_alike and len(middle.cells) >= _MIN_RELATION_ROWS


def _starts_series(first: Column, others: list[Column]) -> bool:
    """Whether a column of numbers is named as ``e0`` is before ``e1``."""
    stem = first.name.rstrip("01")
    if not others or stem == first.name or not first.holds_numbers:
        return False
    if not stem and first.holds_integers and others[0].is_measurement:
        return False  # pandas numbers a column of keys like any other.
    return others[0].name in (f"{stem}1", f"{stem}2")


def _could_be_key(column: Column, others: list[Column]) -> bool:
    """Whether a column has an id's name, or is unique and unlike the vector's values among ``others``."""
    if column.is_measurement or column.holds_lists:
        return False
    if column_names.names_id(column.name):  # Its keys may repeat, where the last row wins.
        return True
    if not column.is_unique:
        return False
    if column.holds_text:
        return True
    last = others[-1] if others[-1] is not column else others[0]
    is_long_integer = column.holds_integers and column.mostly(lambda cell: len(cell.lstrip(b"-")) >= _ID_DIGITS)
    return is_long_integer and (last.is_measurement or last.holds_lists) and (column.has_name or len(others) > 2)
