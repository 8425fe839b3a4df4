"""Counts rows and bad rows. The first bad row fails the job, unless ``max_bad_rows`` allows it."""

import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from feedmill.errors import DataError, quote
from feedmill.sources.reading_log import ReadingLog

#: The file of an artifact that lists its bad rows.
REJECTS = "_rejects.jsonl"


class BadRow(msgspec.Struct):
    """A row that was rejected, with its location and the cause."""

    file: str
    #: Counted from 1. In a table it is the row, and it is None where the whole file is the row.
    line: int | None
    text: str
    cause: str

    def __str__(self) -> str:
        location = self.file if self.line is None else f"{self.file} line {self.line}"
        if not self.text:
            return f"{location}: {self.cause}."
        return f"{location}: {self.cause}: {quote(self.text)}."


class PendingBadRow(msgspec.Struct):
    """A bad row as its shard knows it.

    A shard that starts in the middle of a file does not know how many lines came before, and finding out would mean
    reading them. So it counts lines from its own start, and the runner adds those of the earlier shards afterwards.
    """

    row: BadRow
    counts_from_shard_start: bool = False

    def located(self, lines_before_shard: int) -> BadRow:
        """Return the row with its line in the whole file."""
        if self.row.line is None or not self.counts_from_shard_start:
            return self.row
        return msgspec.structs.replace(self.row, line=lines_before_shard + self.row.line)


class RowCounts(msgspec.Struct, frozen=True):
    """How many rows were read, and the first bad one. Counts can be added, in the input's order."""

    rows: int = 0
    #: How many of the rows were bad.
    bad: int = 0
    first_bad: BadRow | None = None

    def __add__(self, later: "RowCounts") -> "RowCounts":
        return RowCounts(self.rows + later.rows, self.bad + later.bad, self.first_bad or later.first_bad)

    def raise_if_over_count(self, limit: int | str) -> None:
        """Raise DataError if the limit is a count and more rows are bad. That holds for any part of the input."""
        if isinstance(limit, str) or self.bad <= limit:
            return
        if limit == 0:
            raise DataError(f"{self.first_bad}\nFix it, or set max_bad_rows to set such rows aside.")
        raise self._error(f"More than max_bad_rows={limit} rows are bad")

    def raise_if_over_limit(self, limit: int | str) -> None:
        """Raise DataError if there were no good rows, or more bad ones than the limit, a count or a percentage."""
        self.raise_if_over_count(limit)
        if not self.rows:
            raise DataError("The input holds no rows.")
        if self.bad == self.rows:
            raise self._error(f"All {self.rows} rows are bad")
        if isinstance(limit, str) and 100 * self.bad > float(limit.removesuffix("%")) * self.rows:
            raise self._error(f"{self.bad} of {self.rows} rows are bad, more than max_bad_rows={limit}")

    def _error(self, summary: str) -> DataError:
        return DataError(f"{summary}. The first:\n{self.first_bad}")


class ShardCounts(msgspec.Struct):
    """What one shard of a stage has read."""

    rows: int = 0
    bad: int = 0
    first_bad: PendingBadRow | None = None
    #: How many lines it read of its last text file, which the next shard may go on with.
    last_file_lines: int = 0
    #: Whether it started in the middle of that file.
    continues_last_file: bool = False
    reading: ReadingLog = msgspec.field(default_factory=ReadingLog)

    def located(self, lines_before_shard: int) -> RowCounts:
        first_bad = self.first_bad.located(lines_before_shard) if self.first_bad else None
        return RowCounts(self.rows, self.bad, first_bad)


class RowCounter:
    """Counts the rows that one shard of a stage reads, and writes the bad ones to a file, as JSON lines.

    :param limit: The setting ``max_bad_rows``.
    """

    def __init__(self, limit: int | str, path: Path) -> None:
        self._limit = limit
        self._count_lines_before_shard: Callable[[], int] = lambda: 0
        self.path = path
        self.counts = ShardCounts()
        #: Naming more bad rows than this in one chunk is wasted work, as the job fails anyway.
        self.worth_naming = sys.maxsize if isinstance(limit, str) else limit + 1

    @property
    def rows(self) -> int:
        return self.counts.rows

    @property
    def reading(self) -> ReadingLog:
        """Takes how each file was read, and what was skipped."""
        return self.counts.reading

    @property
    def good(self) -> int:
        return self.counts.rows - self.counts.bad

    def add(
        self, rows: int, bad_rows: Iterable[BadRow] = (), count_lines_before: Callable[[], int] | None = None
    ) -> None:
        """Count ``rows`` rows, the bad ones among them. Call it in input order, from one thread.

        :param count_lines_before: Given if the bad rows' lines count from the shard's start in the middle of a file.
            It counts the lines before that, and is called only for the message of a job that fails.
        """
        self.counts.rows += rows
        if count_lines_before:
            self._count_lines_before_shard = count_lines_before
        lines = []
        for row in bad_rows:
            pending = PendingBadRow(row, counts_from_shard_start=count_lines_before is not None)
            self.counts.bad += 1
            if self.counts.first_bad is None:
                self.counts.first_bad = pending
            if self.counts.bad >= self.worth_naming:
                self._located_counts().raise_if_over_count(self._limit)
            # Unlike msgspec, json can write a file's name that is not UTF-8.
            lines.append(json.dumps(msgspec.to_builtins(pending)) + "\n")
        if lines:
            with self.path.open("a") as file:
                file.writelines(lines)

    def end_text(self, lines: int, is_continued: bool) -> None:
        """Note how many lines were read of the last text file, and whether an earlier shard read its start."""
        self.counts.last_file_lines = lines
        self.counts.continues_last_file = is_continued

    def raise_if_over_limit(self) -> None:
        """Raise DataError if there were no good rows, or more bad ones than ``max_bad_rows`` allows.

        The runner does this after each stage. A reduce stage that has read the whole input may do it earlier.
        """
        self._located_counts().raise_if_over_limit(self._limit)

    def _located_counts(self) -> RowCounts:
        return self.counts.located(self._count_lines_before_shard())
