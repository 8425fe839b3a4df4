"""The version that a new one replaces: what it refuses, and how the new one differs from it."""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np

from feedmill.errors import DataError
from feedmill.params.batches import SLOTS_FILE
from feedmill.params.layout import Layout, layout_of
from feedmill.params.sample import SAMPLE_FILE, Sample
from feedmill.params.settings import KeyKind, ParamSettings
from feedmill.store.artifact import Artifact


@dataclass(frozen=True)
class Served:
    """It is told from the manifest and two small files, so that a new base fetches and reads no more."""

    artifact: Artifact
    layout: Layout
    #: By slot.
    widths: dict[int, int]
    sample: Sample

    @classmethod
    def of(cls, artifact: Artifact) -> Self:
        layout = layout_of(artifact)
        widths, sampled = (np.load(io.BytesIO(artifact.read(name))) for name in (SLOTS_FILE, SAMPLE_FILE))
        return cls(artifact, layout, dict(widths.tolist()), Sample(sampled, layout.sample_limit))

    @property
    def keys(self) -> int:
        return self.artifact.stats["keys"]

    def check_shape(self, kind: KeyKind, widths: dict[int, int], settings: ParamSettings) -> None:
        """Refuse a base that would break this table's readers, unless the settings say that it is meant."""
        if settings.key_kind is None and kind != self.layout.key_kind:
            raise self._refusal(f"keys of another kind, {kind}. If that is meant, set key_kind={kind!r}")
        dim = max(widths.values())
        pairs = [(dim, self.layout.dim, "")]
        pairs += [(width, self.widths.get(slot, width), f" in slot {slot}") for slot, width in widths.items()]
        for width, was, where in pairs if settings.dim is None else ():
            if width != was:
                raise self._refusal(f"vectors of {width} values{where}, not {was}. If that is meant, set dim={dim}")

    def check_shrink(self, keys: int, max_shrink: float) -> None:
        if self.keys - keys > max_shrink * self.keys:
            raise self._refusal(f"{keys:,} keys in place of {self.keys:,}. If that is meant, raise max_shrink")

    def changes_to(self, keys: int, sample: Sample) -> tuple[int, int, int]:
        """Return the keys that a new base adds, changes and removes. They are exact if both samples are whole."""
        changed, removed = (round(share * self.keys) for share in sample.shares_since(self.sample))
        removed = max(removed, self.keys - keys)
        return keys - self.keys + removed, min(changed, self.keys - removed), removed

    def _refusal(self, problem: str) -> DataError:
        return DataError(f"{self.artifact} keeps serving, as the new table would have {problem}.")
