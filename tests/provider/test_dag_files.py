import json
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.serialized_objects import DagSerialization

from tests.support import CHECKOUT, output_of

PIPELINES = {
    "face_training_set": ["AlbumAugment", "Base64Shuffle"],
    "graph_embeddings": ["BuildGraph", "DeepwalkSample", "TrainEmbeddings", "ParamDictSwap", "FindNeighbours"],
    "ctr_samples": ["MultiSlotEncode", "Base64Shuffle"],
    "param_refresh": ["ParamDictSwap"],
}
#: The tasks that do not follow the one before them.
BRANCHES = {"find_neighbours": {"train_embeddings"}}


@pytest.fixture(scope="module")
def bag():
    return DagBag(CHECKOUT / "dags")


def test_the_dags_import_cleanly(bag):
    assert bag.import_errors == {}
    assert {Path(dag.fileloc).name for dag in bag.dags.values()} == {file.name for file in CHECKOUT.glob("dags/*.py")}


def test_every_field_of_a_form_has_a_title_a_description_and_a_lower_bound(bag):
    for dag in bag.dags.values():
        for name in dag.params:
            field = dag.params.get_param(name)
            assert all([field.schema.get("title"), field.description]), (dag.dag_id, name)
            assert "integer" not in field.schema.get("type", ()) or "minimum" in field.schema, (dag.dag_id, name)


@pytest.mark.parametrize("dag_id", PIPELINES)
def test_a_dag_is_a_scheduled_chain_that_serialises(bag, dag_id):
    dag = bag.dags[dag_id]
    assert [task.task_type for task in dag.tasks] == [f"{name}Operator" for name in PIPELINES[dag_id]]
    upstream = {later.task_id: {earlier.task_id} for earlier, later in pairwise(dag.tasks)} | BRANCHES
    assert all(task.upstream_task_ids == upstream.get(task.task_id, set()) for task in dag.tasks)
    assert all([dag.timetable.can_be_scheduled, dag.tags, dag.doc_md, dag.params])
    assert all(task.retries and task.execution_timeout for task in dag.tasks)
    restored = DagSerialization.from_dict(json.loads(json.dumps(DagSerialization.to_dict(dag))))
    assert set(restored.task_ids) == set(dag.task_ids)


def test_parsing_loads_no_heavy_library_and_looks_nothing_up():
    program = f"""
import pathlib, runpy, sys
import airflow.sdk
called = set()
sys.setprofile(lambda frame, event, argument: called.add(frame.f_code.co_name))
for path in pathlib.Path({str(CHECKOUT / "dags")!r}).glob("*.py"):
    runpy.run_path(str(path))
sys.setprofile(None)
assert "param" in called
print(sorted({{"numpy", "numba", "pyarrow", "rocksdict", "PIL"}} & set(sys.modules)), end=" ")
print(sorted({{"get_connection", "_get_connection", "_get_variable"}} & called))
"""
    assert output_of(sys.executable, "-c", program).splitlines()[-1] == "[] []"
