"""The versions of one name and partition, and the logging of what jobs publish."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec

from feedmill.errors import ConflictError, DamagedError, MissingError, NotCurrentError
from feedmill.store import status
from feedmill.store.address import checked_name
from feedmill.store.artifact import Artifact
from feedmill.store.entry_log import EntryLog, Head
from feedmill.store.formats import Entry, Manifest, Producer, RollbackRequest, State, decode, encode
from feedmill.store.refused_dumps import accepting, refusing
from feedmill.store.status import REASONS, PublishedVersion, why_not_current, with_current, with_run_noted

log = logging.getLogger(__name__)

#: No try of a task is logged before its run's time, by more than clocks can differ.
_CLOCK_MARGIN = timedelta(days=1)


class History(EntryLog):
    """A log together with the versions that it names.

    Each change is one new entry. It is decided from the state after the entry before it, so it holds under any race.
    """

    def version_key(self, version: str) -> str:
        """Return the folder of a version, or of an attempt."""
        return f"{self.key}/versions/{checked_name(version, 'a version')}"

    # Reading

    def versions(self, length: int | None = None) -> Iterator[PublishedVersion]:
        """Yield each version with its status, the newest first, pruned ones too. The log is read only as needed.

        :param length: The log's length, if that is known.
        """
        return status.published_versions(self.all_entries(length=length))

    def find(self, version: str) -> PublishedVersion | None:
        """Return what the log says of a version, or None if it was never published."""
        return next((published for published in self.versions() if published.version == version), None)

    def good_versions(self, limit: int) -> list[PublishedVersion]:
        """Return the newest versions that are or were current, and were not rolled back, rejected or pruned."""
        return status.good_versions(self.all_entries(), limit)

    def waiting(self) -> list[PublishedVersion]:
        """Return the staged and the held versions that still wait, the newest first."""
        return status.waiting_versions(self.all_entries())

    def would_become_current(self, producer: Producer | None, stage: bool) -> bool:
        """Return whether a version that passes its checks would become current if it were published now."""
        return why_not_current(self.state(), producer, stage) is None

    def load(self, version: str | None = None) -> Artifact:
        """Return a version, by default the current one, without reading its files."""
        if version is None:
            return self.load_current(self.state())
        try:
            return Artifact.stored(self.storage, self.version_key(version))
        except MissingError:
            self.raise_if_pruned(version)
            raise MissingError(f"{self} has no version {version} in the store {self.storage.url}.") from None

    def load_current(self, state: State) -> Artifact:
        """Return a state's current version, or raise an error that says why it has none."""
        return replace(self.load(self.current(state)), was_found_current=True)

    def load_if_whole(self, version: str | None) -> Artifact | None:
        """Return a version, or None if its manifest is gone or damaged."""
        if version is None:
            return None
        try:
            return Artifact.stored(self.storage, self.version_key(version))
        except (MissingError, DamagedError):
            return None

    def current(self, state: State) -> str:
        """Like ``load_current``, but return only the version's id."""
        self.raise_if_in_doubt(state)
        if state.current is None:
            raise MissingError(f"{self} has no current version in the store {self.storage.url}.")
        return state.current

    def raise_if_in_doubt(self, state: State) -> None:
        """Raise DamagedError, with the way to repair it, if a damaged entry hides which version is current."""
        if not state.in_doubt:
            return
        damage = self.damage[max(self.damage)] if self.damage else f"An entry in the log of {self} is damaged."
        last_known = f" Before it, {state.current} was." if state.current else ""
        raise DamagedError(
            f"{damage} So it is not known which version of {self} is current.{last_known} Publish a new one, "
            f"or choose one from {self.storage.url_of(self.key)}/versions and run: feedmill promote {self}@VERSION"
        )

    # Logging what jobs do

    def record_publish(
        self,
        artifact: Artifact,
        producer: Producer | None,
        stage: bool,
        based_on: State | None,
        needs: Collection[str],
        since: int,
        rejected: bool = False,
    ) -> Artifact:
        """Add a version whose files are safely stored.

        :param based_on: The state that it was derived from, if it is only of use as the next current version.
        :param needs: The versions whose removal would take files from it.
        :param since: How long the log was when those were known to be there.
        :param rejected: Whether it has failed a check.
        """

        def decide(head: Head) -> Entry:
            lost = self.pruned(since, head.length).keys() & needs
            if lost:
                raise ConflictError(f"A prune has removed files of {self}@{min(lost)} that this run needs.")
            state = head.state
            reason = why_not_current(state, producer, stage, rejected)
            if based_on is not None and reason != "test":
                self._raise_unless_it_can_follow(state, based_on, reason)
            if reason == "rejected":
                state = self.with_dumps_refused(state, artifact)
            else:
                state = with_run_noted(state, producer)
            return Entry(
                action="publish",
                version=artifact.version,
                producer=producer,
                not_current=reason,
                state=state if reason else with_current(state, artifact.version),
                moved=reason is None,
                base=artifact.manifest.base,
                based_on=based_on.current if based_on else None,
                parents=artifact.manifest.parents,
            )

        entry = self._append_after_rollback(decide)
        if entry.not_current:
            log.info("Published %s, not current: %s.", artifact, REASONS[entry.not_current])
        else:
            log.info("Published %s.", artifact)
        return self._with_outcome(artifact, entry, entry.state)

    def record_reuse(self, artifact: Artifact, producer: Producer | None) -> None:
        """Note that a run vouches for the current version, so that no earlier run replaces it."""

        def decide(head: Head) -> Entry:
            self._raise_if_moved(head.state, artifact.version)
            state = with_run_noted(with_current(head.state, artifact.version), producer)
            return Entry(action="reuse", version=artifact.version, producer=producer, state=state)

        self._append_after_rollback(decide)

    def published_by_earlier_try(self, producer: Producer | None) -> Artifact | None:
        """Return the checked version that an earlier try of the same task logged, so that a retry logs no second.

        One that was rejected says so in ``not_current``. One that is damaged does not count.
        """
        entry = self._entry_of_earlier_try(producer)
        if entry is None:
            return None
        try:
            artifact = self.load(entry.version).verify()
        except DamagedError as damage:
            log.warning("%s This try does not take it over.", damage)
            return None
        log.info("An earlier try has already published %s.", artifact)
        published = self.find(entry.version)
        if published and published.status == "rejected":
            return replace(artifact, not_current="rejected")
        if published and published.was_current:
            return replace(artifact, moved=entry.moved, held=entry.action == "promote" and entry.state.held)
        return self._with_outcome(artifact, entry, self.state())

    def record_rollback(self, request: RollbackRequest) -> Entry:
        """Log a rollback, exactly once. If it loses a race it is stored, so that a busy publisher cannot outrun it."""
        is_stored = False
        try:
            while (entry := self._try_rollback(request)) is None:
                is_stored = True
                self.storage.put(self._request_key, encode(request))
            return entry
        finally:
            if is_stored:
                self.storage.remove([self._request_key])

    def with_dumps_refused(self, state: State, bad: Artifact | None) -> State:
        """Return the state once a table skips the trainer's dumps that only a refused version has."""
        if bad is None or not refusing({}, bad.manifest, None):
            return state
        kept = self.load_if_whole(state.current)
        refused = refusing(state.refused_dumps, bad.manifest, kept.manifest if kept else None)
        return msgspec.structs.replace(state, refused_dumps=refused)

    def with_chosen(self, state: State, chosen: Manifest, held: bool) -> State:
        """Return the state once a person has made a version current."""
        refused = accepting(state.refused_dumps, chosen)
        return msgspec.structs.replace(with_current(state, chosen.version), held=held, refused_dumps=refused)

    @property
    def _request_key(self) -> str:
        return f"{self.key}/rollback.json"

    def _try_rollback(self, request: RollbackRequest) -> Entry | None:
        """Return a request's entry, whoever has written it, or None after losing a race to write it."""
        length, state = self.head()
        for entry in self.all_entries(request.after, length):
            if entry.action == "rollback" and entry.time == request.time:
                return entry
            if request.version in entry.pruned:
                self.raise_if_pruned(request.version)
        new_state = self.with_chosen(state, self.load(request.version).manifest, held=True)
        entry = Entry(
            action="rollback",
            version=request.version,
            time=request.time,
            producer=request.producer,
            state=self.with_dumps_refused(new_state, self.load_if_whole(state.current)),
            moved=request.version != state.current,
        )
        return entry if self.try_to_add(length + 1, entry) else None

    def _append_after_rollback(self, decide: Callable[[Head], Entry]) -> Entry:
        """Like ``append``, but first log any rollback that is waiting for its turn."""
        try:
            stored = self.storage.read(self._request_key)
        except FileNotFoundError:
            return self.append(decide)
        with suppress(DamagedError, MissingError):  # Whoever asked for it hears of that.
            request = decode(stored, RollbackRequest, self._request_key)
            while not self._has_decision_after(request.after) and self._try_rollback(request) is None:
                pass
        self.storage.remove([self._request_key])
        return self.append(decide)

    def _has_decision_after(self, length: int) -> bool:
        """Return whether a person has chosen a version since, which outdates a rollback whose process was killed."""
        return any(entry.action in ("rollback", "promote") for entry in self.entries(after=length))

    def _entry_of_earlier_try(self, producer: Producer | None) -> Entry | None:
        if producer is None or producer.test or producer.try_number <= 1:
            return None
        earliest = min(producer.run_time, datetime.now(UTC)) - _CLOCK_MARGIN
        for entry in self.entries():
            earlier = entry.producer
            if earlier and earlier.attempt == producer.attempt and earlier.try_number < producer.try_number:
                return entry
            if entry.time < earliest:
                break
        return None

    def _raise_unless_it_can_follow(self, state: State, based_on: State, reason: str | None) -> None:
        """Refuse a version that is only of use as the next current one, unless it can still become that."""
        self.raise_if_in_doubt(state)
        if reason == "superseded":
            raise NotCurrentError(f"Nothing was added to {self}, as {REASONS['superseded']}.")
        if reason == "held":
            raise NotCurrentError(f"Nothing was added to {self}, as {REASONS['held']}. {self._how_to_end_hold(state)}")
        if reason == "staged" and not state.held:
            raise NotCurrentError(f"Nothing was added to {self}, as {REASONS['staged']}.")
        self._raise_if_moved(state, based_on.current)

    def _raise_if_moved(self, state: State, expected_current: str | None) -> None:
        if state.current != expected_current:
            raise ConflictError(f"The current version of {self} has moved.")

    def _with_outcome(self, artifact: Artifact, entry: Entry, state_now: State) -> Artifact:
        """Return an artifact that says what its entry did, or raise NotCurrentError if a hold keeps it waiting."""
        published_under_hold = entry.state.held and entry.not_current in ("held", "superseded")
        if published_under_hold and state_now.held:
            raise NotCurrentError(
                f"{artifact} is stored but is not current, as {REASONS['held']}. {self._how_to_end_hold(state_now)} "
                f"To serve this version, read its report and then run: feedmill promote {self}@{artifact.version}"
            )
        return replace(artifact, moved=entry.moved, not_current=entry.not_current)

    def _how_to_end_hold(self, state: State) -> str:
        # Without a version, a promotion would serve a staged one that waits.
        has_staged = any(published.status == "staged" for published in self.waiting())
        command = f"feedmill promote {self}@{state.current}" if has_staged else f"feedmill promote {self}"
        return (
            f'Once the cause of the rollback is mended, "{command}" ends the hold, '
            f"and {state.current} serves until the next run."
        )
