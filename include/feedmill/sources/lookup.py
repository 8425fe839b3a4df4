"""Asking a file system about a path, without taking its failure for an answer.

fsspec's ``isfile``, ``isdir`` and ``exists`` say no on any error. These say no only if the path is not there.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from feedmill.errors import FeedmillError, MissingError, StorageError
from feedmill.sources import http
from feedmill.sources.thread_safety import exclusive_use, is_thread_safe
from feedmill.store.credentials import redact, without_credentials
from feedmill.store.remote import network_errors

#: What fsspec says of a path: its ``type`` and ``size``, and whatever else the file system knows.
Info = dict[str, Any]


def url_of(fs: AbstractFileSystem, path: str) -> str:
    """Return a path's name in messages and manifests."""
    return path if isinstance(fs, LocalFileSystem) else without_credentials(fs.unstrip_protocol(path))


def is_object_store(fs: AbstractFileSystem) -> bool:
    return is_thread_safe(fs) and not isinstance(fs, LocalFileSystem) and not http.is_http(fs)


@contextmanager
def storage_errors(fs: AbstractFileSystem, path: str) -> Iterator[None]:
    """Turn whatever a file system raises into StorageError, or into MissingError if a path is not there.

    Many of their errors have no errno, and some are no OSError, so a decoder further up would take them for its own.
    """
    try:
        with network_errors():
            yield
    except (FeedmillError, MemoryError):
        raise
    except FileNotFoundError:
        raise MissingError(f"{url_of(fs, path)} does not exist.") from None
    except Exception as error:
        cause = redact(f"{type(error).__name__}: {error}", path)
        raise StorageError(f"Cannot read {url_of(fs, path)}: {cause}") from error


def local_stat(path: str) -> os.stat_result | None:
    """Return the status of what a local path leads to, or None if it leads nowhere."""
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):  # The last is for a NUL in the path.
        return None
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            return None
        raise


def info_of(fs: AbstractFileSystem, path: str) -> Info | None:
    """Return what is at a path, or None if nothing is."""
    if isinstance(fs, LocalFileSystem):
        status = local_stat(path)
        if status is None:
            return None
        types = {stat.S_IFREG: "file", stat.S_IFDIR: "directory"}
        return {"type": types.get(stat.S_IFMT(status.st_mode), "other"), "size": status.st_size}
    try:
        with storage_errors(fs, path), exclusive_use(fs):
            return http.info(fs, path) if http.is_http(fs) else fs.info(path)
    except MissingError:
        return None


def exists(fs: AbstractFileSystem, path: str) -> bool:
    return info_of(fs, path) is not None


def is_file(fs: AbstractFileSystem, path: str) -> bool:
    info = info_of(fs, path)
    return info is not None and info["type"] == "file"


def is_folder(fs: AbstractFileSystem, path: str) -> bool:
    info = info_of(fs, path)
    return info is not None and info["type"] == "directory"
