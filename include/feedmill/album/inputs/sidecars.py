"""Tells the files that only describe pictures, such as labelme's ``1.json`` beside ``1.jpg``, from an album's own."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, islice

from feedmill.album.inputs.picture_formats import SIGNATURE_BYTES, is_picture
from feedmill.sources.clutter import is_picture_name
from feedmill.sources.files import MAX_WHOLE_BYTES, InputFile

_TEXT_SUFFIXES = (
    ".json", ".jsonl", ".xml", ".xmp", ".aae", ".txt", ".csv", ".tsv", ".yaml", ".yml", ".cls", ".pts", ".caption",
)  # fmt: skip
_RECORDS_PEEKED_AT = 8

FileNamed = Callable[[str], InputFile]
#: Maps a question over names, in order.
MapNames = Callable[[Callable[[str], bool], list[str]], Iterator[bool]]


class _PictureNames:
    """The names that end as a picture's does."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(filter(is_picture_name, names))
        self._stems = set(map(_stem_of, self._names))

    def __len__(self) -> int:
        return len(self._names)

    def has_namesake(self, name: str) -> bool:
        """Whether a file is named after a picture, as both ``1.json`` and ``1.jpg.json`` are after ``1.jpg``."""
        stem = _stem_of(name)
        return stem in self._stems or stem in self._names


def are_sidecars_of_pictures(json_names: Iterable[str], other_names: list[str], file_named: FileNamed) -> bool:
    """Whether the files that are named like records are none: they lie beside pictures, and have no ``image``."""
    pictures = _PictureNames(other_names)
    if not pictures:
        return False
    peeked = list(islice(filter(pictures.has_namesake, json_names), _RECORDS_PEEKED_AT))
    return bool(peeked) and not any(_may_be_record(file_named(name)) for name in peeked)


def find_sidecars(names: list[str], file_named: FileNamed, map_names: MapNames) -> set[str]:
    """Return the sidecars among the files of an album of plain pictures.

    The signs are the suffix of a text format and a picture of the same name. With only one, the content decides.
    """

    def is_no_picture(name: str) -> bool:
        with file_named(name).for_peeking().open_stored() as stored:
            return not is_picture(stored.read(SIGNATURE_BYTES))

    others = [name for name in names if not is_picture_name(name)]
    if not others:
        return set()
    pictures = _PictureNames(names)
    sidecars = set()
    doubtful = []
    for name in others:
        is_text = name.lower().endswith(_TEXT_SUFFIXES)
        has_namesake = pictures.has_namesake(name)
        if is_text and has_namesake:
            sidecars.add(name)
        elif is_text or has_namesake:
            doubtful.append(name)
    return sidecars.union(compress(doubtful, map_names(is_no_picture, doubtful)))


def _stem_of(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot and "/" not in suffix else name


def _may_be_record(file: InputFile) -> bool:
    """Whether a file has a record's key for its picture. One that is damaged counts, and will be a bad row."""
    if file.size > MAX_WHOLE_BYTES:
        return False
    try:
        fields = json.loads(file.read_stored())
    except (ValueError, RecursionError):
        return True
    return isinstance(fields, dict) and isinstance(fields.get("image"), str)
