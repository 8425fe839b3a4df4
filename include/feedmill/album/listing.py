"""Which files are an album's records: ``<id>.json`` files, or else plain pictures with their folders as labels."""

import logging
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from fsspec import AbstractFileSystem

from feedmill.errors import DataError, MissingError, SettingsError
from feedmill.runtime.job import Context
from feedmill.sources.files import LOCAL
from feedmill.sources.finding import local_paths_under
from feedmill.store.formats import MANIFEST

log = logging.getLogger(__name__)

_RECORD_NAME = re.compile(r"(?:.*/)?([0-9]{1,18})\.json", re.IGNORECASE | re.DOTALL)
_NUMBER = re.compile(r"[0-9]+")


#: An id and a path. A plain picture's id is its path below the source, which stays the same as the album grows.
Entry = tuple[int | str, str]


def _naturally(name: str) -> str:
    """A key that sorts 2 before 10, in a tenth of the memory of natsort's."""
    return _NUMBER.sub(lambda digits: digits[0].zfill(20), name)


class Listing:
    """Yields an album's entries in order. It holds their names and nothing else."""

    def __init__(self, fs: AbstractFileSystem, folders: list[str], paths: Iterable[str]) -> None:
        self.fs, self.root = fs, posixpath.commonpath(folders).rstrip("/")
        self._folders = sorted((folder.rstrip("/") for folder in folders), key=len, reverse=True)
        records, others, inside = [], [], f"{self.root}/"
        for path in paths:
            name = path.removeprefix(inside)
            if match := _RECORD_NAME.fullmatch(name):
                records.append((int(match[1]), name))
            elif not records or name.lower().endswith(".json"):
                others.append(name)
        self.has_records = bool(records)
        self._named: Sequence[tuple[int | str, str]] = sorted(records) or [
            (name, name) for name in sorted(sorted(others), key=_naturally)
        ]
        for (earlier, its_name), (id, name) in pairwise(self._named):
            if earlier == id:
                raise DataError(f"{inside}{its_name} and {inside}{name} have the same id, {id}.")
        if records and (left_out := [name for name in others if name.lower().endswith(".json")]):
            log.warning("Left out %d JSON files that are not named <id>.json, such as %s.", len(left_out), left_out[0])

    def __len__(self) -> int:
        return len(self._named)

    def __iter__(self) -> Iterator[Entry]:
        return ((id, f"{self.root}/{name}") for id, name in self._named)

    def label_of(self, path: str) -> str:
        """Return a plain picture's folder, below the one that it was found under."""
        folder = next(folder for folder in self._folders if path.startswith(f"{folder}/"))
        return posixpath.dirname(path[len(folder) + 1 :])


def list_album(source: Any, context: Context) -> Listing:
    only = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
    if isinstance(only, str | os.PathLike) and os.path.isdir(only) and not os.path.exists(f"{only}/{MANIFEST}"):
        # The usual way of finding files keeps a kilobyte for each, which adds up over millions.
        folder, store = os.path.abspath(only), f"{context.store.url}/"
        paths = (path for path in local_paths_under(folder) if folder.startswith(store) or not path.startswith(store))
        if listing := Listing(LOCAL, [folder], paths):
            return listing
        raise MissingError(f"There are no files at {only}.")
    found = context.inputs.find(source)
    fs, *others = {file.fs for file in found.files}
    if others:
        raise SettingsError("An album's sources must all lie on one file system.")
    return Listing(fs, [origin.folder for origin in found.origins], (file.path for file in found.files))
