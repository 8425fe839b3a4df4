"""A stored table that numbers values. It only ever grows, so a number keeps its meaning from run to run."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from feedmill.core.ordering import natural_sorted
from feedmill.core.parquet_options import PLAIN_PARQUET
from feedmill.core.workers import Workers
from feedmill.errors import ConflictError, DataError, MissingError
from feedmill.store.artifact import Artifact
from feedmill.store.draft import Draft
from feedmill.store.formats import VERSION, VOCABULARY_KIND, Parent, State
from feedmill.store.history import History
from feedmill.store.storage import Storage

# pyarrow is slow to load, and is imported only where rows are read or written.
if TYPE_CHECKING:
    import pyarrow as pa

#: Past this many, a growth writes one part in their place, so that reading takes no longer with the years.
_MAX_PARTS = 16
#: The role under which a manifest names a vocabulary among its parents.
VOCABULARY_ROLE = "vocabulary"


class VocabularyConflictError(ConflictError, DataError):
    """The numbers in a version mean something else in the current vocabulary. Only a new run can mend that."""


class _Basis(NamedTuple):
    """What a proposal was made from. Its manifest keeps this."""

    log_length: int
    #: The version that was current.
    version: str | None
    #: The lineage that it ends, if it begins a new one.
    restarts_lineage: str | None


class StoredVocabulary:
    """A view of one version of a vocabulary, at first the current one.

    A vocabulary is an artifact whose Parquet parts list the values, in the column ``value``, in the numbers' order.
    As a rule, a growth adds one part, and takes over the earlier ones without copying them.

    A run only proposes its growth, as a stored version that no entry of the log names. Other runs see it once
    ``adopt_vocabularies`` has logged it, so a run whose version never becomes current changes no number.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        #: None while the vocabulary is empty.
        self.artifact: Artifact | None = None
        #: Whether a proposal is adopted as it is made.
        self.grows_at_once = False
        #: The version that this view has proposed, and the length of the log before that.
        self._proposal: tuple[str, int] | None = None
        self._rows: pa.Table | None = None
        self._numbers: dict[str, int] = {}
        self.pin(history.state().current)

    def __len__(self) -> int:
        return self.artifact.stats["values"] if self.artifact else 0

    @property
    def version(self) -> str | None:
        return self.artifact.version if self.artifact else None

    @property
    def lineage(self) -> str | None:
        """An id that is the same for any two versions of which one has only grown from the other."""
        return self.artifact.details["lineage"] if self.artifact else None

    @property
    def numbers(self) -> dict[str, int]:
        """Each value's number."""
        if len(self._numbers) < len(self):
            values = self.rows()["value"].to_pylist()
            self._numbers = {value: number for number, value in enumerate(values)}
        return self._numbers

    def rows(self) -> "pa.Table":
        """Return all rows, in the order of their numbers. The files are verified and read once."""
        if self.artifact is None:
            return _table_of([])
        if self._rows is None:
            self._rows = read_rows(self.artifact)
        return self._rows

    def pin(self, version: str | None) -> None:
        """Turn to a version, such as the one that another task of the same job has used. None is the empty one."""
        if version == self.version:
            return
        self.artifact = _load(self._history, version) if version else None
        self._rows = None
        self._numbers = {}

    def extend(self, values: Iterable[str], workers: Workers, restart: bool = False) -> None:
        """Give the next numbers to the values that have none, in natural order."""
        wanted = set(values)
        if not wanted:
            return

        def missing() -> "pa.Table":
            return _table_of(natural_sorted(wanted - self.numbers.keys()))

        self.grow(missing, workers, restart)

    def grow(self, missing: Callable[[], "pa.Table"], workers: Workers, restart: bool = False) -> None:
        """Propose rows for the current version or, with ``restart``, a new vocabulary of them, and turn to that.

        A run calls it once for each vocabulary.

        :param missing: Returns the rows that this view lacks. It may be called again, if another run grows it first.
        """
        while True:
            log_length, state = self._history.head()
            current = state.current
            restarts_lineage = _load(self._history, current).details["lineage"] if restart and current else None
            self.pin(None if restart else current)
            new_rows = missing()
            if self.artifact and len(new_rows) == 0:
                return
            self._propose(new_rows, _Basis(log_length, current, restarts_lineage), workers)
            if not self.grows_at_once:
                return
            try:
                assert self.version is not None
                if adoption := _plan_adoption(self._history, self.version):
                    adoption.carry_out()
            except VocabularyConflictError:
                self.withdraw()
                continue
            return

    def withdraw(self) -> None:
        """Remove what this view has proposed, unless it was adopted. If the storage fails, a prune removes it."""
        if self._proposal is None:
            return
        version, log_length = self._proposal
        self._proposal = None
        with suppress(OSError):
            if all(entry.version != version for entry in self._history.entries(log_length)):
                self._history.storage.remove_folder(self._history.version_key(version))

    def _propose(self, new_rows: "pa.Table", basis: _Basis, workers: Workers) -> None:
        """Store this version's parts and one more as a version that the log does not name yet, and turn to it."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        earlier = self.artifact
        all_rows = pa.concat_tables([self.rows(), new_rows]) if earlier else new_rows
        # With no producer, a backfill's growth is never superseded.
        with Draft(self._history, VOCABULARY_KIND, producer=None) as draft:
            draft.stats = {"values": len(self) + len(new_rows)}
            # After a rollback, the numbers of the versions that were left behind are given to other values.
            lineage = self.lineage if self._is_newest() else draft.version
            draft.details = {"lineage": lineage, "basis": basis._asdict()}
            kept_parts = earlier.manifest.files if earlier and len(earlier.manifest.files) < _MAX_PARTS else []
            for part in kept_parts:
                assert earlier is not None
                draft.carry(earlier, part.path)
            with draft.create(f"part-{len(kept_parts):05d}.parquet") as file:
                pq.write_table(new_rows if kept_parts else all_rows, file, **PLAIN_PARQUET)
            proposed = draft.seal(workers)
            draft.kept = True
        self._proposal = (proposed.version, basis.log_length)
        self._rows = all_rows
        self.artifact = proposed

    def _is_newest(self) -> bool:
        """Return whether this view is of the version that was published last."""
        newest = next(self._history.versions(), None)
        return newest is not None and newest.version == self.version


def read_rows(vocabulary: Artifact) -> "pa.Table":
    """Verify a version of a vocabulary, and return its rows in the order of their numbers."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    return pa.concat_tables(pq.ParquetFile(part).read() for part in vocabulary.verify().data_files)


