"""Finds the few ids that keep all the others from being integers, such as ``3.0``, ``NULL`` or a slip of the pen."""

from typing import NamedTuple

import pyarrow as pa

from feedmill.compute.arrays import BoolArray
from feedmill.sources.values.ids import as_text
from feedmill.sources.values.missing import NO_VALUE_PATTERN

# A float with more digits may have been rounded, and is then another id than was meant.
_WHOLE_FLOAT = r"(0|-?[1-9]\d{0,14})\.0+"
# As numpy.savetxt writes any number, and R a round one such as 1e+05.
_EXACT_EXPONENT = r"-?\d(?:\.\d{18}|\.\d{1,3})?e\+(?:0\d|1[0-4])"
# As Excel and awk write a long id, whose last digits are then lost.
_ROUNDED = r"-?\d\.\d{4,}[eE]\+\d\d"
_DIGITS = r"-?\d+"

# Other words are strays only if there are this many integers for each. Some public graphs mix numbers with names.
_INTEGERS_PER_STRAY = 20
_FIRST_TRIED = 100


class Strays(NamedTuple):
    """Ids that are no integers, where all were meant to be."""

    example: bytes
    #: Whether each is a float or a word for no value. Any other could be a name that was meant.
    are_certain: bool


def find_strays(ids: pa.Array, is_integer: BoolArray) -> Strays | None:
    """Return the strays among some distinct ids, or None if the ids are all integers, or plainly text."""
    integer_count = int(is_integer.sum())
    if integer_count == len(ids):
        return None
    others = ids.filter(~is_integer) if integer_count else ids
    floats = f"{_WHOLE_FLOAT}|{_EXACT_EXPONENT}|{_ROUNDED}"
    certain = f"{floats}|{NO_VALUE_PATTERN}"
    are_few = len(others) * _INTEGERS_PER_STRAY <= integer_count
    if not are_few and not _matches(others[:_FIRST_TRIED], certain).all():
        return None
    if not integer_count and not _matches(others, floats).any():
        return None
    doubtful = others.filter(~_matches(others, certain))
    if not len(doubtful):
        return Strays(_least(others), are_certain=True)
    # Digits that are no plain integer, as in 007, show that the ids are codes.
    if are_few and not _matches(doubtful, _DIGITS).any():
        return Strays(_least(doubtful), are_certain=False)
    return None


def floats_as_integers(ids: pa.Array) -> pa.Array:
    """Return text ids with ``3.0`` and ``3.000000000000000000e+00`` as ``3``."""
    import pyarrow.compute as pc

    has_exponent = _matches(ids, _EXACT_EXPONENT)
    if has_exponent.any():
        written = ids.filter(has_exponent)
        numbers = written.view(pa.large_string()).cast(pa.float64())
        digits = as_text(numbers.cast(pa.int64(), safe=False))
        is_whole = pc.equal(numbers, pc.trunc(numbers))
        ids = pc.replace_with_mask(ids, has_exponent, pc.if_else(is_whole, digits, written))
    return pc.replace_substring_regex(ids, f"^{_WHOLE_FLOAT}$", r"\1")


def _least(texts: pa.Array) -> bytes:
    """Return an example that does not depend on the order in which threads have met the ids."""
    import pyarrow.compute as pc

    return pc.min(texts).as_py()


def _matches(texts: pa.Array, pattern: str) -> BoolArray:
    import pyarrow.compute as pc

    return pc.match_substring_regex(texts, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)
