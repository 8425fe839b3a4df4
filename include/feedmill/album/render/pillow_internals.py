"""All that touches Pillow's global state, or relies on what it does not document. Check it when Pillow changes."""

import io
import threading

from PIL import Image, ImageFile

from feedmill.album.inputs.picture_formats import is_heic, opener_of
from feedmill.album.inputs.records import BadRecord

#: The most pixels that a picture can have. The largest cameras make 400 million, by combining several shots.
MAX_PIXELS = 500_000_000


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


def open_image(data: bytes) -> ImageFile.ImageFile:
    """Read a picture's header.

    Unlike ``Image.open``, it loads only the plugins that it needs, registers none for HEIC in the user's process, and
    leaves it to the caller to refuse too many pixels.
    """
    if is_heic(data):
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise BadRecord("the picture is HEIC, which needs: pip install 'feedmill[heic]'") from None
        return HeifImageFile(io.BytesIO(data))
    if open_file := opener_of(data):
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
