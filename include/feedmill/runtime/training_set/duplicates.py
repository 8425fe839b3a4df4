"""Finds the pictures to leave out, so that no duplicate crosses a holdout, or none is left at all.

Pictures are taken in order, and one is left out if it duplicates an earlier one that was kept. So pictures that come
later change nothing for the earlier ones, and a slow pan of a camera does not chain into one picture.

Candidates come from locality-sensitive hashing (Datar, Immorlica, Indyk and Mirrokni, 2004), so time grows with the
pictures and not with their pairs. The thumbnails then decide.
"""

from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import Array, ByteArray, Float32Array, Int32Array, Int64Array, UInt64Array
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.compute.random_numbers import random_bits
from feedmill.core.memory import MemoryBudget
from feedmill.core.workers import Progress, Workers
from feedmill.runtime.training_set.holdout import HASH_KEY, HOLDOUT, TRAINING
from feedmill.runtime.training_set.signatures import BRIGHTNESS_CELLS, COLOUR_CELLS

#: Instead of the number of an earlier picture.
NO_ORIGINAL = -1

# The tolerance, in levels of 255, grows with a thumbnail's contrast, as the traces of resizing do.
_LEAST_TOLERANCE = 1.25
_TOLERANCE_PER_CONTRAST = 1 / 16
# In tolerances, as a root mean square. Copies stay below 0.45, and two pages of text in one layout above 0.9.
_MAX_BRIGHTNESS_DIFFERENCE = 0.55
# In tolerances: how far any one cell may differ, and the mean. JPEG's clipping darkens a white page.
_MAX_CELL_DIFFERENCE = 4
_MAX_MEAN_DIFFERENCE = 3
# In levels, as a root mean square.
_MAX_COLOUR_DIFFERENCE = 2.5

# There are so many tables that even the least similar duplicate nearly always shares a key with its original.
_TABLES = 12
_PROJECTIONS_PER_KEY = 8
_STEPS_PER_TOLERANCE = 8
_BIN_WIDTH = 768
_MEAN_WEIGHT = 16
_COLOUR_WEIGHT = 4
# Among very many pictures that look alike, only the latest with a key are compared. That bounds the time.
_MAX_CANDIDATES = 32

_BOTH = TRAINING | HOLDOUT
_CHUNK_PICTURES = 2048
_BYTES_PER_PICTURE = 64
_NEAR_BYTES_PER_PICTURE = 10 * _TABLES


class DuplicateRule(NamedTuple):
    """Where duplicates may not meet, beside in two different splits. Each field has the bits of splits."""

    #: The splits within which no two files may be equal.
    exact_within: int
    #: Those within which no two pictures may be near duplicates.
    near_within: int
    #: Whether thumbnails are compared at all.
    compares_pictures: bool

    @classmethod
    def of(cls, drop_duplicates: str | None, has_holdout: bool, has_pairs: bool) -> "DuplicateRule":
        """A picture and its duplicate would make too easy a pair, so a holdout with pairs has none."""
        near_within = HOLDOUT if has_pairs else 0
        if drop_duplicates == "near":
            near_within = _BOTH
        exact_within = _BOTH if drop_duplicates else near_within
        return cls(exact_within, near_within, has_holdout or near_within != 0)


class _Pictures(NamedTuple):
    cells: ByteArray
    #: A number for each picture, which equal files share.
    files: Int64Array
    splits: ByteArray
    #: Each value of ``splits`` once.
    distinct_splits: ByteArray


class _Index(NamedTuple):
    """The pictures that were kept so far."""

    #: For each distinct file and each combination of splits, the first picture.
    first_of_file: Int32Array
    #: For each table and slot, the latest picture. Its chain goes on in ``earlier``.
    latest: Int32Array
    earlier: Int32Array
    #: Some more bits of each picture's keys, which spare a look at most thumbnails that only share a slot.
    tags: Array


