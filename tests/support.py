import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.dataset
import pytest
import rocksdict

from feedmill.store.formats import Producer

CHECKOUT = Path(__file__).resolve().parents[1]
SAMPLES = CHECKOUT / "include" / "samples"
PADDLE = CHECKOUT / ".local" / "paddle" / ".ready"
#: For the environment of an Airflow that a test starts.
QUICK_START = {"PYTHONPATH": str(CHECKOUT / "tests" / "quick_start")}
FEEDMILL = [sys.executable, "-m", "feedmill"]


def users_environment(**extra):
    return {key: value for key, value in os.environ.items() if key != "NUMBA_BOUNDSCHECK"} | extra


def run(*command, **options):
    options.setdefault("env", users_environment())
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=540, **options)


def output_of(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def contents(artifact):
    return {path.name: path.read_bytes() for path in artifact.data_files}


def lines_of(artifact):
    return [line for path in artifact.data_files for line in path.read_bytes().splitlines()]


def rejects_of(artifact):
    return [json.loads(line) for line in (artifact.path / "_rejects.jsonl").read_text().splitlines()]


def flip_a_bit(path, at=-1):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def publish_text(store, name, text="x", **options):
    with store.publish(name, **options) as draft:
        (draft.path / "data").write_text(text)
    return draft.artifact


def task_of(day=1, dag_id="dag", attempt="first", **fields):
    run_time = datetime(2025, 1, day, tzinfo=UTC)
    return Producer(dag_id=dag_id, task_id="task", run_id=f"run {day}", run_time=run_time, attempt=attempt, **fields)


def read_with_paddle(artifact, feed):
    """Return the rows that Paddle's own C++ feed reads from an artifact, through the artifact's proto."""
    if not PADDLE.exists():
        pytest.skip("Paddle is not installed: run make paddle")
    script = CHECKOUT / "tests" / "slots" / "paddle_reader.py"
    request = {"feed": feed, "proto": artifact.path / "data_feed.proto", "files": artifact.data_files}
    output = output_of(PADDLE.parent / "bin" / "python", script, input=json.dumps(request, default=str))
    return json.loads(output.rpartition("rows:")[2])


def run_sharded(function, shards, **values):
    """Take the steps that the tasks of ``sharded`` take. Each starts with nothing in memory.

    The tasks of a stage start together and run side by side, so that they race as they do on a cluster.
    """
    from feedmill.runtime import sharded

    def settings():
        return function.settings.parse(values)

    def work(stage, position, start_line):
        start_line.wait()
        sharded.work(settings(), schedule.plan_id, stage, position)

    schedule = sharded.plan(settings(), shards)
    for stage, count in schedule.tasks.items():
        if count:
            start_line = threading.Barrier(count)
            with ThreadPoolExecutor(count) as pool:
                list(pool.map(work, [stage] * count, range(count), [start_line] * count))
    return sharded.finish(settings(), schedule.plan_id)


def versions_in(store, name="name"):
    """Return the versions and attempts of a name that take up space."""
    return {key.split("/versions/")[1].partition("/")[0] for key in store.storage.files(f"{name}/versions")}


def rows_of(artifact):
    """Return an artifact's rows in order, however they are cut into parts."""
    paths = artifact.data_files
    if artifact.kind == "params":
        with tempfile.TemporaryDirectory() as folder:
            database = shutil.copytree(artifact.path / "db", f"{folder}/db")
            with rocksdict.Rdict(
                database, rocksdict.Options(raw_mode=True), access_type=rocksdict.AccessType.read_only()
            ) as rows:
                return list(rows.items())
    if paths[0].suffix in (".parquet", ".arrow"):
        return pyarrow.dataset.dataset(paths, format=paths[0].suffix[1:]).to_table().to_pylist()
    return lines_of(artifact)
