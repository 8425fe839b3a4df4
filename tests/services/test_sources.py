"""Sources on each cloud's server."""

import gzip

import numpy as np
import pyarrow as pa
import pytest

import feedmill
from feedmill.errors import InputChangedError, StorageError
from feedmill.runtime.runner import run_job
from feedmill.shuffle.settings import ShuffleSettings
from feedmill.store.remote import default_file_system
from tests.sources.finding_support import found, new_inputs, skipped_of, table_rows
from tests.sources.test_fetching import LARGE_TEXT, archive_bytes, shuffled
from tests.sources.test_formats import WRITERS
from tests.support import lines_of, publish_text

pytestmark = pytest.mark.services


def put(url, files):
    storage = feedmill.Store(url).storage
    for name, content in files.items():
        storage.put(name, content)


@pytest.fixture
def through_proxy(proxy):
    def file_systems(url):
        options = {"endpoint_url": proxy.endpoint, "config_kwargs": {"retries": {"total_max_attempts": 1}}}
        fs, path = default_file_system(url, **(options if url.startswith("s3://") else {}))
        fs.retries = 1
        return fs, path

    return file_systems


def test_an_export_is_found_read_and_watched(cloud, store, tmp_path):
    url = cloud.new_url()
    numbers = np.random.default_rng(0).integers(0, 2**62, 200_000)
    tables = {f"day={day}/000000_0": write(pa.table({"n": numbers})) for day, write in enumerate(WRITERS.values())}
    put(url, {**tables, "_SUCCESS": b"", "README": b"Rows."})
    for source in (url, f"{url}/day=*/0*", [f"{url}/{name}" for name in tables]):
        inputs = new_inputs(store, require="_SUCCESS")
        files = inputs.add_source("source", source).files
        assert [file.partitions for file in files] == [{"day": day} for day in "0123"]
        inputs.check_unchanged(files)
        inputs.check_unchanged()
    assert [row["n"] for row in table_rows(tmp_path, files)] == numbers.tolist() * 4

    inputs = found(store, url)
    assert skipped_of(inputs) == {"documents": 1}
    put(url, {"day=0/000001_0": b"late"})
    with pytest.raises(InputChangedError, match="000001_0 arrived"):
        inputs.check_unchanged()
    put(url, {"_temporary/0/part-0": b"x"})
    with pytest.raises(InputChangedError, match="still being written"):
        found(store, url)


def test_an_archive_on_a_cloud_is_read(cloud, store):
    url = cloud.new_url()
    put(url, {"export": archive_bytes("w:gz", {"./a": LARGE_TEXT[:3_000_000] + b"\n", "./b": b"b\n"})})
    assert len(lines_of(shuffled(f"tar://::{url}/export", store))) == LARGE_TEXT[:3_000_000].count(b"\n") + 2


@pytest.mark.parametrize("source", ["", "/rows", "/r*"])
@pytest.mark.parametrize("content", [b"a\n", LARGE_TEXT[:186_000], gzip.compress(b"a\n")], ids=["tiny", "186kB", "gz"])
def test_a_small_source_takes_few_requests(s3, proxy, through_proxy, store, source, content):
    url = s3.new_url()
    put(url, {"rows": content})
    run_job(ShuffleSettings.parse({"source": url + source, "store": store, "layout": "lines"}), through_proxy)
    downloads = [request for request in proxy.requests if request.method == "GET" and request.path.endswith("/rows")]
    assert [request.received_bytes for request in downloads] == [len(content)]
    assert len(proxy.requests) <= 5


@pytest.mark.parametrize("kind", ["text", "gzip", "Parquet"])
def test_nothing_of_a_large_source_is_fetched_twice(s3, proxy, through_proxy, store, tmp_path, kind):
    url = s3.new_url()
    table = pa.table({"n": np.random.default_rng(0).integers(0, 2**62, 400_000)})
    content = {"text": LARGE_TEXT, "gzip": gzip.compress(LARGE_TEXT, 1), "Parquet": WRITERS["Parquet"](table)}[kind]
    put(url, {"rows": content})
    if kind == "Parquet":
        assert len(table_rows(tmp_path, new_inputs(store, through_proxy).add_source("source", url).files)) == len(table)
    else:
        run_job(ShuffleSettings.parse({"source": url, "store": store, "layout": "lines"}), through_proxy)
    assert sum(request.received_bytes for request in proxy.requests if request.path.endswith("/rows")) <= len(content)


def test_an_outage_never_turns_an_artifact_into_a_plain_folder(s3_store, proxy, through_proxy, store):
    artifact = publish_text(s3_store, "text", "row")
    for good_requests in range(4):
        proxy.requests.clear()
        proxy.fault = lambda *_, limit=good_requests: "request lost" if len(proxy.requests) >= limit else None
        with pytest.raises(StorageError):
            new_inputs(store, through_proxy).add_source("source", artifact.uri)
    proxy.fault = lambda *_: None
    assert new_inputs(store, through_proxy).add_source("source", artifact.uri).origins[0].artifact
