"""Turns a generator's samples into lines, less those that Paddle would abort on or misread."""

import logging
from collections import Counter
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import ByteArray, Int64Array, Scratch, offsets_of
from feedmill.errors import SettingsError
from feedmill.slots.generator.columns import add_sample_numbers
from feedmill.slots.generator.sample_lines import (
    SLOT_ERRORS,
    SampleArrays,
    SampleErrors,
    SlotRules,
    write_sample_lines,
)
from feedmill.slots.generator.samples import FlatSamples
from feedmill.slots.proto import Name, SlotShape
from feedmill.slots.statistics.slots import SlotStatistics, new_statistics
from feedmill.sources.values.cells import PADDING
from feedmill.sources.values.characters import NEWLINE

log = logging.getLogger(__name__)

#: The names that PaddleRec's generators give to a first slot that holds the instance id.
_USUAL_INSTANCE_IDS = ("ins_id", "insid")
#: A slot of this name may follow it, with a word that Paddle reads with ``parse_content``.
_CONTENT = "content"
#: Up to this width, each place in a slot has statistics of its own. A wider slot is most likely one vector.
_MAX_COLUMNS_IN_SLOT = 64
_SAMPLES_THAT_VOTE = 20
#: The longest text of a uint32, with the space after it.
_MAX_COUNT_BYTES = 11

_LINES = Scratch()
_NUMBERS = Scratch()
_GATHERED_NUMBERS = Scratch()


class UsualSample(NamedTuple):
    """What a generator's first samples look like."""

    #: The names that every sample must have, with any instance id's first.
    names: list[Name]
    #: Each one's count of values, or 0 if that varies.
    lengths: list[int]


def usual_sample(samples: FlatSamples) -> UsualSample | None:
    """Return the slots that most of the first samples have, or None if there are no samples.

    With a vote, an odd first sample is the bad row, and not all that follow it.
    """
    voters = samples.name_list_indices[:_SAMPLES_THAT_VOTE]
    if not voters:
        return None
    winner, _ = Counter(voters).most_common(1)[0]
    arrays = _index_samples(samples)
    ranges = pairwise(arrays.slot_offsets.tolist())
    lengths = np.array(
        [arrays.lengths[start:end] for index, (start, end) in zip(voters, ranges, strict=False) if index == winner]
    )
    is_fixed = (lengths == lengths[0]).all(axis=0)
    return UsualSample(list(samples.name_lists[winner]), np.where(is_fixed, lengths[0], 0).tolist())


class CheckedSamples(NamedTuple):
    """The samples of some good rows."""

    line_count: int
    text: ByteArray
    statistics: SlotStatistics


