"""A user's parser, run over lines in a subprocess. It imports no numeric library."""

import operator
from array import array
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from feedmill.errors import describe_exception


class Parsed(NamedTuple):
    """A row for each line that the parser did not pass over."""

    lines: list[int]
    keys: list[bytes]
    slots: list[int]
    widths: list[int]
    values: "array[float]"
    #: By row.
    faults: dict[int, str]


class _WrongAnswerError(Exception):
    pass


def _key(key: Any) -> tuple[bytes, int]:
    if isinstance(key, str | bytes):
        return key.encode("utf-8", "surrogateescape") if isinstance(key, str) else key, 0
    feasign, slot = key if isinstance(key, tuple) else (key, 0)
    feasign, slot = operator.index(feasign), operator.index(slot)
    if not (-(2**63) <= feasign < 2**64 and 0 <= slot < 2**32):
        raise ValueError("a feasign has 64 bits, and a slot is from 0 to 2^32 - 1")
    return b"%d" % feasign, slot


def _understood(answer: Any) -> tuple[bytes, int, list[float]]:
    try:
        key, values = answer
        if isinstance(values, str | bytes):
            raise TypeError("the values are one text")
        return *_key(key), list(map(float, values))
    except (TypeError, ValueError, OverflowError) as error:
        raise _WrongAnswerError(f"expected the parser to return a key and a list of numbers, but {error}") from None


def parse_lines(parser: Callable[[str], Any], lines: Iterable[bytes]) -> Parsed:
    parsed = Parsed([], [], [], [], array("f"), {})
    for number, line in enumerate(lines):
        try:
            if (answer := parser(line.decode("utf-8", "surrogateescape"))) is None:
                continue
            key, slot, values = _understood(answer)
        except Exception as error:
            cause = error if isinstance(error, _WrongAnswerError) else f"the parser raised {describe_exception(error)}"
            parsed.faults[len(parsed.lines)] = str(cause)
            key, slot, values = b"", 0, []
        parsed.lines.append(number)
        parsed.keys.append(key)
        parsed.slots.append(slot)
        parsed.widths.append(len(values))
        parsed.values.fromlist(values)
    return parsed
