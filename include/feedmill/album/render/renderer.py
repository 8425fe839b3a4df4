"""Renders the crops of a planned record as pictures, in the dtype, layout and encoding that the settings ask for."""

import io
from collections.abc import Callable
from functools import cached_property

import numpy as np
import simplejpeg
from PIL import Image, ImageColor

from feedmill.album.render.colours import Colour
from feedmill.album.render.decoding import CHANNELS, DecodedPicture, RawPicture
from feedmill.album.render.geometry import Frame
from feedmill.album.render.image_spec import ImageSpec
from feedmill.album.render.pillow_resize import resize_with_pillow
from feedmill.album.render.planning import PlannedRecord
from feedmill.album.render.view_rows import ViewRow, from_row, to_row
from feedmill.album.settings import AlbumSettings
from feedmill.compute.arrays import Array, ByteArray, Float32Array, Scratch
from feedmill.errors import SettingsError

_JPEG_QUALITY = 95
_PNG_COMPRESSION_LEVEL = 1

_RGB_PICTURE = Scratch()


def parse_background(background: str) -> Colour:
    """Return the red, green and blue of the setting ``background``."""
    try:
        return ImageColor.getrgb(background)[:CHANNELS]
    except ValueError:
        raise SettingsError(f"background is a colour's name or #rrggbb, not {background!r}.") from None


class Renderer:
    """Renders records by one set of settings. It is safe on threads."""

    def __init__(self, settings: AlbumSettings) -> None:
        self.spec = ImageSpec.of(settings)
        self.background = parse_background(settings.background)
        self._normalisation = settings.normalisation()
        self._converts = self._normalisation is not None or self.spec.channels_first
        self._image_format = settings.image_format
        self._is_bicubic = settings.resample == "bicubic"

    def render(self, planned: PlannedRecord, out: Array | None = None) -> list[Array]:
        """Return each crop's picture. They are new arrays, or else the first of those in ``out``."""
        crops = planned.crops
        if out is None:
            pictures = [np.empty(self.spec.shape(crop.view.size), self.spec.dtype) for crop in crops]
        else:
            pictures = [out[position] for position in range(len(crops))]

        for reduction in {crop.reduction for crop in crops}:
            decoded = planned.picture.decode(reduction, self.background)
            for crop, picture in zip(crops, pictures, strict=True):
                if crop.reduction == reduction:
                    self.render_decoded(decoded, planned.frame, to_row(crop.view), crop.uses_pillow, picture)
        return pictures

    def render_decoded(
        self, decoded: DecodedPicture, frame: Frame, view: ViewRow, uses_pillow: bool, out: Array
    ) -> None:
        """Fill ``out`` with one view of a picture.

        :param uses_pillow: As in ``Crop``.
        """
        pixels = out
        if self._converts:
            width, height = self.spec.size_of(out.shape)
            pixels = _RGB_PICTURE.borrow(height * width * CHANNELS, np.uint8).reshape(height, width, CHANNELS)
        if uses_pillow:
            resize_with_pillow(decoded, frame, from_row(view, self.spec.size_of(out.shape)), self._is_bicubic, pixels)
        else:
            self._render_view(decoded, frame, view, self._is_bicubic, pixels)
        if self._converts:
            self.convert(pixels, out)

    def convert(self, pixels: ByteArray, out: Array) -> None:
        """Fill ``out`` with a picture's bytes of the shape (height, width, 3), in the chosen layout and scale."""
        out[:] = pixels.transpose(2, 0, 1) if self.spec.channels_first else pixels
        if self._normalisation:
            self._normalise(out, pixels.shape[1])

    def has_form_of(self, picture: RawPicture) -> bool:
        """Return whether stored pixels already have the chosen layout and scale."""
        return picture.channels_first == self.spec.channels_first and picture.normalisation == self._normalisation

    def encode(self, picture: ByteArray) -> bytes:
        """Return a rendered picture as a file in ``image_format``."""
        if self._image_format == "jpeg":
            return simplejpeg.encode_jpeg(picture, _JPEG_QUALITY)
        file = io.BytesIO()
        Image.fromarray(picture).save(file, "PNG", compress_level=_PNG_COMPRESSION_LEVEL)
        return file.getvalue()

    @cached_property
    def _render_view(self) -> Callable[..., None]:
        from feedmill.album.render.pixels import render_view  # A run with nothing to render does not need numba loaded.

        return render_view

    def _normalise(self, picture: Float32Array, width: int) -> None:
        """Apply ``mean`` and ``std`` in place."""
        # numpy is slow along an axis of three, so each line is a whole channel or a whole row.
        lines = picture.reshape(len(picture), -1)
        mean_and_std = np.array(self._normalisation, np.float32)
        if self.spec.channels_first:
            mean, std = mean_and_std[:, :, np.newaxis]
        else:
            mean, std = np.tile(mean_and_std, width)
        lines -= mean
        lines /= std
