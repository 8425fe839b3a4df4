"""Cells that stand for no value."""

import re

from feedmill.compute.arrays import ByteArray, Padded
from feedmill.compute.intrinsics import load_word
from feedmill.compute.kernels import inline, u64
from feedmill.core.text_options import TextOptions

#: What Hive, MySQL and PostgreSQL write for NULL.
NULL_MARKER = b"\\N"
#: What other programs and people write for no value. Each could also be a word that was meant.
NO_VALUE_PATTERN = r"(?i:null|\(null\)|none|nil|nan|na|#?n/a|<na>|undefined|-|\?)"

_NAN = int.from_bytes(b"nan", "little")
_LOWER_CASE_BITS = 0x202020
_THREE_BYTES = 0xFFFFFF


def missing_markers(options: TextOptions) -> list[bytes]:
    return [NULL_MARKER, *(marker.encode() for marker in options.missing if marker)]


def is_missing(cell: bytes, options: TextOptions) -> bool:
    """Whether a cell of a column of numbers has no value. In a column of text, ``nan`` is a word."""
    return not cell or cell.lower() == b"nan" or cell in missing_markers(options)


def could_mean_missing(cell: bytes) -> bool:
    return re.fullmatch(NO_VALUE_PATTERN.encode(), cell) is not None


@inline
def is_nan_text(text: Padded[ByteArray], start: int, end: int) -> bool:
    """Whether a cell is ``NaN``, in any letter case."""
    return end - start == 3 and (load_word(text, start) & u64(_THREE_BYTES)) | u64(_LOWER_CASE_BITS) == u64(_NAN)
