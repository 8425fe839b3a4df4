"""Turns stored pictures into a batch: resizes, crops and augments each, with the album's own code."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from feedmill.album.inputs.records import BadRecord
from feedmill.album.render.augmentation import RANDOM_NUMBERS, Augmentation, CropBounds, vary, whole_picture_bounds
from feedmill.album.render.decoding import CHANNELS, EncodedPicture, RawPicture
from feedmill.album.render.geometry import UPRIGHT, Affine, Frame, Size, View
from feedmill.album.render.planning import Crop, copy_reduction, plain_reduction
from feedmill.album.render.renderer import Renderer
from feedmill.album.render.views import picture_view
from feedmill.album.settings import AlbumSettings, parse_sides
from feedmill.compute.arrays import Array, Float64Array, Int64Array
from feedmill.compute.kernels import kernel
from feedmill.compute.random_numbers import random_bits, stream_key, uniform_float
from feedmill.errors import SettingsError
from feedmill.loading.batches import Batch
from feedmill.loading.formats.picture_settings import PictureSettings
from feedmill.loading.formats.stacking import allocate_images, stack_fields
from feedmill.loading.row_format import BadRow, BatchRows

# Most pictures of a source have one of a few sizes.
_CACHED_SIZES = 256

#: Returns a row's fields, given the size of its stored picture, the map from that to the new one, and the new size.
MoveFields = Callable[[dict[str, Any], Size, Affine, Size], dict[str, Any]]


class StoredRow(NamedTuple):
    #: A file's bytes, or pixels.
    picture: bytes | RawPicture
    #: Its other columns.
    fields: dict[str, Any]


class _Plain(NamedTuple):
    """How pictures of one size and orientation are shown without augmentation."""

    frame: Frame
    crop: Crop
    bounds: CropBounds


@lru_cache(_CACHED_SIZES)
def _plain(stored_size: Size, orientation: int, geometry: tuple[Any, ...]) -> _Plain:
    frame = Frame(stored_size, orientation)
    view = picture_view(frame.size, *geometry)
    return _Plain(frame, Crop(view, plain_reduction(view), {}), whole_picture_bounds(frame.size, view))


class PictureBatcher:
    """Makes batches of pictures. It is safe on threads.

    :param ragged: The fields whose length varies from row to row.
    """

    def __init__(self, settings: PictureSettings, seed: int, ragged: Iterable[str] = ()) -> None:
        album = settings.album
        self._album = album
        self._seed = seed
        self._ragged = frozenset(ragged)
        self._transform = settings.transform
        self._augmentation = Augmentation.of(album, is_aligned=False) if settings.augment else None
        self._geometry = parse_sides(album.resize), parse_sides(album.crop), album.letterbox, album.rounding
        self._output = Renderer(album)
        # The user's function gets plain bytes, and mean, std and layout apply to what it returns.
        self._renderer = Renderer(_as_bytes(album)) if settings.transform else self._output

    def collate(
        self, stored_rows: Iterable[StoredRow], rows: BatchRows, move_fields: MoveFields | None = None
    ) -> Batch:
        """Return a batch of these rows, or raise BadRow."""
        row_count = len(rows.numbers)
        random_numbers = np.empty((row_count, RANDOM_NUMBERS))
        _draw_numbers(stream_key(self._seed, f"augmentation in epoch {rows.epoch}"), rows.numbers, random_numbers)
        spec = self._renderer.spec
        images = None
        all_fields = []
        for position, ((picture, fields), numbers) in enumerate(zip(stored_rows, random_numbers.tolist(), strict=True)):
            try:
                source = EncodedPicture(picture, self._album.fix_colours) if isinstance(picture, bytes) else picture
                frame, crop = self._choose_crop(source, numbers)
                size = crop.view.size
                if move_fields:
                    fields = move_fields(fields, frame.size, crop.view.to_frame.inverse(), size)
                if self._transform:
                    pixels = np.empty(spec.shape(size), np.uint8)
                    self._renderer.render_crop(source, frame, crop, pixels)
                    fields = self._transformed({**fields, "image": pixels}, int(rows.numbers[position]), rows.epoch)
                else:
                    images = _images_of_shape(images, row_count, spec.shape(size), spec.dtype)
                    self._renderer.render_crop(source, frame, crop, images[position])
            except BadRecord as error:
                raise BadRow(position, str(error)) from None
            all_fields.append(fields)
        if self._transform:
            images = self._stack_transformed([fields.pop("image") for fields in all_fields])
        return {"image": images, **stack_fields(all_fields, self._ragged)}

    def _choose_crop(self, source: EncodedPicture | RawPicture, numbers: list[float]) -> tuple[Frame, Crop]:
        orientation = source.orientation if self._album.fix_orientation else UPRIGHT
        frame, plain, bounds = _plain(source.size, orientation, self._geometry)
        if self._augmentation:
            view: View = vary(plain.view, bounds, self._augmentation, numbers)
            return frame, Crop(view, copy_reduction(view, plain.reduction), plain.values)
        if self._album.rounding != "mindspore":
            return frame, plain._replace(reduction=1, uses_pillow=True)
        return frame, plain

    def _transformed(self, row: dict[str, Any], number: int, epoch: int) -> dict[str, Any]:
        """Return what the user's function makes of a row."""
        assert self._transform
        given = {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in row.items()}
        try:
            result = self._transform({**given, "rng": np.random.default_rng([self._seed, epoch, number])})
        except Exception as error:
            error.add_note(f"transform was given row {number}, as a dict with {', '.join(row)} and rng.")
            raise
        if not isinstance(result, Mapping) or "image" not in result:
            raise SettingsError(
                f"transform must return the row, as a dict with image, and not {type(result).__name__}."
            )
        return {name: value for name, value in result.items() if name != "rng"}

    def _stack_transformed(self, pictures: list[Any]) -> Array:
        """Return the user's pictures as one array, with ``mean``, ``std`` and ``layout`` applied."""
        spec = self._output.spec
        is_converted = spec != self._renderer.spec
        images = None
        for position, picture in enumerate(map(np.asarray, pictures)):
            if not is_converted:
                images = _images_of_shape(images, len(pictures), picture.shape, picture.dtype)
                images[position] = picture
                continue
            if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] != CHANNELS:
                raise SettingsError(
                    f"mean, std and layout need bytes of the shape (height, width, 3), but transform returned "
                    f'{picture.dtype} of the shape {picture.shape}. To keep that, set mean=None and layout="hwc".'
                )
            height, width, _ = picture.shape
            images = _images_of_shape(images, len(pictures), spec.shape((width, height)), spec.dtype)
            self._output.convert(picture, images[position])
        assert images is not None
        return images


def _as_bytes(settings: AlbumSettings) -> AlbumSettings:
    return replace(settings, mean=None, std=None, layout="hwc")


def _images_of_shape(images: Array | None, count: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return a batch's array, which its first picture allocates. Raise SettingsError if a later one does not fit."""
    if images is None:
        return allocate_images((count, *shape), dtype)
    if images.shape[1:] != shape or images.dtype != dtype:
        raise SettingsError(
            f"A batch needs pictures of one kind, but one is {images.dtype} of the shape {images.shape[1:]} "
            f'and another {dtype} of the shape {shape}. Set crop, or resize to "WIDTHxHEIGHT".'
        )
    return images


@kernel
def _draw_numbers(key: int, rows: Int64Array, numbers: Float64Array) -> None:
    """Give each row random numbers in [0, 1), which depend on its number and on nothing else in its batch."""
    count = numbers.shape[1]
    for position in range(len(rows)):
        for index in range(count):
            numbers[position, index] = uniform_float(random_bits(key, rows[position] * count + index))
