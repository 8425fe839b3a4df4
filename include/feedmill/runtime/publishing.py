"""The last step of a run: logs its sealed version as rejected, or else together with its vocabularies."""

from feedmill.runtime.checks.checker import failures
from feedmill.runtime.checks.rejection import check_error
from feedmill.store.artifact import Artifact
from feedmill.store.draft import Draft
from feedmill.store.formats import Producer
from feedmill.store.history import History
from feedmill.store.vocabulary import VOCABULARY_ROLE, adopt_vocabularies


def publish(draft: Draft, sealed: Artifact, history: History, producer: Producer | None, stage: bool) -> Artifact:
    """Publish a draft, or raise CheckError once it is stored as rejected."""
    if failures(sealed.manifest.checks):
        raise check_error(draft.publish(rejected=True))
    if all(parent.role != VOCABULARY_ROLE for parent in sealed.manifest.parents):
        return draft.publish(stage)

    # The vocabularies come first, so that no current version has a number that they lack.
    is_adopted = history.would_become_current(producer, stage)
    if is_adopted:
        adopt_vocabularies(sealed)
    artifact = draft.publish(stage)
    if artifact.not_current is None and not is_adopted:  # A hold has ended just now.
        adopt_vocabularies(sealed)
    return artifact
