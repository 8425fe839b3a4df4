"""The stages that encode by a user's generator. It holds the GIL, so it runs in a subprocess for each thread."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import Any, TypeVar

import msgspec
import numpy as np

from feedmill.compute.arrays import ByteArray
from feedmill.compute.repeats import RepeatSampler
from feedmill.core.processes import Processes
from feedmill.errors import DataError, SettingsError
from feedmill.runtime.checks.repeats import repeat_statistics
from feedmill.runtime.context import Context, Run
from feedmill.runtime.job import Summary
from feedmill.runtime.stages import Map, Reduce, Stage
from feedmill.runtime.training_set.holdout import TRAINING
from feedmill.slots.checks import generator_statistics
from feedmill.slots.generator.checking import CheckedSamples, SampleChecker, UsualSample, usual_sample
from feedmill.slots.generator.samples import FlatSamples
from feedmill.slots.generator.worker import run_generator
from feedmill.slots.inputs.batch import reject_with_causes, sample_lines
from feedmill.slots.output import EncodedShard, finish_artifact, merge_shards
from feedmill.slots.parts import write_text_parts
from feedmill.slots.settings import SlotSettings
from feedmill.slots.statistics.slots import merge_statistics
from feedmill.sources.bad_rows import PendingBadRow
from feedmill.sources.column_batch import ColumnBatch
from feedmill.sources.files import InputFile
from feedmill.sources.splits import runs_by_format, split_files
from feedmill.sources.text.blocks import count_lines_before
from feedmill.sources.text.dialect import Dialect
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.reading import read_rows
from feedmill.sources.text.rows import BlockRows
from feedmill.sources.values.characters import NEWLINE

Result = TypeVar("Result")
_Rows = BlockRows | ColumnBatch

_BLOCK_BYTES = 256 << 10
_TRIAL_BLOCK_BYTES = 8 << 10
# Each pass has a title, which also names the lines that it stages for Arrow.
_FIRST_PASS = "Encoding"
_SECOND_PASS = "Encoding again, without integers that are no ids"


class GeneratorStages:
    """Lists and runs the stages.

    A slot's type is known only at the end: it is ``float`` if any row has a float there, and only then may it hold
    a negative integer. So ``encode`` accepts those. In the rare case that a slot turns out to have no float beside
    them, ``encode_again`` starts over and rejects their rows.
    """

    def __init__(self, settings: SlotSettings, context: Context) -> None:
        if not isinstance(settings.generator, str | type):
            raise SettingsError('generator is a class, "module:Class" or "file.py:Class".')
        self._settings = settings
        self._context = context
        self._files = context.inputs["source"].files

    def stages(self) -> list[Stage]:
        return [
            Reduce("trial", self.find_slots, rows="ignored"),
            Map("encode", self.encode, over=self._files),
            Reduce("summarise", self.summarise, fallback=self.encode_again),
        ]

    def find_slots(self, run: Run) -> UsualSample:
        """Try the generator on the first lines, so that every thread and shard holds its samples to the same slots."""

        def usual_in_block(rows: _Rows, samples: FlatSamples) -> UsualSample | None:
            usual = usual_sample(samples)
            if usual is None:  # Otherwise bad rows are left for encode, which reports them in their order.
                reject_with_causes(rows, samples.errors)
            return usual

        for usual in self._run_generator(run, "Trying the generator", usual_in_block, _TRIAL_BLOCK_BYTES):
            if usual is not None:
                return usual
        run.row_counter.raise_if_over_limit()
        raise DataError("The generator yielded no samples. What it prints is not part of the artifact.")

    def encode(self, run: Run) -> EncodedShard:
        """Write the samples of this shard's lines."""
        return self._write_samples(run, _FIRST_PASS, self._checker(run))

    def summarise(self, run: Run) -> Summary | None:
        """Write the proto and describe the artifact, or return None if the input must be encoded again."""
        encoded = merge_shards(run.results(self.encode))
        checker = self._checker(run)
        if checker.has_misplaced_integers(encoded.statistics):
            return None
        return self._finish(run, _FIRST_PASS, encoded, checker)

    def encode_again(self, run: Run) -> Summary:
        """Encode the whole input, now that it is known which slots hold ids."""
        first_attempt = merge_shards(run.results(self.encode))
        id_slots = self._checker(run).slots_without_floats(first_attempt.statistics)
        checker = self._checker(run, id_slots)
        written = self._write_samples(run, _SECOND_PASS, checker)
        run.row_counter.raise_if_over_limit()  # If every row is bad now, this says why.
        encoded = merge_shards([written])
        if checker.has_misplaced_integers(encoded.statistics):
            raise DataError(
                "A slot has negative or huge integers, and its only floats were in bad rows, so it could hold ids or "
                "numbers. Yield floats for a slot of numbers, and for ids integers from 0 to 2^64 - 1."
            )
        return self._finish(run, _SECOND_PASS, encoded, checker)

    def _finish(self, run: Run, title: str, encoded: EncodedShard, checker: SampleChecker) -> Summary:
        shapes = checker.shapes(encoded.statistics)
        if self._settings.format == "arrow":
            # Text needs no Arrow loaded.
            from feedmill.slots.columns.layout import SlotSchema
            from feedmill.slots.generator.staged_lines import convert_staged_lines

            schema = SlotSchema(shapes, checker.has_instance_ids, checker.has_contents)
            encoded = encoded._replace(parts=convert_staged_lines(run, title, schema, self._settings))
        basis = _basis_of(self._settings)
        checked = generator_statistics(
            shapes, checker.columns_of_slots(), encoded.statistics, encoded.line_count, basis
        )
        checked += repeat_statistics(encoded.repeats, encoded.line_count)
        summary = finish_artifact(run, self._settings, encoded, shapes, checked, checker.has_instance_ids)
        if checker.has_contents:
            summary.details["slots"]["contents"] = True
        return summary

    @cached_property
    def _processes(self) -> Processes:
        """The subprocesses, which all stages of this task share: the user's imports can take seconds."""
        settings = self._settings
        processes = Processes(self._context.workers, run_generator, settings.generator, settings.generator_args or {})
        return self._context.exchange.keep_open(processes)

    def _checker(self, run: Run, id_slots: Collection[str] = ()) -> SampleChecker:
        return SampleChecker(run.result(self.find_slots), self._settings.instance_id, id_slots)

    def _write_samples(self, run: Run, title: str, checker: SampleChecker) -> EncodedShard:
        """Run the generator over this shard's lines, reject the bad rows, and write the others' samples."""
        line_count = 0
        statistics = checker.new_statistics()
        repeats = RepeatSampler()

        def check_block(rows: _Rows, samples: FlatSamples) -> CheckedSamples:
            checked = checker.check(samples)
            if isinstance(rows, BlockRows):
                sample_lines(rows, repeats)
            else:  # A table has no lines, so the encoded ones stand for its rows.
                line_offsets = np.append(0, 1 + np.flatnonzero(checked.text == NEWLINE))
                repeats.add_rows(checked.text, line_offsets[:-1], line_offsets[1:])
            reject_with_causes(rows, samples.errors)
            return checked

        def texts() -> Iterator[ByteArray]:
            nonlocal line_count, statistics
            for checked in self._run_generator(run, title, check_block, _BLOCK_BYTES):
                statistics = merge_statistics([statistics, checked.statistics])
                line_count += checked.line_count
                yield checked.text

        parts = []
        if self._settings.format == "arrow":
            from feedmill.slots.generator.staged_lines import stage_lines

            stage_lines(run, title, texts())
        else:
            parts = write_text_parts(run, ((TRAINING, text) for text in texts()), self._settings)
        return EncodedShard(line_count, parts, statistics, repeats.sample())

    def _run_generator(
        self, run: Run, title: str, work: Callable[[_Rows, FlatSamples], Result], block_bytes: int
    ) -> Iterator[Result]:
        """Yield what ``work`` makes of each block's samples, in order. Each title gets new instances."""
        processes = self._processes

        def parse(rows: BlockRows, _: Dialect) -> Result | _SubprocessDeath:
            try:
                samples = processes.call(title, _text_of(rows), False)
            except OSError as error:
                return _SubprocessDeath(error, rows)
            return work(rows, samples)

        for are_tables, splits in runs_by_format(run, self._files):
            if are_tables:
                from feedmill.slots.generator.table_rows import generate_from_tables  # It loads pyarrow.

                yield from generate_from_tables(run, title, splits, processes, work, block_bytes)
                continue
            for result in read_rows(run, title, splits, FileHead.whole_line_dialect, parse, block_bytes):
                if isinstance(result, _SubprocessDeath):
                    raise result.with_location(run, self._files)
                yield result


