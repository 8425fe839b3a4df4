"""Decodes a picture's file to RGB pixels: with simplejpeg where it can, and otherwise with Pillow."""

import math
import re
import struct
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from feedmill.album.inputs.records import BadRecord
from feedmill.album.render.colours import Colour, ProfileTransform, to_rgb, transform_to_srgb
from feedmill.album.render.geometry import ORIENTATIONS, UPRIGHT, Frame, Size
from feedmill.album.render.pillow_internals import (
    MAX_PIXELS,
    applies_orientation_itself,
    open_image,
    raised_pixel_limit,
    read_exif,
)
from feedmill.album.settings import Normalisation
from feedmill.compute.arrays import Array, Borrowed, ByteArray, Padded, Scratch

CHANNELS = 3
#: Kernels load whole vectors, and so read up to this many bytes past the last pixel.
PIXEL_PADDING = 64
#: How many times smaller a JPEG can be decoded, for less work.
JPEG_REDUCTIONS = (8, 4, 2, 1)

# A thread keeps its buffer from one picture to the next, unless it is larger than this.
_MAX_SCRATCH_BYTES = 8 << 20
# Pillow holds four bytes a pixel at each of a few steps.
_PILLOW_BYTES_PER_PIXEL = 14
# The decoder of a progressive JPEG holds all its coefficients, of two bytes each, whatever the reduction.
_PROGRESSIVE_BYTES_PER_PIXEL = 2 * CHANNELS

_PIXELS = Scratch()

# How libjpeg starts a colour picture that has no metadata: JFIF's marker, the quantisation tables, and the frame.
_BARE_JPEG = re.compile(
    rb"\xff\xd8\xff\xe0\x00\x10JFIF.{10}(?:\xff\xdb\x00\x43.{65}){1,3}\xff\xc0\x00\x11\x08(?P<size>.{4})\x03.{9}\xff\xc4",
    re.DOTALL,
)
_HEIGHT_AND_WIDTH = struct.Struct(">HH")

_ORIENTATION_TAG = int(ExifTags.Base.Orientation)
#: By EXIF's numbers, what takes an upright picture back to the way it is stored.
UNDO_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}

# What the libraries raise on a damaged file.
_DECODING_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    RuntimeError,
    EOFError,
    LookupError,
    TypeError,
    struct.error,
    Image.DecompressionBombError,
)


class DecodedPicture(NamedTuple):
    """A picture's RGB pixels, in the orientation in which they are stored."""

    #: Rows end to end, and then ``PIXEL_PADDING`` bytes. They last until this thread decodes again.
    pixels: Borrowed[Padded[ByteArray]]
    row_bytes: int
    #: How many times smaller than the picture they are.
    reduction: int
    #: What is still to be done to their colours. After resizing there are fewer pixels to do it to.
    to_srgb: ProfileTransform | None


def _pixel_buffer(size: Size) -> Borrowed[Padded[ByteArray]]:
    count = CHANNELS * size[0] * size[1] + PIXEL_PADDING
    if count > _MAX_SCRATCH_BYTES:
        return np.empty(count, np.uint8)
    return _PIXELS.borrow(count, np.uint8)


def _undecodable(error: Exception) -> BadRecord:
    return BadRecord(f"the picture cannot be decoded: {error}")


class RawPicture(NamedTuple):
    """A picture of an album's raw pixels, with the settings that it was made with."""

    pixels: Array
    channels_first: bool
    normalisation: Normalisation | None
    orientation: int = UPRIGHT

    @property
    def size(self) -> Size:
        height, width = self.pixels.shape[1:] if self.channels_first else self.pixels.shape[:2]
        return width, height

    def decode(self, reduction: int, background: Colour) -> DecodedPicture:
        """Return the very bytes that it was made of. Like all pictures but JPEG, it comes out whole."""
        values = self.pixels.transpose(1, 2, 0) if self.channels_first else self.pixels
        if self.normalisation:
            mean, std = np.array(self.normalisation, np.float32)
            values = np.rint(values * std + mean)
        pixels = _pixel_buffer(self.size)
        pixels[:-PIXEL_PADDING].reshape(values.shape)[:] = values
        return DecodedPicture(pixels, CHANNELS * values.shape[1], 1, None)


