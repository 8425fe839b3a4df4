"""How one text file holds a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from feedmill.sources.reading_log import SKIPPED, Form
from feedmill.sources.text.dialect import Dialect
from feedmill.sources.text.expected import Expected
from feedmill.sources.text.head import HeadRow


@dataclass(frozen=True, kw_only=True)
class TableLayout(Dialect):
    """A file's dialect, and where it has the column of each role."""

    #: How many cells a row has.
    width: int
    #: The columns' names, from this file's header or another's. Empty if there are none.
    names: tuple[str, ...] = ()
    #: Each role that has columns, with their positions.
    roles: tuple[tuple[str, tuple[int, ...]], ...]
    #: Whether the file has a header of its own.
    has_header: bool = False
    #: Whether the header is one only because the ids below it seem to be integers. Among text ids it could be a row.
    header_is_guessed: bool = False
    #: The first rows of data, of this file or of the source's first file if this one is like it.
    sample: Sequence[HeadRow] = field(default=(), compare=False, repr=False)

    def positions(self, role: str) -> tuple[int, ...]:
        return next((positions for name, positions in self.roles if name == role), ())

    def position(self, role: str) -> int | None:
        return next(iter(self.positions(role)), None)

    def optional_number(self, expected: Expected) -> int | None:
        """Return the position of an optional number, such as a weight, unless the user chose it."""
        roles = [role for role in expected.of_kind("number") if not role.required and role.chosen is None]
        return self.position(roles[0].name) if roles else None

    def describe(self) -> Form:
        columns = describe_columns(self.names or [str(position) for position in range(self.width)], dict(self.roles))
        return replace(super().describe(), header=self.has_header, columns=columns)


def describe_columns(names: Sequence[str], roles: dict[str, tuple[int, ...]]) -> tuple[tuple[str, str], ...]:
    """Return each column's name and role, for a ``Form``. Neighbours with one role count as a range."""
    role_at = {position: role for role, positions in roles.items() for position in positions}
    columns: list[tuple[str, str]] = []
    first_name = ""
    for position, name in enumerate(names):
        role = role_at.get(position, SKIPPED)
        if role != SKIPPED and role_at.get(position - 1) == role:
            columns[-1] = (f"{first_name} to {name}", role)
        else:
            first_name = name or str(position)
            columns.append((first_name, role))
    return tuple(columns)
