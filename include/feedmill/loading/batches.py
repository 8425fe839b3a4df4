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


def as_int64(number: Any) -> Any:
    """Return an integer of 2^63 or more as the int64 with the same bits, and any other number as it is."""
    return number - 2**64 if isinstance(number, int) and number >= 2**63 else number


def batch_key(column: str) -> str:
    """Return a column's name in a batch. One that is taken gets an underscore."""
    return f"{column}_" if column in (ROW, PADDING) else column
