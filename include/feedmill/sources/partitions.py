"""Folders named ``key=value``, in which Hive, Spark and pyarrow keep a column's value for all the files below."""

import posixpath
import re
from urllib.parse import unquote

#: Each key with its value, or with None where that is missing.
Partitions = dict[str, str | None]

_FOLDER = re.compile(r"([^=?]+)=(.*)", re.DOTALL)
_MISSING = "__HIVE_DEFAULT_PARTITION__"


def is_partition(name: str) -> bool:
    return _FOLDER.fullmatch(name) is not None


def partitions_of(path: str) -> Partitions:
    """Return what the folders in a file's path say, from the outermost on."""
    partitions: Partitions = {}
    if "=" not in path:
        return partitions
    for name in path.split("/")[:-1]:
        if match := _FOLDER.fullmatch(name):
            key, value = match.groups()
            partitions[unquote(key)] = None if value == _MISSING else unquote(value)
    return partitions


def folders_up_to_table(folder: str) -> list[str]:
    """Return a folder and, if it is a partition, those above it up to the table's own."""
    folders = [folder]
    while is_partition(posixpath.basename(folders[-1])):
        folders.append(posixpath.dirname(folders[-1]))
    return folders
