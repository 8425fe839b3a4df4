"""The settings that say how the user's text files are written. Light enough to import while a DAG is parsed."""

import codecs
import re
from typing import Literal, NamedTuple

UTF8 = "utf-8"
#: In place of an encoding: take the bytes as they are, whether they are text or not.
BYTES = "bytes"

#: The scanner holds a separator in one 64-bit word.
MAX_SEPARATOR_BYTES = 8

Quoting = Literal["csv", "backslash", "none"]

# What a shell passes on unchanged: \t, \x01, \001 as in Hive, and \u0001 as in Spark.
_ESCAPE = re.compile(r"\\(t|x[0-9a-fA-F]{2}|[0-3][0-7]{2}|u[0-9a-fA-F]{4})")


class TextOptions(NamedTuple):
    """A job's settings for text, as the readers take them. None means that it is detected."""

    encoding: str = UTF8
    separator: str | None = None
    decimal: str = "."
    header: bool | None = None
    #: The cells that stand for no value, besides ``\\N``.
    missing: tuple[str, ...] = ()
    quoting: Quoting | None = None

    @property
    def is_transcoded(self) -> bool:
        """Whether the text must be converted to UTF-8 before it is parsed."""
        return self.encoding not in (UTF8, BYTES)


def parse_separator(written: str) -> str:
    """Return a separator with its escapes undone. Raise ValueError if it cannot be one."""
    separator = _ESCAPE.sub(lambda escape: codecs.decode(escape[0], "unicode_escape"), written)
    size = len(separator.encode(errors="replace"))
    is_usable = separator.isascii() or separator.isprintable()
    if not is_usable or not 1 <= size <= MAX_SEPARATOR_BYTES or any(character in separator for character in '\0\n\r"'):
        raise ValueError(
            f"separator is 1 to {MAX_SEPARATOR_BYTES} characters other than a double quote or a line break, "
            f"such as ',', '::', '\\t' or '\\x01', not {written!r}"
        )
    return separator


def encoding_named(name: str) -> str:
    """Return an encoding's canonical name. Raise ValueError if it is not an encoding of text."""
    if name == BYTES:
        return name
    try:
        "".encode(name)  # Unlike codecs.lookup, this refuses codecs such as base64.
    except (LookupError, ValueError):
        raise ValueError(f'encoding is a name such as "cp1252", "gbk" or "utf-16", not {name!r}') from None
    # The readers skip a byte order mark in any case.
    return codecs.lookup(name).name.removesuffix("-sig")
