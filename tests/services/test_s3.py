"""A store on a real S3 server."""

import gzip
import json
import os
import random
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pytest
from fsspec import AbstractFileSystem

import feedmill
from feedmill.errors import DamagedError, DataError, SettingsError
from feedmill.runtime import sharded
from feedmill.store.formats import Entry, new_version
from feedmill.store.remote import default_file_system
from tests.runtime.upper_job import upper
from tests.store.forks import exit_code, fork
from tests.support import FEEDMILL, SAMPLES, contents, lines_of, output_of, publish_text, task_of, versions_in

pytestmark = pytest.mark.services


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def publish_bytes(store, name, **files):
    with store.publish(name) as draft:
        for file, data in files.items():
            (draft.path / file).write_bytes(data)
    return draft.artifact


def cached_bytes(cache):
    stats = [path.stat() for path in cache.rglob("*") if path.is_file()]
    sizes_by_inode = {stat.st_ino: stat.st_size for stat in stats}
    return sum(sizes_by_inode.values())


def downloads(proxy, name):
    """Return how often a file whose path has that text was asked for."""
    return len([request for request in proxy.requests if request.method == "GET" and name in request.path])


def uploaded(proxy):
    """Return the bytes that were sent since the last call."""
    sent = sum(request.sent_bytes for request in proxy.requests)
    proxy.requests.clear()
    return sent


def test_every_job_gives_on_s3_what_it_gives_on_a_disk(s3, s3_store, store):
    remote = s3.new_url()
    s3.fs.put(str(SAMPLES), remote, recursive=True)

    def run_all(samples, store):
        graph = feedmill.build_graph(f"{samples}/edges.tsv", store=store)
        walks = feedmill.sample_walks(graph.reference, store=store)
        vectors = feedmill.train_embeddings(walks.uri, dim=8, threads=1, store=store)
        feedmill.swap_params(vectors, store=store, name="table")
        slots = feedmill.encode_slots(f"{samples}/click*.tsv", spec="criteo", store=store, name="slots")
        slot_ranks = feedmill.shuffle_base64("artifact://slots", nranks=2, store=store)
        album = feedmill.augment_album(
            f"{samples}/album", resize=32, image_format="png", box_format="xyxy", store=store
        )
        ranks = feedmill.shuffle_base64(album, nranks=3, store=store, name="ranks")
        again = feedmill.shuffle_base64(ranks, nranks=2, store=store, name="again")
        key = (SAMPLES / "edges.tsv").read_text().split()[-1]
        table = feedmill.ParamDict(store, "table")
        vector = table[int(key) if table.key_kind == "feasign" else key]
        return [contents(artifact) for artifact in (walks, vectors, slots, slot_ranks, ranks, again)], vector.tolist()

    assert run_all(remote, s3_store) == run_all(SAMPLES, store)


def test_a_command_reaches_s3_by_fsspecs_settings_and_stores_no_secret(s3, tmp_path):
    source = s3.new_url()
    store = s3.new_url()
    s3.fs.pipe_file(f"{source}/rows.gz", gzip.compress(b"1\tQUJD\n"))
    reference = json.loads(output_of(*FEEDMILL, "shuffle-base64", source, "--nranks", 1, "--store", store))
    assert s3.fs.cat_file(f"{reference['uri']}/base64_rank_0") == b"QUJD\t1\n"
    assert not any(s3.secret.encode() in data for data in s3.fs.cat(s3.fs.find(store)).values())
    elsewhere = json.loads(output_of(*FEEDMILL, "shuffle-base64", reference["uri"], "--nranks", 1, "--store", tmp_path))
    assert Path(elsewhere["uri"], "base64_rank_0").read_bytes() == b"QUJD\t1\n"


def test_a_large_source_is_streamed_and_a_large_file_goes_up_in_parts(s3, proxy, proxied_store):
    data = random.Random(1).randbytes(20_000_000).hex().encode()
    lines = [data[start : start + 100_000] for start in range(0, len(data), 100_000)]
    source = s3.new_url()
    s3.fs.pipe_file(source, b"\n".join(lines))
    artifact = upper(source, store=proxied_store)
    assert lines_of(artifact) == [b"%d %s" % (number, line.upper()) for number, line in enumerate(lines)]
    assert max(max(request.sent_bytes, request.received_bytes) for request in proxy.requests) < 20e6


def test_reuse_reads_no_data_and_notices_damage(s3, proxy, proxied_store, write):
    source = write("in", "a\n")
    first = upper(source, store=proxied_store)
    proxy.requests.clear()
    assert upper(source, store=proxied_store).version == first.version
    assert downloads(proxy, "part-") == 0
    s3.fs.pipe_file(f"{first.uri}/part-00000", b"0 B\n")
    assert upper(source, store=proxied_store).version != first.version


