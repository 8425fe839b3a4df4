"""Compiles a spec into the arrays of records that the kernels read."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from feedmill.compute.arrays import Array, ByteArray, Float64Array
from feedmill.slots.encode.time_zones import zone_table
from feedmill.slots.inputs.wanted import BARE_WORDS, LITERALS, NO_BRACKETS, WantedColumn
from feedmill.slots.proto import Name
from feedmill.slots.spec.model import ColumnSpec, HashSpec, SlotSpec, SlotsSpec

# A feature's kind says what it makes of its items.
TEXT = 0  # Nothing: they are parts of a cross.
INSTANCE_ID = 1
ID = 2
NUMBER = 3
BUCKET = 4
XXH32 = 5
XXH64 = 6
VOCABULARY = 7

# The part of a timestamp that a feature takes as its number.
NO_TIME = 0
HOUR = 1
WEEKDAY = 2
_TIME_PARTS = {None: NO_TIME, "hour": HOUR, "weekday": WEEKDAY}

#: A hash's prefix is followed by this many zero bytes, so that a whole word can be loaded from any place in it.
PREFIX_PADDING = 8

UNLIMITED_LENGTH = 2**31

#: One element of ``EncoderProgram.features`` and of ``EncoderProgram.slots``, as a kernel sees it.
FeatureRecord = Any
SlotRecord = Any

_FEATURE_RECORD = np.dtype(
    [
        ("kind", np.int64),
        ("split", np.int64),  # The byte between items, or 0.
        ("max_length", np.int64),
        ("width", np.int64),  # How many items a row must have, or 0 for any number.
        ("fill_start", np.int64),  # The fill and the prefix are ranges of EncoderProgram.constants.
        ("fill_end", np.int64),
        ("prefix_start", np.int64),
        ("prefix_end", np.int64),
        ("boundaries_start", np.int64),  # A range of EncoderProgram.boundaries.
        ("boundaries_end", np.int64),
        ("time_part", np.int64),
        ("zone_start", np.int64),  # A range of EncoderProgram.zones.
        ("zone_end", np.int64),
        ("factors_start", np.int64),  # The range of features that a cross combines. Otherwise both are 0.
        ("factors_end", np.int64),
        ("modulus", np.uint64),
        ("first_id", np.uint64),
        ("clip_low", np.float64),
        ("clip_high", np.float64),
        ("subtract", np.float64),
        ("divide_by", np.float64),
        ("negative_weight", np.float64),  # For the slot of weights, that of a negative row. Otherwise 0.
        ("keeps_last", np.bool_),
        ("has_fill", np.bool_),
        ("has_pad", np.bool_),
        ("log1p", np.bool_),
        ("allow_zero", np.bool_),
        ("is_measured", np.bool_),
    ],
    align=True,
)
_SLOT_RECORD = np.dtype(
    [
        ("features_start", np.int64),  # The range of features whose values the slot holds.
        ("features_end", np.int64),
        ("min_length", np.int64),  # A row with fewer values is padded.
        ("pad", np.uint64),  # An id, or the bits of a float64.
        ("has_pad", np.bool_),
        ("is_float", np.bool_),
    ],
    align=True,
)


class EncoderProgram(NamedTuple):
    """A spec in the form that kernels can read."""

    slots: Array
    #: In the order of ``list_features``.
    features: Array
    #: The text of all fills and prefixes.
    constants: ByteArray
    #: The boundaries of all buckets.
    boundaries: Float64Array
    #: The ``zone_table`` of each feature that reads timestamps.
    zones: Float64Array


class Feature(NamedTuple):
    """One column with its transforms, or a cross of other features."""

    #: None for the instance id.
    slot: SlotSpec | None
    transforms: ColumnSpec
    kind: int
    #: For a cross, the indices of the features that it combines.
    factors: range = range(0)

    @property
    def is_cross(self) -> bool:
        return len(self.factors) > 0

    @property
    def is_measured(self) -> bool:
        """Whether the mean of its values may say something. They are numbers, or integers that could be a label."""
        if self.transforms.time:
            return False  # An hourly run has another hour each time.
        if self.kind != ID or self.slot is None:
            return self.kind in (NUMBER, BUCKET)
        return self.slot.dense or (self.slot.allow_zero and self.slot.pad is None)

    @property
    def title(self) -> str:
        """The feature's name in messages."""
        column = self.transforms.column
        if self.slot is None:
            return f"instance id {column}"
        if column == self.slot.name:
            return f"slot {column}"
        return f"slot {self.slot.name}, column {column}"

    def wanted_column(self) -> WantedColumn:
        """Return the column that the feature reads, and the form in which it can take it."""
        name = str(self.transforms.column)
        if self.transforms.split or self.transforms.time or self.kind not in (ID, NUMBER, BUCKET):
            return WantedColumn(name, "text", self._bracket_rule())
        return WantedColumn(name, "id" if self.kind == ID else "number", self._bracket_rule())

    def _bracket_rule(self) -> int:
        """Return which cells in brackets are lists. ``[deleted]`` is one only where the spec expects lists."""
        transforms = self.transforms
        if self.slot is None or transforms.split not in (None, ",", " "):
            return NO_BRACKETS
        if transforms.split == "," or (transforms.split is None and (transforms.max_length or transforms.width)):
            return BARE_WORDS
        is_one_text = self.slot.dense and not transforms.width and self.kind not in (ID, NUMBER, BUCKET)
        return NO_BRACKETS if is_one_text else LITERALS


