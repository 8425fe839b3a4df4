"""Keeps a ``SlotEncoder`` of a name's current version."""

import time
from datetime import UTC, datetime
from typing import Any

from feedmill.loading.batches import Batch
from feedmill.loading.formats.slot_encoder import SlotEncoder
from feedmill.store.store import Store


class FollowedEncoder:
    """An encoder that is replaced whole when another version becomes current. An address with a version stays."""

    def __init__(self, store: Store, name: str, refresh_every: float) -> None:
        self._store = store
        self._name = name
        self._refresh_every = refresh_every
        self._encoder = SlotEncoder(store.show(name))
        self._last_refresh = time.monotonic()

    @property
    def version(self) -> str:
        return self._encoder.artifacts[0].version

    @property
    def age_seconds(self) -> float:
        return (datetime.now(UTC) - self._encoder.artifacts[0].manifest.created).total_seconds()

    def encode(self, rows: Any) -> tuple[str, Batch]:
        """Return the version that has encoded some rows, and their slots."""
        encoder = self._encoder
        return encoder.artifacts[0].version, encoder.encode(rows)

    def refresh_if_due(self) -> None:
        """Move to the current version. If that raises, the old one goes on serving."""
        if time.monotonic() - self._last_refresh < self._refresh_every:
            return
        self._last_refresh = time.monotonic()
        current = self._store.show(self._name)
        if current.version != self.version:
            self._encoder = SlotEncoder(current)
