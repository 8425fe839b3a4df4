"""Detects the format of an album's source, and opens its reader."""

import posixpath
import re
from functools import cached_property
from itertools import filterfalse

from feedmill.album.inputs.album_files import AlbumFiles, list_archive, list_source, only_url
from feedmill.album.inputs.entries import Dataset
from feedmill.album.inputs.formats import coco, voc, yolo, yolo_config
from feedmill.album.inputs.formats.artifacts import AlbumArtifacts
from feedmill.album.inputs.formats.json_records import JsonRecords, has_json_records
from feedmill.album.inputs.formats.plain_pictures import PlainPictures
from feedmill.album.inputs.formats.sidecar_layout import shared_name
from feedmill.album.inputs.formats.tables import Tables
from feedmill.album.inputs.formats.webdataset import WebDataset, is_webdataset
from feedmill.album.inputs.paths import without_suffix
from feedmill.album.inputs.sidecars import PictureNames
from feedmill.album.inputs.splits import SplitChoice
from feedmill.album.settings import AlbumFormat, AlbumSettings
from feedmill.errors import DataError, MissingError, question, setting
from feedmill.runtime.context import Context
from feedmill.sources import formats
from feedmill.sources.clutter import is_picture_name

_TAR = re.compile(r".*\.(?:tar(?:\.\w+)?|tgz)(?:\?.*)?", re.IGNORECASE)
_TABLE = re.compile(r".*\.(?:parquet|pq|orc|arrow|feather|csv|tsv|jsonl|ndjson)(?:\.\w+)?(?:\?.*)?", re.IGNORECASE)
_JSON = re.compile(r".*\.json(?:\.(?:gz|zst|bz2|xz))?(?:\?.*)?", re.IGNORECASE)
# Hugging Face and Roboflow give these names to the table that describes the pictures beside it.
_PICTURES_TABLE = re.compile(r"(?:.*/)?(?:metadata\.(?:csv|jsonl|parquet)|_annotations\.csv|_classes\.csv)")
_COCO_NAME = re.compile(r"(?:coco|instances|annotations|keypoints)[^/]*$")
# Label Studio lists the categories of its YOLO export there.
_CLASS_NOTES = re.compile(r"(?:.*/)?notes\.json")
_YOLO_NAME = re.compile(r"(?:^|/)data(?:set)?\.ya?ml$")
_NAMES_PICTURES = re.compile(rb"\.(?:jpe?g|png|webp|bmp|tiff?|gif|avif|heic)\b|\APAR1", re.IGNORECASE)
_HAS_LABELS = re.compile(rb"label|annotation|region", re.IGNORECASE)
_PEEKED_BYTES = 1 << 16
_LINES_PEEKED_AT = 4
_FILES_PEEKED_AT = 8
# A source with more files of one suffix has one for each picture, and none of them describes a whole dataset.
_MAX_DATASET_FILES = 64


def open_dataset(settings: AlbumSettings, context: Context) -> tuple[AlbumFiles, SplitChoice, Dataset]:
    """List a job's source, and return its files, the choice of its splits and their reader. Call it in ``plan``."""
    files = list_source(settings, context)
    protocol = _archive_protocol(files)
    if protocol:
        files = list_archive(protocol, settings, context)
    splits = SplitChoice(files)
    if any(artifact.kind == "album" for artifact in files.artifacts.values()):
        return files, splits, AlbumArtifacts(files, splits)
    if settings.format is None and has_json_records(files):
        return files, splits, JsonRecords(files, splits)

    signs = _Signs(files)
    album_format = settings.format or signs.detect()
    dataset = signs.open(album_format, splits, context) if album_format else PlainPictures(files, splits)
    return files, splits, dataset


def open_folder(files: AlbumFiles) -> Dataset:
    """Return the reader of a folder of records or of plain pictures."""
    reader = JsonRecords if has_json_records(files) else PlainPictures
    return reader(files, SplitChoice(files))


def _archive_protocol(files: AlbumFiles) -> str | None:
    """Return ``zip`` or ``tar`` if the source is one archive of a folder."""
    settings = files.settings
    if not files.are_named or not only_url(settings.source) or is_picture_name(files.names[0]):
        return None
    file = files.named(files.names[0])
    if file.format is formats.ZIP:
        return "zip"
    if file.format is not formats.TAR or settings.format == "webdataset":
        return None
    return "tar" if settings.format or not is_webdataset(file) else None


