"""Runs the three DAGs through Airflow, on SQLite and a local store that both lie in the checkout's .local folder."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import feedmill

CHECKOUT = Path(__file__).resolve().parents[1]
HOME = CHECKOUT / ".local" / "airflow"

# `airflow dags test` would wait out a failed task's retries, which takes many minutes.
NO_RETRIES_IN_TESTS = """import sys


def task_policy(task):
    if sys.argv[1:3] == ["dags", "test"]:
        task.retries = 0
"""


def airflow_settings(home: Path) -> dict[str, str]:
    """Return the environment of an Airflow that runs the checkout's DAGs, with its store inside its home."""
    return {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_FOLDER": str(CHECKOUT / "dags"),
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(CHECKOUT / "plugins"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AWS_EC2_METADATA_DISABLED": "true",
        "FEEDMILL_STORE": str(home / "feedmill"),
    }


def apart_from_users_airflow(settings: Mapping[str, str]) -> dict[str, str]:
    """The user's own settings could name their database or their store, so none is passed on."""
    return {**{key: value for key, value in os.environ.items() if not key.startswith("AIRFLOW")}, **settings}


def airflow(log_name: str, *arguments: str) -> None:
    log = HOME / f"{log_name}.log"
    print(f"\n$ airflow {' '.join(arguments)}", flush=True)
    started = time.monotonic()
    with log.open("w") as output:
        command = [sys.executable, "-m", "airflow", *arguments]
        environment = apart_from_users_airflow(airflow_settings(HOME))
        failed = subprocess.run(command, env=environment, stdout=output, stderr=subprocess.STDOUT).returncode
    if failed:
        lines = log.read_text().splitlines()
        errors = [line for line in lines if re.match(r"[\w.]+(Error|Exception): ", line)]
        print(*(errors or lines[-40:]), sep="\n", file=sys.stderr)
        sys.exit(f"That failed. The whole log is {log}")
    print(f"  passed in {time.monotonic() - started:.0f} s; its log is {log.relative_to(CHECKOUT)}")


def main() -> None:
    (HOME / "config").mkdir(parents=True, exist_ok=True)
    (HOME / "config" / "airflow_local_settings.py").write_text(NO_RETRIES_IN_TESTS)
    store = feedmill.Store(airflow_settings(HOME)["FEEDMILL_STORE"])
    airflow("migrate", "db", "migrate")
    for dag_id, tasks in {
        "face_training_set": ["augment_album", "shuffle_base64"],
        "ctr_samples": ["encode_slots", "shuffle_window"],
        "graph_embeddings": ["build_graph", "sample_walks", "train_embeddings", "find_neighbours", "swap_params"],
    }.items():
        airflow(dag_id, "dags", "test", dag_id)
        for task_id in tasks:
            (artifact,) = store.newest_from(dag_id, task_id)
            numbers = ", ".join(f"{key} {value:,}" for key, value in artifact.stats.items() if isinstance(value, int))
            print(f"  {task_id}: {numbers}\n    {artifact.path.relative_to(CHECKOUT)}")
    table = feedmill.ParamDict(store, artifact.name)
    key = 7 if table.key_kind == "feasign" else "7"
    values, found = table.get([key])
    print(f"\n>>> feedmill.ParamDict({os.path.relpath(store.url)!r}, {artifact.name!r}).get([{key!r}])")
    print(f"  found: {json.dumps(bool(found[0]))}; the first 6 of {table.dim} values: {values[0, :6].round(3)}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--print-environment"]:
        print(*(f"unset {key}" for key in os.environ if key.startswith("AIRFLOW")), sep="\n")
        print(*(f"export {key}={shlex.quote(value)}" for key, value in airflow_settings(HOME).items()), sep="\n")
    else:
        main()
