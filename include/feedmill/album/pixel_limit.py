"""The most pixels that a picture can have, which is more than Pillow allows by default."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from feedmill.album.geometry import Size
from feedmill.album.records import BadRecord

#: The largest cameras make 400 million, by combining several shots.
MAX_PIXELS = 500_000_000


def check_size(size: Size) -> None:
    if not 0 < size[0] * size[1] <= MAX_PIXELS:
        raise BadRecord(f"the picture is {size[0]}x{size[1]}, and the limit is {MAX_PIXELS:,} pixels")


class _PillowsLimit:
    """It is a setting of the whole process, so the last thread that needs it raised puts it back."""

    def __init__(self) -> None:
        self._lock, self._threads = threading.Lock(), 0

    @contextmanager
    def raised(self) -> Iterator[None]:
        with self._lock:
            if not self._threads:
                self._usual = Image.MAX_IMAGE_PIXELS
                # Pillow refuses a picture at twice this number.
                Image.MAX_IMAGE_PIXELS = self._usual and max(self._usual, MAX_PIXELS // 2)
            self._threads += 1
        try:
            yield
        finally:
            with self._lock:
                self._threads -= 1
                if not self._threads:
                    Image.MAX_IMAGE_PIXELS = self._usual


pillows_limit = _PillowsLimit()