class _SubprocessDeath:
    """The error of a subprocess that died over a block. The block's line numbers are known only in its turn."""

    def __init__(self, error: OSError, rows: BlockRows) -> None:
        self._error = error
        self._rows = rows
        end_rows = [0, len(rows) - 1] if len(rows) else []
        # The thread's next block overwrites these arrays.
        self._end_lines = [(int(rows.lines[row]), int(rows.line_starts[row])) for row in end_rows]

    def with_location(self, run: Run, files: list[InputFile]) -> OSError:
        """Return the error, with the lines that the subprocess had been given."""
        if not self._end_lines:
            return self._error
        first, last = (self._rows.bad_row(line, line_start, "") for line, line_start in self._end_lines)
        first_split = split_files(files, run.shard)[0]
        if self._rows.block.file == first_split.file:  # The reader counts its lines from the shard's start.
            lines_before = count_lines_before(first_split, run.workers.raise_if_cancelled)
            first = PendingBadRow(first, counts_from_shard_start=True).located(lines_before)
            last = PendingBadRow(last, counts_from_shard_start=True).located(lines_before)
        if first.file != last.file:
            location = f"the lines from {first.file} line {first.line} to {last.file} line {last.line}"
        elif first.line != last.line:
            location = f"{first.file} lines {first.line} to {last.line}"
        else:
            location = f"{first.file} line {first.line}"
        return OSError(f"{self._error} It was handling {location}.")


def _basis_of(settings: SlotSettings) -> Any:
    """Return what gives a generator's statistics their meaning. An edit of its code is checked as new data is."""
    generator = settings.generator
    class_name = generator.rpartition(":")[2] if isinstance(generator, str) else generator.__name__
    try:
        return [class_name, msgspec.to_builtins(settings.generator_args, order="deterministic")]
    except (TypeError, ValueError):  # Other objects have no text that is the same in every run.
        return [class_name]


def _text_of(rows: BlockRows) -> bytes:
    """Return the rows' lines, each ending in LF."""
    text = rows.cells.text[: rows.block.size].tobytes()
    starts = rows.cells.starts[rows.firsts]
    ends = rows.cells.ends[rows.firsts]
    has_only_rows = (ends - starts).sum() + len(rows) == len(text)  # No CR, blank line or rejected row.
    if has_only_rows:
        return text
    return b"".join(text[start:end] + b"\n" for start, end in zip(starts.tolist(), ends.tolist(), strict=True))
