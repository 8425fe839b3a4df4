"""The default statistics of a table, by which a new version is accepted or rejected."""

from dataclasses import dataclass, replace

from feedmill.params.settings import DEFAULT_MAX_SHRINK
from feedmill.params.table.changes import KeyChanges
from feedmill.params.table.layer_writer import NewLayer
from feedmill.params.table.layout import TableLayout
from feedmill.params.table.measuring import VectorSample
from feedmill.params.table.sample import KeySample
from feedmill.params.table.served import ServedTable
from feedmill.params.table.side_files import Slots
from feedmill.runtime.checks.statistics import MIN_ROWS, Bounds, Statistic, amount, span
from feedmill.runtime.checks.vectors import VectorProfile, vector_statistics

_MAX_SLOTS_NAMED = 10
#: To lose more is a new start and no daily turnover, however often a person has accepted it.
_MAX_TURNOVER = 0.95
#: A table that shrinks by more has lost its keys, and not replaced them.
_SIZE_FACTOR = 2.5
#: How much the norms of a first, short training may grow when the next one goes on from it.
_COLD_START_NORM_FACTOR = 10


@dataclass(frozen=True)
class NewTable:
    """What the statistics and the manifest need to know of the version that a run makes."""

    layout: TableLayout
    key_count: int
    slots: Slots
    sample: KeySample


def base_statistics(
    new: NewTable, served: ServedTable | None, changes: KeyChanges, max_shrink: float, is_cold_start: bool
) -> list[Statistic]:
    """Return a base's statistics. Those of a delta's own vectors have no value, so that one ``expect`` fits both.

    :param is_cold_start: Whether the vectors are embeddings that were trained from random ones.
    """
    nothing = VectorSample.joined([]).profile(rows=0)
    statistics = [
        _lost_slots(new, served, max_shrink),
        *_of_whole_table(new, served),
        *_of_changed_vectors(nothing, nothing, []),
    ]
    if is_cold_start:
        statistics = [_with_room_to_grow(statistic) for statistic in statistics]
    return [_lost_keys(new, served, changes, max_shrink), *_exempt_if_few(statistics, new.key_count)]


def delta_statistics(
    new: NewTable, served: ServedTable, delta: NewLayer, input_rows: int, max_shrink: float
) -> list[Statistic]:
    """Return a delta's statistics."""
    assert served.sample is not None
    changed = delta.changes.changed
    of_served = _of_vectors(served.layout, served.key_count, served.sample)
    statistics = [
        _lost_slots(new, served, max_shrink),
        *_of_whole_table(new, served),
        *_of_changed_vectors(delta.vectors.profile(changed), delta.replaced.profile(changed), of_served),
    ]
    return [_lost_keys(new, served, delta.changes, max_shrink), *_exempt_if_few(statistics, input_rows)]


def _with_room_to_grow(statistic: Statistic) -> Statistic:
    if statistic.name != "norm.mean" or statistic.allows is None or statistic.value is None:
        return statistic
    return replace(statistic, allows=Bounds(statistic.allows.low, _COLD_START_NORM_FACTOR * statistic.value))


def _exempt_if_few(statistics: list[Statistic], input_rows: int) -> list[Statistic]:
    """Leave it to ``max_shrink`` alone to stop an input of a few rows."""
    if input_rows >= MIN_ROWS:
        return statistics
    return [replace(statistic, is_exempt=True) for statistic in statistics]


def _of_whole_table(table: NewTable, served: ServedTable | None) -> list[Statistic]:
    """Return the statistics that are compared with the baseline, whether bases or deltas have made that."""
    keys = amount("keys", table.key_count, is_main=True)
    if keys.allows is not None:
        keys = replace(keys, allows=Bounds(None, keys.allows.high))  # How far it may fall is for max_shrink to say.
    of_vectors = _of_vectors(table.layout, table.key_count, table.sample)
    if served is None or served.sample is None or served.artifact.manifest.checks:
        return [keys, *of_vectors]
    # Release 0.1.0 recorded no statistics for a baseline, but its sample gives some.
    of_served = _of_vectors(served.layout, served.key_count, served.sample)
    return [keys, *map(_held_to, of_vectors, of_served)]


