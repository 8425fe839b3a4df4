"""What a picture's file says of it before it is decoded."""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from PIL import ExifTags, Image, ImageFile

from feedmill.album.geometry import Size
from feedmill.album.pixel_limit import check_size, pillows_limit
from feedmill.album.records import BadRecord

_PLUGINS = ("Jpeg", "Png", "WebP", "Avif", "Gif", "Tiff", "Bmp")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

_BASELINE, _PROGRESSIVE, _SCAN, _EXIF, _PROFILE = 0xFFC0, 0xFFC2, 0xFFDA, 0xFFE1, 0xFFE2
_SEGMENT, _FRAME = struct.Struct(">HH"), struct.Struct(">BHHB")
_ORIENTATION, _SHORT = int(ExifTags.Base.Orientation), 3


class Header(NamedTuple):
    #: Before the orientation, which is as EXIF numbers it, is applied.
    size: Size
    orientation: int
    mode: str
    profile: bytes
    is_jpeg: bool
    is_progressive: bool


@cache
def _plugin(name: str) -> tuple[Callable[..., ImageFile.ImageFile], Any]:
    import_module(f"PIL.{name}ImagePlugin")
    return Image.OPEN[name.upper()]


def open_with_pillow(data: bytes) -> ImageFile.ImageFile:
    """Unlike ``Image.open``, it loads only the plugins that it needs, and leaves the size to the caller to judge."""
    if data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS and b"avif" not in data[12:40]:
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise BadRecord("the picture is HEIC, which needs: pip install 'feedmill[heic]'") from None
        return HeifImageFile(io.BytesIO(data))
    for name in _PLUGINS:
        open_as, accepts = _plugin(name)
        if accepts(data[:16]) is True:
            return open_as(io.BytesIO(data), "")
    raise BadRecord("the picture is none of JPEG, PNG, WebP, AVIF, HEIC, GIF, TIFF and BMP")


def read_header(data: bytes) -> Header:
    """A picture of too many pixels is refused here, before any is decoded."""
    with suppress(struct.error, KeyError):
        if header := _of_usual_jpeg(data):
            check_size(header.size)
            return header
    return _read_with_pillow(data)


@pillows_limit.raised()
def _read_with_pillow(data: bytes) -> Header:
    image = open_with_pillow(data)
    check_size(image.size)
    # Pillow would decode a whole PNG to look for EXIF at its end.
    exif = image.getexif() if image.format != "PNG" or b"eXIf" in data else Image.Image.getexif(image)
    found, profile = exif.get(_ORIENTATION), image.info.get("icc_profile")
    orientation = found if isinstance(found, int) and 1 <= found <= 8 else 1
    size = image.size[::-1] if image.format == "TIFF" and orientation > 4 else image.size
    is_jpeg, is_progressive = image.format in ("JPEG", "MPO"), "progressive" in image.info
    return Header(
        size, orientation, image.mode, profile if isinstance(profile, bytes) else b"", is_jpeg, is_progressive
    )


def _of_usual_jpeg(data: bytes) -> Header | None:
    """Pillow parses every table and tag, for a tenth of what decoding a small picture costs. It gets all odd files."""
    if not data.startswith(b"\xff\xd8"):
        return None
    at, frame, orientation, pieces, has_xmp_orientation = 2, None, None, [], False
    while True:
        marker, length = _SEGMENT.unpack_from(data, at)
        start, at = at + 4, at + 2 + length
        if marker == _SCAN or not _BASELINE <= marker < 0xFFFF or length < 2:
            break
        if marker <= _PROGRESSIVE:
            frame = marker, *_FRAME.unpack_from(data, start)
        elif marker == _EXIF and data.startswith(b"Exif\0\0", start):
            orientation = orientation or _exif_orientation(data[start + 6 : at])
        elif marker == _EXIF:
            has_xmp_orientation |= data.find(b"tiff:Orientation", start, at) >= 0
        elif marker == _PROFILE and data.startswith(b"ICC_PROFILE\0", start):
            pieces.append(data[start + 12 : at])  # Each starts with its number and their count.
    if marker != _SCAN or frame is None or (has_xmp_orientation and not orientation):
        return None
    kind, bits, height, width, channels = frame
    if (bits, channels) != (8, 3) or orientation not in (None, 1, 2, 3, 4, 5, 6, 7, 8):
        return None
    profile = b"".join(piece[2:] for piece in sorted(pieces))
    return Header((width, height), orientation or 1, "RGB", profile, True, kind == _PROGRESSIVE)


def _exif_orientation(exif: bytes) -> int | None:
    """Return None if there is none, and -1 if it is not written in the usual way."""
    order = {b"II": "<", b"MM": ">"}[exif[:2]]
    (first,) = struct.unpack_from(f"{order}I", exif, 4)
    (count,) = struct.unpack_from(f"{order}H", exif, first)
    for tag, kind, value in struct.iter_unpack(f"{order}HH4xH2x", exif[first + 2 : first + 2 + 12 * count]):
        if tag == _ORIENTATION:
            return value if kind == _SHORT else -1
    return None
