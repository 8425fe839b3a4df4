"""Reads COCO's JSON, with boxes and keypoints. See https://cocodataset.org/#format-data."""

import codecs
import mmap
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Raw, Struct

from feedmill.album.inputs.album_files import AlbumFiles
from feedmill.album.inputs.columns import BOXES, ColumnTypes
from feedmill.album.inputs.entries import Dataset, Description, Entry
from feedmill.album.inputs.formats.keypoints import NOT_LABELLED, Keypoint, landmark_fields, triples, twins_by_name
from feedmill.album.inputs.formats.rotated_boxes import upright_box
from feedmill.album.inputs.named_files import NamedFiles
from feedmill.album.inputs.paths import folder_and_parent, joined, without_suffix
from feedmill.album.inputs.records import BadRecord, BoxLayout, RecordId, fits_int64
from feedmill.album.inputs.splits import SPELLINGS, SplitChoice, split_of_file
from feedmill.album.inputs.stale_geometry import left_out_as
from feedmill.core.memory import MemoryBudget
from feedmill.core.ordering import natural_sorted
from feedmill.errors import DataError, question
from feedmill.sources.fetch_cache import ScratchFile
from feedmill.sources.files import InputFile
from feedmill.sources.reading_log import Form

#: Matches the start of a COCO file, whose keys come in any order.
SIGNATURE = re.compile(
    rb'\A[^\[{]*\{.*?"(?:(?:images|annotations|categories)"\s*:\s*\[\s*\{|licenses"\s*:\s*\[)', re.DOTALL
)

_PER_BOX_COLUMNS = ("label", "category_id", "iscrowd")
_PICTURE_FOLDERS = ("images", "data", "JPEGImages")
_PICTURES_TRIED = 16
_CHUNK_BYTES = 1 << 20
_QUOTED_BYTES = 200
# What is held while a file is read. The annotations stay in the file, and each takes only a pointer into it.
_BYTES_PER_ANNOTATION = 80
_BYTES_PER_IMAGE = 500
_OUTLINES = left_out_as("segmentation")
_AREAS = left_out_as("area")
_ABSENT = Raw()
# The longest JSON of an outline that is none: null, [] or [[]].
_EMPTY_OUTLINE_BYTES = 4

_Id = int | str


class _Image(Struct, gc=False):
    id: _Id
    file_name: str = ""
    #: LVIS has only this.
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None

    @property
    def path(self) -> str:
        return self.file_name or "/".join((self.coco_url or "").split("/")[-2:])


class _Category(Struct):
    id: _Id
    name: str | int
    keypoints: list[str | int] | None = None


class _Document(Struct):
    images: list[_Image]
    annotations: list[Raw] = []
    categories: list[_Category] = []


class _Owner(Struct, gc=False):
    image_id: _Id


class _Annotation(Struct, gc=False):
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool | None = None
    keypoints: list[float] | None = None
    segmentation: Raw = _ABSENT
    area: Raw = _ABSENT
    attributes: Any = None

    @property
    def box(self) -> Sequence[float]:
        degrees = self.attributes.get("rotation") if isinstance(self.attributes, dict) else None
        return upright_box(self.bbox, degrees) if isinstance(degrees, int | float) else self.bbox


_decode_owner = msgspec.json.Decoder(_Owner, strict=False).decode
_decode_annotation = msgspec.json.Decoder(_Annotation, strict=False).decode


class Coco(Dataset):
    """The pictures of one COCO file for each split, in the order of their ids."""

    has_clean_fields = True
    lists_pictures = True

    def __init__(self, files: AlbumFiles, splits: SplitChoice, names: list[str], memory: MemoryBudget) -> None:
        self._files = files
        self._memory = memory
        self._splits = splits.among({name: split_of_file(name) for name in natural_sorted(names)})
        if not files.are_named:
            self._require_one_for_each_split()

    def entries(self) -> Iterator[Entry]:
        for name, split in self._splits.items():
            yield from _CocoFile(self._files, self._files.named(name), split, self._memory).entries()

    def form(self) -> Form:
        roles = ("images.id", "id"), ("images.file_name", "picture"), ("categories.name", "label"), ("bbox", BOXES)
        return Form("COCO", columns=roles)

    def column_types(self) -> ColumnTypes:
        return {"file_name": pa.string(), "category_id": pa.list_(pa.int64()), "iscrowd": pa.list_(pa.int32())}

    def _require_one_for_each_split(self) -> None:
        """Ask which file is meant, where ``instances_val2017.json`` lies beside ``person_keypoints_val2017.json``."""
        first_names: dict[str, str] = {}
        for name, split in self._splits.items():
            first = first_names.setdefault(split, name)
            if first != name:
                doubt = f"both {first} and {name} are COCO files of one split"
                raise question(self._files.location.url, None, None, doubt, "Give one of them as the source.")


