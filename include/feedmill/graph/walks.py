import shutil
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from feedmill.graph.corpus import WALK_NODES, WALK_TYPE, write_parquet_walks, write_text_walks
from feedmill.graph.files import NODES, map_graph, read_node_ids
from feedmill.graph.node2vec import Bias
from feedmill.graph.settings import WalkSettings
from feedmill.graph.walkers import shuffled_starts, walk
from feedmill.runtime.arrays import Array, spans
from feedmill.runtime.draws import stream_key
from feedmill.runtime.job import Context, Job, Run, Summary
from feedmill.sources.files import InputFile
from feedmill.sources.ids import as_text, read_text
from feedmill.sources.rows import Dialect, Rows, read_rows

_PART_STEPS = 1 << 23
_BATCH_STEPS = 1 << 18


class WalkJob(Job[WalkSettings]):
    kind = "walks"

    def __init__(self, settings: WalkSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._graph = self.source.artifact("graph")
        self._start_files = None if settings.train_files is None else context.inputs.find(settings.train_files).files

    def build(self, run: Run) -> Summary:
        settings = self.settings
        graph = map_graph(self._graph)
        bias = None if settings.p == settings.q == 1 else Bias.of(graph, settings.p, settings.q, run.workers)
        nodes = len(graph.indptr) - 1
        shutil.copyfile(self._graph.path / NODES, run.draft.path / WALK_NODES)
        needs_ids = self._start_files or settings.format == "text"
        ids = as_text(read_node_ids(self._graph.path / NODES)) if needs_ids else None
        listed = _read_starts(run, self._start_files, ids) if self._start_files else None
        if listed is None:
            run.rejects.add(nodes)
        walks = settings.walks_per_node * (nodes if listed is None else len(listed))
        order_key, walk_key = stream_key(settings.seed, "starts"), stream_key(settings.seed, "walks")

        def batches(part: range, sizes: list[int]) -> Iterator[pa.ListArray]:
            for batch in spans(len(part), max(1, _BATCH_STEPS // settings.walk_len)):
                run.workers.check()
                first = part.start + batch.start
                if listed is None:
                    starts = np.empty(len(batch), np.int32)
                    shuffled_starts(order_key, first, nodes, starts)
                else:
                    starts = listed[np.arange(first, first + len(batch)) % len(listed)]
                visited, offsets = walk(graph, bias, walk_key, first, starts, settings.walk_len)
                sizes.append(len(visited))
                yield pa.ListArray.from_arrays(offsets.astype(np.int32), visited, WALK_TYPE)

        def write_part(numbered: tuple[int, range]) -> int:
            number, part = numbered
            sizes: list[int] = []
            with run.draft.create(f"part-{number:05d}.{'txt' if settings.format == 'text' else 'parquet'}") as file:
                if settings.format == "text":
                    write_text_walks(file, batches(part, sizes), ids)
                else:
                    write_parquet_walks(file, batches(part, sizes))
            return sum(sizes)

        parts = list(enumerate(spans(walks, _PART_STEPS // settings.walk_len)))
        visits = sum(run.workers.stage("Walking", write_part, parts, "parts"))
        return Summary({"nodes": nodes, "walks": walks, "steps": visits - walks}, {"format": settings.format})


def _read_starts(run: Run, files: list[InputFile], ids: pa.Array) -> Array:
    import pyarrow.compute as pc

    def parse(rows: Rows, _: Dialect) -> Array:
        rows.require_width(1, "the id of one node")
        numbers = pc.index_in(read_text(rows.cells, rows.firsts), ids).fill_null(-1).to_numpy()
        return numbers[rows.reject(numbers < 0, lambda row: "the graph has no such node")]

    dialect = Dialect(separator="\t", quotes=True)
    # Each block's lookup hashes all the graph's ids, so the blocks are large.
    starts = list(read_rows(run, "Reading starts", [(file, dialect) for file in files], parse, 16 << 20))
    run.rejects.check()
    return np.concatenate(starts)
