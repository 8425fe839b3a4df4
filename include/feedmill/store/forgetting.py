"""Takes values out of a vocabulary, and leaves every other value its number.

A placeholder takes each value's place, in a *stand-in*: a new version that ``replaces`` those that held the value.
It has all of their other numbers, so they can be deleted although other artifacts name them.
"""

import logging
import time
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from feedmill.core.parquet_options import PLAIN_PARQUET
from feedmill.core.workers import Workers
from feedmill.errors import ConflictError, DamagedError, SettingsError
from feedmill.store.artifact import Artifact
from feedmill.store.cache.eviction import drop_copies
from feedmill.store.deleting import delete
from feedmill.store.draft import Draft
from feedmill.store.formats import VOCABULARY_KIND
from feedmill.store.history import History
from feedmill.store.inventory import Inventory
from feedmill.store.lineage import VersionId, stored_children, users_of
from feedmill.store.vocabulary import read_rows, replaced_by

log = logging.getLogger(__name__)

#: It joins the columns of a crossed slot's value.
_CROSS_SEPARATOR = "\x1f"


def forget_values(history: History, values: Collection[str], dry_run: bool) -> dict[str, Any]:
    """Replace values in a vocabulary and delete the versions that hold them. Returns what ``Store.forget`` does."""
    if not values or not all(isinstance(value, str) and value for value in values):
        raise SettingsError("Give one or more values to forget, each as text.")
    with Workers() as workers:
        forgetting = _Forgetting(history, values, workers)
        numbers = forgetting.numbers_in(history.load().expect(VOCABULARY_KIND))
        inventory = Inventory(history, workers, time.time())
        if not forgetting.holders(inventory):
            log.warning("No version of %s holds any of these values.", history)
        while not dry_run:
            try:
                forgetting.write_stand_ins(inventory)
                break
            except ConflictError:
                continue  # A job has grown it meanwhile.
            finally:
                inventory = inventory.again()
        removed = delete(inventory, partial(forgetting.deletable, dry_run), "remove", dry_run)
        remaining = forgetting.remaining(inventory if dry_run else inventory.again(), dry_run)
    if not dry_run and not history.storage.is_local:
        drop_copies([row.get("version") or row["attempt"] for row in removed])
    return {"dry_run": dry_run, "numbers": numbers, "removed": removed, "remaining": remaining}


