import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import feedmill
from scripts.demo import airflow_settings, apart_from_users_airflow
from tests.support import QUICK_START, output_of, run, users_environment

# Importing Airflow writes to its home, so that is moved before any test here is collected.
_home = tempfile.TemporaryDirectory()
_environment = apart_from_users_airflow(airflow_settings(Path(_home.name)))
del _environment["FEEDMILL_STORE"]
os.environ.clear()
os.environ.update(_environment)


class Airflow:
    """An Airflow of one test's own, on SQLite, run through its command line."""

    def __init__(self, home):
        self.home = home
        self.environment = users_environment(**airflow_settings(home), **QUICK_START)
        self.store = feedmill.Store(self.environment["FEEDMILL_STORE"])

    def run(self, *words, python=sys.executable):
        return run(python, "-m", "airflow", *words, env=self.environment, cwd=self.home)

    def passes(self, *words, python=sys.executable):
        return output_of(python, "-m", "airflow", *words, env=self.environment, cwd=self.home)

    def use_dag(self, code):
        (self.home / "dags").mkdir()
        (self.home / "dags" / "own.py").write_text(code)
        self.environment["AIRFLOW__CORE__DAGS_FOLDER"] = str(self.home / "dags")
        del self.environment["AIRFLOW__CORE__PLUGINS_FOLDER"]


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    airflow = Airflow(tmp_path_factory.mktemp("migrated"))
    airflow.passes("db", "migrate")
    return list(airflow.home.glob("airflow.db*"))


@pytest.fixture
def airflow(tmp_path, empty_database):
    home = tmp_path / "airflow"
    home.mkdir()
    for file in empty_database:
        shutil.copy(file, home)
    return Airflow(home)
