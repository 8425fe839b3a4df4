"""The package as users install it, outside the checkout."""

import json
import shutil
import sys
import zipfile

import pytest

from tests.support import CHECKOUT, SAMPLES, output_of, run

pytestmark = pytest.mark.install

UV = [sys.executable, "-m", "uv"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the checkout's files as they are now, committed or not."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    folder = tmp_path_factory.mktemp("repository")
    for name in ("include", "plugins"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], [*identity, "commit", "--message", "All files"]):
        output_of("git", *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    output_of(*UV, "build", "--wheel", "--python", sys.executable, cwd=repository)
    (path,) = repository.glob("dist/*.whl")
    return path


def install(folder, *requirement):
    if not folder.exists():
        output_of(*UV, "venv", "--python", sys.executable, folder)
    output_of(*UV, "pip", "install", "--python", folder, "--constraints", CHECKOUT / "requirements.txt", *requirement)
    return folder / "bin"


def test_the_wheel_holds_both_packages_and_no_samples(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"feedmill", "feedmill_airflow"}


def test_an_install_from_git_has_the_files_of_the_wheel(tmp_path, repository, wheel):
    install(tmp_path / "venv", "--no-deps", f"feedmill @ git+{repository.as_uri()}")
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("RECORD")]
        assert [(packages / name).read_bytes() for name in names] == [archive.read(name) for name in names]


def test_the_wheel_works_without_airflow_and_then_with_it(airflow, tmp_path, wheel):
    """Each environment compiles all kernels anew, so both parts share one."""
    (tmp_path / "work").mkdir()
    use_commands_and_readers(tmp_path / "work", install(tmp_path / "venv", wheel))
    programs = install(tmp_path / "venv", f"feedmill[airflow,neighbours,sql] @ {wheel.as_uri()}")
    run_every_operator(airflow, tmp_path, programs / "python")


def run_every_operator(airflow, tmp_path, python):
    airflow.use_dag(f"""
from airflow.sdk import DAG
import feedmill
from feedmill_airflow.operators import *

assert feedmill.__file__.startswith({str(tmp_path)!r})

with DAG("own"):
    graph = BuildGraphOperator(task_id="graph", source="{SAMPLES}/edges.tsv")
    walks = DeepwalkSampleOperator(task_id="walks", source=graph.output)
    vectors = TrainEmbeddingsOperator(task_id="vectors", source=walks.output, dim=8)
    ParamDictSwapOperator(task_id="table", source=vectors.output)
    FindNeighboursOperator(task_id="neighbours", source=vectors.output)
    album = AlbumAugmentOperator(task_id="album", source="{SAMPLES}/album", crop=64, image_format="jpeg")
    Base64ShuffleOperator(task_id="ranks", source=album.output, nranks=2)
    MultiSlotEncodeOperator(task_id="slots", source="{SAMPLES}/clicks.tsv", spec="criteo")
    SelectRowsOperator(task_id="rows", source=vectors.output, sql="SELECT count(*) AS vectors FROM source")
""")
    airflow.passes("dags", "test", "own", python=python)
    stats = {name: airflow.store.verify(f"own.{name}").stats for name in ("table", "ranks", "slots")}
    assert (stats["table"]["keys"], stats["ranks"]["rows"], stats["slots"]["rows_out"]) == (300, 12, 200)


def use_commands_and_readers(tmp_path, programs):
    for words in (
        ["build-graph", SAMPLES / "edges.tsv"],
        ["sample-walks", "artifact://build_graph"],
        ["train-embeddings", "artifact://sample_walks", "--dim", 8],
        ["swap-params", "artifact://train_embeddings"],
        ["augment-album", SAMPLES / "album", "--crop", 64, "--image-format", "png"],
        ["shuffle-base64", "artifact://augment_album"],
        ["encode-slots", SAMPLES / "clicks.tsv", "--spec", "criteo"],
    ):
        assert json.loads(output_of(programs / "feedmill", *words, "--store", "store", cwd=tmp_path))["stats"][
            "rows_in"
        ]
    without_faiss = run(
        programs / "feedmill", "find-neighbours", "artifact://swap_params", "--store", tmp_path / "store"
    )
    assert "pip install 'feedmill[neighbours]'" in without_faiss.stderr
    without_uvicorn = run(programs / "feedmill", "serve", "swap_params", "--store", tmp_path / "store")
    assert "pip install 'feedmill[serve]'" in without_uvicorn.stderr
    program = """
import importlib.util, feedmill
src, dst = next(iter(feedmill.SkipGramReader("sample_walks", store="store")))
assert next(iter(feedmill.Loader("shuffle_base64", 2, store="store")))["image"].shape == (2, 64, 64, 3)
print(importlib.util.find_spec("airflow"), feedmill.ParamDict("store", "swap_params")[7].shape, dst.shape[1:])
"""
    assert output_of(programs / "python", "-c", program, cwd=tmp_path) == "None (8,) (6, 1)\n"