def find_duplicates(
    signatures: Array, splits: ByteArray, rule: DuplicateRule, workers: Workers, memory: MemoryBudget
) -> Int32Array:
    """Return for each picture the earlier one for whose sake it is left out, or ``NO_ORIGINAL``.

    :param signatures: The pictures' ``SIGNATURE``. They may be a mapped file.
    :param splits: The bits of each picture's splits. A picture with none, or with no signature, is skipped.
    """
    count = len(signatures)
    tables = _TABLES if rule.compares_pictures else 0
    near_bytes = _NEAR_BYTES_PER_PICTURE if tables else 0
    memory.require(count * (_BYTES_PER_PICTURE + near_bytes), f"Finding duplicates among {count:,} pictures")
    splits = np.where(signatures["file_hash"] != 0, splits, 0).astype(np.uint8)
    _, files = np.unique(signatures["file_hash"], return_inverse=True)
    pictures = _Pictures(np.asarray(signatures["cells"]), files, splits, np.unique(splits[splits != 0]))
    index = _Index(
        first_of_file=np.full((count, _BOTH + 1), NO_ORIGINAL, np.int32),
        latest=np.full((tables, count), NO_ORIGINAL, np.int32),
        earlier=np.empty((count, tables), np.int32),
        tags=np.empty((count, tables), np.uint16),
    )
    originals = np.full(count, NO_ORIGINAL, np.int32)
    progress = Progress("Finding duplicates", count, "pictures")
    for start in range(0, count, _CHUNK_PICTURES):
        workers.raise_if_cancelled()
        chunk = pictures.cells[start : start + _CHUNK_PICTURES]
        keys = _keys_of(chunk) if tables else np.empty((len(chunk), 0), np.uint64)
        _keep_or_drop(start, keys, pictures, rule, index, originals)
        progress.advance(len(chunk))
    progress.finish()
    return originals


def _projections() -> tuple[Float32Array, Int64Array]:
    """Return the random directions and the bins' offsets. They are the same for every run and release of numpy."""
    shape = BRIGHTNESS_CELLS + 1 + COLOUR_CELLS + 1, _TABLES * _PROJECTIONS_PER_KEY
    words = np.random.PCG64(HASH_KEY).random_raw(shape)
    return np.where(words[:-1] % 2, 1, -1).astype(np.float32), (words[-1] % _BIN_WIDTH).astype(np.int64)


_DIRECTIONS, _BIN_OFFSETS = _projections()
_KEY_MULTIPLIERS = np.random.PCG64(HASH_KEY).random_raw(_PROJECTIONS_PER_KEY) | np.uint64(1)


def _keys_of(cells: ByteArray) -> UInt64Array:
    """Return each thumbnail's key in each table."""
    features = np.empty((len(cells), len(_DIRECTIONS)), np.float32)
    _fill_features(np.ascontiguousarray(cells), features)
    # Features are small whole numbers, so their sums are exact in any order.
    bins = ((features @ _DIRECTIONS).astype(np.int64) + _BIN_OFFSETS) // _BIN_WIDTH
    return bins.view(np.uint64).reshape(len(cells), _TABLES, _PROJECTIONS_PER_KEY) @ _KEY_MULTIPLIERS


@inline
def _mean_and_tolerance(cells: ByteArray) -> tuple[float, float]:
    total = 0
    squares = 0
    for cell in range(BRIGHTNESS_CELLS):
        total += i64(cells[cell])
        squares += i64(cells[cell]) * i64(cells[cell])
    contrast = np.sqrt(BRIGHTNESS_CELLS * squares - total * total) / BRIGHTNESS_CELLS
    return total / BRIGHTNESS_CELLS, _LEAST_TOLERANCE + _TOLERANCE_PER_CONTRAST * contrast


@kernel
def _fill_features(cells: ByteArray, features: Float32Array) -> None:
    """Place thumbnails so that near duplicates lie close, whatever their contrast."""
    for picture in range(len(cells)):
        mean, tolerance = _mean_and_tolerance(cells[picture])
        scale = _STEPS_PER_TOLERANCE / tolerance
        for cell in range(BRIGHTNESS_CELLS):
            features[picture, cell] = np.rint((cells[picture, cell] - mean) * scale)
        for cell in range(BRIGHTNESS_CELLS, BRIGHTNESS_CELLS + COLOUR_CELLS):
            features[picture, cell] = cells[picture, cell] * _COLOUR_WEIGHT
        features[picture, -1] = np.rint(mean * _MEAN_WEIGHT)


