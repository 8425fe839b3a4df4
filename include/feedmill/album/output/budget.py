"""Sizes an album's batches, and keeps the threads that render them within ``memory``."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Self

from feedmill.album.inputs.records import RecordId
from feedmill.album.render.geometry import Size
from feedmill.album.render.image_spec import ImageSpec
from feedmill.album.settings import AlbumSettings
from feedmill.core.memory import MemoryBudget

#: A batch ends once its pictures' files have this many bytes, so that the threads end together on large photos.
BATCH_INPUT_BYTES = 16 << 20
#: How many whole photos ``annotate`` gets at a time, to find the faces in.
PHOTOS_PER_DETECTION = 4

_BATCH_PIXEL_BYTES = 4 << 20
_MAX_BATCH_ROWS = 32
# With no size to go by, a row may be a whole photo.
_UNSIZED_BATCH_ROWS = 4
# Each thread has one batch in hand and one that waits. The writer has another two.
_BATCHES_PER_THREAD = 2
_BATCHES_BEING_WRITTEN = 2
# In pictures: a rotation's canvas takes up to two, and the pixels before they are normalised or transposed one.
_SCRATCH_PICTURES = 3
# The least that a thread has for decoding. It is enough for a JPEG of 12 MP at half its size.
_MIN_DECODING_BYTES = 16 << 20


class BatchSize(NamedTuple):
    """How large a batch is. It does not depend on ``memory``, since a model's answers can depend on its batches."""

    #: A batch ends with the record that brings it to this many rows.
    rows: int
    #: The bytes of one picture, and of those of a whole batch.
    picture_bytes: int
    batch_bytes: int

    @classmethod
    def of(cls, settings: AlbumSettings, first_size: Size | None = None) -> Self:
        """Where the settings fix no size, go by that of the first row, if it is known yet."""
        spec = ImageSpec.of(settings)
        size = spec.size or first_size or spec.typical_size
        if size is None:
            return cls(_UNSIZED_BATCH_ROWS, _BATCH_PIXEL_BYTES // _UNSIZED_BATCH_ROWS, _BATCH_PIXEL_BYTES)

        picture_bytes = spec.byte_count(size)
        rows = _UNSIZED_BATCH_ROWS
        if spec.size or settings.image_format == "raw":
            rows = max(1, min(_MAX_BATCH_ROWS, _BATCH_PIXEL_BYTES // picture_bytes))
        max_rows = rows + settings.copies - 1
        return cls(rows, picture_bytes, max_rows * picture_bytes)

    @property
    def thread_bytes(self) -> int:
        """The least memory that a rendering thread takes."""
        return self.thread_output_bytes + _MIN_DECODING_BYTES

    @property
    def thread_output_bytes(self) -> int:
        """What a thread takes for its batches and its scratch buffers."""
        return _BATCHES_PER_THREAD * self.batch_bytes + _SCRATCH_PICTURES * self.picture_bytes


class RenderBudget:
    """Says how many threads may render, and lets pictures that overrun a thread's memory be decoded one at a time."""

    def __init__(self, memory: MemoryBudget, batch_size: BatchSize) -> None:
        # Where the pictures' size was not known from the settings, fewer threads may fit than the job has.
        self._memory = MemoryBudget.fitting(memory.total, memory.threads, batch_size.thread_bytes)
        self._batch_size = batch_size
        self._decoding_bytes = self._memory.per_thread - batch_size.thread_output_bytes
        self._large_picture_lock = threading.RLock()
        self.threads = self._memory.threads

    def require_batches(self) -> None:
        """Raise SettingsError if the batches in flight alone take more than ``memory``."""
        batches = _BATCHES_PER_THREAD * self.threads + _BATCHES_BEING_WRITTEN
        self._memory.require(batches * self._batch_size.batch_bytes, "Rendering pictures of this size")

    def reading(self, file_bytes: int) -> AbstractContextManager[Any]:
        """Return what to hold while a picture's file is in memory."""
        return self._large_picture_lock if file_bytes > self._decoding_bytes else nullcontext()

    def decoding(self, needed_bytes: int, record_id: RecordId) -> AbstractContextManager[Any]:
        """Return what to hold while a picture is decoded. Raises SettingsError if it needs more than ``memory``."""
        if needed_bytes <= self._decoding_bytes:
            return nullcontext()
        self._memory.require(needed_bytes, f"Decoding the picture of record {record_id}")
        return self._large_picture_lock
