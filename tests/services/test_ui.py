"""One ``make ui``, used through headless Chromium. The tests are one story, and run in this order.

Set SCREENSHOTS to a folder to keep a picture of each page, in both themes.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import feedmill
from scripts.demo import airflow_settings, apart_from_users_airflow
from tests.services import servers
from tests.support import CHECKOUT, QUICK_START, SAMPLES, output_of, users_environment

pytestmark = pytest.mark.services

SCRIPT = "<script>document.title = 'ran'</script>"
PATIENCE = 240  # seconds, enough to compile a job's kernels on a busy machine

# Airflow's simple auth manager has no rights by DAG, as those of real deployments have.
AUTH_MANAGER = """
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

class GuestsReadOneDag(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **others):
        allowed = user.username != "guest" or (details is not None and details.id == "mapped")
        return allowed and super().is_authorized_dag(user=user, details=details, **others)
"""
CONFIG = """
[core]
auth_manager = guests.GuestsReadOneDag
simple_auth_manager_users = admin:admin,guest:viewer
[dag_processor]
dag_bundle_config_list = {bundles}
"""


wait_for = partial(servers.wait_for, seconds=PATIENCE, pause=1)


class Ui:
    def __init__(self, home, process, printed):
        self.home, self.process = home, process
        self.address, self.username, self.password = re.findall(r"^  \w+: +(\S+)$", printed, re.MULTILINE)
        self.store = feedmill.Store(home / "feedmill")
        self.http = self.client(self.username, self.password)

    def client(self, username=None, password=None):
        client = httpx.Client(base_url=self.address, trust_env=False, timeout=PATIENCE)
        if username:
            login = client.post("/auth/token", json={"username": username, "password": password})
            client.headers["Authorization"] = f"Bearer {login.json()['access_token']}"
        return client

    def api(self, path, method="GET", **body):
        def answer():
            response = self.http.request(method, f"/api/v2/{path}", json=body or None)
            # While the scheduler holds SQLite's lock, Airflow asks for some requests to be sent again.
            return response.status_code != 503 and response

        response = wait_for(answer, path)
        assert response.is_success, response.text
        return response.json()

    def unpause(self, dag_id):
        self.api(f"dags/{dag_id}", "PATCH", is_paused=False)

    def trigger(self, dag_id, **conf):
        return self.api(f"dags/{dag_id}/dagRuns", "POST", logical_date=None, conf=conf)["dag_run_id"]

    def runs(self, dag_id, **wanted):
        return [run for run in self.api(f"dags/{dag_id}/dagRuns")["dag_runs"] if wanted.items() <= run.items()]

    def finished(self, dag_id, expected="success", **wanted):
        """Wait for the run that is wanted to end, and return its id."""
        (run,) = wait_for(
            lambda: [run for run in self.runs(dag_id, **wanted) if run["state"] in ("success", "failed")], dag_id
        )
        assert run["state"] == expected, f"See the logs in {self.home}"
        return run["dag_run_id"]

    def tasks(self, dag_id):
        found = self.api(f"dags/{dag_id}/dagRuns/~/taskInstances")["task_instances"]
        return {(it["task_id"], it["map_index"]): (it["state"], it["try_number"]) for it in found}

    def events(self, name):
        """Return the references that a name's asset has carried."""
        events = self.api("assets/events?limit=100&order_by=timestamp")["asset_events"]
        return [event["extra"] for event in events if event["name"] == f"artifact://{name}"]