@inline
def _look_the_same(first: ByteArray, second: ByteArray) -> bool:
    """Return whether two thumbnails differ by no more than resizing and recompression make them."""
    squares = 0
    for cell in range(BRIGHTNESS_CELLS, BRIGHTNESS_CELLS + COLOUR_CELLS):
        squares += (i64(first[cell]) - i64(second[cell])) ** 2
    if squares > COLOUR_CELLS * _MAX_COLOUR_DIFFERENCE**2:
        return False

    first_mean, first_tolerance = _mean_and_tolerance(first)
    second_mean, second_tolerance = _mean_and_tolerance(second)
    tolerance = min(first_tolerance, second_tolerance)
    offset = first_mean - second_mean
    if abs(offset) > _MAX_MEAN_DIFFERENCE * tolerance:
        return False
    squares = 0
    for cell in range(BRIGHTNESS_CELLS):
        difference = i64(first[cell]) - i64(second[cell])
        if abs(difference - offset) > _MAX_CELL_DIFFERENCE * tolerance:
            return False
        squares += difference * difference
    return squares / BRIGHTNESS_CELLS - offset**2 <= (_MAX_BRIGHTNESS_DIFFERENCE * tolerance) ** 2


@inline
def _slot_and_tag(key: int, split: int, slot_count: int) -> tuple[int, int]:
    """Each split has chains of its own, so that a picture never walks through duplicates that may stay."""
    bits = random_bits(key, split)
    return i64((bits >> u64(16)) % u64(slot_count)), i64(bits & u64(0xFFFF))


@inline
def _find_near(picture: int, keys: UInt64Array, split: int, cells: ByteArray, index: _Index) -> int:
    """Return a kept picture of a split that looks the same, or ``NO_ORIGINAL``."""
    for table in range(len(keys)):
        slot, tag = _slot_and_tag(keys[table], split, len(cells))
        candidate = index.latest[table, slot]
        for _ in range(_MAX_CANDIDATES):
            if candidate == NO_ORIGINAL:
                break
            if index.tags[candidate, table] == tag and _look_the_same(cells[picture], cells[candidate]):
                return candidate
            candidate = index.earlier[candidate, table]
    return NO_ORIGINAL


@inline
def _find_original(picture: int, keys: UInt64Array, pictures: _Pictures, rule: DuplicateRule, index: _Index) -> int:
    """Return a kept picture that this one duplicates and may not stay beside, or ``NO_ORIGINAL``."""
    for split in pictures.distinct_splits:
        crosses_holdout = split | pictures.splits[picture] == _BOTH
        original = NO_ORIGINAL
        if crosses_holdout or split & rule.exact_within:
            original = index.first_of_file[pictures.files[picture], split]
        if original == NO_ORIGINAL and (crosses_holdout or split & rule.near_within):
            original = _find_near(picture, keys, split, pictures.cells, index)
        if original != NO_ORIGINAL:
            return original
    return NO_ORIGINAL


@kernel
def _keep_or_drop(
    start: int, keys: UInt64Array, pictures: _Pictures, rule: DuplicateRule, index: _Index, originals: Int32Array
) -> None:
    """Give each picture of a chunk its original, or else add it to the index."""
    for picture in range(start, start + len(keys)):
        split = pictures.splits[picture]
        if split == 0:
            continue
        originals[picture] = _find_original(picture, keys[picture - start], pictures, rule, index)
        file = pictures.files[picture]
        if originals[picture] != NO_ORIGINAL or index.first_of_file[file, split] != NO_ORIGINAL:
            continue
        index.first_of_file[file, split] = picture
        for table in range(keys.shape[1]):
            slot, tag = _slot_and_tag(keys[picture - start, table], split, len(originals))
            index.tags[picture, table] = tag
            index.earlier[picture, table] = index.latest[table, slot]
            index.latest[table, slot] = picture
