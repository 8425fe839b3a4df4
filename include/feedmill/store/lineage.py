"""Finds what a version came from and what came from it. Nothing points to a child, so the whole store is read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from feedmill.core.workers import Workers
from feedmill.errors import MissingError
from feedmill.store.artifact import Artifact
from feedmill.store.catalog import all_histories
from feedmill.store.formats import VERSION, VOCABULARY_KIND, Manifest, Parent
from feedmill.store.history import History
from feedmill.store.inventory import Inventory
from feedmill.store.status import PublishedVersion
from feedmill.store.storage import Storage
from feedmill.store.vocabulary import replaced_by

#: The role of an earlier version of the same name whose files or rows a version has taken over.
INHERITED = "inherited"


class VersionId(NamedTuple):
    """A version anywhere in a store."""

    name: str
    partition: str | None
    version: str

    @classmethod
    def of(cls, place: History | Artifact | Parent, version: str) -> Self:
        return cls(place.name, place.partition, version)

    def __str__(self) -> str:
        partition = "" if self.partition is None else f"/{self.partition}"
        return f"{self.name}{partition}@{self.version}"


@dataclass
class _Node:
    """What is known of one version."""

    #: A status of the log, or ``pruned``, ``unpublished``, or ``elsewhere`` for one that this store does not have.
    status: str = "elsewhere"
    inputs: list[dict[str, Any]] = field(default_factory=list)
    #: Each with its role.
    parents: dict[VersionId, str | None] = field(default_factory=dict)


def describe_lineage(storage: Storage, start: VersionId) -> dict[str, Any]:
    """Return a version's inputs, its ancestors and its descendants, the nearest first."""
    nodes: dict[VersionId, _Node] = defaultdict(_Node)
    with Workers() as workers:
        for history in all_histories(storage, None):
            nodes.update(_nodes_of(history, workers))
    if start not in nodes:
        raise MissingError(f"There is no version {start} in the store {storage.url}.")
    parents = {version: node.parents for version, node in nodes.items()}
    children: dict[VersionId, dict[VersionId, str | None]] = defaultdict(dict)
    for version, node in nodes.items():
        for parent, role in node.parents.items():
            children[parent][version] = role

    def describe(version: VersionId) -> dict[str, Any]:
        return version._asdict() | {"status": nodes[version].status}

    ancestors = [
        describe(version) | link | {"inputs": nodes[version].inputs} for version, link in _reach(start, parents)
    ]
    descendants = [describe(version) | link for version, link in _reach(start, children)]
    return describe(start) | {"inputs": nodes[start].inputs, "ancestors": ancestors, "descendants": descendants}


def stored_children(storage: Storage, workers: Workers) -> dict[VersionId, list[VersionId]]:
    """Return, for any version, those whose stored manifests name it as a parent. It needs no log to be whole."""
    children: dict[VersionId, list[VersionId]] = defaultdict(list)
    for history in all_histories(storage, None):
        for version, manifest in _stored_manifests(history, workers):
            for parent in manifest.parents:
                children[VersionId.of(parent, parent.version)].append(VersionId.of(history, version))
    return dict(children)


def users_of(vocabulary: Artifact, children: Mapping[VersionId, list[VersionId]]) -> list[VersionId]:
    """Return the children that need a version of a vocabulary, with those of the versions that it stands in for."""
    versions = [vocabulary.version, *replaced_by(vocabulary)]
    return [child for version in versions for child in children.get(VersionId.of(vocabulary, version), ())]


def is_vocabulary(inventory: Inventory, versions: Iterable[str]) -> bool:
    """Return whether any of some versions is a vocabulary, which its children need in order to be understood."""
    return any(artifact.kind == VOCABULARY_KIND for artifact in inventory.artifacts(versions).values())


def _stored_manifests(history: History, workers: Workers) -> Iterator[tuple[str, Manifest]]:
    versions = [name for name in history.storage.names(f"{history.key}/versions") if VERSION.fullmatch(name)]
    for version, artifact in zip(versions, workers.map_io(history.load_if_whole, versions), strict=True):
        if artifact is not None:
            yield version, artifact.manifest


def _nodes_of(history: History, workers: Workers) -> dict[VersionId, _Node]:
    nodes = {published.version: _node_from_log(history, published) for published in history.versions()}
    for version, manifest in _stored_manifests(history, workers):
        node = nodes.setdefault(version, _Node("unpublished"))
        node.inputs = [{"url": record.url, "role": record.role} for record in manifest.inputs]
        earlier = {file.origin.version for file in manifest.files if file.origin}
        if manifest.base not in (None, version):
            earlier.add(manifest.base)
        node.parents |= {VersionId.of(history, other): INHERITED for other in sorted(earlier)}
        node.parents |= _with_roles(manifest.parents)
    return {VersionId.of(history, version): node for version, node in nodes.items()}


def _node_from_log(history: History, published: PublishedVersion) -> _Node:
    node = _Node("pruned" if published.is_pruned else published.status)
    entry = published.entry
    if entry.version == published.version:
        node.parents = _with_roles(entry.parents)
        if entry.based_on is not None:
            node.parents[VersionId.of(history, entry.based_on)] = INHERITED
    return node


def _with_roles(parents: list[Parent]) -> dict[VersionId, str | None]:
    return {VersionId.of(parent, parent.version): parent.role for parent in parents}


def _reach(
    start: VersionId, links: Mapping[VersionId, Mapping[VersionId, str | None]]
) -> Iterator[tuple[VersionId, dict[str, Any]]]:
    """Yield each version that the links lead to, breadth first, with the link that first reached it."""
    depths = {start: 0}
    queue = [start]
    for version in queue:
        for other, role in links.get(version, {}).items():
            if other not in depths:
                depths[other] = depths[version] + 1
                queue.append(other)
                yield other, {"depth": depths[other], "via": str(version), "role": role}