class _Signs:
    """The files of a source that are signs of each format. Only a few are looked into."""

    def __init__(self, files: AlbumFiles) -> None:
        self._files = files
        self._others = list(filterfalse(is_picture_name, files.names))
        self._has_pictures = len(self._others) < len(files.names)

    def detect(self) -> AlbumFormat | None:
        """Return None for plain pictures. Asks if there are signs of two formats."""
        files = self._files
        found: list[AlbumFormat] = []
        if self._coco_files:
            found.append("coco")
        if self._any_matches(files.ending_in(".xml"), voc.SIGNATURE):
            found.append("voc")
        if self._yolo_configs or self._has_yolo_labels():
            found.append("yolo")
        if any(map(_PICTURES_TABLE.fullmatch, self._others)) and self._has_pictures:
            found.append("table")
        if len(found) > 1:
            advice = f"Set {' or '.join(setting('format', name) for name in found)}."
            raise question(files.location.url, None, None, f"it has files of {' and '.join(found)}", advice)
        if found:
            return found[0]

        if self._has_pictures:
            self._refuse_table_of_pictures()
            self._refuse_unknown_annotations()
            return None
        if self._tars:
            return "webdataset"
        return "table" if self._tables else None

    def open(self, album_format: AlbumFormat, splits: SplitChoice, context: Context) -> Dataset:
        files = self._files
        if album_format == "coco":
            names = files.names if files.are_named else self._coco_files
            return coco.Coco(files, splits, self._only(names, "COCO files"), context.memory)
        if album_format == "voc":
            return voc.Voc(files, splits, self._only(files.ending_in(".xml"), "XML files"))
        if album_format == "yolo":
            return yolo.Yolo(files, splits, self._yolo_configs)
        if album_format == "webdataset":
            return WebDataset(files, splits, self._only(files.names if files.are_named else self._tars, "tars"))
        names = list(filter(_PICTURES_TABLE.fullmatch, self._others)) if self._has_pictures else []
        return Tables(files, splits, self._only(names or self._tables, "tables"), context)

    def _only(self, names: list[str], what: str) -> list[str]:
        """Return the files that a format reads, and count the others that are no pictures."""
        if not names:
            raise MissingError(f"There are no {what} at {self._files.location.url}.")
        self._files.skip(f"files that are neither pictures nor {what}", set(self._others).difference(names))
        return names

    @cached_property
    def _coco_files(self) -> list[str]:
        names = [name for name in self._others if _JSON.fullmatch(name) and not _CLASS_NOTES.fullmatch(name)]
        if len(names) > _MAX_DATASET_FILES:
            names = [name for name in names if _COCO_NAME.search(name)]
        return [name for name in names[:_MAX_DATASET_FILES] if self._is_sign(name, coco.SIGNATURE, _COCO_NAME)]

    @cached_property
    def _yolo_configs(self) -> list[str]:
        names = self._files.ending_in(".yaml", ".yml")[:_MAX_DATASET_FILES]
        return [name for name in names if self._is_sign(name, yolo_config.SIGNATURE, _YOLO_NAME)]

    @cached_property
    def _tars(self) -> list[str]:
        if self._files.are_named:
            return [name for name in self._others if self._files.named(name).format is formats.TAR]
        return list(filter(_TAR.fullmatch, self._others))

    @cached_property
    def _tables(self) -> list[str]:
        files = self._files
        if files.artifacts:
            return self._others
        names = list(filter(_TABLE.fullmatch, self._others))
        if files.are_named and not names:
            return [name for name in self._others if files.named(name).is_table or self._matches(name, _NAMES_PICTURES)]
        return names

    def _has_yolo_labels(self) -> bool:
        texts = self._files.ending_in(".txt")
        if not texts:
            return False
        pictures = {shared_name(name) for name in self._files.names if is_picture_name(name)}
        return self._any_matches([name for name in texts if shared_name(name) in pictures], yolo.SIGNATURE)

    def _refuse_table_of_pictures(self) -> None:
        """Ask about a table that names pictures. It may hold their labels, or be any list of some of them."""
        for name in list(filter(_TABLE.fullmatch, self._others))[:_FILES_PEEKED_AT]:
            if self._matches(name, _NAMES_PICTURES) or self._names_pictures_without_suffix(name):
                advice = f"To read the table, give it as the source. {self._advice_for_plain_pictures()}"
                raise question(self._files.url_of(name), None, None, "it may describe the pictures beside it", advice)

    def _names_pictures_without_suffix(self, name: str) -> bool:
        """Whether the lines below a header start with the names of pictures, as in Kaggle's ``train.csv``."""
        lines = self._start_of(name).decode(errors="replace").splitlines()[1:_LINES_PEEKED_AT]
        firsts = {line.partition(",")[0].strip('"') for line in lines}
        stems = (without_suffix(posixpath.basename(each)) for each in self._files.names if is_picture_name(each))
        return bool(firsts) and not firsts.difference(stems)

    def _refuse_unknown_annotations(self) -> None:
        """Ask about one JSON or XML file for many pictures, as CVAT, Label Studio and CreateML write by default."""
        names = self._files.ending_in(".json", ".xml")
        if not names or len(names) > _MAX_DATASET_FILES:
            return
        pictures = PictureNames(self._files.names)
        for name in filterfalse(pictures.has_namesake, names):
            if self._matches(name, _NAMES_PICTURES) and self._matches(name, _HAS_LABELS):
                doubt = "it may hold the labels of the pictures beside it, in a format that feedmill does not read"
                advice = f"Export them as COCO, Pascal VOC or YOLO. {self._advice_for_plain_pictures()}"
                raise question(self._files.url_of(name), None, None, doubt, advice)

    def _advice_for_plain_pictures(self) -> str:
        glob = posixpath.join(self._files.location.url, "**/*.jpg")
        return f"To read the pictures with their folders as labels, give a glob that leaves it out, such as {glob}."

    def _is_sign(self, name: str, signature: re.Pattern[bytes], usual_name: re.Pattern[str]) -> bool:
        """An empty file of the usual name is left by a failed export, and must not pass for no annotations."""
        if usual_name.search(name) and self._files.named(name).size == 0:
            raise DataError(f"{self._files.url_of(name)} is empty. Export it again.")
        return self._matches(name, signature)

    def _any_matches(self, names: list[str], signature: re.Pattern[bytes]) -> bool:
        return any(self._matches(name, signature) for name in names[:: len(names) // _FILES_PEEKED_AT + 1])

    def _matches(self, name: str, signature: re.Pattern[bytes]) -> bool:
        return bool(signature.search(self._start_of(name)))

    def _start_of(self, name: str) -> bytes:
        with self._files.named(name).for_peeking().open() as content:
            # Without its NULs, UTF-16 is recognised too, and its reader then names the encoding as the cause.
            return content.read(_PEEKED_BYTES).replace(b"\0", b"").lstrip(b"\xff\xfe")
