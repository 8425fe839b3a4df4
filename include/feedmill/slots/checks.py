"""The statistics by which a MultiSlot version is judged, and how far each may move. docs/slots.md lists them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from feedmill.runtime.checks.statistics import ABOVE_ZERO, ANY_VALUE, MIN_ROWS, Bounds, Statistic, share
from feedmill.slots.encode.program import ID, Feature
from feedmill.slots.proto import SlotShape
from feedmill.slots.spec.model import SlotSpec
from feedmill.slots.statistics.columns import MIN_CAP_FACTOR, NumberSummary, summarise_numbers
from feedmill.slots.statistics.distinct import estimate_distinct
from feedmill.slots.statistics.slots import SlotStatistics, fill_rate_of


class _MeanRoom(NamedTuple):
    """By what factor a mean may always move."""

    factor: float
    first_week_factor: float | None


# A counter that began at 0 triples on its second day, and a holiday doubles that.
_ROOM = _MeanRoom(2.5, 10)
# A generator may have taken a logarithm, which hides most of a change.
_GENERATED_ROOM = _MeanRoom(1.5, None)
_RATE_FACTOR = 2.5
# Integers from this size on may be ids, whose mean drifts freely. Cents still show.
_LEAST_LIKELY_ID = 256
_ID_MEAN_FACTOR = 20
#: A mean may also move by this many standard deviations, which makes room for a heavy tail.
_MEAN_DEVIATIONS = 1.5
_STD_FACTOR = 5
_FIRST_WEEK_STD_FACTOR = 20
#: How many far outliers may come or go between two versions.
_STRAY_OUTLIERS = 4
#: The mean of fewer numbers other than 0 is mostly chance.
_MIN_NONZERO = 100

#: The share of values that the vocabulary knew may fall to this part of itself.
_KNOWN_SHARE_KEPT = 0.4
#: A slot with fewer ids, such as the week's campaigns, may replace them all at once.
_FEW_IDS = 32
#: A slot with fewer ids, such as the name of a holiday, has no format to speak of. A slot of many ids never has so few.
_MIN_DISTINCT_IDS = 4
_NEW_FORMAT_RISE = 0.5

#: How many of the slots' statistics the report draws over the series.
_MAIN_STATISTICS = 2


class VocabularyHistory(NamedTuple):
    """What gives meaning to the share of a slot's values that are new."""

    #: Equal for runs whose vocabularies have only grown from each other, in the same way.
    basis: Any
    was_empty: bool
    #: The share of the values that the run has added whose format is new to the vocabulary.
    new_format_share: float


def spec_statistics(
    slots: list[SlotSpec],
    features: list[Feature],
    statistics: SlotStatistics,
    row_count: int,
    vocabularies: dict[str, VocabularyHistory],
) -> list[Statistic]:
    """Return the statistics of a spec's slots.

    :param vocabularies: For each slot that has a vocabulary, by its name.
    """
    inputs_of_slot: dict[Any, dict[int, Feature]] = {slot.name: {} for slot in slots}
    for index, feature in enumerate(features):
        if feature.slot and not feature.is_cross:
            inputs_of_slot[feature.slot.name][index] = feature

    found = []
    for slot, record, sketch in zip(slots, statistics.records, statistics.sketches, strict=True):
        name = str(slot.name)
        basis = msgspec.to_builtins(slot)
        hint = "Check the names of the slot's columns, and whether the export still fills them."
        found.append(
            share(f"{name}.fill_rate", fill_rate_of(record), row_count, required=ABOVE_ZERO, basis=basis, hint=hint)
        )
        found += _column_statistics(name, inputs_of_slot[slot.name], statistics, row_count)
        distinct = estimate_distinct(sketch)
        if slot.shape().type != "float":
            found.append(_distinct_ids(name, distinct, row_count, basis))
        if name in vocabularies:
            found.append(_new_rate(name, record, distinct, vocabularies[name], basis))
            found.append(_new_format_rate(name, record, distinct, vocabularies[name], basis))
    return _ready_to_judge(found)


