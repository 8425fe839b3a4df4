"""The shipped DAGs, run by Airflow's own commands."""

import base64
import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageColor, ImageDraw

import feedmill
from tests.slots.criteo import criteo_recipe, slots_of
from tests.support import PADDLE, SAMPLES, contents, lines_of, read_with_paddle

pytestmark = pytest.mark.airflow


def pictures_in(ranks):
    rows = [line.split(b"\t") for line in lines_of(ranks)]
    return [
        (Image.open(io.BytesIO(base64.b64decode(text, validate=True))).convert("RGB"), int(label))
        for text, label in rows
    ]


def test_face_training_set(airflow):
    airflow.passes("dags", "test", "face_training_set")
    ranks = airflow.store.verify("sample.face_ranks")
    assert [data.count(b"\n") for data in contents(ranks).values()] == [3] * 4
    colours = json.loads((ranks.path / "_classes.json").read_text())
    for picture, label in pictures_in(ranks):
        assert picture.size == (112, 112)
        assert np.median(np.asarray(picture)[40:72, 40:72], axis=(0, 1)) == pytest.approx(
            ImageColor.getrgb(colours[label]), abs=12
        )


def test_face_training_set_aligns_the_faces_that_have_landmarks(airflow, write):
    arcface = np.array([[38.3, 51.7], [73.5, 51.5], [56.0, 71.7], [41.5, 92.4], [70.7, 92.2]])
    points = (arcface @ [1, 1j]) * 1.5 * np.exp(0.4j) + 90
    photo = Image.new("RGB", (400, 300))
    for point in points:
        ImageDraw.Draw(photo).circle((point.real, point.imag), 4, "white")
    face = {"label": "ann", "_boundingBoxes": [40, 60, 200, 200], "_landmarks": points.view(float).tolist()}
    album = write("album/0.json", json.dumps({"image": "photo.png", **face})).parent
    write("album/1.json", json.dumps({"image": "photo.png", "label": "bob"}))
    photo.save(album / "photo.png")

    conf = {"source": str(album), "box_format": "xyxy", "nranks": 1}
    airflow.passes("dags", "test", "face_training_set", "--conf", json.dumps(conf))
    pictures = pictures_in(airflow.store.verify("face_ranks"))
    dots = {label: sum(picture.getpixel(tuple(point))[0] > 200 for point in arcface) for picture, label in pictures}
    assert dots == {0: 5, 1: 0}


def test_graph_embeddings_goes_on_from_the_last_run_unless_dim_has_changed(airflow):
    airflow.passes("dags", "test", "graph_embeddings")
    table = feedmill.ParamDict(airflow.store, "sample.node_vectors")
    trained = pq.read_table(airflow.store.show("sample.embeddings").uri)
    assert table.get(range(300))[0].tolist() == trained["vector"].to_pylist()
    assert airflow.store.show("sample.node_vectors").manifest.producer.task_id == "swap_params"
    edges = np.loadtxt(SAMPLES / "edges.tsv", int, skiprows=1).tolist()
    lists = pq.read_table(airflow.store.show("sample.neighbours").uri)["neighbours"].to_pylist()
    assert {len(neighbours) for neighbours in lists} == {20}
    assert not any(target in lists[source] or source in lists[target] for source, target in edges)

    assert airflow.passes("dags", "test", "graph_embeddings").count("Nothing has changed") == 2
    stats = airflow.store.show("sample.embeddings").stats
    assert (stats["carried_over"], stats["scored_on_holdout"]) == (300, 1)
    airflow.passes("dags", "test", "graph_embeddings", "--conf", json.dumps({"dim": 16}))
    assert table.refresh()
    assert (table.dim, airflow.store.show("sample.embeddings").stats["carried_over"]) == (16, 0)
    airflow.passes("dags", "test", "graph_embeddings", "--conf", json.dumps({"dim": 16, "warm_start": False}))
    assert table.refresh()
    assert airflow.store.show("sample.embeddings").stats["carried_over"] == 0


