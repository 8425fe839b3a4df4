"""The OpenAPI description of a lookup."""

from typing import Any

from feedmill.params.settings import MAX_SLOT
from feedmill.serving.messages import BINARY, JSON, MAX_BODY_BYTES, MAX_SAFE_INTEGER, MAX_VALUES
from feedmill.serving.openapi import binary_body, describe_post, object_of
from feedmill.serving.tables.formats import MAX_KEYS

_SLOT = {"type": "integer", "minimum": 0, "maximum": MAX_SLOT}
_NUMBER_AS_KEY = {"type": "integer", "minimum": -MAX_SAFE_INTEGER, "maximum": MAX_SAFE_INTEGER}
_JSON_REQUEST = {
    "type": "object",
    "properties": {
        "keys": {
            "description": "Text, or 64-bit integers in decimal. Only a small integer may be a number.",
            "type": "array",
            "items": {"anyOf": [{"type": "string"}, _NUMBER_AS_KEY]},
            "maxItems": MAX_KEYS,
        },
        "slots": {
            "description": "One slot for all keys, or one for each.",
            "anyOf": [_SLOT, {"type": "array", "items": _SLOT}],
            "default": 0,
        },
    },
    "required": ["keys"],
    "additionalProperties": False,
}
_JSON_ANSWER = object_of(
    version={"type": "string"},
    values={"type": "array", "items": {"type": "array", "items": {"type": "number", "format": "float"}}},
    found={"type": "array", "items": {"type": "boolean"}},
)
_BINARY_REQUEST = (
    "Little-endian: a uint32 count and a uint32 form. Form 0 goes on with count uint64 feasigns, form 1 with those "
    "and count uint32 slots, and form 2 with count uint32 lengths and the bytes of the text keys."
)
_BINARY_ANSWER = "Little-endian: a uint32 count, a uint32 dim, count x dim float32s, and count bytes of 1 for found."
_REFUSALS = {
    400: "The body is malformed, or its keys are not of the table's kind.",
    404: "No table of that name is served.",
    413: f"The request has more than {MAX_BODY_BYTES:,} bytes, {MAX_KEYS:,} keys, or {MAX_VALUES:,} values to answer.",
    415: "The Content-Type is neither of the two.",
    503: "The table is not open yet.",
}


def describe_lookup(names: list[str]) -> dict[str, Any]:
    """Return the path of a lookup in any of these tables."""
    request = {JSON: {"schema": _JSON_REQUEST, "example": {"keys": ["42"]}}, BINARY: binary_body(_BINARY_REQUEST)}
    answer = {JSON: {"schema": _JSON_ANSWER}, BINARY: binary_body(_BINARY_ANSWER)}
    summary = "Look keys up in one version of a table. A miss gets a row of zeros."
    return {"/v1/tables/{name}/lookup": describe_post("lookup", summary, names, request, answer, _REFUSALS)}
