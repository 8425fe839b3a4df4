"""Adds up the rows of all shards and stages, and holds them to ``max_bad_rows``."""

import json
import logging
import shutil
from itertools import compress
from pathlib import Path
from typing import Any

import msgspec

from feedmill.runtime.exchange import Exchange
from feedmill.runtime.stages import Map, Stage
from feedmill.sources.bad_rows import REJECTS, PendingBadRow, RowCounter, RowCounts, ShardCounts
from feedmill.sources.reading_log import ReadingLog
from feedmill.store.draft import Draft

log = logging.getLogger(__name__)


class RowTotals:
    """The rows that the artifact reports. Each shard's bad rows wait in an exchange file until the end."""

    def __init__(self, limit: int | str, exchange: Exchange) -> None:
        self._limit = limit
        self._exchange = exchange
        self._attempt = 0
        self._reading = ReadingLog()
        self.counts = RowCounts()

    def new_counter(self, draft: Draft) -> RowCounter:
        """Return a counter for one shard of a stage."""
        return RowCounter(self._limit, draft.path / REJECTS)

    def end_shard(self, stage: Stage, counter: RowCounter) -> ShardCounts:
        """Move a shard's bad rows out of the draft, and return its counts."""
        if counter.counts.bad and stage.rows == "counted":
            with counter.path.open("rb") as bad_rows, self._exchange.create(self._pending_name(stage)) as file:
                shutil.copyfileobj(bad_rows, file)
        counter.path.unlink(missing_ok=True)
        return counter.counts

    def end_stage(self, stage: Stage, shards: list[ShardCounts]) -> None:
        """Take the counts of all shards of a stage, and raise DataError if they do not meet the limit."""
        if stage.rows == "ignored":
            return
        lines_before = _lines_before_each(shards)
        counts = sum(map(ShardCounts.located, shards, lines_before), RowCounts())
        was_meant_to_read = counts.rows > 0 or (isinstance(stage, Map) and bool(stage.files))
        if stage.rows == "counted":
            self.counts += counts
            counts = self.counts
            for shard in shards:
                self._reading.merge(shard.reading)
        if was_meant_to_read:
            counts.raise_if_over_limit(self._limit)
        if stage.rows == "counted":
            has_bad_rows = [shard.bad > 0 for shard in shards]
            self._locate_bad_rows(stage, list(compress(lines_before, has_bad_rows)))

    def discard(self) -> None:
        """Forget every row so far, as a fallback reads them again."""
        self.counts = RowCounts()
        self._reading = ReadingLog()
        self._attempt += 1

    def describe_reading(self, *others: ReadingLog) -> dict[str, Any]:
        """Log how the counted stages read the input, and return that for the manifest.

        :param others: What was noted outside any stage, such as the files that a listing skipped.
        """
        reading = ReadingLog()
        for part in (*others, self._reading):
            reading.merge(part)
        reading.write_to_log()
        return reading.as_json()

    def write_rejects(self, folder: Path) -> None:
        """Check the totals, and write the bad rows of all shards to the artifact's folder."""
        self.counts.raise_if_over_limit(self._limit)
        if not self.counts.bad:
            return
        with (folder / REJECTS).open("wb") as rejects:
            for file in self._exchange.files(self._file_name):
                with file.open() as bad_rows:
                    shutil.copyfileobj(bad_rows, rejects)
        log.warning("Set %d bad rows aside in %s. The first: %s", self.counts.bad, REJECTS, self.counts.first_bad)

    def _locate_bad_rows(self, stage: Stage, lines_before: list[int]) -> None:
        """Write a stage's bad rows as the artifact has them. ``lines_before`` is of the shards that have any."""
        for pending_file, lines in zip(self._exchange.files(self._pending_name(stage)), lines_before, strict=True):
            with pending_file.open() as pending_rows, self._exchange.create(self._file_name) as file:
                for text in pending_rows:
                    row = msgspec.convert(json.loads(text), PendingBadRow).located(lines)
                    file.write(json.dumps(msgspec.structs.asdict(row)).encode() + b"\n")

    def _pending_name(self, stage: Stage) -> str:
        return f"{self._file_name} from {stage.name}"

    @property
    def _file_name(self) -> str:
        return f".bad rows of attempt {self._attempt}"


def _lines_before_each(shards: list[ShardCounts]) -> list[int]:
    """Return for each shard how many lines the earlier ones read of the file that it starts in."""
    lines_before = []
    lines = 0
    for shard in shards:
        lines_before.append(lines)
        if not shard.continues_last_file:
            lines = 0
        lines += shard.last_file_lines
    return lines_before
