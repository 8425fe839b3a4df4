"""Merges a table's layers when deltas have piled up."""

import dataclasses
import logging

import msgspec

from feedmill.params.sort.sorter import RecordSorter
from feedmill.params.table.layer_writer import LayerWriter, NewLayer
from feedmill.params.table.layout import Layer, layout_of
from feedmill.params.table.mapped_table import verify_files
from feedmill.params.table.sample import sample_limit_for
from feedmill.params.table.sst_reader import read_files
from feedmill.runtime.context import Run
from feedmill.store.artifact import Artifact

log = logging.getLogger(__name__)

MAX_DELTAS = 16

# What RocksDB's format and the hash index add to a row.
_OVERHEAD_BYTES_PER_ROW = 21
# A table is rewritten once it is larger than all three of: its live bytes times this, which is 2.5 less some room
# for the files beside the layers,
_MAX_SIZE_TO_LIVE_BYTES = 2.45
# its size if it were written afresh times this, for very short vectors start out near the first limit,
_MAX_SIZE_TO_FRESH_SIZE = 1.65
# and that size plus this.
_MIN_RECLAIMED_BYTES = 256 << 10
# A chain that is only too long keeps each layer that is this many times larger than all those above it.
_SIZE_RATIO_TO_KEEP = 4


def level_to_compact_from(layers: list[Layer], key_count: int, live_bytes: int) -> int | None:
    """Return the level from which on the layers should become one, or None if they can stay as they are."""
    fresh_size = live_bytes + _OVERHEAD_BYTES_PER_ROW * key_count
    max_size = max(
        _MAX_SIZE_TO_LIVE_BYTES * live_bytes, _MAX_SIZE_TO_FRESH_SIZE * fresh_size, fresh_size + _MIN_RECLAIMED_BYTES
    )
    deltas = len(layers) - 1
    if deltas > 0 and _size_of(layers) > max_size:
        return 0
    if deltas <= MAX_DELTAS:
        return None
    return _level_to_shorten_from(layers)


def _level_to_shorten_from(layers: list[Layer]) -> int:
    """Choose the newest layer and those right below it that have been merged least often.

    This is the binomial policy (Bentley and Saxe, "Decomposable Searching Problems I", 1980), which rewrites the
    least for a bounded count of layers. With 16, no row is merged twice in the first 152 deltas.
    """
    highest = len(layers) - 2
    level = highest
    while level > 1 and layers[level - 1].merges <= layers[highest].merges:
        level -= 1
    while level < highest and layers[level].size > _SIZE_RATIO_TO_KEEP * _size_of(layers[level + 1 :]):
        level += 1
    return level


def _size_of(layers: list[Layer]) -> int:
    return sum(layer.size for layer in layers)


def compact(run: Run, below: Artifact, level: int, new: Layer, key_count: int) -> NewLayer:
    """Write one layer in place of a table's from a level on and a new one, whose files it removes.

    From level 0 the result is what a base of the same ``key_count`` keys would give. Otherwise its changes and
    samples say nothing of the table.
    """
    layout = layout_of(below)
    old_layers = layout.layers[level:]
    log.info("Merging the top %d layers into one.", len(old_layers) + bool(new.files))
    old_files = [file for layer in old_layers for file in layer.files]
    verify_files(below, {file.name for file in old_files}, run.workers)
    oldest_first = [(below.path / file.name, file.rows) for file in old_files]
    oldest_first += [(run.draft.path / file.name, file.rows) for file in new.files]

    is_full = level == 0
    sample_limit = sample_limit_for(key_count) if is_full else 0
    with RecordSorter(run.workers, run.memory, run.draft.path) as sorter:
        sorter.add(read_files(run.workers, "Compacting", oldest_first))
        writer = LayerWriter(
            run, sorter, level, sample_limit, layout.key_kind, layout.value_format, drop_deletes=is_full
        )
        merged = writer.write()
    for name in new.file_names:
        (run.draft.path / name).unlink(missing_ok=True)  # A layer without rows has no index.
    merges = 1 + max(layer.merges for layer in old_layers)
    return dataclasses.replace(merged, layer=msgspec.structs.replace(merged.layer, merges=merges))
