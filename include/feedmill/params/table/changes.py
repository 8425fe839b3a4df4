"""Counts what new records change in a table."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from feedmill.compute.arrays import Int64Array
from feedmill.compute.intrinsics import load_word, swap_bytes
from feedmill.compute.kernels import i64, kernel, u64
from feedmill.params.records import FEASIGN_KEY_BYTES, HEADER_BYTES, Records
from feedmill.params.settings import MAX_SLOT, KeyKind

# Slots are usually small numbers, which are counted without sorting.
_MAX_BINNED_SLOT = 1 << 16
_WORD_BYTES = 8


@dataclass(frozen=True)
class KeyChanges:
    """How many keys were added, given another vector, and removed."""

    added: int = 0
    changed: int = 0
    removed: int = 0
    #: How much the served keys and vectors have grown, which may be less than nothing.
    live_bytes: int = 0
    #: Likewise, the count of keys in each slot.
    by_slot: Counter[int] = field(default_factory=Counter)

    @classmethod
    def of_new_keys(cls, records: Records, key_kind: KeyKind) -> Self:
        """Count records that have no table below them."""
        live_bytes = records.total_bytes() - HEADER_BYTES * records.rows
        return cls(added=records.rows, live_bytes=live_bytes, by_slot=_count_slots(records, key_kind))

    @classmethod
    def of_upserts(cls, records: Records, old_value_sizes: Int64Array, key_kind: KeyKind) -> Self:
        """Count records that each change the table, given the size of the value that each replaces, or 0."""
        value_sizes = records.value_sizes()
        key_sizes = records.sizes - HEADER_BYTES - value_sizes
        is_added = old_value_sizes == 0
        is_removed = value_sizes == 0
        key_growth = key_sizes[is_added].sum() - key_sizes[is_removed].sum()
        value_growth = value_sizes.sum() - old_value_sizes.sum()
        by_slot = _count_slots(records.select(is_added), key_kind)
        by_slot.subtract(_count_slots(records.select(is_removed), key_kind))
        return cls(
            added=int(np.count_nonzero(is_added)),
            changed=int(np.count_nonzero(~(is_added | is_removed))),
            removed=int(np.count_nonzero(is_removed)),
            live_bytes=int(key_growth + value_growth),
            by_slot=by_slot,
        )

    def __add__(self, other: "KeyChanges") -> "KeyChanges":
        return KeyChanges(
            added=self.added + other.added,
            changed=self.changed + other.changed,
            removed=self.removed + other.removed,
            live_bytes=self.live_bytes + other.live_bytes,
            by_slot=other.applied_to(self.by_slot),
        )

    def applied_to(self, key_counts: dict[int, int]) -> Counter[int]:
        """Return the count of keys in each slot after these changes."""
        after = Counter(key_counts)
        after.update(self.by_slot)  # Unlike +, it keeps counts of 0 and below.
        return after


def _count_slots(records: Records, key_kind: KeyKind) -> Counter[int]:
    if key_kind == "text":
        return Counter({0: records.rows})
    slot_of_each = np.empty(records.rows, np.int64)
    _read_slots(records, slot_of_each)
    if slot_of_each.max(initial=0) < _MAX_BINNED_SLOT:
        bins = np.bincount(slot_of_each)
        slots = np.flatnonzero(bins)
        counts = bins[slots]
    else:
        slots, counts = np.unique(slot_of_each, return_counts=True)
    return Counter(dict(zip(slots.tolist(), counts.tolist(), strict=True)))


@kernel
def _read_slots(records: Records, slots: Int64Array) -> None:
    for row in range(len(slots)):
        last_word_of_key = load_word(records.data, records.starts[row] + HEADER_BYTES + FEASIGN_KEY_BYTES - _WORD_BYTES)
        slots[row] = i64(swap_bytes(last_word_of_key) & u64(MAX_SLOT))
