"""Builds the encoder that made some stored artifacts, from their manifests and their vocabularies."""

from collections.abc import Iterator
from contextlib import suppress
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
from feedmill.store.formats import Parent
from feedmill.store.history import History
from feedmill.store.storage import Storage
from feedmill.store.vocabulary import VOCABULARY_ROLE, load_or_stand_in, read_rows, refuse_conflicting_numbers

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
    if spec.vocabularies():
        refuse_conflicting_numbers(_encoded_artifacts(sources))
    vocabularies = {name: _largest_vocabulary(sources, name) for name in spec.vocabularies()}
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


def _encoded_artifacts(sources: list[Artifact]) -> list[Artifact]:
    """Return some MultiSlot artifacts and, for shuffles, the ones they were made from that are not yet pruned."""
    encoded = []
    for source in sources:
        if source.kind == MULTISLOT_KIND:
            encoded.append(source)
        elif source.kind == RANKS_KIND:
            for parent in source.manifest.parents:
                history = History(source.storage, parent.name, parent.partition)
                with suppress(MissingError):
                    encoded += _encoded_artifacts([history.load(parent.version)])
    return encoded


def _largest_vocabulary(sources: list[Artifact], name: str) -> Artifact:
    """Return the largest of the versions of a vocabulary that some sources were encoded with, or an extension."""
    lineages = sources[0].details["slots"]["vocabularies"]
    stored_name = min((each for each in lineages if each.endswith(vocabulary_artifact_name("", name))), key=len)
    versions = {}
    for source in sources:
        for parent in _vocabulary_parents(source.storage, source.manifest.parents):
            if parent.name == stored_name and parent.version not in versions:
                history = History(source.storage, stored_name)
                versions[parent.version] = _load_or_extension(history, parent.version, lineages[stored_name])
    if not versions:
        raise MissingError(f"{sources[0]} names no version of {stored_name}.")
    return max(versions.values(), key=lambda version: version.stats["values"])


def _vocabulary_parents(storage: Storage, parents: list[Parent]) -> Iterator[Parent]:
    """Yield the vocabularies among some parents and, for a shuffle's, among theirs. The log knows a pruned one's."""
    for parent in parents:
        if parent.role == VOCABULARY_ROLE or vocabulary_artifact_name("", "") in parent.name:  # 0.1.0 gave no roles.
            yield parent
        elif parent.role in (None, "source"):
            yield from _vocabulary_parents(
                storage, _parents_of(History(storage, parent.name, parent.partition), parent)
            )


def _parents_of(history: History, shuffled: Parent) -> list[Parent]:
    try:
        return history.load(shuffled.version).manifest.parents
    except MissingError:
        published = history.find(shuffled.version)
        if published and published.entry.parents:
            return published.entry.parents
        raise MissingError(
            f"The source was shuffled from {shuffled.name}@{shuffled.version}, which is not in its store, and only "
            "that names the vocabularies. Give the SlotEncoder an artifact of encode_slots, and pin it."
        ) from None


def _load_or_extension(history: History, version: str, lineage: str) -> Artifact:
    """Return a version of a vocabulary. A shuffle does not keep that from a prune, so a later one may stand in."""
    try:
        return load_or_stand_in(history, version)
    except MissingError:
        published = history.find(version)
        current = history.load()
        # The versions of one lineage that became current only add to each other.
        if published and published.is_good and current.details["lineage"] == lineage:
            return current
        raise


def _largest_ids(artifacts: list[Artifact]) -> dict[str, int]:
    """Return the largest id of each slot in some MultiSlot artifacts, or in those that shuffles were made from."""
    largest: dict[str, int] = {}
    for artifact in artifacts:
        if artifact.kind == MULTISLOT_KIND:
            slots = artifact.details["slot_statistics"]
            own = {slot["name"]: slot["max"] for slot in slots if slot["type"] == "uint64"}
        else:
            parents = artifact.manifest.parents
            own = _largest_ids([History(artifact.storage, it.name, it.partition).load(it.version) for it in parents])
        largest |= {name: max(value, largest.get(name, 0)) for name, value in own.items()}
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
