"""Finds the columns that have values for each box, in records whose format does not say.

One record cannot tell ``"category": [3, 7]`` from ``"size": [640, 480]`` if it has two boxes. A whole album can, as
only the first grows and shrinks with the boxes.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from feedmill.album.inputs.columns import BOXES, PER_FACE_COLUMNS, POINT_COLUMNS, STANDARD_TYPES
from feedmill.album.inputs.records import Record
from feedmill.album.settings import AlbumSettings
from feedmill.errors import SettingsError, question, setting


def item_count(value: Any) -> int:
    """Return the length of a list, or of an object's shortest list if that divides the others. Else 0."""
    if isinstance(value, dict):
        counts = set(map(item_count, value.values())) - {0}
        shortest = min(counts, default=0)
        return 0 if any(count % shortest for count in counts) else shortest
    return len(value) if isinstance(value, list | np.ndarray) else 0


def divides_among(value: Any, box_count: int) -> bool:
    """Return whether a list, or each list in an object, has equally many items for each box."""
    if isinstance(value, dict):
        return all(divides_among(items, box_count) for items in value.values())
    return item_count(value) % box_count == 0


def take_items(value: Any, places: Sequence[int], box_count: int) -> Any:
    """Return the items of some boxes, from a value that has equally many for each. What is no list stays."""
    if isinstance(value, dict):
        return {key: take_items(items, places, box_count) for key, items in value.items()}
    if not isinstance(value, list | np.ndarray):
        return value
    items = value.tolist() if isinstance(value, np.ndarray) else value
    per_box = len(items) // box_count
    return [item for place in places for item in items[place * per_box : (place + 1) * per_box]]


def box_columns_of(record: Record, album_columns: Sequence[str]) -> set[str]:
    """Return the columns that mean nothing without a record's boxes. A lone label may be the photo's."""
    if record.box_layout:
        return {*POINT_COLUMNS, *PER_FACE_COLUMNS, *record.box_layout.columns}
    columns = {*POINT_COLUMNS, *PER_FACE_COLUMNS, *album_columns} - {"label"}
    if item_count(record.values.get("label")) == record.box_count > 1:
        columns.add("label")
    return columns


def candidate_lengths(record: Record) -> dict[str, int]:
    """Return the length of a record's ``label`` and of its own lists, if they may belong to its boxes."""
    if record.box_layout or (record.values.get(BOXES) is None and BOXES not in record.array_files):
        return {}
    lengths = {column: item_count(value) for column, value in record.values.items()}
    for column, array in record.array_files.items():
        lengths[column] = array.file.size // array.item_bytes
    return {
        column: length
        for column, length in lengths.items()
        if length and (column == "label" or column not in STANDARD_TYPES)
    }


class AlbumBoxes(msgspec.Struct, frozen=True):
    """What an album's records, taken together, show of their boxes."""

    #: The columns beyond MindSpore's that have values for each box, in records with no ``box_layout``.
    columns: tuple[str, ...] = ()
    #: Whether ``annotate`` is to find the boxes for ``faces=True``.
    are_detected: bool = False


class _ColumnLengths:
    """How one column's lengths compare with the counts of boxes."""

    def __init__(self) -> None:
        #: How many records have each pair of a count of boxes and a length, and the first of them.
        self.records: Counter[tuple[int, int]] = Counter()
        self.examples: dict[tuple[int, int], str] = {}

    def add(self, record: Record, length: int) -> None:
        pair = record.box_count, length
        self.records[pair] += 1
        if pair not in self.examples:
            self.examples[pair] = record.file.url

    def doubt_or_answer(self) -> tuple[int, int] | bool:
        """Return whether the column has values for each box or, if that is in doubt, the pair to ask about."""
        box_counts = {box_count for box_count, _ in self.records}
        lengths = {length for _, length in self.records}
        if len(lengths) == 1 and len(box_counts) > 1:
            return False

        per_box = self._usual_per_box()
        exceptions = [(box_count, length) for box_count, length in self.records if length != per_box * box_count]
        if not exceptions:
            if per_box == 1 or len(box_counts) > 1:
                return True
            # Every record has the same count of boxes. Beside a lone one, a column cannot fall out of step.
            return False if box_counts == {1} else next(iter(self.records))

        # Any list of one item fits a lone box, so only records with several boxes are evidence.
        evidence = {pair: records for pair, records in self.records.items() if pair[0] > 1}
        fitting = sum(records for (box_count, length), records in evidence.items() if length == per_box * box_count)
        return exceptions[0] if fitting and 2 * fitting >= sum(evidence.values()) else False

    def _usual_per_box(self) -> int:
        """Return how many items most records have for each box, or 1 if none has a whole number."""
        ratios: Counter[int] = Counter()
        for (box_count, length), records in self.records.items():
            if box_count and length % box_count == 0:
                ratios[length // box_count] += records
        return max(ratios, key=lambda ratio: (ratios[ratio], -ratio), default=1)


class BoxColumnFinder:
    """Takes an album's good records one by one, and then says which of their columns have values for each box."""

    def __init__(self, settings: AlbumSettings) -> None:
        self._settings = settings
        self._given = settings.box_columns
        self._has_boxes = False
        self._columns: dict[str, _ColumnLengths] = defaultdict(_ColumnLengths)

    def add(self, record: Record) -> None:
        self._has_boxes = self._has_boxes or record.box_count > 0
        for column, length in candidate_lengths(record).items():
            self._columns[column].add(record, length)

    def result(self) -> AlbumBoxes:
        """Raises AmbiguousInputError for a column that can be read either way, unless ``box_columns`` is set."""
        columns = list(self._given or ())
        for column, lengths in self._columns.items():
            if column != "label" and self._given is not None:
                continue
            answer = lengths.doubt_or_answer()
            # A label needs no question: a record that has not one for each box keeps its own as the photo's.
            if isinstance(answer, tuple) and column != "label":
                raise _ask(column, *answer, lengths.examples[answer])
            if answer:
                columns.append(column)
        return AlbumBoxes(tuple(sorted(set(columns))), self._are_detected())

    def _are_detected(self) -> bool:
        settings = self._settings
        if not settings.faces or settings.annotate is None:
            return False
        if settings.annotate_on:
            return settings.annotate_on == "photos"
        return not self._has_boxes and not settings.write_back


def _ask(column: str, box_count: int, length: int, url: str) -> SettingsError:
    doubt = f"{column} has {length} values beside {box_count} boxes, and could belong to the boxes or to the photo"
    advice = (
        f"Name all columns of your own that have values for each box, such as {setting('box_columns', [column])}, "
        f"or set {setting('box_columns', [])} if there is none."
    )
    return question(url, None, None, doubt, advice)
