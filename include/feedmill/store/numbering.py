"""A table that numbers values. It only ever grows, so a number keeps its meaning from run to run."""

import json
from collections.abc import Iterable

from natsort import natsorted

from feedmill.errors import ConflictError
from feedmill.runtime.workers import Workers
from feedmill.store.artifact import Artifact
from feedmill.store.draft import Draft
from feedmill.store.history import History

_KIND = "numbering"
_FILE = "values.json"


class Numbering:
    """An artifact of its own, whose one file lists the values in the order of their numbers."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._read()

    def extend(self, values: Iterable[str], workers: Workers) -> None:
        """Give the next numbers to the values that have none, in natural order."""
        wanted = set(values)
        while new := natsorted(sorted(wanted - self.numbers.keys())):
            try:
                # With no producer, the table grows for a backfill or a test as it does for any run.
                with Draft(self._history, _KIND, producer=None) as draft:
                    draft.upon = self._state
                    draft.stats = {"values": len(self.numbers) + len(new)}
                    (draft.path / _FILE).write_text(json.dumps([*self.numbers, *new]))
                    draft.seal(workers)
                    draft.publish()
            except ConflictError:
                pass  # Another run has grown it first: add what is still missing.
            self._read()

    def _read(self) -> None:
        self._state = self._history.state()
        self.artifact: Artifact | None = None
        self.numbers: dict[str, int] = {}
        if self._state.current:
            self.artifact = self._history.load(self._state.current).expect(_KIND).verify()
            values = json.loads((self.artifact.path / _FILE).read_bytes())
            self.numbers = {value: number for number, value in enumerate(values)}