class EncodedPicture:
    """A picture's file, whose header has been read. Raises BadRecord if it is damaged or has too many pixels.

    :param uses_profile: Whether its ICC profile counts.
    """

    #: Before the orientation is applied.
    size: Size
    #: As EXIF numbers it.
    orientation: int

    def __init__(self, data: bytes, uses_profile: bool = True) -> None:
        self._data = data
        self._uses_profile = uses_profile
        if self._read_bare_jpeg_header():
            return
        try:
            with raised_pixel_limit:
                self._read_header()
        except _DECODING_ERRORS as error:
            raise _undecodable(error) from None

    def memory_to_decode(self, reduction: int) -> int:
        """Return about how many bytes ``decode`` needs, with those of the file."""
        pixel_count = self.size[0] * self.size[1]
        if not self._is_jpeg:
            return len(self._data) + _PILLOW_BYTES_PER_PIXEL * pixel_count
        bytes_per_pixel = CHANNELS if self._mode == "RGB" else _PILLOW_BYTES_PER_PIXEL
        needed = len(self._data) + bytes_per_pixel * pixel_count // reduction**2
        if self._is_progressive:
            needed += _PROGRESSIVE_BYTES_PER_PIXEL * pixel_count
        return needed

    def decode(self, reduction: int, background: Colour) -> DecodedPicture:
        """Decode it. A JPEG comes out smaller by one of ``JPEG_REDUCTIONS``, and other formats come out whole."""
        try:
            if decoded := self._decode_with_simplejpeg(reduction):
                return decoded
            with raised_pixel_limit:
                return self._decode_with_pillow(reduction, background)
        except _DECODING_ERRORS as error:
            raise _undecodable(error) from None

    def _read_bare_jpeg_header(self) -> bool:
        """Return whether it is a JPEG as an album writes them. Pillow is slow to open a small picture."""
        match = _BARE_JPEG.match(self._data)
        if not match:
            return False
        height, width = _HEIGHT_AND_WIDTH.unpack(match["size"])
        self.size = width, height
        self.orientation = UPRIGHT
        self._profile = b""
        self._mode = "RGB"
        self._is_jpeg = True
        self._is_progressive = False
        return 0 < width * height <= MAX_PIXELS

    def _read_header(self) -> None:
        image = open_image(self._data)
        width, height = image.size
        if not 0 < width * height <= MAX_PIXELS:
            raise BadRecord(f"the picture is {width}x{height}, and the limit is {MAX_PIXELS:,} pixels")

        orientation = read_exif(image, self._data).get(_ORIENTATION_TAG)
        if not isinstance(orientation, int) or orientation not in ORIENTATIONS:
            orientation = UPRIGHT
        self.orientation = orientation
        self.size = image.size
        if applies_orientation_itself(image):
            # If the orientation swaps the axes, doing it again swaps them back.
            self.size = Frame(image.size, self.orientation).size

        profile = image.info.get("icc_profile")
        self._profile = profile if self._uses_profile and isinstance(profile, bytes) else b""
        self._mode = image.mode
        self._is_jpeg = image.format in ("JPEG", "MPO")
        self._is_progressive = "progressive" in image.info

    def _reduced_size(self, reduction: int) -> Size:
        width, height = self.size
        return math.ceil(width / reduction), math.ceil(height / reduction)

    def _decode_with_simplejpeg(self, reduction: int) -> DecodedPicture | None:
        """Return None unless it is an ordinary JPEG. simplejpeg is faster, and Pillow judges whatever is odd."""
        is_grey_with_profile = self._mode == "L" and self._profile != b""
        if not self._is_jpeg or self._mode == "CMYK" or is_grey_with_profile:
            return None
        width, height = self._reduced_size(reduction)
        pixels = _pixel_buffer((width, height))
        try:
            decoded = simplejpeg.decode_jpeg(self._data, min_width=width, min_height=height, buffer=pixels, strict=True)
        except ValueError as error:
            # Pillow would fill a gap before the end marker with grey.
            if "premature end" in str(error).lower():
                raise ValueError(f"it is truncated ({error})") from None
            return None
        if decoded.shape[:2] != (height, width):
            return None
        return DecodedPicture(pixels, CHANNELS * width, reduction, transform_to_srgb(self._profile, "RGB"))

    def _decode_with_pillow(self, wanted_reduction: int, background: Colour) -> DecodedPicture:
        image: Image.Image = open_image(self._data)
        reduction = self._request_reduction(image, wanted_reduction)
        image.load()
        if applies_orientation_itself(image) and self.orientation != UPRIGHT:
            image = image.transpose(UNDO_ORIENTATION[self.orientation])
        image, to_srgb = to_rgb(image, self._profile, background)
        if image.size != self._reduced_size(reduction):
            raise ValueError("its pixels do not have the size that its header gives")
        pixels = _pixel_buffer(image.size)
        pixels[:-PIXEL_PADDING] = np.frombuffer(image.tobytes(), np.uint8)
        return DecodedPicture(pixels, CHANNELS * image.width, reduction, to_srgb)

    def _request_reduction(self, image: Image.Image, reduction: int) -> int:
        """Ask Pillow to decode a picture smaller, and return the reduction that it grants."""
        # Of a HEIC picture, a draft would be its thumbnail.
        if not self._is_jpeg or min(self.size) < reduction:
            return 1
        width, height = self.size
        draft = image.draft(None, (width // reduction, height // reduction))
        if not draft:
            return 1
        _, (_, _, reduced_width, _) = draft
        return round(width / reduced_width)
