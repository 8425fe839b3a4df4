"""What a person decides about a name's versions: rollback, promote, reject, pin and unpin."""

import logging
from dataclasses import replace
from typing import Literal

import msgspec

from feedmill.errors import DamagedError, MissingError, SettingsError
from feedmill.store.artifact import Artifact
from feedmill.store.entry_log import Head
from feedmill.store.formats import Entry, Producer, RollbackRequest
from feedmill.store.history import History
from feedmill.store.status import PublishedVersion, rollback_targets, waiting_versions
from feedmill.store.vocabulary import VocabularyConflictError, adopt_vocabularies

log = logging.getLogger(__name__)


def roll_back(history: History, version: str | None, past_base: bool, producer: Producer | None) -> Artifact:
    """Return to an earlier version and hold the name. The target is chosen once, whatever is published meanwhile."""
    if version is not None and past_base:
        raise SettingsError("A rollback goes either to a chosen version or past the current base, not both.")
    if earlier := history.published_by_earlier_try(producer):
        return earlier
    head = history.head()
    if version is None:
        version = _version_before_base(history, head) if past_base else _version_before(history, head)
    artifact = history.load(version)
    with artifact.lease():
        published = _published(history, version)
        try:
            artifact.verify()
        except DamagedError as damage:
            raise DamagedError(f"{damage} Choose another from: feedmill ls {history}") from None
        if producer and producer.test:
            return replace(artifact, not_current="test")
        _adopt_if_never_current(artifact, published)
        entry = history.record_rollback(RollbackRequest(version=version, producer=producer, after=head.length))
    log.info("%s is current. %s is held until: feedmill promote %s", artifact, history, history)
    return replace(artifact, moved=entry.moved)


def promote(
    history: History, version: str | None, force: bool, end_hold: bool | None, producer: Producer | None
) -> Artifact:
    """Make a chosen version current, or else the newest staged one, or else only end a hold."""
    if earlier := history.published_by_earlier_try(producer):
        return earlier
    start = history.head()
    is_chosen = version is not None
    if version is None:
        version = _version_to_promote(history, start)
    artifact = history.load(version)
    with artifact.lease():
        published = _published(history, version)
        if end_hold is None:
            # Whoever approves a staged version may know nothing of the rollback.
            is_staged = published is not None and published.status == "staged"
            is_approval = is_chosen and (is_staged or producer is not None)
            end_hold = not is_approval
        # A hold must be able to end on a damaged version, or nothing could replace that.
        if is_chosen or version != start.state.current:
            artifact.verify()
        was_held = start.state.held

        def decide(head: Head) -> Entry:
            if version in history.pruned(start.length, head.length):
                history.raise_if_pruned(version)
            if not is_chosen and _version_to_promote(history, head) != version:
                raise SettingsError(f"{history} has changed during the promotion. See: feedmill ls {history}")
            if not force:
                _refuse_to_undo_deltas(history, head, artifact, published)
            # A hold that began after this promotion did is not the one that it was meant to end.
            stays_held = head.state.held and not (end_hold and was_held)
            state = history.with_chosen(head.state, artifact.manifest, stays_held)
            moved = version != head.state.current
            return Entry(action="promote", version=version, producer=producer, state=state, moved=moved)

        decide(start)  # Refuse before any vocabulary changes.
        if producer and producer.test:
            return replace(artifact, not_current="test")
        _adopt_if_never_current(artifact, published)
        entry = history.append(decide)
    if entry.state.held:
        log.warning("%s is current, but %s is still held. To end that: feedmill promote %s", artifact, history, history)
    elif was_held:
        log.warning("The hold on %s has ended. %s is current, and the next run replaces it.", history, artifact)
    return replace(artifact, moved=entry.moved, held=entry.state.held)


def reject(history: History, version: str | None, reason: str | None, producer: Producer | None) -> Artifact:
    """Record that a chosen version, or else the newest one that waits, must not be served."""
    if version is None:
        if earlier := history.published_by_earlier_try(producer):
            return earlier
        waiting = history.waiting()
        if not waiting:
            raise MissingError(f"No version of {history} waits. Name one: {history}@VERSION")
        version = waiting[0].version
    artifact = history.load(version)
    published = _published(history, version)

    def decide(head: Head) -> Entry:
        if version == head.state.current:
            raise SettingsError(f"{artifact} is current. To stop serving it, run: feedmill rollback {history}")
        state = history.with_dumps_refused(head.state, artifact)
        return Entry(action="reject", version=version, producer=producer, state=state, reason=reason)

    if producer and producer.test:
        return replace(artifact, not_current="test")
    is_recorded = published is not None and published.status == "rejected" and reason in (None, published.reason)
    if not is_recorded:
        history.append(decide)
    log.info("%s is rejected.", artifact)
    return replace(artifact, not_current="rejected")


