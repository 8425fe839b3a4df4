"""The OpenAPI description of a request to encode."""

from typing import Any

from feedmill.serving.encoders.formats import MAX_ROWS
from feedmill.serving.messages import JSON, MAX_BODY_BYTES, MAX_VALUES, MSGPACK
from feedmill.serving.openapi import binary_body, describe_post, object_of

_ROW = {"type": "object", "description": "The columns that the spec reads. An integer of 2^53 or more is a string."}
_REQUEST = object_of(rows={"type": "array", "items": _ROW, "minItems": 1, "maxItems": MAX_ROWS})
_SLOT = {
    "type": "object",
    "properties": {
        "type": {"enum": ["uint64", "float32"]},
        "values": {
            "description": "Those of all rows, end to end. Ids are in decimal.",
            "type": "array",
            "items": {"type": ["string", "number"]},
        },
        "offsets": {
            "description": "Of a sparse slot: where each row's values start, and then their count.",
            "type": "array",
            "items": {"type": "integer"},
        },
        "width": {"description": "Of a dense slot: the values in each row.", "type": "integer"},
    },
    "required": ["type", "values"],
}
_ANSWER = object_of(version={"type": "string"}, slots={"type": "object", "additionalProperties": _SLOT})
_BINARY_ANSWER = "MessagePack of the same object. Values, and offsets as uint32, are little-endian bytes."
_REFUSALS = {
    400: "The body is malformed, or a row is bad.",
    404: "No encoder of that name is served.",
    413: f"The request has more than {MAX_BODY_BYTES:,} bytes, {MAX_ROWS:,} rows, or {MAX_VALUES:,} values to answer.",
    415: "The Content-Type is neither of the two.",
    503: "The encoder is not open yet.",
}


def describe_encode(names: list[str]) -> dict[str, Any]:
    """Return the path of a request to any of these encoders."""
    request = {
        JSON: {"schema": _REQUEST, "example": {"rows": [{"item": "hat"}]}},
        MSGPACK: binary_body("MessagePack of the same object."),
    }
    answer = {JSON: {"schema": _ANSWER}, MSGPACK: binary_body(_BINARY_ANSWER)}
    summary = "Give rows the ids and numbers that training had."
    return {"/v1/encoders/{name}/encode": describe_post("encode", summary, names, request, answer, _REFUSALS)}