def _held_to(statistic: Statistic, earlier: Statistic) -> Statistic:
    if statistic.basis != earlier.basis:
        return statistic
    return replace(statistic, required=earlier.allows, is_change=True)


def _of_vectors(layout: TableLayout, key_count: int, sample: KeySample) -> list[Statistic]:
    profile = VectorProfile(key_count, sample.rows["norm"], layout.largest_value, layout.alignment)
    return vector_statistics(profile, basis=[layout.dim, layout.counters])


def _of_changed_vectors(written: VectorProfile, replaced: VectorProfile, of_served: list[Statistic]) -> list[Statistic]:
    """Return the statistics of the vectors that a delta changes, which are too few to move those of the table.

    A delta's keys are the busy ones, and are seldom typical. So its vectors pass if they are like the ones that they
    replace, or like the table's, or lie between.
    """
    earlier = [*vector_statistics(replaced), *of_served]
    statistics = []
    for statistic in vector_statistics(written):
        if statistic.name == "largest_value":
            continue  # The table's own is exact.
        ranges = [past.allows for past in earlier if past.name == statistic.name and past.allows]
        required = span(ranges) if ranges and written.rows >= MIN_ROWS else None
        name = f"changed.{statistic.name}"
        statistics.append(replace(statistic, name=name, required=required, allows=None, is_change=True, is_main=False))
    return statistics


def _lost_keys(new: NewTable, served: ServedTable | None, changes: KeyChanges, max_shrink: float) -> Statistic:
    """Return the share of the served keys that are gone.

    New keys make up for lost ones where the kind of key was changed on purpose. They also do in a small table, which
    any other of its size may replace, unless ``max_shrink`` was lowered.
    """
    if served is None or not served.key_count:
        return Statistic(name="lost_keys", value=None)
    is_strict = served.key_count >= MIN_ROWS or max_shrink < DEFAULT_MAX_SHRINK
    if is_strict and new.layout.key_kind == served.layout.key_kind:
        lost = changes.removed
    else:
        lost = max(0, served.key_count - new.key_count)
    hint = (
        f"The new table has {new.key_count:,} keys in place of {served.key_count:,}, and lacks {lost:,} of those. "
        "If that is meant, raise max_shrink."
    )
    lost_share = lost / served.key_count
    required = Bounds(None, max_shrink)
    statistic = Statistic(name="lost_keys", value=lost_share, required=required, is_change=True, hint=hint)
    if max_shrink != DEFAULT_MAX_SHRINK:
        return replace(statistic, basis=max_shrink)
    keeps_its_size = new.key_count * _SIZE_FACTOR >= served.key_count
    if keeps_its_size and max_shrink < lost_share < _MAX_TURNOVER:
        # If this version is accepted, keys turn over that fast. The next one must keep half as many.
        return replace(statistic, allows=Bounds(None, min(_MAX_TURNOVER, (1 + lost_share) / 2)))
    return statistic


def _lost_slots(new: NewTable, served: ServedTable | None, max_shrink: float) -> Statistic:
    """Return how many of the served slots have no key left."""
    if served is None or served.slots is None or new.layout.key_kind != served.layout.key_kind:
        return Statistic(name="lost_slots", value=None)
    # A table's only slot goes only with all of its keys, which max_shrink judges.
    lost = sorted(served.slots.filled - new.slots.filled) if new.key_count else []
    may_lose_anything = served.key_count < MIN_ROWS or max_shrink == 1
    required = None if may_lose_anything else Bounds(None, 0)
    hint = f"No key is left in slot {', '.join(map(str, lost[:_MAX_SLOTS_NAMED]))}."
    return Statistic(name="lost_slots", value=len(lost), required=required, is_change=True, hint=hint)
