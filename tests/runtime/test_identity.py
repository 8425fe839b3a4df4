"""A version is reused exactly when nothing that decides it has changed."""

import http.server
import inspect
import io
import json
import pkgutil
import shutil
import sys
import tarfile
import threading
from pathlib import Path

import pytest
from msgspec.structs import fields

import feedmill
from feedmill.core.settings import CODE, INPUT
from feedmill.runtime import identity, sharded
from feedmill.runtime.job import Summary
from feedmill.runtime.stages import Reduce
from tests.reference_outputs import FAMILIES, runs_of
from tests.runtime.upper_job import UpperJob, UpperSettings, upper
from tests.support import CHECKOUT, SAMPLES, lines_of, output_of, users_environment

JOBS = {name: job for name, job in vars(feedmill).items() if inspect.isfunction(job) and hasattr(job, "settings")}


class Variants:
    """For each input setting of each job: the job's other settings, and two values of that one."""

    def __init__(self, store, write):
        self.store = store
        self.write = write

    def files(self, first, second):
        return self.write("first/input", first), self.write("second/input", second)

    def graph(self, edges="a b\nb c\n"):
        return feedmill.build_graph(self.write("edges", edges), store=self.store)

    def walks(self, seed=0):
        return feedmill.sample_walks(self.graph(), seed=seed, store=self.store)

    def album(self, name, picture):
        self.write(f"{name}/0.jpg", (SAMPLES / f"album/pictures/{picture}.jpg").read_bytes())
        return self.write(f"{name}/0.json", '{"image": "0.jpg", "label": ["a"]}').parent

    def shuffle_base64_source(self):
        return {}, *self.files("1\tQUJD\n", "2\tQUJD\n")

    def encode_slots_source(self):
        return {"spec": {"slots": [{"name": "a"}]}}, *self.files("a,b\n1,2\n", "a,b\n3,4\n")

    def encode_slots_spec(self):
        return {"source": self.write("rows", "a,b\n1,2\n")}, {"slots": [{"name": "a"}]}, {"slots": [{"name": "b"}]}

    def select_rows_source(self):
        return {"sql": "FROM source"}, *self.files("a\n1\n", "a\n2\n")

    def select_rows_tables(self):
        first, second = self.files("b\n1\n", "b\n2\n")
        return {"source": self.write("rows", "a\n1\n"), "sql": "FROM source, side"}, {"side": first}, {"side": second}

    def build_graph_source(self):
        return {}, *self.files("1 2\n", "1 3\n")

    def sample_walks_source(self):
        return {}, self.graph(), self.graph("a c\n")

    def sample_walks_train_files(self):
        return {"source": self.graph()}, *self.files("a\n", "b\n")

    def sample_walks_walkpath_files(self):
        return {}, *self.files("1\t2\n", "2\t1\n")

    def train_embeddings_source(self):
        return {"dim": 4}, self.walks(), self.walks(seed=1)

    def train_embeddings_init_from(self):
        others = {"source": self.walks(), "dim": 4}
        return others, *(feedmill.train_embeddings(**others, seed=seed, store=self.store) for seed in (1, 2))

    def find_neighbours_source(self):
        return {}, *self.files("1 0.5 0.5\n2 0.5 0.25\n", "1 0.5 0.5\n3 0.5 0.25\n")

    def swap_params_source(self):
        return {}, *self.files("1 0.5\n", "1 0.25\n")

    def swap_params_deletes(self):
        base = self.write("base", "".join(f"{key} 0.5\n" for key in range(9)))
        feedmill.swap_params(base, store=self.store, name="under_test")
        return {"source": [], "mode": "delta"}, *self.files("1\n", "2\n")

    def augment_album_source(self):
        return {"crop": 8}, self.album("first", 0), self.album("second", 1)

    def augment_album_schema(self):
        image = {"image": {"type": "uint8", "rank": 1}}
        label = {"label": {"type": "string", "rank": 1}}
        schemas = self.files(json.dumps({"columns": image}), json.dumps({"columns": image | label}))
        return {"source": self.album("album", 0), "crop": 8}, *schemas

    def augment_album_exclude(self):
        return {"source": SAMPLES / "album", "crop": 8}, *self.files("1\n", "2\n")

    def augment_album_data_root(self):
        records = self.write("records/0.json", '{"image": "0.jpg"}').parent
        return {"source": records, "crop": 8}, self.album("first", 0), self.album("second", 1)


@pytest.mark.parametrize(("job", "role"), [(job, role) for job in JOBS for role in JOBS[job].settings.marked(INPUT)])
def test_every_input_setting_of_every_job_voids_reuse(store, write, job, role):
    others, first, second = getattr(Variants(store, write), f"{job}_{role}")()

    def version_with(value):
        return JOBS[job](**others, **{role: value}, store=store, name="under_test").version

    original = version_with(first)
    assert version_with(first) == original
    assert version_with(second) != original


@pytest.mark.parametrize("job", JOBS)
def test_every_other_setting_is_recorded_unless_it_only_says_where_or_how_fast(job):
    settings_class = JOBS[job].settings
    required = {"encode_slots": {"spec": "criteo"}, "select_rows": {"sql": "FROM source"}}
    settings = settings_class.parse({"source": "rows", **required.get(job, {})})
    accounted_for = {*settings.recorded(), *settings_class.marked(INPUT), *settings_class.marked(CODE)}
    others = {field.name for field in fields(settings_class)} - accounted_for
    assert others == {"store", "name", "partition", "threads", "memory", "reuse", "stage", "expect", "check", "require"}


