"""The route behind the Report tab. It runs in Airflow's API server, which must be able to read the store."""

import logging

import msgspec
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse

from feedmill.errors import PrunedError
from feedmill.report.page import artifact_page, message_page
from feedmill.store.history import History
from feedmill_airflow.airflow_internals import may_read_xcoms, read_xcom
from feedmill_airflow.hooks import ArtifactStoreHook
from feedmill_airflow.report.outcome import XCOM_KEY, Failed, Returned, error_text

log = logging.getLogger(__name__)

# Airflow leaves a plugin's routes open to anyone.
app = FastAPI(openapi_url=None, dependencies=[Depends(may_read_xcoms())])


@app.get("/dags/{dag_id}/report")
def report(dag_id: str, run_id: str, task_id: str, map_index: str = "") -> HTMLResponse:
    """Return the page for a task: its artifact's report, or why it has none."""
    # For a task that is not mapped, the UI leaves its placeholder in the address.
    index = int(map_index) if map_index.isdecimal() else -1
    status = 200
    try:
        match _outcome(dag_id, run_id, task_id, index):
            case Returned() as returned:
                page = _page_of(returned, dag_id, run_id, task_id)
            case Failed(rejected=Returned() as rejected):
                page = _page_of(rejected, dag_id, run_id, task_id)
            case Failed(error, final=True):
                page = message_page("This task failed", "Another try would fail the same way, so none was made.", error)
            case Failed(error):
                page = message_page("This try failed", "The task is tried again, if it has retries left.", error)
            case None:
                page = message_page(
                    "There is no report",
                    "A task has one once it has returned an artifact, or its job has failed. "
                    "If it was killed, or failed before its job began, see its log.",
                )
    except PrunedError as error:
        page = message_page("This version is gone", str(error))
    except Exception as error:
        log.exception("Could not draw a report")
        advice = "Reports are drawn by Airflow's API server, which must be able to read the store."
        page = message_page("The report could not be drawn", advice, error_text(error))
        status = 503
    return HTMLResponse(page, status, headers={"Cache-Control": "no-store"})


def _outcome(dag_id: str, run_id: str, task_id: str, map_index: int) -> Returned | Failed | None:
    value = read_xcom(dag_id, run_id, task_id, map_index, XCOM_KEY)
    return msgspec.convert(value, Returned | Failed | None)


def _page_of(returned: Returned, dag_id: str, run_id: str, task_id: str) -> bytes:
    store = ArtifactStoreHook(returned.store_conn_id).get_conn()
    history = store.history(returned.name, returned.partition)
    # An XCom can be edited, and the right to read one DAG is no right to read another's data.
    if not _has_published(dag_id, history):
        return message_page("There is no report", f"This DAG has not published to {history}.")
    artifact = history.load(returned.version)
    producer = artifact.manifest.producer
    if producer and (producer.dag_id, producer.run_id, producer.task_id) == (dag_id, run_id, task_id):
        return artifact_page(store, artifact)
    if returned.moved:
        return artifact_page(store, artifact, "This task made this version current.")
    return artifact_page(store, artifact, "This task made no new version. It kept this one, which was already current.")


def _has_published(dag_id: str, history: History) -> bool:
    if dag_id in history.state().latest_runs:
        return True
    return any(entry.producer and entry.producer.dag_id == dag_id for entry in history.entries())
