"""What the runner hands to a job, and to each of its stages."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from feedmill.core.memory import MemoryBudget
from feedmill.core.shards import Shard
from feedmill.core.workers import Workers
from feedmill.runtime.exchange import Exchange
from feedmill.runtime.part_names import PartNames
from feedmill.runtime.results import StageResults
from feedmill.sources.bad_rows import RowCounter
from feedmill.sources.inputs import Inputs
from feedmill.store.artifact import Artifact
from feedmill.store.draft import Draft
from feedmill.store.store import Store

Result = TypeVar("Result")


@dataclass(frozen=True)
class Context:
    """What a job has at all times."""

    store: Store
    name: str
    partition: str | None
    inputs: Inputs
    workers: Workers
    memory: MemoryBudget
    #: The version that was current when the run began. It stays the same if a conflict starts the job again.
    current_at_start: str | None
    exchange: Exchange
    #: Returns the last good versions of this run's series, the newest first, without checking their files.
    baseline: Callable[[], list[Artifact]]


@dataclass(frozen=True)
class Run(Context):
    """What one shard of one stage has."""

    #: Takes the artifact's files.
    draft: Draft
    #: Takes the rows that this shard of this stage reads, and the bad ones.
    row_counter: RowCounter
    shard: Shard
    #: This shard's place in the list that ``results`` gives for any map stage over the same work.
    shard_position: int
    #: Returns the checked current version, if the same code made it with the same settings and ``reuse`` is on.
    previous: Callable[[], Artifact | None]
    _results: StageResults
    _part_names: PartNames

    def result(self, work: Callable[["Run"], Result]) -> Result:
        """Return the result of an earlier reduce stage, such as ``run.result(self.fit)``."""
        return self._results.of_reduce(work)

    def results(self, work: Callable[["Run"], Result]) -> list[Result]:
        """Return the shards' results of a map stage, in order. Only the reduce stage right after it may ask."""
        return self._results.of_map(work)

    def next_part(self, suffix: str = "", folder: str = "") -> str:
        """Return the name of this shard's next ``part-NNNNN``, to give to ``draft.create`` or ``draft.carry``.

        The runner numbers the shards' parts through. Any other file's name must differ between shards.
        """
        return self._part_names.next(suffix, folder)
