"""Writes one shard's walks to the parts of the artifact."""

from collections.abc import Iterable

import pyarrow as pa

from feedmill.compute.random_numbers import stream_key
from feedmill.core.workers import Workers
from feedmill.graph.settings import WalkSettings
from feedmill.graph.walk_batches import VisitCounter
from feedmill.graph.walks import sizes
from feedmill.graph.walks.formats import EncodedWalks, WalkFormat
from feedmill.graph.walks.statistics import WalkStatistics
from feedmill.graph.walks.walker import Walker
from feedmill.runtime.context import Run
from feedmill.runtime.parts import Parts

# Counted in node numbers written.
_BATCH_VALUES = 1 << 18


class WalkPartWriter:
    """Encodes and writes walks. Its ``write`` methods return the statistics of each part.

    :param visits: Takes the visits of all walks that are written, if it is given.
    """

    def __init__(self, run: Run, settings: WalkSettings, walk_format: WalkFormat, visits: VisitCounter | None) -> None:
        self._run = run
        self._settings = settings
        self._format = walk_format
        self._visits = visits

    def write_sampled(self, walker: Walker, parts: list[range], workers: Workers) -> list[WalkStatistics]:
        """Walk and write some of the ``part_spans``, each on one thread."""
        # Long ids make text large. A batch gets half of a thread's memory at most.
        batch_values = min(_BATCH_VALUES, self._run.memory.per_thread // (2 * self._format.node_bytes))
        batch_walks = max(1, batch_values // (self._settings.walk_len * sizes.values_per_step(self._settings)))

        def write_part(named_part: tuple[str, range]) -> WalkStatistics:
            name, part = named_part
            statistics = WalkStatistics()
            with self._run.draft.create(name) as file, self._format.open(file) as writer:
                for start in range(0, len(part), batch_walks):
                    workers.raise_if_cancelled()
                    batch = part[start : start + batch_walks]
                    # This is the stream of SkipGramReader's first epoch, so stored pairs equal the reader's.
                    encoded = self._encode(walker.walk(batch), stream="0", first_walk=batch.start)
                    writer.write(encoded.content)
                    statistics.add(encoded.statistics)
            return statistics

        named_parts = [(self._run.next_part(self._format.suffix), part) for part in parts]
        return list(workers.map_with_progress("Walking", write_part, named_parts, "parts"))

    def encode_block(self, walks: pa.ListArray, block_name: str) -> EncodedWalks:
        """Encode a block of ready-made walks, on any thread. Their numbers are not known, so it has its own stream."""
        return self._encode(walks, stream=block_name, first_walk=0)

    def write_blocks(self, blocks: Iterable[EncodedWalks]) -> list[WalkStatistics]:
        """Write what ``encode_block`` returned, in order."""
        statistics: list[WalkStatistics] = []
        with Parts(self._run, self._format.suffix, sizes.PART_VALUES, self._format.open) as parts:
            for block in blocks:
                if not block.statistics.walks:
                    continue
                node_count = block.statistics.walks + block.statistics.steps
                parts.writer_for(node_count * sizes.values_per_step(self._settings)).write(block.content)
                if len(statistics) < parts.count:
                    statistics.append(WalkStatistics())
                statistics[-1].add(block.statistics)
        return statistics

    def _encode(self, walks: pa.ListArray, stream: str, first_walk: int) -> EncodedWalks:
        if self._visits is not None:
            self._visits.add(walks)
        return self._format.encode(walks, stream_key(self._settings.seed, f"pairs {stream}"), first_walk)
