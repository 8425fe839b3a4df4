"""What one name or partition holds at one moment: its folders, its log and its leases."""

from collections.abc import Iterable

from feedmill.core.workers import Workers
from feedmill.store.artifact import Artifact
from feedmill.store.formats import MANIFEST, VERSION
from feedmill.store.history import History
from feedmill.store.leases import is_locked, list_leases
from feedmill.store.storage import StoredFile


class Inventory:
    """One listing and one reading of the log, from which a prune or a removal decides."""

    def __init__(self, history: History, workers: Workers, now: float) -> None:
        self.history = history
        self.now = now
        self._workers = workers
        #: The files of each version's or attempt's folder, by key. They are listed before the log is read, so that a
        #: version that is published in between is not taken for abandoned.
        self.folders = _list_version_folders(history)
        self.head = history.head()
        #: The oldest first.
        self.entries = list(history.all_entries(length=self.head.length))[::-1]
        self.leases = list_leases(history, now)
        #: The versions that the log names, pruned ones too.
        self.published: set[str] = set()
        #: The versions and the attempts that the log says have gone. Some of their files may still be there.
        self.pruned: set[str] = set()
        for entry in self.entries:
            self.published.update(filter(None, [entry.version, entry.state.current]))
            self.pruned.update(entry.pruned)
        self._artifacts: dict[str, Artifact | None] = {}
        # One that was published after the listing may be made of files in the folders of the others.
        for version in self.versions:
            if not self.has_manifest(version) and (files := history.storage.files(history.version_key(version))):
                self.folders[version] = files

    @property
    def versions(self) -> set[str]:
        """The published versions that are not pruned."""
        return self.published - self.pruned

    @property
    def attempts(self) -> set[str]:
        """The folders that no entry names."""
        return self.folders.keys() - self.published - self.pruned

    def again(self) -> "Inventory":
        """Return a new inventory of the same history."""
        inventory = Inventory(self.history, self._workers, self.now)
        inventory._artifacts = self._artifacts
        return inventory

    def read_leases_again(self) -> None:
        self.leases = list_leases(self.history, self.now)

    def why_in_use(self, version: str) -> str | None:
        """Return what keeps a version or an attempt from any deletion, if anything does."""
        storage = self.history.storage
        key = self.history.version_key(version)
        if version in self.head.state.pins:
            return "it is pinned"
        if version not in self.folders:
            return None
        if version in self.leases.versions or is_locked(storage, key):
            return "a reader or a job is using it"
        if version not in self.published and storage.is_being_written(key):
            return "a job is writing it"
        return None

    def has_manifest(self, version: str) -> bool:
        return f"{self.history.version_key(version)}/{MANIFEST}" in self.folders.get(version, {})

    def artifacts(self, versions: Iterable[str]) -> dict[str, Artifact]:
        """Return those of some versions or attempts whose manifests are whole. Each is read only once."""
        sealed = [version for version in versions if self.has_manifest(version)]
        unread = [version for version in sealed if version not in self._artifacts]
        self._artifacts |= dict(zip(unread, self._workers.map_io(self.history.load_if_whole, unread), strict=True))
        return {version: artifact for version in sealed if (artifact := self._artifacts[version])}


def _list_version_folders(history: History) -> dict[str, dict[str, StoredFile]]:
    """Return the files of each folder that is named as feedmill names them. A folder may have none yet."""
    versions_key = f"{history.key}/versions"
    files = history.storage.files(versions_key)
    folders: dict[str, dict[str, StoredFile]] = {}
    for key in [*files, *history.storage.unfinished(versions_key)]:
        folder_name, _, _ = key.removeprefix(f"{versions_key}/").partition("/")
        folder = folders.setdefault(folder_name, {})
        if key in files:
            folder[key] = files[key]
    return {name: folder for name, folder in folders.items() if VERSION.fullmatch(name)}
