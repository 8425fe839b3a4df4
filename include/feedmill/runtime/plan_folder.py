"""What the tasks of a sharded job leave for each other in the store.

A plan is a folder among the name's versions, with a small record for the plan and for each finished task. A task's
files lie in a draft that it seals. Neither is ever published, so a prune clears whatever is left.
"""

from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import xxhash

from feedmill.core.shards import Shard
from feedmill.errors import DamagedError, DataError
from feedmill.runtime.exchange import ExchangeIndex
from feedmill.runtime.packing import pack, unpack
from feedmill.runtime.starting_point import StartingPoint
from feedmill.sources.bad_rows import RowCounts, ShardCounts
from feedmill.sources.input_records import FoundInput
from feedmill.store.history import History

Record = TypeVar("Record")

START_AGAIN = "Clear the whole task group, to start with a new plan."

_CHECKSUM_BYTES = 8


class ShardOutput(msgspec.Struct):
    """The files that one shard has written for the artifact."""

    #: The sealed draft that holds them.
    draft: str
    #: The versions whose removal would take files from that draft.
    needs: list[str]
    #: The suffix of each file that is to be numbered through, in order.
    parts: dict[str, str]


class StoredFiles(msgspec.Struct):
    """The files that some tasks have left in the store."""

    exchange: ExchangeIndex = {}
    outputs: list[ShardOutput] = []
    #: The drafts that hold them, which are removed at the end.
    drafts: list[str] = []

    def add(self, later: "StoredFiles") -> None:
        for name, records in later.exchange.items():
            self.exchange.setdefault(name, []).extend(records)
        self.outputs += later.outputs
        self.drafts += later.drafts


class ShardRecord(msgspec.Struct):
    """What one shard of a map stage has done."""

    files: StoredFiles
    rows: ShardCounts


class Checkpoint(msgspec.Struct):
    """All that the job has done up to the end of its plan, or of a reduce stage. The next shards read only this."""

    files: StoredFiles
    rows: RowCounts
    #: The version of each vocabulary.
    vocabularies: dict[str, str | None]


class PlanRecord(msgspec.Struct):
    """What every task of a sharded job must agree on."""

    #: The digest of feedmill's code, the job's libraries and all of its settings.
    agreement: str
    inputs: list[FoundInput]
    start: StartingPoint
    #: The stages that are tasks of their own, in order, each with its shards. A reduce stage has one.
    #: There are none if the current version can be reused.
    tasks: dict[str, list[Shard]]
    checkpoint: Checkpoint


class PlanFolder:
    """The records of one plan. Each is written once: of two tries of a task, the first to finish counts."""

    def __init__(self, history: History, plan_id: str) -> None:
        self.plan_id = plan_id
        self._history = history
        self._storage = history.storage
        self._key = history.version_key(plan_id)

    def write_plan(self, plan: PlanRecord) -> bool:
        return self._write("plan", plan)

    def read_plan(self) -> PlanRecord:
        return self._read("plan", PlanRecord)

    def has_plan(self) -> bool:
        return self._storage.exists(f"{self._key}/plan")

    def write_task(self, stage: str, position: int, record: ShardRecord | Checkpoint) -> bool:
        """Return whether this try counts. It does not if it is so late that the job has been finished without it."""
        return self.has_plan() and self._write(f"{stage}-{position}", record)

    def read_shard(self, stage: str, position: int) -> ShardRecord:
        return self._read(f"{stage}-{position}", ShardRecord)

    def read_checkpoint(self, stage: str) -> Checkpoint:
        return self._read(f"{stage}-0", Checkpoint)

    def has_task(self, stage: str, position: int) -> bool:
        return self._storage.exists(f"{self._key}/{stage}-{position}")

    def remove(self, drafts: list[str]) -> None:
        """Remove the plan, and its tasks' drafts. If the storage fails, a prune clears what stays."""
        with suppress(OSError):
            for folder in [self._key, *map(self._history.version_key, drafts)]:
                self._storage.remove_folder(folder)

    def _write(self, name: str, record: Any) -> bool:
        data = pack(record)
        return self._storage.create(f"{self._key}/{name}", xxhash.xxh3_64_digest(data) + data)

    def _read(self, name: str, record_type: type[Record]) -> Record:
        key = f"{self._key}/{name}"
        try:
            stored = self._storage.read(key)
        except FileNotFoundError:
            raise DataError(
                f"The plan for {self._history} has no {name}: it was finished or pruned, or that task has not run. "
                + START_AGAIN
            ) from None
        data = stored[_CHECKSUM_BYTES:]
        if xxhash.xxh3_64_digest(data) != stored[:_CHECKSUM_BYTES]:
            raise DamagedError(f"{self._storage.url_of(key)} has changed. {START_AGAIN}")
        return unpack(data, record_type)
