"""The reader for model servers, which follows a table from version to version."""

import logging
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Self

# Fork handlers run in the order of their registration. fsspec's replaces the event loop that a fork has killed,
# and must do so before this module's starts a thread that uses the loop.
import fsspec.asyn  # noqa: F401
import numpy as np

from feedmill.compute.arrays import BoolArray, Float32Array
from feedmill.errors import SettingsError
from feedmill.params.counts import Counter, Counts
from feedmill.params.keys import key_records, single_key
from feedmill.params.settings import KeyKind
from feedmill.params.table.layout import KIND
from feedmill.params.table.mapped_table import MappedTable, Mappings, open_verified
from feedmill.params.table.scanning import Batch, scan
from feedmill.store.artifact import Artifact
from feedmill.store.leases import Lease
from feedmill.store.store import Store, open_store

log = logging.getLogger(__name__)

_SECONDS_FOR_LOOKUPS_TO_END = 1
_SECONDS_BETWEEN_CHECKS = 0.001


class _LeasedTable(NamedTuple):
    table: MappedTable
    lease: Lease


class Lookup(NamedTuple):
    """What ``get`` returns, and the version that it came from."""

    version: str
    values: Float32Array
    found: BoolArray


class ParamDict:
    """Looks vectors up in a table that ``swap_params`` publishes. Any thread may call it.

    It holds a lease on the version that it serves, so that no prune removes that.

    :param store: The store, or its folder or URL.
    :param name: The table, as ``NAME`` or ``NAME/PARTITION``.
    :param version: Pins the reader to one version, as ``NAME@VERSION`` does.
    :param refresh_every: Seconds between the refreshes of a background thread, which a forked child gets too.
    """

    def __init__(
        self,
        store: Store | str | os.PathLike[str] | None,
        name: str,
        *,
        version: str | None = None,
        refresh_every: float | None = None,
    ) -> None:
        if refresh_every is not None and not refresh_every > 0:
            raise SettingsError(f"refresh_every is a number of seconds above 0, not {refresh_every!r}.")
        self._store = open_store(store)
        self._name = name if version is None else f"{name}@{version}"
        self._refresh_every = refresh_every
        #: Why the last refresh left the old version serving, or None if it went well.
        self.refresh_error: Exception | None = None
        #: The mappings that the next version can share. They are weak, because a fork during a refresh leaves the
        #: child with a dead thread, and whatever that thread held stays mapped for ever.
        self._mappings: Mappings = weakref.WeakValueDictionary()
        #: None once the reader is closed.
        self._served = self._open_current(served_version=None)
        self._counter = Counter()
        self._refresh_lock = threading.Lock()
        self._closed = threading.Event()
        self._start_thread()
        _readers.add(self)

    @property
    def version(self) -> str:
        return self._serving.artifact.version

    @property
    def dim(self) -> int:
        return self._serving.layout.dim

    @property
    def key_kind(self) -> KeyKind:
        """``"feasign"`` or ``"text"``."""
        return self._serving.layout.key_kind

    def get(self, keys: Any, slots: Any = 0) -> tuple[Float32Array, BoolArray]:
        """Return a matrix with a row for each key, zeros where it is missing, and which keys were found."""
        return self._get(self._serving, keys, slots)

    def lookup(self, keys: Any, slots: Any = 0) -> Lookup:
        """Like ``get``, but also name the version. By the time that ``version`` is read, it may be another."""
        table = self._serving
        return Lookup(table.artifact.version, *self._get(table, keys, slots))

    def batches(self, batch_size: int = 4096) -> Iterator[Batch]:
        """Yield every key of the version that is open now, with its slot and its vector, in no set order."""
        if not batch_size >= 1:
            raise SettingsError(f"batch_size is a count of 1 or more, not {batch_size!r}.")
        return scan(self._serving, batch_size)

    def counts(self) -> Counts:
        """Return the totals of lookups, hits, misses and failed refreshes in this process, and the version's age."""
        return self._counter.counts(self._serving.artifact.manifest.created)

    def refresh(self) -> bool:
        """Move to the current version, and return whether that was another. An error leaves the old one serving."""
        with self._refresh_lock:
            served_version = self.version
            try:
                new = self._open_current(served_version)
            except Exception as error:  # A remote store's client has its own kinds of exception.
                self._record_error(error)
                return False
            self.refresh_error = None
            if new is None:
                return False
            self._swap_in(new)
            return True

    def close(self) -> None:
        """Stop the background thread and let the files go. Dropping the reader does the same."""
        self._closed.set()
        with self._refresh_lock:
            served = self._served
            self._served = None
        if served is not None:
            served.lease.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getitem__(self, key: Any) -> Float32Array:
        """Return the vector of a key, or of a ``(feasign, slot)`` pair."""
        vector, is_found = self._get_item(key)
        if not is_found:
            raise KeyError(key)
        return vector

    def __contains__(self, key: Any) -> bool:
        _, is_found = self._get_item(key)
        return is_found

    def __len__(self) -> int:
        return self._serving.artifact.stats["keys"]

    # Without this, Python would iterate by asking for the keys 0, 1, 2 and so on.
    __iter__ = None

    @property
    def _serving(self) -> MappedTable:
        served = self._served
        if served is None:
            raise ValueError(f"The reader of {self._name} is closed.")
        return served.table

    def _get(self, table: MappedTable, keys: Any, slots: Any) -> tuple[Float32Array, BoolArray]:
        """Look all keys up in one table, so that a swap cannot mix two versions into one answer."""
        is_flat = isinstance(keys, list) or (isinstance(keys, np.ndarray) and keys.ndim == 1)
        if is_flat and len(keys) == 1:
            vector, is_found = self._get_one(table, keys[0], slots)
            return vector[None], np.array([is_found])
        started = time.perf_counter()
        values, found = table.get(key_records(keys, slots, table.layout.key_kind))
        self._counter.add_lookup(len(found), int(np.count_nonzero(found)), time.perf_counter() - started)
        return values, found

    def _get_item(self, key: Any) -> tuple[Float32Array, bool]:
        if isinstance(key, tuple):
            return self._get_one(self._serving, key[0], key[1])
        return self._get_one(self._serving, key, 0)

    def _get_one(self, table: MappedTable, key: Any, slot: Any) -> tuple[Float32Array, bool]:
        started = time.perf_counter()
        vector, is_found = table.get_one(single_key(key, slot, table.layout.key_kind))
        self._counter.add_lookup(1, is_found, time.perf_counter() - started)
        return vector, is_found

    def _open_current(self, served_version: str | None) -> _LeasedTable | None:
        """Open the current version, or return None if that is the served one."""
        artifact = self._store.show(self._name)
        while artifact.version != served_version:
            try:
                return self._open(artifact.expect(KIND))
            except OSError:
                # It may have been replaced and pruned meanwhile. That is no error: take its successor.
                successor = self._store.show(self._name)
                if successor.version == artifact.version:
                    raise
                artifact = successor
        return None

    def _open(self, artifact: Artifact) -> _LeasedTable:
        lease = artifact.lease()
        try:
            table = open_verified(artifact, self._mappings)
            _load_kernels(table)
            return _LeasedTable(table, lease)
        except BaseException:
            lease.release()
            raise

    def _record_error(self, error: Exception) -> None:
        """Keep the error of a refresh, and log it unless the last refresh had the same."""
        self._counter.add_refresh_error()
        if str(error) != str(self.refresh_error):
            log.warning("%s stays at version %s: %s", self._name, self.version, error)
        # A traceback would keep the files of the version that failed mapped.
        error.__context__ = None
        self.refresh_error = error.with_traceback(None)

    def _swap_in(self, new: _LeasedTable) -> None:
        """Serve a new table, and unmap the old one's files once the lookups that use it have ended.

        Unmapping large, deleted files is slow. It should fall to this thread, and not to the last of those lookups.
        """
        assert self._served is not None
        old_lease = self._served.lease
        old_table = weakref.ref(self._serving)
        old_mappings = self._serving.mappings
        self._served = new
        log.info("%s is now at version %s.", self._name, self.version)
        deadline = time.monotonic() + _SECONDS_FOR_LOOKUPS_TO_END
        while old_table() is not None and time.monotonic() < deadline:
            time.sleep(_SECONDS_BETWEEN_CHECKS)
        del old_mappings
        old_lease.release()

    def _start_thread(self) -> None:
        if self._refresh_every:
            arguments = weakref.ref(self), self._closed, self._refresh_every
            threading.Thread(target=_keep_fresh, args=arguments, name="feedmill-refresh", daemon=True).start()

    def _recover_from_fork(self) -> None:
        """Replace what a fork spoils: it copies no other thread, but does copy the locks that those held."""
        was_closed = self._closed.is_set()
        self._counter = Counter()  # From zero, so that the counts of a server's processes add up.
        self._refresh_lock = threading.Lock()
        self._closed = threading.Event()
        if was_closed:
            self.close()
        else:
            self._start_thread()


def _load_kernels(table: MappedTable) -> None:
    """Make the first call of each kernel that a table needs, which no server's request should wait for."""
    kind = table.layout.key_kind
    keys = key_records([0] if kind == "feasign" else [""], 0, kind)
    table.get(keys)
    table.get_one(keys.key(0))


def _keep_fresh(weak_reader: weakref.ref[ParamDict], closed: threading.Event, seconds: float) -> None:
    """Refresh a reader until it is closed or dropped."""
    while not closed.wait(seconds):
        reader = weak_reader()
        if reader is None:
            return
        with suppress(ValueError):  # It was closed just now.
            reader.refresh()
        del reader  # Or this thread would keep it alive while it waits.


def _recover_readers_from_fork() -> None:
    for reader in _readers:
        reader._recover_from_fork()


_readers: weakref.WeakSet[ParamDict] = weakref.WeakSet()
os.register_at_fork(after_in_child=_recover_readers_from_fork)
