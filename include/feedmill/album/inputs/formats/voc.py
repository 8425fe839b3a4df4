"""Reads Pascal VOC's XML files, as the challenge, labelImg, CVAT and Roboflow write them."""

import posixpath
import re
from collections.abc import Iterator
from functools import partial
from xml.etree import ElementTree

import pyarrow as pa

from feedmill.album.inputs.album_files import AlbumFiles
from feedmill.album.inputs.columns import BOXES, ColumnTypes
from feedmill.album.inputs.entries import Dataset, Description, Entry
from feedmill.album.inputs.formats.rotated_boxes import upright_box
from feedmill.album.inputs.formats.sidecar_layout import id_of, shared_name
from feedmill.album.inputs.paths import folder_and_parent, joined, without_suffix
from feedmill.album.inputs.records import BadRecord, BoxLayout, read_whole
from feedmill.album.inputs.splits import SplitChoice, split_named, split_of_folders
from feedmill.album.inputs.stale_geometry import left_out_as
from feedmill.core.ordering import zero_padded_sorted
from feedmill.sources.clutter import is_picture_name
from feedmill.sources.files import InputFile
from feedmill.sources.reading_log import Form

#: Matches the start of a VOC file.
SIGNATURE = re.compile(rb"<annotation[\s>].*<(?:size|object)>", re.DOTALL)

_FLAGS = ("difficult", "truncated")
_FLAG_VALUES = {"": 0, "0": 0, "false": 0, "unspecified": 0, "1": 1, "true": 1}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_OTHER_GEOMETRY = ("part", "polygon", "point", "robndbox")
_LAYOUT = BoxLayout("xyxy", ("label", *_FLAGS))
_SPLIT_LIST = re.compile(
    r"(.*?)ImageSets/(Main|Segmentation)/(train|val|valid|validation|test|trainval)\.txt", re.IGNORECASE
)


class Voc(Dataset):
    """A record for each XML file, in the order of their names."""

    has_clean_fields = True

    def __init__(self, files: AlbumFiles, splits: SplitChoice, names: list[str]) -> None:
        self._files = files
        self._pictures: dict[str, list[str]] = {}
        for name in filter(is_picture_name, files.names):
            self._pictures.setdefault(shared_name(name), []).append(name)
        described = set(map(shared_name, names))
        unused = [name for shared, pictures in self._pictures.items() if shared not in described for name in pictures]
        files.skip("pictures with no XML file of their name, such as masks", unused)

        listed = self._listed_splits(splits.wanted)
        lost = listed.keys() - described
        files.reading.skip("names in ImageSets that have no XML file", len(lost), min(lost, default=None))
        self._splits = splits.among(
            {name: listed.get(shared_name(name)) or split_of_folders(name) for name in zero_padded_sorted(names)}
        )

    def entries(self) -> Iterator[Entry]:
        for name, split in self._splits.items():
            yield Entry(id_of(name), self._files.path_of(name), partial(self._describe, name), split=split)

    def form(self) -> Form:
        return Form("Pascal VOC", columns=(("file name", "id"), ("name", "label"), ("bndbox", BOXES)))

    def column_types(self) -> ColumnTypes:
        return dict.fromkeys(_FLAGS, pa.list_(pa.int32()))

    def _listed_splits(self, wanted: list[str]) -> dict[str, str]:
        """Return each picture's split by ``ImageSets``. Of several that list it, one that is wanted wins."""
        matches = list(filter(None, map(_SPLIT_LIST.fullmatch, self._files.names)))
        main_lists = [match for match in matches if match[2].lower() == "main"]
        lists = [(split_named(match[3]), match) for match in main_lists or matches]
        lists.sort(key=lambda found: (found[0] in wanted, found[0] != "trainval"))
        splits = {}
        for split, match in lists:
            text = self._files.as_text(self._files.named(match[0])).read().decode("utf-8-sig", "surrogateescape")
            for line in filter(None, map(str.strip, text.splitlines())):
                stem = without_suffix(line) if is_picture_name(line) else line
                splits[shared_name(f"{match[1]}{stem}.xml")] = split
        return splits

    def _describe(self, name: str, file: InputFile) -> Description:
        root = self._parse(file)
        objects = root.findall("object")
        fields = {
            "label": [_required_text(each, "name") for each in objects],
            BOXES: [number for each in objects for number in _box_of(each)],
            **{flag: [_flag_of(each, flag) for each in objects] for flag in _FLAGS},
        }
        left_out = {left_out_as(tag): len(root.findall(f"object/{tag}")) for tag in _OTHER_GEOMETRY}
        folders = folder_and_parent(file)
        folders += [joined(file.fs, folders[1], subfolder) for subfolder in ("JPEGImages", "images")]
        return Description(fields, self._picture_of(name, root), folders, _LAYOUT, _size_of(root), left_out)

    def _parse(self, file: InputFile) -> ElementTree.Element:
        data = read_whole(file)
        options = self._files.settings.text_options()
        try:
            root = ElementTree.fromstring(data.decode(options.encoding) if options.is_transcoded else data.lstrip())
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise BadRecord(
                f"expected XML in {options.encoding.upper()} (for another, set encoding): {error}"
            ) from None
        if root.tag != "annotation":
            raise BadRecord(f"expected <annotation>, but found <{root.tag}>")
        return root

    def _picture_of(self, name: str, root: ElementTree.Element) -> InputFile | str:
        """Return the picture of the file's own name. ``filename`` comes second, as renaming files leaves it stale."""
        stated = posixpath.basename((root.findtext("filename") or "").strip().replace("\\", "/"))
        namesakes = self._pictures.get(shared_name(name), [])
        if len(namesakes) > 1:
            namesakes = [picture for picture in namesakes if posixpath.basename(picture) == stated]
        if len(namesakes) == 1:
            return self._files.named(namesakes[0])
        return stated or f"{without_suffix(posixpath.basename(name))}.jpg"


def _required_text(element: ElementTree.Element, path: str) -> str:
    text = (element.findtext(path) or "").strip()
    if not text:
        raise BadRecord(f"expected {path} in each object")
    return text


def _box_of(element: ElementTree.Element) -> list[float]:
    """VOC counts pixels from 1, and a box includes its last one. So 1 to 500 is all of a width of 500."""
    texts = [_required_text(element, f"bndbox/{corner}") for corner in _CORNERS]
    try:
        xmin, ymin, xmax, ymax = map(float, texts)
    except ValueError:
        raise BadRecord("expected numbers in bndbox", " ".join(texts)) from None
    degrees = _rotation_of(element)
    if degrees:
        x, y, width, height = upright_box((xmin - 1, ymin - 1, xmax - xmin + 1, ymax - ymin + 1), degrees)
        return [x, y, x + width, y + height]
    return [max(xmin - 1, 0.0), max(ymin - 1, 0.0), xmax, ymax]


def _rotation_of(element: ElementTree.Element) -> float:
    """Return CVAT's angle. An attribute of that name with a word in it is the user's own."""
    try:
        return float(element.findtext("attributes/attribute[name='rotation']/value") or 0)
    except ValueError:
        return 0


def _flag_of(element: ElementTree.Element, flag: str) -> int:
    text = (element.findtext(flag) or "").strip()
    if text.lower() not in _FLAG_VALUES:
        raise BadRecord(f"expected 0 or 1 in {flag}", text)
    return _FLAG_VALUES[text.lower()]


def _size_of(root: ElementTree.Element) -> tuple[int, int] | None:
    """Return the stated size. Tools that could not open the picture state none, or 0."""
    try:
        width, height = (round(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
    except (ValueError, OverflowError):
        return None
    return (width, height) if width and height else None
