"""The kernels that find keys in a mapped table.

A lookup is a chain of cache misses: the filter's word, the index's entry, and the row. So a group of keys takes each
step together, and prefetches what the next step needs, which makes the misses of a step overlap. This is group
prefetching (Chen, Ailamaki, Gibbons and Mowry, "Improving Hash Join Performance through Prefetching", 2004).
"""

from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import (
    Array,
    BoolArray,
    ByteArray,
    Float32Array,
    Int64Array,
    Padded,
    UInt16Array,
    UInt64Array,
)
from feedmill.compute.intrinsics import bytes_at, copy_bytes, load_word, prefetch, trailing_zeros
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.params.float16 import HALF_BYTES, widen, widen_all
from feedmill.params.records import FLOAT_BYTES, PADDING, Records, key_of, value_of
from feedmill.params.table.bloom_filter import may_hold, pattern_of, prefetch_word
from feedmill.params.table.hash_index import prefetch_first_entry, probe
from feedmill.params.table.rocksdb_internals import parse_row
from feedmill.sources.values.words import compare, hash_bytes, sorting_word

#: A mapped SST file and its hash index. ``prefix`` is the first 8 bytes of its first key.
FILE = np.dtype(
    [
        ("address", "i8"),
        ("size", "i8"),
        ("index_address", "i8"),
        ("index_entries", "i8"),
        ("offset_bits", "u8"),
        ("prefix", "u8"),
    ]
)
#: Some of those files, in the order of their keys, and their Bloom filter. The newest layer comes first.
LAYER = np.dtype([("first_file", "i8"), ("file_count", "i8"), ("filter_address", "i8"), ("filter_words", "i8")])

_GROUP_SIZE = 256
# These bytes of a row lie in every cache line of one with 16 values.
_PREFETCHED_ROW_BYTES = (0, 48, 95)
_PREFETCHED_VALUES = 8


class _KeyGroup(NamedTuple):
    """The state of the keys that are being looked up together, with an item for each key."""

    data: Padded[ByteArray]
    #: Where each key's record starts in ``data``.
    starts: Int64Array
    hashes: UInt64Array
    filter_patterns: UInt64Array
    #: Bit n is set if layer n may hold the key, and has not been searched yet.
    layer_masks: UInt64Array
    #: In the layer that is being searched: the key's file, the row that the index offers, and the probe's step.
    file_numbers: Int64Array
    row_offsets: Int64Array
    probe_steps: Int64Array


def locate(layers: Array, files: Array, keys: Records) -> tuple[Int64Array, Int64Array]:
    """Return the address and the size of each key's value in the newest layer that has the key.

    The size is 0 if the key is missing or deleted.
    """
    found = np.zeros((2, keys.rows), np.int64)
    if len(layers):
        # A kernel cannot allocate. Each argument costs a single lookup time, so the work arrays come in two blocks.
        unsigned_work = np.empty((3, _GROUP_SIZE), np.uint64)
        signed_work = np.empty((4, _GROUP_SIZE), np.int64)
        _locate(layers, files, keys, unsigned_work, signed_work, found)
    return found[0], found[1]


@kernel
def _locate(
    layers: Array, files: Array, keys: Records, unsigned_work: UInt64Array, signed_work: Int64Array, found: Int64Array
) -> None:
    pending = signed_work[3]
    for first in range(0, len(keys.starts), _GROUP_SIZE):
        group = _KeyGroup(
            data=keys.data,
            starts=keys.starts[first : first + _GROUP_SIZE],
            hashes=unsigned_work[0],
            filter_patterns=unsigned_work[1],
            layer_masks=unsigned_work[2],
            file_numbers=signed_work[0],
            row_offsets=signed_work[1],
            probe_steps=signed_work[2],
        )
        pending_count = len(group.starts)
        for key in range(pending_count):
            key_start, key_size = key_of(group.data, group.starts[key])
            group.hashes[key] = hash_bytes(group.data, key_start, key_size, 0)
            pending[key] = key
        _test_filters(layers, group)
        # Each turn searches the next layer of every key that has not been found.
        while pending_count:
            _choose_files(layers, files, group, pending[:pending_count])
            _probe_indexes(files, group, pending[:pending_count])
            pending_count = _read_rows(files, group, pending[:pending_count], found[0][first:], found[1][first:])


