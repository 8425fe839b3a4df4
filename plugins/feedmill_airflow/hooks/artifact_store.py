from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook, conf
from airflow.sdk.exceptions import AirflowNotFoundException

import feedmill
from feedmill.errors import MissingError, SettingsError
from feedmill.runtime.settings import JobSettings
from feedmill.runtime.workers import cancel_on_sigterm
from feedmill_airflow.hooks.task import in_tasks_test, producer_for, running_task

if TYPE_CHECKING:
    from feedmill.store.artifact import Artifact
    from feedmill.store.draft import Draft
    from feedmill.store.store import Store, Target


class ArtifactStoreHook(BaseHook):
    """Reaches a feedmill store, for the operators and for your own tasks.

    What a task publishes through it follows the same rules as an operator's artifact: a retry gets its version
    back, and neither an old run nor ``airflow tasks test`` replaces the current version.

    :param store_conn_id: A connection of type ``feedmill``, whose host is the store's folder. Only the default
        connection may be missing: the store is then the setting ``[feedmill] store``.
    """

    conn_name_attr = "store_conn_id"
    default_conn_name = "feedmill_default"
    conn_type = "feedmill"
    hook_name = "feedmill store"

    def __init__(self, store_conn_id: str = default_conn_name) -> None:
        super().__init__()
        self.store_conn_id = store_conn_id

    @cached_property
    def url(self) -> str:
        try:
            connection = self.get_connection(self.store_conn_id)
        except AirflowNotFoundException:
            if self.store_conn_id != self.default_conn_name:
                raise
            return conf.get_mandatory_value("feedmill", "store")
        if not connection.host or not (os.path.isabs(connection.host) or "://" in connection.host):
            raise SettingsError(f"The connection {self.store_conn_id} needs the store's absolute path as its host.")
        return connection.host

    def get_conn(self) -> Store:
        """Return the store, for reading. Publish through the hook, so that the version knows its task."""
        return feedmill.Store(self.url, producer_for("", None))

    def test_connection(self) -> tuple[bool, str]:
        try:
            if not os.path.isdir(self.get_conn().url):
                return False, f"{self.url} is not a folder."
            return True, f"The store has {len(self.ls())} names and partitions."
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

    def run(self, settings: JobSettings, source_conn_id: str | None = None) -> Artifact:
        """Run a job on this store, as its operator does."""
        from feedmill.runtime.runner import run_job
        from feedmill.sources.files import default_file_system

        file_systems = default_file_system
        if source_conn_id is not None:
            # Airflow's own file systems only warn of a missing connection, and go on with the machine's credentials.
            self.get_connection(source_conn_id)
            file_systems = partial(_file_system_of, source_conn_id)
        settings.store, settings.partition = self._store_for(settings.name or settings.function, settings.partition)
        # Marking a task failed sends it SIGTERM, and Airflow would let it run on and publish.
        with cancel_on_sigterm():
            return run_job(settings, file_systems)

    def stand_in_for(self, task_id: str) -> list[Artifact]:
        """Return the newest versions of a task of the running DAG, in place of its XCom."""
        dag_id = running_task().dag_id
        artifacts = self.get_conn().newest_from(dag_id, task_id)
        if not artifacts:
            raise MissingError(f"{task_id} has published nothing yet. First run: airflow tasks test {dag_id} {task_id}")
        self.log.info("%s has no XCom, so this test takes its newest version: %s", task_id, artifacts)
        return artifacts

    def ls(self, name: str | None = None) -> list[dict[str, Any]]:
        """Describe each name and partition or, given a name, each of its versions."""
        return self.get_conn().ls(name)

    def show(self, target: Target) -> Artifact:
        """Return one version, without reading its files. A bare name stands for its current version."""
        return self.get_conn().show(target)

    def verify(self, target: Target) -> Artifact:
        """Return one version, after comparing every byte with its manifest."""
        return self.get_conn().verify(target)

    def rollback(self, name: str, version: str | None = None) -> Artifact:
        """Return to the version that was current before, or to a chosen one, and hold the name."""
        return self.get_conn().rollback(name, version)

    def promote(self, name: str, version: str | None = None) -> Artifact:
        """End any hold, and make the chosen version current, or else the newest one that waits."""
        return self.get_conn().promote(name, version)

    def _store_for(self, name: str, partition: str | int | None) -> tuple[Store, str | int | None]:
        """Return the store to publish with, and the partition: a mapped task's default is its map index."""
        producer = producer_for(name, partition)
        if partition is None and producer and producer.map_index >= 0:
            partition = producer.map_index
        return feedmill.Store(self.url, producer), partition


def _file_system_of(conn_id: str, url: str) -> tuple[Any, str]:
    from airflow.sdk.io import get_fs

    from feedmill.sources.files import default_file_system

    scheme, is_url, _ = url.partition("://")
    if not is_url or scheme == "file":
        return default_file_system(url)
    try:
        file_system = get_fs(scheme, conn_id)
    except ValueError as error:
        raise SettingsError(f"{error}. Install the Airflow provider that has it.") from None
    return file_system, file_system._strip_protocol(url)
