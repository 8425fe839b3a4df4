"""What a ``ParamDict`` counts, for a server's metrics."""

import threading
from datetime import UTC, datetime
from typing import NamedTuple


class Counts(NamedTuple):
    """A reader's totals in this process, and the age of its version."""

    #: Calls that looked up one key or many.
    lookups: int
    #: The time that those took.
    lookup_seconds: float
    #: Keys that were found, and keys that were not.
    hits: int
    misses: int
    #: Refreshes that left the old version serving.
    refresh_errors: int
    #: Since the served version was made.
    age_seconds: float


class Counter:
    """Adds to the totals from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lookups = 0
        self._lookup_seconds = 0.0
        self._keys = 0
        self._hits = 0
        self._refresh_errors = 0

    def add_lookup(self, keys: int, hits: int, seconds: float) -> None:
        with self._lock:
            self._lookups += 1
            self._lookup_seconds += seconds
            self._keys += keys
            self._hits += hits

    def add_refresh_error(self) -> None:
        with self._lock:
            self._refresh_errors += 1

    def counts(self, version_created: datetime) -> Counts:
        age = datetime.now(UTC) - version_created
        with self._lock:
            return Counts(
                lookups=self._lookups,
                lookup_seconds=self._lookup_seconds,
                hits=self._hits,
                misses=self._keys - self._hits,
                refresh_errors=self._refresh_errors,
                age_seconds=age.total_seconds(),
            )
