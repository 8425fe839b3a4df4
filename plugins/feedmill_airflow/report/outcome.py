"""The small XCom that a task leaves for its Report tab: which version it returned, or why it failed."""

import logging
from typing import TYPE_CHECKING

import msgspec

from feedmill.errors import CheckError, FeedmillError, describe_exception
from feedmill_airflow.airflow_internals import masked
from feedmill_airflow.hooks.task import running_task

if TYPE_CHECKING:
    from feedmill.store.artifact import Artifact

log = logging.getLogger(__name__)

XCOM_KEY = "feedmill_report"

_LONGEST_ERROR = 8000


class Returned(msgspec.Struct, tag=True):
    """The version that a task returned."""

    store_conn_id: str
    name: str
    partition: str | None
    version: str
    moved: bool


class Failed(msgspec.Struct, tag=True):
    """Why a try failed."""

    error: str
    #: Whether another try would fail the same way.
    final: bool
    #: The version that a check has rejected.
    rejected: Returned | None = None


def record_artifact(artifact: "Artifact", store_conn_id: str) -> None:
    _record(Returned(store_conn_id, artifact.name, artifact.partition, artifact.version, artifact.moved))


def record_failure(error: BaseException, final: bool) -> None:
    rejected = None
    if isinstance(error, CheckError) and running_task():
        reference = error.reference
        store_conn_id = running_task().task.store_conn_id
        rejected = Returned(store_conn_id, reference["name"], reference.get("partition"), reference["version"], False)
    _record(Failed(error_text(error), final, rejected))


def error_text(error: BaseException) -> str:
    """Return an error's message in a form that is safe to store and to show."""
    text = str(error) if isinstance(error, FeedmillError) else describe_exception(error)
    text = masked(text)  # Airflow masks secrets in logs, but not in XComs.
    # A database takes no NUL, nor a file name that is not UTF-8.
    text = text.replace("\0", "\\0").encode(errors="backslashreplace").decode()
    return text[:_LONGEST_ERROR]


def _record(outcome: Returned | Failed) -> None:
    if running := running_task():
        try:
            running.xcom_push(XCOM_KEY, msgspec.to_builtins(outcome))
        except Exception as error:
            # This must neither fail a task that has published, nor hide the error of one that has not.
            log.warning("The Report tab will be empty: %s", error)
