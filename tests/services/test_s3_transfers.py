"""How bytes travel to and from a real S3 server, and what happens when it is slow, silent or strict."""

import base64
import random
import signal
import ssl
import subprocess
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import feedmill
from feedmill.runtime.runner import run_job
from feedmill.store.clouds import s3 as s3_requests
from feedmill.store.clouds import s3_http
from feedmill.store.remote import default_file_system, open_stream
from tests.runtime.upper_job import upper
from tests.services.proxy import Proxy
from tests.services.servers import wait_for
from tests.store.forks import exit_code, fork
from tests.support import FEEDMILL, contents, lines_of, output_of, publish_text, users_environment

pytestmark = pytest.mark.services

MIB = 1 << 20


def fetched_bytes(proxy, name):
    proxy.wait_until_idle()
    return sum(request.received_bytes for request in proxy.requests if request.path.endswith(name))


def test_the_usual_requests_bypass_aiobotocore(s3_store, monkeypatch):
    storage = s3_store.storage
    storage.put("warm", b"up")  # A new server may fail its first write, which aiobotocore then repeats.
    storage.check_writable()
    monkeypatch.setattr(storage.fs, "call_s3", None)
    assert storage.create("é +%", b"first")
    assert not storage.create("é +%", b"second")
    assert storage.read_range("é +%", 1, 3) == b"ir"
    assert storage.stat("none") is None


