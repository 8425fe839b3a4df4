"""Listing folders on any file system. An error is raised, where fsspec's ``walk`` and ``glob`` would skip a folder."""

import os
import posixpath
from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from feedmill.errors import MissingError
from feedmill.sources import http
from feedmill.sources.lookup import Info, is_folder, is_object_store, storage_errors
from feedmill.sources.thread_safety import exclusive_use


class Entry(NamedTuple):
    """A file or a folder in a folder."""

    name: str
    is_folder: bool
    is_link: bool = False
    #: What the listing says of a file that is not local.
    info: Info | None = None


class Folders:
    """Lists the folders of one file system."""

    def __init__(self, fs: AbstractFileSystem) -> None:
        self.fs = fs
        self._listed: dict[str, list[Entry]] = {}
        #: The folders all of whose subfolders are listed too.
        self._trees: set[str] = set()

    def entries(self, folder: str) -> list[Entry]:
        """Return what is directly in a folder, sorted by name. One that is not there is empty."""
        if isinstance(self.fs, LocalFileSystem):
            return _local_entries(folder)
        if folder not in self._listed:
            entries = [self._entry(folder, info) for info in self._ask(folder, is_recursive=False)]
            self._listed[folder] = sorted((entry for entry in entries if entry.name), key=_name_of)
        return self._listed[folder]

    def list_all_below(self, folder: str) -> None:
        """Get ready to walk a whole tree. An object store lists one in a request for each thousand files."""
        if not is_object_store(self.fs) or folder in self._trees:
            return
        tree: defaultdict[str, dict[tuple[str, bool], Entry]] = defaultdict(dict, {folder: {}})
        for info in self._ask(folder, is_recursive=True):
            *subfolders, name = info["name"].removeprefix(f"{folder}/").split("/")
            parent = folder
            for subfolder in subfolders:
                tree[parent][subfolder, True] = Entry(subfolder, True)
                parent = f"{parent}/{subfolder}"
            entries = tree[parent]
            # Consoles stand for a folder with an empty object whose name ends in a slash.
            if name and info["type"] == "file":
                entries[name, False] = Entry(name, False, info=info)
        self._trees.update(tree)
        for path, entries in tree.items():
            self._listed[path] = sorted(entries.values(), key=_name_of)

    def _ask(self, folder: str, is_recursive: bool) -> list[Info]:
        fs = self.fs
        try:
            with storage_errors(fs, folder), exclusive_use(fs):
                fs.invalidate_cache()
                if http.is_http(fs):
                    fs.dircache.clear()
                    # An index page also has links that sort it, and links to elsewhere.
                    links = fs.ls(f"{folder}/", detail=True)
                    return [link for link in links if _is_child_url(link["name"], folder)]
                infos = fs.find(folder, detail=True).values() if is_recursive else fs.ls(folder, detail=True)
                return [info for info in infos if info["name"].strip("/") != folder.strip("/")]
        except MissingError:
            return []
        finally:
            fs.invalidate_cache()  # fsspec would search its copy from the start for every file.

    def _entry(self, folder: str, info: Info) -> Entry:
        path = info["name"].rstrip("/")
        # A signed link keeps its query, which may have slashes.
        name = path.removeprefix(f"{folder}/") if http.is_http(self.fs) else posixpath.basename(path)
        is_link = info["type"] not in ("file", "directory")
        if info["type"] == "directory" or (is_link and is_folder(self.fs, path)):
            return Entry(name, True, is_link)
        return Entry(name, False, is_link, info)


def has_entry(entries: list[Entry], name: str) -> bool:
    """Whether a folder's entries have one of that name."""
    position = bisect_left(entries, name, key=_name_of)
    return position < len(entries) and entries[position].name == name


def _local_entries(folder: str) -> list[Entry]:
    try:
        with os.scandir(folder) as found:
            entries = [Entry(entry.name, entry.is_dir(), entry.is_symlink()) for entry in found]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(entries, key=_name_of)


def _name_of(entry: Entry) -> str:
    return entry.name


def _is_child_url(url: str, folder: str) -> bool:
    name = url.removeprefix(f"{folder}/").partition("?")[0].rstrip("/")
    return name not in ("", ".") and "/" not in name and "#" not in name
