"""A record: one picture and its columns, whatever format the album has."""

import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np
import xxhash
from msgspec import Struct

from feedmill.album.inputs.columns import BOXES, NUMBERS_PER_BOX
from feedmill.album.settings import AlbumSettings, BoxFormat
from feedmill.errors import SettingsError
from feedmill.sources.bad_rows import BadRow
from feedmill.sources.files import MAX_WHOLE_BYTES, InputFile

RecordId = int | str

_MAX_PICTURE_BYTES = 4 << 30


class BadRecord(Exception):
    """Makes one record a bad row. ``text`` and ``line`` show where in it the error is."""

    def __init__(self, cause: str, text: str = "", line: int | None = None) -> None:
        super().__init__(cause)
        self.text = text
        self.line = line


def read_whole(file: InputFile, limit: int = MAX_WHOLE_BYTES) -> bytes:
    """Return the bytes of one of a record's files, or raise BadRecord if it has more than ``limit``."""
    if file.size > limit:
        raise BadRecord(f"a file of {file.size:,} bytes is over the limit of {limit:,}", file.url)
    return file.read_stored()


class ArrayFile(NamedTuple):
    """A file of raw little-endian numbers, which holds one column of a record."""

    file: InputFile
    dtype: str

    @property
    def item_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize


class BoxLayout(Struct, frozen=True, array_like=True):
    """What a dataset's format says of a record's boxes."""

    #: How they are written, and the landmarks with them.
    format: BoxFormat
    #: The other columns that have one item for each box.
    columns: tuple[str, ...]
    #: Each landmark's twin in a mirror. It is empty if they have names that do not tell, and None if they have none.
    mirrored_landmarks: tuple[int, ...] | None = None


class Embedded(Struct, frozen=True, array_like=True):
    """Where a picture lies inside a table or a tar."""

    #: Its row in its row group, or its first byte in the tar.
    position: int
    #: In a table it is an estimate.
    size: int
    #: None in a tar.
    column: str | None = None
    row_group: int = 0
    #: Whether the tar is compressed.
    is_compressed: bool = False


class Record(Struct):
    """A record that has been loaded. Its picture and its array files have been found, but not read."""

    id: RecordId
    #: The file that describes it, and names it in messages. For a plain picture that is the picture.
    file: InputFile
    #: The picture's file, or the one that it is embedded in. None only in a bad record.
    picture: InputFile | None = None
    values: dict[str, Any] = {}
    #: The columns whose numbers lie in a file of their own.
    array_files: dict[str, ArrayFile] = {}
    #: What was found wrong with it when it was loaded.
    error: BadRow | None = None
    #: Changes whenever the record's rows may. See ``fingerprint_of``.
    fingerprint: int = 0
    #: The bytes of its picture, if they have been fetched ahead.
    picture_content: bytes | None = None
    #: None unless its format says how boxes are written.
    box_layout: BoxLayout | None = None
    #: The width and height of the picture that its boxes were drawn on, if its annotation gives them.
    stated_size: tuple[int, int] | None = None
    #: Its line or row, in a file that describes many.
    line: int | None = None
    embedded: Embedded | None = None
    #: Is given once the record has come back from the scan's files.
    read_embedded: Callable[[InputFile, Embedded], bytes] | None = None
    #: How many things of each kind were left out when it was loaded. Only the scan sees it.
    left_out: dict[str, int] = {}

    @property
    def picture_bytes(self) -> int:
        """The size of its picture's file."""
        place = self.embedded or self.picture
        return place.size if place else 0

    @property
    def needs_requests(self) -> bool:
        """Whether reading it waits for a server."""
        is_remote = self.picture is not None and not self.picture.is_local
        return is_remote and (self.picture_content is None or bool(self.array_files))

    @property
    def box_count(self) -> int:
        """How many boxes it has. No file is read for that."""
        if BOXES in self.array_files:
            array = self.array_files[BOXES]
            return array.file.size // array.item_bytes // NUMBERS_PER_BOX
        numbers = self.values.get(BOXES)
        return len(numbers) // NUMBERS_PER_BOX if isinstance(numbers, list) else 0

    def read_picture(self) -> bytes:
        if self.picture_content is not None:
            return self.picture_content
        assert self.picture
        if self.embedded:
            assert self.read_embedded
            return self.read_embedded(self.picture, self.embedded)
        return read_whole(self.picture, _MAX_PICTURE_BYTES)

    def read_values(self) -> dict[str, Any]:
        """Return the value of each column, those in array files included."""
        values = dict(self.values)
        for column, array in self.array_files.items():
            data = read_whole(array.file)
            if len(data) % array.item_bytes:
                cause = f"{column} has {len(data)} bytes, which is no whole count of {array.dtype}"
                raise BadRecord(cause, array.file.url)
            values[column] = np.frombuffer(data, array.dtype)
        return values

    def as_bad_row(self, error: BadRecord) -> BadRow:
        """Return the bad row for an error. Unless that quotes something else, it quotes the picture's URL."""
        text = error.text
        if not text and self.embedded:
            text = f"id {self.id}"
        elif not text and self.picture and self.picture.path != self.file.path:
            text = self.picture.url
        return BadRow(self.file.url, self.line or error.line, text, str(error))


def fits_int64(value: Any) -> bool:
    """Whether a value can be an id that is a number."""
    return type(value) is int and -(2**63) <= value < 2**63


def fingerprint_of(record: Record, seed: int, picture_identity: str | None = None) -> int:
    """Hash all that a record's rows depend on, apart from the settings.

    Its values count by content, so that a record that is only saved again is not redone. Its other files count by
    their identity. One that has none never matches.
    """
    parts: list[Any] = [record.id, record.error, record.values, record.box_layout, record.stated_size, record.embedded]
    parts.append(picture_identity or (record.picture and _identity_of(record.picture)))
    parts += [(column, _identity_of(array.file)) for column, array in record.array_files.items()]
    try:
        encoded = msgspec.msgpack.encode(parts)
    except (OverflowError, UnicodeEncodeError):
        encoded = ascii(parts).encode()
    return xxhash.xxh3_64_intdigest(encoded, seed)


def _identity_of(file: InputFile) -> str:
    return f"{file.path} {file.size} {file.identity or secrets.token_hex(8)}"


def require_box_format(record: Record, settings: AlbumSettings) -> None:
    """Raise SettingsError if a record has boxes, and the settings do not say how they are written."""
    if settings.box_format is None and record.box_layout is None and record.box_count:
        raise SettingsError(
            f"{record.file.url} has boxes. Set box_format to xyxy, xywh, xyxy_fraction or xywh_fraction."
        )
