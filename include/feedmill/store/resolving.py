"""Finds the versions that an address, a reference or a uri stands for."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from feedmill.core.workers import Workers
from feedmill.errors import MissingError, PrunedError, SettingsError
from feedmill.store.address import Address
from feedmill.store.artifact import Artifact
from feedmill.store.backends import can_hold_artifacts
from feedmill.store.catalog import partitions_with_versions
from feedmill.store.credentials import redacting_errors
from feedmill.store.history import History
from feedmill.store.remote import FileSystems
from feedmill.store.storage import Storage

log = logging.getLogger(__name__)

#: An artifact, its reference, its uri, or ``[artifact://]NAME[/PARTITION][@VERSION]``.
Target: TypeAlias = Artifact | Mapping[str, Any] | str | os.PathLike[str]


def is_uri(target: str | os.PathLike[str]) -> bool:
    """Return whether a target is a version's folder, and not an address."""
    if isinstance(target, os.PathLike) or target.startswith(("/", ".")):
        return True
    return "://" in target and can_hold_artifacts(target)


@dataclass(frozen=True)
class TargetResolver:
    """Resolves targets on behalf of one store. It reads manifests, and no other file of a version."""

    storage: Storage
    #: Reaches versions outside the store.
    file_systems: FileSystems
    #: Whether it works for ``airflow tasks test``, whose upstream tests have made nothing current.
    is_test: bool

    def resolve(self, target: Target) -> list[Artifact]:
        """Return the versions that a target names. A range names several."""
        if isinstance(target, Artifact):
            return [target]
        with redacting_errors(target):
            if isinstance(target, Mapping):
                return [self._by_reference(target)]
            if not isinstance(target, str | os.PathLike):
                raise SettingsError(f"Expected an artifact, its reference, its uri or its name, but got {target!r}.")
            if is_uri(target):
                return [self.by_uri(target)]
            address = Address.parse(str(target))
            partitions = address.partitions(partial(partitions_with_versions, self.storage, address.name))
            load = partial(self._by_name, address.name, version=address.version)
            if len(partitions) == 1 or self.storage.is_local:
                return list(map(load, partitions))
            with Workers() as workers:
                return list(workers.map_io(load, partitions))

    def by_uri(self, uri: str | os.PathLike[str]) -> Artifact:
        """Return the version in a folder. One of this store's own is reached with the store's credentials."""
        store_prefix = f"{self.storage.url}/"
        if not self.storage.is_local and str(uri).startswith(store_prefix):
            key = str(uri).rstrip("/").removeprefix(store_prefix)
            return Artifact.stored(self.storage, key)
        return Artifact.load(uri, self.file_systems)

    def _by_name(self, name: str, partition: str | None, version: str | None) -> Artifact:
        history = History(self.storage, name, partition)
        if version is not None:
            return history.load(version)
        state = history.state()
        if state.current is not None or state.in_doubt:
            return history.load_current(state)
        if self.is_test:
            usable = (found for found in history.versions() if found.status != "rejected" and not found.is_pruned)
            newest = next(usable, None)
            if newest:
                log.info("%s has no current version: this test takes %s.", history, newest.version)
                return history.load(newest.version)
        if partition is None:
            partitions = partitions_with_versions(self.storage, name)
            if partitions:
                raise MissingError(f"{name} has partitions. Name one, such as {name}/{partitions[-1]}.")
        return history.load()  # It says that there is no current version.

    def _by_reference(self, reference: Mapping[str, Any]) -> Artifact:
        if not all(isinstance(reference.get(key), str) for key in ("name", "version", "uri")):
            raise SettingsError("A reference has a name, a version and a uri, as a job returns it.")
        history = History(self.storage, reference["name"], reference.get("partition"))
        try:
            # This store comes first, as it may be mounted elsewhere than where the reference was made.
            return history.load(reference["version"])
        except PrunedError:
            raise
        except MissingError:
            return self.by_uri(reference["uri"])
