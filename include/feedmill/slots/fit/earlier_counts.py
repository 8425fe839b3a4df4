"""Keeps the counts of values that were too rare for a vocabulary, so that ``min_count`` can add up over partitions.

They are in the artifact ``<name>.counts.<the vocabulary's name>``, by partition and by the hash of the value. A rerun
replaces its partition's counts, so no row counts twice.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.compute.arrays import Int64Array, UInt64Array, offsets_of
from feedmill.core.ordering import natural_sorted
from feedmill.runtime.context import Run
from feedmill.sources.values.arrow_numpy import arrow_view, numpy_view
from feedmill.store.vocabulary import StoredVocabulary

#: A row is a partition.
_SCHEMA = pa.schema({"value": pa.string(), "hashes": pa.large_list(pa.uint64()), "counts": pa.large_list(pa.int64())})
#: While they are read, sorted and written, the counts take this many times their size in the store.
_COPIES_IN_MEMORY = 5


class HashCounts(NamedTuple):
    """How often values have occurred, by their hashes."""

    hashes: UInt64Array
    counts: Int64Array


class EarlierCounts:
    """The counts of the latest other partitions, which a run adds to its own and then replaces.

    :param partition_count: How many partitions add up, with the run's own.
    :param restart: Whether to forget all that were counted before.
    """

    def __init__(self, run: Run, stored: StoredVocabulary, partition_count: int, restart: bool) -> None:
        self._run = run
        self._stored = stored
        self._partition = run.partition or ""
        self._others = pa.Table.from_batches([], _SCHEMA)
        if stored.artifact and not restart:
            stored_bytes = sum(file.size for file in stored.artifact.manifest.files)
            run.memory.require(_COPIES_IN_MEMORY * stored_bytes, "Without a lower count_over, adding up the counts")
            names = stored.rows()["value"].to_pylist()
            latest = natural_sorted(set(names) - {self._partition})[1 - partition_count :]
            self._others = stored.rows().take(arrow_view(np.array([names.index(name) for name in latest], np.int64)))
        hashes, counts = (
            numpy_view(pc.list_flatten(self._others[name]).combine_chunks()) for name in _SCHEMA.names[1:]
        )
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        self._totals_before = offsets_of(counts[order])

    def of(self, hashes: UInt64Array) -> Int64Array:
        """Return how often each value has occurred in the other partitions. It is safe on threads."""
        firsts = self._hashes.searchsorted(hashes, "left")
        ends = self._hashes.searchsorted(hashes, "right")
        return self._totals_before[ends] - self._totals_before[firsts]

    def propose(self, rare: list[HashCounts]) -> None:
        """Propose to keep the other partitions' counts, and these of the run's own."""
        hashes = np.concatenate([part.hashes for part in rare])
        counts = np.concatenate([part.counts for part in rare])
        order = np.argsort(hashes)
        offsets = arrow_view(np.array([0, len(hashes)]))
        lists = [pa.LargeListArray.from_arrays(offsets, arrow_view(column[order])) for column in (hashes, counts)]
        own = pa.table([pa.array([self._partition]), *lists], schema=_SCHEMA)
        rows = pa.concat_tables([self._others.cast(_SCHEMA), own])
        self._stored.grow(lambda: rows, self._run.workers, restart=True)
