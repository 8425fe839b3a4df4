"""What a batch is made of."""

from typing import Any, NamedTuple

#: Arrays, ``Ragged`` arrays and lists, by name.
Batch = dict[str, Any]

#: Every batch has these two.
ROW = "row"
PADDING = "padding"


class Ragged(NamedTuple):
    """Rows of varying length. Row i is ``values[offsets[i] : offsets[i + 1]]``."""

    values: Any
    offsets: Any


def batch_key(column: str) -> str:
    """Return a column's name in a batch. One that is taken gets an underscore."""
    return f"{column}_" if column in (ROW, PADDING) else column
