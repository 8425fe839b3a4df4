"""The shipped DAGs on PostgreSQL, Redis, two Celery workers and an S3 store."""

import json
import re
import sys
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import partial

import psutil
import pytest

import feedmill
from tests.services.cluster import Cluster, compose, composed_services
from tests.services.servers import PROGRAMS, wait_for
from tests.support import CHECKOUT, SAMPLES, lines_of, output_of, rows_of

pytestmark = [
    pytest.mark.services,
    pytest.mark.skipif(not (PROGRAMS / "postgres").exists(), reason="the servers are not installed: run make services"),
]

SOURCES = {"face_training_set": "album", "graph_embeddings": "edges.tsv", "ctr_samples": "clicks/{day}"}
SHARDABLE = r"\b(AlbumAugment|Base64Shuffle|DeepwalkSample|MultiSlotEncode)Operator\("
VARIANTS = ("sharded", "killed", "backfilled")
TODAY = datetime.now(UTC).date()

ENDLESS = """
import time
from datetime import timedelta

from airflow.sdk import DAG, task

from feedmill_airflow.hooks import ArtifactStoreHook
from feedmill_airflow.operators import DeepwalkSampleOperator, TrainEmbeddingsOperator

TRAINING = {"source": "artifact://walks", "epochs": 1000, "dim": 4096, "neg_num": 50}

with DAG("endless", is_paused_upon_creation=False):
    TrainEmbeddingsOperator(task_id="marked", **TRAINING)
    TrainEmbeddingsOperator(task_id="timed_out", execution_timeout=timedelta(seconds=10), **TRAINING)

    @task
    def own():
        with ArtifactStoreHook().publish("endless.own") as draft:
            (draft.path / "data").write_text("x")
            time.sleep(600)

    own()
"""


def variant_of(dag_id, variant):
    """Return a shipped DAG with other connections and quick retries. To shard it, one line of each task changes."""
    code = (CHECKOUT / "dags" / f"{dag_id}.py").read_text()
    connections = {"source_conn_id": "lake"} | ({"store_conn_id": variant} if variant else {})
    code = code.replace("default_args={", f"default_args={{**{connections}, ")
    code = re.sub(r'"retry_delay": timedelta\(.*?\)', '"retry_delay": timedelta(seconds=5)', code)
    code = code.replace("Path(__file__).parents[1]", f"Path({str(CHECKOUT)!r})")
    if variant in ("sharded", "killed"):
        code = re.sub(SHARDABLE, r"sharded(\1Operator, shards=2, ", code)
        code = code.replace("from airflow.sdk", "from feedmill_airflow import sharded\nfrom airflow.sdk")
    return code.replace(f'"{dag_id}",', f'"{dag_id}_{variant}",') if variant else code


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    folder, lake = tmp_path_factory.mktemp("cluster"), s3.new_url()
    s3.fs.put(str(SAMPLES), lake, recursive=True)
    clicks = (SAMPLES / "clicks.tsv").read_bytes().splitlines(keepends=True)
    for back in range(-1, 10):
        for part in range(2):
            rows = clicks[(2 * back + part) % 22 :: 22]
            s3.fs.pipe_file(f"{lake}/clicks/{TODAY - timedelta(back)}/part-{part}", b"".join(rows))
    (folder / "dags").mkdir()
    (folder / "dags" / "endless.py").write_text(ENDLESS)
    dags = [(dag_id, "") for dag_id in [*SOURCES, "param_refresh", "store_cleanup"]] + [("ctr_samples", "backfilled")]
    for dag_id, variant in [*dags, *((dag_id, variant) for dag_id in SOURCES for variant in ("sharded", "killed"))]:
        (folder / "dags" / f"{dag_id}_{variant}.py").write_text(variant_of(dag_id, variant))
    keys = {"login": s3.key, "password": s3.secret, "extra": {"endpoint_url": s3.endpoint}}
    settings = {
        "AIRFLOW_CONN_LAKE": json.dumps({"conn_type": "aws", **keys}),
        **{f"AIRFLOW_VAR_{dag_id.upper()}_SOURCE": f"{lake}/{path}" for dag_id, path in SOURCES.items()},
        "AIRFLOW_VAR_FACE_TRAINING_SET_BOX_FORMAT": "xyxy",
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "20",
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": "2",
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
    }
    for variant in VARIANTS:
        connection = {
            "conn_type": "feedmill",
            "host": f"s3://feedmill/store-{variant}",
            "extra": {"aws_conn_id": "lake"},
        }
        settings[f"AIRFLOW_CONN_{variant.upper()}"] = json.dumps(connection)
    output_of(sys.executable, CHECKOUT / "scripts" / "compile_kernels.py")
    with Cluster(folder, s3, settings) as cluster:
        cluster.start()
        wait_for(lambda: len(cluster.query("select from serialized_dag")) >= len(dags) + 7, "the DAGs", 240)
        yield cluster


