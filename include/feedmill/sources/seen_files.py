"""Leaving out the files that a source reaches a second time, by a link or because its parts overlap."""

import os
from collections.abc import Hashable

from feedmill.sources.archives import Archive
from feedmill.sources.files import InputFile
from feedmill.sources.partitions import partitions_of


class SeenFiles:
    """The files that one role has so far."""

    def __init__(self) -> None:
        self._paths: dict[Hashable, list[str]] = {}

    def repeats_among(self, files: list[InputFile], follow_links: bool) -> set[str]:
        """Note some more files, and return the paths of those that are not new.

        Of several names for one file, its own is kept and not that of a link.
        """
        groups: dict[Hashable, list[InputFile]] = {}
        for file in files:
            groups.setdefault(_key_of(file) if follow_links else (file.fs, file.path), []).append(file)
        repeats = set()
        for key, group in groups.items():
            known_paths = self._paths.setdefault(key, [])
            if len(group) > 1:
                group.sort(key=lambda file: _real_path(file) != file.path)
            for file in group:
                if any(not file.is_local or _is_same_local_file(file.path, known) for known in known_paths):
                    repeats.add(file.path)
                else:
                    known_paths.append(file.path)
        return repeats


def _key_of(file: InputFile) -> Hashable:
    """Return what is equal for all names of a file. A local one's identity has its inode, and costs no call."""
    return file.identity if file.is_local else (file.fs, _real_path(file))


def _real_path(file: InputFile) -> str:
    if isinstance(file.fs, Archive):
        return file.fs.info(file.path).get("real_path", file.path)
    return os.path.realpath(file.path) if file.is_local else file.path


def _is_same_local_file(path: str, other: str) -> bool:
    real_path = os.path.realpath(path)
    real_other = os.path.realpath(other)
    if real_path == real_other:
        return True
    # Some mounts give all files one inode. And equal files of two partitions may be linked just to save room.
    is_hard_link = os.stat(path).st_nlink > 1 and os.path.samefile(path, other)
    partitions = partitions_of(real_path)
    other_partitions = partitions_of(real_other)
    return is_hard_link and all(other_partitions.get(key, value) == value for key, value in partitions.items())
