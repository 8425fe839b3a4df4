"""Telling whether a local file is still the one that a task on another host has found.

Within one task, a file's inode and its two times show any change. Between hosts, gcsfuse and other mounts keep only
the time of the last write, and git-sync's checkouts not even that.
"""

from collections.abc import Iterable

import xxhash

from feedmill.sources.files import InputFile

# Specs, lists and samples are small. Hashing all the data would take as long as the job.
_MAX_FILE_BYTES = 4 << 20
_MAX_TOTAL_BYTES = 32 << 20
_MAX_FILES = 256


def checksums_of(files: Iterable[InputFile]) -> dict[str, str]:
    """Return the checksums of the smallest local files, by their identity."""
    small_files = [file for file in files if file.is_local and file.size <= _MAX_FILE_BYTES]
    checksums = {}
    bytes_left = _MAX_TOTAL_BYTES
    for file in sorted(small_files, key=lambda file: file.size)[:_MAX_FILES]:
        bytes_left -= file.size
        if bytes_left < 0:
            break
        checksum = _checksum(file)
        if InputFile.at(file.fs, file.path) == file:  # Otherwise it is the checksum of something else.
            checksums[file.identity] = checksum
    return checksums


def is_same_file(planned: InputFile, now: InputFile | None, checksums: dict[str, str] | None = None) -> bool:
    """Whether a file is the one that the plan has found, on whichever host.

    :param checksums: What ``checksums_of`` gave the plan.
    """
    if now is None or now == planned or not now.is_local or now.size != planned.size:
        return now == planned
    if checksums and planned.identity in checksums:
        return _checksum(now) == checksums[planned.identity]
    planned_write_time, _, planned_inode = planned.identity.split(":")
    write_time, _, inode = now.identity.split(":")
    # With the same inode it is the same mount, where a new change time means a change.
    return write_time == planned_write_time and inode != planned_inode


def _checksum(file: InputFile) -> str:
    return xxhash.xxh3_128_hexdigest(file.read_stored())
