"""A spec: how a file's columns become slots. docs/jobs.md describes it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from feedmill.errors import SettingsError
from feedmill.slots.proto import SMALLEST_KEPT
from feedmill.sources.inputs import Inputs

_BUILT_IN = {"criteo": Path(__file__).with_name("criteo.yaml")}

Character = Annotated[str, Meta(pattern=r"\A[\x01-\t\x0b\x0c\x0e-\x7f]\Z")]
SlotType = Literal["uint64", "float"]


class Hash(Struct, forbid_unknown_fields=True):
    """``first_id + xxh32(prefix + text) % modulus``."""

    modulus: Annotated[int, Meta(ge=1, le=2**32)] = 2**32
    prefix: str = ""
    first_id: Annotated[int, Meta(ge=0, lt=2**62)] = 1


class Transforms(Struct, forbid_unknown_fields=True, kw_only=True):
    """In the order that they apply. A slot's are the defaults of its columns."""

    fill: str | int | float | None = None
    split: Character | None = None
    max_length: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    hash: Hash | None = None
    clip: tuple[float | None, float | None] | None = None
    log1p: bool | None = None
    subtract: float | None = None
    divide_by: float | None = None


class Column(Transforms, kw_only=True):
    column: str

    def bounds(self) -> tuple[float, float]:
        low, high = self.clip or (None, None)
        return -math.inf if low is None else low, math.inf if high is None else high


class Slot(Transforms, kw_only=True):
    name: str
    type: SlotType = "uint64"
    #: Default: a float slot is dense, unless it is split.
    dense: bool | None = None
    #: Default: the one column with the slot's name.
    columns: Annotated[list[str | Column], Meta(min_length=1)] | None = None
    pad: int | float | None = None
    allow_zero: bool = False

    def __post_init__(self) -> None:
        features = self.features()
        if self.dense is None:
            self.dense = self.type == "float" and not any(feature.split for feature in features)
        problem = self._problem() or next(filter(None, map(self._feature_problem, features)), None)
        if problem:
            raise ValueError(f"slot {self.name!r}: {problem}")

    def features(self) -> list[Column]:
        """Return its columns, each with all the transforms that apply to it."""
        columns = [Column(column=it) if isinstance(it, str) else it for it in self.columns or [self.name]]
        return [
            msgspec.structs.replace(
                column,
                **{key: getattr(self, key) for key in Transforms.__struct_fields__ if getattr(column, key) is None},
            )
            for column in columns
        ]

    def _problem(self) -> str | None:
        if not self.name or not self.name.isprintable():
            return "a name is printable text"
        if self.pad is None:
            return None
        if self.dense:
            return "a dense slot is never empty, so it has no pad. Use fill for blank cells"
        if self.type == "uint64" and not (isinstance(self.pad, int) and 0 <= self.pad < 2**64):
            return "pad must be an id"
        if not abs(self.pad) < 3.4e38:
            return "pad must be a finite float32"
        if abs(self.pad) < SMALLEST_KEPT and not self.allow_zero:
            return "Paddle's InMemoryDataset drops a pad of 0. Use another, or set allow_zero"
        return None

    def _feature_problem(self, feature: Column) -> str | None:
        arithmetic = (feature.clip, feature.log1p, feature.subtract, feature.divide_by)
        if self.type == "uint64" and any(step is not None for step in arithmetic):
            return "clip, log1p, subtract and divide_by need type: float"
        if self.type == "float" and feature.hash:
            return "hash gives ids, so it needs type: uint64"
        if feature.split and self.dense:
            return "a dense slot has one value from each column, so it cannot be split"
        if feature.max_length and not feature.split:
            return "max_length needs split"
        if feature.divide_by == 0:
            return "divide_by cannot be 0"
        if not feature.bounds()[0] <= feature.bounds()[1]:
            return "clip is [lowest, highest]"
        return None


class Spec(Struct, forbid_unknown_fields=True):
    slots: Annotated[list[Slot], Meta(min_length=1)]
    #: The names of the columns, for files with no header.
    columns: list[str] | None = None
    separator: Character | None = None

    def __post_init__(self) -> None:
        for what, names in (("slot", [slot.name for slot in self.slots]), ("column", self.columns or [])):
            if len(set(names)) < len(names):
                raise ValueError(f"two {what}s are named {max(names, key=names.count)!r}")
        if self.columns and (unknown := [name for name in self.used_columns() if name not in self.columns]):
            raise ValueError(f"a slot reads the column {unknown[0]!r}, which is not among columns")

    def used_columns(self) -> list[str]:
        """Return the column of each feature, in the order of the slots."""
        return [feature.column for slot in self.slots for feature in slot.features()]


def load_spec(given: Any, inputs: Inputs) -> Spec:
    where = "spec"
    try:
        if isinstance(given, Mapping):
            fields = given
        elif isinstance(given, str) and given in _BUILT_IN:
            fields = msgspec.yaml.decode(_BUILT_IN[given].read_bytes())
        else:
            file = inputs.find_one(given)
            where = file.url
            fields = msgspec.yaml.decode(file.read())
        # YAML reads 1e-3 as text, so numbers may come as text.
        spec = msgspec.convert(fields, Spec, strict=False)
    except msgspec.MsgspecError as error:
        raise SettingsError(f"{where}: {str(error).replace('$.', '')}") from None
    inputs.note(msgspec.to_builtins(spec))
    return spec
