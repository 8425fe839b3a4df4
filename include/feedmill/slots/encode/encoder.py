"""Encodes batches by a spec: finds each feature's items, gives them values and rejects bad rows."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import BoolArray, Borrowed, ByteArray, Float64Array, Int32Array, Int64Array, Scratch
from feedmill.compute.repeats import RepeatSampler
from feedmill.core.memory import MemoryBudget
from feedmill.core.per_thread import PerThread
from feedmill.errors import DataError, SettingsError, setting
from feedmill.slots.encode.crosses import join_crosses, measure_crosses
from feedmill.slots.encode.formatting import MAX_VALUE_BYTES, new_float_cache
from feedmill.slots.encode.hashing import hash_items
from feedmill.slots.encode.items import (
    NO_FEATURE,
    NO_ROOM,
    FeatureItems,
    check_lengths,
    gather_items,
    items_of_feature,
)
from feedmill.slots.encode.lines import write_lines
from feedmill.slots.encode.measuring import NO_SLOT, add_items
from feedmill.slots.encode.program import ID, EncoderProgram, compile_program, list_features
from feedmill.slots.encode.values import ITEM_ERRORS, blank_nans, read_values
from feedmill.slots.inputs.batch import FieldBatch, RejectRows, with_room
from feedmill.slots.spec.model import SlotsSpec
from feedmill.slots.statistics.slots import SlotStatistics, merge_statistics, new_statistics
from feedmill.sources.values.cells import PADDING, Cells
from feedmill.sources.values.floats import quote_number
from feedmill.sources.values.interner import StringInterner
from feedmill.sources.values.missing import could_mean_missing

#: An item's start, end and two values, and its text in the lines of the two batches that a thread has in flight.
_BYTES_PER_ITEM = 24 + 2 * MAX_VALUE_BYTES
#: Offsets of items and of text are 32 bits wide.
_MAX_BATCH_SIZE = 2**31

# An array that must grow is copied to the next buffer of its kind: from the input's, to the items', to the crosses'.
_ITEM_OFFSETS = Scratch()
_ITEM_TEXT = Scratch()
_ITEM_STARTS = Scratch()
_ITEM_ENDS = Scratch()
_ITEM_VALUES = Scratch()
_NUMBERS_AS_READ = Scratch()
_CROSS_TEXT = Scratch()
_CROSS_STARTS = Scratch()
_CROSS_ENDS = Scratch()
_CROSS_VALUES = Scratch()


class VocabularyLookup(NamedTuple):
    """A vocabulary, ready for use."""

    interner: StringInterner
    first_id: int
    unknown_id: int
    #: How many of its values it held before this run.
    earlier_size: int


class EncodedBatch(NamedTuple):
    """The good rows of a batch, whose items all have their values. It lives in its thread's reused buffers."""

    program: EncoderProgram
    items: Borrowed[FeatureItems]
    #: From ``check_lengths``.
    is_uniform: BoolArray
    row_count: int


@dataclass(frozen=True)
class _ParsedBatch:
    """A batch whose columns have been cut into items and checked. It lives in its thread's reused buffers."""

    #: Its text is followed by the program's constants.
    fields: FieldBatch
    #: The crosses among them have only their offsets so far.
    items: Borrowed[FeatureItems]
    #: An upper bound on the size of the crosses' text.
    cross_text_size: int
    #: For each feature that reads a column, how many of its fields were blank.
    blanks: Int64Array
    #: For each item that came from a column, a key of ITEM_ERRORS, or 0.
    item_errors: ByteArray
    #: For those items too, see ``read_values``.
    numbers_as_read: Borrowed[Float64Array]
    #: What ``check_lengths`` found, for each slot and for each row.
    is_uniform: BoolArray
    wrong_length_features: Int32Array


