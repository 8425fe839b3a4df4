"""A picture's signature: a hash of its file, and a thumbnail that resizing and recompression leave nearly as it is."""

import numpy as np

from feedmill.compute.arrays import Array, ByteArray

#: A picture is stretched to a square of this side, with an antialiased bilinear filter.
THUMBNAIL_SIDE = 16
#: A JPEG may be decoded smaller for that, while its sides stay this long.
MIN_DECODED_SIDE = 8 * THUMBNAIL_SIDE

# JPEG keeps colour far less exactly than brightness, so it is averaged over larger cells.
_COLOUR_SIDE = 4
BRIGHTNESS_CELLS = THUMBNAIL_SIDE**2
COLOUR_CELLS = 2 * _COLOUR_SIDE**2

#: ``file_hash`` is 0 for a picture that could not be read.
SIGNATURE = np.dtype([("file_hash", "<u8"), ("cells", np.uint8, BRIGHTNESS_CELLS + COLOUR_CELLS)])

# From red, green and blue to JPEG's Y, Cb and Cr. Whole numbers give the same signature on every machine.
_WEIGHTS = np.array([[77, 150, 29], [-43, -85, 128], [128, -107, -21]]).T
_WEIGHT_SCALE = 256
_NO_COLOUR = 128


def signatures_of(file_hashes: list[int], thumbnails: ByteArray) -> Array:
    """Return the ``SIGNATURE`` of each of some pictures, given their thumbnails in RGB."""
    count = len(file_hashes)
    channels = thumbnails.astype(np.int64) @ _WEIGHTS
    brightness = channels[..., 0].reshape(count, BRIGHTNESS_CELLS)
    block = THUMBNAIL_SIDE // _COLOUR_SIDE
    blocks = channels[..., 1:].reshape(count, _COLOUR_SIDE, block, _COLOUR_SIDE, block, 2)
    colours = blocks.mean(axis=(2, 4)).reshape(count, COLOUR_CELLS) + _NO_COLOUR * _WEIGHT_SCALE

    signatures = np.zeros(count, SIGNATURE)
    signatures["file_hash"] = file_hashes
    signatures["cells"] = (np.hstack([brightness, colours]) / _WEIGHT_SCALE).round().clip(0, 255)
    return signatures


def blank_thumbnails(count: int) -> ByteArray:
    return np.zeros((count, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3), np.uint8)
