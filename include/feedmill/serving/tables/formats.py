"""A lookup's request and answer, in JSON and in binary. docs/serving.md describes both."""

import struct
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import orjson
from starlette.exceptions import HTTPException

from feedmill.compute.arrays import UInt64Array, offsets_of
from feedmill.errors import quote
from feedmill.params.param_dict import Lookup
from feedmill.params.settings import KeyKind
from feedmill.serving.messages import MAX_SAFE_INTEGER, MAX_VALUES
from feedmill.sources.values.cells import cells_from_bytes
from feedmill.sources.values.integers import read_integers

MAX_KEYS = 100_000

# Two uint32s: in a request the count of keys and their form, and in an answer that count and ``dim``.
_HEADER = struct.Struct("<II")
_FEASIGNS = 0
_FEASIGNS_AND_SLOTS = 1
_TEXTS = 2
_FEASIGN = np.dtype("<u8")
_UINT32 = np.dtype("<u4")


class Query(NamedTuple):
    """The arguments of ``ParamDict.lookup``, which checks the slots and the kind of key."""

    keys: Any
    slots: Any


class _JsonRequest(msgspec.Struct, forbid_unknown_fields=True):
    keys: list[str | int]
    slots: int | list[int] = 0


_JSON_DECODER = msgspec.json.Decoder(_JsonRequest)


def decode_json(body: bytes, key_kind: KeyKind, dim: int) -> Query:
    try:
        request = _JSON_DECODER.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HTTPException(400, f'Expected JSON such as {{"keys": ["42"]}}: {quote(str(error))}.') from None
    _refuse_if_too_many(len(request.keys), dim)
    keys = request.keys if key_kind == "text" else _parse_feasigns(request.keys)
    return Query(keys, request.slots)


def encode_json(lookup: Lookup) -> bytes:
    """orjson writes each value with the fewest digits that give the same float32."""
    return orjson.dumps(lookup._asdict(), option=orjson.OPT_SERIALIZE_NUMPY)


def load_kernels() -> None:
    """Make the first call of the kernel that reads keys, which no request should wait for."""
    _parse_feasigns(["0"])


def decode_binary(body: bytes, dim: int) -> Query:
    if len(body) < _HEADER.size:
        raise HTTPException(400, f"Expected a header of {_HEADER.size} bytes, but the body has {len(body)}.")
    count, form = _HEADER.unpack_from(body)
    if form not in (_FEASIGNS, _FEASIGNS_AND_SLOTS, _TEXTS):
        raise HTTPException(400, f"Expected the form 0, 1 or 2 in the header, but found {form}.")
    _refuse_if_too_many(count, dim)
    if form == _TEXTS:
        return Query(_split_texts(body, count), 0)

    end_of_feasigns = _HEADER.size + count * _FEASIGN.itemsize
    slot_count = count if form == _FEASIGNS_AND_SLOTS else 0
    _refuse_other_size(body, end_of_feasigns + slot_count * _UINT32.itemsize)
    feasigns = np.frombuffer(body, _FEASIGN, count, _HEADER.size)
    return Query(feasigns, np.frombuffer(body, _UINT32, count, end_of_feasigns) if slot_count else 0)


def encode_binary(lookup: Lookup) -> bytes:
    return b"".join([_HEADER.pack(*lookup.values.shape), lookup.values.data, lookup.found.data])


def _parse_feasigns(keys: list[str | int]) -> UInt64Array:
    """Read each key as the jobs read one in a file."""
    for key in keys:
        if isinstance(key, int) and abs(key) > MAX_SAFE_INTEGER:
            raise HTTPException(400, "A key is a number of 2^53 or more, which JavaScript rounds. Send it as a string.")
    texts = [str(key).encode() for key in keys]
    feasigns, is_integer, _ = read_integers(cells_from_bytes(texts), np.arange(len(texts), dtype=np.uint32))
    if not is_integer.all():
        wrong_key = texts[is_integer.argmin()]
        raise HTTPException(400, f"This table's keys are 64-bit integers, but one is {quote(wrong_key)}.")
    return feasigns


def _split_texts(body: bytes, count: int) -> list[bytes]:
    start_of_texts = _HEADER.size + count * _UINT32.itemsize
    if len(body) < start_of_texts:
        raise HTTPException(400, f"The body ends before the lengths of its {count:,} keys do.")
    lengths = np.frombuffer(body, _UINT32, count, _HEADER.size).astype(np.int64)
    bounds = (start_of_texts + offsets_of(lengths)).tolist()
    _refuse_other_size(body, bounds[-1])
    return [body[start:end] for start, end in pairwise(bounds)]


def _refuse_other_size(body: bytes, expected: int) -> None:
    if len(body) != expected:
        raise HTTPException(400, f"Expected a body of {expected:,} bytes for these keys, but it has {len(body):,}.")


def _refuse_if_too_many(count: int, dim: int) -> None:
    limit = min(MAX_KEYS, MAX_VALUES // dim)
    if count > limit:
        raise HTTPException(413, f"The request has {count:,} keys, and this table's limit is {limit:,}. Split it.")
