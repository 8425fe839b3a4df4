"""One version of a table, mapped into memory for lookups."""

import dataclasses
from collections.abc import Collection, MutableMapping
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from feedmill.compute.arrays import Array, BoolArray, Float32Array
from feedmill.core.machine import default_memory
from feedmill.core.workers import Workers
from feedmill.params.records import PADDING, Records
from feedmill.params.table import hash_index, lookup
from feedmill.params.table.layout import Layer, layout_of
from feedmill.params.table.mapping import MappedFile
from feedmill.params.table.measuring import LocatedValues
from feedmill.store.artifact import Artifact
from feedmill.store.formats import MANIFEST, FileOrigin


class FileIdentity(NamedTuple):
    """What is the same for a file in every version that has it. Two files of one version can have the same."""

    origin: FileOrigin
    size: int
    checksum: str


_KEY_PADDING = bytes(PADDING)

Mappings = MutableMapping[FileIdentity, MappedFile]


class MappedTable:
    """Looks keys up in one version. It does not verify the files, and can read them even once they are deleted.

    :param shared: Files that are mapped already, of which it uses those that it needs.
    """

    def __init__(self, artifact: Artifact, shared: Mappings) -> None:
        self.artifact = artifact
        self.layout = layout_of(artifact)
        folder = artifact.path
        fits_in_memory = sum(file.size for file in artifact.manifest.files) < default_memory()
        #: By name. Every address that the kernels get comes from here, so none is unmapped while this table lives.
        self.mappings: dict[str, MappedFile] = {}
        for layer in self.layout.layers:
            for name in layer.file_names:
                identity = _identity_of(artifact, name)
                self.mappings[name] = shared.get(identity) or MappedFile(folder / name, identity.size, fits_in_memory)
        self._item_size = self.layout.value_format.item_size
        self._layers, self._files = self._directory(self.layout.layers[::-1])

    def get(self, keys: Records) -> tuple[Float32Array, BoolArray]:
        """Return the keys' vectors, with zeros for a miss, and which keys were found."""
        addresses, sizes = lookup.locate(self._layers, self._files, keys)
        return lookup.read_matrix(addresses, sizes, self.layout.dim, self._item_size), sizes > 0

    def get_one(self, key: bytes) -> tuple[Float32Array, bool]:
        """Return one key's vector, or zeros, and whether it was found."""
        vector = np.zeros(self.layout.dim, np.float32)
        padded_key = np.frombuffer(key + _KEY_PADDING, np.uint8)
        return vector, lookup.read_one(self._layers, self._files, padded_key, self._item_size, vector)

    def has_rows_above(self, level: int, keys: Records) -> BoolArray:
        """Return which keys a layer above a level has replaced or deleted. The lowest level is 0."""
        layers_above = self._layers[: len(self._layers) - level - 1]
        addresses, _ = lookup.locate(layers_above, self._files, keys)
        return addresses != 0

    def compare(self, records: Records) -> tuple[BoolArray, LocatedValues]:
        """Return which records would change the table, and the value that each key has now."""
        addresses, sizes = lookup.locate(self._layers, self._files, records)
        changed = np.empty(records.rows, np.bool_)
        lookup.mark_changed(addresses, sizes, records, changed)
        return changed, LocatedValues(addresses, sizes)

    def _directory(self, newest_first: list[Layer]) -> tuple[Array, Array]:
        """Return the layers and their files as arrays of ``lookup.LAYER`` and ``lookup.FILE``."""
        layer_rows = []
        file_rows: list[tuple[int, ...]] = []
        for layer in newest_first:
            first_file = len(file_rows)
            index_address = self.mappings[layer.index].address
            for file in layer.files:
                sst = self.mappings[file.name]
                entries = hash_index.entries_for(file.rows)
                offset_bits = hash_index.offset_bits_for(sst.size)
                file_rows.append((sst.address, sst.size, index_address, entries, offset_bits, file.prefix))
                index_address += hash_index.ENTRY_BYTES * entries
            filter_address = index_address + hash_index.PADDING
            layer_rows.append((first_file, len(layer.files), filter_address, layer.filter_words))
        return np.array(layer_rows, lookup.LAYER), np.array(file_rows, lookup.FILE)


def open_verified(artifact: Artifact, shared: Mappings) -> MappedTable:
    """Open a version for serving, and add its files to ``shared``.

    Only files that are not there yet are verified and read in, so moving to a delta costs as little as the delta.
    """
    new_names = {file.path for file in artifact.manifest.files if _identity_of(artifact, file.path) not in shared}
    is_serving = bool(shared)
    with Workers(1 if is_serving else None) as workers:  # The other cores are for the lookups.
        verify_files(artifact, new_names, workers)
    table = MappedTable(artifact, shared)
    for name in table.mappings.keys() & new_names:
        table.mappings[name].prefault()
    for name, mapping in table.mappings.items():
        shared[_identity_of(artifact, name)] = mapping
    return table


def open_for_delta(artifact: Artifact, workers: Workers) -> MappedTable:
    """Open the version that a delta goes on."""
    if artifact.storage.is_local:  # From object storage, files are checked as they arrive.
        verify_quickly(artifact, workers)
    return MappedTable(artifact, shared={})


def verify_quickly(artifact: Artifact, workers: Workers) -> None:
    """Raise DamagedError if a file of a version is missing, or was changed after the manifest was written.

    Reading all of them would cost more than a delta does. The others keep their checksums in the next version,
    where readers, compaction and ``verify`` find what a failing disk has done.
    """
    if not artifact.storage.is_local:
        artifact.verify(workers)  # It compares ETags.
        return
    sealed_time = Path(artifact.uri, MANIFEST).stat().st_mtime_ns
    doubtful = set()
    for file in artifact.manifest.files:
        path = Path(artifact.uri, file.path)
        if not path.exists() or path.stat().st_size != file.size or path.stat().st_mtime_ns >= sealed_time:
            doubtful.add(file.path)
    verify_files(artifact, doubtful, workers)


def verify_files(artifact: Artifact, names: Collection[str], workers: Workers | None = None) -> None:
    """Raise DamagedError unless these files of a version are as its manifest says."""
    files = [file for file in artifact.manifest.files if file.path in names]
    manifest = msgspec.structs.replace(artifact.manifest, files=files)
    dataclasses.replace(artifact, manifest=manifest).verify(workers)


def _identity_of(artifact: Artifact, name: str) -> FileIdentity:
    file = artifact.record(name)
    return FileIdentity(file.origin or FileOrigin(artifact.version, name), file.size, file.xxh3)