def list_features(spec: SlotsSpec, instance_id: str | None) -> list[Feature]:
    """Return a spec's features: any instance id, then the others that read a column, and then the crosses."""
    features = []
    if instance_id is not None:
        features.append(Feature(None, ColumnSpec(column=instance_id), INSTANCE_ID))
    crosses = []
    for slot in spec.slots:
        first = len(features)
        features += [Feature(slot, column, _kind_of(slot, column)) for column in slot.inputs()]
        if slot.cross:
            (cross,) = slot.outputs()
            crosses.append(Feature(slot, cross, _kind_of(slot, cross), range(first, len(features))))
    return features + crosses


def _kind_of(slot: SlotSpec, column: ColumnSpec) -> int:
    if column.hash:
        return XXH32 if column.hash.function == "xxh32" else XXH64
    if column.vocabulary:
        return VOCABULARY
    if column.bucket_count:
        return BUCKET
    if slot.cross:
        return TEXT
    return NUMBER if slot.type == "float" else ID


def compile_program(spec: SlotsSpec, features: list[Feature]) -> EncoderProgram:
    """Return the program of a spec, given its ``list_features``."""
    constants = bytearray()
    boundaries: list[float] = []
    zones: list[int] = []
    feature_fields = [_feature_fields(feature, constants, boundaries, zones) for feature in features]

    features_of_slot: dict[Name, list[int]] = defaultdict(list)
    for index, feature in enumerate(features):
        if feature.slot is None:
            continue
        if feature.is_cross or not feature.slot.cross:  # The factors of a cross are not written themselves.
            features_of_slot[feature.slot.name].append(index)
    slot_fields = [_slot_fields(slot, features_of_slot[slot.name]) for slot in spec.slots]

    return EncoderProgram(
        _as_records(slot_fields, _SLOT_RECORD),
        _as_records(feature_fields, _FEATURE_RECORD),
        np.array(constants, np.uint8),
        np.array(boundaries, np.float64),
        np.array(zones, np.float64),
    )


def _as_records(rows: list[dict[str, Any]], dtype: np.dtype[Any]) -> Array:
    records = np.zeros(len(rows), dtype)
    for name in rows[0]:
        records[name] = np.array([row[name] for row in rows], dtype[name])
    return records


def _slot_fields(slot: SlotSpec, features: list[int]) -> dict[str, Any]:
    pad = slot.pad or 0
    return {
        "features_start": features[0],
        "features_end": features[-1] + 1,
        "min_length": slot.shape().dense_width or 1,
        "pad": int(np.float64(pad).view(np.uint64)) if slot.type == "float" else pad,
        "has_pad": slot.pad is not None,
        "is_float": slot.type == "float",
    }


def _feature_fields(
    feature: Feature, constants: bytearray, boundaries: list[float], zones: list[int]
) -> dict[str, Any]:
    """Return the fields of a feature's record, and append its texts, boundaries and zone to those of all features."""
    slot = feature.slot
    transforms = feature.transforms
    is_dense = slot is None or slot.dense
    hashing = transforms.hash or HashSpec()
    clip_low, clip_high = transforms.clip_bounds()

    fill_start = len(constants)
    if transforms.fill is not None:
        constants += str(transforms.fill).encode()
    prefix_start = len(constants)
    constants += hashing.prefix.encode() + bytes(PREFIX_PADDING)
    boundaries_start = len(boundaries)
    boundaries += transforms.buckets or []
    if transforms.quantiles:
        boundaries += [math.inf] * (transforms.quantiles - 1)  # The fitted ones take the first of these places.
    zone_start = len(zones)
    if transforms.time:
        zones += zone_table(transforms.time_zone)

    return {
        "kind": feature.kind,
        "split": ord(transforms.split) if transforms.split else 0,
        "max_length": transforms.max_length or UNLIMITED_LENGTH,
        "width": (transforms.width or 1) if is_dense else 0,
        "fill_start": fill_start,
        "fill_end": prefix_start,
        "prefix_start": prefix_start,
        "prefix_end": len(constants),
        "boundaries_start": boundaries_start,
        "boundaries_end": len(boundaries),
        "time_part": _TIME_PARTS[transforms.time],
        "zone_start": zone_start,
        "zone_end": len(zones),
        "factors_start": feature.factors.start,
        "factors_end": feature.factors.stop,
        "modulus": hashing.modulus,
        "first_id": hashing.first_id,
        "clip_low": clip_low,
        "clip_high": clip_high,
        "subtract": transforms.subtract or 0,
        "divide_by": transforms.divide_by or 1,
        "negative_weight": 1 / slot.keep_negatives if slot and slot.keep_negatives else 0,
        "keeps_last": transforms.keep == "last",
        "has_fill": transforms.fill is not None,
        "has_pad": slot is not None and slot.pad is not None,
        "log1p": bool(transforms.log1p),
        # Until a column's mean is known, nobody can say which of its numbers will come out as 0.
        "allow_zero": slot is None or slot.keeps_zeros or bool(transforms.standardise),
        "is_measured": feature.is_measured,
    }
