"""The files of a walks artifact, in both formats: writing them and reading them back."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.errors import SettingsError
from feedmill.graph.files import read_node_ids
from feedmill.runtime.arrays import Array, spans
from feedmill.sources.ids import TEXT, as_text, binary_parts
from feedmill.sources.tables import PLAIN_PARQUET
from feedmill.store.artifact import Artifact

WALK_NODES = "_nodes.parquet"
WALK_TYPE = pa.list_(pa.field("element", pa.int32(), nullable=False))


class Walks(NamedTuple):
    """Walk w is ``nodes[offsets[w] : offsets[w + 1]]``."""

    nodes: Array
    offsets: Array


def in_batches(parts: Iterable[Walks], walks_per_batch: Callable[[Walks], int]) -> Iterator[tuple[Walks, int]]:
    """Cut each part into batches. Yields each with the count of nodes before it, which keys its random numbers."""
    seen = 0
    for part in parts:
        for span in spans(len(part.offsets) - 1, walks_per_batch(part)):
            yield Walks(part.nodes, part.offsets[span.start : span.stop + 1]), seen + int(part.offsets[span.start])
        seen += len(part.nodes)


def write_parquet_walks(file: BinaryIO, batches: Iterable[pa.ListArray]) -> None:
    schema = pa.schema([pa.field("walk", WALK_TYPE, nullable=False)])
    with pq.ParquetWriter(file, schema, **PLAIN_PARQUET) as writer:
        for walks in batches:
            writer.write_batch(pa.record_batch([walks], schema=schema))


def write_text_walks(file: BinaryIO, batches: Iterable[pa.ListArray], ids: pa.Array) -> None:
    import pyarrow.compute as pc

    tab, newline, nothing = (pa.scalar(mark, TEXT) for mark in (b"\t", b"\n", b""))
    for walks in batches:
        lines = pc.binary_join(pa.ListArray.from_arrays(walks.offsets, ids.take(walks.values)), tab)
        offsets, text = binary_parts(pc.binary_join_element_wise(lines, nothing, newline))
        text = text[: offsets[-1]]
        if np.count_nonzero(text == ord("\t")) != len(walks.values) - len(walks):
            raise SettingsError('An id holds a TAB, so the walks cannot be written as text. Use format="parquet".')
        file.write(text.data)


class Corpus:
    """Reads a verified walks artifact, one part at a time."""

    def __init__(self, artifact: Artifact) -> None:
        self.parts = artifact.expect("walks").data_files
        self.ids = read_node_ids(artifact.path / WALK_NODES)
        self._text_ids = as_text(self.ids) if artifact.details["format"] == "text" else None

    def read(self, part: Path) -> Walks:
        if self._text_ids is None:
            with pq.ParquetFile(part) as file:
                walks = file.read(use_threads=False)["walk"].combine_chunks()
            nodes = walks.values
        else:
            import pyarrow.compute as pc

            walks = pc.split_pattern(pa.array(part.read_bytes().split(b"\n")[:-1], TEXT), b"\t")
            nodes = pc.index_in(walks.values, self._text_ids)
        return Walks(nodes.to_numpy(), walks.offsets.to_numpy())

    def count_visits(self, part: Path) -> Array:
        return np.bincount(self.read(part).nodes, minlength=len(self.ids))
