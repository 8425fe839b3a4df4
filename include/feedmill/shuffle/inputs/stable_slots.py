"""Finds the part of a MultiSlot line that stays the same when its row is encoded again, for the holdout to hash.

A value that a vocabulary does not know yet gets another id once it has joined. A hash of the whole line would then
move the row to the other split.
"""

import math
from typing import Any

import numpy as np

from feedmill.compute.arrays import BoolArray, Borrowed, ByteArray, Padded, Scratch
from feedmill.compute.intrinsics import copy_bytes
from feedmill.compute.kernels import i64, inline, kernel
from feedmill.errors import SettingsError
from feedmill.sources.origins import Origin
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.characters import SPACE
from feedmill.sources.values.digits import parse_unsigned
from feedmill.sources.values.words import find_either
from feedmill.store.artifact import Artifact

#: With fewer distinct keys than this, and than half the rows, a holdout would be a few kinds of row and no sample.
_ENOUGH_KEYS = 1000

_STABLE_TEXT = Scratch()


def find_stable_slots(origins: list[Origin]) -> BoolArray | None:
    """Return which slots of a line never change, with any instance id first, or None if that is all of them.

    Raises SettingsError if those slots cannot tell the rows apart.
    """
    artifacts = [origin.artifact for origin in origins if origin.artifact]
    described = artifacts[0].details.get("slots", {}) if artifacts else {}
    is_frozen = any(artifact.manifest.settings.get("freeze") for artifact in artifacts)
    is_stable = [not _may_have_unknown_values(slot, is_frozen) for slot in described.get("spec", [])]
    if all(is_stable):
        return None
    if described["instance_ids"]:
        return np.array([True, *is_stable])
    for artifact in artifacts:
        _require_enough_keys(artifact, is_stable)
    return np.array(is_stable)


def _may_have_unknown_values(slot: dict[str, Any], is_frozen: bool) -> bool:
    columns = [column for column in slot.get("columns", []) if isinstance(column, dict)]
    vocabularies = [each["vocabulary"] for each in (slot, *columns) if "vocabulary" in each]
    return any(is_frozen or vocabulary["min_count"] > 1 or "max_size" in vocabulary for vocabulary in vocabularies)


def _require_enough_keys(artifact: Artifact, is_stable: list[bool]) -> None:
    statistics = artifact.details.get("slot_statistics")
    if statistics is None:
        return  # A shuffle does not hand them on.
    most_keys = math.prod(slot["distinct"] for slot, stable in zip(statistics, is_stable, strict=True) if stable)
    if most_keys < min(_ENOUGH_KEYS, artifact.stats["rows_out"] / 2):
        raise SettingsError(
            f"The rows of {artifact} differ mostly in ids that change as a vocabulary grows, so a holdout of its lines "
            "would not last. Give holdout to encode_slots in place of the shuffle."
        )


def stable_text(lines: Cells, is_stable: BoolArray) -> Borrowed[Cells]:
    """Return each line with only its stable slots."""
    text = _STABLE_TEXT.borrow(len(lines.text), np.uint8)
    stable = Cells(text, lines.starts, np.empty_like(lines.ends))
    _copy_stable_slots(lines, is_stable, stable)
    return stable


@kernel
def _copy_stable_slots(lines: Cells, is_stable: BoolArray, stable: Cells) -> None:
    """Copy each line's stable slots to where the line starts, and set where they end."""
    text, starts, ends = lines
    for row in range(len(starts)):
        start = i64(starts[row])
        line_end = i64(ends[row])
        written = start
        for slot in range(len(is_stable)):
            end = _slot_end(text, start, line_end)
            if is_stable[slot]:
                copy_bytes(stable.text, written, text, start, end - start)
                written += end - start
            start = end
        stable.ends[row] = written


@inline
def _slot_end(text: Padded[ByteArray], start: int, line_end: int) -> int:
    """Return where the next slot starts, given where this one's count does."""
    position = find_either(text, start, line_end, SPACE, SPACE)
    count, _ = parse_unsigned(text, start, position)
    remaining = i64(count)
    while remaining > 0 and position < line_end:
        position = find_either(text, position + 1, line_end, SPACE, SPACE)
        remaining -= 1
    return min(position + 1, line_end)
