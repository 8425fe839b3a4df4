"""The keys of a spec, and the rules that they must keep. docs/slots.md describes them for users."""

import math
from collections import Counter
from itertools import pairwise
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import replace

from feedmill.slots.proto import MAX_SLOTS, SMALLEST_KEPT, Name, SlotShape
from feedmill.store.address import is_valid_name

_MAX_LIST_LENGTH = 1 << 20
_MAX_MODULUS = {"xxh32": 2**32, "xxh64": 2**63 - 1}
_MAX_FLOAT_PAD = 3.4e38
#: How many values each part of a timestamp has.
_TIME_VALUES = {"hour": 24, "weekday": 7}

Character = Annotated[
    str, Meta(pattern=r"\A[\x01-\t\x0b\x0c\x0e-\x7f]\Z", description="one ASCII character other than a line break")
]
ListLength = Annotated[int, Meta(ge=1, le=_MAX_LIST_LENGTH)]
NonzeroId = Annotated[int, Meta(ge=1, lt=2**62)]
TextFormat = Literal["delimited", "jsonl", "slot:value", "feasign:slot"]


class HashSpec(Struct, forbid_unknown_fields=True):
    """Makes the id ``first_id + function(prefix + text) % modulus``."""

    function: Literal["xxh32", "xxh64"] = "xxh32"
    modulus: Annotated[int, Meta(ge=1)] | None = None
    prefix: str = ""
    first_id: Annotated[int, Meta(ge=0, lt=2**62)] = 1

    def __post_init__(self) -> None:
        largest = _MAX_MODULUS[self.function]
        if self.modulus is None:
            self.modulus = largest
        if self.modulus > largest:
            raise ValueError(f"the modulus of {self.function} is at most {largest}")


class VocabularySpec(Struct, forbid_unknown_fields=True):
    """Makes the id ``first_id`` + the value's place in a vocabulary that only grows."""

    #: Slots that give the same name share a vocabulary. Default: the slot's name.
    name: Name | None = None
    min_count: Annotated[int, Meta(ge=1)] = 1
    unknown_id: NonzeroId = 1
    first_id: NonzeroId = 3
    # These are not written while they are unset, so that a spec stays equal to the one that older artifacts hold.
    max_size: Annotated[int, Meta(ge=1)] | UnsetType = UNSET
    #: Over how many partitions ``min_count`` adds up.
    count_over: Annotated[int, Meta(ge=2, le=1000)] | UnsetType = UNSET


class ColumnTransforms(Struct, forbid_unknown_fields=True, kw_only=True, omit_defaults=True):
    """What is done to a column, in the order that it is done. A slot's transforms are the defaults of its columns."""

    split: Character | None = None
    max_length: ListLength | None = None
    keep: Literal["first", "last"] | None = None
    width: ListLength | None = None
    fill: str | int | float | None = None
    time: Literal["hour", "weekday"] | None = None
    time_zone: str | None = None
    hash: HashSpec | None = None
    vocabulary: VocabularySpec | None = None
    clip: tuple[float | None, float | None] | None = None
    log1p: bool | None = None
    standardise: bool | None = None
    subtract: float | None = None
    divide_by: float | None = None
    buckets: Annotated[list[float], Meta(min_length=1)] | None = None
    quantiles: Annotated[int, Meta(ge=2, le=1000)] | None = None


class ColumnSpec(ColumnTransforms, kw_only=True):
    """A column of the input, with its transforms."""

    column: Name

    def __post_init__(self) -> None:
        self.column = str(self.column)

    @property
    def bucket_count(self) -> int:
        """The most buckets that its numbers can fall in, or 0 if it has none."""
        return len(self.buckets) + 1 if self.buckets else self.quantiles or 0

    def clip_bounds(self) -> tuple[float, float]:
        """Return the lowest and the highest number that ``clip`` leaves, which may be infinite."""
        low, high = self.clip or (None, None)
        return -math.inf if low is None else low, math.inf if high is None else high


