"""A file mapped into memory, for reading.

Python's own mmap keeps a descriptor open for each file, of which a large table has thousands.
"""

import ctypes
import mmap
import os
import weakref
from pathlib import Path

from feedmill.errors import DamagedError

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class Mapping:
    """It stays readable for as long as it lives, even if the file is deleted.

    :param populate: Whether to take the page faults now, so that no lookup waits for one.
    """

    def __init__(self, path: Path, size: int, populate: bool) -> None:
        flags = mmap.MAP_SHARED | (getattr(mmap, "MAP_POPULATE", 0) if populate else 0)
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size != size:
                raise DamagedError(f"{path} is damaged: it should have {size:,} bytes.")
            self.address: int = _libc.mmap(None, size, mmap.PROT_READ, flags, file.fileno(), 0)
        if self.address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
        self.size = size
        weakref.finalize(self, _libc.munmap, self.address, size).atexit = False
