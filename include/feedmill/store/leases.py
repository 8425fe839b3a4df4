"""Leases, which keep a prune from a version that is in use.

A lease is an empty file in the folder ``leases/`` beside the log. Its name has the version, the holder and how many
seconds it lasts, and its time says when it was last renewed. On a disk the holder also locks the manifest, which
needs no right to write and ends at once with a killed process.

A holder writes its lease and then reads the log. A prune writes the log and then lists the leases. So one of the two
always sees the other.
"""

import atexit
import functools
import logging
import os
import posixpath
import queue
import re
import secrets
import socket
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import xxhash

from feedmill.core.workers import Workers
from feedmill.store import locks
from feedmill.store.address import is_valid_name
from feedmill.store.clouds.errors import clean_up, try_briefly
from feedmill.store.entry_log import EntryLog
from feedmill.store.formats import MANIFEST, VERSION
from feedmill.store.storage import Storage

log = logging.getLogger(__name__)

LEASE_SECONDS = 600
#: The rest of a lease's time allows for outages, and for clocks that differ.
RENEWAL_SECONDS = 120

_VERSION_KEY = re.compile(r"(?P<folder>.+)/versions/(?P<version>[^/]+)")
_LEASE_NAME = re.compile(rf"(?P<version>{VERSION.pattern})\.(?P<holder>.+)\.(?P<seconds>\d+)")
_PROCESS = re.compile(r"(?P<host>[0-9a-f]{16})-(?P<pid>\d{1,9})-[0-9a-f]+")


class Lease:
    """Keeps a version or a draft until it is released or dropped. A thread renews it, also in a forked child.

    Where it cannot be written, as with keys that only read, only the lock on a disk holds.
    """

    def __init__(self, storage: Storage, version_key: str) -> None:
        hold = _Hold(storage, version_key)
        self._hold = hold
        self._on_drop = weakref.finalize(self, hold.end_soon)
        self._on_drop.atexit = False
        hold.begin()

    def release(self) -> None:
        """End the lease for this process. Any process that shares it by a fork keeps it."""
        self._on_drop.detach()
        self._hold.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    def __reduce__(self) -> tuple[type["Lease"], tuple[Storage, str]]:
        """Let a reader that is copied to another process take a lease of its own there."""
        return Lease, (self._hold.storage, self._hold.version_key)


def take_lease(storage: Storage, version_key: str) -> Lease:
    """Return a lease on a version, or raise PrunedError if a prune has already decided to remove it."""
    with ExitStack() as on_error:
        lease = on_error.enter_context(Lease(storage, version_key))
        match = _VERSION_KEY.fullmatch(version_key)
        if match:
            name, _, partition = match["folder"].partition("/partitions/")
            if is_valid_name(name):
                EntryLog(storage, name, partition or None).raise_if_pruned(match["version"])
        on_error.pop_all()
    return lease


class _Leasable(Protocol):
    def lease(self) -> Lease: ...


@contextmanager
def leased(artifacts: Iterable[_Leasable]) -> Iterator[None]:
    """Hold a lease on each of many artifacts. They are taken and released side by side."""
    taken: list[Lease] = []
    try:
        with Workers(1) as workers:
            taken += workers.map_io(lambda artifact: artifact.lease(), artifacts)
        yield
    finally:
        clean_up(functools.partial(_release_all, taken))


def _release_all(taken: list[Lease]) -> None:
    with Workers(1) as workers:
        list(workers.map_io(Lease.release, taken))


def reserve(storage: Storage, version_key: str, holder: str, seconds: float) -> None:
    """Write a lease that nobody renews."""
    key = _lease_key(version_key, _reservation_of(holder), seconds)
    if key is not None:
        with suppress(OSError):  # The version may lie in a store that this job only reads.
            storage.put(key, b"")


def end_reservation(storage: Storage, version_key: str, holder: str) -> None:
    """Remove what ``reserve`` wrote. If that fails, it expires."""
    key = _lease_key(version_key, _reservation_of(holder), 0)
    if key is not None:
        folder, start_of_name = posixpath.split(key.removesuffix("0"))
        with suppress(OSError):
            storage.remove([f"{folder}/{name}" for name in storage.names(folder) if name.startswith(start_of_name)])


class Leases(NamedTuple):
    """What the leases of one name and partition say at one moment."""

    #: The versions and the drafts that are leased.
    versions: set[str]
    #: The keys of the leases that have ended, but were never removed.
    ended: list[str]


def list_leases(entry_log: EntryLog, now: float) -> Leases:
    """Return the leases beside a log. A lock on a disk is not among them: see ``is_locked``."""
    storage = entry_log.storage
    leases = Leases(set(), [])
    for key, file in storage.files(f"{entry_log.key}/leases").items():
        match = _LEASE_NAME.fullmatch(posixpath.basename(key))
        if match is None:
            continue
        version = match["version"]
        has_ended = now - file.time > int(match["seconds"])
        if storage.is_local and _has_died(match["holder"]):
            has_ended = has_ended or not is_locked(storage, f"{entry_log.key}/versions/{version}")
        if has_ended:
            leases.ended.append(key)
        else:
            leases.versions.add(version)
    return leases


def is_locked(storage: Storage, version_key: str) -> bool:
    """Return whether a version on a disk is held by a process whose locks this machine sees."""
    return storage.is_local and locks.in_use(_manifest_path(storage, version_key))


