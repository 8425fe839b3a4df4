"""The reader for model servers."""

import logging
from os import PathLike
from typing import Any

from feedmill.errors import FeedmillError
from feedmill.params.keys import keys_of
from feedmill.params.table import Table
from feedmill.runtime.arrays import Array
from feedmill.store.store import Store, open_store

log = logging.getLogger(__name__)


class ParamDict:
    """Looks vectors up in a table that ``swap_params`` publishes. It writes nothing, and any thread may call it.

    :param store: The store, or its folder.
    :param name: The table, as ``NAME`` or ``NAME/PARTITION``. ``NAME@VERSION`` pins the reader to one version.
    """

    def __init__(self, store: Store | str | PathLike[str] | None, name: str) -> None:
        self._store, self._name = open_store(store), name
        self._table = Table(self._store.verify(name))

    @property
    def version(self) -> str:
        return self._table.artifact.version

    @property
    def dim(self) -> int:
        return self._table.layout.dim

    @property
    def key_kind(self) -> str:
        """``"feasign"`` or ``"text"``."""
        return self._table.layout.key_kind

    def get(self, keys: Any, slots: Any = 0) -> tuple[Array, Array]:
        """Return a float32 matrix with a row for each key, zeros where it is missing, and which were found."""
        table = self._table  # Read once, so that a swap cannot mix two versions into one answer.
        return table.get(keys_of(keys, slots, table.layout.key_kind))

    def refresh(self) -> bool:
        """Move to the current version, and return whether that was another. A fault leaves the old one serving."""
        try:
            current = self._store.show(self._name)
            if current.version == self.version:
                return False
            self._table = Table(current.verify())
        except (FeedmillError, OSError) as fault:
            log.warning("%s stays at version %s: %s", self._name, self.version, fault)
            return False
        return True

    def __getitem__(self, key: Any) -> Array:
        """Return the vector of a key, or of a ``(feasign, slot)`` pair."""
        values, found = self._get_one(key)
        if not found[0]:
            raise KeyError(key)
        return values[0]

    def __contains__(self, key: Any) -> bool:
        return bool(self._get_one(key)[1][0])

    def __len__(self) -> int:
        return self._table.artifact.stats["keys"]

    # Without this, Python would iterate by asking for the keys 0, 1, 2 and so on.
    __iter__ = None

    def _get_one(self, key: Any) -> tuple[Array, Array]:
        return self.get([key[0]], key[1]) if isinstance(key, tuple) else self.get([key])