def store_of(cluster, variant=""):
    return feedmill.Store(f"{cluster.store_url}-{variant}" if variant else cluster.store_url)


def unpause(cluster, dag_ids):
    for dag_id in dag_ids:
        cluster.call("PATCH", f"/dags/{dag_id}", is_paused=False)


def tasks_of(cluster, dag_ids):
    latest_tries = "select *, region_index as map_index from task_instance where working_set"
    return cluster.query(f"{latest_tries} and dag_id = any(%s)", list(dag_ids))


def writing(cluster, dag_ids):
    """Yield each worker that has a version under way, with its task."""
    for worker in cluster.workers:
        if any(worker.cache.glob("drafts/*")):
            pids = {process.pid for process in cluster.processes_of(worker)}
            yield from ((worker, t) for t in tasks_of(cluster, dag_ids) if t.state == "running" and t.pid in pids)


def frozen_in_mid_shard(cluster, dag_ids):
    """Suspend a shard that is writing its output, so that it cannot finish before its worker is killed."""
    for worker, task in writing(cluster, dag_ids):
        if task.task_id.endswith((".encode", ".walks", ".pictures", ".scatter", ".write")):
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(task.pid)
                process.suspend()
                if any(worker.cache.glob("drafts/*")) and not has_ended(task.pid):
                    return worker, task
                process.resume()
    return None


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def expect_success(cluster, dag_ids, runs_of_each=1):
    def ended():
        runs = cluster.query("select dag_id, state from dag_run where dag_id = any(%s)", dag_ids)
        passed = [run.dag_id for run in runs if run.state == "success"]
        return any(run.state == "failed" for run in runs) or min(map(passed.count, dag_ids)) >= runs_of_each

    wait_for(ended, f"the runs of {dag_ids}", 600, pause=1)
    for task in tasks_of(cluster, dag_ids):
        logs = (cluster.folder / "logs").glob(f"dag_id={task.dag_id}/*/task_id={task.task_id}/**/*.log")
        assert task.state != "failed", [log.read_text()[-3000:] for log in logs]


def results_in(store):
    day = store.partitions("ctr_slots")[-1]
    names = ["face_pictures", "face_ranks", "walks", f"ctr_slots/{day}", "ctr_ranks"]
    assert len(feedmill.ParamDict(store, "node_vectors")) == store.show("graph").stats["nodes"]
    assert store.verify("neighbours").stats["keys"] == store.show("graph").stats["nodes"]
    return {name: rows_of(store.verify(name)) for name in names}


@pytest.fixture(scope="module")
def single_tasks_results(cluster):
    dag_ids = [*SOURCES, "param_refresh", "store_cleanup"]
    unpause(cluster, dag_ids)
    expect_success(cluster, dag_ids)
    cluster.call("PATCH", "/dags/param_refresh", is_paused=True)
    return results_in(store_of(cluster))


def test_the_compose_file_is_valid_and_safe(tmp_path):
    services = composed_services(tmp_path)
    assert (tmp_path / "secrets").stat().st_mode & 0o077 == 0
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["prepare"]
    lines = (tmp_path / "secrets").read_text().splitlines(keepends=True)
    for line in lines:
        if line.startswith("SERVE_TOKEN="):  # An older file lacks it. The server itself refuses to start without.
            continue
        (tmp_path / "lacking").write_text("".join(other for other in lines if other != line))
        assert "run make up" in compose("config", "--quiet", env_file=tmp_path / "lacking").stderr, line


def test_all_dags_pass_on_two_workers(cluster, single_tasks_results):
    assert all(single_tasks_results.values())
    assert all("Executing workload" in worker.log.read_text() for worker in cluster.workers)
    assert all(cluster.is_healthy(name) for name in ("api-server", "scheduler"))


