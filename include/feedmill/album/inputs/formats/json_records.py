"""Reads a MindSpore album: one JSON file for each record, which is named after its id."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, islice, pairwise

from feedmill.album.inputs.album_files import AlbumFiles
from feedmill.album.inputs.columns import BOXES
from feedmill.album.inputs.entries import Dataset, Description, Entry
from feedmill.album.inputs.json_fields import parse_record
from feedmill.album.inputs.paths import without_suffix
from feedmill.album.inputs.records import BadRecord, RecordId, fits_int64, read_whole
from feedmill.album.inputs.sidecars import PictureNames
from feedmill.album.inputs.splits import OTHER, SplitChoice, split_of_folders
from feedmill.album.settings import AlbumSettings
from feedmill.errors import DataError
from feedmill.sources.files import MAX_WHOLE_BYTES, InputFile
from feedmill.sources.reading_log import Form

_NUMBERED = re.compile(r"(?:.*/)?([0-9]+)\.json", re.IGNORECASE | re.DOTALL)
_RECORDS_PEEKED_AT = 8
# A larger file that is not named by a number describes a whole dataset.
_MAX_PEEKED_BYTES = 1 << 20


def has_json_records(files: AlbumFiles) -> bool:
    """Whether a source is an album of records. JSON files beside pictures that have no ``image`` are sidecars."""
    json_names = files.ending_in(".json")
    numbered = list(filter(_NUMBERED.fullmatch, json_names))
    if not numbered:
        spread = json_names[:: len(json_names) // _RECORDS_PEEKED_AT + 1]
        return any(_is_record(files.named(name), files.settings, if_damaged=False) for name in spread)
    peeked = list(islice(filter(PictureNames(files.names).has_namesake, numbered), _RECORDS_PEEKED_AT))
    return not peeked or any(_is_record(files.named(name), files.settings, MAX_WHOLE_BYTES) for name in peeked)


def _is_record(
    file: InputFile, settings: AlbumSettings, max_bytes: int = _MAX_PEEKED_BYTES, if_damaged: bool = True
) -> bool:
    """Whether a file has a record's key for its picture."""
    if file.size > max_bytes:
        return False
    data = file.read_stored()
    options = settings.text_options()
    try:
        fields = json.loads(data.decode(options.encoding) if options.is_transcoded else data)
    except (ValueError, RecursionError):
        return if_damaged
    return isinstance(fields, dict) and isinstance(fields.get("image"), str)


def is_record_path(path: str) -> bool:
    return path.lower().endswith(".json")


def record_entry(record_id: RecordId, path: str, settings: AlbumSettings, split: str | None = None) -> Entry:
    return Entry(record_id, path, partial(_describe, settings), split=split)


def _describe(settings: AlbumSettings, file: InputFile) -> Description:
    fields = parse_record(read_whole(file), settings.text_options())
    picture = fields.get("image")
    if not isinstance(picture, str):
        cause = 'expected the picture\'s path as "image" (any file named <id>.json makes this an album of records)'
        raise BadRecord(cause, ascii(picture))
    if settings.box_format and BOXES not in fields and "bbox" in fields:
        fields[BOXES] = fields.pop("bbox")
    return Description(fields, picture)


class JsonRecords(Dataset):
    """Ids are the numbers that the files are named by. If any record has another name, all ids are text."""

    has_distinct_ids = True

    def __init__(self, files: AlbumFiles, splits: SplitChoice) -> None:
        self._files = files
        names = self._record_names()
        self._splits: dict[str, str] = {}
        if splits.wanted or _has_several(split_of_folders(name) for name in names):
            self._splits = splits.among({name: split_of_folders(name) for name in names})
            names = list(self._splits)
        self._ids_and_names = _in_order_of_ids(names)
        self._check_distinct_ids()

    def entries(self) -> Iterator[Entry]:
        for record_id, name in self._ids_and_names:
            yield record_entry(record_id, self._files.path_of(name), self._files.settings, self._splits.get(name))

    def form(self) -> Form:
        return Form("album of JSON records", columns=(("file name", "id"), ("image", "picture"), ("label", "label")))

    def _record_names(self) -> list[str]:
        """Return the files that are named by a number, and the others that hold a record or are damaged."""
        files = self._files
        json_names = files.ending_in(".json")
        others = [name for name in json_names if not _NUMBERED.fullmatch(name)]
        are_records = files.location.map(
            files.workers, lambda name: _is_record(files.named(name), files.settings), others
        )
        skipped = set(others).difference(compress(others, are_records))
        files.skip("JSON files that are no records", skipped)
        return [name for name in json_names if name not in skipped]

    def _check_distinct_ids(self) -> None:
        by_split = self._ids_and_names
        if self._splits:
            by_split = sorted(by_split, key=lambda id_and_name: self._splits[id_and_name[1]])
        for (first_id, first), (second_id, second) in pairwise(by_split):
            if first_id == second_id and self._splits.get(first) == self._splits.get(second):
                urls = self._files.url_of(first), self._files.url_of(second)
                raise DataError(f"{urls[0]} and {urls[1]} have the same id, {first_id}.")


def _has_several(splits: Iterable[str]) -> bool:
    return len(set(splits) - {OTHER}) > 1


def _in_order_of_ids(names: list[str]) -> Sequence[tuple[RecordId, str]]:
    numbered = []
    for name in names:
        match = _NUMBERED.fullmatch(name)
        if not match or not fits_int64(int(match[1])):
            return sorted((without_suffix(name), name) for name in names)
        numbered.append((int(match[1]), name))
    numbered.sort()
    return numbered