class BatchEncoder:
    """Encodes batches on any number of threads, once it has been given the spec's means and vocabularies.

    :param instance_id: The column that starts each line.
    :param memory: A batch is refused if each of the budget's threads could not hold one like it.
    """

    def __init__(self, spec: SlotsSpec, instance_id: str | None, memory: MemoryBudget) -> None:
        self.spec = spec
        self.features = list_features(spec, instance_id)
        #: The column of each feature that is no cross. Those features come first.
        self.wanted = [feature.wanted_column() for feature in self.features if not feature.is_cross]
        self._crosses = self.features[len(self.wanted) :]
        self._program = compile_program(spec, self.features)
        slot_indices = {slot.name: index for index, slot in enumerate(spec.slots)}
        self._slot_of_feature = np.array(
            [slot_indices[feature.slot.name] if feature.slot else NO_SLOT for feature in self.features]
        )
        self._memory = memory
        #: How many items to make room for at first. It grows with the batches.
        self._item_capacity = 1
        self._lookups: dict[int, VocabularyLookup] = {}
        self._float_caches = PerThread(new_float_cache, collect=False)
        self._statistics = PerThread(self._new_statistics)

    def use_moments(self, feature: int, mean: float, deviation: float) -> None:
        """Standardise a feature. A deviation of 0 means that all its numbers are the mean, so that each gives 0."""
        slot = self.features[feature].slot
        assert slot is not None
        record = self._program.features[feature]
        record["subtract"] = mean
        record["divide_by"] = deviation or math.inf
        record["allow_zero"] = slot.keeps_zeros

    def use_boundaries(self, feature: int, boundaries: list[float]) -> None:
        """Give a feature with ``quantiles`` the boundaries that were fitted."""
        start = self._program.features[feature]["boundaries_start"]
        self._program.boundaries[start : start + len(boundaries)] = boundaries

    def use_vocabulary(self, feature: int, lookup: VocabularyLookup) -> None:
        self._lookups[feature] = lookup

    def encode(self, fields: FieldBatch, reject: RejectRows, measure: bool = True) -> Borrowed[EncodedBatch] | None:
        """Reject the bad rows, and return the others, if there are any.

        :param measure: Whether to add them to what ``take_statistics`` returns.
        """
        parsed = self._parse_good_rows(fields, reject)
        row_count = len(parsed.fields.row_offsets)
        if row_count == 0:
            return None
        items = self._join_crosses(parsed) if self._crosses else parsed.items
        hash_items(self._program, items)
        self._look_up_vocabularies(items)
        if measure:
            self._measure(parsed, items)
        return EncodedBatch(self._program, items, parsed.is_uniform, row_count)

    def write_lines(self, batch: Borrowed[EncodedBatch], repeats: RepeatSampler | None) -> ByteArray:
        """Return a batch's lines.

        :param repeats: Is given those lines.
        """
        text, line_offsets = write_lines(self._program, batch.items, batch.is_uniform, self._float_caches.get())
        if repeats:
            repeats.add_rows(text, line_offsets[:-1], line_offsets[1:])
        return text

    def items_to_fit(
        self, fields: FieldBatch, reject: RejectRows
    ) -> tuple[Borrowed[FeatureItems], Borrowed[Float64Array]]:
        """Reject the bad rows. Return the others' items, as far as fitting needs them, and their numbers as read."""
        parsed = self._parse_good_rows(fields, reject)
        if any(cross.transforms.vocabulary for cross in self._crosses):
            return self._join_crosses(parsed), parsed.numbers_as_read
        return parsed.items, parsed.numbers_as_read

    def take_statistics(self) -> SlotStatistics:
        """Return the statistics of all that was encoded since the last call. No thread may be encoding."""
        return merge_statistics([self._new_statistics(), *self._statistics.take_all()])

    def check_fills(self) -> None:
        """Raise SettingsError if a fill would make a row bad, so that the spec is blamed and not some row."""
        zero = np.zeros(1, np.uint32)
        one_blank_cell = Cells(np.empty(0, np.uint8), zero, zero)
        column_offsets = np.zeros(len(self.wanted), np.int64)
        parsed = self._parse(FieldBatch(one_blank_cell, text_size=0, row_offsets=zero, column_offsets=column_offsets))
        wrong_items = np.flatnonzero(parsed.item_errors)
        if len(wrong_items):
            raise SettingsError(f"The spec's fill is wrong in {self._explain_item(parsed, wrong_items[0])}.")

    def _new_statistics(self) -> SlotStatistics:
        return new_statistics(len(self.spec.slots), len(self.wanted))

    def _parse_good_rows(self, fields: FieldBatch, reject: RejectRows) -> _ParsedBatch:
        """Parse a batch and reject its bad rows. Those are rare, so it is then simply parsed again without them."""
        parsed = self._parse(fields)
        if parsed.item_errors.any() and blank_nans(self._program, fields):  # So input without NaN pays nothing.
            parsed = self._parse(fields)
        is_bad = parsed.wrong_length_features != NO_FEATURE
        if not (is_bad.any() or parsed.item_errors.any()):
            return parsed

        wrong_items = np.flatnonzero(parsed.item_errors)
        _, their_rows = self._locate(parsed, wrong_items)
        rows, first_places = np.unique(their_rows, return_index=True)
        first_wrong_item = dict(zip(rows.tolist(), wrong_items[first_places].tolist(), strict=True))
        is_bad[rows] = True

        def explain(row: int) -> str:
            if row in first_wrong_item:
                return self._explain_item(parsed, first_wrong_item[row])
            return self._explain_length(parsed, row)

        good_rows = fields.row_offsets[~is_bad]
        reject(is_bad, explain)
        return self._parse(fields._replace(row_offsets=good_rows))

    def _parse(self, fields: FieldBatch) -> _ParsedBatch:
        """Cut a batch into items, read their values, measure the crosses and check the lengths."""
        program = self._program
        row_count = len(fields.row_offsets)
        fields = self._append_constants(fields)
        blanks = np.empty(len(self.wanted), np.int64)
        items, item_count = self._gather(fields, blanks)

        item_errors = np.zeros(item_count, np.uint8)
        numbers_as_read = _NUMBERS_AS_READ.borrow(item_count, np.float64)
        read_values(program, items, fields, items.values.view(np.float64), numbers_as_read, item_errors)

        cross_text_size = 0
        if self._crosses:
            measures = measure_crosses(program, items, item_count, np.empty(row_count))
            item_count, cross_text_size = map(math.ceil, measures)
        self._require_memory(fields, item_count, cross_text_size)

        is_uniform = np.empty(len(program.slots), np.bool_)
        wrong_length_features = np.full(row_count, NO_FEATURE, np.int32)
        check_lengths(program, items.offsets, is_uniform, wrong_length_features)
        return _ParsedBatch(
            fields, items, cross_text_size, blanks, item_errors, numbers_as_read, is_uniform, wrong_length_features
        )

    def _text_end(self, fields: FieldBatch) -> int:
        """Return where a batch's text ends, with the constants after it."""
        return fields.text_size + len(self._program.constants)

    def _append_constants(self, fields: FieldBatch) -> FieldBatch:
        """Put the program's constants after a batch's text, so that a fill is an item like any other."""
        end = self._text_end(fields)
        text = with_room(fields.cells.text, fields.text_size, end + PADDING, _ITEM_TEXT)
        text[fields.text_size : end] = self._program.constants
        return fields._replace(cells=fields.cells._replace(text=text))

    def _gather(self, fields: FieldBatch, blanks: Int64Array) -> tuple[Borrowed[FeatureItems], int]:
        """Return the items of a batch's columns, and their count. The buffers are doubled until they fit."""
        row_count = len(fields.row_offsets)
        offsets = _ITEM_OFFSETS.borrow(len(self.features) * (row_count + 1), np.uint32).reshape(-1, row_count + 1)
        while True:
            capacity = max(self._item_capacity, row_count * len(self.wanted) + 1)
            starts = _ITEM_STARTS.borrow(capacity, np.uint32)
            ends = _ITEM_ENDS.borrow(capacity, np.uint32)
            values = _ITEM_VALUES.borrow(capacity, np.uint64)
            items = FeatureItems(Cells(fields.cells.text, starts, ends), values, offsets)
            item_count = gather_items(self._program, fields, items, blanks)
            if item_count != NO_ROOM:
                return items, item_count
            self._require_memory(fields, capacity)
            self._item_capacity = 2 * capacity

    def _join_crosses(self, parsed: _ParsedBatch) -> Borrowed[FeatureItems]:
        """Return a batch's items, with the text of its crosses."""
        cells, values, offsets = parsed.items
        text_end = self._text_end(parsed.fields)
        column_item_count = len(parsed.item_errors)
        item_count = int(offsets[-1, -1])
        self._item_capacity = max(self._item_capacity, item_count)  # So that later batches need no copy.
        cells = Cells(
            with_room(cells.text, text_end, text_end + parsed.cross_text_size + PADDING, _CROSS_TEXT),
            with_room(cells.starts, column_item_count, item_count, _CROSS_STARTS),
            with_room(cells.ends, column_item_count, item_count, _CROSS_ENDS),
        )
        values = with_room(values, column_item_count, item_count, _CROSS_VALUES)
        items = FeatureItems(cells, values, offsets)
        join_crosses(self._program, items, text_end, np.empty(len(self.features), np.int64))
        return items

    def _look_up_vocabularies(self, items: FeatureItems) -> None:
        """Set the values of the items that have a vocabulary."""
        for feature, lookup in self._lookups.items():
            cells, ids = items_of_feature(items, feature)
            places = lookup.interner.find(cells)
            ids[:] = np.where(places < 0, lookup.unknown_id, places + lookup.first_id)

    def _measure(self, parsed: _ParsedBatch, items: FeatureItems) -> None:
        """Add a batch to this thread's statistics, with the counts of values that are unknown or new."""
        statistics = self._statistics.get()
        for feature, lookup in self._lookups.items():
            _, ids = items_of_feature(items, feature)
            fill_count = 0 if self.features[feature].transforms.fill is None else parsed.blanks[feature]
            unknown_count = np.count_nonzero(ids == lookup.unknown_id)
            record = statistics.records[self._slot_of_feature[feature]]
            record["looked_up"] += len(ids) - fill_count
            record["unknown"] += unknown_count
            record["new"] += unknown_count + np.count_nonzero(ids >= lookup.first_id + lookup.earlier_size)
        add_items(
            self._program,
            self._slot_of_feature,
            parsed.blanks,
            items,
            parsed.numbers_as_read,
            parsed.is_uniform,
            statistics,
        )

    def _require_memory(self, fields: FieldBatch, item_count: int, cross_text_size: int = 0) -> None:
        """Raise an error if a batch is too large. It advises only what can help with this spec."""
        text_size = self._text_end(fields) + cross_text_size
        if max(item_count, text_size) >= _MAX_BATCH_SIZE:
            raise DataError(f"One batch of rows gives {item_count:,} values. Shorten the lists with max_length.")
        batch_bytes = item_count * _BYTES_PER_ITEM + text_size
        total_bytes = batch_bytes * self._memory.threads
        if total_bytes <= self._memory.total:
            return
        remedies = []
        is_split = any(feature.transforms.split for feature in self.features)
        if is_split or self._crosses or len(fields.list_offsets):
            remedies.append("a lower max_length")
        if batch_bytes <= self._memory.total:
            remedies.append(f"threads={self._memory.total // batch_bytes}")
        work = f"batches of {item_count:,} values"
        purpose = f"Without {' or '.join(remedies)}, encoding {work}" if remedies else f"Encoding {work}"
        self._memory.require(total_bytes, purpose)

    def _locate(self, parsed: _ParsedBatch, items: Int64Array) -> tuple[Int64Array, Int64Array]:
        """Return the feature and the row of each of some items."""
        offsets = parsed.items.offsets[: len(self.wanted)]
        places = np.searchsorted(offsets.ravel(), items, "right") - 1
        return np.divmod(places, offsets.shape[1])

    def _explain_item(self, parsed: _ParsedBatch, item: int) -> str:
        """Say what is wrong with an item."""
        features, _ = self._locate(parsed, np.array([item]))
        feature = self.features[features[0]]
        text, starts, ends = parsed.items.cells
        content = text[starts[item] : ends[item]].tobytes()
        if starts[item] < parsed.fields.binary_size:
            (number,) = np.frombuffer(content, np.uint64 if feature.kind == ID else np.float64)
            content = str(number).encode()
        shown = quote_number(content, chr(parsed.fields.decimal_mark))
        error = ITEM_ERRORS[parsed.item_errors[item]].format(item=shown)
        if could_mean_missing(content):
            error += f" (if that stands for no value, set {setting('missing', [content.decode()])})"
        return f"{feature.title}: {error}"

    def _explain_length(self, parsed: _ParsedBatch, row: int) -> str:
        """Say why a row has the wrong count of items."""
        index = parsed.wrong_length_features[row]
        feature = self.features[index]
        width = self._program.features["width"][index]
        length = parsed.items.offsets[index, row + 1] - parsed.items.offsets[index, row]
        if feature.slot is None:
            return f"{feature.title}: expected one word, but found {length}"
        if width == 0:
            return f"slot {feature.slot.name}: the slot is empty, which aborts Paddle, and the spec has no pad for it"
        if length == 0:
            return f"{feature.title}: the cell is blank or NaN, and the spec has no fill for it"
        return f"{feature.title}: its width is {width}, but the count of its values is {length} (see width, dense)"
