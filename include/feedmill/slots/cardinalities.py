"""A slot's cardinality: one more than the largest id that it can hold, which is the size of its embedding table."""

from collections.abc import Mapping, Sequence

from feedmill.slots.spec.model import ColumnSpec, SlotSpec


def cardinalities(
    largest_ids: Mapping[str, int], slots: Sequence[SlotSpec] = (), vocabulary_sizes: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Return the cardinality of each slot of ids.

    :param largest_ids: The largest id in each one's rows. That is all that is known of ids that are taken as they are.
    :param slots: Those of the spec, if there is one.
    :param vocabulary_sizes: By the names that the spec gives them.
    """
    counts = {name: largest + 1 for name, largest in largest_ids.items()}
    for slot in slots:
        if slot.type == "uint64":
            possible = [_possible_ids(slot, column, vocabulary_sizes or {}) for column in slot.outputs()]
            counts[str(slot.name)] = max(counts[str(slot.name)], int(slot.pad or 0) + 1, *possible)
    return counts


def _possible_ids(slot: SlotSpec, column: ColumnSpec, vocabulary_sizes: Mapping[str, int]) -> int:
    """Return one more than the largest id that a column's transforms can make."""
    if column.hash and column.hash.modulus:
        return column.hash.first_id + column.hash.modulus
    if column.vocabulary:
        return column.vocabulary.first_id + vocabulary_sizes.get(slot.vocabulary_name(column.vocabulary), 0)
    if column.bucket_count:
        return column.bucket_count + 1  # Buckets count from 1.
    return 0
