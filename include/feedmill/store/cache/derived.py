"""Keeps small results that take a whole stored file to compute. They are evicted as copies are."""

import os
from collections.abc import Callable
from contextlib import ExitStack

import xxhash

from feedmill.store.cache.layout import copy_path
from feedmill.store.formats import FileRecord
from feedmill.store.locks import locked_in_place

_CHECKSUM_BYTES = 8


def derived_from(record: FileRecord, kind: str, compute: Callable[[], bytes]) -> bytes:
    """Return what ``compute`` makes of a file. Of several processes that ask at once, one computes it."""
    with ExitStack() as stack:
        try:
            path = copy_path(record).with_suffix(f".{kind}")
            descriptor = stack.enter_context(locked_in_place(path, os.O_RDWR | os.O_CREAT))
        except OSError:
            return compute()  # A trainer that reads from a disk may have no cache that it can write to.
        file = stack.enter_context(open(descriptor, "r+b", closefd=False))
        checksum = file.read(_CHECKSUM_BYTES)
        result = file.read()
        if checksum != xxhash.xxh3_64_digest(result):
            result = compute()
            file.seek(0)
            file.write(xxhash.xxh3_64_digest(result) + result)
            file.truncate()
        return result
