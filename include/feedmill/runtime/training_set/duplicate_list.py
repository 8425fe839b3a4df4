"""The side file that names each duplicate that was left out."""

import json
from collections.abc import Iterable

from feedmill.store.draft import Draft

DUPLICATES = "_duplicates.jsonl"


def write_duplicates(draft: Draft, pairs: Iterable[tuple[int | str, int | str]]) -> None:
    """Write the id of each record that was left out, and that of the earlier record that it duplicates."""
    with draft.create(DUPLICATES) as file:
        for record_id, original_id in pairs:
            file.write(json.dumps({"id": record_id, "duplicate_of": original_id}).encode() + b"\n")
