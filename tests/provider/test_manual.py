"""The manual's examples run as they stand, each page's in order, and its links lead somewhere."""

import re
import sys
import textwrap

import pytest
import yaml
from msgspec.structs import fields

import feedmill
from feedmill.core.settings import JobSettings
from tests.support import CHECKOUT, PADDLE, SAMPLES, output_of

PAGES = {path.name: path for path in [*CHECKOUT.glob("*.md"), *sorted(CHECKOUT.glob("docs/*.md"))]}
PAGES_OF_JOBS = {
    "shuffle_base64": "shuffle.md",
    "encode_slots": "slots.md",
    "select_rows": "select.md",
    "build_graph": "graph.md",
    "sample_walks": "walks.md",
    "train_embeddings": "embeddings.md",
    "find_neighbours": "neighbours.md",
    "swap_params": "params.md",
    "augment_album": "albums.md",
}
#: These DAGs wait for a person or for data, and are only parsed here. The UI's tests run their shipped twins.
WAITING = ("HITLBranchOperator", "triggering_asset_events")
#: Other tests run the examples that need these.
INSTALLED_APART = ("import paddle", "import feedmill.torch")
RUN_IN_TURN = "import runpy, sys\nfor path in sys.argv[1:]: runpy.run_path(path, run_name='__main__')"


def blocks_of(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```$", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)
    return list(map(textwrap.dedent, found))


def commands_of(page):
    """Installing and make are left to the other tests."""
    lines = (line for block in blocks_of(page, "sh") for line in block.splitlines())
    return [line for line in lines if line.startswith(("feedmill ", "airflow ", "export "))]


@pytest.mark.airflow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page, "python") or commands_of(page)])
def test_a_pages_examples_run(airflow, page):
    (airflow.home / "include").mkdir()
    (airflow.home / "include/samples").symlink_to(SAMPLES)
    path = f"{sys.executable.rpartition('/')[0]}:{airflow.environment['PATH']}"
    here = {"env": airflow.environment | {"PATH": path}, "cwd": airflow.home}
    scripts = []

    def run_scripts():
        """Run those that have come up in one process, as starting one takes longer than most of them do."""
        if scripts:
            output_of(sys.executable, "-c", RUN_IN_TURN, *scripts, **here)
            scripts.clear()

    for number, code in enumerate(blocks_of(page, "python")):
        (example := airflow.home / f"example_{number}.py").write_text(code)
        if (dag := re.search(r'DAG\("(\w+)"', code)) and not any(word in code for word in WAITING):
            run_scripts()
            own_folder = {"AIRFLOW__CORE__DAGS_FOLDER": str(example)}
            output_of("airflow", "dags", "test", dag[1], **here | {"env": here["env"] | own_folder})
            assert any(history.name.startswith(f"{dag[1]}.") for history in airflow.store.histories())
        elif not any(library in code for library in INSTALLED_APART):
            scripts.append(example)
    run_scripts()
    output_of("sh", "-ec", "\n".join(commands_of(page)), **here)


def test_paddle_reads_as_the_manual_says(store, tmp_path):
    if not PADDLE.exists():
        pytest.skip("Paddle is not installed: run make paddle")
    (code,) = [code for code in blocks_of("slots.md", "python") if "import paddle" in code]
    clicks = feedmill.encode_slots(SAMPLES / "clicks.tsv", spec="criteo", store=store)
    printed = output_of(PADDLE.parent / "bin/python", "-c", code, clicks.path, cwd=tmp_path)  # It leaves a file there.
    assert f"{clicks.stats['rows_out']} rows" in printed
    assert "loss" in printed


def test_the_manuals_spec_encodes_a_row(store, write):
    (spec,) = blocks_of("slots.md", "yaml")
    clicks = write("clicks.csv", "clicked,user,item,history,age,city,price,rating\n1,ann,hat,hat|cap,31,Rome,9.5,4\n")
    (row,) = (
        feedmill.read_slots(feedmill.encode_slots(clicks, spec=write("spec", spec), store=store)).read_all().to_pylist()
    )
    assert list(row) == [slot["name"] for slot in yaml.safe_load(spec)["slots"]]
    assert (row["label"], row["age"]) == ([1], [3])


@pytest.mark.parametrize("job", PAGES_OF_JOBS)
def test_a_jobs_page_names_all_its_settings(job):
    own = {field.name for field in fields(getattr(feedmill, job).settings)} - set(JobSettings.__struct_fields__)
    assert not own - set(re.findall(r"`(\w+)[`=]", PAGES[PAGES_OF_JOBS[job]].read_text()))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, _, heading in (it.partition("#") for it in re.findall(r"\]\((?!http)(.*?)\)", PAGES[page].read_text())):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if heading:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings], (target, heading)