def test_over_tls_only_a_trusted_certificate_is_accepted(s3, tmp_path):
    key = tmp_path / "key.pem"
    certificate = tmp_path / "certificate.pem"
    subject = ["-subj", "/CN=tests", "-addext", "subjectAltName=IP:127.0.0.1"]
    output_of("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key, "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    data = random.Random(0).randbytes(2 * MIB)
    with Proxy(s3.port, tls) as proxy:
        stranger, _ = default_file_system("s3://", endpoint_url=proxy.endpoint)
        assert s3_http.BucketConnections(stranger, s3.bucket).request("GET", "ready", {}) is None
        fs, _ = default_file_system("s3://", endpoint_url=proxy.endpoint, client_kwargs={"verify": str(certificate)})
        connections = s3_http.BucketConnections(fs, s3.bucket)
        wait_for(lambda: connections.request("PUT", "over-tls", {}, body=memoryview(data)), "a write", seconds=20)
        assert connections.request("GET", "over-tls", {}).body == data


def test_a_child_does_not_use_its_parents_connections(s3):
    connections = s3_http.BucketConnections(s3.fs, s3.bucket)
    assert connections.request("GET", "ready", {}).body == b"ready"

    def ask():
        assert connections.request("GET", "ready", {}) is None

    assert exit_code(fork(ask)) == 0


def test_settings_that_add_headers_leave_everything_to_aiobotocore(s3, monkeypatch):
    monkeypatch.setattr(s3_http.BucketConnections, "_send", None)
    options = {"s3_additional_kwargs": {"ContentType": "text/x-test"}}
    store = feedmill.Store(s3.new_url(), file_systems=partial(default_file_system, **options))
    data = random.Random(0).randbytes(9 * MIB)
    with store.publish("name") as draft, draft.create("data") as file:
        file.write(data)
    assert contents(store.verify("name")) == {"data": data}
    assert s3.fs.info(f"{draft.artifact.uri}/data")["ContentType"] == "text/x-test"


def test_an_upload_carries_a_signed_crc(s3_store, monkeypatch):
    """SeaweedFS checks neither a CRC nor a SHA-256, so only the request can be looked at."""
    send = s3_http.BucketConnections._send
    requests = []

    def note_and_send(connections, request, body):
        requests.append(request)
        return send(connections, request, body)

    monkeypatch.setattr(s3_http.BucketConnections, "_send", note_and_send)
    s3_store.storage.put("data", b"right")
    assert base64.b64decode(requests[0].headers["x-amz-checksum-crc32"]) == zlib.crc32(b"right").to_bytes(4, "big")
    assert "x-amz-checksum-crc32" in requests[0].headers["Authorization"]


def test_a_writer_runs_only_so_far_ahead_of_the_server(proxy, proxied_store):
    flowing = threading.Event()
    held = []

    def hold_parts(method, path):
        if "partNumber" in path and not flowing.is_set():
            held.append(path)
            flowing.wait()

    def write(file):
        with file:
            for _ in range(80):
                file.write(bytes(MIB))

    proxy.fault = hold_parts
    with proxied_store.publish("name") as draft, ThreadPoolExecutor(1) as pool:
        file = draft.create("data")
        writing = pool.submit(write, file)
        try:
            wait_for(lambda: len(held) == 6 and file.tell() >= 56 * MIB, "the writer to fill its buffers")
            assert not writing.done()
            assert file.tell() == 56 * MIB
        finally:
            flowing.set()
    assert draft.artifact.record("data").size == 80 * MIB


def test_a_failed_upload_stops_the_writer_and_publishes_nothing(proxy, proxied_store):
    def write_for_ever():
        with proxied_store.publish("name") as draft, draft.create("data") as file:
            while True:
                file.write(bytes(MIB))

    proxy.fault = lambda method, path: "request lost" if "partNumber=2" in path else None
    with pytest.raises(OSError, match="onnection"):
        write_for_ever()
    assert proxied_store.history("name").state().current is None


@pytest.mark.parametrize("size", [186_000, 12_000_000])
def test_a_source_is_fetched_once(s3, proxy, proxied_store, size):
    source = f"{s3.new_url()}/source"
    s3.fs.pipe_file(source, (b"x" * 999 + b"\n") * (size // 1000))
    file_systems = partial(default_file_system, endpoint_url=proxy.endpoint)
    settings = upper.settings.parse({"source": source, "store": proxied_store})
    assert len(lines_of(run_job(settings, file_systems))) == size // 1000
    assert fetched_bytes(proxy, "/source") == size


def test_a_reader_fetches_little_more_than_it_was_told_to(proxy, proxied_store):
    storage = proxied_store.storage
    data = random.Random(0).randbytes(12 * MIB)
    storage.put("data", data)
    with open_stream(storage.fs, storage.path_of("data"), len(data), 6 * MIB, data[:MIB]) as file:
        assert file.read(6 * MIB) == data[: 6 * MIB]
    assert 5 * MIB <= fetched_bytes(proxy, "/data") <= 5 * MIB + 65536


@pytest.mark.parametrize("silent_from", ["/source", "/versions/", "/_manifest.json"])
def test_a_job_stops_while_the_server_is_silent(s3, proxy, silent_from):
    source = f"{s3.new_url()}/source"
    s3.fs.pipe_file(source, b"1\tQUJD\n")
    is_silent = threading.Event()
    has_ended = threading.Event()

    def fall_silent(method, path):
        if method != "HEAD" and silent_from in path:
            is_silent.set()
        if is_silent.is_set():
            has_ended.wait()
            return "request lost"
        return None

    proxy.fault = fall_silent
    command = [*FEEDMILL, "shuffle-base64", source, "--nranks", "1", "--store", s3.new_url()]
    with subprocess.Popen(command, env=users_environment(**s3.environment(proxy.endpoint))) as job:
        try:
            wait_for(is_silent.is_set, "the job's request", seconds=300)
            job.terminate()
            # Less than one timeout of the client's, and with room for a busy machine.
            assert job.wait(timeout=12) not in (0, -signal.SIGTERM)
        finally:
            has_ended.set()
            job.kill()


def test_keys_that_may_only_read_are_refused_before_any_work(proxy, proxied_store):
    publish_text(feedmill.Store(proxied_store.url), "name")
    proxy.fault = lambda method, path: None if method in ("GET", "HEAD") else "forbidden"
    with pytest.raises(PermissionError, match="may not write"), proxied_store.publish("name"):
        pytest.fail("The work has begun.")
    with proxied_store.open("name") as artifact:
        assert contents(artifact) == {"data": b"x"}


def test_unfinished_uploads_are_listed_past_the_first_page(s3, s3_store, monkeypatch):
    storage = s3_store.storage
    keys = [f"folder/part-{number}" for number in range(5)]
    for key in keys:
        storage.client.begin_upload(storage.path_of(key))
    call = storage.fs.call_s3
    monkeypatch.setattr(storage.fs, "call_s3", partial(call, MaxUploads=2))
    assert sorted(storage.unfinished("folder")) == keys
    storage.tidy("folder")
    assert storage.unfinished("folder") == []


def test_a_large_object_is_copied_in_parts(s3_store, monkeypatch):
    monkeypatch.setattr(s3_requests, "_COPY_PART_BYTES", 5 * MIB)
    data = random.Random(0).randbytes(11 * MIB)
    s3_store.storage.put("data", data)
    s3_store.storage.copy("data", "copy")
    assert s3_store.storage.read("copy") == data


def test_a_prune_frees_the_bytes_of_a_versioned_bucket(s3):
    s3.fs.mkdir("versioned")
    s3.fs.make_bucket_versioned("versioned")
    store = feedmill.Store("s3://versioned/store")
    publish_text(store, "name", "old")
    kept = publish_text(store, "name", "new")
    store.prune(keep=1, days=0)
    listing = s3.fs.call_s3("list_object_versions", Bucket="versioned", Prefix="store/name/versions/")
    left = [item["Key"] for item in listing["Versions"] + listing.get("DeleteMarkers", [])]
    assert sorted(left) == [f"store/{kept.key}/_manifest.json", f"store/{kept.key}/data"]