def test_ctr_samples_on_ones_own_days(airflow, write, tmp_path):
    rows = (SAMPLES / "clicks.tsv").read_text().splitlines()
    days = {f"2025-03-0{day}": rows[day * 20 : day * 20 + 20] for day in (1, 2)}
    for day, lines in days.items():
        write(f"clicks/{day}/part-0", "\n".join(lines))
    airflow.passes("variables", "set", "ctr_samples_source", tmp_path / "clicks" / "{day}")
    for next_day in ("2025-03-02", "2025-03-03", "2025-03-02"):
        airflow.passes("dags", "test", "ctr_samples", next_day)
    # The last run was of an old day, so it did not replace the training set.
    assert [row["status"] for row in airflow.store.ls("ctr_ranks")] == ["past", "current", "superseded"]
    ranks = airflow.store.verify("ctr_ranks")
    assert [parent.partition for parent in ranks.manifest.parents] == list(days)
    expected = sorted(list(criteo_recipe(line).values()) for lines in days.values() for line in lines)
    assert sorted([np.float32(slot).tolist() for slot in slots_of(line)] for line in lines_of(ranks)) == expected
    if PADDLE.exists():
        assert sorted(list(row.values()) for row in read_with_paddle(ranks, "queue")) == expected


@pytest.mark.parametrize(
    ("dag_id", "names"),
    [
        (
            "graph_embeddings",
            {
                "build_graph": "graph",
                "sample_walks": "walks",
                "train_embeddings": "embeddings",
                "swap_params": "node_vectors",
            },
        ),
        ("ctr_samples", {"encode_slots": "ctr_slots", "shuffle_window": "ctr_ranks"}),
    ],
)
def test_tasks_test_runs_each_task_in_turn_and_serves_nothing(airflow, dag_id, names):
    upstream = []
    for task_id, name in names.items():
        output = airflow.passes("tasks", "test", dag_id, task_id)
        # The command exits with 0 even if the task fails, so only the artifact tells.
        (row,) = airflow.store.ls(f"sample.{name}")
        artifact = airflow.store.history(row["name"], row["partition"]).load(row["version"]).verify()
        assert row["status"] == "test"
        assert [parent.version for parent in artifact.manifest.parents] == upstream
        assert all(version in output for version in upstream)
        upstream = [artifact.version]
    assert not any(row["current"] for row in airflow.store.ls())


def test_a_malformed_line_fails_the_run_without_retries(airflow, write):
    source = write("edges", "1 2\n2\n2 3\n")
    done = airflow.run("dags", "test", "graph_embeddings", "--conf", json.dumps({"source": str(source)}))
    assert done.returncode == 1
    assert f"{source} line 2: expected a source and a target" in done.stdout + done.stderr
    assert airflow.store.ls() == []


def test_blogcatalog_from_edges_to_a_served_table(airflow, public_data):
    edges = public_data / "graphs" / "blogcatalog-edges.csv"
    airflow.passes("dags", "test", "graph_embeddings", "--conf", json.dumps({"source": str(edges)}))
    vectors, found = feedmill.ParamDict(airflow.store, "node_vectors").get(np.arange(1, 10313))
    assert found.all()
    members = np.loadtxt(public_data / "graphs" / "blogcatalog-group-edges.csv", int, delimiter=",") - 1
    groups = np.zeros((10312, 39), bool)
    groups[members[:, 0], members[:, 1]] = True
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = (vectors[:1000] @ vectors[1000:].T).argmax(axis=1) + 1000
    by_chance = (groups[:1000] @ groups[1000:].T).mean()
    assert (groups[:1000] & groups[nearest]).any(axis=1).mean() > 2 * by_chance


def test_camera_photos_to_rank_files(airflow, public_data, write, tmp_path):
    photos = sorted((public_data / "album" / "photos").iterdir())
    for number, photo in enumerate(photos):
        write(f"album/{number}.json", json.dumps({"image": str(photo), "label": [photo.stem]}))
    airflow.passes("dags", "test", "face_training_set", "--conf", json.dumps({"source": str(tmp_path / "album")}))
    pictures = pictures_in(airflow.store.verify("face_ranks"))
    assert (len(pictures), {picture.size for picture, _ in pictures}) == (8, {(112, 112)})
    assert {label for _, label in pictures} == set(range(len(photos)))
