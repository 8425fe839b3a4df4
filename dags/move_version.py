"""Two forms that change which version of an artifact is current."""

from datetime import timedelta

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

Makes a staged or held version current, and ends the hold that a rollback began.
"""
ADDRESS = (
    "{{ params.name }}"
    "{% if params.partition %}/{{ params.partition }}{% endif %}"
    "{% if params.version %}@{{ params.version }}{% endif %}"
)

for action, operator, doc, default_version in [
    ("rollback", RollbackOperator, ROLLBACK, "the one that was current before"),
    ("promote", PromoteOperator, PROMOTE, "the newest one that waits"),
]:
    with DAG(
        f"{action}_artifact",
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
        },
    ):
        operator(task_id=action, artifact=ADDRESS)
