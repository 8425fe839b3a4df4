"""Calls the user's ``annotate`` function, and tells an error that may pass from one that will come again."""

import logging
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

from feedmill.compute.arrays import Array
from feedmill.core.user_functions import load_function
from feedmill.core.workers import Workers
from feedmill.errors import DataError, StorageError, describe_exception

log = logging.getLogger(__name__)

# The seconds before each further try. A short outage should not cost the hours that a model has already run.
_PAUSES = (1, 4)
# The errors of these clients are no OSError.
_NETWORK_LIBRARIES = (
    "aiohttp",
    "azure",
    "botocore",
    "google",
    "grpc",
    "http",
    "httpcore",
    "httpx",
    "openai",
    "urllib3",
)
_WRONG_PATH = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _may_pass(error: Exception) -> bool:
    """Return whether an error, or one that caused it, comes from a network or a disk."""
    for cause in _with_causes(error):
        if isinstance(cause, OSError) and not isinstance(cause, _WRONG_PATH):
            return True
        if any(kind.__module__.partition(".")[0] in _NETWORK_LIBRARIES for kind in type(cause).__mro__):
            return True
    return False


class Model:
    """The function. It is loaded at the first call, so that a shard with no new photo does not load a model."""

    def __init__(self, annotate: Any, workers: Workers) -> None:
        self._annotate = annotate
        self._workers = workers
        self._function: Callable[..., Any] | None = None

    def call(self, pictures: Array | list[Array], location: str) -> Any:
        """Return its answer. Raises StorageError, which Airflow retries, if a network error outlasts a few tries."""
        for pause in _PAUSES:
            try:
                return self._try(pictures, location)
            except StorageError as error:
                log.warning("%s Trying again in %d s.", error, pause)
            time.sleep(pause)
            self._workers.raise_if_cancelled()
        return self._try(pictures, location)

    def _try(self, pictures: Array | list[Array], location: str) -> Any:
        try:
            if self._function is None:
                self._function = load_function("annotate", self._annotate)
            # It must not be able to change the artifact's own bytes, nor what the next try gets.
            return self._function(deepcopy(pictures))
        except Exception as error:
            message = f"annotate failed on {location}: {describe_exception(error)}"
            if _may_pass(error):
                raise StorageError(message) from error
            if self._function is None:
                raise
            raise DataError(message) from error
