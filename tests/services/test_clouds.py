"""One back end, on the servers of all three clouds."""

import base64
import json
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import xxhash

import feedmill
from feedmill.errors import DamagedError, InputChangedError, SettingsError
from feedmill.store import object_storage
from feedmill.store.clouds import uploads
from feedmill.store.remote import default_file_system
from tests.runtime.upper_job import upper
from tests.services.proxy import Proxy
from tests.store.forks import exit_code, fork
from tests.support import SAMPLES, contents, lines_of, publish_text, versions_in

pytestmark = pytest.mark.services

MIB = 1 << 20


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE", str(tmp_path / "cache"))


def test_one_of_many_racing_creates_wins(cloud_store):
    storage = cloud_store.storage
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda number: storage.create("entry", b"%d" % number), range(8)))
    assert sum(won) == 1
    assert storage.read("entry") == b"%d" % won.index(True)


def test_files_are_listed_read_copied_and_removed_whatever_their_names(cloud, cloud_store, monkeypatch):
    monkeypatch.setattr(object_storage, "_NAMES_PER_PAGE", 2)
    storage = cloud_store.storage
    files = {f"top/{name}": name.encode() for name in ("a b+c", "d=1/é%41", "e[1]*", "f:~'{x}", "g/h/i")}
    files["top/empty"] = b""
    for key, data in files.items():
        storage.put(key, b"replaced")
        storage.put(key, data)
    storage.put("top-beside", b"")

    listed = storage.files("top")
    assert {key: storage.read(key) for key in listed} == files
    assert all(storage.stat(key)[::3] == file[::3] for key, file in listed.items())
    assert storage.names("top") == ["a b+c", "d=1", "e[1]*", "empty", "f:~'{x}", "g"]
    assert storage.names("top", limit=2) == ["a b+c", "d=1"]
    assert [storage.read_range("top/a b+c", *bounds) for bounds in [(1, 3), (3, 99), (9, 99)]] == [b" b", b"+c", b""]
    assert (storage.stat("top/none"), storage.names("none"), storage.files("none")) == (None, [], {})
    with pytest.raises(FileNotFoundError):
        storage.read("top/none")

    storage.copy("top/a b+c", "top/copy")
    assert cloud.fs.cat_file(f"{cloud_store.url}/top/copy") == b"a b+c"
    storage.remove(["top/none", "top/e[1]*"])
    assert len(storage.files("top")) == len(files)
    storage.remove_folder("top")
    assert list(storage.files("")) == ["top-beside"]


@pytest.mark.parametrize("size", [0, 8 * MIB, 16 * MIB + 1])
def test_a_created_file_goes_to_the_server_and_never_to_the_disk(cloud, cloud_store, size):
    data = random.Random(size).randbytes(size)
    with cloud_store.publish("name") as draft:
        with draft.create("deep/data") as file:
            file.write(data[:5])
            file.write(data[5:])
        assert not list(draft.path.iterdir())
    assert cloud.fs.cat_file(f"{draft.artifact.uri}/deep/data") == data
    assert draft.artifact.record("deep/data").xxh3 == xxhash.xxh3_64_hexdigest(data)
    assert cloud_store.verify("name").file("deep/data").read_bytes() == data


@pytest.mark.parametrize("cloud", ["azure", "gcs"], indirect=True)  # S3 takes no part under 5 MiB.
def test_a_file_of_many_growing_parts_arrives_in_order(cloud_store, monkeypatch):
    monkeypatch.setattr(uploads, "_PART_BYTES", 100)
    monkeypatch.setattr(uploads, "_PARTS_OF_ONE_SIZE", 20)
    data = random.Random(0).randbytes(8000)
    with cloud_store.publish("name") as draft, draft.create("data") as file:
        file.write(data)
    assert contents(draft.artifact) == {"data": data}
    assert len(cloud_store.storage.files(draft.artifact.key)) == 2


def test_a_failed_draft_leaves_nothing(cloud_store):
    def fail():
        with cloud_store.publish("name") as draft:
            with draft.create("whole") as file:
                file.write(b"x")
            draft.create("unfinished").write(bytes(9 * MIB))
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert cloud_store.storage.files("name") == {}
    assert cloud_store.storage.unfinished("name") == []


def test_an_object_is_read_like_a_file(cloud_store):
    random_numbers = random.Random(0)
    data = random_numbers.randbytes(5 * MIB)
    cloud_store.storage.put("data", data)
    with cloud_store.storage.open("data", len(data)) as file:
        for _ in range(12):
            start = file.seek(random_numbers.randrange(len(data) + 9))
            size = random_numbers.choice([1, 100_000, 3 * MIB])
            assert file.read(size) == data[start : start + size]
    for stale_size in (2 * MIB, 9 * MIB):
        with cloud_store.storage.open("data", stale_size) as file:
            assert file.read() == data


