"""DAGs for test_ui.py, as users write them, with tasks that die at the worst moment."""

import os
import signal
from datetime import timedelta

from airflow.sdk import DAG, task

from feedmill_airflow.hooks import ArtifactStoreHook
from feedmill_airflow.operators import BuildGraphOperator

EDGES = os.path.join(os.environ["AIRFLOW_HOME"], "edges")


class OwnGraphOperator(BuildGraphOperator):
    pass


def die_on_the_first_try(context, result=None):
    if context["ti"].try_number == 1:
        os.kill(os.getpid(), signal.SIGKILL)


with DAG("crashing", schedule=None, is_paused_upon_creation=False, default_args={"retry_delay": timedelta(0)}):
    for task_id, retries in {"retried": 1, "cleared": 0}.items():
        BuildGraphOperator(task_id=task_id, source=f"{EDGES}/good", retries=retries, post_execute=die_on_the_first_try)

    @task(retries=1)
    def own_task(**context):
        with ArtifactStoreHook().publish("crashing.own_task") as draft:
            (draft.path / "model").write_text("weights")
        die_on_the_first_try(context)

    own_task()


with DAG("mapped", schedule=None, is_paused_upon_creation=False):
    OwnGraphOperator.partial(task_id="graph", retries=1, retry_delay=timedelta(0)).expand(
        source=[f"{EDGES}/{name}" for name in ("good", "bad", "late")]
    )
