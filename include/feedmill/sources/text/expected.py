"""What a job expects of a table: the roles of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from feedmill.sources.text.dialect import BLANKS

#: An id may occur in many rows, and a key in one. A column of kind "any" may hold anything, or nothing.
Kind = Literal["id", "key", "number", "integer", "any"]


@dataclass(frozen=True)
class Role:
    """What a job reads one column as, or a run of columns."""

    name: str
    kind: Kind
    #: What headers usually call it, the best name first. Case, blanks and punctuation do not matter.
    names: Sequence[str] = ()
    required: bool = True
    #: The user's choice: a column's name or position, or for a run a glob of names.
    chosen: str | int | None = None
    #: The setting that makes that choice.
    setting: str | None = None
    #: That setting's values in words, if they are not columns.
    choices: str = ""
    #: Whether it takes all the columns that the other roles leave.
    run: bool = False

    @property
    def chosen_name(self) -> str | None:
        """The user's choice, if it takes a header to find that column."""
        if not isinstance(self.chosen, str) or (self.chosen.isdecimal() and self.kind != "any"):
            return None
        return self.chosen


@dataclass(frozen=True)
class Expected:
    """The table that a job expects. With no header, the roles are in this order."""

    roles: tuple[Role, ...]
    #: The separator where the rows show no other.
    separator: str = BLANKS
    #: Whether the format allows no other separator.
    separator_is_fixed: bool = False
    #: Whether lines that start with ``#`` or ``%`` are comments.
    comments: bool = False
    #: How many lines at the top the job has read itself, such as a banner.
    skip_lines: int = 0
    #: The columns' names, for files that have no header.
    names: Sequence[str] | None = ()
    #: Whether the format has a header. With None, the setting or else the rows say so.
    header: bool | None = None
    #: What to tell a user whose file has no header with the chosen names.
    advice: str = ""

    def of_kind(self, kind: Kind) -> list[Role]:
        return [role for role in self.roles if role.kind == kind]

    @property
    def chosen_names(self) -> list[str]:
        return [role.chosen_name for role in self.roles if role.chosen_name is not None]

    @property
    def has_vectors(self) -> bool:
        return any(role.run for role in self.of_kind("number"))

    @property
    def has_free_order(self) -> bool:
        """Whether each file shows the order of its columns by their values, as with a label beside any text."""
        return bool(self.of_kind("integer") and self.of_kind("any"))

    @property
    def is_ragged(self) -> bool:
        """Whether a row is any count of ids."""
        return any(role.run for role in self.of_kind("id"))
