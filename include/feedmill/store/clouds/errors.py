"""Makes the network libraries' errors ordinary ones, and keeps a silent server from holding up a job that stops."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager

from feedmill.core.thread_pool import ThreadPool
from feedmill.errors import StorageError
from feedmill.store.credentials import without_credentials

_NETWORK_LIBRARIES = ("aiobotocore", "aiohttp", "azure", "botocore", "gcsfs", "google")
_URL_IN_TEXT = re.compile(r"\w+://\S+")
_SECONDS_TO_CLEAN_UP = 1


@contextmanager
def network_errors() -> Iterator[None]:
    """Turn the network libraries' errors into StorageError, so that callers need only know of OSError."""
    try:
        yield
    except Exception as error:
        library = type(error).__module__.partition(".")[0]
        if library not in _NETWORK_LIBRARIES:
            raise
        message = _URL_IN_TEXT.sub(lambda url: without_credentials(url[0]), str(error))
        raise StorageError(message) from None


def clean_up(work: Callable[[], None]) -> None:
    """Call something that removes leftovers from a server.

    While a kill, a timeout or an outage is being handled, all such calls together get a second. After that they return
    at once, and a prune removes what is left.
    """
    error = sys.exception()
    is_stopping = error is not None and not isinstance(error, Exception | GeneratorExit)
    if not is_stopping and not isinstance(error, StorageError):
        work()
        return
    deadline = vars(error).setdefault("_clean_up_deadline", time.monotonic() + _SECONDS_TO_CLEAN_UP)
    try_briefly(work, deadline - time.monotonic())


def try_briefly(work: Callable[[], None], seconds: float = _SECONDS_TO_CLEAN_UP) -> None:
    """Call something on another thread, and wait for it no longer than that. Its errors are ignored."""
    if seconds > 0:
        wait([ThreadPool(1, "feedmill-clean-up").submit(work)], seconds)
