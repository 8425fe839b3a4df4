"""Reads WebDataset shards: tars in which the files of one sample share their name up to its first dot."""

import re
import tarfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any

from feedmill.album.inputs.album_files import AlbumFiles
from feedmill.album.inputs.entries import Dataset, Description, Entry
from feedmill.album.inputs.formats import yolo
from feedmill.album.inputs.formats.plain_pictures import label_of_folders
from feedmill.album.inputs.formats.table_columns import name_label_and_boxes
from feedmill.album.inputs.json_fields import parse_record
from feedmill.album.inputs.records import BadRecord, Embedded
from feedmill.album.inputs.splits import SPLIT_COLUMNS, RecordSplits, SplitChoice, split_of_folder
from feedmill.sources.archives import tar_members
from feedmill.sources.clutter import file_reason, is_picture_name
from feedmill.sources.files import MAX_WHOLE_BYTES, InputFile
from feedmill.sources.reading_log import Form

_TEXT_EXTENSIONS = ("cls", "json", "txt")
_SPLIT_KEY = re.compile(f'"(?:{"|".join(SPLIT_COLUMNS)})"'.encode(), re.IGNORECASE)
_MEMBERS_PEEKED_AT = 8
# Each holds the descriptions of a shard's samples.
_SHARDS_IN_FLIGHT = 4


@dataclass(slots=True)
class _Sample:
    """The files that share a key, by their extensions."""

    pictures: dict[str, Embedded] = field(default_factory=dict)
    texts: dict[str, bytes] = field(default_factory=dict)
    others: int = 0
    has_repeats: bool = False


def is_webdataset(tar: InputFile) -> bool:
    """Whether a lone tar is a shard, and not a packed folder. A shard starts with a picture and what describes it."""
    members = list(islice(tar_members(tar, _is_text), _MEMBERS_PEEKED_AT))
    has_folders = any(member.isdir() and member.name != "." for member, _ in members)
    for sample in _samples_among(iter(members), tar).values():
        is_record = b'"image"' in sample.texts.get("json", b"")
        is_yolo = yolo.SIGNATURE.match(sample.texts.get("txt", b""))
        if sample.pictures and ("cls" in sample.texts or (sample.texts and not (has_folders or is_record or is_yolo))):
            return True
    return False


class WebDataset(Dataset):
    """The samples of some shards, in the order in which they are stored."""

    def __init__(self, files: AlbumFiles, splits: SplitChoice, names: list[str]) -> None:
        self._files = files
        self._splits = splits
        self._record_splits = RecordSplits(files, splits, names)

    def entries(self) -> Iterator[Entry]:
        files = self._files
        names = list(self._record_splits.by_name)
        tars = [files.named(name) for name in names]
        shards: Iterator[dict[str, _Sample]]
        if files.location.is_local:
            shards = map(_samples_of, tars)
        else:
            shards = files.workers.map_io(_samples_of, tars, _SHARDS_IN_FLIGHT)
        first_two = list(islice(shards, 2))
        # Some writers number the samples of each shard from 0.
        keys_restart = len(first_two) > 1 and not first_two[0].keys().isdisjoint(first_two[1])

        for name, tar, samples in zip(names, tars, chain(first_two, shards), strict=True):
            for key, sample in samples.items():
                record_id = f"{name}/{key}" if keys_restart else key
                split = self._record_splits.take(name, self._split_fields(sample), key)
                if split:
                    yield Entry(record_id, tar, partial(self._describe, key, sample, split), split=split)
        self._splits.raise_if_missing()

    def form(self) -> Form:
        return Form("WebDataset", columns=(("key", "id"), ("cls", "label"), ("txt", "caption")))

    def _split_fields(self, sample: _Sample) -> dict[str, Any]:
        """Return a sample's JSON if that may name its split. One that is damaged becomes a bad row later."""
        text = sample.texts.get("json", b"")
        with suppress(BadRecord):
            if _SPLIT_KEY.search(text):
                return parse_record(text, self._files.settings.text_options())
        return {}

    def _describe(self, key: str, sample: _Sample, split: str, tar: InputFile) -> Description:
        settings = self._files.settings
        options = settings.text_options()
        picture = _picture_of(key, sample)
        fields: dict[str, Any] = {}
        if not sample.texts:  # The tar is a packed folder.
            levels = key.split("/")[:-1]
            if len(levels) > 1 and split_of_folder(levels[0]) == split:
                del levels[0]
            fields["label"] = label_of_folders(levels, self._files, self._files.name_of(tar.path)) or None
        try:
            if "json" in sample.texts:
                fields = parse_record(sample.texts["json"], options)
            for extension, column in (("cls", "label"), ("txt", "caption")):
                if extension in sample.texts:
                    encoding = options.encoding if options.is_transcoded else "utf-8-sig"
                    fields[column] = sample.texts[extension].decode(encoding).strip() or None
        except BadRecord as error:
            raise BadRecord(f"{key}.json: {error}", error.text) from None
        except UnicodeError:
            raise BadRecord(f"expected text in {options.encoding.upper()} (for another, set encoding)", key) from None

        layout = name_label_and_boxes(fields, settings.box_format)
        left_out = Counter({"other files of samples, such as masks": sample.others + len(sample.pictures) - 1})
        return Description(fields, picture, box_layout=layout, left_out=left_out)


def _picture_of(key: str, sample: _Sample) -> Embedded:
    """Return a sample's photo. Beside a JPEG a PNG is its mask, and so is a file such as ``KEY.seg.png``."""
    if sample.has_repeats:
        raise BadRecord("two files of the tar have the same name", key)
    plain = [extension for extension in sample.pictures if "." not in extension]
    jpegs = [extension for extension in plain if extension in ("jpg", "jpeg")]
    extensions = jpegs or plain or list(sample.pictures)
    if len(extensions) != 1:
        raise BadRecord(f"expected one picture in the sample, but found {len(extensions)}", key)
    return sample.pictures[extensions[0]]


def _key_and_extension(name: str) -> tuple[str, str]:
    folder, slash, base = name.removeprefix("./").rpartition("/")
    stem, _, extension = base.partition(".")
    return folder + slash + stem, extension.lower()


def _is_text(member: tarfile.TarInfo) -> bool:
    return member.size <= MAX_WHOLE_BYTES and _key_and_extension(member.name)[1] in _TEXT_EXTENSIONS


def _samples_of(tar: InputFile) -> dict[str, _Sample]:
    return _samples_among(tar_members(tar, _is_text), tar)


def _samples_among(members: Iterator[tuple[tarfile.TarInfo, bytes | None]], tar: InputFile) -> dict[str, _Sample]:
    samples: dict[str, _Sample] = {}
    for member, text in members:
        key, extension = _key_and_extension(member.name)
        is_clutter = text is None and file_reason(member.name.rpartition("/")[2], pictures=True)
        if member.isdir() or not extension or is_clutter:
            continue
        sample = samples.get(key) or samples.setdefault(key, _Sample())
        sample.has_repeats |= extension in sample.texts or extension in sample.pictures
        if text is not None:
            sample.texts[extension] = text
        elif member.isreg() and not member.issparse() and is_picture_name(member.name):
            sample.pictures[extension] = Embedded(member.offset_data, member.size, is_compressed=bool(tar.codec))
        else:
            sample.others += 1
    return samples