def test_sharded_dags_give_the_same_rows(cluster, single_tasks_results):
    dag_ids = [f"{dag_id}_sharded" for dag_id in SOURCES]
    unpause(cluster, dag_ids)
    expect_success(cluster, dag_ids)
    ran = [task for task in tasks_of(cluster, dag_ids) if task.state != "skipped"]
    assert {(task.try_number, task.map_index) for task in ran} == {(1, -1), (1, 0), (1, 1)}
    skipped = {task.task_id for task in tasks_of(cluster, dag_ids) if task.state == "skipped"}
    assert {"encode_slots.count", "encode_slots.fit"} <= skipped  # Criteo's spec fits nothing.
    assert results_in(store_of(cluster, "sharded")) == single_tasks_results
    assert store_of(cluster, "sharded").prune(days=0)["removed"] == []
    ranks = store_of(cluster, "sharded").show("face_ranks")
    task = {"run_id": ranks.manifest.producer.run_id, "task_id": "shuffle_base64.finish"}
    report = cluster.api.get("/feedmill/dags/face_training_set_sharded/report", params=task).raise_for_status().text
    assert (ranks.version in report, "could not be drawn" in report) == (True, False)


def test_a_shard_that_is_lost_with_its_worker_is_redone_alone(cluster, single_tasks_results):
    dag_ids = [f"{dag_id}_killed" for dag_id in SOURCES]
    unpause(cluster, dag_ids)

    worker, lost = wait_for(lambda: frozen_in_mid_shard(cluster, dag_ids), "a shard at work", pause=0.02)
    cluster.kill(worker)
    cluster.workers.remove(worker)
    cluster.add_worker()
    expect_success(cluster, dag_ids)
    retried = [(task.task_id, task.map_index) for task in tasks_of(cluster, dag_ids) if task.try_number > 1]
    assert retried == [(lost.task_id, lost.map_index)]
    assert results_in(store_of(cluster, "killed")) == single_tasks_results


def test_a_week_is_backfilled_in_parallel(cluster):
    dag_id = "ctr_samples_backfilled"
    week = {"from_date": f"{TODAY - timedelta(7)}T00:00Z", "to_date": f"{TODAY - timedelta(1)}T00:00Z"}
    unpause(cluster, [dag_id])
    cluster.call("POST", "/backfills", dag_id=dag_id, max_active_runs=7, **week)
    expect_success(cluster, [dag_id], runs_of_each=8)
    store = store_of(cluster, "backfilled")
    days = list(map(date.fromisoformat, store.partitions("ctr_slots")))
    assert days[:8] == [TODAY - timedelta(back) for back in range(8, 0, -1)]
    ranks = store.verify("ctr_ranks")
    assert ranks.manifest.producer.run_id.startswith("scheduled")
    assert set(lines_of(ranks)) == {
        line for parent in ranks.manifest.parents for line in lines_of(store.show(f"{parent.name}/{parent.partition}"))
    }
    runs = cluster.query(
        "select * from dag_run where dag_id = %s and run_type = 'backfill' order by start_date", dag_id
    )
    assert runs[1].start_date < runs[0].end_date


def test_a_task_that_is_marked_failed_or_times_out_stops_and_publishes_nothing(cluster, single_tasks_results):
    run_id = cluster.call("POST", "/dags/endless/dagRuns", logical_date=None)["dag_run_id"]
    waiting = {"marked", "own"}

    while waiting:
        task = wait_for(
            lambda: next((task for _, task in writing(cluster, ["endless"]) if task.task_id in waiting), None), "a task"
        )
        cluster.call("PATCH", f"/dags/endless/dagRuns/{run_id}/taskInstances/{task.task_id}", new_state="failed")
        marked = time.monotonic()
        wait_for(partial(has_ended, task.pid), "the task to stop", pause=0.05)
        assert time.monotonic() - marked < 5
        waiting.remove(task.task_id)
    wait_for(lambda: {task.state for task in tasks_of(cluster, ["endless"])} == {"failed"}, "the timeout")
    assert 10 <= next(task.duration for task in tasks_of(cluster, ["endless"]) if task.task_id == "timed_out") < 15
    assert not [
        key for task in ("marked", "own", "timed_out") for key in store_of(cluster).storage.files(f"endless.{task}")
    ]
    assert not [draft for worker in cluster.workers for draft in worker.cache.glob("drafts/*")]


def test_no_credential_is_kept_anywhere(cluster, s3, single_tasks_results):
    tables = cluster.query("select tablename from pg_tables where schemaname = 'public'")
    rows = [row.text for (table,) in tables for row in cluster.query(f'select it::text as text from "{table}" it')]
    assert any(cluster.store_url in row for row in rows)
    logs = [
        log.read_text(errors="replace")
        for log in [*cluster.folder.glob("logs/**/*.log"), *cluster.folder.glob("*.log")]
    ]
    stored = s3.fs.cat([path for path in s3.fs.find(cluster.store_url) if path.endswith(".json")])
    assert min(len(rows), len(logs), len(stored)) > 10
    assert not [text for text in [*rows, *logs, *map(bytes.decode, stored.values())] if s3.secret in text]