class SlotSpec(ColumnTransforms, kw_only=True):
    """One slot of the line."""

    name: Name
    type: Literal["uint64", "float"] = "uint64"
    #: Default: a slot with a width is dense, and so is a float slot that is not split.
    dense: bool | None = None
    #: Default: the one column with the slot's name.
    columns: Annotated[list[Name | ColumnSpec], Meta(min_length=1)] | None = None
    #: In place of columns: every combination of these columns' values, as text for the hash or the vocabulary.
    cross: Annotated[list[Name | ColumnSpec], Meta(min_length=2, max_length=8)] | None = None
    pad: int | float | None = None
    allow_zero: bool = False
    #: The share of the rows to keep in which the slot's column, a label, is 0 or less. The slot holds a row's weight.
    keep_negatives: Annotated[float, Meta(ge=1e-6, le=1)] | None = None

    def __post_init__(self) -> None:
        self.name = str(self.name)
        inputs = self.inputs()
        if self.dense is None:
            has_width = any(column.width for column in inputs)
            has_lists = any(column.split or column.max_length for column in inputs)
            self.dense = has_width or (self.type == "float" and not has_lists)
        try:
            _check_name(self)
            _check_cross(self, inputs)
            _check_pad(self, inputs)
            _check_weight(self, inputs)
            for column in inputs:
                _check_time(column)
                _check_quantiles(self, column)
                _check_transforms(self, column)
            for column in self.outputs():
                _check_ids(self, column)
        except ValueError as error:
            raise ValueError(f"slot {self.name!r}: {error}") from None

    @property
    def keeps_zeros(self) -> bool:
        """Whether the slot may hold a zero: Paddle keeps those of a dense slot, and the user may accept their loss."""
        return self.dense or self.allow_zero

    @property
    def is_fitted(self) -> bool:
        """Whether the slot's values depend on something that is learnt from data."""
        columns = [*self.inputs(), *self.outputs()]
        return any(column.vocabulary or column.standardise or column.quantiles for column in columns)

    def inputs(self) -> list[ColumnSpec]:
        """Return the columns that the slot reads, each with all the transforms that apply to it."""
        inherited = set(ColumnTransforms.__struct_fields__)
        if self.cross:
            inherited -= {"hash", "vocabulary"}  # These apply to the cross itself.
        columns = []
        for entry in self.cross or self.columns or [self.name]:
            column = entry if isinstance(entry, ColumnSpec) else ColumnSpec(column=entry)
            defaults = {key: getattr(self, key) for key in inherited if getattr(column, key) is None}
            column = replace(column, **defaults)
            if column.time and self.type == "uint64" and not column.buckets:  # Each hour or day is a bucket.
                column = replace(column, buckets=[float(value) for value in range(1, _TIME_VALUES[column.time])])
            columns.append(column)
        return columns

    def outputs(self) -> list[ColumnSpec]:
        """Return what gives the slot its values: its columns, or else their cross."""
        if self.cross:
            return [ColumnSpec(column=self.name, hash=self.hash, vocabulary=self.vocabulary)]
        return self.inputs()

    def vocabulary_name(self, vocabulary: VocabularySpec) -> str:
        """Return the name of a vocabulary that this slot uses."""
        return str(self.name if vocabulary.name is None else vocabulary.name)

    def shape(self) -> SlotShape:
        """Return the slot as the proto declares it."""
        width = sum(column.width or 1 for column in self.outputs()) if self.dense else None
        return SlotShape(str(self.name), self.type, width)


