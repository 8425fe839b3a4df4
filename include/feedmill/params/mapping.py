"""A file mapped into memory, for reading.

Python's own mmap keeps a descriptor open for each file, of which a large table has thousands.
"""

import ctypes
import errno
import mmap
import os
import sys
import weakref
from pathlib import Path

from feedmill.errors import DamagedError

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

_MADV_POPULATE_READ = 22


class Mapping:
    """It stays readable for as long as it lives, even if the file is deleted.

    :param cached: Whether all of it will fit in the page cache. Linux can then map it in huge pages, which
        halves the time of a lookup. Otherwise a miss should read as little as it can.
    """

    def __init__(self, path: Path, size: int, cached: bool = True) -> None:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size != size:
                raise DamagedError(f"{path} is damaged: it should have {size:,} bytes.")
            self.address: int = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        if self.address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
        self.size, self._path, self._cached = size, path, cached
        weakref.finalize(self, _libc.munmap, self.address, size).atexit = False
        _libc.madvise(
            self.address, size, getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL) if cached else mmap.MADV_RANDOM
        )

    def load(self) -> None:
        """Take the page faults now, so that no lookup waits for one."""
        failed = (
            self._cached and sys.platform == "linux" and _libc.madvise(self.address, self.size, _MADV_POPULATE_READ)
        )
        if failed and ctypes.get_errno() == errno.EFAULT:  # A kernel before 5.14 says EINVAL.
            raise DamagedError(f"{self._path} cannot be read.")
