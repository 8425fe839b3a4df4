"""What the store needs to know of the Airflow task that is running, and what that task tells Airflow in return."""

import logging
import os
from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import xxhash
from airflow.sdk import get_current_context

from feedmill.store.formats import Producer
from feedmill_airflow.airflow_internals import asset_has_event
from feedmill_airflow.assets import artifact_asset, task_alias

if TYPE_CHECKING:
    from feedmill.store.artifact import Artifact

log = logging.getLogger(__name__)

# A task may publish to one name several times, and its retry must get each version back in turn.
_publishes: Counter[tuple[object, ...]] = Counter()


def in_tasks_test() -> bool:
    """Whether this is ``airflow tasks test``, which keeps no XCom and must change no current version."""
    return os.environ.get("AIRFLOW_TEST_MODE", "").lower() == "true"


def running_task() -> Any:
    """Return the task instance, or None outside a task."""
    try:
        return get_current_context()["ti"]
    except RuntimeError:
        return None


def producer_for(name: str, partition: object) -> Producer | None:
    """Describe the running task as the producer of its next version there."""
    task = running_task()
    if task is None:
        return None
    run = get_current_context()["dag_run"]
    # Clearing a task raises max_tries and a retry does not. The start separates runs that had one id in turn.
    attempt = (task.dag_id, task.task_id, task.run_id, task.map_index, task.max_tries, str(run.start_date))
    destination = (*attempt, task.try_number, name, partition)
    _publishes[destination] += 1
    run_time = run_time_of(run)
    return Producer(
        dag_id=task.dag_id,
        task_id=task.task_id,
        run_id=task.run_id,
        map_index=-1 if task.map_index is None else task.map_index,
        run_time=datetime.fromtimestamp(run_time.timestamp(), UTC),
        attempt=xxhash.xxh3_64_hexdigest(repr((attempt, _publishes[destination])).encode()),
        try_number=task.try_number,
        test=in_tasks_test(),
    )


def run_time_of(run: Any) -> datetime:
    """Return the time up to which a run's data reaches. Of two runs of a DAG, the later supersedes the earlier."""
    data_time = run.logical_date
    # Such a run's logical date can be the start of its interval, and so lie before a manual run that it follows.
    if run.run_type in ("scheduled", "backfill") and run.data_interval_end:
        data_time = run.data_interval_end
    return min(run.run_after, data_time or run.run_after)


def announce(artifact: "Artifact") -> "Artifact":
    """If the artifact has become current, have Airflow send its asset's event when the running task succeeds."""
    running = running_task()
    if running is None or in_tasks_test():
        return artifact
    if not artifact.moved and not _never_announced(artifact):
        return artifact
    alias = task_alias(running.dag_id, running.task_id)
    if alias not in running.task.outlets:
        # Airflow reads the outlets when the task ends, so a user's own task need not declare one.
        running.task.outlets = [*running.task.outlets, alias]
    get_current_context()["outlet_events"][alias].add(artifact_asset(artifact.name), extra=artifact.reference)
    log.info("%s is current. Its asset gets an event when this task succeeds.", artifact)
    return artifact


def _never_announced(artifact: "Artifact") -> bool:
    """Whether a reused version lacks its event, because the task that published it then failed for good."""
    if artifact.not_current or artifact.manifest.producer is None:
        return False
    asset = artifact_asset(artifact.name)
    return not asset_has_event(asset, "version", artifact.version)
