"""Converts a decoded picture of any mode to the 8-bit sRGB that a viewer shows."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from feedmill.compute.arrays import Array

Colour = tuple[int, ...]
ProfileTransform = ImageCms.ImageCmsTransform

# The mode in which a picture's ICC profile applies, where that is not RGB.
_PROFILE_MODES = {"L": "L", "LA": "L", "CMYK": "CMYK"}
_WHITE_IN_16_BITS = 65535
_WHITES = (1, 255, _WHITE_IN_16_BITS)
# As fractions of white. Resampling and sharpening overshoot, and a picture that is all but black is on another scale.
_OVERSHOOT = 0.25
_DIMMEST_PICTURE = 0.1


@lru_cache(32)
def transform_to_srgb(profile: bytes, mode: str) -> ProfileTransform | None:
    """Return the transform for an ICC profile, or None if there is nothing to do."""
    if not profile:
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        description = source.profile.profile_description or ""
        if description.startswith("sRGB"):
            return None
        # Without its cache of the last pixel, threads can share a transform.
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, ImageCms.PyCMSError):
        return None  # A viewer, too, skips a profile that it cannot use.


def to_rgb(image: Image.Image, profile: bytes, background: Colour) -> tuple[Image.Image, ProfileTransform | None]:
    """Return a picture as opaque RGB, and the profile's transform if that can wait until after resizing."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _to_8_bits(image)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None

    profile_mode = _PROFILE_MODES.get(image.mode, "RGB")
    if image.mode != profile_mode:
        image.info.pop("transparency", None)
        image = image.convert(profile_mode)

    transform = transform_to_srgb(profile, profile_mode)
    # The transform cannot wait if the picture is about to lose its mode, or to be mixed with a colour in sRGB.
    if transform and (alpha or profile_mode != "RGB"):
        image = transform.apply(image)
        transform = None

    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha:
        image = Image.composite(image, Image.new("RGB", image.size, background), alpha)
    return image, transform


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale grey of 16 or 32 bits. Pillow would clip it at 255, and so turn it nearly white."""
    deep = np.asarray(image)
    fractions = np.clip(np.nan_to_num(deep / np.float32(_white_of(deep))), 0, 1)
    grey = Image.fromarray((fractions * 255 + 0.5).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(deep != image.info["transparency"]))
    return grey


def _white_of(deep: Array) -> int:
    """Return the value that stands for white. Raises ValueError if the values fit no usual scale.

    A file of 32 bits does not say, and arrays are saved as they happen to be: as fractions, as bytes or as 16 bits.
    """
    if deep.itemsize == 2:
        return _WHITE_IN_16_BITS
    is_finite = np.isfinite(deep)
    darkest = deep.min(initial=0, where=is_finite)
    brightest = deep.max(initial=0, where=is_finite)
    for white in _WHITES:
        is_bright_enough = white == 1 or brightest >= white * _DIMMEST_PICTURE
        if is_bright_enough and -white * _OVERSHOOT <= darkest and brightest <= white * (1 + _OVERSHOOT):
            return white
    raise ValueError(
        f"its values run from {darkest:g} to {brightest:g}, which is no usual scale of grey. Save it with 8 or 16 bits"
    )
