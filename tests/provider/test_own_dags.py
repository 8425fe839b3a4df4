"""DAGs as users write them."""

import pytest

from tests.support import SAMPLES, lines_of

pytestmark = pytest.mark.airflow

HEAD = f"""
from datetime import timedelta
from airflow.sdk import DAG, task
import feedmill
from feedmill_airflow.hooks import ArtifactStoreHook
from feedmill_airflow.operators import *

SAMPLES = {str(SAMPLES)!r}
"""

OWN_TASK = """
with DAG("own"):
    @task
    def count(ranks):
        hook = ArtifactStoreHook()
        with hook.open(ranks) as data, hook.publish("count", parents=[data]) as result:
            (result.path / "rows").write_text(str(sum(len(file.read_text().splitlines()) for file in data.data_files)))
        return result.reference

    class Lengths(feedmill.MultiSlotDataGenerator):
        def generate_sample(self, line):
            return lambda: [[("length", [len(line)])]]

    slots = MultiSlotEncodeOperator.partial(task_id="slots", generator=Lengths).expand(
        source=[f"{SAMPLES}/edges.tsv", f"{SAMPLES}/clicks.tsv"]
    )
    count(Base64ShuffleOperator(task_id="ranks", source=slots.output).output)
"""
ROWS = sum(len((SAMPLES / name).read_text().splitlines()) for name in ("edges.tsv", "clicks.tsv"))


def test_mapped_tasks_a_generator_in_the_dag_file_and_an_own_task(airflow):
    airflow.use_dag(HEAD + OWN_TASK)
    airflow.passes("dags", "test", "own")
    assert airflow.store.partitions("own.slots") == ["0", "1"]
    count = airflow.store.verify("count")
    assert (lines_of(count), count.manifest.producer.task_id) == ([b"%d" % ROWS], "count")
    assert count.manifest.parents == [airflow.store.show("own.ranks").as_parent()]
    airflow.passes("tasks", "test", "own", "ranks")
    airflow.passes("tasks", "test", "own", "count")
    assert [row["status"] for row in airflow.store.ls("count")] == ["current", "test"]


def test_a_retry_gets_back_what_its_first_try_published(airflow):
    airflow.use_dag(
        HEAD
        + """
def fail_at_first(context, result):
    if context["ti"].try_number == 1:
        raise RuntimeError("lost after publishing")

with DAG("own", default_args={"retries": 1, "retry_delay": timedelta(0)}):
    BuildGraphOperator(task_id="graph", source=f"{SAMPLES}/edges.tsv", reuse=False, post_execute=fail_at_first)

    @task
    def twice(**context):
        for number in "12":
            with ArtifactStoreHook().publish("twice") as draft:
                (draft.path / "try").write_text(f"{context['ti'].try_number}.{number}")
            print("got back", (draft.artifact.path / "try").read_text(), "on try", context["ti"].try_number)
        fail_at_first(context, None)

    twice()
"""
    )
    output = airflow.passes("dags", "test", "own")
    assert output.count("An earlier try has already published") == 3
    assert all(f"got back 1.{number} on try 2" in output for number in "12")
    assert (len(airflow.store.ls("own.graph")), len(airflow.store.ls("twice"))) == (1, 2)


def test_a_timeout_stops_the_job_and_publishes_nothing(airflow):
    airflow.use_dag(
        HEAD
        + """
with DAG("own"):
    graph = BuildGraphOperator(task_id="graph", source=f"{SAMPLES}/edges.tsv")
    walks = DeepwalkSampleOperator(task_id="walks", source=graph.output)
    limit = timedelta(seconds=5)
    TrainEmbeddingsOperator(task_id="train", source=walks.output, epochs=100_000, execution_timeout=limit)
"""
    )
    done = airflow.run("dags", "test", "own")
    assert (done.returncode, "AirflowTaskTimeout" in done.stdout + done.stderr) == (1, True)
    assert [row["name"] for row in airflow.store.ls()] == ["own.graph", "own.walks"]
    assert not list(airflow.home.glob("feedmill/own.train/versions/*"))
