"""Marker files such as ``_SUCCESS``, which say that an export is complete."""

import posixpath
from collections.abc import Callable
from functools import cached_property

from fsspec import AbstractFileSystem

from feedmill.errors import MissingError, StorageError
from feedmill.sources.finding import Search
from feedmill.sources.http import is_http
from feedmill.sources.input_records import DEFAULT_MARKER
from feedmill.sources.lookup import exists, url_of
from feedmill.sources.partitions import folders_up_to_table
from feedmill.store.formats import Manifest

#: The value of ``require`` that demands no marker.
NO_MARKER = "none"


class Markers:
    """Finds a source's marker, and demands one if ``require`` or the series' last input says so.

    :param earlier: Returns the series' last good manifests, the newest first.
    """

    def __init__(self, require: str | None, earlier: Callable[[], list[Manifest]]) -> None:
        self._require = require
        self._earlier = earlier
        self._is_off = require is not None and require.lower() in (NO_MARKER, "false", "")
        self._exists: dict[tuple[AbstractFileSystem, str], bool] = {}
        #: The marker to look for first.
        self.name = DEFAULT_MARKER if require is None or self._is_off else require

    @cached_property
    def demanded(self) -> str | None:
        """The marker that must be there. It may read the store, so ask only if ``name`` was not found."""
        if self._require is not None:
            return None if self._is_off else self._require
        for manifest in self._earlier()[:1]:
            for record in manifest.inputs:
                if record.marker:
                    return record.marker
        return None

    def of_search(self, search: Search, root: str, name: str) -> str | None:
        """Return a marker's URL if each file that was found has one: in its folder, or in one above it."""
        paths = []
        for folder in sorted(search.data_folders) or [root]:
            while folder not in search.marked_folders and len(folder) > len(root):
                folder = posixpath.dirname(folder)
            if folder not in search.marked_folders:
                return self._first_in(search.fs, folders_up_to_table(root)[1:], name)
            paths.append(posixpath.join(folder, name))
        return url_of(search.fs, paths[0])

    def of_file(self, fs: AbstractFileSystem, path: str, name: str) -> str | None:
        """Return the URL of the marker beside a file, or None."""
        # Many web servers answer any address with a page.
        if self._is_off or (is_http(fs) and name != self.demanded):
            return None
        folder = posixpath.dirname(path.partition("?")[0] if is_http(fs) else path)
        return self._first_in(fs, folders_up_to_table(folder), name)

    def raise_if_demanded(self, url: str) -> None:
        """Raise MissingError if the source at that URL, which has no marker, needs one."""
        if self.demanded is None:
            return
        problem = f"There is no {self.demanded} beside the files at {url}, so the export may not be complete."
        if self._require is None:
            problem += f' The last input had one. If there will be none from now on, set require="{NO_MARKER}".'
        raise MissingError(problem)

    def _first_in(self, fs: AbstractFileSystem, folders: list[str], name: str) -> str | None:
        for folder in folders:
            path = posixpath.join(folder, name)
            if (fs, path) not in self._exists:
                self._exists[fs, path] = self._look_for(fs, path, name)
            if self._exists[fs, path]:
                return url_of(fs, path)
        return None

    def _look_for(self, fs: AbstractFileSystem, path: str, name: str) -> bool:
        try:
            return exists(fs, path)
        except (StorageError, PermissionError):
            # Keys that may read only the source are refused here. That matters only if the marker does.
            if self.demanded == name:
                raise
            return False
