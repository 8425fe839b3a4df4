"""Reads any of a spec's inputs as batches of fields. pyarrow is loaded only for the files that need it."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import TypeVar

from feedmill.compute.repeats import RepeatSampler
from feedmill.errors import DataError
from feedmill.runtime.context import Run
from feedmill.slots.inputs.batch import FieldBatch, RejectRows, SlotTextLayout, sample_lines
from feedmill.slots.inputs.delimited import detect_delimited
from feedmill.slots.inputs.named_text import detect_named_format, named_text_layout
from feedmill.slots.inputs.wanted import WantedColumn
from feedmill.slots.spec.model import SlotsSpec, TextFormat
from feedmill.sources.files import InputFile
from feedmill.sources.splits import split_files
from feedmill.sources.tables import is_parquet
from feedmill.sources.text.dialect import BLANKS, Dialect
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.reading import read_rows
from feedmill.sources.text.rows import BlockRows

Result = TypeVar("Result")


def read_batches(
    run: Run,
    title: str,
    files: list[InputFile],
    spec: SlotsSpec,
    wanted: list[WantedColumn],
    work: Callable[[FieldBatch, RejectRows], Result],
    repeats: RepeatSampler | None = None,
    table_work: Callable[[FieldBatch, RejectRows], Result] | None = None,
) -> Iterator[Result]:
    """Yield what ``work`` makes of each batch in this shard's part of the files, in order. It runs on all threads.

    :param repeats: Is given the lines of text files.
    :param table_work: Takes the place of ``work`` for Parquet, ORC and Arrow.
    """

    def work_on_text(rows: BlockRows, layout: SlotTextLayout) -> Result:
        if repeats:
            sample_lines(rows, repeats)
        return work(layout.to_batch(rows), rows.reject)

    for are_parquet, splits in groupby(split_files(files, run.shard), lambda split: is_parquet(split.file)):
        if are_parquet:
            from feedmill.slots.inputs.parquet import read_parquet

            yield from read_parquet(run, title, list(splits), wanted, table_work or work)
        else:
            yield from read_rows(run, title, list(splits), partial(_detect_layout, spec, wanted), work_on_text)


def _detect_layout(spec: SlotsSpec, wanted: list[WantedColumn], head: FileHead) -> SlotTextLayout:
    columns = [column.name for column in wanted]
    text_format = spec.format or _detect_format(head, spec, columns)
    if text_format == "delimited":
        return detect_delimited(head, spec, columns)
    if text_format == "jsonl":
        from feedmill.slots.inputs.json_lines import detect_json_lines

        return detect_json_lines(head, wanted)
    return named_text_layout(text_format, tuple(columns))


def _detect_format(head: FileHead, spec: SlotsSpec, columns: list[str]) -> TextFormat:
    """Return the format that a file's first rows show."""
    rows = [words for _, words in head.rows(Dialect(separator=BLANKS))]
    if not rows:
        return "delimited"
    if rows[0] == [b"["] or rows[0][0].startswith(b"[{"):
        raise DataError(f"{head.file.url} is one JSON array. Save it as JSON Lines, with an object on each line.")
    objects = [words for words in rows if words[0].startswith(b"{") and words[-1].endswith(b"}")]
    if 2 * len(objects) >= len(rows):
        return "jsonl"
    if spec.columns or head.file.text_options.separator:
        return "delimited"
    return detect_named_format(head.file.url, rows, columns) or "delimited"