@pytest.mark.parametrize("job", JOBS)
def test_every_job_has_reference_runs_and_names_libraries_that_exist(job):
    assert any(runs_of(family).get(job) for family in FAMILIES)
    libraries = pkgutil.resolve_name(JOBS[job].settings.job).libraries
    assert all(map(identity.release_of, libraries))


def test_a_new_version_of_the_job_or_of_its_library_voids_reuse(store, write, monkeypatch):
    source = write("rows", "a\n")
    first = upper(source, store=store)
    assert first.manifest.code == {"version": 1, "libraries": {"numpy": identity.release_of("numpy")}}
    monkeypatch.setattr(UpperJob, "version", 2)
    second = upper(source, store=store)
    monkeypatch.setattr(identity, "release_of", lambda name: "99")
    third = upper(source, store=store)
    assert len({first.version, second.version, third.version}) == 3
    assert upper(source, store=store).version == third.version


def test_an_edit_to_comments_voids_nothing(store, write, tmp_path):
    source = write("rows", "1\tQUJD\n")
    first = feedmill.shuffle_base64(source, store=store)
    edited = shutil.copytree(CHECKOUT / "include/feedmill", tmp_path / "edited/feedmill")
    for module in edited.rglob("*.py"):
        module.write_text(module.read_text() + "# A remark.\n")
    environment = users_environment(PYTHONPATH=str(edited.parent), NUMBA_CACHE_DIR=str(tmp_path / "kernels"))
    code = "import feedmill, sys; print(feedmill.__file__, feedmill.shuffle_base64(sys.argv[1], store=sys.argv[2]))"
    printed = output_of(sys.executable, "-c", code, source, store.url, env=environment)
    assert printed.split() == [str(edited / "__init__.py"), repr(first)]


def test_a_job_cannot_leave_an_input_out_of_its_identity(store, write, monkeypatch):
    monkeypatch.setattr(UpperJob, "own_inputs", ("source",))
    monkeypatch.setattr(UpperJob, "stages", lambda self: [Reduce("build", lambda run: Summary({}))])
    with pytest.raises(TypeError, match=r"must add \['source'\]"):
        upper(write("rows", "a\n"), store=store)


def test_the_manifest_gives_each_inputs_role(store, write):
    graph = feedmill.build_graph(write("edges", "a b\n"), store=store)
    walks = feedmill.sample_walks(graph, train_files=write("starts", "a\n"), store=store)
    assert [(Path(record.url).name, record.role) for record in walks.manifest.inputs] == [("starts", "train_files")]
    assert [(parent.version, parent.role) for parent in walks.manifest.parents] == [(graph.version, "source")]


@pytest.fixture
def echo_server():
    """Answers with a URL's last character, under one ETag for every URL. A folder has a page with a signed link."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def content(self):
            if self.path.endswith("/"):
                return f'<a href="{self.path}export?token=signature">export</a>'.encode()
            return f"{self.path[-1]}\n".encode()

        def do_HEAD(self):
            self.send_response(404 if "*" in self.path else 200)
            self.send_header("Content-Length", len(self.content()))
            self.send_header("ETag", '"same"')
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.content())

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_urls_that_differ_only_in_their_query_are_two_inputs(store, echo_server):
    first, second = (f"http://{echo_server}/export?day={day}" for day in "ab")
    assert lines_of(upper(first, store=store)) == [b"0 A"]
    assert lines_of(upper(second, store=store)) == [b"0 B"]
    both = upper([first, second], store=store)
    assert (lines_of(both), len(both.manifest.inputs)) == ([b"0 A", b"1 B"], 2)


@pytest.mark.parametrize("url", ["http://ann:password@{}/export?token=signature", "http://{}/folder/*"])
def test_a_plan_holds_no_credential(store, echo_server, url):
    settings = {"source": url.format(echo_server), "store": store}
    plan_id, tasks = sharded.plan(UpperSettings.parse(settings), 2)
    for stage in tasks:
        sharded.work(UpperSettings.parse(settings), plan_id, stage, 0)
    stored = b"".join(path.read_bytes() for path in Path(store.url).rglob("*") if path.is_file())
    assert (b"password" in stored, b"signature" in stored) == (False, False)
    assert lines_of(sharded.finish(UpperSettings.parse(settings), plan_id)) == [b"0 E"]


def test_an_archive_is_read_again_although_its_members_keep_their_date_and_size(store, tmp_path):
    def rows_from_archive_with(content):
        member = tarfile.TarInfo("rows")
        member.size = len(content)
        member.mtime = 1_700_000_000
        with tarfile.open(tmp_path / "data.tar", "w") as archive:
            archive.addfile(member, io.BytesIO(content))
        return lines_of(upper(f"tar://rows::{tmp_path}/data.tar", store=store))

    assert rows_from_archive_with(b"a\n") == [b"0 A"]
    assert rows_from_archive_with(b"b\n") == [b"0 B"]
