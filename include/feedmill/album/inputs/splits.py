"""Recognises a dataset's splits, such as train and val, by their names, and never mixes them unasked."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from typing import Any

from feedmill.album.inputs.album_files import AlbumFiles
from feedmill.album.inputs.columns import as_list
from feedmill.core.ordering import natural_sorted
from feedmill.errors import SettingsError, question, setting

#: The column that has a row's split, where several are chosen.
SPLIT = "split"
#: In lower case, the columns that may name a record's split.
SPLIT_COLUMNS = (SPLIT, "subset", "set", "data set", "dataset", "partition")
#: The split of what is named after none.
OTHER = "other"

#: Each split, and what datasets call it.
SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
    "trainval": ("trainval",),
}
_SPLIT_OF_WORD = {word: split for split, words in SPELLINGS.items() for word in words}
_WORD = re.compile(r"[a-z]+")
_FOLDER = re.compile(r"(?:(?:split|seg|obj|images?)[-_ =])?([a-z]+)(?:[-_ ]?(?:[0-9]+|set|data|images?))?")


def split_of_folder(name: str) -> str | None:
    """Return the split that a folder such as ``valid`` or ``train2017`` stands for. ``train_station`` is none."""
    match = _FOLDER.fullmatch(name.lower())
    return _SPLIT_OF_WORD.get(match[1]) if match else None


def split_of_folders(name: str) -> str:
    """Return the split of a file by the first of its folders that is named after one."""
    return next(filter(None, map(split_of_folder, name.split("/")[:-1])), OTHER)


def split_of_file(name: str) -> str:
    """Return the split of a file that describes many pictures: by its folders, or as in ``instances_val2017.json``."""
    words = _WORD.findall(name.rpartition("/")[2].lower())
    by_name = next((_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD), OTHER)
    by_folders = split_of_folders(name)
    return by_name if by_folders == OTHER else by_folders


def split_named(word: str) -> str:
    return _SPLIT_OF_WORD.get(word.lower(), word)


def stated_split(fields: Mapping[str, Any]) -> tuple[str, str] | None:
    """Return the column that names a record's split, and that split. Only ``split`` may have names of its own."""
    cells = {column.lower(): (column, cell) for column, cell in fields.items() if isinstance(cell, str)}
    for name in filter(cells.__contains__, SPLIT_COLUMNS):
        column, cell = cells[name]
        if name == SPLIT or cell.lower() in _SPLIT_OF_WORD:
            return column, split_named(cell) or OTHER
    return None


class SplitChoice:
    """Says which splits are taken. Without the setting ``split``, the source may have only one."""

    def __init__(self, files: AlbumFiles) -> None:
        self._files = files
        given = files.settings.split
        self.wanted = [] if given is None else list(dict.fromkeys(map(split_named, as_list(given))))
        self._seen: dict[str, None] = {}

    def choose(self, splits: Iterable[str]) -> set[str]:
        """Note some of the source's splits, and return those of them that are taken."""
        found = dict.fromkeys(splits)
        self._seen |= found
        if self.wanted:
            return found.keys() & self.wanted
        if len(self._seen) > 1:
            names = sorted(self._seen, key=lambda split: (split != "train", split))
            advice = f"Take one with {setting(SPLIT, names[0])}, or several with {setting(SPLIT, names)}."
            raise question(self._files.location.url, None, None, f"it has the splits {', '.join(names)}", advice)
        return set(found)

    def among(self, split_by_name: dict[str, str]) -> dict[str, str]:
        """Return the files of the splits that are taken, each with its split, and count the others."""
        of_source = split_of_folder(posixpath.basename(self._files.location.root))
        if of_source and self.wanted == [of_source] and set(split_by_name.values()) == {OTHER}:
            split_by_name = dict.fromkeys(split_by_name, of_source)
        taken = self.choose(split_by_name.values())
        self.raise_if_missing()
        self._files.skip("files of other splits", [name for name, split in split_by_name.items() if split not in taken])
        return {name: split for name, split in split_by_name.items() if split in taken}

    def raise_if_missing(self) -> None:
        """Raise SettingsError if a split is asked for that has not been seen."""
        missing = [split for split in self.wanted if split not in self._seen]
        if missing:
            known = f"It has {', '.join(self._seen)}." if self._seen.keys() - {OTHER} else "It has no splits."
            raise SettingsError(f"{self._files.location.url} has no split {missing[0]!r}. {known}")


class RecordSplits:
    """Chooses among the records of tables or shards: by the names of those files, or else by what each record says."""

    def __init__(self, files: AlbumFiles, splits: SplitChoice, names: list[str]) -> None:
        self._files = files
        self._splits = splits
        #: The files to read, each with the split that it is named after.
        self.by_name = {name: split_of_file(name) for name in natural_sorted(names)}
        self._files_differ = len(set(self.by_name.values())) > 1
        if self._files_differ:
            self.by_name = splits.among(self.by_name)

    def take(self, name: str, fields: Mapping[str, Any], picture_path: str) -> str | None:
        """Return the split of a record of that file, or None if it is not taken."""
        split = self.by_name[name]
        stated = stated_split(fields)
        is_chosen_by_where = stated is not None and stated[0] in (self._files.settings.where or {})
        if self._files_differ:
            if stated and not is_chosen_by_where:
                self._require_agreement(name, *stated)
            return split

        if stated and not is_chosen_by_where:
            split = stated[1]
        elif not stated and split == OTHER:
            split = split_of_folders(picture_path)
            if split == OTHER and not self._splits.wanted:
                return split  # A lone train among other folders is a class.
        if self._splits.choose([split]):
            return split
        self._files.reading.skip("rows of other splits", 1, self._files.url_of(name))
        return None

    def _require_agreement(self, name: str, column: str, stated: str) -> None:
        split = self.by_name[name]
        kept = self._files.settings.columns
        is_contradicted = {split, stated} <= SPELLINGS.keys() - {"trainval"} and split != stated
        if is_contradicted and (kept is None or column in kept):
            doubt = f"it is named after the split {split}, but its column {column} also has {stated}"
            advice = "To go by the column, give this file alone. To go by the name, leave the column out with columns."
            raise question(self._files.url_of(name), None, None, doubt, advice)
