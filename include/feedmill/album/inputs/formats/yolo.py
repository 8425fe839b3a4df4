"""Reads YOLO's text files, as Ultralytics, Darknet and Roboflow lay them out."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import pyarrow as pa

from feedmill.album.inputs.album_files import AlbumFiles
from feedmill.album.inputs.columns import BOXES, NUMBERS_PER_BOX, ColumnTypes
from feedmill.album.inputs.entries import Dataset, Description, Entry
from feedmill.album.inputs.formats.keypoints import NOT_LABELLED, VISIBLE, Keypoint, landmark_fields, triples
from feedmill.album.inputs.formats.sidecar_layout import id_of, shared_name
from feedmill.album.inputs.formats.yolo_config import YoloConfig, config_of_lists, pictures_at, read_config
from feedmill.album.inputs.paths import without_suffix
from feedmill.album.inputs.records import BadRecord, BoxLayout, read_whole
from feedmill.album.inputs.splits import OTHER, SplitChoice, split_of_folders
from feedmill.album.inputs.stale_geometry import left_out_as
from feedmill.core.ordering import zero_padded_sorted
from feedmill.errors import DataError, SettingsError, question
from feedmill.sources.clutter import is_picture_name
from feedmill.sources.files import InputFile
from feedmill.sources.reading_log import Form

#: Matches the start of a file of boxes.
SIGNATURE = re.compile(rb"\A(?:\xef\xbb\xbf)?\s*[0-9]+(?:[ \t]+[01](?:\.[0-9]+(?:e-[0-9]+)?)?){4,}\s*$", re.MULTILINE)

_CLASS_LISTS = ("classes.txt", "_darknet.labels", ".names")
_MIN_POLYGON_NUMBERS = 6
# A box may reach out of its picture. A number beyond this is no fraction of a side, but pixels.
_MAX_FRACTION = 2


class _Object(NamedTuple):
    """One line of a file."""

    class_number: int
    corners: list[float]
    keypoints: Sequence[Keypoint] = ()
    confidence: float | None = None
    is_polygon: bool = False


class Yolo(Dataset):
    """A record for each picture, in the order of their names. One that has no text file has no boxes.

    :param config_names: The source's files that look like a ``data.yaml``.
    """

    has_clean_fields = True

    def __init__(self, files: AlbumFiles, splits: SplitChoice, config_names: list[str]) -> None:
        self._files = files
        if len(config_names) > 1:
            doubt = f"both {config_names[0]} and {config_names[1]} describe a YOLO dataset"
            raise question(files.location.url, None, None, doubt, "Give one of them as the source.")
        if files.location.elsewhere:
            raise SettingsError("The data_root of a YOLO dataset must lie on the same file system as its source.")
        config_file = files.as_text(files.named(config_names[0])) if config_names else None
        self._config = read_config(config_file) if config_file else YoloConfig()
        names = self._config.names or self._listed_class_names()
        self._class_names = names if isinstance(names, dict) else dict(enumerate(names))
        self._layout = BoxLayout("xyxy_fraction", ("label", "category_id"), self._config.flip_idx)
        #: The split of each picture, by its path.
        self._splits: dict[str, str] = {}
        if config_file and self._config.places():
            self._add_configured_splits(self._config, config_file, splits)
            return
        pictures = {name: split_of_folders(name) for name in files.names if is_picture_name(name)}
        listed = config_of_lists(files) if set(pictures.values()) == {OTHER} else None
        if listed:
            self._add_configured_splits(*listed, splits)
        else:
            self._splits = {files.path_of(name): split for name, split in splits.among(pictures).items()}

    def entries(self) -> Iterator[Entry]:
        files = self._files
        paths = zero_padded_sorted(self._splits)
        unlabelled = 0
        for path, labels in zip(paths, files.location.map(files.workers, self._find_labels, paths), strict=True):
            unlabelled += labels is None
            describe = partial(self._describe, path, labels)
            yield Entry(
                self._id_of(path), labels or files.find(path) or self._missing(path), describe, split=self._splits[path]
            )
        if paths and unlabelled == len(paths):
            raise DataError(
                f"None of the pictures at {files.location.url} has a text file of boxes, in a folder named labels or "
                "beside it. To read only the pictures, give their folder as the source."
            )
        files.reading.skip("missing files of boxes, whose pictures count as showing nothing", unlabelled)
        files.skip("files of boxes that have no picture", self._orphans())

    def form(self) -> Form:
        return Form("YOLO", columns=(("file name", "id"), ("class", "label"), ("x y width height", BOXES)))

    def column_types(self) -> ColumnTypes:
        return {"category_id": pa.list_(pa.int64())}

    def _add_configured_splits(self, config: YoloConfig, config_file: InputFile, splits: SplitChoice) -> None:
        places = config.places()
        if not splits.wanted and all(place == places.get("train") for place in places.values()):
            places = {"train": places["train"]}  # Small samples validate on what they train on.
        taken = splits.choose(places)
        splits.raise_if_missing()
        for split in filter(taken.__contains__, places):
            for place in places[split]:
                for path in pictures_at(place, config, config_file, self._files):
                    self._splits.setdefault(path, split)
        pictures = filter(is_picture_name, self._files.names)
        others = [name for name in pictures if self._files.path_of(name) not in self._splits]
        self._files.skip("files of other splits", others)

    def _listed_class_names(self) -> list[str]:
        """Return the names in a file such as ``classes.txt``. Without one, a class's number is its name."""
        lists = {}
        for name in self._files.ending_in(*_CLASS_LISTS):
            file = self._files.as_text(self._files.named(name))
            try:
                lists[tuple(map(str.strip, file.read().decode("utf-8-sig").rstrip().splitlines()))] = file.url
            except UnicodeError:
                raise DataError(f"{file.url} is not in UTF-8. Set encoding to the one it has.") from None
        if () in lists:
            raise DataError(f"{lists[()]} is empty. List the classes' names in it, or remove it.")
        if len(lists) > 1:
            raise DataError(f"{' and '.join(list(lists.values())[:2])} list other classes. Keep only the right one.")
        return list(next(iter(lists), ()))

    def _find_labels(self, picture_path: str) -> InputFile | None:
        """Return a picture's text file: where the last ``images`` in its path is ``labels``, or else beside it."""
        beside = f"{without_suffix(picture_path)}.txt"
        above, has_images, below = f"/{beside}".rpartition("/images/")
        parallel = self._files.find(f"{above}/labels/{below}"[1:]) if has_images else None
        return parallel or self._files.find(beside) or self._namesake_of(picture_path)

    def _namesake_of(self, picture_path: str) -> InputFile | None:
        """Return a text file under other usual folders, as ``labels/7.txt`` is for ``JPEGImages/7.jpg``."""
        name = self._texts.get(shared_name(self._files.name_of(picture_path)))
        return self._files.named(name) if name else None

    @cached_property
    def _texts(self) -> dict[str, str]:
        return {shared_name(name): name for name in self._files.ending_in(".txt")}

    def _orphans(self) -> list[str]:
        """Return the text files in a folder named ``labels`` that no picture of any split is named after."""
        pictures = {shared_name(name) for name in self._files.names if is_picture_name(name)}
        unmatched = (name for shared, name in self._texts.items() if shared not in pictures)
        return [name for name in unmatched if "/labels/" in f"/{name.lower()}" and not name.endswith(_CLASS_LISTS)]

    def _missing(self, path: str) -> InputFile:
        return InputFile(self._files.location.fs, path, 0, "")

    def _id_of(self, path: str) -> str:
        name = self._files.name_of(path)
        is_outside = name == path and bool(self._files.location.root)
        return id_of(path.rpartition("/images/")[2] if is_outside and "/images/" in path else name)

    def _describe(self, picture_path: str, labels: InputFile | None, _: InputFile) -> Description:
        objects = self._read_objects(labels) if labels else []
        fields: dict[str, Any] = {
            "label": [self._class_names.get(each.class_number, str(each.class_number)) for each in objects],
            BOXES: [number for each in objects for number in each.corners],
            "category_id": [each.class_number for each in objects],
        }
        if self._config.kpt_shape:
            fields |= landmark_fields([point for each in objects for point in each.keypoints])
        if any(each.confidence is not None for each in objects):
            fields["_confidences"] = [each.confidence for each in objects]
        left_out = {left_out_as("polygon"): sum(each.is_polygon for each in objects)}
        picture = self._files.find(picture_path) or posixpath.basename(picture_path)
        return Description(fields, picture, [posixpath.dirname(picture_path)], self._layout, None, left_out)

    def _read_objects(self, file: InputFile) -> list[_Object]:
        options = self._files.settings.text_options()
        text = read_whole(file).decode(options.encoding if options.is_transcoded else "utf-8-sig", "replace")
        if "\0" in text:
            raise BadRecord("expected text in UTF-8 (for another, set encoding)")
        objects = []
        for number, line in enumerate(text.splitlines(), 1):
            try:
                if line.strip():
                    objects.append(self._parse_line(line.replace(options.decimal, ".")))
            except ValueError as error:
                raise BadRecord(str(error), line, number) from None
        return objects

    def _parse_line(self, line: str) -> _Object:
        """Return a box, a box with keypoints, or the box around a polygon. Raises ValueError with what was expected."""
        try:
            class_number, *numbers = map(float, line.split())
        except ValueError:
            raise ValueError("expected numbers, with blanks between them") from None
        is_known = class_number in self._class_names if self._class_names else 0 <= class_number < 2**31
        if not is_known or class_number % 1:
            raise ValueError(f"expected the number of one of the {len(self._class_names) or ''} classes first")

        if self._config.kpt_shape:
            keypoints = _keypoints_of(numbers[NUMBERS_PER_BOX:], *self._config.kpt_shape)
            return _Object(int(class_number), _corners_of(numbers[:NUMBERS_PER_BOX]), keypoints)
        if len(numbers) in (NUMBERS_PER_BOX, NUMBERS_PER_BOX + 1):
            confidence = numbers.pop() if len(numbers) > NUMBERS_PER_BOX else None
            if confidence is not None and not 0 <= confidence <= 1:
                raise ValueError("expected a confidence from 0 to 1 after the box, and not a track's id or an angle")
            return _Object(int(class_number), _corners_of(numbers), confidence=confidence)
        if len(numbers) < _MIN_POLYGON_NUMBERS or len(numbers) % 2:
            raise ValueError("expected a class and a box or a polygon (keypoints need kpt_shape in data.yaml)")
        _require_fractions(numbers)
        xs, ys = numbers[::2], numbers[1::2]
        return _Object(int(class_number), [min(xs), min(ys), max(xs), max(ys)], is_polygon=True)


def _require_fractions(numbers: list[float]) -> None:
    if not all(abs(number) < _MAX_FRACTION for number in numbers):
        raise ValueError("expected fractions of the picture's width and height, from 0 to 1")


def _corners_of(box: list[float]) -> list[float]:
    _require_fractions(box)
    x, y, width, height = box
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _keypoints_of(numbers: list[float], count: int, numbers_each: int) -> list[Keypoint]:
    """Without a third number, a point is missing if it is negative or 0, 0."""
    if len(numbers) != count * numbers_each:
        raise ValueError(f"expected a class, a box and {count} keypoints of {numbers_each} numbers, as kpt_shape says")
    _require_fractions(numbers[::numbers_each] + numbers[1::numbers_each])
    if numbers_each == len(NOT_LABELLED):
        if not all(visibility in (0, 1, VISIBLE) for visibility in numbers[2::3]):
            raise ValueError("expected 0, 1 or 2 as each keypoint's visibility")
        return triples(numbers)
    points = zip(numbers[::2], numbers[1::2], strict=True)
    return [NOT_LABELLED if min(x, y) < 0 or x == y == 0 else (x, y, VISIBLE) for x, y in points]
