"""The steps by which local files appear whole, and survive a power cut."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

#: The name of a file that is not yet in its place.
UNLINKED_NAME = re.compile(r"\.[0-9a-f]{16}\.tmp")


def flush(path: Path) -> None:
    """Wait until a file's bytes, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    """Make a folder and its parents, so that they survive a power cut."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        flush(path.parent)


@contextmanager
def temporary_beside(path: Path) -> Iterator[Path]:
    """Give an unused path in the same folder, and remove any file that is there after the block."""
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        yield temporary
    finally:
        if temporary.exists():
            temporary.unlink(missing_ok=True)
