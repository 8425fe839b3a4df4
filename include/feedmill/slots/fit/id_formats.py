"""Compares the format of a vocabulary's new values with that of its earlier ones.

New users and old users in a new format are equally unknown to a vocabulary. Only their text tells them apart.
"""

import pyarrow as pa

_SAMPLE_SIZE = 256


def new_format_share(values: pa.ChunkedArray, earlier_size: int) -> float:
    """Return the share of the most frequent new values whose format is not that of an earlier value.

    :param values: The grown vocabulary. Each run has appended its values with the most frequent first.
    """
    oldest = values[: min(earlier_size, _SAMPLE_SIZE)]
    latest = values[max(0, earlier_size - _SAMPLE_SIZE) : earlier_size]
    known_formats = {_format_of(value) for value in [*oldest.to_pylist(), *latest.to_pylist()]}
    new_values = values[earlier_size : earlier_size + _SAMPLE_SIZE].to_pylist()
    return sum(_format_of(value) not in known_formats for value in new_values) / len(new_values)


def _format_of(value: str) -> frozenset[str]:
    """Return the kinds of character in a value. Its length is no part of that, as ids grow."""
    return frozenset(map(_kind_of, set(value)))


def _kind_of(character: str) -> str:
    if character.isdigit():
        return "0"
    if character.isupper():
        return "A"
    return "a" if character.isalpha() else character
