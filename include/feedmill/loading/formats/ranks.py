"""A shuffle's rows of ``base64<TAB>label``."""

import io
import json
from typing import Any

import pyarrow as pa
import pybase64

from feedmill.compute.arrays import Int64Array
from feedmill.loading.batches import Batch, as_int64
from feedmill.loading.files import Block
from feedmill.loading.formats.picture_settings import picture_settings
from feedmill.loading.formats.pictures import PictureBatcher, StoredRow
from feedmill.loading.row_format import BatchRows, RowFormat
from feedmill.loading.settings import LoaderSettings
from feedmill.runtime.training_set.holdout import in_holdout
from feedmill.runtime.training_set.meaning import CLASSES, FIRST_HOLDOUT_CLASS, augmentation_of
from feedmill.store.artifact import Artifact


class RankRows(RowFormat[list[bytes]]):
    """Pictures with one label each. A decoded block is a list of its lines."""

    def __init__(self, artifacts: list[Artifact], settings: LoaderSettings, **pictures: Any) -> None:
        self._batcher = PictureBatcher(picture_settings(pictures, augmentation_of(artifacts)), settings.seed)
        self._max_label = max(artifact.stats["max_label"] for artifact in artifacts)
        self.classes = _class_names(artifacts, CLASSES)
        held_out = _class_names(artifacts, in_holdout(CLASSES))
        self.holdout_classes = None if held_out is None else dict(enumerate(held_out, FIRST_HOLDOUT_CLASS))

    def decode(self, block: Block, data: pa.Buffer, order: Int64Array) -> list[bytes]:
        lines = io.BytesIO(data).readlines()
        return [lines[row] for row in order.tolist()]

    def collate(self, rows: BatchRows) -> Batch:
        return self._batcher.collate(map(_stored_row, rows.each()), rows)

    def cardinalities(self) -> dict[str, int]:
        return {"label": self._max_label + 1 if self.classes is None else len(self.classes)}


def _stored_row(line: bytes) -> StoredRow:
    tab = line.rfind(b"\t")
    picture = pybase64.b64decode(memoryview(line)[:tab], validate=True)
    return StoredRow(picture, {"label": as_int64(int(line[tab + 1 :]))})


def _class_names(artifacts: list[Artifact], file_name: str) -> list[str] | None:
    """Return the names in one of the artifacts' lists. A list only grows, so the longest explains them all."""
    listing = [artifact for artifact in artifacts if artifact.has(file_name)]
    if not listing:
        return None
    longest = max(listing, key=lambda artifact: artifact.record(file_name).size)
    return json.loads(longest.read(file_name))
