"""Keeps each served name open, as a table or as an encoder, and reports on it."""

import logging
from typing import TypeVar

from starlette.exceptions import HTTPException

from feedmill.errors import quote
from feedmill.params.param_dict import ParamDict
from feedmill.params.table.layout import KIND as TABLE_KIND
from feedmill.serving import metrics
from feedmill.serving.followed_encoder import FollowedEncoder
from feedmill.store.store import Store

log = logging.getLogger(__name__)

Reader = TypeVar("Reader", ParamDict, FollowedEncoder)

_WORDS = {ParamDict: "table", FollowedEncoder: "encoder"}


class ServedNames:
    """The names that one worker serves. Only a name's first version shows what kind it is."""

    def __init__(self, store: Store, names: list[str], refresh_every: float) -> None:
        self._names = {name: _ServedName(store, name, refresh_every) for name in names}

    def reader(self, name: str, kind: type[Reader]) -> Reader:
        """Return a name's reader, or raise HTTPException if it has none of that kind."""
        if name not in self._names:
            raise HTTPException(404, f"The {_WORDS[kind]} {quote(name)} is not served here.")
        reader = self._names[name].reader
        if reader is None:
            raise HTTPException(503, f"The {_WORDS[kind]} {quote(name)} is not open yet.", {"Retry-After": "1"})
        if not isinstance(reader, kind):
            raise HTTPException(404, f"{quote(name)} is no {_WORDS[kind]}. Use /v1/{_WORDS[type(reader)]}s/ for it.")
        return reader

    def poll(self) -> None:
        """Try to open what is not open yet, and bring the metrics up to date. It may block, and does not raise."""
        for name in self._names.values():
            name.poll()

    def close(self) -> None:
        for name in self._names.values():
            if isinstance(name.reader, ParamDict):
                name.reader.close()


class _ServedName:
    """One name, which may have no version yet."""

    def __init__(self, store: Store, name: str, refresh_every: float) -> None:
        self._store = store
        self._name = name
        self._refresh_every = refresh_every
        self._last_error = ""
        self._reported_errors = 0
        self._refresh_errors = metrics.REFRESH_ERRORS.labels(name)
        self.reader: ParamDict | FollowedEncoder | None = None

    def poll(self) -> None:
        try:
            if self.reader is None:
                self._open()
            elif isinstance(self.reader, FollowedEncoder):  # A table has a thread of its own for this.
                self.reader.refresh_if_due()
        except Exception as error:  # A remote store's client has its own kinds of exception.
            self._refresh_errors.inc()
            if str(error) != self._last_error:
                log.warning("%s %s: %s", "Cannot refresh" if self.reader else "Waiting for", self._name, error)
            self._last_error = str(error)
        self._report()

    def _open(self) -> None:
        if self._store.show(self._name).kind == TABLE_KIND:
            self.reader = ParamDict(self._store, self._name, refresh_every=self._refresh_every)
            for counter in (metrics.HITS, metrics.MISSES):
                counter.labels(self._name)  # They are reported from 0.
        else:
            self.reader = FollowedEncoder(self._store, self._name, self._refresh_every)
        log.info("Serving %s at version %s.", self._name, self.reader.version)

    def _report(self) -> None:
        metrics.IS_OPEN.labels(self._name).set(self.reader is not None)
        if isinstance(self.reader, FollowedEncoder):
            metrics.AGE.labels(self._name).set(self.reader.age_seconds)
        elif self.reader is not None:
            counts = self.reader.counts()
            metrics.AGE.labels(self._name).set(counts.age_seconds)
            self._refresh_errors.inc(counts.refresh_errors - self._reported_errors)
            self._reported_errors = counts.refresh_errors
