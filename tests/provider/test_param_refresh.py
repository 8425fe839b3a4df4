import json
import shutil

import numpy as np
import pytest

import feedmill
from tests.support import SAMPLES


@pytest.mark.airflow
def test_param_refresh_follows_a_trainer(airflow, tmp_path):
    trainer = shutil.copytree(SAMPLES / "trainer", tmp_path / "output")
    patches = (trainer / "xbox_patch_done.txt").read_text()
    (trainer / "xbox_patch_done.txt").write_text(patches[:-20])
    airflow.passes("dags", "test", "param_refresh", "--conf", json.dumps({"source": str(trainer), "embedx_dim": 8}))
    table = feedmill.ParamDict(airflow.store, "sparse_params")
    assert len(table) == 54
    (trainer / "xbox_patch_done.txt").write_text(patches)
    airflow.environment["AIRFLOW_VAR_PARAM_REFRESH_SOURCE"] = str(trainer)
    airflow.passes("dags", "test", "param_refresh")
    assert table.refresh()
    rows = [line.split() for part in sorted(trainer.glob("*/*/000/*")) for line in part.read_text().splitlines()]
    expected = {int(row[0]): (row[4:7] + row[8:16] + ["0"] * 8)[:11] for row in rows}
    assert np.array_equal(table.get(list(expected))[0], np.array(list(expected.values()), np.float32))
    assert airflow.store.show("sparse_params").stats["rows_in"] == 10