def pin(history: History, version: str | None, producer: Producer | None) -> Artifact:
    """Keep a version, by default the current one, until it is unpinned."""
    artifact = history.load(version)
    _published(history, artifact.version)
    _log_pin(history, "pin", artifact.version, producer)
    return artifact


def unpin(history: History, version: str | None, producer: Producer | None) -> Artifact:
    """End the pin of a version, by default that of the only pinned one."""
    pins = history.state().pins
    if version is None:
        if not pins:
            raise MissingError(f"No version of {history} is pinned.")
        if len(pins) > 1:
            raise SettingsError(f"{history} has several pins. Name one as {history}@VERSION: {', '.join(pins)}.")
        version = pins[0]
    if version in pins:
        _log_pin(history, "unpin", version, producer)
    return history.load(version)  # Last, so that a damaged version can be unpinned.


def _log_pin(history: History, action: Literal["pin", "unpin"], version: str, producer: Producer | None) -> None:
    def decide(head: Head) -> Entry:
        pins = set(head.state.pins) - {version}
        if action == "pin":
            history.raise_if_pruned(version)
            pins.add(version)
        state = msgspec.structs.replace(head.state, pins=sorted(pins))
        return Entry(action=action, version=version, producer=producer, state=state)

    if not (producer and producer.test):
        history.append(decide)


def _published(history: History, version: str) -> PublishedVersion | None:
    """Return what the log says of a version, or None if a damaged entry may have published it."""
    published = history.find(version)
    if published is None and not history.damage:
        raise MissingError(f"Version {version} of {history} was never published.")
    return published


def _adopt_if_never_current(artifact: Artifact, published: PublishedVersion | None) -> None:
    if published is None or published.was_current:
        return
    try:
        adopt_vocabularies(artifact)
    except VocabularyConflictError as conflict:
        raise VocabularyConflictError(f"{artifact} cannot become current. {conflict} Run the job again.") from None


def _version_before(history: History, head: Head) -> str:
    if head.state.in_doubt and head.state.current:
        return head.state.current
    version = next(rollback_targets(history.all_entries(length=head.length)), None)
    if version is None:
        raise MissingError(f"{history} has no earlier version to return to.")
    return version


def _version_before_base(history: History, head: Head) -> str:
    """Return the good version that was current last before the current one's base."""
    base = history.load_current(head.state).manifest.base
    if base is None:
        raise SettingsError(f"{history} is no table, so it has no base to go back past.")
    since_base = set()
    for published in history.versions(head.length):
        if published.version == base or published.entry.base in (base, None):
            since_base.add(published.version)
        if published.version == base:
            break
    for version in rollback_targets(history.all_entries(length=head.length)):
        if version not in since_base:
            return version
    raise MissingError(f"{history} has no version from before its base {base} to return to.")


def _version_to_promote(history: History, head: Head) -> str:
    """Return the newest staged version that waits or, if the name is held, the current one."""
    history.raise_if_in_doubt(head.state)
    waiting = waiting_versions(history.all_entries(length=head.length))
    for published in waiting:
        if published.status == "staged":
            return published.version
    if head.state.held:
        return history.current(head.state)
    raise MissingError(
        f"{history} is not held, and no staged version of it waits to be promoted. "
        f"To serve another version, name it: {history}@VERSION"
    )


def _base_if_known(history: History, version: str) -> str | None:
    artifact = history.load_if_whole(version)
    return artifact.manifest.base if artifact else None


def _refuse_to_undo_deltas(
    history: History, head: Head, artifact: Artifact, published: PublishedVersion | None
) -> None:
    """Refuse a table that was never served, if the served one has changes that it cannot know of."""
    state = head.state
    if published is None or published.was_current or artifact.manifest.base is None:
        return
    if state.current in (None, artifact.version):
        return
    advice = "Load it again or, to undo them, promote it with force (--force)."
    if published.entry.based_on is not None:
        if published.entry.based_on != state.current:
            raise SettingsError(
                f"{artifact} is a delta on {published.entry.based_on}, and {history} has had other changes since, "
                f"up to {state.current}. {advice}"
            )
        return
    for newer in history.versions(head.length):
        if newer.version == artifact.version:
            return
        if newer.version == state.current:
            base = newer.entry.base or _base_if_known(history, newer.version)
            if base not in (None, newer.version):
                raise SettingsError(f"{artifact} would undo the later deltas up to {newer.version}. {advice}")
            return
