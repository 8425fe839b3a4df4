"""Deletes versions and attempts, for ``prune`` and ``remove``. It is the only code that deletes what was published.

What goes is first written to the log. A publish, a rollback or a new reader that races with the deletion is then
either seen by it, or sees it. One that is killed half way is finished by the next.
"""

import errno
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.structs import replace

from feedmill.store.artifact import Artifact
from feedmill.store.formats import MANIFEST, Entry, State
from feedmill.store.inventory import Inventory
from feedmill.store.storage import StoredFile, space_of

log = logging.getLogger(__name__)

Action = Literal["prune", "remove"]

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


@dataclass
class Deletion:
    """Some versions and attempts of one name or partition that are to go, with what earlier deletions have left."""

    inventory: Inventory
    #: Those that the log does not yet list as gone.
    chosen: set[str]
    #: The keys that go with each version and attempt, its manifest last. None of them is needed by what stays.
    keys: dict[str, list[str]] = field(init=False)
    #: The files in their folders that must stay, because a version that stays is made of them.
    retained: list[str] = field(init=False)

    def __post_init__(self) -> None:
        inventory = self.inventory
        gone = self.chosen | inventory.pruned
        going = {version for version in gone & inventory.folders.keys() if not inventory.why_in_use(version)}
        owned = self._keys_owned_by(going)
        needed: set[str] = set()
        if any(owned.values()):
            for artifact in inventory.artifacts(inventory.folders.keys() - going).values():
                needed.update(_keys_of(artifact))

        self.retained = sorted({key for version in self.chosen for key in owned.get(version, ()) if key in needed})
        # A version may also name files of a folder that stays, and two may name the same.
        deletable = {key for version in going for key in inventory.folders[version]} - needed
        self.keys = {}
        for version, keys in owned.items():
            own_keys = [key for key in keys if key in deletable]
            deletable.difference_update(own_keys)
            is_empty_folder = not inventory.folders[version]
            if own_keys or is_empty_folder:
                self.keys[version] = own_keys

    def entry(self, action: Action) -> Entry:
        """Return the entry that announces it."""
        state = self.inventory.head.state
        emptied = self.inventory.versions <= self.chosen
        if emptied:
            state = State() if action == "remove" else replace(state, current=None)
        pruned = sorted(self.chosen)
        return Entry(action=action, version="", state=state, pruned=pruned, emptied=emptied, retained=self.retained)

    def describe(self) -> list[dict[str, Any]]:
        """Return a row for each version and attempt, with the bytes that it frees.

        A shared file counts once, and not at all if a link to it stays.
        """
        history = self.inventory.history
        files: dict[str, StoredFile] = {}
        for folder in self.inventory.folders.values():
            files |= folder
        staying = set(files).difference(*self.keys.values())
        not_to_count = {files[key].identity for key in staying}
        rows = []
        for version, keys in self.keys.items():
            freed = [files[key] for key in keys if files[key].identity not in not_to_count]
            not_to_count.update(file.identity for file in freed)
            what = self._kind_of(version)
            rows.append({"name": history.name, "partition": history.partition, what: version, "bytes": space_of(freed)})
        return rows

    def report(self, verb: str) -> None:
        for version in self.keys:
            log.info("%s the %s %s@%s.", verb, self._kind_of(version), self.inventory.history, version)

    def carry_out(self) -> None:
        history = self.inventory.history
        self.report("Removing")
        # The manifests go last, as they tell the next deletion what a killed one has left.
        all_keys = [key for keys in self.keys.values() for key in keys]
        history.storage.remove([key for key in all_keys if not key.endswith(f"/{MANIFEST}")])
        history.storage.remove([key for key in all_keys if key.endswith(f"/{MANIFEST}")])
        versions_key = f"{history.key}/versions/"
        touched = {key.removeprefix(versions_key).partition("/")[0] for key in all_keys}
        for version in touched | self.keys.keys():
            # On object storage, a published version that has files has left no unfinished upload.
            is_attempt = version not in self.inventory.published
            if history.storage.is_local or is_attempt or not self.inventory.folders[version]:
                history.storage.tidy(history.version_key(version))

    def _kind_of(self, version: str) -> str:
        return "version" if version in self.inventory.published else "attempt"

    def _keys_owned_by(self, going: set[str]) -> dict[str, list[str]]:
        """Return the keys that feedmill wrote for each. Anything else in a published version's folder stays."""
        inventory = self.inventory
        artifacts = inventory.artifacts(going)
        retained_earlier = {key for entry in inventory.entries for key in entry.retained}
        owned = {}
        # The chosen come first, so that the bytes which they were the last to hold count as theirs.
        for version in sorted(going & self.chosen) + sorted(going - self.chosen):
            folder = inventory.folders[version]
            keys = _keys_of(artifacts[version]) if version in artifacts else []
            is_damaged = version not in artifacts and (inventory.has_manifest(version) or version in self.chosen)
            if is_damaged or version not in inventory.published:
                keys += folder
            else:
                keys += [key for key in folder if key in retained_earlier]
            owned[version] = list(dict.fromkeys(keys))
        return owned


def delete(
    inventory: Inventory, choose: Callable[[Inventory], set[str]], action: Action, dry_run: bool
) -> list[dict[str, Any]]:
    """Log and delete what ``choose`` picks, and describe what went. If another entry is quicker, it picks again.

    On a disk that has no room for the entry, the oldest of them go first, until it has.
    """
    rows = []
    first_to_free = 1
    while True:
        deletion = Deletion(inventory, choose(inventory))
        if dry_run:
            deletion.report("Would remove")
            return deletion.describe()
        if not deletion.chosen:
            # Another deletion may have taken the manifests that say which of the leftovers are still needed.
            if not deletion.keys or not inventory.history.pruned(after=inventory.head.length):
                break
            inventory = inventory.again()
            continue
        try:
            if inventory.history.try_to_add(inventory.head.length + 1, deletion.entry(action)):
                inventory.read_leases_again()
                deletion = Deletion(inventory, deletion.chosen)
                break
        except OSError as error:
            if error.errno not in _NO_SPACE:
                raise
            oldest = sorted(deletion.chosen & deletion.keys.keys())[:first_to_free]
            unlogged = Deletion(inventory, set(oldest))
            if not oldest or not unlogged.keys:
                log.warning("The disk is still full, so the log of %s does not say what went.", inventory.history)
                break
            unlogged.carry_out()
            rows += unlogged.describe()
            first_to_free *= 2
        inventory = inventory.again()
    deletion.carry_out()
    return rows + deletion.describe()


def _keys_of(artifact: Artifact) -> list[str]:
    """Return what a version is made of."""
    return [*(artifact.key_of(file.path) for file in artifact.manifest.files), f"{artifact.key}/{MANIFEST}"]