def test_a_changed_or_missing_byte_is_found_by_verify_and_on_arrival(s3, s3_store):
    artifact = publish_bytes(s3_store, "name", changed=b"right", missing=b"here")
    s3.fs.pipe_file(f"{artifact.uri}/changed", b"wrong")
    s3.fs.rm_file(f"{artifact.uri}/missing")
    with pytest.raises(DamagedError, match="changed has changed, missing is missing"):
        s3_store.verify("name")
    for name in ("changed", "missing"):
        with pytest.raises(DamagedError, match=f"name@.* {name} "):
            s3_store.show("name").file(name)


def test_inherited_files_are_not_uploaded(proxy, proxied_store):
    base = publish_bytes(proxied_store, "name", linked=b"x" * 100_000, carried=b"y" * 100_000)
    proxy.requests.clear()
    with proxied_store.publish("name") as draft:
        draft.inherit(base, "linked").rename(draft.path / "moved")
        draft.carry(base, "carried")
    assert uploaded(proxy) < 5000
    assert contents(proxied_store.verify("name")) == {"moved": b"x" * 100_000, "carried": b"y" * 100_000}


def test_a_store_can_be_copied_between_s3_and_a_disk(s3, s3_store, tmp_path):
    base = publish_bytes(s3_store, "name", old=b"old")
    with s3_store.publish("name") as draft:
        draft.carry(base, "old")
    s3.fs.get(s3_store.url, str(tmp_path / "copy"), recursive=True)
    copied_back = s3.new_url()
    s3.fs.put(str(tmp_path / "copy"), copied_back, recursive=True)
    for url in (tmp_path / "copy", copied_back):
        feedmill.Store(url).prune(keep=1, days=0)
        assert contents(feedmill.Store(url).verify("name")) == {"old": b"old"}


