"""The route behind the Report tab. It runs in Airflow's API server, which must be able to read the store."""

import logging
from typing import Any

import msgspec
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from airflow.models.xcom import XComModel
from airflow.sdk.execution_time.xcom import XCom
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse

from feedmill.errors import PrunedError
from feedmill.report.page import artifact_page, message_page
from feedmill_airflow.hooks import ArtifactStoreHook
from feedmill_airflow.report.outcome import XCOM_KEY, Failed, Returned, error_text

log = logging.getLogger(__name__)

# Airflow leaves a plugin's routes open to anyone.
app = FastAPI(openapi_url=None, dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.XCOM))])


@app.get("/dags/{dag_id}/report")
def report(dag_id: str, run_id: str, task_id: str, map_index: str = "") -> HTMLResponse:
    # For a task that is not mapped, the UI leaves its placeholder in the address.
    index = int(map_index) if map_index.isdecimal() else -1
    status = 200
    try:
        match _outcome(dag_id, run_id, task_id, index):
            case Returned() as returned:
                page = _page_of(returned, dag_id, run_id, task_id)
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
        page, status = message_page("The report could not be drawn", advice, error_text(error)), 503
    return HTMLResponse(page, status, headers={"Cache-Control": "no-store"})


def _outcome(dag_id: str, run_id: str, task_id: str, map_index: int) -> Returned | Failed | None:
    query = XComModel.get_many(dag_ids=dag_id, run_id=run_id, task_ids=task_id, map_indexes=map_index, key=XCOM_KEY)
    with create_session() as session:
        row: Any = session.scalars(query.limit(1)).first()
        # Text is a custom XCom backend's own form of the value.
        value = row and (XCom.deserialize_value(row) if isinstance(row.value, str) else row.value)
    return msgspec.convert(value, Returned | Failed | None)


def _page_of(returned: Returned, dag_id: str, run_id: str, task_id: str) -> bytes:
    store = ArtifactStoreHook(returned.store_conn_id).get_conn()
    history = store.history(returned.name, returned.partition)
    # An XCom can be edited, and the right to read one DAG is no right to read another's data.
    if dag_id not in history.state().latest_runs and not any(
        entry.producer and entry.producer.dag_id == dag_id for entry in history.entries()
    ):
        return message_page("There is no report", f"This DAG has not published to {history}.")
    artifact = history.load(returned.version)
    maker = artifact.manifest.producer
    if maker and (maker.dag_id, maker.run_id, maker.task_id) == (dag_id, run_id, task_id):
        return artifact_page(store, artifact)
    if returned.moved:
        return artifact_page(store, artifact, "This task made this version current.")
    return artifact_page(store, artifact, "This task made no new version. It kept this one, which was already current.")
