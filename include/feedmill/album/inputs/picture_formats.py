"""Recognises a picture's format by its first bytes. It uses Pillow's table of plugins, which is not documented."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from PIL import Image, ImageFile

#: How much of a file's start ``is_picture`` needs.
SIGNATURE_BYTES = 40

_PLUGINS = ("Jpeg", "Png", "WebP", "Avif", "Gif", "Tiff", "Bmp")
# Pillow shows a plugin this much of a file, to ask whether it has the plugin's format.
_MAGIC_BYTES = 16
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


@cache
def _load_plugin(name: str) -> tuple[Callable[..., ImageFile.ImageFile], Any]:
    """Return a plugin's function that opens a file, and the one that recognises its format."""
    import_module(f"PIL.{name}ImagePlugin")
    return Image.OPEN[name.upper()]


def is_heic(data: bytes) -> bool:
    """Return whether the ``ftyp`` box that opens a file has a brand of HEIF, and not AVIF's among its others."""
    return data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS and b"avif" not in data[12:SIGNATURE_BYTES]


def opener_of(data: bytes) -> Callable[..., ImageFile.ImageFile] | None:
    """Return the function that opens a picture that is not HEIC, or None if no plugin knows it."""
    for name in _PLUGINS:
        open_file, accepts = _load_plugin(name)
        # A plugin that knows the format but lacks its codec returns a warning's text.
        if accepts(data[:_MAGIC_BYTES]) is True:
            return open_file
    return None


def is_picture(start: bytes) -> bool:
    """Return whether a file starts as a picture does."""
    return is_heic(start) or opener_of(start) is not None
