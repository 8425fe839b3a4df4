"""Turns stored pictures into a batch: resizes, crops and augments each, with the album's own code."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from feedmill.album.inputs.records import BadRecord
from feedmill.album.render.augmentation import Augmentation, whole_picture_bounds
from feedmill.album.render.decoding import CHANNELS, EncodedPicture, RawPicture
from feedmill.album.render.geometry import UPRIGHT, Frame, Size, View
from feedmill.album.render.planning import copy_reduction, plain_reduction
from feedmill.album.render.renderer import Renderer
from feedmill.album.render.variation import RANDOM_NUMBERS, vary_views
from feedmill.album.render.view_rows import STEP_X, STEP_Y, VIEW_FIELDS, ViewRow, from_row, to_row
from feedmill.album.render.views import picture_view
from feedmill.album.settings import AlbumSettings, parse_sides
from feedmill.compute.arrays import Array, Float64Array, Int64Array
from feedmill.compute.kernels import brief_kernel
from feedmill.compute.random_numbers import random_bits, stream_key, uniform_float
from feedmill.errors import SettingsError
from feedmill.loading.batches import Batch
from feedmill.loading.formats.picture_settings import PictureSettings
from feedmill.loading.formats.stacking import allocate_images, stack_fields
from feedmill.loading.row_format import BadRow, BatchRows

# Most pictures of a source have one of a few sizes.
_CACHED_SIZES = 256

#: Returns a row's fields, given the size of its stored picture and the view of that.
MoveFields = Callable[[dict[str, Any], Size, View], dict[str, Any]]


class StoredRow(NamedTuple):
    #: A file's bytes, or pixels.
    picture: bytes | RawPicture
    #: Its other columns.
    fields: dict[str, Any]


class _Plain(NamedTuple):
    """How pictures of one size and orientation are shown without augmentation."""

    frame: Frame
    size: Size
    reduction: int
    #: The fields of its view, and then its ``extents`` for ``vary_views``.
    numbers: Float64Array
    #: Whether that is just as they are stored.
    is_whole: bool


@lru_cache(_CACHED_SIZES)
def _plain(stored_size: Size, orientation: int, geometry: tuple[Any, ...]) -> _Plain:
    frame = Frame(stored_size, orientation)
    view = picture_view(frame.size, *geometry)
    numbers = np.concatenate([to_row(view), view.size, whole_picture_bounds(frame.size, view)])
    is_whole = orientation == UPRIGHT and view == View(stored_size, complex(*stored_size) / 2, (1, 1))
    return _Plain(frame, view.size, plain_reduction(view), numbers, is_whole)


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
        pictures, all_fields = zip(*stored_rows, strict=True)
        sources = [self._open(position, picture) for position, picture in enumerate(pictures)]
        keeps_stored = not self._album.fix_orientation
        plains = [_plain(each.size, UPRIGHT if keeps_stored else each.orientation, self._geometry) for each in sources]
        views = self._views(plains, rows)

        spec = self._renderer.spec
        shapes = [spec.shape(size) for size in dict.fromkeys(plain.size for plain in plains)]
        images: Any
        if self._transform:  # It may be what brings them to one size.
            images = [np.empty(spec.shape(plain.size), np.uint8) for plain in plains]
        else:
            images = allocate_images(len(sources), [(shape, spec.dtype) for shape in shapes])

        batch_fields = []
        for position, (source, plain, view, fields) in enumerate(zip(sources, plains, views, all_fields, strict=True)):
            try:
                self._render(source, plain, view, images[position])
                if move_fields:
                    fields = move_fields(fields, plain.frame.size, from_row(view, plain.size))
            except BadRecord as error:
                raise BadRow(position, str(error)) from None
            if self._transform:
                fields = self._transformed(
                    {**fields, "image": images[position]}, int(rows.numbers[position]), rows.epoch
                )
            batch_fields.append(fields)
        if self._transform:
            images = self._stack_transformed([np.asarray(fields.pop("image")) for fields in batch_fields])
        return {"image": images, **stack_fields(batch_fields, self._ragged)}

    def _open(self, position: int, picture: bytes | RawPicture) -> EncodedPicture | RawPicture:
        try:
            return picture if isinstance(picture, RawPicture) else EncodedPicture(picture, self._album.fix_colours)
        except BadRecord as error:
            raise BadRow(position, str(error)) from None

    def _views(self, plains: list[_Plain], rows: BatchRows) -> Float64Array:
        """Return each row's view in this epoch. All are found at once, as Python would hold the GIL for too long."""
        numbers = np.array([plain.numbers for plain in plains])
        views = numbers[:, :VIEW_FIELDS].copy()
        if self._augmentation:
            random_numbers = np.empty((len(views), RANDOM_NUMBERS))
            _draw_numbers(stream_key(self._seed, f"augmentation in epoch {rows.epoch}"), rows.numbers, random_numbers)
            vary_views(views, numbers[:, VIEW_FIELDS:].copy(), random_numbers, *self._augmentation.limits)
        return views

    def _render(self, source: EncodedPicture | RawPicture, plain: _Plain, view: ViewRow, out: Array) -> None:
        renderer = self._renderer
        if self._augmentation:
            reduction = plain.reduction
            if reduction > 1:
                reduction = copy_reduction(view[[STEP_X, STEP_Y]], reduction)
            renderer.render_decoded(source.decode(reduction, renderer.background), plain.frame, view, False, out)
        elif plain.is_whole and isinstance(source, RawPicture) and renderer.has_form_of(source):
            out[:] = source.pixels
        else:
            uses_pillow = self._album.rounding != "mindspore"
            decoded = source.decode(1 if uses_pillow else plain.reduction, renderer.background)
            renderer.render_decoded(decoded, plain.frame, view, uses_pillow, out)

    def _transformed(self, row: dict[str, Any], number: int, epoch: int) -> dict[str, Any]:
        """Return what the user's function makes of a row."""
        assert self._transform
        if "rng" in row:
            raise SettingsError("transform gets its random numbers as rng, so columns cannot have one of that name.")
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

    def _stack_transformed(self, pictures: list[Array]) -> Array:
        """Return the user's pictures as one array, with ``mean``, ``std`` and ``layout`` applied."""
        forms = list(dict.fromkeys((picture.shape, picture.dtype) for picture in pictures))
        spec = self._output.spec
        if spec == self._renderer.spec:
            return np.stack(pictures, out=allocate_images(len(pictures), forms))
        for shape, dtype in forms:
            if dtype != np.uint8 or len(shape) != 3 or shape[2] != CHANNELS:
                raise SettingsError(
                    f"mean, std and layout need bytes of the shape (height, width, 3), but transform returned "
                    f'{dtype} of the shape {shape}. To keep that, set mean=None and layout="hwc".'
                )
        converted_forms = [(spec.shape((width, height)), spec.dtype) for (height, width, _), _ in forms]
        images = allocate_images(len(pictures), converted_forms)
        for picture, image in zip(pictures, images, strict=True):
            self._output.convert(picture, image)
        return images


def _as_bytes(settings: AlbumSettings) -> AlbumSettings:
    return replace(settings, mean=None, std=None, layout="hwc")


@brief_kernel
def _draw_numbers(key: int, rows: Int64Array, numbers: Float64Array) -> None:
    """Give each row random numbers in [0, 1), which depend on its number and on nothing else in its batch."""
    count = numbers.shape[1]
    for position in range(len(rows)):
        for index in range(count):
            numbers[position, index] = uniform_float(random_bits(key, rows[position] * count + index))