def furnish(home):
    """Give the home a guest, the test's own DAGs and their input."""
    local = "airflow.dag_processing.bundles.local.LocalDagBundle"
    folders = {"shipped": CHECKOUT / "dags", "own": home / "own"}
    bundles = [{"name": name, "classpath": local, "kwargs": {"path": str(path)}} for name, path in folders.items()]
    for name, text in {
        "airflow.cfg": CONFIG.format(bundles=json.dumps(bundles)),
        "config/guests.py": AUTH_MANAGER,
        "own/dags.py": Path(__file__).with_name("ui_dags.py").read_text(),
        "edges/good": "1 2\n2 3\n",
        "edges/bad": f"1 2\n{SCRIPT.replace(' ', '')}\n2 3\n",
    }.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(text)


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    home = tmp_path_factory.mktemp("ui")
    furnish(home)
    (port,) = servers.free_ports(1)
    # The environment that runs the tests is the one to use, so make need not look after .venv.
    command = ["make", "ui", "--old-file=.venv/.ready", f"BIN={Path(sys.executable).parent}"]
    command += [f"PORT={port}", f"UI_HOME={home}"]
    with subprocess.Popen(
        command, cwd=CHECKOUT, env=users_environment(**QUICK_START), stdout=subprocess.PIPE, text=True
    ) as make:
        try:
            printed = ""
            while "Ctrl-C" not in printed and (line := make.stdout.readline()):
                printed += line
            ui = Ui(home, make, printed)
            wanted = {"ctr_samples", "face_training_set", "graph_embeddings", "on_fresh_faces", "approved_swap"}
            wanted |= {"rollback_artifact", "promote_artifact", "crashing", "mapped"}
            wait_for(lambda: wanted <= {dag["dag_id"] for dag in ui.api("dags")["dags"]}, "the DAGs")
            yield ui
        finally:
            make.terminate()
            make.communicate()


@pytest.fixture(scope="module")
def page(ui):
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on PATH."
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*quiet, "--disable-gpu"])
        # In a narrower window, a mapped task's last tabs move into a menu.
        # An emulated colour scheme would override the one that a frame takes from Airflow's page.
        page = browser.new_page(base_url=ui.address, viewport={"width": 2200, "height": 1200}, color_scheme="null")
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        page.goto("/")
        page.locator("[name=username]").fill(ui.username)
        page.locator("[name=password]").fill(ui.password)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("link", name="Dags").first).to_be_visible()
        yield page
        browser.close()


def set_theme(page, theme):
    # This is how a choice in the user's menu reaches other tabs.
    page.evaluate("theme => dispatchEvent(new StorageEvent('storage', {key: 'theme', newValue: theme}))", theme)
    expect(page.locator("html")).to_have_class(re.compile(theme))


