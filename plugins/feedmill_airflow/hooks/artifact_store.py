"""The hook through which operators and users' own tasks reach a store."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook, conf
from airflow.sdk.exceptions import AirflowNotFoundException

import feedmill
from feedmill.core.machine import collecting_seldom
from feedmill.core.settings import JobSettings
from feedmill.core.workers import cancel_on_sigterm
from feedmill.errors import MissingError, SettingsError
from feedmill.store.formats import Producer
from feedmill_airflow.hooks.file_systems import file_system_of_store, file_systems_of
from feedmill_airflow.hooks.task import announce, in_tasks_test, producer_for, running_task

if TYPE_CHECKING:
    from feedmill.runtime.sharded import Schedule
    from feedmill.store.artifact import Artifact
    from feedmill.store.draft import Draft
    from feedmill.store.remote import FileSystems
    from feedmill.store.store import Store, Target


class ArtifactStoreHook(BaseHook):
    """Reaches a feedmill store, for the operators and for your own tasks.

    What a task publishes through it follows the same rules as an operator's artifact: a retry gets its version
    back, and neither an old run nor ``airflow tasks test`` replaces the current version.

    :param store_conn_id: A connection of type ``feedmill``, whose host is the store's folder, or its ``s3://``,
        ``gs://`` or ``az://`` URL. It holds the bucket's credentials, or names a connection that does: see
        docs/object_storage.md. Only the default connection may be missing: the store is then the setting
        ``[feedmill] store``.
    """

    conn_name_attr = "store_conn_id"
    default_conn_name = "feedmill_default"
    conn_type = "feedmill"
    hook_name = "feedmill store"

    def __init__(self, store_conn_id: str = default_conn_name) -> None:
        super().__init__()
        self.store_conn_id = store_conn_id

    @cached_property
    def _connection(self) -> Any:
        try:
            return self.get_connection(self.store_conn_id)
        except AirflowNotFoundException:
            if self.store_conn_id != self.default_conn_name:
                raise
            return None

    @cached_property
    def url(self) -> str:
        """The store's folder or URL."""
        if self._connection is None:
            return conf.get_mandatory_value("feedmill", "store")
        host = self._connection.host
        if not host or not (os.path.isabs(host) or "://" in host):
            raise SettingsError(
                f"The connection {self.store_conn_id} needs the store's absolute path or URL as its host."
            )
        return host

    def get_conn(self) -> Store:
        """Return the store, for reading. Publish through the hook, so that the version knows its task."""
        return self._store(producer_for("", None))

    def test_connection(self) -> tuple[bool, str]:
        try:
            store = self.get_conn()
            if not store.storage.is_there():
                return False, f"{store.url} is not there."
            return True, f"The store has {len(store.ls())} names and partitions."
        except Exception as error:
            return False, str(error)

    @contextmanager
    def open(self, target: Target | None) -> Iterator[Artifact]:
        """Give a checked version, whose files lie under its ``path`` while the block lasts.

        Under ``airflow tasks test`` a missing XCom stands for the newest version of the one upstream task.
        """
        if target is None:
            upstream = running_task().task.upstream_task_ids if in_tasks_test() else ()
            if len(upstream) != 1:
                raise MissingError("Expected an artifact, but got None. Did the upstream task return its reference?")
            target = self.stand_in_for(*upstream)[-1]
        with self.get_conn().open(target) as artifact:
            yield artifact

    @contextmanager
    def publish(
        self,
        name: str,
        *,
        partition: str | int | None = None,
        parents: Iterable[Target] = (),
        stage: bool = False,
        kind: str = "files",
    ) -> Iterator[Draft]:
        """Give an empty folder at ``path``, and publish what it holds if the block ends without an error."""
        store, partition = self._store_for(name, partition)
        publishing = store.publish(name, partition=partition, parents=parents, stage=stage, kind=kind)
        with cancel_on_sigterm(), publishing as draft:
            yield draft
        if draft.artifact:
            announce(draft.artifact)

    def run(self, settings: JobSettings, source_conn_id: str | None = None) -> Artifact:
        """Run a job on this store, as its operator does."""
        from feedmill.runtime.runner import run_job

        settings.store, settings.partition = self._store_for(settings.artifact_name, settings.partition)
        with self._job_step(settings, source_conn_id) as file_systems:
            return announce(run_job(settings, file_systems))

    def plan_shards(self, settings: JobSettings, shards: int, source_conn_id: str | None) -> Schedule:
        """Plan a sharded job, and return which tasks it needs."""
        from feedmill.runtime.sharded import plan

        with self._job_step(settings, source_conn_id) as file_systems:
            return plan(settings, shards, file_systems)

    def run_stage(
        self, settings: JobSettings, plan_id: str, stage: str, position: int, source_conn_id: str | None
    ) -> int:
        """Run one task of a planned job's stage, and return how many tasks the next stage has."""
        from feedmill.runtime.sharded import work

        with self._job_step(settings, source_conn_id) as file_systems:
            return work(settings, plan_id, stage, position, file_systems)

    def finish_shards(self, settings: JobSettings, plan_id: str, source_conn_id: str | None) -> Artifact:
        """Publish what a planned job's stages have made."""
        from feedmill.runtime.sharded import finish

        with self._job_step(settings, source_conn_id) as file_systems:
            return announce(finish(settings, plan_id, file_systems))

    def stand_in_for(self, task_id: str) -> list[Artifact]:
        """Return the newest versions of a task of the running DAG, in place of its XCom."""
        dag_id = running_task().dag_id
        artifacts = self.get_conn().newest_from(dag_id, task_id)
        if not artifacts:
            raise MissingError(f"{task_id} has published nothing yet. First run: airflow tasks test {dag_id} {task_id}")
        self.log.info("%s has no XCom, so this test takes its newest version: %s", task_id, artifacts)
        return artifacts

    def ls(self, name: str | None = None, limit: int | None = None, before: str | None = None) -> list[dict[str, Any]]:
        """Describe each name and partition or, given a name, each of its versions, as ``Store.ls`` does."""
        return self.get_conn().ls(name, limit, before)

    def lineage(self, target: Target) -> dict[str, Any]:
        """Describe what a version was made from, and all that was made from it."""
        return self.get_conn().lineage(target)

    def show(self, target: Target) -> Artifact:
        """Return one version, without reading its files. A bare name stands for its current version."""
        return self.get_conn().show(target)

    def verify(self, target: Target) -> Artifact:
        """Return one version, after comparing every byte with its manifest."""
        return self.get_conn().verify(target)

    def rollback(self, name: str, version: str | None = None, *, past_base: bool = False) -> Artifact:
        """Return to the version that was current before, or to a chosen one, and hold the name."""
        return announce(self._store(producer_for(name, None)).rollback(name, version, past_base=past_base))

    def promote(
        self, name: str, version: str | None = None, *, force: bool = False, end_hold: bool | None = None
    ) -> Artifact:
        """Make the chosen version current, or else the newest staged one, as ``Store.promote`` does."""
        return announce(self._store(producer_for(name, None)).promote(name, version, force=force, end_hold=end_hold))

    def reject(self, name: str, version: str | None = None, reason: str | None = None) -> Artifact:
        """Record that the chosen version, or else the newest one that waits, must not be served."""
        return self._store(producer_for(name, None)).reject(name, version, reason)

    def pin(self, name: str, version: str | None = None) -> Artifact:
        """Keep the chosen version, or else the current one, from every prune and removal."""
        return self._store(producer_for(name, None)).pin(name, version)

    def unpin(self, name: str, version: str | None = None) -> Artifact:
        """End the pin of the chosen version, or else of the only pinned one."""
        return self._store(producer_for(name, None)).unpin(name, version)

    def remove(self, target: Target, *, dry_run: bool = False) -> dict[str, Any]:
        """Remove a version, a partition or a name, as ``Store.remove`` does. Under ``tasks test`` it only looks."""
        return self.get_conn().remove(target, dry_run=dry_run or in_tasks_test())

    def prune(self, name: str | None = None, **options: Any) -> dict[str, Any]:
        """Remove old versions and abandoned attempts, as ``Store.prune`` does. Under ``tasks test`` it only looks."""
        if in_tasks_test():
            options["dry_run"] = True
        return self.get_conn().prune(name, **options)

    def _store(self, producer: Producer | None) -> Store:
        return feedmill.Store(self.url, producer, partial(file_system_of_store, self._connection))

    def _store_for(self, name: str, partition: str | int | None) -> tuple[Store, str | int | None]:
        """Return the store to publish with, and the partition: a mapped task's default is its map index."""
        producer = producer_for(name, partition)
        if partition is None and producer and producer.map_index >= 0:
            partition = producer.map_index
        return self._store(producer), partition

    @contextmanager
    def _job_step(self, settings: JobSettings, source_conn_id: str | None) -> Iterator[FileSystems]:
        """Point the settings at this store, and give the sources' file systems while a job's step runs."""
        settings.store = settings.store or self._store(producer_for(settings.artifact_name, settings.partition))
        # Marking a task failed sends it SIGTERM, and Airflow would let it run on and publish.
        with cancel_on_sigterm(), collecting_seldom():
            yield file_systems_of(source_conn_id)
