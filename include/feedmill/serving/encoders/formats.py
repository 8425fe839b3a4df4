"""A request to encode and its answer, in JSON and in MessagePack. docs/serving.md describes both."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import orjson
from starlette.exceptions import HTTPException

from feedmill.compute.arrays import Array
from feedmill.errors import quote
from feedmill.loading.batches import Batch, Ragged
from feedmill.serving.messages import JSON, MAX_SAFE_INTEGER, MAX_VALUES, MSGPACK

MAX_ROWS = 10_000

#: Every unsafe integer has this many digits, and most bodies have no such run to look into.
_LONG_DIGITS = re.compile(rb"[0-9]{16}")


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    rows: list[dict[str, Any]]


_DECODERS: dict[str, Callable[[bytes], _Request]] = {
    JSON: msgspec.json.Decoder(_Request).decode,
    MSGPACK: msgspec.msgpack.Decoder(_Request).decode,
}


def decode_rows(body: bytes, media_type: str) -> list[dict[str, Any]]:
    try:
        rows = _DECODERS[media_type](body).rows
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise HTTPException(400, f'Expected such as {{"rows": [{{"item": "hat"}}]}}: {quote(str(error))}.') from None
    if len(rows) > MAX_ROWS:
        raise HTTPException(413, f"The request has {len(rows):,} rows, and the limit is {MAX_ROWS:,}. Split it.")
    if media_type == JSON and _LONG_DIGITS.search(body):
        for place, row in enumerate(rows):
            if _has_unsafe_integer(row):
                cause = "a number is 2^53 or more, which JavaScript rounds. Send it as a string"
                raise HTTPException(400, f"rows[{place}]: {cause}.")
    return rows


def encode_slots(version: str, batch: Batch, media_type: str) -> bytes:
    value_count = sum((slot.values if isinstance(slot, Ragged) else slot).size for slot in batch.values())
    if value_count > MAX_VALUES:
        raise HTTPException(413, f"The rows give {value_count:,} values, and the limit is {MAX_VALUES:,}. Split them.")
    slots = {name: _describe_slot(slot, media_type) for name, slot in batch.items()}
    answer = {"version": version, "slots": slots}
    if media_type == JSON:
        return orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
    return msgspec.msgpack.encode(answer)


def _describe_slot(slot: Array | Ragged, media_type: str) -> dict[str, Any]:
    values = slot.values if isinstance(slot, Ragged) else slot.ravel()
    are_ids = values.dtype == np.int64
    described: dict[str, Any] = {"type": "uint64" if are_ids else "float32"}
    if media_type == MSGPACK:
        described["values"] = values.tobytes()
    elif are_ids:
        described["values"] = list(map(str, values.view(np.uint64).tolist()))  # JavaScript would round a number.
    else:
        described["values"] = values

    if isinstance(slot, Ragged):
        offsets = slot.offsets.astype("<u4")
        described["offsets"] = offsets.tobytes() if media_type == MSGPACK else offsets
    else:
        described["width"] = slot.shape[1]
    return described


def _has_unsafe_integer(row: dict[str, Any]) -> bool:
    unseen = list(row.values())
    while unseen:
        value = unseen.pop()
        if isinstance(value, dict):
            unseen += value.values()
        elif isinstance(value, list):
            unseen += value
        elif isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER:
            return True
    return False
