"""Decides what a swap loads, and which version a delta goes on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile

import msgspec

from feedmill.errors import ConflictError, DamagedError, MissingError, NotCurrentError
from feedmill.params.inputs.resolving import RowSource, add_input, is_nothing
from feedmill.params.settings import ParamSettings
from feedmill.params.table.layout import KIND, FollowedDumps
from feedmill.runtime.context import Context, Run
from feedmill.sources.origins import Source
from feedmill.store.artifact import Artifact
from feedmill.store.formats import State
from feedmill.store.history import History


@dataclass(frozen=True, kw_only=True)
class SwapPlan:
    """What a swap loads. The job runs in one task, so this is never stored, and can hold the caller's arrays."""

    is_delta: bool
    vectors: RowSource
    deletes: RowSource = field(default_factory=lambda: Source([]))
    #: When following donefiles: the dumps that the new version will hold.
    followed: FollowedDumps | None = None
    #: When following donefiles with a delta: the version that lacks just these patches.
    patched_version: str | None = None

    @property
    def is_cold_start(self) -> bool:
        """Whether the vectors are embeddings that did not go on from earlier ones."""
        origins = self.vectors.origins if isinstance(self.vectors, Source) else []
        artifacts = [origin.artifact for origin in origins if origin.artifact]
        return any(artifact.kind == "embeddings" and not artifact.stats.get("carried_over") for artifact in artifacts)


def plan_load(settings: ParamSettings, context: Context) -> SwapPlan:
    """Plan a base or a delta from the settings' own inputs.

    Reusing a delta is safe although its output depends on the table below it. Only the current version is reused,
    and only if this very delta made it, so applying the delta again would change nothing.
    """
    is_delta = settings.mode == "delta" or (settings.compact and is_nothing(settings.source))
    return SwapPlan(
        is_delta=is_delta,
        vectors=add_input(context.inputs, "source", settings.source, may_be_empty=is_delta),
        deletes=add_input(context.inputs, "deletes", settings.deletes, may_be_empty=True, keys_only=True),
    )


def current_table(context: Context) -> Artifact | None:
    """Return the current version, or None if there is none that a reader could open, as then any table is better."""
    try:
        return context.store.history(context.name, context.partition).load().expect(KIND)
    except (MissingError, DamagedError):
        return None


@contextmanager
def table_below_delta(run: Run, plan: SwapPlan) -> Iterator[Artifact]:
    """Give the version that a delta goes on, and let the draft be published only as its successor.

    If another version is published first, the runner starts the job again, also if a prune has meanwhile removed
    files that the block needs. A delta then goes on that version, provided that it has the base that was current
    when the run began.
    """
    history = run.store.history(run.name, run.partition)
    state = history.state()
    if plan.patched_version is not None:
        state = msgspec.structs.replace(state, current=plan.patched_version)
    run.draft.based_on = state
    try:
        yield history.load(plan.patched_version) if plan.patched_version else _table_to_change(run, history, state)
    except (OSError, MissingError, DamagedError):
        if history.state().current != state.current:
            raise ConflictError(f"The version of {history} that this delta was to go on has been replaced.") from None
        raise


def _table_to_change(run: Run, history: History, state: State) -> Artifact:
    if state.current is None or run.current_at_start is None:
        is_test = run.store.producer is not None and run.store.producer.test
        if is_test and history.length():
            # Under `airflow tasks test`, a base that was only tested will do.
            return run.store.show(str(history))
        raise MissingError(f'{history} has no base to apply a delta to. Load one with mode="base".')

    served = history.load(state.current).expect(KIND)
    if state.current != run.current_at_start and not _had_base(history, run.current_at_start, served.details["base"]):
        raise NotCurrentError(f"The base of {history} was replaced while this delta ran, so it was not applied.")
    return served


def _had_base(history: History, earlier_version: str, current_base: str) -> bool:
    """Return whether a version that was current earlier has the same base as the current one."""
    try:
        return history.load(earlier_version).details.get("base") == current_base
    except (MissingError, DamagedError):
        # It has been pruned. The base is still the same if all that became current since were deltas.
        entries_since = takewhile(lambda entry: entry.state.current != earlier_version, history.entries())
        moves = [entry for entry in entries_since if entry.moved]
        return all(entry.action == "publish" and entry.version != current_base for entry in moves)
