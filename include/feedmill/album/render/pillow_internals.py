"""All that touches Pillow's global state, or relies on what it does not document. Check it when Pillow changes."""

import io
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from PIL import Image, ImageFile

from feedmill.album.inputs.records import BadRecord

#: The most pixels that a picture can have. The largest cameras make 400 million, by combining several shots.
MAX_PIXELS = 500_000_000

#: How much of a file's start ``is_picture`` needs.
SIGNATURE_BYTES = 40

_PLUGINS = ("Jpeg", "Png", "WebP", "Avif", "Gif", "Tiff", "Bmp")
# Pillow shows a plugin this much of a file, to ask whether it has the plugin's format.
_MAGIC_BYTES = 16
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


class _RaisedPixelLimit:
    """Raises Pillow's limit to ``MAX_PIXELS`` inside a ``with`` block.

    The limit is a setting of the whole process, so the last thread to leave puts it back.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads_inside = 0
        self._original_limit: int | None = None

    def __enter__(self) -> None:
        with self._lock:
            if self._threads_inside == 0:
                self._original_limit = Image.MAX_IMAGE_PIXELS
                if self._original_limit:
                    # Pillow refuses a picture at twice this number.
                    Image.MAX_IMAGE_PIXELS = max(self._original_limit, MAX_PIXELS // 2)
            self._threads_inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._threads_inside -= 1
            if self._threads_inside == 0:
                Image.MAX_IMAGE_PIXELS = self._original_limit


raised_pixel_limit = _RaisedPixelLimit()


@cache
def _load_plugin(name: str) -> tuple[Callable[..., ImageFile.ImageFile], Any]:
    """Return a plugin's function that opens a file, and the one that recognises its format."""
    import_module(f"PIL.{name}ImagePlugin")
    return Image.OPEN[name.upper()]


def _is_heic(data: bytes) -> bool:
    """Return whether the ``ftyp`` box that opens a file has a brand of HEIF, and not AVIF's among its others."""
    return data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS and b"avif" not in data[12:SIGNATURE_BYTES]


def _opener_of(data: bytes) -> Callable[..., ImageFile.ImageFile] | None:
    for name in _PLUGINS:
        open_file, accepts = _load_plugin(name)
        # A plugin that knows the format but lacks its codec returns a warning's text.
        if accepts(data[:_MAGIC_BYTES]) is True:
            return open_file
    return None


def is_picture(start: bytes) -> bool:
    """Return whether a file starts as a picture does."""
    return _is_heic(start) or _opener_of(start) is not None


def open_image(data: bytes) -> ImageFile.ImageFile:
    """Read a picture's header.

    Unlike ``Image.open``, it loads only the plugins that it needs, registers none for HEIC in the user's process, and
    leaves it to the caller to refuse too many pixels.
    """
    if _is_heic(data):
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise BadRecord("the picture is HEIC, which needs: pip install 'feedmill[heic]'") from None
        return HeifImageFile(io.BytesIO(data))
    if open_file := _opener_of(data):
        return open_file(io.BytesIO(data), "")
    raise BadRecord("the picture is none of JPEG, PNG, WebP, AVIF, HEIC, GIF, TIFF and BMP")


def read_exif(image: Image.Image, data: bytes) -> Image.Exif:
    """Return the EXIF of a picture that was opened from ``data``, without decoding it if that can be helped."""
    # Pillow's PNG plugin would decode the whole picture to look for EXIF at its end.
    if image.format == "PNG" and b"eXIf" not in data:
        return Image.Image.getexif(image)
    return image.getexif()


def applies_orientation_itself(image: Image.Image) -> bool:
    """Return whether Pillow gives a picture's size and pixels upright, and not as they are stored."""
    return image.format == "TIFF"
