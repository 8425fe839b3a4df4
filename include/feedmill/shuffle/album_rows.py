"""An album artifact's encoded pictures as rows of base64 and class numbers."""

import base64
import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedmill.errors import DataError
from feedmill.runtime.arrays import Array, distinct, offsets_of
from feedmill.runtime.job import Run
from feedmill.runtime.rejects import BadRow
from feedmill.shuffle.order import RowBatch
from feedmill.sources.files import InputFile
from feedmill.sources.inputs import Origin
from feedmill.sources.tables import read_batches
from feedmill.store.numbering import Numbering

_BATCH_ROWS = 256


def _labels(cell: Any) -> list[str]:
    """Labels that look the same are one class. macOS, for one, spells the accents of a folder's name apart."""
    labels = [str(label).strip() for label in (cell if isinstance(cell, list) else [cell]) if label is not None]
    return [unicodedata.normalize("NFC", label) for label in labels if label]


def _check_labels(run: Run, origin: Origin) -> Iterator[str]:
    """Yield the label of each record that has exactly one, and reject the others."""
    assert origin.artifact
    if origin.artifact.details["image_format"] == "raw":
        raise DataError(f'{origin.artifact} holds raw pixels. Make it with image_format="jpeg" or "png".')
    for file in origin.files:
        for _, batch in read_batches(file, ["id", "label"], 1 << 16):
            bad_rows = []
            for record in batch.to_pylist():
                if len(labels := _labels(record["label"])) == 1:
                    yield labels[0]
                else:
                    cause = f"expected one label, but found {len(labels)}"
                    bad_rows.append(BadRow(f"{origin.artifact} record {record['id']}", None, ", ".join(labels), cause))
            run.rejects.add(len(batch), bad_rows)


def album_rows(run: Run, origins: list[Origin], classes: Numbering) -> Iterator[tuple[RowBatch, Array]]:
    """Yield batches of rows, and the classes among them. New labels are numbered first."""
    labels = {label for origin in origins for label in _check_labels(run, origin)}
    run.rejects.check()
    classes.extend(labels, run.workers)

    def encode(batch: Any) -> tuple[RowBatch, Array]:
        pieces, numbers = [], []
        for record in batch.to_pylist():
            if len(labels := _labels(record["label"])) == 1:
                numbers.append(classes.numbers[labels[0]])
                pieces += [base64.b64encode(record["image"]), b"%d" % numbers[-1]]
        offsets = offsets_of(np.array([len(piece) for piece in pieces], np.int64)).astype(np.uint32)
        text = np.frombuffer(bytearray().join(pieces), np.uint8)
        starts, middles, ends = offsets[:-1:2].copy(), offsets[1::2].copy(), offsets[2::2].copy()
        return RowBatch(text, starts, middles, middles, ends), distinct(np.array(numbers, np.uint64))

    files: list[InputFile] = [file for origin in origins for file in origin.files]
    batches = (batch for file in files for _, batch in read_batches(file, ["image", "label"], _BATCH_ROWS))
    return run.workers.stage("Encoding pictures", encode, batches, "batches")