class SampleChecker:
    """Holds samples to one list of slots. It keeps no state, so threads can share it.

    :param id_slots: The slots that are known to have no float in any sample.
    """

    def __init__(self, usual: UsualSample, instance_id: str | None, id_slots: Collection[str] = ()) -> None:
        names = usual.names
        if instance_id not in (None, names[0]):
            raise SettingsError(f"instance_id must be the first slot, but the generator's first is {names[0]!r}.")
        self._names = names
        self.has_instance_ids = len(names) > 1 and names[0] in (instance_id, *_USUAL_INSTANCE_IDS)
        self.has_contents = self.has_instance_ids and len(names) > 2 and names[1] == _CONTENT
        self._first_place = int(self.has_instance_ids) + int(self.has_contents)
        self._slots = [str(name) for name in names[self._first_place :]]
        lengths = usual.lengths[self._first_place :]
        column_counts = [length if 0 < length <= _MAX_COLUMNS_IN_SLOT else 1 for length in lengths]
        self._column_offsets = offsets_of(np.array(column_counts))
        self._rules = SlotRules(self._first_place, np.array([name in id_slots for name in self._slots]))

    def new_statistics(self) -> SlotStatistics:
        return new_statistics(len(self._slots), int(self._column_offsets[-1]))

    def columns_of_slots(self) -> list[range]:
        """Return which of the statistics' columns each slot has."""
        return [range(start, end) for start, end in pairwise(self._column_offsets.tolist())]

    def check(self, samples: FlatSamples) -> CheckedSamples:
        """Add the bad rows to ``samples.errors``, and return the other rows' lines. A bad row loses all its samples."""
        self._check_names(samples)
        arrays = _index_samples(samples)
        rows = np.array(samples.rows, np.int64)
        out = _LINES.borrow(len(arrays.text) + _MAX_COUNT_BYTES * len(arrays.lengths), np.uint8)
        while True:  # Bad rows are rare, so the samples are simply written again without them.
            chosen = np.flatnonzero(~np.isin(rows, list(samples.errors)))
            statistics = self.new_statistics()
            errors = SampleErrors(np.zeros(len(rows), np.int32), np.zeros(len(rows), np.int32))
            size = write_sample_lines(arrays, chosen, self._rules, statistics, errors, out)
            if not errors.codes.any():
                gathered = _GATHERED_NUMBERS.borrow(len(arrays.numbers), np.float64)
                add_sample_numbers(
                    arrays, chosen, self._first_place, self._column_offsets, gathered, statistics.columns
                )
                return CheckedSamples(len(chosen), out[:size].copy(), statistics)
            for sample in np.flatnonzero(errors.codes).tolist():
                cause = f"slot {self._names[errors.slots[sample]]} {SLOT_ERRORS[errors.codes[sample]]}"
                samples.errors.setdefault(samples.rows[sample], cause)

    def slots_without_floats(self, statistics: SlotStatistics) -> set[str]:
        """Return the slots in which no float has been seen."""
        return {self._slots[slot] for slot in np.flatnonzero(~statistics.records["has_floats"])}

    @staticmethod
    def has_misplaced_integers(statistics: SlotStatistics) -> bool:
        """Return whether a slot has negative or huge integers, and no float that would make it a float slot."""
        records = statistics.records
        return bool((records["has_non_ids"] & ~records["has_floats"]).any())

    def shapes(self, statistics: SlotStatistics) -> list[SlotShape]:
        """Return each slot's type and width. One whose length never varies is dense, so that Paddle keeps its zeros."""
        shapes = []
        for name, record in zip(self._slots, statistics.records, strict=True):
            is_float = record["has_floats"] or record["has_non_ids"]
            is_dense = record["min_length"] == record["max_length"]
            width = int(record["max_length"]) if is_dense else None
            shapes.append(SlotShape(name, "float" if is_float else "uint64", width))
            if record["has_zeros"] and not is_dense:
                log.warning("Slot %s is sparse and has zeros, which Paddle's InMemoryDataset drops.", name)
        return shapes

    def _check_names(self, samples: FlatSamples) -> None:
        """Add the rows of samples that have other slots to ``samples.errors``."""
        causes = {}
        for index, names in enumerate(samples.name_lists):
            if list(names) != self._names:
                causes[index] = f"expected the slots {self._names}, but got {list(names)}"
        if not causes:
            return
        for row, index in zip(samples.rows, samples.name_list_indices, strict=True):
            if index in causes:
                samples.errors.setdefault(row, causes[index])


def _index_samples(samples: FlatSamples) -> SampleArrays:
    """Find where each sample's slots, each slot's values and each value's text begin."""
    slot_counts: Int64Array = np.array([len(names) for names in samples.name_lists], np.int64)
    lengths = np.frombuffer(samples.lengths, np.uint32)
    text = np.frombuffer(samples.values + bytes(PADDING), np.uint8)
    return SampleArrays(
        slot_offsets=offsets_of(slot_counts[samples.name_list_indices]),
        lengths=lengths,
        value_offsets=offsets_of(lengths),
        text_offsets=np.concatenate([[0], np.flatnonzero(text == NEWLINE) + 1]),
        text=text,
        numbers=_NUMBERS.borrow(int(lengths.sum()), np.float64),
    )
