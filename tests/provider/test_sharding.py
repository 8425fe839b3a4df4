import json
import sqlite3
from contextlib import closing

import pytest
from airflow.sdk import DAG, Asset, TaskGroup
from airflow.serialization.serialized_objects import DagSerialization

from feedmill.errors import SettingsError
from feedmill_airflow import sharded
from feedmill_airflow.operators import BuildGraphOperator, DeepwalkSampleOperator, TrainEmbeddingsOperator
from tests.support import SAMPLES, rows_of

DAG_FILE = f"""
from airflow.sdk import DAG
from feedmill_airflow import sharded
from feedmill_airflow.operators import BuildGraphOperator, DeepwalkSampleOperator

with DAG("own", params={{"shards": 2}}, default_args={{"walk_len": 5}}):
    graph = BuildGraphOperator(task_id="graph", source={str(SAMPLES / "edges.tsv")!r})
    DeepwalkSampleOperator(task_id="single", source=graph.output)
    sharded(DeepwalkSampleOperator, task_id="spread", shards="{{{{ params.shards }}}}", source=graph.output)
"""


def test_a_group_chains_like_its_operator_and_serialises():
    with DAG("dag", schedule=None) as dag, TaskGroup("outer"):
        graph = BuildGraphOperator(task_id="graph", source="edges")
        options = {"retries": 4, "trigger_rule": "all_done", "outlets": [Asset("walks")]}
        walks = sharded(DeepwalkSampleOperator, task_id="walks", shards=3, source=graph.output, **options)
        train = TrainEmbeddingsOperator(task_id="train", source=walks.output)
    plan, *stages, finish = (task for task in dag.tasks if task.task_id.startswith("outer.walks."))
    assert (plan.upstream_task_ids, train.upstream_task_ids) == ({"outer.graph"}, {"outer.walks.finish"})
    assert stages[-1].task_id in finish.upstream_task_ids
    assert (finish.name, {task.retries for task in (plan, *stages, finish)}) == ("dag.outer.walks", {4})
    assert (plan.trigger_rule, finish.trigger_rule) == ("all_done", "none_failed_min_one_success")
    assert [Asset("walks") in task.outlets for task in (plan, finish)] == [False, True]
    restored = DagSerialization.from_dict(json.loads(json.dumps(DagSerialization.to_dict(dag))))
    assert set(restored.task_ids) == set(dag.task_ids)


def test_a_job_for_one_machine_is_refused():
    with DAG("dag", schedule=None), pytest.raises(SettingsError, match="BuildGraphOperator runs on one machine"):
        sharded(BuildGraphOperator, task_id="graph", shards=2, source="edges")


@pytest.mark.airflow
def test_a_group_runs_under_dags_test_and_its_last_task_under_tasks_test(airflow):
    airflow.use_dag(DAG_FILE)
    airflow.passes("dags", "test", "own")
    single, spread = (airflow.store.verify(f"own.{name}") for name in ("single", "spread"))
    assert rows_of(spread) == rows_of(single)
    assert len(rows_of(spread)[0]["walk"]) == 6
    airflow.passes("tasks", "test", "own", "spread.finish")
    assert [entry.producer.test for entry in airflow.store.history("own.spread").entries()] == [True, False]


SLOTS_DAG = f"""
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException
from feedmill_airflow import sharded
from feedmill_airflow.operators import Base64ShuffleOperator, MultiSlotEncodeOperator

clicks = {str(SAMPLES / "clicks.tsv")!r}
fitted = {{"columns": [f"c{{n}}" for n in range(40)], "slots": [{{"name": "c0", "vocabulary": {{}}}}]}}

@task
def skipped():
    raise AirflowSkipException

with DAG("own"):
    hashed = sharded(MultiSlotEncodeOperator, task_id="hashed", shards=4, source=clicks, spec="criteo")
    sharded(MultiSlotEncodeOperator, task_id="fitted", shards=4, source=clicks, spec=fitted)
    sharded(Base64ShuffleOperator, task_id="ranks", shards=4, source=hashed.output, nranks=2)
    skipped() >> sharded(MultiSlotEncodeOperator, task_id="never", shards=4, source=clicks, spec="criteo")
"""


def tasks_that_ran(airflow):
    """Return the tasks of the newest run that were not skipped, once for each map index."""
    query = (
        "select task_id from task_instance where state != 'skipped' "
        "and run_id = (select run_id from dag_run order by id desc limit 1) order by task_id"
    )
    with closing(sqlite3.connect(airflow.home / "airflow.db")) as database:
        return [task_id for (task_id,) in database.execute(query)]


@pytest.mark.airflow
def test_no_task_runs_for_a_stage_or_a_shard_that_has_no_work(airflow):
    def tasks(group, names):
        return [f"{group}.{name}" for name in names.split()]

    airflow.use_dag(SLOTS_DAG)
    airflow.passes("dags", "test", "own")
    assert tasks_that_ran(airflow) == [
        *tasks("fitted", "count encode finish fit plan"),
        *tasks("hashed", "encode finish plan"),
        *tasks("ranks", "finish layout plan scatter write write"),
    ]
    airflow.passes("dags", "test", "own")
    reused = [task for group in ("fitted", "hashed", "ranks") for task in tasks(group, "finish plan")]
    assert tasks_that_ran(airflow) == reused