@inline
def _one_if(condition: bool) -> int:
    """Return 1 or 0, for a choice that no processor can predict. With ``if``, numba would compile a branch."""
    return i64(condition)


@inline
def _test_filters(layers: Array, group: _KeyGroup) -> None:
    """Set each key's mask of the layers that may hold it. The base has no filter, and always may."""
    count = len(group.starts)
    base = len(layers) - 1
    for key in range(count):
        group.filter_patterns[key] = pattern_of(group.hashes[key])
        group.layer_masks[key] = u64(1) << u64(base)
    for layer in range(base):
        address = layers[layer]["filter_address"]
        word_count = layers[layer]["filter_words"]
        for key in range(count):
            prefetch_word(address, word_count, group.hashes[key])
        for key in range(count):
            is_candidate = may_hold(address, word_count, group.hashes[key], group.filter_patterns[key])
            group.layer_masks[key] |= u64(_one_if(is_candidate)) << u64(layer)


@inline
def _choose_files(layers: Array, files: Array, group: _KeyGroup, pending: Int64Array) -> None:
    """Find each key's file in its next layer, and prefetch its entry in that file's index."""
    for key in pending:
        key_start, key_size = key_of(group.data, group.starts[key])
        layer = layers[trailing_zeros(group.layer_masks[key])]
        file_number = _find_file(files, layer["first_file"], layer["file_count"], group.data, key_start, key_size)
        group.file_numbers[key] = file_number
        file = files[file_number]
        prefetch_first_entry(file["index_address"], file["index_entries"], group.hashes[key])


@inline
def _find_file(files: Array, first: int, count: int, data: Padded[ByteArray], key_start: int, key_size: int) -> int:
    """Return the last of some files that does not start after a key, by binary search."""
    prefix = sorting_word(data, key_start, key_size)
    while count > 1:
        half = count >> 1
        file = files[u64(first + half)]
        reaches_file = prefix > file["prefix"]
        if prefix == file["prefix"]:
            sst = bytes_at(file["address"], file["size"])
            first_row = parse_row(sst, 0)
            reaches_file = compare(data, key_start, key_size, sst, first_row.key_start, first_row.key_size) >= 0
        first += half * _one_if(reaches_file)
        count -= half
    return first


@inline
def _probe_file(file: np.void, key_hash: int, step: int) -> tuple[int, int]:
    return probe(file["index_address"], file["index_entries"], file["offset_bits"], key_hash, step)


@inline
def _probe_indexes(files: Array, group: _KeyGroup, pending: Int64Array) -> None:
    """Find the first row that may be each key's, and prefetch it."""
    for key in pending:
        file = files[group.file_numbers[key]]
        offset, step = _probe_file(file, group.hashes[key], 0)
        group.row_offsets[key] = offset
        group.probe_steps[key] = step
        for ahead in _PREFETCHED_ROW_BYTES:
            prefetch(bytes_at(file["address"], 0), offset + ahead)


@inline
def _read_rows(files: Array, group: _KeyGroup, pending: Int64Array, addresses: Int64Array, sizes: Int64Array) -> int:
    """Note each key's value. Move to the front of ``pending`` the keys that need another layer, and count them."""
    pending_count = 0
    for key in pending:
        key_start, key_size = key_of(group.data, group.starts[key])
        probed = group.row_offsets[key], group.probe_steps[key]
        file = files[group.file_numbers[key]]
        address, size = _find_value(file, group.data, key_start, key_size, group.hashes[key], probed)
        addresses[key] = address
        sizes[key] = size
        group.layer_masks[key] &= group.layer_masks[key] - u64(1)  # Clears the lowest bit that is set.
        # Always storing the key, and counting only some, needs no branch.
        pending[pending_count] = key
        needs_next_layer = (address == 0) & (group.layer_masks[key] != 0)
        pending_count += _one_if(needs_next_layer)
    return pending_count


@inline
def _find_value(
    file: np.void, data: Padded[ByteArray], key_start: int, key_size: int, key_hash: int, probed: tuple[int, int]
) -> tuple[int, int]:
    """Return the address and the size of a key's value in a file, or two zeros.

    ``probed`` is the row that the index has offered, and at which step. That may be another key's with the same tag.
    The probe then goes on.
    """
    sst = bytes_at(file["address"], file["size"])
    offset, step = probed
    while offset >= 0:
        row = parse_row(sst, offset)
        if row.key_size == key_size and compare(sst, row.key_start, key_size, data, key_start, key_size) == 0:
            return file["address"] + row.value_start, row.value_size
        offset, step = _probe_file(file, key_hash, step + 1)
    return 0, 0


