"""Renders the crops of a planned record as pictures, in the dtype, layout and encoding that the settings ask for."""

import io

import numpy as np
import simplejpeg
from PIL import Image, ImageColor

from feedmill.album.render.colours import Colour
from feedmill.album.render.decoding import CHANNELS, DecodedPicture, EncodedPicture, RawPicture
from feedmill.album.render.geometry import Frame, is_whole
from feedmill.album.render.image_spec import ImageSpec
from feedmill.album.render.pillow_resize import resize_with_pillow
from feedmill.album.render.planning import Crop, PlannedRecord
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
        self._background = parse_background(settings.background)
        self._normalisation = settings.normalisation()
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
            decoded = planned.picture.decode(reduction, self._background)
            for crop, picture in zip(crops, pictures, strict=True):
                if crop.reduction == reduction:
                    self._render_crop(decoded, planned.frame, crop, picture)
        return pictures

    def render_crop(self, picture: EncodedPicture | RawPicture, frame: Frame, crop: Crop, out: Array) -> None:
        """Fill ``out`` with one crop of a picture."""
        if isinstance(picture, RawPicture) and self._has_form_of(picture) and is_whole(frame, crop.view):
            out[:] = picture.pixels
        else:
            self._render_crop(picture.decode(crop.reduction, self._background), frame, crop, out)

    def convert(self, pixels: ByteArray, out: Array) -> None:
        """Fill ``out`` with a picture's bytes of the shape (height, width, 3), in the chosen layout and scale."""
        out[:] = pixels.transpose(2, 0, 1) if self.spec.channels_first else pixels
        if self._normalisation:
            self._normalise(out, pixels.shape[1])

    def encode(self, picture: ByteArray) -> bytes:
        """Return a rendered picture as a file in ``image_format``."""
        if self._image_format == "jpeg":
            return simplejpeg.encode_jpeg(picture, _JPEG_QUALITY)
        file = io.BytesIO()
        Image.fromarray(picture).save(file, "PNG", compress_level=_PNG_COMPRESSION_LEVEL)
        return file.getvalue()

    def _has_form_of(self, picture: RawPicture) -> bool:
        return picture.channels_first == self.spec.channels_first and picture.normalisation == self._normalisation

    def _render_crop(self, decoded: DecodedPicture, frame: Frame, crop: Crop, out: Array) -> None:
        # A run with nothing to render does not need numba loaded.
        from feedmill.album.render.pixels import render_view

        render = resize_with_pillow if crop.uses_pillow else render_view
        if not self._normalisation and not self.spec.channels_first:
            render(decoded, frame, crop.view, self._is_bicubic, out)
            return
        width, height = crop.view.size
        pixels = _RGB_PICTURE.borrow(height * width * CHANNELS, np.uint8).reshape(height, width, CHANNELS)
        render(decoded, frame, crop.view, self._is_bicubic, pixels)
        self.convert(pixels, out)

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
