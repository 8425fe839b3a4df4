"""What a table's manifest records in its ``details``. These names are a stored format."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from feedmill.params.float16 import HALF_BYTES
from feedmill.params.records import FLOAT_BYTES
from feedmill.params.settings import Accessor, Dtype, KeyKind
from feedmill.store.artifact import Artifact

KIND = "params"

# A reader that knows no dtype would take two float16s for a float32. With the layers under this name, it fails.
_FLOAT16_LAYERS = "float16_layers"


class ValueFormat(NamedTuple):
    """How a table's vectors are stored."""

    dtype: Dtype
    #: How many values at the start of a vector count events, and so are left out of its norm.
    counters: int

    @property
    def item_size(self) -> int:
        return HALF_BYTES if self.dtype == "float16" else FLOAT_BYTES


class SstFile(Struct, frozen=True):
    """One of RocksDB's sorted files."""

    name: str
    rows: int
    #: The first 8 bytes of its first key, as a big-endian number.
    prefix: int


class Layer(Struct, frozen=True):
    """The rows of a base, of a delta, or of several that were merged. Each key is in at most one of its files."""

    #: The file that holds each SST file's hash index, then 4 zero bytes, then the layer's Bloom filter.
    index: str
    #: The length of the filter in uint64s. The lowest layer has none.
    filter_words: int
    #: In the order of their keys.
    files: list[SstFile]
    #: Of all these files and the index, in bytes.
    size: int
    #: How often its rows have been merged since they were a delta.
    merges: int = 0

    @property
    def file_names(self) -> list[str]:
        return [self.index, *(file.name for file in self.files)]


class FollowedDumps(Struct, frozen=True):
    """The lines of a trainer's donefiles that a table holds, each as its ``Dump.label``."""

    base: str
    patches: list[str]
    #: Patches that were rolled back or rejected. Loading one later would undo those that came after it.
    skipped: list[str] = []


class TableLayout(Struct, frozen=True, kw_only=True):
    """All that a reader or a delta needs to know of a table."""

    key_kind: KeyKind
    #: The length of the widest vector.
    dim: int
    #: The version that the deltas were applied to.
    base: str
    #: The oldest first.
    layers: list[Layer]
    #: The size of the keys and vectors that are served.
    live_bytes: int
    #: The largest hash of a key that its sample holds.
    sample_limit: int
    followed: FollowedDumps | None
    #: As in ``ValueFormat``.
    counters: int = 0
    dtype: Dtype = "float32"
    #: The largest that was written since the last base or full compaction, to two digits. None if 0.1.0 wrote that.
    largest_value: float | None = None
    #: As that base or compaction found it.
    alignment: float | None = None
    #: Whether its base's vectors were scaled to a length of 1. Those of every delta then are too.
    normalised: bool = False
    #: The type whose prefix was taken off its base's keys.
    node_type: str | None = None
    #: The accessor that wrote its base, if that was a dump of Paddle's. Release 0.1.0 recorded none.
    accessor: Accessor | None = None

    @property
    def value_format(self) -> ValueFormat:
        return ValueFormat(self.dtype, self.counters)

    def as_details(self) -> dict[str, Any]:
        """Return what ``layout_of`` reads."""
        details = msgspec.to_builtins(self)
        for name in ("node_type", "accessor"):
            if details[name] is None:
                del details[name]
        if self.dtype == "float16":
            details[_FLOAT16_LAYERS] = details.pop("layers")
        else:
            del details["dtype"]
        return details


def layout_of(artifact: Artifact) -> TableLayout:
    """Return a table's layout. Raises DataError for another kind of artifact."""
    details = artifact.expect(KIND).details
    if _FLOAT16_LAYERS in details:
        details = details | {"layers": details[_FLOAT16_LAYERS]}
    return msgspec.convert(details, TableLayout)