class SlotsSpec(Struct, forbid_unknown_fields=True):
    """A whole spec."""

    slots: Annotated[list[SlotSpec], Meta(min_length=1, max_length=MAX_SLOTS)]
    #: The names of the columns, for files with no header.
    columns: list[Name] | None = None
    #: How text files are written. Default: detected from each one's first rows.
    format: TextFormat | None = None

    def __post_init__(self) -> None:
        _check_distinct("slots", [slot.name for slot in self.slots])
        if self.columns:
            self.columns = [str(name) for name in self.columns]
            _check_distinct("columns", self.columns)
            _check_columns_are_listed(self.slots, set(self.columns))
        if sum(slot.keep_negatives is not None for slot in self.slots) > 1:
            raise ValueError("only one slot can have keep_negatives")
        self.vocabularies()  # It checks that shared vocabularies agree.

    @property
    def is_fitted(self) -> bool:
        return any(slot.is_fitted for slot in self.slots)

    def input_columns(self) -> list[str]:
        """Return the names of the columns that the slots read, sorted."""
        return sorted({str(column.column) for slot in self.slots for column in slot.inputs()})

    def vocabularies(self) -> dict[str, VocabularySpec]:
        """Return the settings of each vocabulary, by its name."""
        vocabularies: dict[str, VocabularySpec] = {}
        for slot in self.slots:
            for column in slot.outputs():
                if column.vocabulary is None:
                    continue
                name = slot.vocabulary_name(column.vocabulary)
                vocabulary = replace(column.vocabulary, name=name)
                if vocabularies.setdefault(name, vocabulary) != vocabulary:
                    raise ValueError(f"the slots that share the vocabulary {name!r} give it different settings")
        return vocabularies


def _check_distinct(what: str, names: list[Name]) -> None:
    commonest, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"two {what} are named {commonest!r}")


def _check_columns_are_listed(slots: list[SlotSpec], listed: set[Name]) -> None:
    for slot in slots:
        for column in slot.inputs():
            if column.column not in listed:
                raise ValueError(f"a slot reads the column {column.column!r}, which is not among columns")


def _check_name(slot: SlotSpec) -> None:
    if not slot.name or not str(slot.name).isprintable():
        raise ValueError("a name is printable text")


def _check_cross(slot: SlotSpec, inputs: list[ColumnSpec]) -> None:
    if not slot.cross:
        return
    if slot.columns:
        raise ValueError("give columns or cross, not both")
    if slot.dense:
        raise ValueError("a cross is sparse, and has no width")
    if not (slot.hash or slot.vocabulary) or any(column.hash or column.vocabulary for column in inputs):
        raise ValueError("a cross needs hash or vocabulary, on the slot and not on its columns")


def _check_pad(slot: SlotSpec, inputs: list[ColumnSpec]) -> None:
    if slot.pad is None:
        return
    if slot.dense and not (len(inputs) == 1 and inputs[0].width):
        raise ValueError(
            "a dense slot has a pad only to bring one column's list up to its width. Use fill for blank cells"
        )
    if slot.type == "uint64" and not (isinstance(slot.pad, int) and 0 <= slot.pad < 2**64):
        raise ValueError("pad must be an id")
    if not abs(slot.pad) < _MAX_FLOAT_PAD:
        raise ValueError("pad must be a finite float32")
    if abs(slot.pad) < SMALLEST_KEPT and not slot.keeps_zeros:
        raise ValueError("Paddle's InMemoryDataset drops a pad of 0. Use another, or set allow_zero")


def _check_weight(slot: SlotSpec, inputs: list[ColumnSpec]) -> None:
    if slot.keep_negatives is None:
        return
    if slot.type != "float" or not slot.dense or inputs != [ColumnSpec(column=inputs[0].column)]:
        raise ValueError("keep_negatives needs type: float, and the label as the one column, with no transform")


def _check_time(column: ColumnSpec) -> None:
    if column.time and (column.hash or column.vocabulary):
        raise ValueError("time gives ids by itself, and takes no hash or vocabulary")
    if column.time_zone is None:
        return
    if not column.time:
        raise ValueError("time_zone needs time")
    try:
        ZoneInfo(column.time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"expected a time_zone such as Europe/Oslo, but found {column.time_zone!r}") from None


