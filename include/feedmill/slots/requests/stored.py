"""Builds the encoder that made some stored artifacts, from their manifests and their vocabularies."""

from typing import NamedTuple

import msgspec

from feedmill.core.memory import MemoryBudget
from feedmill.errors import DataError, MissingError
from feedmill.runtime.training_set.meaning import MULTISLOT_KIND, RANKS_KIND, largest_cardinalities, meaning_of
from feedmill.slots.cardinalities import cardinalities
from feedmill.slots.encode.encoder import BatchEncoder, VocabularyLookup
from feedmill.slots.fit.moments import moments_key
from feedmill.slots.fit.quantiles import quantiles_key
from feedmill.slots.fit.vocabularies import add_values, vocabulary_artifact_name
from feedmill.slots.spec.model import SlotsSpec
from feedmill.sources.values.interner import StringInterner
from feedmill.store.artifact import Artifact
from feedmill.store.history import History
from feedmill.store.vocabulary import load_or_stand_in, read_rows, refuse_conflicting_numbers

#: What the lists and crosses of one request may take.
_REQUEST_MEMORY = MemoryBudget(total=1 << 30, threads=1)


class StoredEncoding(NamedTuple):
    """An encoder that has all that its spec needs fitted."""

    encoder: BatchEncoder
    cardinalities: dict[str, int]


def load_encoding(sources: list[Artifact]) -> StoredEncoding:
    """Return the encoding of a training set. Of each vocabulary it has the largest version that a source used."""
    _require_one_spec(sources)
    described = sources[0].details["slots"]
    spec = msgspec.convert({"slots": described["spec"]}, SlotsSpec)
    encoder = BatchEncoder(spec, instance_id=None, memory=_REQUEST_MEMORY)

    counts = largest_cardinalities(sources)
    encoded = [artifact for source in sources for artifact in _encoded_artifacts(source)] if spec.vocabularies() else []
    refuse_conflicting_numbers(encoded)
    vocabularies = {name: _largest_vocabulary(encoded, name) for name in spec.vocabularies()}
    if counts is None:  # Release 0.1.0 did not state them.
        sizes = {name: vocabulary.stats["values"] for name, vocabulary in vocabularies.items()}
        counts = cardinalities(_largest_ids(sources), spec.slots, sizes)

    for name, vocabulary in vocabularies.items():
        _use_vocabulary(encoder, name, vocabulary, counts)
    for index, feature in enumerate(encoder.features):
        if feature.transforms.standardise:
            encoder.use_moments(index, *described["moments"][moments_key(feature.transforms)])
        if feature.transforms.quantiles:
            encoder.use_boundaries(index, described["quantiles"][quantiles_key(feature.transforms)])
    return StoredEncoding(encoder, counts)


def _require_one_spec(sources: list[Artifact]) -> None:
    for source in sources:
        if source.kind not in (MULTISLOT_KIND, RANKS_KIND) or "slots" not in source.details:
            raise DataError(f"A SlotEncoder needs an artifact of encode_slots, but {source} is of kind {source.kind}.")
        if "spec" not in source.details["slots"]:
            raise DataError(f"{source} was encoded by a generator, and a SlotEncoder needs a spec.")
        if meaning_of(source.details) != meaning_of(sources[0].details):
            raise DataError(f"{sources[0]} and {source} cannot be mixed: their slots do not mean the same.")


def _encoded_artifacts(source: Artifact) -> list[Artifact]:
    """Return a MultiSlot artifact itself, or those that a shuffle was made from."""
    if source.kind == MULTISLOT_KIND:
        return [source]
    encoded = []
    for parent in source.manifest.parents:
        try:
            shuffled = History(source.storage, parent.name, parent.partition).load(parent.version)
        except MissingError:
            raise MissingError(
                f"{source} was shuffled from {parent.name}@{parent.version}, which is not in its store, and only that "
                "names the vocabularies. Give the SlotEncoder an artifact of encode_slots, and pin it."
            ) from None
        encoded += _encoded_artifacts(shuffled)
    return encoded


def _largest_vocabulary(encoded: list[Artifact], name: str) -> Artifact:
    """Return the largest of the versions of a vocabulary that some artifacts were encoded with."""
    versions = {}
    for artifact in encoded:
        stored_name = vocabulary_artifact_name(artifact.manifest.settings.get("fitted_as") or artifact.name, name)
        for parent in artifact.manifest.parents:
            if parent.name == stored_name and parent.version not in versions:
                versions[parent.version] = load_or_stand_in(History(artifact.storage, stored_name), parent.version)
    if not versions:
        raise MissingError(f"The source names no version of the vocabulary {name}.")
    return max(versions.values(), key=lambda version: version.stats["values"])


def _largest_ids(sources: list[Artifact]) -> dict[str, int]:
    largest: dict[str, int] = {}
    for artifact in [artifact for source in sources for artifact in _encoded_artifacts(source)]:
        for slot in artifact.details["slot_statistics"]:
            if slot["type"] == "uint64":
                largest[slot["name"]] = max(slot["max"], largest.get(slot["name"], 0))
    return largest


def _use_vocabulary(encoder: BatchEncoder, name: str, vocabulary: Artifact, counts: dict[str, int]) -> None:
    """Give a vocabulary to the features that use it."""
    spec = encoder.spec.vocabularies()[name]
    slots_by_feature = {}
    for index, feature in enumerate(encoder.features):
        own = feature.transforms.vocabulary
        if feature.slot and own and feature.slot.vocabulary_name(own) == name:
            slots_by_feature[index] = str(feature.slot.name)
    # After a value was forgotten, a later and longer version stands in for the one that the source names.
    size = min(counts[slot] for slot in slots_by_feature.values()) - spec.first_id
    interner = StringInterner()
    add_values(interner, read_rows(vocabulary)["value"][:size])
    for index in slots_by_feature:
        encoder.use_vocabulary(index, VocabularyLookup(interner, spec.first_id, spec.unknown_id, len(interner)))
