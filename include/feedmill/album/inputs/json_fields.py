"""Parses the JSON object that describes one picture."""

import json
from typing import Any

from feedmill.album.inputs.records import BadRecord
from feedmill.core.text_options import TextOptions
from feedmill.sources.files import MAX_DEPTH

TOO_DEEP = f"a value is nested more than {MAX_DEPTH} deep"

_QUOTED_BYTES = 200


def parse_record(data: bytes, text_options: TextOptions) -> dict[str, Any]:
    """Return the fields of a record's JSON, or raise BadRecord."""
    try:
        fields = json.loads(data.decode(text_options.encoding) if text_options.is_transcoded else data)
    except json.JSONDecodeError as error:
        line = error.doc.split("\n")[error.lineno - 1]
        raise BadRecord(f"expected JSON: {error.msg}", line, error.lineno) from None
    except UnicodeError:
        raise BadRecord(f"expected JSON in {text_options.encoding.upper()} (for another, set encoding)") from None
    except RecursionError:
        raise BadRecord(TOO_DEEP) from None
    except ValueError as error:
        raise BadRecord(f"expected JSON: {error}") from None
    if not isinstance(fields, dict):
        raise BadRecord("expected a JSON object", data[:_QUOTED_BYTES].decode(errors="replace"))
    return fields
