"""The kernel that checks a generator's values and writes them as lines. A value keeps the text that it was given."""

from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import BoolArray, ByteArray, Float64Array, Int32Array, Int64Array, Padded, UInt32Array
from feedmill.compute.kernels import f32, i64, inline, kernel, u64
from feedmill.slots.encode.lines import put_count, put_space
from feedmill.slots.encode.measuring import add_id, add_length, add_number
from feedmill.slots.encode.values import has_whitespace
from feedmill.slots.proto import SMALLEST_KEPT
from feedmill.slots.statistics.slots import SlotStatistics, StatisticsRecord
from feedmill.sources.values.characters import NEWLINE, POINT
from feedmill.sources.values.digits import parse_unsigned
from feedmill.sources.values.floats import FLOAT32_MAX, parse_float
from feedmill.sources.values.words import copy_short, find_either

# What can be wrong with a slot.
_NO_ERROR, _EMPTY, _NOT_NUMBER, _NOT_ID, _NOT_WORD = range(5)
SLOT_ERRORS = {
    _EMPTY: "is empty, which aborts Paddle",
    _NOT_NUMBER: "has a value that is not a finite number",
    _NOT_ID: "has an integer outside 0 to 2^64 - 1, which Paddle would misread",
    _NOT_WORD: "is the instance id or its content, so it must be one word",
}

_BACKSLASH = ord("\\")
_LOWER_E = ord("e")
_UPPER_E = ord("E")


class SampleArrays(NamedTuple):
    """Flat samples, with the offsets that lead from a sample to its slots, and from a slot to its values."""

    #: For each sample, the index of its first slot.
    slot_offsets: Int64Array
    #: For each slot of each sample, its count of values and the index of the first one.
    lengths: UInt32Array
    value_offsets: Int64Array
    #: Value v is ``text[text_offsets[v] : text_offsets[v + 1] - 1]``. A newline follows it.
    text_offsets: Int64Array
    text: Padded[ByteArray]
    #: ``write_sample_lines`` puts each value's number here.
    numbers: Float64Array


class SlotRules(NamedTuple):
    """What every sample is held to."""

    #: How many words come before the slots: none, an instance id, or that and its content.
    leading_words: int
    #: For each slot, whether it is known to have no float, so that a negative integer is wrong there.
    is_id_slot: BoolArray


class SampleErrors(NamedTuple):
    """For each sample, a key of SLOT_ERRORS or 0, and the place of the slot that it is about."""

    codes: Int32Array
    slots: Int32Array


@kernel
def write_sample_lines(
    samples: SampleArrays,
    chosen: Int64Array,
    rules: SlotRules,
    statistics: SlotStatistics,
    errors: SampleErrors,
    out: Padded[ByteArray],
) -> int:
    """Write the chosen samples, which must have the expected slots, and return the size of their lines.

    The lines and the statistics are only of use if it finds no error.
    """
    leading = rules.leading_words
    position = 0
    for sample in chosen:
        for place in range(leading + len(rules.is_id_slot)):
            sample_slot = u64(samples.slot_offsets[sample] + place)
            first_value = samples.value_offsets[sample_slot]
            length = i64(samples.lengths[sample_slot])
            if length == 0:
                error = _EMPTY
            elif place < leading:
                error = _check_word(samples, first_value, length)
            else:
                error = _check_slot(samples, first_value, length, place - leading, rules, statistics)
            if error:
                errors.codes[sample] = error
                errors.slots[sample] = place
                break
            position = _put_slot(out, position, samples, first_value, length)
        else:
            out[u64(position - 1)] = NEWLINE  # In place of the last space.
    return position


@inline
def _text_range(samples: SampleArrays, value: int) -> tuple[int, int]:
    return samples.text_offsets[u64(value)], samples.text_offsets[u64(value + 1)] - 1


@inline
def _check_word(samples: SampleArrays, value: int, length: int) -> int:
    start, end = _text_range(samples, value)
    has_escape = find_either(samples.text, start, end, _BACKSLASH, _BACKSLASH) < end
    if length > 1 or start == end or has_escape or has_whitespace(samples.text, start, end):
        return _NOT_WORD
    return _NO_ERROR


@inline
def _check_slot(
    samples: SampleArrays, first_value: int, length: int, slot: int, rules: SlotRules, statistics: SlotStatistics
) -> int:
    """Add a slot's values to its statistics, and return the first one's error, if any has one."""
    record = statistics.records[slot]
    sketch = statistics.sketches[slot]
    add_length(record, length, 1)
    for value in range(first_value, first_value + length):
        error = _check_number(samples, value, rules.is_id_slot[slot], record, sketch)
        if error:
            return error
    return _NO_ERROR


@inline
def _check_number(
    samples: SampleArrays, index: int, is_id_slot: bool, record: StatisticsRecord, sketch: ByteArray
) -> int:
    """Add a value to its slot's statistics as an id, a float or another integer, and return its error."""
    text = samples.text
    start, end = _text_range(samples, index)
    value, is_id = parse_unsigned(text, start, end)
    if is_id:
        samples.numbers[u64(index)] = np.float64(value)
        add_id(record, sketch, value)
        record.has_zeros |= value == 0
        return _NO_ERROR

    number = f32(parse_float(text, start, end, POINT))
    if not abs(number) <= FLOAT32_MAX:
        return _NOT_NUMBER
    samples.numbers[u64(index)] = number
    add_number(record, sketch, number)
    record.has_zeros |= abs(number) < SMALLEST_KEPT
    if _is_written_as_float(text, start, end):
        record.has_floats = True
        return _NO_ERROR
    record.has_non_ids = True
    return _NOT_ID if is_id_slot else _NO_ERROR


@inline
def _is_written_as_float(text: Padded[ByteArray], start: int, end: int) -> bool:
    has_point = find_either(text, start, end, POINT, POINT) < end
    return has_point or find_either(text, start, end, _LOWER_E, _UPPER_E) < end


@inline
def _put_slot(out: Padded[ByteArray], position: int, samples: SampleArrays, first_value: int, length: int) -> int:
    """Write a slot's count and its values, each followed by a space. Returns where they end."""
    position = put_count(out, position, length)
    for value in range(first_value, first_value + length):
        start, end = _text_range(samples, value)
        position = copy_short(out, position, samples.text, start, end - start)
        position = put_space(out, position)
    return position