@pytest.mark.parametrize("cloud", ["s3", "azure"], indirect=True)  # The GCS emulator names no generation.
def test_an_object_that_is_replaced_is_not_read_as_a_mixture(cloud_store):
    cloud_store.storage.put("data", b"a" * 3 * MIB)
    with cloud_store.storage.open("data", 3 * MIB) as file:
        file.read(1)
        cloud_store.storage.put("data", b"b" * 3 * MIB)
        with pytest.raises(InputChangedError):
            file.read()


def test_a_job_is_reused_rolled_back_repaired_and_pruned(cloud, cloud_store):
    sources = feedmill.Store(cloud.new_url()).storage
    source = sources.url_of("in")
    sources.put("in", b"a\n")
    first = upper(source, store=cloud_store)
    assert upper(source, store=cloud_store).version == first.version
    cloud_store.storage.put(first.key_of("part-00000"), b"0 B\n")
    with pytest.raises(DamagedError):
        cloud_store.verify("upper")
    second = upper(source, store=cloud_store)
    assert lines_of(upper(second.uri, store=cloud_store, name="again")) == [b"0 0 A"]
    sources.put("in", b"b\n")
    assert lines_of(upper(source, store=cloud_store)) == [b"0 B"]
    assert cloud_store.rollback("upper").version == second.version
    cloud_store.prune(keep=2, days=0)
    assert first.version not in versions_in(cloud_store, "upper")
    assert lines_of(cloud_store.verify("upper")) == [b"0 A"]


def test_a_graph_is_the_same_as_on_a_disk(cloud_store, store):
    def walks_in(store):
        return contents(feedmill.sample_walks(feedmill.build_graph(SAMPLES / "edges.tsv", store=store), store=store))

    assert walks_in(cloud_store) == walks_in(store)


def test_a_store_works_after_a_fork(cloud_store):
    publish_text(cloud_store, "name")

    def read_and_publish():
        assert contents(cloud_store.show("name")) == {"data": b"x"}
        publish_text(cloud_store, "name", "child")

    assert exit_code(fork(read_and_publish)) == 0
    assert contents(cloud_store.show("name")) == {"data": b"child"}


def test_a_bucket_that_is_not_there_is_an_error_and_is_not_made(cloud):
    store = feedmill.Store(cloud.new_url().replace(cloud.bucket, "misspelt"))
    for use in (store.ls, store.storage.check_writable, lambda: publish_text(store, "name")):
        with pytest.raises(SettingsError, match="there is no bucket misspelt"):
            use()
    assert not store.storage.is_there()


def test_a_wrong_azure_key_is_an_error_and_not_an_empty_store(azure):
    options = azure.options_for(azure.endpoint, key=base64.b64encode(b"wrong").decode())
    stranger = feedmill.Store(azure.new_url(), file_systems=partial(default_file_system, **options))
    for use in (stranger.ls, lambda: stranger.show("name"), lambda: publish_text(stranger, "name")):
        with pytest.raises(PermissionError):
            use()


def test_an_azure_url_may_name_its_account(azure):
    # The connection string's endpoint on loopback comes before the URL's.
    url = f"abfss://{azure.bucket}@{azure.account}.dfs.core.windows.net/by-account"
    artifact = publish_text(feedmill.Store(url), "name")
    assert artifact.uri.startswith(url)
    assert contents(feedmill.Store(f"az://{azure.bucket}/by-account").show(artifact.uri)) == {"data": b"x"}


@pytest.mark.parametrize("cloud", ["azure", "gcs"], indirect=True)
def test_the_hook_reaches_a_store_by_its_connection(cloud, monkeypatch):
    from airflow.sdk import Connection

    from feedmill_airflow.hooks import ArtifactStoreHook

    url = cloud.new_url()
    publish_text(feedmill.Store(url), "name")
    # The connection differs from fsspec's settings in that it leads through the proxy.
    with Proxy(cloud.port) as proxy:
        extra = cloud.options_for(proxy.endpoint)
        if extra.pop("token", None):
            extra["anonymous"] = True
        connection = Connection(conn_id="store", conn_type="feedmill", host=url, extra=json.dumps(extra))
        monkeypatch.setattr(ArtifactStoreHook, "get_connection", lambda hook, conn_id: connection)
        assert ArtifactStoreHook("store").verify("name").read("data") == b"x"
        assert proxy.requests
