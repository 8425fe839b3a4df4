"""Gives other jobs the vectors of a table, or of anything that could be loaded as one, in the order of their keys."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import UInt32Array, spans
from feedmill.errors import DataError, quote
from feedmill.params.inputs.batches import are_all_strays
from feedmill.params.inputs.reader import RecordReader
from feedmill.params.inputs.validation import SlotWidths
from feedmill.params.records import FLOAT_BYTES, HEADER_BYTES, Records
from feedmill.params.settings import MAX_DIM, ParamSettings
from feedmill.params.sort.sorter import RecordSorter
from feedmill.params.table.layout import KIND, layout_of
from feedmill.params.table.lookup import read_matrix
from feedmill.params.table.measuring import LocatedValues
from feedmill.params.table.side_files import Slots
from feedmill.params.table.sst_reader import read_files
from feedmill.runtime.context import Run
from feedmill.runtime.vector_readers import ROWS, ColumnChoice, VectorBatch, VectorReader
from feedmill.sources.origins import Source
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.ids import TEXT, as_text, cells_from_arrow, read_ids, read_text
from feedmill.sources.values.integers import read_integers

# Show, click and embed_w stand before the embedding.
_PADDLE_LEADING_VALUES = 3
_BATCH_VALUES = 1 << 19


def read_table(run: Run, source: Source, columns: ColumnChoice) -> Iterator[VectorBatch]:
    """Yield what a table serves. If it has several slots, a key is written as ``slot:feasign``."""
    table = source.artifact(KIND)
    layout = layout_of(table)
    has_slots = len(Slots.load(table).widths) > 1
    # Release 0.1.0 did not record the counters.
    is_paddle = layout.counters > 0 or table.manifest.settings.get("format") == "paddle"
    # The sparse accessor serves no counts, and its embed_w is the embedding's first value.
    leading = _PADDLE_LEADING_VALUES if is_paddle and layout.accessor != "sparse" else 0
    if layout.dim <= leading:
        raise DataError(f"{table} holds a dump of Paddle's with no embedx_w, so it has no embeddings.")
    oldest_first = [(table.path / file.name, file.rows) for layer in layout.layers for file in layer.files]
    with _open_sorter(run) as sorter:
        sorter.add(read_files(run.workers, "Reading the table", oldest_first))
        for records in _live_records(sorter, layout.dim):
            run.row_counter.add(records.rows)
            keys = _text_keys(records) if layout.key_kind == "text" else _feasign_keys(records, has_slots)
            matrix = read_matrix(*LocatedValues.of(records), layout.dim, layout.value_format.item_size)
            yield VectorBatch(keys, matrix[:, leading:])


def read_rows(run: Run, source: Source, columns: ColumnChoice) -> Iterator[VectorBatch]:
    """Yield the vectors of files, albums and other artifacts, as a base would have them. Keys stay as written."""
    for origin in source.origins:
        if origin.artifact and origin.artifact.kind == KIND:
            raise DataError(f"{origin.artifact} is a table, which cannot be one of several sources.")
    settings = ParamSettings(source, key_column=columns.key, vector_column=columns.vector)
    widths = SlotWidths({}, max_width=MAX_DIM)
    # As feasigns, negative integers would lose their sign.
    reader = RecordReader(run, settings, "text", widths)
    strays = _StrayKeys()
    with _open_sorter(run) as sorter:
        sorter.add(reader.vectors(source))
        run.row_counter.raise_if_over_limit()
        dim = widths.by_slot[0]
        for records in _live_records(sorter, dim):
            cells, picks = cells_from_arrow(_text_keys(records))
            strays.add(cells, picks)
            yield VectorBatch(read_ids(cells, picks), read_matrix(*LocatedValues.of(records), dim, FLOAT_BYTES))
    strays.raise_if_among_integers()
    reader.check_repeats(source, sorter)
    run.row_counter.reading.skip("rows whose key came again", sorter.repeats)


class _StrayKeys:
    """Finds keys such as ``3.0`` or ``NULL`` that alone keep the others from being integers."""

    def __init__(self) -> None:
        self._integer_count = 0
        self._stray_count = 0
        self._has_words = False
        self._example = b""

    def add(self, keys: Cells, picks: UInt32Array) -> None:
        _, is_integer, _ = read_integers(keys, picks)
        others = np.flatnonzero(~is_integer)
        self._integer_count += len(picks) - len(others)
        self._has_words = self._has_words or not are_all_strays(keys, ~is_integer)
        if len(others):
            self._stray_count += len(others)
            self._example = keys.text[keys.starts[others[0]] : keys.ends[others[0]]].tobytes()

    def raise_if_among_integers(self) -> None:
        if not self._has_words and 0 < self._stray_count <= self._integer_count:
            raise DataError(
                f"Most keys are integers, but {quote(self._example)} is not. Fix its row, or load the vectors into a "
                "table, which can set such rows aside or keep all keys as text, and search that."
            )


def _open_sorter(run: Run) -> RecordSorter:
    """Return a sorter that leaves half of the memory to the job that reads the vectors."""
    return RecordSorter(run.workers, replace(run.memory, total=run.memory.total // 2), run.draft.path)


def _live_records(sorter: RecordSorter, dim: int) -> Iterator[Records]:
    """Yield the last record of each key in small batches, unless that is a delete."""
    for key_range in sorter.ranges():
        records = sorter.merge(key_range)
        live = records.select(records.value_sizes() > 0)
        for span in spans(live.rows, max(1, _BATCH_VALUES // dim)):
            yield live.select(slice(span.start, span.stop))


def _text_keys(records: Records) -> pa.Array:
    starts = records.starts + HEADER_BYTES
    ends = records.starts + records.sizes - records.value_sizes()
    cells = Cells(records.data, starts.astype(np.uint32), ends.astype(np.uint32))
    return read_text(cells, np.arange(records.rows, dtype=np.uint32))


def _feasign_keys(records: Records, has_slots: bool) -> pa.Array:
    keys = records.feasign_keys()
    feasigns = pa.array(keys["feasign"].astype(np.uint64))
    if not has_slots:
        return feasigns
    import pyarrow.compute as pc

    slots = pa.array(keys["slot"].astype(np.uint32))
    return pc.binary_join_element_wise(as_text(slots), as_text(feasigns), pa.scalar(b":", TEXT))


VECTOR_READERS: dict[str, VectorReader] = {KIND: read_table, ROWS: read_rows}
