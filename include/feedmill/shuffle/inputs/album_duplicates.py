"""Finds the pictures of albums that duplicate an earlier one in the other split."""

import io
import json
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import xxhash
from PIL import Image

from feedmill.compute.arrays import Array, ByteArray
from feedmill.runtime.context import Run
from feedmill.runtime.training_set.duplicate_list import write_duplicates
from feedmill.runtime.training_set.duplicates import NO_ORIGINAL, DuplicateRule, find_duplicates
from feedmill.runtime.training_set.holdout import HOLDOUT, TRAINING
from feedmill.runtime.training_set.signatures import (
    MIN_DECODED_SIDE,
    SIGNATURE,
    THUMBNAIL_SIDE,
    blank_thumbnails,
    signatures_of,
)
from feedmill.shuffle.inputs.album_rows import DUPLICATE_KEYS, AlbumRow

_SIGNED_ROW = np.dtype([("key", "<u8"), ("splits", np.uint8), ("signature", SIGNATURE)])
# The exchange files: each plain row's _SIGNED_ROW, and its record's id as a line of JSON.
_SIGNATURES = "signatures"
_IDS = "signed_ids"
_COPY_BYTES = 4 << 20


class SignedRows(NamedTuple):
    signed: Array
    ids: bytes


def sign_rows(rows: list[AlbumRow]) -> SignedRows:
    """Sign the plain copies among some rows. It is safe on threads."""
    plain_rows = [row for row in rows if row.is_plain]
    pictures = [row.cells["image"] for row in plain_rows]
    thumbnails = blank_thumbnails(len(pictures))
    for position, picture in enumerate(pictures):
        thumbnails[position] = _thumbnail_of(picture)

    signed = np.zeros(len(plain_rows), _SIGNED_ROW)
    signed["key"] = [row.key for row in plain_rows]
    signed["splits"] = [HOLDOUT if row.held_out else TRAINING for row in plain_rows]
    signed["signature"] = signatures_of(list(map(xxhash.xxh3_64_intdigest, pictures)), thumbnails)
    return SignedRows(signed, "".join(json.dumps(row.cells["id"]) + "\n" for row in plain_rows).encode())


def keep_signatures(run: Run, batches: Iterable[SignedRows]) -> None:
    """Leave a shard's signatures for ``select_duplicates``."""
    with run.exchange.create(_SIGNATURES) as signatures, run.exchange.create(_IDS) as ids:
        for batch in batches:
            signatures.write(batch.signed.tobytes())
            ids.write(batch.ids)


def select_duplicates(run: Run, has_pairs: bool) -> int:
    """Compare all shards' signatures, leave the duplicates' keys in the exchange, and return their count."""
    with tempfile.TemporaryFile(dir=run.draft.path) as joined:
        for file in run.exchange.files(_SIGNATURES):
            for start in range(0, file.size, _COPY_BYTES):
                joined.write(file.read(start, start + _COPY_BYTES))
        joined.flush()
        signed = np.memmap(joined, _SIGNED_ROW, "r") if joined.tell() else np.zeros(0, _SIGNED_ROW)
    rule = DuplicateRule.of(drop_duplicates=None, has_holdout=True, has_pairs=has_pairs)
    originals = find_duplicates(signed["signature"], signed["splits"], rule, run.workers, run.memory)
    duplicates = np.flatnonzero(originals != NO_ORIGINAL)
    with run.exchange.create(DUPLICATE_KEYS) as keys:
        keys.write(signed["key"][duplicates].tobytes())

    named = {*duplicates.tolist(), *originals[duplicates].tolist()}
    id_of = {number: json.loads(line) for number, line in enumerate(_id_lines(run)) if number in named}
    pairs = zip(duplicates.tolist(), originals[duplicates].tolist(), strict=True)
    write_duplicates(run.draft, ((id_of[duplicate], id_of[original]) for duplicate, original in pairs))
    return len(duplicates)


def _thumbnail_of(picture: bytes) -> ByteArray:
    image = Image.open(io.BytesIO(picture))
    # A JPEG that is decoded smaller may end in a part of a pixel, which the draft's box leaves out.
    _, box = image.draft(None, (MIN_DECODED_SIDE, MIN_DECODED_SIDE)) or (None, None)
    return np.asarray(image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR, box))


def _id_lines(run: Run) -> Iterator[bytes]:
    for file in run.exchange.files(_IDS):
        with file.open() as lines:
            yield from lines
