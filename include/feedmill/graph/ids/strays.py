"""Finds the few ids that keep all the others from being integers, such as ``3.0``, ``NULL`` or a slip of the pen."""

from typing import NamedTuple

import pyarrow as pa

from feedmill.compute.arrays import BoolArray

# A float with more digits may have been rounded, and is then another id than was meant.
_WHOLE_FLOAT = r"(0|-?[1-9]\d{0,14})\.0+"
_NO_VALUE = r"(?i:null|\(null\)|none|nil|nan|na|#?n/a|<na>|undefined|-|\?)"
_DIGITS = r"-?\d+"

# Other words are strays only if there are this many integers for each. Some public graphs mix numbers with names.
_INTEGERS_PER_STRAY = 20
_FIRST_TRIED = 100


class Strays(NamedTuple):
    """Ids that are no integers, among ids that are."""

    example: bytes
    #: Whether each is a whole float or a word for no value. Any other could be a name that was meant.
    are_certain: bool


def find_strays(ids: pa.Array, is_integer: BoolArray) -> Strays | None:
    """Return the strays among some distinct ids, or None if the ids are all integers, or plainly text."""
    integer_count = int(is_integer.sum())
    if integer_count in (0, len(ids)):
        return None
    others = ids.filter(~is_integer)
    certain = f"{_WHOLE_FLOAT}|{_NO_VALUE}"
    are_few = len(others) * _INTEGERS_PER_STRAY <= integer_count
    if not are_few and not _matches(others[:_FIRST_TRIED], certain).all():
        return None
    doubtful = others.filter(~_matches(others, certain))
    if not len(doubtful):
        return Strays(min(others.to_pylist()), are_certain=True)
    # Digits that are no plain integer, as in 007, show that the ids are codes.
    if are_few and not _matches(doubtful, _DIGITS).any():
        return Strays(min(doubtful.to_pylist()), are_certain=False)
    return None


def without_zero_fractions(ids: pa.Array) -> pa.Array:
    """Return text ids with ``3.0`` as ``3``."""
    import pyarrow.compute as pc

    return pc.replace_substring_regex(ids, f"^{_WHOLE_FLOAT}$", r"\1")


def _matches(texts: pa.Array, pattern: str) -> BoolArray:
    import pyarrow.compute as pc

    return pc.match_substring_regex(texts, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)
