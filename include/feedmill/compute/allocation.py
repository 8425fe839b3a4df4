"""Gives memory back to the system between the phases of a sort.

glibc's allocator keeps what a thread has freed for that thread's later use. So the memory of reading and that of
writing, which other threads do, would add up.
"""

import ctypes
import mmap
import sys
from contextlib import suppress

import numpy as np

from feedmill.compute.arrays import ByteArray


def mapped_buffer(size: int) -> ByteArray:
    """Return a large buffer that bypasses the allocator, and so goes back to the system as soon as it is dropped."""
    mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # Not every system has huge pages.
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapping, np.uint8)


def release_freed_memory() -> None:
    """Make Arrow's allocator and glibc's give back the gaps between the arrays that are still in use."""
    # A job that reads text does without pyarrow, which is slow to import.
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)
