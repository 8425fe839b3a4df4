"""What a run notes of its name's log before it begins."""

from typing import Self

import msgspec

from feedmill.store.history import History


class StartingPoint(msgspec.Struct, frozen=True):
    """The log as the run found it."""

    #: Publishing looks at the entries after these, for a prune of files that the run has carried over.
    log_length: int
    #: The version that the job may carry files over from.
    current: str | None
    #: The same, as the run first found it, if a conflict has since started the job again.
    first_current: str | None

    @classmethod
    def now(cls, history: History, earlier: "StartingPoint | None" = None) -> Self:
        """Read the log's end."""
        log_length, state = history.head()
        current = state.current
        return cls(log_length, current, earlier.first_current if earlier else current)
