"""Looking up many files at less than a request each."""

import posixpath
import stat
import threading
from collections import Counter

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from feedmill.errors import StorageError
from feedmill.sources.files import InputFile
from feedmill.sources.folders import Folders
from feedmill.sources.lookup import info_of, is_object_store, local_stat

# On S3, listing a thousand files costs about as much as asking for a hundred, one by one.
_STATS_WORTH_A_LISTING = 100


class StatCache:
    """Stats many files, from any thread. Once it is asked about enough in a folder of a bucket, it lists them all.

    What it says can be as old as it is.
    """

    def __init__(self) -> None:
        self._stat_counts: Counter[tuple[AbstractFileSystem, str]] = Counter()
        self._listings: dict[tuple[AbstractFileSystem, str], dict[str, InputFile]] = {}
        self._lock = threading.Lock()

    def find(self, fs: AbstractFileSystem, path: str) -> InputFile | None:
        """Return the file at a path, or None if there is none. A folder or a pipe is none."""
        if isinstance(fs, LocalFileSystem):
            status = local_stat(path)
            return InputFile.from_stat(fs, path, status) if status and stat.S_ISREG(status.st_mode) else None
        if is_object_store(fs):
            listing = self._listing(fs, posixpath.dirname(path))
            if listing is not None:
                return listing.get(path)
        info = info_of(fs, path)
        return InputFile.from_info(fs, path, info) if info and info["type"] == "file" else None

    def _listing(self, fs: AbstractFileSystem, folder: str) -> dict[str, InputFile] | None:
        """Count one more stat in a folder, and return its listing if that has become worth its cost."""
        with self._lock:
            self._stat_counts[fs, folder] += 1
            if self._stat_counts[fs, folder] == _STATS_WORTH_A_LISTING:
                try:
                    self._listings[fs, folder] = _files_in(fs, folder)
                except StorageError:  # Some credentials may read files and not list them.
                    return None
            return self._listings.get((fs, folder))


def _files_in(fs: AbstractFileSystem, folder: str) -> dict[str, InputFile]:
    """Return the files directly in a folder, by path."""
    infos = {f"{folder}/{entry.name}": entry.info for entry in Folders(fs).entries(folder) if not entry.is_folder}
    return {path: InputFile.at(fs, path, info) for path, info in infos.items()}
