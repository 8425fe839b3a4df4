"""Tells the files that only describe pictures, such as labelme's ``1.json`` beside ``1.jpg``, from the pictures."""

from collections.abc import Iterable
from itertools import compress

from feedmill.album.inputs.album_files import AlbumFiles
from feedmill.album.inputs.paths import without_suffix
from feedmill.album.inputs.picture_formats import SIGNATURE_BYTES, is_picture
from feedmill.sources.clutter import is_picture_name

_TEXT_SUFFIXES = (
    ".json", ".jsonl", ".xml", ".xmp", ".aae", ".txt", ".csv", ".tsv", ".yaml", ".yml", ".cls", ".pts", ".caption",
)  # fmt: skip


class PictureNames:
    """The names that end as a picture's does."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(filter(is_picture_name, names))
        self._stems = set(map(without_suffix, self._names))

    def has_namesake(self, name: str) -> bool:
        """Whether a file is named after a picture, as both ``1.json`` and ``1.jpg.json`` are after ``1.jpg``."""
        stem = without_suffix(name)
        return stem in self._stems or stem in self._names


def find_sidecars(files: AlbumFiles) -> set[str]:
    """Return the sidecars among the files of an album of plain pictures.

    The signs are the suffix of a text format and a picture of the same name. With only one, the content decides.
    """

    def is_no_picture(name: str) -> bool:
        with files.named(name).for_peeking().open_stored() as stored:
            return not is_picture(stored.read(SIGNATURE_BYTES))

    others = [name for name in files.names if not is_picture_name(name)]
    if not others:
        return set()
    pictures = PictureNames(files.names)
    sidecars = set()
    doubtful = []
    for name in others:
        is_text = name.lower().endswith(_TEXT_SUFFIXES)
        has_namesake = pictures.has_namesake(name)
        if is_text and has_namesake:
            sidecars.add(name)
        elif is_text or has_namesake:
            doubtful.append(name)
    return sidecars.union(compress(doubtful, files.location.map(files.workers, is_no_picture, doubtful)))