class _Hold:
    """The file and the lock of one lease. It outlives a ``Lease`` that is dropped, so that it can be ended."""

    def __init__(self, storage: Storage, version_key: str) -> None:
        self.storage = storage
        self.version_key = version_key
        self._pid = os.getpid()
        self._key = _lease_key(version_key, f"{_host()}-{self._pid}-{secrets.token_hex(4)}", LEASE_SECONDS)
        #: The lock lasts as long as this object.
        self._lock_holder: object = threading.Event()
        self._is_written = False
        self.is_shared_with_child = False

    def begin(self) -> None:
        if self.storage.is_local:
            with suppress(OSError):  # A draft has no manifest, and some mounts have no locks.
                locks.lease(_manifest_path(self.storage, self.version_key), self._lock_holder)
        _renewer.add(self)
        error = self.renew()
        if error is not None:
            log.info("%s cannot be leased, so a prune elsewhere goes by its age alone: %s", self.version_key, error)

    def renew(self) -> Exception | None:
        """Write the lease, and return the error if that fails."""
        # It is not written into the remains of a store that was moved away.
        if self._key is None or (self.storage.is_local and not self.storage.is_there()):
            return None
        try:
            self.storage.put(self._key, b"")
        except Exception as error:  # A remote store's client has its own kinds of exception.
            return error
        self._is_written = True
        return None

    def end(self) -> None:
        if not _renewer.discard(self):
            return
        self._lock_holder = None
        with suppress(Exception):  # It then expires.
            if self._key is not None and self._is_written and not self._may_be_needed():
                self.storage.remove([self._key])

    def end_soon(self) -> None:
        """Like ``end``, from the garbage collector, which may have interrupted the very client that this needs."""
        if self.storage.is_local:
            self.end()
        else:
            _renewer.to_end.put(self)

    def _may_be_needed(self) -> bool:
        """Return whether another process may share the lease. Only on a disk can that be ruled out after a fork."""
        if self._pid == os.getpid() and not self.is_shared_with_child:
            return False
        return not self.storage.is_local or is_locked(self.storage, self.version_key)


class _Renewer:
    """The holds of this process, and the thread that renews them while there are any."""

    def __init__(self) -> None:
        self._holds: dict[_Hold, bool] = {}
        self._reset()

    def add(self, hold: _Hold) -> None:
        self._holds[hold] = True
        self._start_thread()

    def discard(self, hold: _Hold) -> bool:
        """Stop renewing a hold, and return whether it was still being renewed. It takes no lock."""
        return self._holds.pop(hold, False)

    def end_at_exit(self) -> None:
        """End every hold, without waiting long for a server."""

        def end_all() -> None:
            for hold in list(self._holds):
                hold.end()

        if self._holds:
            with suppress(RuntimeError):  # Some releases of Python start no thread now. The leases then expire.
                try_briefly(end_all)

    def before_fork(self) -> None:
        for hold in list(self._holds):
            hold.is_shared_with_child = True

    def after_fork_in_child(self) -> None:
        self._reset()
        if self._holds:
            self._start_thread()

    def _reset(self) -> None:
        self.to_end: queue.SimpleQueue[_Hold] = queue.SimpleQueue()
        self._starting = threading.Lock()
        self._is_running = False

    def _start_thread(self) -> None:
        with self._starting:
            if not self._is_running:
                threading.Thread(target=self._run, name="lease-renewal", daemon=True).start()
                self._is_running = True
                # The last hook runs first, and this one must come before the one that closes a storage's client.
                atexit.unregister(self.end_at_exit)
                atexit.register(self.end_at_exit)

    def _run(self) -> None:
        while True:
            self._end_dropped_holds(until=time.monotonic() + RENEWAL_SECONDS)
            for hold in list(self._holds):
                if hold in self._holds:
                    hold.renew()
            with self._starting:
                if not self._holds:
                    self._is_running = False
                    return

    def _end_dropped_holds(self, until: float) -> None:
        with suppress(queue.Empty):
            while True:
                self.to_end.get(timeout=max(until - time.monotonic(), 0)).end()


def _lease_key(version_key: str, holder: str, seconds: float) -> str | None:
    """Return where a lease goes, or None for a version that lies in no store."""
    match = _VERSION_KEY.fullmatch(version_key)
    return f"{match['folder']}/leases/{match['version']}.{holder}.{seconds:.0f}" if match else None


def _reservation_of(holder: str) -> str:
    return f"reserved-{xxhash.xxh3_64_hexdigest(holder.encode())}"


def _manifest_path(storage: Storage, version_key: str) -> Path:
    return Path(storage.url_of(version_key), MANIFEST)


@functools.cache
def _host() -> str:
    """Return an id that two processes share only if each can see whether the other lives."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    return xxhash.xxh3_64_hexdigest(repr(parts).encode())


def _has_died(holder: str) -> bool:
    """Return whether a holder is known to be a process of this machine that has ended."""
    process = _PROCESS.fullmatch(holder)
    if process is None or process["host"] != _host():
        return False
    try:
        os.kill(int(process["pid"]), 0)  # The signal 0 only asks.
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False


_renewer = _Renewer()
os.register_at_fork(before=_renewer.before_fork, after_in_child=_renewer.after_fork_in_child)
