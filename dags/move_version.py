"""Two forms that change which version of an artifact is current."""

from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, Param

from feedmill_airflow.operators import PromoteOperator, RollbackOperator
from feedmill_airflow.templates import name_param

ROLLBACK = """
### Roll an artifact back

Makes an earlier version current, and holds the name: jobs that publish there fail until you run `promote_artifact`.
The **Report** tab of any task that published there lists its versions.
"""
PROMOTE = """
### Promote a version

Makes a version current, and ends the hold that a rollback began. Name the version to accept one that was rejected.
"""
ADDRESS = (
    "{{ params.name }}"
    "{% if params.partition %}/{{ params.partition }}{% endif %}"
    "{% if params.version %}@{{ params.version }}{% endif %}"
)


def form(dag_id: str, doc: str, default_version: str, **more_params: Any) -> DAG:
    """Return a DAG whose form asks for a version."""
    return DAG(
        dag_id,
        schedule=None,
        # It runs only when a person asks, and then must not wait to be unpaused.
        is_paused_upon_creation=False,
        max_active_runs=1,
        default_args={"retries": 2, "retry_delay": timedelta(seconds=30)},
        tags=["feedmill", "store"],
        doc_md=doc,
        params={
            "name": name_param("Artifact", "Its name, such as node_vectors."),
            "partition": Param(
                None, type=["null", "string"], title="Partition", description="If it has them, such as 2025-03-01."
            ),
            "version": Param(
                None, type=["null", "string"], title="Version", description=f"Default: {default_version}."
            ),
            **more_params,
        },
    )


PAST_BASE = Param(False, type="boolean", title="Past the base", description="Leave a table's base and all its deltas.")
with form("rollback_artifact", ROLLBACK, "the one that was current before", past_base=PAST_BASE):
    RollbackOperator(task_id="rollback", artifact=ADDRESS, past_base="{{ params.past_base }}")

FORCE = Param(False, type="boolean", title="Force", description="Promote a table's base although it undoes deltas.")
with form("promote_artifact", PROMOTE, "the newest one that is staged", force=FORCE):
    PromoteOperator(task_id="promote", artifact=ADDRESS, force="{{ params.force }}", end_hold=True)