def generator_statistics(
    shapes: list[SlotShape], columns_of_slots: list[range], statistics: SlotStatistics, row_count: int, basis: Any
) -> list[Statistic]:
    """Return the statistics of a generator's slots.

    :param columns_of_slots: For each slot, its columns in the statistics. With several, each is one place in the slot.
    """
    found = []
    for shape, columns, sketch in zip(shapes, columns_of_slots, statistics.sketches, strict=True):
        if shape.type != "float":
            found.append(_distinct_ids(shape.name, estimate_distinct(sketch), row_count, basis))
        records = statistics.columns[columns.start : columns.stop]
        parts = {shape.name: records}
        if len(columns) > 1 and shape.dense_width == len(columns):
            parts |= {f"{shape.name}.{place}": records[place : place + 1] for place in range(len(columns))}
        for name, part in parts.items():
            numbers = summarise_numbers(part)
            found.append(_generated_fill_rate(name, numbers, row_count, basis))
            if shape.type == "float" or shape.dense_width:
                found += _mean_and_std(name, numbers, row_count, shape.type != "float", _GENERATED_ROOM, basis)
    return _ready_to_judge(found)


def _generated_fill_rate(name: str, numbers: NumberSummary, row_count: int, basis: Any) -> Statistic:
    """Return the share of values other than 0, which a generator writes for a blank. A label's 0 is no blank."""
    fill_rate = share(f"{name}.fill_rate", numbers.nonzero / numbers.values, row_count, basis=basis)
    if numbers.std == 0 and fill_rate.allows:
        return replace(fill_rate, allows=ANY_VALUE)
    if numbers.std > 0 and numbers.is_flag:
        return replace(fill_rate, value=1, allows=None)
    return fill_rate


def _column_statistics(
    slot: str, inputs: dict[int, Feature], statistics: SlotStatistics, row_count: int
) -> Iterator[Statistic]:
    """Yield the statistics of a slot's columns. Several are judged one by one, as together they would hide a change."""
    measured = [index for index, feature in inputs.items() if feature.is_measured]
    if len(inputs) > 1 and measured:
        together = summarise_numbers(statistics.columns[measured])
        yield Statistic(name=f"{slot}.mean", value=together.mean if together.values else None)
        yield Statistic(name=f"{slot}.std", value=together.std if together.values else None)

    for index, feature in inputs.items():
        name = slot
        basis = msgspec.to_builtins(feature.transforms)
        if len(inputs) > 1:
            name = f"{slot}.{feature.transforms.column}"
            fill_rate = 1 - int(statistics.columns["blanks"][index]) / row_count
            yield share(f"{name}.fill_rate", fill_rate, row_count, basis=basis)
        if feature.is_measured:
            numbers = summarise_numbers(statistics.columns[[index]])
            yield from _mean_and_std(name, numbers, row_count, feature.kind == ID, _ROOM, basis)


def _mean_and_std(
    name: str, numbers: NumberSummary, row_count: int, are_integers: bool, room: _MeanRoom, basis: Any
) -> list[Statistic]:
    """Return the mean and the standard deviation of a column."""
    mean = Statistic(name=f"{name}.mean", value=numbers.mean if numbers.values else None, basis=basis)
    std = Statistic(name=f"{name}.std", value=numbers.std if numbers.values else None, basis=basis)
    std = replace(std, first_week_factor=_FIRST_WEEK_STD_FACTOR)
    if row_count < MIN_ROWS or numbers.values == 0:
        return [mean, std]

    if numbers.is_flag and numbers.std > 0:
        rate = share(mean.name, numbers.mean, min(row_count, numbers.values), factor=_RATE_FACTOR, points=0.25)
        return [replace(mean, allows=rate.allows, is_main=True), std]
    if numbers.nonzero == 0:
        mean = replace(mean, trials=numbers.values)
    if numbers.std == 0 or numbers.nonzero < _MIN_NONZERO:
        # A column with one value, such as the weekday, may have any other tomorrow.
        return [replace(mean, allows=ANY_VALUE), replace(std, allows=ANY_VALUE)]
    hint = "Check the column's unit."
    if are_integers and numbers.largest >= _LEAST_LIKELY_ID:
        return [replace(mean, allows=_mean_range(numbers, _ID_MEAN_FACTOR), hint=hint), replace(std, allows=ANY_VALUE)]
    return [
        replace(mean, allows=_mean_range(numbers, room.factor), first_week_factor=room.first_week_factor, hint=hint),
        replace(std, allows=_std_range(numbers)),
    ]


