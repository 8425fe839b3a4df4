"""The small files beside a table's layers, which its successors are compared with: its slots and its sample."""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np

from feedmill.compute.arrays import Array
from feedmill.errors import DamagedError
from feedmill.params.table.sample import SAMPLE_ROW, KeySample
from feedmill.store.artifact import Artifact
from feedmill.store.draft import Draft

_SLOTS = "_slots.npy"
_SAMPLE = "_sample.npy"
_SAMPLE_CHANGES = "_sample-changes.npy"
# The sample is written again once its changes are this part of it. A day of deltas would otherwise store 14 MB of them.
_MAX_CHANGED_SHARE = 1 / 8


@dataclass(frozen=True)
class Slots:
    """The slots of a table. One that deletes have emptied keeps its width."""

    widths: dict[int, int]
    #: None for a table that release 0.1.0 loaded, until it is rewritten.
    key_counts: dict[int, int] | None

    @classmethod
    def load(cls, table: Artifact) -> Self:
        rows = _read_array(table, _SLOTS)
        slots = rows[:, 0].tolist()
        widths = dict(zip(slots, rows[:, 1].tolist(), strict=True))
        has_counts = rows.shape[1] > 2
        return cls(widths, dict(zip(slots, rows[:, 2].tolist(), strict=True)) if has_counts else None)

    def save(self, draft: Draft) -> None:
        slots = sorted(self.widths)
        columns = [slots, [self.widths[slot] for slot in slots]]
        if self.key_counts is not None:
            columns.append([self.key_counts.get(slot, 0) for slot in slots])
        np.save(draft.path / _SLOTS, np.column_stack(columns).astype(np.uint64))

    @property
    def filled(self) -> set[int]:
        """The slots that have a key, as far as that is known."""
        if self.key_counts is None:
            return set(self.widths)
        return {slot for slot, count in self.key_counts.items() if count}


def save_sample(sample: KeySample, draft: Draft) -> None:
    np.save(draft.path / _SAMPLE, sample.rows)


@dataclass(frozen=True)
class StoredSample:
    """A table's sample as it is stored: a file that deltas inherit, and what they have changed since."""

    table: Artifact
    inherited: KeySample
    changes: KeySample

    @classmethod
    def load(cls, table: Artifact, limit: int) -> Self:
        changes = _read_array(table, _SAMPLE_CHANGES) if table.has(_SAMPLE_CHANGES) else np.empty(0, SAMPLE_ROW)
        return cls(table, KeySample(_read_array(table, _SAMPLE), limit), KeySample(changes, limit))

    def current(self) -> KeySample:
        return self.inherited.after(self.changes).without_deletes()

    def save_after(self, delta: KeySample, draft: Draft) -> KeySample:
        """Store the sample of the version that a delta makes, and return it."""
        changes = self.changes.after(delta)
        sample = self.inherited.after(changes).without_deletes()
        if len(changes.rows) > _MAX_CHANGED_SHARE * len(sample.rows):
            save_sample(sample, draft)
        else:
            draft.inherit(self.table, _SAMPLE)
            np.save(draft.path / _SAMPLE_CHANGES, changes.rows)
        return sample


def _read_array(table: Artifact, name: str) -> Array:
    try:
        return np.load(io.BytesIO(table.read(name)))
    except FileNotFoundError:
        raise DamagedError(f"{table} is damaged: {name} is missing.") from None
