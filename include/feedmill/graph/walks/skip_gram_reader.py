"""Feeds a trainer skip-gram pairs, made from walks as they are read or walked."""

import glob
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Int32Array, Int64Array
from feedmill.compute.random_numbers import stream_key
from feedmill.core.digests import digest
from feedmill.core.shards import Shard
from feedmill.core.workers import Workers
from feedmill.errors import SettingsError
from feedmill.graph.corpus import DEGREES_FILE, Corpus
from feedmill.graph.files import NODES_FILE, read_node_ids
from feedmill.graph.settings import WalkSettings, sample_walks
from feedmill.graph.walk_batches import FlatWalks
from feedmill.graph.walks.graph import CsrGraph, read_degrees
from feedmill.graph.walks.pairs import PairMaker, PairOptions
from feedmill.graph.walks.walker import Walker
from feedmill.runtime.epochs import EpochReader, Position
from feedmill.sources.lookup import exists, is_file
from feedmill.store.address import SCHEME
from feedmill.store.artifact import Artifact
from feedmill.store.formats import MANIFEST
from feedmill.store.remote import default_file_system
from feedmill.store.store import Store, find_artifact

PairBatch = tuple[Int64Array, Int64Array]


class SkipGramReader(EpochReader[PairBatch]):
    """Iterating it is one epoch of ``(src, dst)``: int64 node numbers, ``[P, 1, 1]`` and ``[P, 1 + neg_num, 1]``.

    The first of each row of ``dst`` is the true partner, and the rest are negatives. ``ids[n]`` is the id of node n.
    Each epoch has new windows and negatives, and from a graph new walks. ``epoch`` is the next one's number.
    ``state_dict`` resumes within an epoch, on the same count of ranks.

    :param source: A walks artifact, a graph artifact, or files of ready-made walks.
    :param batch_size: Walks in a batch.
    :param neg_sample_type: ``average`` samples negatives evenly, ``outdegree`` by degree, and ``unigram`` by visits
        to the power 0.75.
    :param rank: Which of ``world_size`` equal shards of each epoch to give.
    :param store: Where to find an artifact that is given by its name.
    :param walking: Settings of ``sample_walks``, for a graph or for files: ``walk_len``, ``walks_per_node``
        (1 here), ``p``, ``q``, ``train_files``, ``walkpath_files``, ``walkpath_column``, ``num_nodes`` and
        ``max_bad_rows``.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int = 512,
        win_size: int = 5,
        neg_num: int = 5,
        neg_sample_type: str = "average",
        *,
        rank: int = 0,
        world_size: int = 1,
        seed: int = 0,
        threads: int | None = None,
        store: Store | str | os.PathLike[str] | None = None,
        **walking: Any,
    ) -> None:
        if batch_size < 1:
            raise SettingsError(f"batch_size must be 1 or more, not {batch_size}.")
        if not 0 <= rank < world_size:
            raise SettingsError(f"rank must be from 0 to world_size - 1, not {rank} of {world_size}.")
        artifact = None if _is_files(source, store) else find_artifact(source, store)
        if artifact is not None:
            #: No prune removes the version while this reader lives.
            self._lease = artifact.lease()
            artifact.verify()
        if walking and artifact and artifact.kind == "walks":
            raise SettingsError(f"{artifact} holds finished walks, so {', '.join(walking)} cannot apply.")

        pairing = {"win_size": win_size, "neg_num": neg_num, "neg_sample_type": neg_sample_type, "seed": seed}
        origin = {"source": artifact} if artifact else {"walkpath_files": source}
        self._settings = WalkSettings.parse({"walks_per_node": 1, "threads": threads, **walking, **pairing, **origin})
        self._batch_size = batch_size
        self._rank = rank
        self._world_size = world_size
        super().__init__(self._settings.threads)

        if artifact is None or self._settings.walkpath_files is not None:
            artifact = self._run_job(
                walkpath_files=self._settings.walkpath_files,
                walkpath_column=self._settings.walkpath_column,
                num_nodes=self._settings.num_nodes,
            )
        # Files that were fetched for the artifact stay for as long as it is kept.
        self._artifact = artifact
        self._data_digest = _digest_of(artifact)
        with Workers(threads) as workers:
            self._walks = self._open_walks(workers)
            ids = self._read_ids()
            count_visits = partial(self._walks.count_visits, workers)
            self._pair_options = PairOptions.of(self._settings, len(ids), self._read_degrees, count_visits)
        self.ids = ids.to_numpy(zero_copy_only=False)

    def _identity(self) -> dict[str, Any]:
        settings = self._settings
        names = ("seed", "win_size", "neg_num", "neg_sample_type", "walk_len", "walks_per_node", "p", "q")
        return {
            "data": self._data_digest,
            "batch_size": self._batch_size,
            "world_size": self._world_size,
            **{name: getattr(settings, name) for name in names},
        }

    def _open_walks(self, workers: Workers) -> Corpus | Walker:
        if self._artifact.kind != "graph":
            return Corpus(self._artifact)
        starts = None if self._settings.train_files is None else self._read_starts(workers)
        graph = CsrGraph.mapped(self._artifact, workers, self._settings.is_node2vec)
        return Walker(graph, self._settings, starts, workers)

    def _read_starts(self, workers: Workers) -> Int32Array:
        """Return the nodes that ``train_files`` names, as the first nodes of one-step walks from them."""
        one_step_walks = self._run_job(train_files=self._settings.train_files, walk_len=1, walks_per_node=1)
        self._data_digest += _digest_of(one_step_walks)
        starts = []
        for block in Corpus(one_step_walks).blocks(workers):
            walks = FlatWalks.of(block)
            starts.append(walks.nodes[walks.offsets[:-1]])
        return np.concatenate(starts)

    def _read_ids(self) -> pa.Array:
        if isinstance(self._walks, Corpus):
            return self._walks.ids
        return read_node_ids(self._artifact.file(NODES_FILE))

    def _read_degrees(self) -> Int32Array:
        if isinstance(self._walks, Walker):
            return read_degrees(self._artifact)
        if not self._artifact.has(DEGREES_FILE):
            raise SettingsError(f'{self._artifact} was made with no graph, and neg_sample_type="outdegree" needs one.')
        return np.load(self._artifact.file(DEGREES_FILE))

    def _run_job(self, **values: Any) -> Artifact:
        """Have ``sample_walks`` read and check the user's files, into a store that goes when the reader does."""
        self._temporary_store = tempfile.TemporaryDirectory(prefix="feedmill-walks-")
        return sample_walks(
            self._settings.source,
            store=self._temporary_store.name,
            threads=self._settings.threads,
            max_bad_rows=self._settings.max_bad_rows,
            **values,
        )

    def _steps(self, workers: Workers, start: Position) -> Iterator[Callable[[], PairBatch | None]]:
        """Yield a function for each batch of walks, which returns their pairs if they have any."""
        walks = self._walks
        key = stream_key(self._settings.seed, f"pairs {start.epoch}")
        maker = PairMaker(self._pair_options)

        def pairs_of(span: range, batch: pa.ListArray) -> PairBatch | None:
            src, dst = maker.make(batch, key, span.start)
            return (src[:, None, None], dst[:, :, None]) if len(src) else None

        def pairs_of_new_walks(walker: Walker, span: range) -> PairBatch | None:
            return pairs_of(span, walker.walk(span, start.epoch))

        spans = islice(self._batch_spans(), start.step, None)
        if isinstance(walks, Walker):
            return (partial(pairs_of_new_walks, walks, span) for span in spans)
        return (partial(pairs_of, *stored) for stored in walks.batches(workers, spans))

    def _batch_spans(self) -> Iterator[range]:
        """Yield the walk numbers of each of this rank's batches.

        Ranks wait for each other at every batch, so they all get equally many. One that has a walk less than the
        others may have to end a batch early, to leave a walk for the last.
        """
        rank_walks = Shard(self._rank, self._world_size).of(self._walks.walk_count)
        batch_count = math.ceil(self._walks.walk_count / (self._world_size * self._batch_size))
        start = 0
        for batches_to_follow in reversed(range(batch_count)):
            stop = min(start + self._batch_size, len(rank_walks) - batches_to_follow)
            if start < stop:
                yield rank_walks[start:stop]
                start = stop


def _digest_of(artifact: Artifact) -> str:
    """Return what is equal for artifacts with the same rows."""
    return digest([file.xxh3 for file in artifact.manifest.files if file.role == "data"])


def _is_files(source: Any, store: object) -> bool:
    """Return whether a source names files of walks, and not an artifact."""
    if isinstance(source, list | tuple):
        return True
    if isinstance(source, Artifact | Mapping) or str(source).startswith(SCHEME):
        return False
    fs, path = default_file_system(str(source))
    if is_file(fs, f"{path}/{MANIFEST}"):
        return False
    # With a store, what is neither a pattern nor a path is an artifact's name.
    return store is None or glob.has_magic(path) or exists(fs, path)
