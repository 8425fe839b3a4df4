"""Reads the ``data.yaml`` of a YOLO dataset, and finds the pictures of its splits."""

import posixpath
import re
from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta

from feedmill.album.inputs.album_files import AlbumFiles
from feedmill.album.inputs.paths import joined
from feedmill.album.inputs.splits import split_named
from feedmill.errors import DataError, MissingError
from feedmill.sources.clutter import is_picture_name
from feedmill.sources.files import InputFile
from feedmill.sources.finding import files_under
from feedmill.sources.lookup import is_folder
from feedmill.sources.yaml_files import parse_yaml

#: Matches the start of a ``data.yaml``.
SIGNATURE = re.compile(rb"""(?:^|\r|\A\xef\xbb\xbf)["']?(?:names|nc)["']?\s*:""", re.MULTILINE)

_LEADING_DOTS = re.compile(r"\A(?:\.\.?/)+")
_SPLIT_LIST = re.compile(r"(train|val|valid|validation|test)\.txt", re.IGNORECASE)
_MIN_SPLIT_LISTS = 2

_Places = str | list[str] | None


class YoloConfig(msgspec.Struct):
    """The keys of ``data.yaml`` that bear on reading."""

    names: list[str] | dict[int, str] = []
    path: str | None = None
    train: _Places = None
    val: _Places = None
    valid: _Places = None
    validation: _Places = None
    test: _Places = None
    #: The count of keypoints, and of numbers for each.
    kpt_shape: tuple[Annotated[int, Meta(ge=1)], Annotated[int, Meta(ge=2, le=3)]] | None = None
    flip_idx: tuple[int, ...] = ()

    def places(self) -> dict[str, list[str]]:
        """Return each split's folders, or files that list its pictures."""
        places: dict[str, list[str]] = {}
        given = {"train": self.train, "val": self.val or self.valid or self.validation, "test": self.test}
        for split, place in given.items():
            if place:
                places[split] = [place] if isinstance(place, str) else place
        return places


def read_config(file: InputFile) -> YoloConfig:
    # Every value is read as text, since YAML would take the classes no and 007 for a flag and a number.
    fields = parse_yaml(file.read(), file.url, as_text=True)
    if isinstance(fields, dict):
        fields = {key: value for key, value in fields.items() if value not in ("", "null", "~")}
    try:
        config = msgspec.convert(fields, YoloConfig, strict=False, str_keys=True)
    except msgspec.ValidationError as error:
        raise DataError(f"{file.url} is not the data.yaml of a YOLO dataset: {error}.") from None
    twins = config.flip_idx
    if not all(0 <= twin < len(twins) and twins[twin] == point for point, twin in enumerate(twins)):
        raise DataError(f"{file.url}: expected each keypoint's twin in flip_idx, but found {list(twins)}.")
    return config


def config_of_lists(files: AlbumFiles) -> tuple[YoloConfig, InputFile] | None:
    """Return the splits of Darknet's ``train.txt``, ``val.txt`` and the like, with one of those files."""
    lists = {split_named(match[1]): match[0] for match in map(_SPLIT_LIST.fullmatch, files.names) if match}
    if len(lists) < _MIN_SPLIT_LISTS:
        return None
    config = YoloConfig(train=lists.get("train"), val=lists.get("val"), test=lists.get("test"))
    return config, files.named(next(iter(lists.values())))


def pictures_at(place: str, config: YoloConfig, config_file: InputFile, files: AlbumFiles) -> list[str]:
    """Return the paths of the pictures in a folder that ``data.yaml`` names, or in a list."""
    fs = files.location.fs
    for path in _candidates(place, config, config_file, files):
        if place.lower().endswith(".txt"):
            if picture_list := files.find(path):
                return _listed_pictures(picture_list, files)
        elif is_folder(fs, path):
            return _pictures_under(posixpath.normpath(path) if config_file.is_local else path, files)
    raise MissingError(f"{config_file.url} names {place}, which is not there. Set data_root to the folder that has it.")


def _candidates(place: str, config: YoloConfig, config_file: InputFile, files: AlbumFiles) -> Iterator[str]:
    """Yield where a place may be. The dataset's own folder comes first, as ``path`` is often another machine's."""
    fs = files.location.fs
    folder = posixpath.dirname(config_file.path)
    data_root = files.location.data_root
    bases = [data_root.path, folder] if data_root else [folder]
    place = place.replace("\\", "/")
    for base in bases:
        yield from (joined(fs, base, spelling) for spelling in _spellings(place))
    if config.path:
        yield joined(fs, joined(fs, folder, config.path), place)
    yield joined(fs, folder, place)


def _spellings(path: str) -> list[str]:
    """Return a path without Roboflow's needless ``../``, then as written, and then its ends, down to two parts.

    An absolute path is not tried as written, since a copy of a dataset still names the original's folders.
    """
    parts = _LEADING_DOTS.sub("", path).strip("/").split("/")
    whole, *ends = ("/".join(parts[start:]) for start in range(max(1, len(parts) - 1)))
    return [whole, path, *ends] if path.startswith("../") else [whole, *ends]


def _pictures_under(folder: str, files: AlbumFiles) -> list[str]:
    prefix = posixpath.join(folder, "")
    paths = [path for path in map(files.path_of, files.names) if path.startswith(prefix)]
    if not any(map(is_picture_name, paths)):  # The source is the data.yaml alone.
        paths = [file.path for file in files_under(files.location.fs, folder, pictures=True)]
    return list(filter(is_picture_name, paths))


def _listed_pictures(picture_list: InputFile, files: AlbumFiles) -> list[str]:
    """Return the paths in a list. One that is found nowhere stays as it is written, and will be a bad row."""
    text = files.as_text(picture_list).read().decode("utf-8-sig", "surrogateescape")
    folder = posixpath.dirname(picture_list.path)

    def resolve(line: str) -> str:
        paths = [joined(picture_list.fs, folder, spelling) for spelling in (*_spellings(line), line)]
        return next(filter(files.find, paths), paths[-1])

    lines = [line.strip().replace("\\", "/") for line in text.splitlines() if line.strip()]
    return list(files.location.map(files.workers, resolve, lines))
