"""Gives a local file a second name, also where a hard link is refused."""

import errno
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from feedmill.store.durable import flush, temporary_beside

#: EFS allows 177 links to a file. Linux lets a user link only their own files, and those that they may write.
_LINK_REFUSALS = (errno.EMLINK, errno.EPERM, errno.EXDEV, errno.EOPNOTSUPP, errno.ENOSYS)


def try_to_link(path: Path, link: Path) -> bool:
    """Make a hard link, and return whether the file system allowed it."""
    try:
        os.link(path, link)
    except OSError as error:
        if error.errno not in _LINK_REFUSALS:
            raise
        return False
    return True


def link_or_copy(path: Path, new_path: Path) -> None:
    """Link a file or, failing that, copy it durably. A copy can be linked again, so copies are rare."""
    if not try_to_link(path, new_path):
        _copy(path, new_path)


def link_with_room_for_another(path: Path, new_path: Path) -> None:
    """Like ``link_or_copy``, for a file that RocksDB will move, which it does by making one more link."""
    link_or_copy(path, new_path)
    with temporary_beside(new_path) as another:
        has_room = try_to_link(new_path, another)
    if not has_room:
        _copy(path, new_path)


def share_with_group(path: Path, folder: Path) -> None:
    """Let the group write a file or folder that it can read, if it can write the folder around it.

    Some libraries ignore a umask of 002. Another user of the group could then neither link nor prune their files.
    """
    mode = path.stat().st_mode
    if folder.stat().st_mode & stat.S_IWGRP and mode & stat.S_IRGRP and not mode & stat.S_IWGRP:
        with suppress(OSError):  # It is another user's, or the mount has fixed modes.
            path.chmod(stat.S_IMODE(mode) | stat.S_IWGRP)


def _copy(path: Path, new_path: Path) -> None:
    with temporary_beside(new_path) as temporary:
        shutil.copyfile(path, temporary)
        flush(temporary)
        temporary.replace(new_path)