@kernel
def read_one(layers: Array, files: Array, key: Padded[ByteArray], item_size: int, vector: Float32Array) -> bool:
    """Copy one key's value over a vector of zeros, and return whether it has one.

    With one key there are no misses to overlap, and what counts is the cost of the call. So this does all in one.
    """
    address, size = _locate_one(layers, files, key)
    value = bytes_at(address, size + PADDING)
    for position in range(min(size // item_size, len(vector))):
        vector[position] = load_value(value, position, item_size)
    return size > 0


@inline
def _locate_one(layers: Array, files: Array, key: Padded[ByteArray]) -> tuple[int, int]:
    key_size = len(key) - PADDING
    key_hash = hash_bytes(key, 0, key_size, 0)
    pattern = pattern_of(key_hash)
    for number in range(len(layers)):
        layer = layers[number]
        is_base = number == len(layers) - 1
        if is_base or may_hold(layer["filter_address"], layer["filter_words"], key_hash, pattern):
            file = files[_find_file(files, layer["first_file"], layer["file_count"], key, 0, key_size)]
            address, size = _find_value(file, key, 0, key_size, key_hash, _probe_file(file, key_hash, 0))
            if address:
                return address, size
    return 0, 0


@inline
def load_value(value: Padded[ByteArray], position: int, item_size: int) -> float:
    """Return one number of a stored vector."""
    word = load_word(value, position * item_size)
    if item_size == HALF_BYTES:
        return widen(np.uint16(word))  # type: ignore[arg-type]
    return np.uint32(word).view(np.float32)  # type: ignore[return-value]


def read_matrix(addresses: Int64Array, sizes: Int64Array, dim: int, item_size: int) -> Float32Array:
    """Return a row of ``dim`` float32s for each located value, which is cut or filled with zeros."""
    matrix = np.empty((len(sizes), dim), np.float32)
    if item_size == FLOAT_BYTES:
        _copy_values(addresses, sizes, FLOAT_BYTES * dim, matrix.reshape(-1).view(np.uint8))
    else:
        halves = np.empty(min(len(sizes), _GROUP_SIZE) * dim, np.uint16)
        _widen_values(addresses, sizes, dim, halves, halves.view(np.uint8), matrix.reshape(-1))
    return matrix


@kernel
def _widen_values(
    addresses: Int64Array, sizes: Int64Array, dim: int, halves: UInt16Array, half_bytes: ByteArray, matrix: Float32Array
) -> None:
    """Gather a group of rows in a small buffer, given in two views, so that one long loop can convert them."""
    for first in range(0, len(sizes), _GROUP_SIZE):
        stop = min(first + _GROUP_SIZE, len(sizes))
        _copy_values(addresses[first:stop], sizes[first:stop], HALF_BYTES * dim, half_bytes)
        widen_all(halves[: (stop - first) * dim], matrix[first * dim : stop * dim])


@kernel
def _copy_values(addresses: Int64Array, sizes: Int64Array, row_bytes: int, matrix: ByteArray) -> None:
    """Fill each row of a matrix with a located value, and with zeros after it."""
    for row in range(len(sizes)):
        ahead = min(row + _PREFETCHED_VALUES, len(sizes) - 1)
        prefetch(bytes_at(addresses[ahead], 0), 0)
        start = row * row_bytes
        size = min(sizes[row], row_bytes)
        copy_bytes(matrix, start, bytes_at(addresses[row], size), 0, size)
        for position in range(start + size, start + row_bytes):
            matrix[u64(position)] = 0


@kernel
def mark_changed(addresses: Int64Array, sizes: Int64Array, records: Records, changed: BoolArray) -> None:
    """Mark the records whose value is not the located one."""
    for row in range(len(sizes)):
        stored = bytes_at(addresses[row], sizes[row] + PADDING)
        value_start, value_size = value_of(records.data, records.starts[row])
        changed[row] = compare(stored, 0, sizes[row], records.data, value_start, value_size) != 0
