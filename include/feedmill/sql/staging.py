"""Copies a source's good rows to scratch files. DuckDB reads only those, and never the user's own files."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.errors import DataError, quote
from feedmill.runtime.context import Run
from feedmill.sources.columnar import Batching, read_columns
from feedmill.sources.files import InputFile
from feedmill.sources.splits import runs_by_format
from feedmill.sources.text.reading import read_rows
from feedmill.sql.text_tables import JsonBlock, TextTableDetector

_PARQUET_OPTIONS = {"use_dictionary": False, "compression": "lz4"}


@dataclass
class StagedTable:
    """The scratch files of one table."""

    #: Parquet, with the types that the source had.
    typed: list[Path] = field(default_factory=list)
    #: Parquet whose columns are all text, from TSV and CSV.
    untyped: list[Path] = field(default_factory=list)
    json_lines: list[Path] = field(default_factory=list)


def stage_table(run: Run, name: str, files: list[InputFile], folder: Path) -> StagedTable:
    """Read a source, reject its bad rows, and write the others into a new folder."""
    folder.mkdir()
    staged = StagedTable()
    title = f"Reading {name}"
    detector = TextTableDetector(run.workers, files)
    json_path = folder / "rows.jsonl"
    schemas = []
    json_keys: set[str] = set()

    def select_all(file: InputFile, schema: pa.Schema) -> list[str]:
        schemas.append(schema)
        return schema.names

    with (
        _ParquetFiles(folder / "typed", staged.typed) as typed,
        _ParquetFiles(folder / "untyped", staged.untyped) as untyped,
        json_path.open("wb") as json_lines,
    ):
        for are_tables, splits in runs_by_format(run, files):
            if are_tables:
                batching = Batching(span_row_groups=True)
                for columns in read_columns(run, title, splits, select_all, lambda batch: batch.columns, batching):
                    typed.write(pa.record_batch(columns))
                continue
            for block in read_rows(run, title, splits, detector, lambda rows, layout: layout.convert(rows)):
                if isinstance(block, JsonBlock):
                    json_lines.write(block.lines)
                    json_keys |= block.keys
                else:
                    untyped.write(block)
        if schemas and not staged.typed:  # A side table may be empty, such as today's blocked users.
            typed.write(pa.RecordBatch.from_pylist([], schemas[0]))
        if json_lines.tell():
            staged.json_lines.append(json_path)
    _require_one_spelling(name, json_keys)
    _require_exact_integers(name, staged.typed)
    return staged


def _require_one_spelling(table: str, keys: set[str]) -> None:
    """DuckDB would make two columns of keys that differ only in their case, and a query would see one."""
    spellings: dict[str, str] = {}
    for key in sorted(keys):
        other = spellings.setdefault(key.casefold(), key)
        if other != key:
            raise DataError(f"The table {table} has both the keys {quote(other)} and {quote(key)}. Spell them alike.")


def _require_exact_integers(table: str, paths: list[Path]) -> None:
    """A column of integers in one file and of floats in another becomes floats, which would merge long ids."""
    schemas = {path: pq.read_schema(path) for path in paths}
    floats = {
        field.name.casefold() for schema in schemas.values() for field in schema if pa.types.is_floating(field.type)
    }
    for path, schema in schemas.items():
        mixed = [field.name for field in schema if pa.types.is_integer(field.type) and field.name.casefold() in floats]
        for batch in pq.ParquetFile(path).iter_batches(columns=mixed) if mixed else []:
            for name in mixed:
                try:
                    batch[name].cast(pa.float64())
                except pa.ArrowInvalid:
                    raise DataError(
                        f"The column {name} of the table {table} holds floats in some files, and in others integers "
                        "that a float would round. Export it as integers everywhere."
                    ) from None


class _ParquetFiles:
    """Writes batches, and starts another file whenever their columns change.

    :param paths: Gets each file's path.
    """

    def __init__(self, prefix: Path, paths: list[Path]) -> None:
        self._prefix = prefix
        self._paths = paths
        self._open_file = ExitStack()
        self._writer: pq.ParquetWriter | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._open_file.close()

    def write(self, batch: pa.RecordBatch) -> None:
        if self._writer is None or self._writer.schema != batch.schema:
            self._open_file.close()
            self._paths.append(Path(f"{self._prefix}-{len(self._paths)}.parquet"))
            writer = pq.ParquetWriter(self._paths[-1], batch.schema, **_PARQUET_OPTIONS)
            self._writer = self._open_file.enter_context(writer)
        self._writer.write_batch(batch)
