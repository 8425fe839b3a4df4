"""Reading keys and vectors from text and from Parquet."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa

from feedmill.errors import DataError, SettingsError
from feedmill.params.settings import MAX_DIM, KeyKind, ParamSettings
from feedmill.runtime.arrays import Array
from feedmill.runtime.job import Run
from feedmill.runtime.rejects import BadRow, quote
from feedmill.sources.files import InputFile
from feedmill.sources.ids import TEXT, as_text, cells_of, read_ids
from feedmill.sources.numbers import read_floats, read_integers
from feedmill.sources.rows import BLANKS, Dialect, Head, Rows, is_number, read_rows, usual_width
from feedmill.sources.tables import is_parquet, open_parquet, read_batches

_BATCH_VALUES = 1 << 21
_NOT_SLOT = "expected a slot from 0 to 2^32 - 1"
_NOT_FEASIGN = "expected a 64-bit integer as the key"


@dataclass(frozen=True)
class VectorBatch:
    #: Integers or text, as ``read_ids`` gives them.
    keys: pa.Array
    slots: Array
    values: Array


@dataclass(frozen=True, kw_only=True)
class _TextLayout(Dialect):
    file: InputFile
    #: The count of rows that word2vec's header announces.
    announced: int | None


class VectorReader:
    """Yields the rows of files in order. Unless it is told the width, it takes that of the first rows."""

    def __init__(self, run: Run, settings: ParamSettings, dim: int | None, key_kind: KeyKind | None) -> None:
        self._run, self._settings, self._dim, self._key_kind = run, settings, dim, key_kind
        self._key_columns = 2 if settings.format == "slotted" else 1

    def read(self, files: list[InputFile]) -> Iterator[VectorBatch]:
        for parquet, group in groupby(files, is_parquet):
            if parquet:
                yield from (batch for file in group for batch in self._read_parquet(file))
            else:
                yield from self._read_text([layout for file in group if (layout := self._layout(file))])

    def _learn_dim(self, dim: int, file: InputFile) -> int:
        if self._dim is None and dim > MAX_DIM:
            raise DataError(f"{file.url} has vectors of {dim:,} values, and the limit is {MAX_DIM:,}.")
        self._dim = self._dim or max(dim, 1)
        return self._dim

    def _layout(self, file: InputFile) -> _TextLayout | None:
        head = Head(file)
        dialect = Dialect(separator=BLANKS)
        rows = head.rows(dialect)
        if not rows:
            return None
        # Any mark can be a word of a vocabulary, so other separators are tried only where blanks do not do.
        if 2 * sum(len(cells) > 1 and all(map(is_number, cells[1:])) for _, cells in rows) <= len(rows):
            other = head.dialect(replace(dialect, quotes=True))
            dialect = dialect if other.separator == BLANKS else other
            rows = head.rows(dialect) or rows
        (line, first), rest = rows[0], rows[1:]
        counts = [int(cell) for cell in first] if len(first) == 2 and all(map(bytes.isdigit, first)) else None
        has_header = self._settings.header
        if has_header is None:
            has_header = bool(counts and rest and usual_width(rest) == self._key_columns + counts[1])
            if has_header and usual_width(rest) == 2:
                raise SettingsError(f"{file.url} line {line} could be a row or word2vec's header. Set header.")
        stated = counts if has_header else None
        data_rows = (rest if has_header else rows) or rows
        dim = self._learn_dim(stated[1] if stated else usual_width(data_rows) - self._key_columns, file)
        if stated and stated[1] != dim:
            raise DataError(f"{file.url} line {line} announces vectors of {stated[1]} values, not {dim}.")
        dialect = replace(dialect, skip_lines=line if has_header else 0)
        return _TextLayout(**vars(dialect), file=file, announced=stated[0] if stated else None)

    def _read_text(self, layouts: list[_TextLayout]) -> Iterator[VectorBatch]:
        def parse(rows: Rows, layout: _TextLayout) -> tuple[_TextLayout, int, VectorBatch]:
            return layout, rows.total, self._parse(rows)

        blocks = read_rows(self._run, "Reading vectors", [(layout.file, layout) for layout in layouts], parse)
        for _, blocks_of_file in groupby(blocks, lambda block: id(block[0])):
            count = 0
            for layout, rows, batch in blocks_of_file:  # noqa: B007
                count += rows
                yield batch
            if layout.announced not in (None, count):
                raise DataError(
                    f"{layout.file.url} line {layout.skip_lines} announces {layout.announced:,} rows, "
                    f"but the file has {count:,}. Was it cut short?"
                )

    def _parse(self, rows: Rows) -> VectorBatch:
        assert self._dim
        dim, slotted = self._dim, self._key_columns == 2
        rows.require_width(self._key_columns + dim, f"{'a feasign, a slot' if slotted else 'a key'} and {dim} values")
        rows.reject(rows.cells.starts[rows.firsts] == rows.cells.ends[rows.firsts], lambda row: "the key is empty")
        if slotted or self._key_kind == "feasign":
            rows.reject(~read_integers(rows.cells, rows.firsts)[1], lambda row: _NOT_FEASIGN)
        slots = np.zeros(len(rows), np.uint64)
        if slotted:
            slots, valid, _ = read_integers(rows.cells, rows.column(1))
            slots = slots[rows.reject(~valid | (slots >= 2**32), lambda row: _NOT_SLOT)]
        values = read_floats(rows.cells, rows.column(self._key_columns), dim)
        finite = np.isfinite(values)

        def cause(row: int) -> str:
            cell = rows.cell(row, self._key_columns + int(np.argmin(finite[row])))
            return f"expected a finite float32, such as 0.5, but found {quote(cell)}"

        good = slice(None) if finite.all() else rows.reject(np.logical_or.reduce(~finite, axis=1), cause)
        return VectorBatch(read_ids(rows.cells, rows.firsts), slots[good].astype(np.uint32), values[good])

    def _read_parquet(self, file: InputFile) -> Iterator[VectorBatch]:
        with open_parquet(file) as parquet:
            schema = parquet.schema_arrow
        columns = ["key", "vector", *(["slot"] if "slot" in schema.names else [])]
        _check_types(file, schema)
        for first_row, batch in read_batches(file, columns, max(1, _BATCH_VALUES // (self._dim or 128))):
            self._run.workers.check()
            yield self._convert(file, first_row, batch)

    def _convert(self, file: InputFile, first_row: int, batch: pa.RecordBatch) -> VectorBatch:
        keys, vectors = batch["key"], batch["vector"]
        keys = keys.dictionary_decode() if pa.types.is_dictionary(keys.type) else keys
        cells, picks = cells_of(as_text(keys).fill_null(b""))
        slotted = "slot" in batch.schema.names
        slots = batch["slot"].to_numpy(zero_copy_only=False) if slotted else np.zeros(len(batch), np.uint32)
        lengths = vectors.value_lengths().fill_null(0).to_numpy()
        dim = self._learn_dim(int(np.median(lengths)), file)
        values = np.zeros((len(batch), dim), np.float32)
        whole = vectors if (lengths == dim).all() else vectors.filter(lengths == dim)
        with np.errstate(over="ignore"):
            values[lengths == dim] = whole.flatten().to_numpy(zero_copy_only=False).reshape(-1, dim)
        faults = {
            "the key is empty": cells.starts == cells.ends,
            _NOT_FEASIGN: ~read_integers(cells, picks)[1] & (self._key_kind == "feasign" or slotted),
            _NOT_SLOT: ~((slots >= 0) & (slots < 2**32)),
            f"expected a vector of {dim} values": lengths != dim,
            "expected finite float32 values": ~np.isfinite(values).all(axis=1),
        }
        bad = np.logical_or.reduce(list(faults.values()))
        bad_rows = (
            BadRow(file.url, first_row + row, str(keys[row]), next(why for why, mask in faults.items() if mask[row]))
            for row in np.flatnonzero(bad).tolist()
        )
        self._run.rejects.add(len(batch), bad_rows)
        return VectorBatch(read_ids(cells, picks[~bad]), slots[~bad].astype(np.uint32), values[~bad])


def _check_types(file: InputFile, schema: pa.Schema) -> None:
    def is_key(kind: pa.DataType) -> bool:
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        return pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string(), pa.binary(), TEXT)

    def is_vector(kind: pa.DataType) -> bool:
        is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        return is_list and (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))

    wanted = {
        "key": (is_key, "integers or text"),
        "vector": (is_vector, "lists of numbers"),
        "slot": (pa.types.is_integer, "integers"),
    }
    for field in schema:
        if field.name in wanted and not wanted[field.name][0](field.type):
            raise DataError(f"{file.url}: expected {wanted[field.name][1]} in {field.name}, not {field.type}.")