def _check_quantiles(slot: SlotSpec, column: ColumnSpec) -> None:
    if not column.quantiles:
        return
    others = (column.time, column.clip, column.log1p, column.subtract, column.divide_by, column.buckets)
    if any(step is not None for step in others):
        raise ValueError("quantiles takes the place of buckets, and goes with no time and no arithmetic")
    if slot.cross and slot.vocabulary:
        raise ValueError("a cross with quantiles needs hash, as both they and a vocabulary are fitted in one pass")


def _check_transforms(slot: SlotSpec, column: ColumnSpec) -> None:
    """Check the transforms that cut a column into items and do arithmetic on them."""
    arithmetic = (column.clip, column.log1p, column.subtract, column.divide_by)
    if slot.type == "uint64" and not column.buckets and any(step is not None for step in arithmetic):
        raise ValueError("clip, log1p, subtract and divide_by need type: float, or buckets")
    if column.standardise and slot.type != "float":
        raise ValueError("standardise needs type: float")
    if column.standardise and (column.subtract is not None or column.divide_by is not None):
        raise ValueError("standardise takes the place of subtract and divide_by")
    if column.keep and not column.max_length:
        raise ValueError("keep needs max_length")
    if column.split and slot.dense and not column.width:
        raise ValueError("a dense slot cannot be split unless it has a width")
    if column.width and not slot.dense:
        raise ValueError("a slot with a width is dense. To shorten a sparse one, use max_length")
    if column.width and column.max_length and column.width > column.max_length:
        raise ValueError("max_length is less than width")
    if column.divide_by == 0 or not math.isfinite(column.subtract or 0) or not math.isfinite(column.divide_by or 1):
        raise ValueError("subtract and divide_by are finite, and divide_by cannot be 0")
    lowest, highest = column.clip_bounds()
    if not lowest <= highest:
        raise ValueError("clip is [lowest, highest]")
    boundaries = [-math.inf, *(column.buckets or [])]
    if not all(lower < upper for lower, upper in pairwise(boundaries)):
        raise ValueError("buckets lists the boundaries in rising order")


def _check_ids(slot: SlotSpec, column: ColumnSpec) -> None:
    """Check the transforms that make ids."""
    steps = [step for step in ("hash", "vocabulary", "buckets", "quantiles") if getattr(column, step)]
    if len(steps) > 1:
        raise ValueError(f"give {steps[0]} or {steps[1]}, not both")
    if steps and slot.type == "float":
        raise ValueError(f"{steps[0]} gives ids, so it needs type: uint64")
    if column.hash and column.hash.first_id == 0 and not slot.keeps_zeros:
        raise ValueError("Paddle's InMemoryDataset drops id 0. Use first_id: 1, or set allow_zero")
    vocabulary = column.vocabulary
    if vocabulary is None:
        return
    if not is_valid_name(slot.vocabulary_name(vocabulary)):
        raise ValueError("give its vocabulary a name of letters, digits and _")
    if max(vocabulary.unknown_id, slot.pad or 0) >= vocabulary.first_id:
        raise ValueError(f"pad and unknown_id must be below the vocabulary's first_id, {vocabulary.first_id}")


def check_pad_is_free(slot: SlotSpec) -> None:
    """Raise ValueError if a slot's hash or buckets can give its pad to a real value.

    This is no part of ``SlotSpec``, which must also load the specs of artifacts that release 0.1.0 stored.
    """
    if slot.pad is None:
        return
    for column in slot.outputs():
        # Over a hash's whole range, a value is no likelier to meet the pad than to meet any one other value.
        if column.hash and column.hash.modulus != _MAX_MODULUS[column.hash.function]:
            ids = range(column.hash.first_id, column.hash.first_id + (column.hash.modulus or 0))
        elif column.bucket_count:
            ids = range(1, column.bucket_count + 1)
        else:
            continue
        if slot.pad in ids:
            raise ValueError(
                f"slot {slot.name!r}: its values get the ids {ids[0]} to {ids[-1]}, so a real one could be taken for "
                f"the pad {slot.pad}. Use pad: {ids.stop}"
            )
