"""A hash index that points into a layer's SST files, so that a lookup copies a vector straight out of them.

An index is an array of uint64 places, probed in a line from where the key's hash falls. A place is 0 if it is
empty, and otherwise holds 16 bits of the hash, the file's number (12 bits) and the row's offset + 1 (36 bits).

In an uncompressed SST block with a restart interval of 1, a row is three varints (0, the key's size + 8, and the
value's size), the key, 8 bytes of RocksDB's own, and the value.
"""

import numpy as np

from feedmill.params.keys import Keys
from feedmill.runtime.arrays import Array
from feedmill.runtime.draws import below, mix
from feedmill.runtime.intrinsics import bytes_at, copy_bytes, load_word, prefetch
from feedmill.runtime.kernels import i64, inline, kernel, u64

MAX_FILES = 1 << 12
MAX_ROWS = 1 << 31

_OFFSET_BITS = 36
_TAG_SHIFT = 48
_SEQUENCE_BYTES = 8
# After a block's rows: 4 bytes for each of them, their count, the kind of compression and a checksum.
_RESTART_BYTES, _TRAILER_BYTES = 4, 9
_AT_ONCE = 64


def empty_index(rows: int) -> Array:
    return np.zeros(rows * 3 // 2 + 1, np.uint64)


@inline
def _word(data: Array, at: int, left: int) -> int:
    """Load up to 8 bytes, of which ``left`` (1 or more) belong to the caller."""
    return load_word(data, at) & (~u64(0) >> u64(8 * max(0, 8 - left)))


@inline
def _hash(data: Array, start: int, size: int) -> int:
    bits = u64(size) * u64(0x9E3779B97F4A7C15)
    for done in range(0, size, 8):
        bits = mix(bits ^ _word(data, start + done, size - done))
    return bits


@inline
def _same(data: Array, start: int, other: Array, other_start: int, size: int) -> bool:
    difference = u64(0)
    for done in range(0, size, 8):
        difference |= _word(data, start + done, size - done) ^ _word(other, other_start + done, size - done)
    return difference == 0


@inline
def _varint(sst: Array, at: int) -> tuple[int, int]:
    value = shift = 0
    while sst[u64(at)] >= 0x80 and shift < 28:
        value |= (i64(sst[u64(at)]) & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | (i64(sst[u64(at)]) << shift), at + 1


@inline
def _row(sst: Array, at: int) -> tuple[int, int, int, int]:
    """Return where a row's key starts, its size, where its value starts, and its size."""
    key_size, at = _varint(sst, at + 1)
    value_size, at = _varint(sst, at)
    return at, key_size - _SEQUENCE_BYTES, at + key_size, value_size


@kernel
def read_back(sst: Array, keys: Keys, values: Array, hashes: Array, offsets: Array) -> bool:
    """Return whether an SST holds exactly these rows, and note each one's hash and offset.

    ``values`` is a padded run of equally long values.
    """
    width = (len(values) - 8) // len(hashes)
    at = in_block = 0
    for row in range(len(hashes)):
        if at + 16 < len(sst) and sst[at + 1] == 0:  # No key is that short: the block's rows have ended.
            at, in_block = at + in_block * _RESTART_BYTES + _TRAILER_BYTES, 0
        if at + 16 >= len(sst) or sst[at] != 0:
            return False
        key, key_size, value, value_size = _row(sst, at)
        if key_size != keys.offsets[row + 1] - keys.offsets[row] or value_size != width:
            return False
        if value + width + 8 > len(sst) or not _same(sst, key, keys.data, keys.offsets[row], key_size):
            return False
        if not _same(sst, value, values, row * width, width):
            return False
        hashes[row], offsets[row] = _hash(sst, key, key_size), at
        at, in_block = value + width, in_block + 1
    return True


@kernel
def insert(index: Array, file: int, hashes: Array, offsets: Array) -> None:
    for row in range(len(hashes)):
        prefetch(index, below(hashes[min(row + 16, len(hashes) - 1)], len(index)))
        place = below(hashes[row], len(index))
        while index[u64(place)]:
            place = place + 1 if place + 1 < len(index) else 0
        index[u64(place)] = (hashes[row] << u64(_TAG_SHIFT)) | u64((file << _OFFSET_BITS) + offsets[row] + 1)


@inline
def _candidate(index: Array, place: int, bits: int) -> int:
    """Return the first place from this one on that is empty or has the hash's tag."""
    while True:
        place = place if place < len(index) else 0
        entry = index[u64(place)]
        if entry == 0 or (entry ^ (bits << u64(_TAG_SHIFT))) >> u64(_TAG_SHIFT) == 0:
            return place
        place += 1


@inline
def _locate(files: Array, entry: int) -> tuple[int, int, int]:
    """Return the address and the size of an entry's file, and the row's offset in it."""
    file = (entry >> u64(_OFFSET_BITS)) & u64(MAX_FILES - 1)
    return files[file, 0], files[file, 1], (i64(entry) & ((1 << _OFFSET_BITS) - 1)) - 1


@kernel
def _look_up(index: Array, files: Array, keys: Keys, hashes: Array, out: Array, found: Array) -> None:
    """Each group of keys goes through three passes, so that the cache misses of a pass overlap."""
    width = len(out) // len(found)
    for first in range(0, len(found), _AT_ONCE):
        group = range(first, min(first + _AT_ONCE, len(found)))
        for row in group:
            hashes[row - first] = _hash(keys.data, keys.offsets[row], keys.offsets[row + 1] - keys.offsets[row])
            prefetch(index, below(hashes[row - first], len(index)))
        for row in group:
            bits = hashes[row - first]
            entry = u64(0) if found[row] else index[_candidate(index, below(bits, len(index)), bits)]
            if entry:
                address, file_size, at = _locate(files, entry)
                for ahead in range(0, min(width, 256) + 88, 64):
                    prefetch(bytes_at(address, file_size), at + ahead)
        for row in group:
            bits, size = hashes[row - first], keys.offsets[row + 1] - keys.offsets[row]
            place = _candidate(index, below(bits, len(index)), bits)
            while not found[row] and index[place]:
                address, file_size, at = _locate(files, index[place])
                sst = bytes_at(address, file_size)
                key, key_size, value, value_size = _row(sst, at)
                if key_size == size and _same(sst, key, keys.data, keys.offsets[row], size):
                    copy_bytes(out, row * width, sst, value, min(width, value_size))
                    found[row] = True
                else:
                    place = _candidate(index, place + 1, bits)


def look_up(index: Array, files: Array, keys: Keys, values: Array, found: Array) -> None:
    """Fill in the rows of ``values`` that are not found yet. ``files`` holds each SST's address and size."""
    _look_up(index, files, keys, np.empty(_AT_ONCE, np.uint64), values.reshape(-1).view(np.uint8), found)
