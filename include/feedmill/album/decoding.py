"""From a file's bytes to the RGB pixels that a person sees."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from feedmill.album.records import BadRecord
from feedmill.runtime.arrays import Array

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP")


@contextmanager
def _as_bad_record() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise BadRecord(f"the picture is none of {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, RuntimeError, EOFError, Image.DecompressionBombError) as error:
        raise BadRecord(f"the picture cannot be decoded: {error}") from None


@lru_cache(32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if there is nothing to do. A viewer, too, passes over a profile that it cannot use."""
    with suppress(OSError, ImageCms.PyCMSError):
        opened = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not (opened.profile.profile_description or "").startswith("sRGB"):
            # Without its cache of the last pixel, threads can share a transform.
            return ImageCms.buildTransform(
                opened, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
            )
    return None


class Picture:
    """A picture whose header has been read."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        with _as_bad_record():
            self._image = Image.open(io.BytesIO(data), formats=_FORMATS)
            if self._image.format == "TIFF":
                self._image.load()  # Pillow turns a TIFF upright by itself, as it loads.
            orientation = self._image.getexif().get(ExifTags.Base.Orientation)
        #: As EXIF numbers it, and the width and the height before it is applied.
        self.orientation = orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1
        self.size = self._image.size
        self._profile = self._image.info.get("icc_profile") or b""

    def decode(self, shrink: int) -> tuple[Array, int]:
        """Return the stored pixels, and how much smaller they are. A JPEG can be 2, 4 or 8 times, for less work."""
        image = self._image
        if image.format in ("JPEG", "MPO") and image.mode == "RGB":
            width, height = (-(-side // shrink) for side in self.size)
            # This decoder is faster, and refuses any oddity. Pillow then judges whether it is harmless.
            with suppress(ValueError):
                pixels = simplejpeg.decode_jpeg(self._data, min_width=width, min_height=height, strict=True)
                if pixels.shape == (height, width, 3):
                    return pixels, shrink
        with _as_bad_record():
            return np.array(self._in_rgb(image)), 1

    def correct_colours(self, pixels: Array) -> None:
        """Apply an RGB profile in place. After resizing there are fewer pixels to do."""
        if self._profile and (transform := _to_srgb(self._profile, "RGB")):
            pixels[:] = transform.apply(Image.fromarray(pixels))

    def _in_rgb(self, image: Image.Image) -> Image.Image:
        if image.mode in ("I", "F") or image.mode.startswith("I;16"):
            image = _in_eight_bits(image)
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
        if image.mode in ("CMYK", "L") and self._profile and (transform := _to_srgb(self._profile, image.mode)):
            return transform.apply(image)
        return image.convert("RGB")


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip deep grey at 255, and so turn it nearly white."""
    deep = np.asarray(image)
    white = 1.0 if image.mode == "F" else 65535.0
    grey = (np.clip(np.nan_to_num(deep / white), 0, 1) * 255 + 0.5).astype(np.uint8)
    if "transparency" in image.info:
        grey[deep == image.info["transparency"]] = 255
    return Image.fromarray(grey)
