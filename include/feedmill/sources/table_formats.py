"""Refusing the folder of a Delta Lake, Iceberg or Hudi table. Only its log says which of its files are current."""

import posixpath

from feedmill.errors import DataError, StorageError
from feedmill.sources.folders import Entry, Folders, has_entry
from feedmill.sources.lookup import url_of
from feedmill.sources.partitions import folders_up_to_table

_LOG_FOLDERS = {"_delta_log": "a Delta Lake table", ".hoodie": "a Hudi table"}


def raise_if_table(folders: Folders, folder: str, entries: list[Entry]) -> None:
    """Raise DataError if a folder with those entries is such a table."""
    table = next((table for name, table in _LOG_FOLDERS.items() if has_entry(entries, name)), None)
    if has_entry(entries, "metadata"):
        names = [entry.name for entry in folders.entries(posixpath.join(folder, "metadata"))]
        if any(".metadata.json" in name for name in names):
            table = "an Iceberg table"
    if table:
        raise DataError(
            f"{url_of(folders.fs, folder)} is {table}. It keeps files that were replaced or deleted, whose rows would "
            "be read again. Export it as plain Parquet, or give the list of its current files as the source."
        )


def raise_if_part_of_table(folders: Folders, folder: str) -> None:
    """Raise DataError if a folder is a partition of such a table, or the ``data`` folder of one."""
    table = folders_up_to_table(folder)[-1]
    candidates = [] if table == folder else [table]
    if posixpath.basename(table) == "data" and posixpath.dirname(table):
        candidates.append(posixpath.dirname(table))
    for candidate in candidates:
        try:
            entries = folders.entries(candidate)
        except (StorageError, PermissionError) as error:
            if isinstance(error.__cause__ or error, PermissionError):  # The keys may be good for the source alone.
                continue
            raise
        raise_if_table(folders, candidate, entries)
