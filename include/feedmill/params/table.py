"""One version of a table, mapped into memory. It is a base layer and then a layer for each delta."""

from pathlib import Path

import msgspec
import numpy as np

from feedmill.params.index import look_up
from feedmill.params.keys import Keys
from feedmill.params.settings import KeyKind
from feedmill.runtime.arrays import Array
from feedmill.store.artifact import Artifact

KIND = "params"


class Layer(msgspec.Struct, frozen=True):
    index: str
    #: SST files, in the order of their keys.
    files: list[str]


class Layout(msgspec.Struct, frozen=True):
    """The details of a table's manifest."""

    key_kind: KeyKind
    dim: int
    #: The version that loaded the first layer.
    base: str
    layers: list[Layer]


def layout_of(artifact: Artifact) -> Layout:
    return msgspec.convert(artifact.expect(KIND).details, Layout)


def map_file(path: Path) -> Array:
    return np.asarray(np.memmap(path, np.uint8, "r"))


class Table:
    """Its files stay readable for as long as it lives, even if they are deleted. Give it a verified artifact."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        self.layout = layout_of(artifact)
        self._mappings: list[Array] = []
        self._layers = []
        for layer in reversed(self.layout.layers):
            ssts = [map_file(artifact.path / name) for name in layer.files]
            self._mappings += ssts
            files = np.array([(sst.ctypes.data, len(sst)) for sst in ssts], np.int64)
            self._layers.append((np.asarray(np.load(artifact.path / layer.index, mmap_mode="r")), files))

    def get(self, keys: Keys) -> tuple[Array, Array]:
        count = len(keys.offsets) - 1
        values, found = np.zeros((count, self.layout.dim), np.float32), np.zeros(count, np.bool_)
        for index, files in self._layers if count else ():
            look_up(index, files, keys, values, found)
        return values, found