class _CocoFile:
    """One file. Its annotations are grouped by their picture, and decoded only when that is loaded."""

    def __init__(self, files: AlbumFiles, file: InputFile, split: str, memory: MemoryBudget) -> None:
        self._files = files
        self._file = file
        self._split = split
        self._named_files = NamedFiles(files)
        document = _read_document(files.as_text(file))
        needed_bytes = len(document.annotations) * _BYTES_PER_ANNOTATION + len(document.images) * _BYTES_PER_IMAGE
        memory.require(needed_bytes, f"Reading {file.url}")

        self._images = document.images
        self._annotations = self._by_image(document.annotations)
        self._class_names = self._names_by_id(document.categories)
        skeletons = {tuple(map(str, category.keypoints)) for category in document.categories if category.keypoints}
        self._keypoint_count = max(map(len, skeletons), default=0)
        twins = twins_by_name(next(iter(skeletons))) if len(skeletons) == 1 else ()
        self._layout = BoxLayout("xywh", _PER_BOX_COLUMNS, twins)
        self._folders = self._find_picture_folders()

    def entries(self) -> Iterator[Entry]:
        has_numbers = all(fits_int64(image.id) for image in self._images)
        ids: list[RecordId] = [image.id if has_numbers else str(image.id) for image in self._images]
        for position in sorted(range(len(ids)), key=ids.__getitem__):
            image = self._images[position]
            annotations = self._annotations.pop(str(image.id), [])
            yield Entry(ids[position], self._file, partial(self._describe, image, annotations), split=self._split)
        orphans = sum(map(len, self._annotations.values()))
        self._files.reading.skip("annotations of pictures that their file does not list", orphans, self._file.url)

    def _by_image(self, annotations: list[Raw]) -> dict[str, list[Raw]]:
        """Group annotations by their picture's id as text, since some tools quote it in one place only."""
        by_image = defaultdict(list)
        for number, annotation in enumerate(annotations, 1):
            try:
                by_image[str(_decode_owner(annotation).image_id)].append(annotation)
            except (msgspec.ValidationError, UnicodeError) as error:
                raise DataError(f"{self._file.url}: annotation {number} names no picture: {error}.") from None
        return by_image

    def _names_by_id(self, categories: list[_Category]) -> dict[str, str]:
        names: dict[str, str] = {}
        for category in categories:
            name = names.setdefault(str(category.id), str(category.name))
            if name != str(category.name):
                raise DataError(f"{self._file.url}: category {category.id} is both {name!r} and {category.name!r}.")
        return names

    def _find_picture_folders(self) -> list[str]:
        """Return the first of the usual folders that has some of the pictures. That of the split comes first."""
        words = without_suffix(self._file.name).split("_")
        of_split = ["_".join(words[start:]) for start in range(len(words))]
        of_split += SPELLINGS.get(self._split, ())
        subfolders = [*of_split, *(f"images/{name}" for name in of_split), *(f"{name}/images" for name in of_split)]
        subfolders += [f"{name}_images" for name in of_split]
        near = folder_and_parent(self._file)
        folders = [joined(self._file.fs, base, subfolder) for base in near for subfolder in subfolders]
        for base in near:
            folders += [base, *(joined(self._file.fs, base, subfolder) for subfolder in _PICTURE_FOLDERS)]
        # Roboflow keeps each split's file among its pictures.
        folders.insert(0, near[0])

        tried = self._images[:: len(self._images) // _PICTURES_TRIED + 1]
        for folder in dict.fromkeys(folders):
            if any(self._find_picture(image, [folder]) for image in tried):
                return [folder]
        return near

    def _find_picture(self, image: _Image, folders: list[str]) -> InputFile | None:
        """A path may be that of the machine on which the pictures were labelled. Then only its last part counts."""
        path = image.path.replace("\\", "/")
        file = self._named_files.find(path, folders)
        if file is None and re.match(r"/|\.\./|[A-Za-z]:/", path):
            return self._named_files.find(posixpath.basename(path), folders)
        return file

    def _describe(self, image: _Image, raw_annotations: list[Raw], _: InputFile) -> Description:
        annotations = _decode_annotations(image, raw_annotations)
        category_ids = [annotation.category_id for annotation in annotations]
        fields: dict[str, Any] = {
            "label": self._labels_of(image, category_ids),
            BOXES: [number for annotation in annotations for number in annotation.box],
            "category_id": category_ids,
            "iscrowd": [int(annotation.iscrowd or 0) for annotation in annotations],
            "file_name": image.path,
        }
        left_out = {
            _OUTLINES: sum(len(annotation.segmentation) > _EMPTY_OUTLINE_BYTES for annotation in annotations),
            _AREAS: sum(annotation.area is not _ABSENT for annotation in annotations),
        }
        if self._keypoint_count:
            fields |= landmark_fields([point for each in annotations for point in self._keypoints(image, each)])
        elif undeclared := sum(bool(annotation.keypoints) for annotation in annotations):
            left_out["keypoints that no category has names for"] = undeclared

        picture = self._find_picture(image, self._folders) or image.path
        size = (round(image.width), round(image.height)) if image.width and image.height else None
        return Description(fields, picture, self._folders, self._layout, size, left_out)

    def _labels_of(self, image: _Image, category_ids: list[int]) -> list[str]:
        try:
            return [self._class_names[str(category_id)] for category_id in category_ids]
        except KeyError as error:
            raise BadRecord(f"image {image.id} has category {error.args[0]}, which is not in categories") from None

    def _keypoints(self, image: _Image, annotation: _Annotation) -> list[Keypoint]:
        """Return as many keypoints as the largest skeleton has."""
        numbers = annotation.keypoints or []
        if len(numbers) % 3 or len(numbers) > 3 * self._keypoint_count:
            cause = f"expected x, y and visibility for {self._keypoint_count} keypoints in image {image.id}"
            raise BadRecord(f"{cause}, but found {len(numbers)} numbers")
        if any(visibility % 1 for visibility in numbers[2::3]):
            raise BadRecord(f"expected 0, 1 or 2 as each keypoint's visibility in image {image.id}, but found a score")
        keypoints = triples(numbers)
        return keypoints + [NOT_LABELLED] * (self._keypoint_count - len(keypoints))


def _decode_annotations(image: _Image, raw_annotations: list[Raw]) -> list[_Annotation]:
    annotations = []
    for raw in raw_annotations:
        try:
            annotations.append(_decode_annotation(raw))
        except (msgspec.ValidationError, UnicodeError) as error:
            cause = f"expected a bbox of 4 numbers and a category_id in each annotation of image {image.id} ({error})"
            raise BadRecord(cause, bytes(raw)[:_QUOTED_BYTES].decode(errors="replace")) from None
    return annotations


def _map_content(file: InputFile) -> memoryview:
    """Map a file's content in UTF-8. Unless a disk has it in that form, it is first copied to a scratch file."""
    if file.is_local and file.size and not file.codec and not file.text_options.is_transcoded:
        with open(file.path, "rb") as stored:
            return memoryview(mmap.mmap(stored.fileno(), 0, access=mmap.ACCESS_READ))
    with file.open() as content:
        scratch = ScratchFile([content.read(_CHUNK_BYTES) or b" "])  # An empty file cannot be mapped.
        for chunk in iter(partial(content.read, _CHUNK_BYTES), b""):
            file.cache.raise_if_cancelled()
            scratch.append(chunk)
    return memoryview(mmap.mmap(scratch.fileno(), 0, access=mmap.ACCESS_READ))


def _read_document(file: InputFile) -> _Document:
    """Parse a mapped file, so that its outlines, which are most of it, take no memory."""
    content = _map_content(file)
    start = bytes(content[:_QUOTED_BYTES])
    if start.startswith(codecs.BOM_UTF8):
        content = content[len(codecs.BOM_UTF8) :]
    try:
        return msgspec.json.decode(content, type=_Document, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        if b"\0" not in start:
            raise DataError(f"{file.url} is not a COCO file: {error}.") from None
    except UnicodeError:
        pass
    raise DataError(f"{file.url} is not in {file.text_options.encoding.upper()}. Set encoding to the one it has.")
