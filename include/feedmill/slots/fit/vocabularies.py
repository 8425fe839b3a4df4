"""Grows a spec's vocabularies, which are the artifacts ``<name>.vocabulary.<its name>``, and loads them for use."""

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import BoolArray, spans
from feedmill.errors import DataError
from feedmill.runtime.context import Context
from feedmill.slots.encode.encoder import BatchEncoder, VocabularyLookup
from feedmill.slots.fit.id_formats import new_format_share
from feedmill.slots.spec.model import SlotsSpec
from feedmill.sources.values.arrow_numpy import arrow_view
from feedmill.sources.values.ids import cells_from_arrow
from feedmill.sources.values.interner import BYTES_PER_VALUE, StringInterner
from feedmill.store.vocabulary import StoredVocabulary

_VALUES_AT_ONCE = 1 << 16


class SpecVocabularies:
    """The vocabularies of one spec, each known by its artifact's name.

    :param owner: The name that the artifacts' names start with.
    """

    def __init__(self, spec: SlotsSpec, owner: str, context: Context) -> None:
        self._owner = owner
        self._context = context
        self.specs = {self._artifact_name(name): vocabulary for name, vocabulary in spec.vocabularies().items()}
        #: By name and lineage. Within a lineage values are only added, so an interner need only catch up.
        self._interners: dict[tuple[str, str | None], StringInterner] = {}

    def stored(self, name: str) -> StoredVocabulary:
        return self._context.inputs.vocabulary(name)

    def counts_name(self, name: str) -> str:
        """Return the name of the artifact that keeps a vocabulary's counts, if it has ``count_over``."""
        return f"{self._owner}.counts.{self.specs[name].name}"

    def value_count(self) -> int:
        return sum(len(self.stored(name)) for name in self.specs)

    def sizes(self) -> dict[str, int]:
        """Return how many values each has, by the name that the spec gives it."""
        return {str(spec.name): len(self.stored(name)) for name, spec in self.specs.items()}

    def names_by_feature(self, encoder: BatchEncoder) -> dict[int, str]:
        """Return the vocabulary of each of an encoder's features that has one."""
        names = {}
        for index, feature in enumerate(encoder.features):
            if feature.slot and feature.transforms.vocabulary:
                names[index] = self._artifact_name(feature.slot.vocabulary_name(feature.transforms.vocabulary))
        return names

    def require_memory(self) -> None:
        """Raise SettingsError if the vocabularies do not fit in memory, each as Arrow and as an interner."""
        artifacts = [self.stored(name).artifact for name in self.specs]
        stored_bytes = sum(file.size for artifact in artifacts if artifact for file in artifact.manifest.files)
        size = self.value_count() * BYTES_PER_VALUE + 2 * stored_bytes
        self._context.memory.require(size, "Holding the vocabularies")

    def load_into(self, encoder: BatchEncoder, earlier_sizes: dict[str, int]) -> None:
        """Give an encoder its vocabularies, with the size that each had before this run."""
        self.require_memory()
        loaded = self._context.workers.map(self._interner, self.specs)
        interners = dict(zip(self.specs, loaded, strict=True))
        for feature, name in self.names_by_feature(encoder).items():
            spec = self.specs[name]
            lookup = VocabularyLookup(interners[name], spec.first_id, spec.unknown_id, earlier_sizes[name])
            encoder.use_vocabulary(feature, lookup)

    def grow(self, name: str, values: pa.Array, restart: bool) -> int:
        """Append those of the values that a vocabulary lacks, or with ``restart`` begin it again with all of them.

        Those that come after it has reached its ``max_size`` are left out.
        Returns how many values come before the new ones.
        """
        earlier_size = 0

        def rows_to_add() -> pa.Table:
            nonlocal earlier_size
            earlier_size = len(self.stored(name))
            new_values = values
            if earlier_size and len(values):
                new_values = values.take(arrow_view(np.flatnonzero(self._are_unknown(name, values))))
            if max_size := self.specs[name].max_size:
                new_values = new_values[: max(0, max_size - earlier_size)]
            try:
                return pa.table({"value": new_values.cast(pa.large_string())})
            except pa.ArrowInvalid:
                raise DataError(f"{name} holds text, but a value is not UTF-8. Use hash for bytes.") from None

        self.stored(name).grow(rows_to_add, self._context.workers, restart)
        return earlier_size

    def new_format_share(self, name: str, earlier_size: int) -> float:
        """Return the share of the values that ``grow`` has added whose format is new to the vocabulary."""
        stored = self.stored(name)
        if earlier_size in (0, len(stored)):
            return 0.0
        return new_format_share(stored.rows()["value"], earlier_size)

    def _artifact_name(self, vocabulary: str) -> str:
        return vocabulary_artifact_name(self._owner, vocabulary)

    def _are_unknown(self, name: str, values: pa.Array) -> BoolArray:
        interner = self._interner(name)

        def look_up(span: range) -> BoolArray:
            cells, _ = cells_from_arrow(values[span.start : span.stop])
            return interner.find(cells) < 0

        return np.concatenate(list(self._context.workers.map(look_up, spans(len(values), _VALUES_AT_ONCE))))

    def _interner(self, name: str) -> StringInterner:
        """Return an interner that holds a vocabulary's values, in their order."""
        stored = self.stored(name)
        interner = self._interners.setdefault((name, stored.lineage), StringInterner())
        add_values(interner, stored.rows()["value"][len(interner) :])
        return interner


def vocabulary_artifact_name(owner: str, vocabulary: str) -> str:
    return f"{owner}.vocabulary.{vocabulary}"


def add_values(interner: StringInterner, values: pa.ChunkedArray) -> None:
    """Give an interner's next numbers to some values of a vocabulary."""
    interner.reserve(len(values), values.nbytes)
    for span in spans(len(values), _VALUES_AT_ONCE):
        cells, _ = cells_from_arrow(values[span.start : span.stop].combine_chunks())
        interner.add(cells)
