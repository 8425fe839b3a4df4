"""A store in a bucket of S3, Azure Blob or GCS."""

import copy
import logging
import os
import posixpath
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from fsspec import AbstractFileSystem

from feedmill.errors import SettingsError
from feedmill.store.cache.drafts import draft_folder
from feedmill.store.clouds.choosing import client_of
from feedmill.store.clouds.client import CloudClient, Page
from feedmill.store.clouds.errors import clean_up, network_errors
from feedmill.store.clouds.uploads import Uploader
from feedmill.store.remote import open_stream, read_range, read_whole
from feedmill.store.storage import Storage, StoredFile

log = logging.getLogger(__name__)

_PROBE_KEY = ".conditional-writes"
_CREATE_TRIES = 4
_SECONDS_BETWEEN_TRIES = 0.1
_NAMES_PER_PAGE = 1000


class ObjectStorage(Storage):
    """Storage under a prefix of a bucket. What a draft must have as local files lies in the cache until it is sealed.

    :param root: ``BUCKET/PREFIX``, the URL's path on the file system.
    """

    is_local = False

    def __init__(self, url: str, fs: AbstractFileSystem, root: str) -> None:
        super().__init__(url)
        self._root = root.rstrip("/")
        self._fs = fs
        self._pid = os.getpid()
        self._has_seen_bucket = False
        self._passed_probe = False

    @property
    def fs(self) -> Any:
        """The file system, fit for this process and with no listing remembered."""
        if self._pid != os.getpid():
            # fsspec's event loop does not survive a fork. A copy is built anew from its settings.
            self._fs = copy.copy(self._fs)
            self._pid = os.getpid()
        self._fs.dircache.use_listings_cache = False
        self._fs.invalidate_cache()
        return self._fs

    @property
    def client(self) -> CloudClient:
        client = client_of(self.fs)
        if client is None:
            raise SettingsError(f"{self.url} needs s3fs, gcsfs or adlfs, but it got {type(self._fs).__name__}.")
        return client

    def path_of(self, key: str) -> str:
        """Return a key's path as the file system takes it, with the bucket first."""
        return f"{self._root}/{key}".rstrip("/")

    @network_errors()
    def is_there(self) -> bool:
        # Keys that may use only a prefix cannot ask about the bucket itself.
        try:
            next(self.client.listing(f"{self._root}/", recursive=False, page_size=1), None)
        except FileNotFoundError:
            return False
        return True

    @network_errors()
    def check_writable(self, folder: str = "") -> None:
        if self._passed_probe:
            return
        # Some servers would make the bucket for a write, misspelt as it may be.
        if not self._has_seen_bucket and not self.is_there():
            raise self._no_bucket()
        try:
            # The first write is refused too if the object is there from an earlier probe.
            for _ in range(2):
                self._put_if_absent(_PROBE_KEY, b"")
        except FileExistsError:
            self._passed_probe = True
        except PermissionError as error:
            raise PermissionError(f"These credentials may not write to the store {self.url}: {error}") from None
        else:
            raise SettingsError(f"The server of {self.url} ignores conditional writes, so it cannot be a store.")

    @network_errors()
    def names(self, folder: str, limit: int | None = None) -> list[str]:
        prefix = f"{self.path_of(folder)}/"
        page_size = _NAMES_PER_PAGE if limit is None else min(limit + 1, _NAMES_PER_PAGE)
        names: set[str] = set()
        for page in self._listing(prefix, False, page_size):
            # Some tools make an empty object, whose name ends with a slash, for each folder.
            names.update(path.removeprefix(prefix).rstrip("/") for path in page if path != prefix)
            if limit is not None and len(names) >= limit:
                break
        return sorted(names)[:limit]

    @network_errors()
    def files(self, folder: str) -> dict[str, StoredFile]:
        found: dict[str, StoredFile] = {}
        for page in self._listing(f"{self.path_of(folder)}/", True, _NAMES_PER_PAGE):
            found |= {self._key_of(path): file for path, file in page.items() if file and not path.endswith("/")}
        return found

    @network_errors()
    def stat(self, key: str) -> StoredFile | None:
        try:
            return self.client.stat(self.path_of(key))
        except FileNotFoundError:
            return None

    def read(self, key: str) -> bytes:
        return read_whole(self.fs, self.path_of(key))

    def read_range(self, key: str, start: int, stop: int) -> bytes:
        return read_range(self.fs, self.path_of(key), start, stop)

    def open(self, key: str, size: int) -> BinaryIO:
        return open_stream(self.fs, self.path_of(key), size)

    def create(self, key: str, data: bytes) -> bool:
        self.check_writable()
        try:
            self._put_if_absent(key, data)
        except FileExistsError:
            # A request that was sent again can lose to itself.
            with suppress(FileNotFoundError):
                return self.read(key) == data
            return False
        return True

    @network_errors()
    def put(self, key: str, data: bytes) -> None:
        self.client.put(self.path_of(key), data)

    def workspace(self, folder: str) -> AbstractContextManager[Path]:
        self.check_writable()
        return draft_folder()

    def uploader(self, folder: str) -> Uploader:
        """Return what uploads new files to a folder."""
        return Uploader(self.client, self.path_of(folder))

    @network_errors()
    def copy(self, key: str, new_key: str) -> None:
        self.client.copy(self.path_of(key), self.path_of(new_key))

    def is_being_written(self, folder: str) -> bool:
        return False  # Nothing in a bucket shows whether a writer is alive.

    def remove(self, keys: Iterable[str]) -> None:
        paths = [self.path_of(key) for key in keys]
        if paths:
            clean_up(partial(self._remove, paths))

    def remove_folder(self, folder: str) -> None:
        clean_up(partial(super().remove_folder, folder))

    @network_errors()
    def unfinished(self, folder: str) -> list[str]:
        return [self._key_of(path) for path, _ in self.client.unfinished_uploads(f"{self.path_of(folder)}/")]

    def tidy(self, folder: str) -> None:
        clean_up(partial(self._abort_uploads, folder))

    def _key_of(self, path: str) -> str:
        return path.removeprefix(f"{self._root}/")

    def _no_bucket(self) -> SettingsError:
        bucket, _, _ = self._root.partition("/")
        return SettingsError(f"The store {self.url} cannot be used: there is no bucket {bucket}. Create it first.")

    def _listing(self, prefix: str, recursive: bool, page_size: int) -> Iterator[Page]:
        try:
            for page in self.client.listing(prefix, recursive, page_size):
                self._has_seen_bucket = True
                yield page
        except FileNotFoundError:
            raise self._no_bucket() from None

    def _put_if_absent(self, key: str, data: bytes) -> None:
        """Write an object, or raise FileExistsError."""
        for tries_left in reversed(range(_CREATE_TRIES)):
            try:
                with network_errors():
                    self.client.put(self.path_of(key), data, create_only=True)
                return
            except (FileExistsError, PermissionError):
                raise
            except OSError as error:
                # Servers word a lost race in several ways, and S3 can refuse both of two writes that meet.
                if self.exists(key):
                    raise FileExistsError(key) from error
                if not tries_left:
                    raise
            time.sleep(_SECONDS_BETWEEN_TRIES)

    @network_errors()
    def _remove(self, paths: list[str]) -> None:
        may_have_versions = self.client.delete(paths)
        if not may_have_versions:
            return
        try:
            self._remove_old_versions(paths)
        except PermissionError as error:
            log.warning(
                "The bucket of %s may keep the bytes of removed files, as these credentials may not list and "
                "delete object versions: %s",
                self.url,
                error,
            )

    def _remove_old_versions(self, paths: list[str]) -> None:
        """Remove what a versioned bucket has kept of removed objects, with one listing for each folder."""
        by_folder = defaultdict(set)
        for path in paths:
            by_folder[posixpath.dirname(path)].add(path)
        for removed in by_folder.values():
            prefix = os.path.commonprefix(list(removed))  # noqa: RUF071 (a listing's prefix may end inside a name)
            versions = self.client.versions(prefix)
            self.client.delete_versions([version for version in versions if version.path in removed])

    @network_errors()
    def _abort_uploads(self, folder: str) -> None:
        for path, upload_id in list(self.client.unfinished_uploads(f"{self.path_of(folder)}/")):
            with suppress(FileNotFoundError):
                self.client.abort_upload(path, upload_id)
