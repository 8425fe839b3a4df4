import shutil
import sys

import pytest

from tests.support import CHECKOUT, run, users_environment


@pytest.mark.airflow
def test_the_demo_fails_at_once_with_the_cause_and_leaves_the_users_airflow_alone(tmp_path):
    for folder in ("dags", "scripts"):
        shutil.copytree(CHECKOUT / folder, tmp_path / "without samples" / folder)
    own = tmp_path / "own"
    environment = users_environment(AIRFLOW_HOME=str(own), AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=f"sqlite:///{own}")
    done = run(sys.executable, tmp_path / "without samples" / "scripts" / "demo.py", env=environment)
    assert done.returncode == 1
    assert "include/samples/album does not exist" in done.stderr
    assert not own.exists()
