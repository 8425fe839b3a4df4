"""The errors that feedmill raises. Each is also the built-in kind that a caller would expect."""

import traceback


class FeedmillError(Exception):
    """The base of every error that feedmill raises on purpose."""


class SettingsError(FeedmillError, ValueError):
    """A setting is wrong, or one is needed. Running again will not help."""


class DataError(FeedmillError, ValueError):
    """The input is wrong. Running again will not help."""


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


class ConflictError(FeedmillError, RuntimeError):
    """The version that a new one was based on is no longer current."""


class Cancelled(BaseException):
    """The job was told to stop. Like KeyboardInterrupt, it passes through ``except Exception``."""


def describe_exception(error: BaseException) -> str:
    """Return one line with an exception's type and message, and the file and line that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} (at {frame.filename} line {frame.lineno})"
