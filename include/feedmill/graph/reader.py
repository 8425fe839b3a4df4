"""Feeds a trainer skip-gram pairs, made from stored walks as they are read."""

from collections.abc import Iterator
from os import PathLike

import numpy as np

from feedmill.errors import SettingsError
from feedmill.graph.corpus import Corpus, Walks, in_batches
from feedmill.graph.skipgram import window_around
from feedmill.runtime.arrays import Array
from feedmill.runtime.draws import below, draw, stream_key
from feedmill.runtime.kernels import i64, kernel
from feedmill.runtime.workers import Workers
from feedmill.store.store import Store, Target, find_artifact


@kernel
def _make_pairs(walks: Walks, key: int, seen: int, window: int, nodes: int, src: Array, dst: Array) -> int:
    """Fill ``src`` and ``dst`` as far as they have room, and return the count of pairs."""
    pairs = 0
    for walk in range(len(walks.offsets) - 1):
        first, stop = i64(walks.offsets[walk]), i64(walks.offsets[walk + 1])
        for centre in range(first, stop):
            bits = draw(key, seen + centre - walks.offsets[0])
            low, high = window_around(bits, window, centre, first, stop)
            for place in range(low, high):
                if walks.nodes[place] == walks.nodes[centre]:
                    continue
                if pairs < len(src):
                    src[pairs, 0, 0], dst[pairs, 0, 0] = walks.nodes[centre], walks.nodes[place]
                    for negative in range(1, dst.shape[1]):
                        dst[pairs, negative, 0] = below(draw(bits, (place - low) * dst.shape[1] + negative), nodes)
                pairs += 1
    return pairs


class SkipGramReader:
    """Iterating it is one epoch of ``(src, dst)``: int64 node numbers, ``[P, 1, 1]`` and ``[P, 1 + neg_num, 1]``.

    The first of each row of ``dst`` is the true neighbour, and the rest are drawn evenly from all nodes.
    Each epoch draws new windows and negatives. ``ids[n]`` is the id of node n.

    :param source: A walks artifact: itself, its reference, its uri, or its address in ``store``.
    :param batch_size: Walks in a batch.
    """

    def __init__(
        self,
        source: Target,
        batch_size: int = 512,
        win_size: int = 5,
        neg_num: int = 5,
        *,
        seed: int = 0,
        store: Store | str | PathLike[str] | None = None,
    ) -> None:
        if min(batch_size, win_size, neg_num + 1, seed + 1) < 1:
            raise SettingsError("batch_size and win_size must be 1 or more, and neg_num and seed 0 or more.")
        self._corpus = Corpus(find_artifact(source, store).verify())
        self._batch_size, self._win_size, self._neg_num, self._seed = batch_size, win_size, neg_num, seed
        self.ids = self._corpus.ids.to_numpy(zero_copy_only=False)
        self.epoch = 0

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        key = stream_key(self._seed, f"pairs {self.epoch}")
        self.epoch += 1

        batches = in_batches(map(self._corpus.read, self._corpus.parts), lambda part: self._batch_size)

        def pairs(batch: tuple[Walks, int]) -> tuple[Array, Array]:
            count = 0
            for _ in ("count", "fill"):
                src, dst = (np.empty((count, 1, 1), np.int64), np.empty((count, 1 + self._neg_num, 1), np.int64))
                count = _make_pairs(batch[0], key, batch[1], self._win_size, len(self.ids), src, dst)
            return src, dst

        with Workers() as workers:
            yield from (batch for batch in workers.map(pairs, batches) if len(batch[0]))
