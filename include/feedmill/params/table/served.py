"""The version that a new one replaces: which successors would break its readers, and how one differs from it."""

import logging
from dataclasses import dataclass
from typing import Self

from feedmill.errors import DamagedError, DataError
from feedmill.params.settings import KeyKind, ParamSettings
from feedmill.params.table.changes import KeyChanges
from feedmill.params.table.layout import TableLayout, layout_of
from feedmill.params.table.sample import KeySample
from feedmill.params.table.side_files import Slots, StoredSample
from feedmill.store.artifact import Artifact

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServedTable:
    """What the manifest and the side files say of a table. A new base fetches and reads no more of it."""

    artifact: Artifact
    layout: TableLayout
    #: Each is None if its file is damaged, which must not stop the base that replaces it.
    slots: Slots | None
    sample: KeySample | None

    @classmethod
    def load(cls, artifact: Artifact) -> Self:
        layout = layout_of(artifact)
        slots = None
        sample = None
        try:
            slots = Slots.load(artifact)
            sample = StoredSample.load(artifact, layout.sample_limit).current()
        except DamagedError as damage:
            log.warning("%s The new base is compared with what is left of it.", damage)
        return cls(artifact, layout, slots, sample)

    @property
    def key_count(self) -> int:
        return self.artifact.stats["keys"]

    def check_shape(self, key_kind: KeyKind, widths: dict[int, int], settings: ParamSettings) -> None:
        """Refuse a base that would break this table's readers, unless the settings say that it is meant."""
        if settings.key_kind is None and key_kind != self.layout.key_kind:
            raise self._refusal(f"keys of another kind, {key_kind}. If that is meant, set key_kind={key_kind!r}")
        if settings.dim is not None:
            return  # The user has asked for the new widths.
        dim = max(widths.values())
        advice = f"If that is meant, set dim={dim}"
        if dim != self.layout.dim:
            raise self._refusal(f"vectors of {dim} values, not {self.layout.dim}. {advice}")
        served_widths = self.slots.widths if self.slots else {}
        for slot, width in widths.items():
            served_width = served_widths.get(slot, width)
            if width != served_width:
                raise self._refusal(f"vectors of {width} values in slot {slot}, not {served_width}. {advice}")

    def estimate_changes(self, new_key_count: int, new_sample: KeySample) -> KeyChanges:
        """Return what a new base changes. The counts are exact if both samples have every key."""
        changed_fraction, removed_fraction = new_sample.changes_since(self.sample) if self.sample else (0.0, 0.0)
        # The estimates must agree with the two counts of keys, which are exact.
        removed = max(round(removed_fraction * self.key_count), self.key_count - new_key_count)
        kept = self.key_count - removed
        changed = min(round(changed_fraction * self.key_count), kept)
        return KeyChanges(added=new_key_count - kept, changed=changed, removed=removed)

    def _refusal(self, problem: str) -> DataError:
        return DataError(f"{self.artifact} keeps serving, as the new table would have {problem}.")
