"""What a spec asks of its input."""

from typing import Literal, NamedTuple

# Which cells in brackets are lists to a feature.
NO_BRACKETS = 0
LITERALS = 1  # Those whose items are all numbers or quoted.
BARE_WORDS = 2  # Also those such as [red, blue].


class WantedColumn(NamedTuple):
    """A column that a feature reads. A file that stores it as numbers may give it so, unless the form is "text"."""

    name: str
    form: Literal["text", "id", "number"]
    brackets: int = NO_BRACKETS
