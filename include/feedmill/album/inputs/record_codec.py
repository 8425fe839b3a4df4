"""Turns the records of an album into bytes and back, so that they reach other tasks through the store."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
from fsspec.implementations.local import LocalFileSystem

from feedmill.album.inputs.album_files import AlbumLocation, Folder, added_files
from feedmill.album.inputs.embedded import EmbeddedPictures
from feedmill.album.inputs.records import ArrayFile, BoxLayout, Embedded, Record, RecordId
from feedmill.runtime.context import Context
from feedmill.sources.bad_rows import BadRow
from feedmill.sources.files import InputFile
from feedmill.sources.input_records import FoundFile

#: A file, or its place among those that were added to the run's inputs.
_PackedFile = FoundFile | int


class _PackedRecord(msgspec.Struct, array_like=True):
    id: RecordId
    file: _PackedFile
    #: None if it is the same as ``file``, or if the record is bad.
    picture: _PackedFile | None
    values: dict[str, Any]
    array_files: dict[str, tuple[_PackedFile, str]]
    error: BadRow | None
    fingerprint: int
    box_layout: BoxLayout | None
    stated_size: tuple[int, int] | None
    line: int | None
    embedded: Embedded | None


def _decode_packed(data: bytes) -> list[_PackedRecord]:
    packed = msgspec.msgpack.decode(data, type=list[_PackedRecord] | str)
    return msgspec.convert(json.loads(packed), list[_PackedRecord]) if isinstance(packed, str) else packed


def _base_of(folder: Folder) -> Folder:
    """Remote paths are stored relative to one that the user gave, which may hold a credential."""
    return Folder(folder.fs, "") if isinstance(folder.fs, LocalFileSystem) else folder


class RecordCodec:
    """Encodes and decodes the records of one album. It is safe on threads.

    :param has_text_ids: Whether any id is text. All are then decoded as text.
    """

    def __init__(self, location: AlbumLocation, context: Context, has_text_ids: bool = False) -> None:
        self._has_text_ids = has_text_ids
        #: Where the files that describe records lie, and where those that they name do.
        self._own = _base_of(Folder(location.fs, location.folders[0]))
        self._named = _base_of(location.elsewhere) if location.elsewhere else self._own
        self._added = [] if location.kind.archive else added_files(context.inputs)
        self._numbers = {file.path: number for number, file in enumerate(self._added)}
        self._read_embedded = EmbeddedPictures(context.memory).read

    def encode(self, records: list[Record]) -> bytes:
        """Return records as a msgpack list or, if msgpack cannot hold them, as a msgpack string of JSON.

        It has no integers of over 64 bits, and no lone surrogates, which file names that are not UTF-8 have too.
        """
        packed = [self._pack(record) for record in records]
        try:
            return msgspec.msgpack.encode(packed)
        except (OverflowError, UnicodeEncodeError):
            return msgspec.msgpack.encode(json.dumps(msgspec.to_builtins(packed)))

    def decode(self, data: bytes) -> list[Record]:
        return [self._unpack(packed) for packed in _decode_packed(data)]

    def files_in(self, data: bytes, without_own: bool) -> Iterator[InputFile]:
        """Yield the files of some encoded records once each, apart from those that the runner watches.

        :param without_own: Whether to leave out those that describe a record, or are a plain picture.
        """
        records = _decode_packed(data)
        own = [] if without_own else [packed.file for packed in records]
        named = [packed.picture for packed in records]
        named += [file for packed in records for file, _ in packed.array_files.values()]
        for files, base in ((own, self._own), (named, self._named)):
            yield from (self._unpack_file(file, base) for file in dict.fromkeys(files) if isinstance(file, FoundFile))

    def _pack(self, record: Record) -> _PackedRecord:
        array_files = {}
        for column, (array_file, dtype) in record.array_files.items():
            array_files[column] = self._pack_file(array_file, self._named), dtype
        picture = None
        if record.picture and record.picture is not record.file:
            picture = self._pack_file(record.picture, self._named)
        return _PackedRecord(
            record.id,
            self._pack_file(record.file, self._own),
            picture,
            record.values,
            array_files,
            record.error,
            record.fingerprint,
            record.box_layout,
            record.stated_size,
            record.line,
            record.embedded,
        )

    def _unpack(self, packed: _PackedRecord) -> Record:
        array_files = {}
        for column, (array_file, dtype) in packed.array_files.items():
            array_files[column] = ArrayFile(self._unpack_file(array_file, self._named), dtype)
        file = self._unpack_file(packed.file, self._own)
        picture = file if packed.picture is None else self._unpack_file(packed.picture, self._named)
        return Record(
            str(packed.id) if self._has_text_ids else packed.id,
            file,
            None if packed.error else picture,
            packed.values,
            array_files,
            packed.error,
            packed.fingerprint,
            box_layout=packed.box_layout,
            stated_size=packed.stated_size,
            line=packed.line,
            embedded=packed.embedded,
            read_embedded=self._read_embedded,
        )

    def _pack_file(self, file: InputFile, base: Folder) -> _PackedFile:
        if base is self._own and file.path in self._numbers:
            return self._numbers[file.path]
        if not base.path:  # Comparing paths would be a tenth of the scan.
            return FoundFile(0, file.path, file.size, file.identity)
        return FoundFile.of(file, base.path)

    def _unpack_file(self, file: _PackedFile, base: Folder) -> InputFile:
        if isinstance(file, int):
            return self._added[file]
        return InputFile(base.fs, file.path(base.path), file.size, file.identity)