def test_the_cache_stays_within_its_bound_and_spares_what_is_in_use(s3_store, cache, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE_SIZE", "350kB")
    data = [os.urandom(100_000) for _ in range(8)]
    for number, file in enumerate(data):
        publish_bytes(s3_store, f"name{number}", data=file)
    with s3_store.open("name0") as held:
        path = held.path
        for number in range(1, 8):
            assert contents(s3_store.show(f"name{number}")) == {"data": data[number]}
            assert cached_bytes(cache) <= 350_000
        assert (path / "data").read_bytes() == data[0]
    with pytest.raises(SettingsError, match="Raise FEEDMILL_CACHE_SIZE"):
        contents(publish_bytes(s3_store, "large", data=bytes(400_000)))


def test_a_source_larger_than_the_cache_passes_through_it(s3_store, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE_SIZE", "250kB")
    source = publish_bytes(s3_store, "text", **{f"f{n}": b"%d" % n * 100_000 for n in range(8)})
    assert upper(source, store=s3_store).stats["rows_out"] == 8


def test_a_copy_is_fetched_once_and_again_if_it_was_changed(proxy, proxied_store):
    publish_text(proxied_store, "name", "right")
    for _ in range(2):
        assert contents(proxied_store.show("name")) == {"data": b"right"}
        assert downloads(proxy, "/data") == 1
    proxied_store.show("name").file("data").write_text("wrong")
    assert contents(proxied_store.show("name")) == {"data": b"right"}
    assert downloads(proxy, "/data") == 2


def test_a_server_that_ignores_conditional_writes_is_refused(proxy, proxied_store):
    proxy.fault = lambda method, path: "no refusal"
    with pytest.raises(SettingsError, match="ignores conditional writes"):
        publish_text(proxied_store, "name")
    assert proxied_store.storage.files("name") == {}


def test_a_create_is_conditional_whatever_s3fs_makes_of_its_mode(s3_store, monkeypatch):
    """An old s3fs leaves ``pipe_file`` to fsspec, which looks and then writes. Here it looked too early."""
    storage = s3_store.storage
    monkeypatch.setattr(storage.fs, "pipe_file", partial(AbstractFileSystem.pipe_file, storage.fs))
    monkeypatch.setattr(storage.fs, "exists", lambda path: False)
    assert storage.create("entry", b"first")
    assert not storage.create("entry", b"second")
    assert storage.read("entry") == b"first"


def test_an_entry_whose_reply_is_lost_counts_once(proxy, proxied_store):
    faults = ["reply lost"]

    def lose_first_reply_of_log(method, path):
        if faults and method == "PUT" and "/log/" in path:
            return faults.pop()
        return None

    proxy.fault = lose_first_reply_of_log
    artifact = publish_text(proxied_store, "name")
    assert not faults
    assert [entry.version for entry in proxied_store.history("name").entries()] == [artifact.version]


class Outage:
    """A proxy's fault: the reply to one write is lost, and so is every later request. With None, it has begun."""

    def __init__(self, last_write):
        self.last_write = last_write
        self.has_begun = last_write is None

    def __call__(self, method, path):
        if self.has_begun:
            return "request lost"
        if method == "PUT" and self.last_write in path:
            self.has_begun = True
            return "reply lost"
        return None


def test_an_outage_at_any_write_leaves_the_current_version_whole(proxy, proxied_store, write):
    direct = feedmill.Store(proxied_store.url)
    upper(write("in", "first\n"), store=proxied_store)
    for number, last_write in enumerate([None, "/part-", "/_manifest.json", "/log/"]):
        proxy.fault = Outage(last_write)
        source = write("in", f"try {number}\n")
        proxied_store.producer = task_of(attempt=str(number))
        with pytest.raises(OSError, match="onnection"):
            upper(source, store=proxied_store)
        direct.verify("upper")
        direct.producer = task_of(attempt=str(number), try_number=2)
        assert lines_of(upper(source, store=direct)) == [b"0 TRY %d" % number]
    direct.storage.remove_folder("upper/leases")  # Those of the failed runs expire after ten minutes.
    direct.prune(keep=1, days=0)
    assert versions_in(direct, "upper") == {direct.verify("upper").version}


def test_a_prune_ends_an_unfinished_upload(s3, s3_store):
    key = f"{s3_store.url}/name/versions/{new_version()}/part-00000".removeprefix(f"s3://{s3.bucket}/")
    publish_text(s3_store, "name")
    s3.fs.call_s3("create_multipart_upload", Bucket=s3.bucket, Key=key)
    assert len(s3_store.prune(days=0)["removed"]) == 1
    assert key not in [upload["Key"] for upload in s3.fs.list_multipart_uploads(s3.bucket)]


def test_a_store_works_after_a_fork(s3_store):
    publish_text(s3_store, "name")

    def read():
        assert contents(s3_store.show("name")) == {"data": b"x"}

    assert exit_code(fork(read)) == 0


def test_credentials_in_a_stores_url_are_refused(s3):
    with pytest.raises(SettingsError, match="cannot hold credentials") as refusal:
        feedmill.Store("s3://key:secret@bucket/store")
    assert "secret" not in str(refusal.value)


def test_a_wrong_key_is_an_error_and_not_an_empty_store(s3, s3_store):
    publish_text(s3_store, "name")
    stranger = feedmill.Store(s3_store.url, file_systems=partial(default_file_system, secret="wrong"))
    for use in (stranger.ls, lambda: stranger.show("name"), lambda: publish_text(stranger, "name")):
        with pytest.raises(PermissionError):
            use()


def test_the_servers_health_check_needs_no_key(s3):
    assert httpx.get(f"{s3.endpoint}/healthz", trust_env=False).is_success


def test_a_delta_uploads_only_what_is_new(proxy, proxied_store):
    keys = np.arange(100_000)
    vectors = np.ones((100_000, 16))
    feedmill.swap_params((keys, vectors), store=proxied_store, name="table")
    base_bytes = uploaded(proxy)
    feedmill.swap_params((keys[:100], 2 * vectors[:100]), mode="delta", store=proxied_store, name="table")
    assert uploaded(proxy) < base_bytes / 20
    proxied_store.prune(keep=1, days=0)
    assert feedmill.ParamDict(proxied_store, "table").get([0, 99_999])[0][:, 0].tolist() == [2, 1]


def test_an_albums_rerun_uploads_only_what_is_new(proxy, proxied_store, write):
    picture = next(SAMPLES.glob("album/**/*.jpg"))
    records = [write(f"album/{number}.json", json.dumps({"image": str(picture)})) for number in range(400)]

    def run():
        return feedmill.augment_album(records[0].parent, resize="400x400", store=proxied_store)

    first = run()
    first_bytes = uploaded(proxy)
    write("album/400.json", records[0].read_text())
    second = run()
    new = [file for file in second.manifest.files if not file.at_origin]
    assert uploaded(proxy) < sum(file.size for file in new) + 100_000 < first_bytes
    assert second.stats["rows_out"] == first.stats["rows_out"] + 1


def test_shards_do_not_publish_files_that_a_prune_has_begun_to_remove(s3_store, write):
    record = json.dumps({"image": str(SAMPLES / "album/pictures/1.jpg")})
    values = {"source": write("album/0.json", record).parent, "resize": "2000x2000", "store": s3_store, "name": "name"}
    for number in range(1, 30):
        write(f"album/{number}.json", record)
    first = feedmill.augment_album(**values)
    write("album/30.json", record)
    settings = feedmill.augment_album.settings.parse(values)
    plan_id, _ = sharded.plan(settings, 1)
    sharded.work(settings, plan_id, "pictures", 0)
    newer = publish_text(s3_store, "name")
    history = s3_store.history("name")
    history.try_to_add(3, Entry(action="prune", version="", state=history.state(), pruned=[first.version]))
    with pytest.raises(DataError, match="A prune has removed files"):
        sharded.finish(settings, plan_id)
    assert history.state().current == newer.version