class _Forgetting:
    """Finds some values in the versions of one vocabulary. Versions share their parts, and each is read once."""

    def __init__(self, history: History, values: Collection[str], workers: Workers) -> None:
        self._history = history
        self._workers = workers
        # An album's labels are stored trimmed and composed.
        spellings = {*values, *(unicodedata.normalize("NFC", value.strip()) for value in values)}
        self._values = pa.array(sorted(spellings), pa.large_string())
        #: By checksum.
        self._part_holds: dict[str, bool] = {}

    def numbers_in(self, artifact: Artifact) -> list[int]:
        """Return the places of the values in a version, counted from 0."""
        return pc.indices_nonzero(self._matches(read_rows(artifact))).to_pylist()

    def holders(self, inventory: Inventory) -> set[str]:
        """Return the folders that hold a value, or that cannot be read and so may."""
        artifacts = inventory.artifacts(inventory.folders)
        unreadable = {
            version
            for version in inventory.folders.keys() - artifacts.keys()
            if version not in inventory.pruned or inventory.has_manifest(version)
        }
        return unreadable | {version for version, artifact in artifacts.items() if self._holds(artifact)}

    def deletable(self, dry_run: bool, inventory: Inventory) -> set[str]:
        holders = self.holders(inventory) - inventory.pruned
        return {version for version in holders if not _why_it_stays(inventory, version, dry_run)}

    def remaining(self, inventory: Inventory, dry_run: bool) -> list[dict[str, Any]]:
        """Describe the holders that cannot go yet."""
        reasons = {version: _why_it_stays(inventory, version, dry_run) for version in sorted(self.holders(inventory))}
        return [
            VersionId.of(self._history, version)._asdict() | {"why": why} for version, why in reasons.items() if why
        ]

    def write_stand_ins(self, inventory: Inventory) -> None:
        """Give a stand-in to the current version, and to any other holder that a stored version needs."""
        artifacts = inventory.artifacts(inventory.folders.keys() - inventory.pruned)
        replaced = {version for artifact in artifacts.values() for version in replaced_by(artifact)}
        holders = [artifacts[version] for version in self.holders(inventory) & artifacts.keys() - replaced]
        if not holders:
            return
        children = stored_children(self._history.storage, self._workers)
        state = inventory.head.state
        for chain in _chains(holders, inventory):
            longest = max(chain, key=lambda artifact: artifact.stats["values"])
            current = next((artifact for artifact in chain if artifact.version == state.current), None)
            if current is not None and current.stats["values"] == longest.stats["values"]:
                self._write_stand_in(current, chain, inventory)
                continue
            if any(users_of(artifact, children) for artifact in chain):
                self._write_stand_in(longest, chain, None)
            if current is not None:  # It was rolled back to.
                self._write_stand_in(current, [], inventory)

    def _write_stand_in(self, original: Artifact, chain: list[Artifact], becomes_current: Inventory | None) -> None:
        """Store a version's rows with placeholders, to replace a chain of versions."""
        try:
            rows = read_rows(original)
        except DamagedError:
            return  # It is of no use to anyone, and only has to go.
        lineage = original.details["lineage"]
        is_match = self._matches(rows).combine_chunks()
        placeholders = [f"erased-{number}-{lineage[-10:]}" for number in pc.indices_nonzero(is_match).to_pylist()]
        values = pc.replace_with_mask(rows["value"], is_match, pa.array(placeholders, rows["value"].type))
        rows = rows.set_column(rows.schema.get_field_index("value"), "value", values)
        replaces = {version for artifact in chain for version in [artifact.version, *replaced_by(artifact)]}
        with Draft(self._history, VOCABULARY_KIND, producer=None) as draft:
            draft.stats = {"values": len(rows)}
            # Past a version that was rolled back to, the numbers will be given again.
            draft.details = {"lineage": lineage if chain else draft.version, "replaces": sorted(replaces)}
            with draft.create("part-00000.parquet") as file:
                pq.write_table(rows, file, **PLAIN_PARQUET)
            draft.seal(self._workers)
            if becomes_current is None:
                draft.kept = True
            else:
                draft.based_on = becomes_current.head.state
                draft.publish()

    def _holds(self, artifact: Artifact) -> bool:
        for part in artifact.manifest.files:
            if part.xxh3 not in self._part_holds:
                try:
                    rows = pq.ParquetFile(pa.BufferReader(artifact.read(part.path))).read()
                except (DamagedError, FileNotFoundError):
                    return True
                self._part_holds[part.xxh3] = bool(pc.any(self._matches(rows)).as_py())
        return any(self._part_holds[part.xxh3] for part in artifact.manifest.files)

    def _matches(self, rows: pa.Table) -> pa.ChunkedArray:
        """Return which rows are one of the values, or a cross of several columns that has one."""
        parts = pc.split_pattern(rows["value"], _CROSS_SEPARATOR)
        is_matching_part = pc.is_in(pc.list_flatten(parts), self._values)
        is_match = pc.is_in(rows["value"], self._values).to_numpy().copy()
        is_match[pc.list_parent_indices(parts).filter(is_matching_part).to_numpy()] = True
        return pa.chunked_array([is_match], pa.bool_())


def _chains(holders: list[Artifact], inventory: Inventory) -> list[list[Artifact]]:
    """Group versions so that the longest of each group has all the numbers of the others.

    That is so among the logged versions of a lineage. A proposal that was never adopted has numbers of its own.
    """
    chains = defaultdict(list)
    for artifact in holders:
        is_logged = artifact.version in inventory.published
        chains[artifact.details["lineage"], None if is_logged else artifact.version].append(artifact)
    return list(chains.values())


def _why_it_stays(inventory: Inventory, version: str, dry_run: bool) -> str | None:
    if version == inventory.head.state.current and not dry_run:
        return "a job has added the value again: take it out of the sources"
    return inventory.why_in_use(version)