def replaced_by(artifact: Artifact) -> list[str]:
    """Return the versions that a version of a vocabulary stands in for, since a value of theirs was forgotten."""
    return artifact.details.get("replaces", []) if artifact.kind == VOCABULARY_KIND else []


def load_or_stand_in(history: History, version: str) -> Artifact:
    """Return the version of a vocabulary that a manifest names or, after ``forget``, the one that has its numbers."""
    try:
        return _load(history, version)
    except MissingError:
        for other in reversed(history.storage.names(f"{history.key}/versions")):
            artifact = history.load_if_whole(other) if VERSION.fullmatch(other) else None
            if artifact is not None and version in replaced_by(artifact):
                return artifact
        raise


def refuse_conflicting_numbers(sources: Iterable[Artifact]) -> None:
    """Raise DataError if two sources give one number of a vocabulary to different values.

    Only a source that was never current can, as its proposal was not adopted. So there is no request if the sources
    were all found as current, or all name one version.
    """
    users: dict[str, dict[str, Artifact]] = defaultdict(dict)
    for source in sorted(sources, key=lambda source: source.was_found_current):
        for parent in source.manifest.parents:
            if parent.role == VOCABULARY_ROLE:
                users[parent.name][parent.version] = source
    for name, by_version in users.items():
        doubtful = {version: source for version, source in by_version.items() if not source.was_found_current}
        if len(by_version) > 1 and doubtful:
            history = History(next(iter(doubtful.values())).storage, name)
            for version in doubtful:
                if history.length() and history.find(version) is None:
                    _refuse_conflicts_with(history, version, by_version)


def _refuse_conflicts_with(history: History, proposal: str, users: dict[str, Artifact]) -> None:
    proposed = load_or_stand_in(history, proposal)
    proposed_values = read_rows(proposed)["value"]
    for version in users.keys() - {proposal}:
        other = load_or_stand_in(history, version)
        if other.details["lineage"] != proposed.details["lineage"]:
            continue  # Whoever mixes them sees that in their details.
        values = read_rows(other)["value"]
        shared = min(len(values), len(proposed_values))
        if not values[:shared].equals(proposed_values[:shared]):
            raise DataError(
                f"{users[proposal]} and {users[version]} cannot be mixed: the first was never current, and the same "
                f"numbers of {history} stand for other values in them. Run the job of the first again."
            )


def adopt_vocabularies(artifact: Artifact) -> None:
    """Make current what a version has proposed for its vocabularies, before that version first becomes current.

    Raises VocabularyConflictError if its numbers have been given other meanings since.
    """
    parents = [parent for parent in artifact.manifest.parents if parent.role == VOCABULARY_ROLE]
    if not parents:
        return
    with Workers() as workers:
        # None is adopted unless all can be.
        adoptions = list(workers.map_io(partial(_plan_adoption_of, artifact.storage), parents))
        for _ in workers.map_io(_Adoption.carry_out, filter(None, adoptions)):
            pass


class _Adoption(NamedTuple):
    """A proposal that can follow the current version of its vocabulary."""

    history: History
    proposal: Artifact
    state: State

    def carry_out(self) -> None:
        since = _Basis(**self.proposal.details["basis"]).log_length
        try:
            self.history.record_publish(self.proposal, None, False, self.state, [self.proposal.version], since)
        except ConflictError:
            raise _conflict(self.history) from None


def _plan_adoption_of(storage: Storage, parent: Parent) -> _Adoption | None:
    history = History(storage, parent.name)
    try:
        return _plan_adoption(history, parent.version)
    except MissingError:  # A prune has taken the proposal.
        raise _conflict(history) from None


def _plan_adoption(history: History, version: str) -> _Adoption | None:
    """Return how to make a version current, or None if the current one has its numbers already."""
    state = history.state()
    if state.current == version:
        return None
    used = _load(history, version)
    current = _load(history, state.current) if state.current else None
    published = history.find(version)
    if published and published.was_current:
        if current and current.details["lineage"] == used.details["lineage"]:
            return None
    elif _can_follow(history, _Basis(**used.details["basis"]), current):
        return _Adoption(history, used, state)
    raise _conflict(history)


def _can_follow(history: History, basis: _Basis, current: Artifact | None) -> bool:
    """Whether nothing that a proposal was made from has changed."""
    if basis.restarts_lineage:
        return current is not None and current.details["lineage"] == basis.restarts_lineage
    return not any(entry.moved for entry in history.entries(basis.log_length))


def _conflict(history: History) -> VocabularyConflictError:
    return VocabularyConflictError(f"Another run has changed {history} since this version took its numbers from it.")


def _load(history: History, version: str) -> Artifact:
    return history.load(version).expect(VOCABULARY_KIND)


def _table_of(values: list[str]) -> "pa.Table":
    import pyarrow as pa

    # Unlike pa.array, pa.nulls does not import pandas.
    column = pa.array(values, pa.large_string()) if values else pa.nulls(0, pa.large_string())
    return pa.table({"value": column})
