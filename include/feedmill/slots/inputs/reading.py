"""Reads any of a spec's inputs as batches of fields. pyarrow is loaded only for the files that need it."""

from collections.abc import Iterator
from typing import TypeVar

from feedmill.compute.repeats import RepeatSampler
from feedmill.runtime.context import Run
from feedmill.slots.inputs.batch import BatchWork, SlotTextLayout, sample_lines
from feedmill.slots.inputs.folder_columns import with_folder_columns
from feedmill.slots.inputs.text_formats import SlotTextDetector
from feedmill.slots.spec.model import SlotsSpec
from feedmill.sources.files import InputFile
from feedmill.sources.splits import runs_by_format
from feedmill.sources.text.reading import read_rows
from feedmill.sources.text.rows import BlockRows

Result = TypeVar("Result")


def read_batches(
    run: Run,
    title: str,
    files: list[InputFile],
    spec: SlotsSpec,
    on_text: BatchWork[Result],
    on_tables: BatchWork[Result],
    repeats: RepeatSampler | None = None,
) -> Iterator[Result]:
    """Yield the result of each batch in this shard's part of the files, in order. The work runs on all threads.

    :param on_tables: For Parquet, ORC and Arrow.
    :param repeats: Is given the lines of text files.
    """

    def work_on_text(rows: BlockRows, layout: SlotTextLayout) -> Result:
        if repeats:
            sample_lines(rows, repeats)
        fields = with_folder_columns(layout.to_batch(rows), layout.folder_columns)
        return on_text.work(fields, rows.reject)

    detector = SlotTextDetector(run.workers, files, spec, on_text.wanted)
    for are_tables, splits in runs_by_format(run, files):
        if are_tables:
            from feedmill.slots.inputs.tables import read_tables

            yield from read_tables(run, title, splits, on_tables.wanted, on_tables.work)
        else:
            yield from read_rows(run, title, splits, detector, work_on_text)