def keep_screenshots(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        for theme in ("dark", "light"):
            set_theme(page, theme)
            page.screenshot(path=Path(folder, f"{name}-{theme}.png"), animations="disabled")


def open_report(page, dag_id, run_id, task):
    page.goto(f"/dags/{dag_id}/runs/{quote(run_id)}/tasks/{task}")
    page.get_by_role("link", name="Report", exact=True).click()
    report = page.frame_locator("iframe[title=Report]")
    expect(report.locator("h1")).to_be_visible()
    expect(report.locator("body")).not_to_contain_text("could not be drawn")
    keep_screenshots(page, f"{dag_id}-{task.replace('/', '-')}")
    return report


def trigger_through_form(page, dag_id, **fields):
    page.goto(f"/dags/{dag_id}")
    page.get_by_test_id("trigger-dag-button").click()
    for name, value in fields.items():
        page.locator(f"input[id=element_{name}], [id*=element_{name}] input").first.fill(value)
    keep_screenshots(page, f"{dag_id}-form")
    with page.expect_response(lambda it: it.request.method == "POST" and it.url.endswith("/dagRuns")) as response:
        page.get_by_test_id("trigger-dag-submit").click()
    return response.value.json()["dag_run_id"]


def test_an_unpaused_dag_runs_on_its_schedule_and_wakes_the_dag_that_waits_for_its_data(ui, page):
    ui.unpause("on_fresh_faces")
    page.goto("/dags/face_training_set")
    page.get_by_test_id("toggle-pause").click()
    ui.finished("face_training_set", run_type="scheduled")
    ui.finished("on_fresh_faces", run_type="asset_triggered")
    ranks = ui.store.show("sample.face_ranks")
    assert ui.events("sample.face_ranks") == [ranks.reference]
    assert ui.store.show("sample.face_ranks.counts").manifest.parents == [ranks.as_parent()]
    page.goto("/dags/on_fresh_faces/runs")
    expect(page.get_by_role("link", name=re.compile("asset_triggered__")).first).to_be_attached()


def test_neither_a_rerun_nor_a_backfill_nor_a_test_wakes_it(ui):
    day = "2025-02-01T00:00:00Z"
    ui.api("backfills", "POST", dag_id="face_training_set", from_date=day, to_date=day, dag_run_conf={"nranks": 2})
    ui.finished("face_training_set", dag_run_id=ui.trigger("face_training_set"))
    ui.finished("face_training_set", run_type="backfill")
    test = ["tasks", "test", "face_training_set", "shuffle_base64", "--task-params", '{"nranks": 3}']
    environment = apart_from_users_airflow(airflow_settings(ui.home))
    del environment["NUMBA_BOUNDSCHECK"]
    output_of(sys.executable, "-m", "airflow", *test, env=environment)
    assert [row["status"] for row in ui.store.ls("sample.face_ranks")] == ["current", "superseded", "test"]
    assert (len(ui.events("sample.face_ranks")), len(ui.runs("on_fresh_faces"))) == (1, 1)


def test_a_dag_is_triggered_through_its_form(ui, page):
    ui.unpause("ctr_samples")
    run_id = trigger_through_form(page, "graph_embeddings", dim="16")
    ui.finished("graph_embeddings", dag_run_id=run_id)
    assert feedmill.ParamDict(ui.store, "sample.node_vectors").dim == 16


@pytest.mark.parametrize(
    ("dag_id", "run_type", "task_id", "titles"),
    [
        ("face_training_set", "scheduled", "augment_album", ["Contact sheet"]),
        ("face_training_set", "scheduled", "shuffle_base64", ["Class balance", "Rank balance", "Sample pictures"]),
        ("ctr_samples", "scheduled", "encode_slots", ["Fill rate", "A sample row", "Slots"]),
        ("graph_embeddings", "manual", "build_graph", ["Degree distribution"]),
        ("graph_embeddings", "manual", "sample_walks", ["Walk lengths", "Coverage"]),
        ("graph_embeddings", "manual", "train_embeddings", ["Loss", "Nearest neighbours"]),
        ("graph_embeddings", "manual", "find_neighbours", ["Recall", "Score of the best neighbour"]),
        ("graph_embeddings", "manual", "swap_params", ["Changes by version", "Vector norms", "Keys by version"]),
    ],
)
def test_each_kind_of_task_has_its_report(ui, page, dag_id, run_type, task_id, titles):
    report = open_report(page, dag_id, ui.finished(dag_id, run_type=run_type), task_id)
    first_title, *other_titles = report.locator("h2").all_inner_texts()
    assert first_title == "Checks"
    assert [title for title in other_titles if title in titles] == titles
    assert report.locator("svg, img").count() > 0
    assert report.locator("img").evaluate_all("pictures => pictures.every(picture => picture.naturalWidth)")


def test_a_report_follows_airflows_theme(ui, page):
    report = open_report(page, "ctr_samples", ui.finished("ctr_samples", run_type="scheduled"), "shuffle_window")
    for theme, text_colour in {"dark": "rgb(230, 233, 239)", "light": "rgb(28, 34, 48)"}.items():
        set_theme(page, theme)
        expect(report.locator("h1")).to_have_css("color", text_colour)


def test_a_label_stays_text(ui, page):
    album = ui.home / "album"
    album.mkdir()
    for number, label in enumerate([SCRIPT, "<img src=x>", "plain", "plain"]):
        record = {"image": str(SAMPLES / f"album/pictures/{number}.jpg"), "label": [label]}
        (album / f"{number}.json").write_text(json.dumps(record))
    run_id = ui.finished("face_training_set", dag_run_id=ui.trigger("face_training_set", source=str(album)))
    for task_id in ("augment_album", "shuffle_base64"):
        report = open_report(page, "face_training_set", run_id, task_id)
        expect(report.locator("figcaption", has_text=SCRIPT)).to_be_visible()
        assert report.locator("script, img[src=x]").count() == 0


def test_bad_data_fails_at_once_and_shows_its_row_while_a_late_input_is_retried(ui, page):
    run_id = ui.finished("mapped", "failed", dag_run_id=ui.trigger("mapped"))
    assert ui.tasks("mapped") == {
        ("graph", 0): ("success", 1),
        ("graph", 1): ("failed", 1),
        ("graph", 2): ("failed", 2),
    }
    expect(open_report(page, "mapped", run_id, "graph/mapped/0").locator("h1")).to_have_text("mapped.graph/0")
    error = open_report(page, "mapped", run_id, "graph/mapped/1").locator("pre")
    expect(error).to_contain_text("edges/bad line 2")
    expect(error).to_contain_text(SCRIPT.replace(" ", ""))


def test_a_report_needs_a_login_and_the_right_to_read_its_dag(ui):
    def report(client, dag_id, task_id, map_index="{MAP_INDEX}"):
        task = {"run_id": ui.runs(dag_id)[0]["dag_run_id"], "task_id": task_id, "map_index": map_index}
        return client.get(f"/feedmill/dags/{dag_id}/report", params=task)

    guest = ui.client("guest", json.loads((ui.home / "passwords.json").read_text())["guest"])
    statuses = [report(it, "ctr_samples", "encode_slots").status_code for it in (ui.client(), guest, ui.http)]
    assert statuses == [401, 403, 200]
    assert "Degree distribution" in report(guest, "mapped", "graph", 0).text

    # Nor does an edited XCom lead to another DAG's artifact.
    xcom = f"dags/mapped/dagRuns/{quote(ui.runs('mapped')[0]['dag_run_id'])}/taskInstances/graph/xcomEntries"
    value = ui.api(f"{xcom}/feedmill_report?map_index=0")["value"]
    value |= {"name": "sample.graph", "partition": None, "version": ui.store.show("sample.graph").version}
    ui.api(f"{xcom}/feedmill_report", "PATCH", value=value, map_index=0)
    assert "has not published to sample.graph" in report(guest, "mapped", "graph", 0).text


def test_an_event_survives_a_crash_after_publishing(ui):
    run_id = ui.finished("crashing", "failed", dag_run_id=ui.trigger("crashing"))
    assert ui.events("crashing.cleared") == []
    ui.api("dags/crashing/clearTaskInstances", "POST", dag_run_id=run_id, only_failed=True, dry_run=False)
    wait_for(lambda: set(ui.tasks("crashing").values()) == {("success", 2)}, "the cleared task")
    for name in ("crashing.retried", "crashing.cleared", "crashing.own_task"):
        assert (ui.events(name), len(ui.store.ls(name))) == ([ui.store.show(name).reference], 1)


def test_a_swap_waits_for_approval_and_can_be_rolled_back_and_promoted(ui, page):
    name = "sample.approved_vectors"
    (vectors := ui.home / "vectors").write_text("".join(f"{key} {' 0.5' * 16}\n" for key in range(300)))
    old = feedmill.swap_params(vectors, store=ui.store, name=name).version
    ui.unpause("approved_swap")

    def answer(option):
        run_id = ui.trigger("approved_swap")
        waiting = f"dags/approved_swap/dagRuns/{quote(run_id)}/taskInstances/approve"
        wait_for(lambda: ui.api(waiting)["state"] == "awaiting_input", "the question")
        staged = ui.store.ls(name)[-1]["version"]
        expect(open_report(page, "approved_swap", run_id, "stage").locator(".badge")).to_have_text("staged")
        assert (ui.store.show(name).version, ui.events(name)) == (old, [])
        page.goto(f"/dags/approved_swap/runs/{quote(run_id)}/tasks/approve/required_actions")
        expect(page.get_by_text(staged)).to_be_visible()
        keep_screenshots(page, "approval")
        page.get_by_test_id(f"hitl-option-{option}").click()
        ui.finished("approved_swap", dag_run_id=run_id)
        return staged

    refused = answer("Reject")
    assert ui.store.history(name).find(refused).status == "rejected"
    new = answer("Approve")
    assert ui.store.show(name).version == new

    run_id = ui.finished("rollback_artifact", dag_run_id=trigger_through_form(page, "rollback_artifact", name=name))
    assert ui.store.show(name).version == old
    expect(open_report(page, "rollback_artifact", run_id, "rollback").locator("body")).to_contain_text("is held")
    run_id = trigger_through_form(page, "promote_artifact", name=name, version=new)
    ui.finished("promote_artifact", dag_run_id=run_id)
    assert [event["version"] for event in ui.events(name)] == [new, old, new]
    assert not ui.store.history(name).state().held


def test_it_listens_on_loopback_alone_and_sigterm_stops_everything(ui):
    processes = psutil.Process(ui.process.pid).children(recursive=True)
    ids = {process.pid for process in processes}
    listening = {it.laddr for it in psutil.net_connections() if it.pid in ids and it.status == psutil.CONN_LISTEN}
    assert {f"http://{host}:{port}" for host, port in listening} == {ui.address}
    assert ui.address.startswith("http://127.0.0.1:")
    ui.process.send_signal(signal.SIGTERM)
    ui.process.wait(30)
    assert [it for it in processes if it.is_running() and it.status() != psutil.STATUS_ZOMBIE] == []
