"""What a table's manifest says of it. A table is a base layer, and then a layer for each delta."""

import msgspec
from msgspec import Struct

from feedmill.params.settings import KeyKind
from feedmill.store.artifact import Artifact

KIND = "params"


class SstFile(Struct, frozen=True):
    name: str
    rows: int
    #: The first 8 bytes of its first key, as a big-endian number.
    prefix: int


class Layer(Struct, frozen=True):
    #: The file that holds each SST file's index, then 4 zero bytes, then the filter.
    index: str
    filter_words: int
    #: In the order of their keys.
    files: list[SstFile]
    #: Of all these files, in bytes.
    size: int

    @property
    def names(self) -> list[str]:
        return [self.index, *(file.name for file in self.files)]


class Followed(Struct, frozen=True):
    """The lines of a trainer's donefiles that a table holds."""

    base: str
    patches: list[str]


class Layout(Struct, frozen=True, kw_only=True):
    key_kind: KeyKind
    dim: int
    #: The version that the deltas were applied to.
    base: str
    layers: list[Layer]
    #: The size of the keys and vectors that are served.
    live_bytes: int
    sample_limit: int
    followed: Followed | None


def layout_of(artifact: Artifact) -> Layout:
    return msgspec.convert(artifact.expect(KIND).details, Layout)
