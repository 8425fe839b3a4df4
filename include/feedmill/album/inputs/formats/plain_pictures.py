"""Reads pictures that nothing describes, with their folders as labels."""

import posixpath
from collections.abc import Iterable, Iterator
from functools import partial

from feedmill.album.inputs.album_files import AlbumFiles
from feedmill.album.inputs.entries import Dataset, Description, Entry
from feedmill.album.inputs.sidecars import find_sidecars
from feedmill.album.inputs.splits import OTHER, SplitChoice, split_of_folder
from feedmill.core.ordering import zero_padded_sorted
from feedmill.errors import question, setting
from feedmill.sources.files import InputFile
from feedmill.sources.http import is_http
from feedmill.sources.reading_log import Form
from feedmill.store.credentials import without_credentials


class PlainPictures(Dataset):
    """A picture's id is its path below the source, which stays the same as the album grows."""

    has_clean_fields = True

    def __init__(self, files: AlbumFiles, splits: SplitChoice) -> None:
        self._files = files
        # Links on the web may differ only in their queries.
        self._is_on_the_web = is_http(files.location.fs)
        self.has_distinct_ids = not self._is_on_the_web
        sidecars = find_sidecars(files)
        files.skip("sidecars and other files that are no pictures", sidecars)
        self._names = zero_padded_sorted(name for name in files.names if name not in sidecars)

        levels = {folder: self._levels_of(folder) for folder in dict.fromkeys(map(posixpath.dirname, self._names))}
        self._splits = _take_out_splits(levels, splits.wanted)
        if self._splits or splits.wanted:
            split_by_name = {name: self._splits.get(posixpath.dirname(name), OTHER) for name in self._names}
            self._names = list(splits.among(split_by_name))
        taken_folders = dict.fromkeys(map(posixpath.dirname, self._names))
        self._labels = {folder: label_of_folders(levels[folder], files, folder) for folder in taken_folders}

    def entries(self) -> Iterator[Entry]:
        for name in self._names:
            folder = posixpath.dirname(name)
            describe = partial(_describe, self._labels[folder])
            yield Entry(self._id_of(name), self._files.path_of(name), describe, split=self._splits.get(folder))

    def form(self) -> Form:
        return Form("plain pictures", columns=(("path", "id"), ("folder", "label")))

    def _levels_of(self, folder: str) -> list[str]:
        """Return the names of a folder's levels, below the folder of the source that it was found under."""
        path = posixpath.join(self._files.path_of(folder), "")
        prefixes = [posixpath.join(source, "") for source in self._files.location.folders]
        below = path.removeprefix(max(filter(path.startswith, prefixes), key=len))
        return below.split("/")[:-1]

    def _id_of(self, name: str) -> str:
        """A web address loses its login and its query, which may be a signature."""
        if not self._is_on_the_web:
            return name
        root = without_credentials(self._files.path_of(""))
        return without_credentials(self._files.path_of(name)).removeprefix(root)


def label_of_folders(levels: list[str], files: AlbumFiles, name: str) -> str:
    """Return the label of a picture in these nested folders, or ask for ``label_depth`` about the file of that name."""
    depth = files.settings.label_depth
    if depth is None and len(levels) > 1:
        whole = "/".join(levels)
        advice = (
            f"Set {setting('label_depth', 1)} for the label {levels[0]!r}, {setting('label_depth', len(levels))} "
            f"for {whole!r}, or {setting('label_depth', 0)} for none."
        )
        raise question(files.url_of(name), None, None, "pictures lie in nested folders", advice)
    return "/".join(levels[:depth])


def _describe(label: str, file: InputFile) -> Description:
    return Description({"label": [label] if label else []}, file)


def _take_out_splits(levels: dict[str, list[str]], wanted: list[str]) -> dict[str, str]:
    """Return each folder's split, and remove that from its levels. The result is empty if there are no splits."""
    level = _level_of_splits(levels.values(), wanted)
    if level is None:
        return {}
    splits = {}
    for folder, names in levels.items():
        split = split_of_folder(names[level]) if level < len(names) else None
        splits[folder] = split or OTHER
        if split:
            del names[level]
        if split and len(names) > level + 1 and split_of_folder(names[level]) == split:
            del names[level]  # Kaggle unpacks train.zip into train/train.
    return splits


def _level_of_splits(all_levels: Iterable[list[str]], wanted: list[str]) -> int | None:
    """Return the first level at which most folders are named after splits. A lone ``train`` may well be a class."""
    names_by_level: dict[int, set[str]] = {}
    for levels in all_levels:
        for level, name in enumerate(levels):
            names_by_level.setdefault(level, set()).add(name)
    for level, names in names_by_level.items():
        splits = [split for split in map(split_of_folder, names) if split]
        if set(splits) & set(wanted) or (len(set(splits)) > 1 and 2 * len(splits) >= len(names)):
            return level
    return None