def _mean_range(numbers: NumberSummary, factor: float) -> Bounds:
    rise = max((factor - 1) * abs(numbers.mean), _MEAN_DEVIATIONS * numbers.std)
    high = numbers.mean + rise
    if numbers.has_negatives:
        return Bounds(numbers.mean - rise, high)
    return Bounds(numbers.mean * (numbers.mean / high), high)  # It may fall by the factor by which it may rise.


def _std_range(numbers: NumberSummary) -> Bounds:
    """Return the range of a standard deviation, which a few outliers can make up by themselves."""
    outlier_share = _STRAY_OUTLIERS / numbers.values
    farthest = numbers.largest + abs(numbers.mean) if numbers.has_negatives else numbers.largest
    without_outliers = math.sqrt(max(0.0, numbers.std**2 - outlier_share * farthest**2))
    likely_cap = 2 * MIN_CAP_FACTOR * math.hypot(numbers.mean, numbers.std)
    with_outliers = likely_cap * math.sqrt(_STRAY_OUTLIERS / numbers.nonzero)  # Zeros do not lower the cap.
    return Bounds(without_outliers / _STD_FACTOR, max(numbers.std * _STD_FACTOR, with_outliers))


def _new_rate(slot: str, record: Any, distinct: int, history: VocabularyHistory, slot_basis: Any) -> Statistic:
    """Return the share of a slot's values that its vocabulary did not hold before this run."""
    looked_up = int(record["looked_up"])
    new_rate = _new_share(record)
    statistic = Statistic(
        name=f"{slot}.new_rate",
        value=new_rate,
        basis=[slot_basis, history.basis],
        hint="Check whether the ids have changed their format.",
        is_main=True,
    )
    if history.was_empty or looked_up < MIN_ROWS:
        return statistic
    if distinct < _FEW_IDS:
        return replace(statistic, allows=ANY_VALUE)
    known = 1 - new_rate
    if new_rate == 0:
        # It may be a second run on the same rows. Then the values that recur within them are the better guide.
        known = max(1 - distinct / looked_up, 0.1)
    least_known = share("", known, looked_up, factor=1 / _KNOWN_SHARE_KEPT, points=1).allows
    assert least_known is not None
    return replace(statistic, allows=Bounds(None, 1 - (least_known.low or 0)))


def _new_format_rate(slot: str, record: Any, distinct: int, history: VocabularyHistory, slot_basis: Any) -> Statistic:
    """Return the share of a slot's values that are new and unlike the earlier ones. Even a first run can limit it."""
    rate = _new_share(record) * history.new_format_share
    statistic = Statistic(
        name=f"{slot}.new_format_rate",
        value=rate,
        basis=[slot_basis, history.basis],
        hint="That share of the ids has other kinds of character than the vocabulary's. Has their format changed?",
    )
    if record["looked_up"] < MIN_ROWS:
        return statistic
    if distinct < _MIN_DISTINCT_IDS:
        return replace(statistic, allows=ANY_VALUE)
    return replace(statistic, allows=Bounds(None, rate + _NEW_FORMAT_RISE))


def _new_share(record: Any) -> float:
    return min(1.0, int(record["new"]) / max(int(record["looked_up"]), 1))


def _distinct_ids(slot: str, distinct: int, row_count: int, basis: Any) -> Statistic:
    """Return the count of a slot's ids. It follows the traffic, so only a collapse to next to none fails."""
    hint = "A placeholder may have taken the place of the ids, or a vocabulary may know none of them."
    statistic = Statistic(name=f"{slot}.distinct", value=distinct, basis=basis, hint=hint)
    if row_count < MIN_ROWS:
        return statistic
    return replace(statistic, allows=ANY_VALUE if distinct < _FEW_IDS else Bounds(_MIN_DISTINCT_IDS, None))


def _ready_to_judge(statistics: list[Statistic]) -> list[Statistic]:
    """Keep the first statistic of each name, as a slot may read a column twice, and the first few as main ones."""
    by_name: dict[str, Statistic] = {}
    main_count = 0
    for statistic in statistics:
        main_count += statistic.is_main
        is_surplus = statistic.is_main and main_count > _MAIN_STATISTICS
        by_name.setdefault(statistic.name, replace(statistic, is_main=False) if is_surplus else statistic)
    return list(by_name.values())
