"""The errors that feedmill raises. Each is also the built-in kind that a caller would expect."""

import json
import traceback
from collections.abc import Sequence
from typing import Any

_SHOWN_CHARACTERS = 200
_MOST_BYTES_OF_A_CHARACTER = 4


class FeedmillError(Exception):
    """The base of every error that feedmill raises on purpose."""


class SettingsError(FeedmillError, ValueError):
    """A setting is wrong, or one is needed. Running again will not help."""


class DataError(FeedmillError, ValueError):
    """The input is wrong. Running again will not help."""


class AmbiguousInputError(SettingsError, DataError):
    """The input has more than one reading. A setting, or a change to the input, settles it."""


class MissingError(FeedmillError, FileNotFoundError):
    """An input or an artifact is not there, or not there yet."""


class PrunedError(MissingError, DataError):
    """A version has been pruned, so it will not come back."""


class StorageError(FeedmillError, OSError):
    """A server could not be reached, or refused."""


class InputChangedError(FeedmillError, OSError):
    """An input changed while the job was reading it."""


class DamagedError(FeedmillError, OSError):
    """Stored bytes differ from what was written."""


class NotCurrentError(FeedmillError, RuntimeError):
    """A version that was meant to be served did not become current."""


class CheckError(DataError):
    """A version failed a check, and is stored as rejected. Running again will not help."""

    #: The rejected version's reference.
    reference: dict[str, Any]


class ConflictError(FeedmillError, RuntimeError):
    """The version that a new one was based on is no longer current."""


class Cancelled(BaseException):
    """The job was told to stop. Like KeyboardInterrupt, it passes through ``except Exception``."""


def quote(text: bytes | str) -> str:
    """Return a user's text for a message: on one line, short, and with control characters escaped."""
    if isinstance(text, bytes):
        text = text[: _MOST_BYTES_OF_A_CHARACTER * _SHOWN_CHARACTERS].decode(errors="replace")
    if len(text) > _SHOWN_CHARACTERS:
        text = text[:_SHOWN_CHARACTERS] + "…"
    return json.dumps(text, ensure_ascii=False)


def setting(name: str, value: object) -> str:
    """Return a setting with its value, for a message. The command shows it as its option."""
    written = repr(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)
    return f"{name}={written}"


def question(
    url: str, line: int | None, row: bytes | str | Sequence[bytes] | None, doubt: str, advice: str
) -> AmbiguousInputError:
    """Return the error for input that has more than one reading.

    :param row: The row as it is written, or its cells.
    :param doubt: What could be read in two ways, as a clause.
    :param advice: Sentences that name the setting for each reading.
    """
    location = url if line is None else f"{url} line {line}"
    if row is None:
        return AmbiguousInputError(f"{location}: {doubt}.\n{advice}")
    text = row if isinstance(row, bytes | str) else b" ".join(row)
    return AmbiguousInputError(f"{location}: {doubt}: {quote(text)}.\n{advice}")


def describe_exception(error: BaseException) -> str:
    """Return one line with an exception's type and message, and the file and line that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} (at {frame.filename} line {frame.lineno})"
