import gzip
import io
import signal
import subprocess
import sys
import tarfile
import zipfile
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import feedmill
from feedmill.errors import DataError, InputChangedError, MissingError, StorageError
from feedmill.sources import fetch_cache, lookup
from tests.services.servers import wait_for
from tests.sources.finding_support import found, new_inputs, table_rows, web_server
from tests.sources.test_formats import WRITERS
from tests.support import lines_of

NUMBERS = np.random.default_rng(0).integers(0, 2**62, 300_000)
LARGE_TEXT = b"".join(b"%d\n" % number for number in NUMBERS.tolist())


@pytest.fixture
def server():
    with web_server() as running:
        yield running


def shuffled(source, store, **settings):
    return feedmill.shuffle_base64(source, store=store, layout="lines", **settings)


@pytest.mark.parametrize("lacks", [None, "honours_ranges", "gives_sizes"])
@pytest.mark.parametrize("size", [100, 186_000, len(LARGE_TEXT)])
@pytest.mark.parametrize("encode", [bytes, lambda text: gzip.compress(text, 1)], ids=["plain", "gzip"])
def test_text_is_fetched_once_from_any_web_server(store, server, encode, size, lacks):
    if lacks:
        setattr(server, lacks, False)
    content = encode(LARGE_TEXT[:size])
    artifact = shuffled(server.serve("/rows", content), store)
    assert sorted(lines_of(artifact)) == sorted(LARGE_TEXT[:size].splitlines())
    assert sum(server.sent_bytes) == len(content)
    if size < 1 << 20:
        assert [method for method, _ in server.requests] == ["HEAD", "GET", "HEAD"]


@pytest.mark.parametrize("honours_ranges", [True, False])
@pytest.mark.parametrize("format_name", WRITERS)
def test_a_table_is_fetched_once_from_any_web_server(store, server, tmp_path, format_name, honours_ranges):
    server.honours_ranges = honours_ranges
    content = WRITERS[format_name](pa.table({"n": NUMBERS[:160_000]}))
    files = found(store, server.serve("/table", content))["source"].files
    assert [row["n"] for row in table_rows(tmp_path, files)] == NUMBERS[:160_000].tolist()
    assert sum(server.sent_bytes) <= len(content) + (0 if format_name == "Parquet" else 1 << 16)


def test_files_that_outgrow_the_memory_are_still_fetched_once(store, server, monkeypatch):
    monkeypatch.setattr(fetch_cache, "_MEMORY_BYTES", 200_000)
    contents = [LARGE_TEXT[start : start + 186_000] for start in range(5)]
    artifact = shuffled([server.serve(f"/{n}", content) for n, content in enumerate(contents)], store)
    assert sorted(lines_of(artifact)) == sorted(line for content in contents for line in content.splitlines())
    assert sum(server.sent_bytes) == 5 * 186_000


def test_last_modified_allows_reuse_and_shows_a_change(store, server):
    url = server.serve("/rows", b"a\n")
    server.headers["Last-Modified"] = "Mon, 06 Jan 2025 00:00:00 GMT"
    assert shuffled(url, store).version == shuffled(url, store).version
    inputs = found(store, url)
    server.serve("/rows", b"b\n")
    server.headers["Last-Modified"] = "Tue, 07 Jan 2025 00:00:00 GMT"
    with pytest.raises(InputChangedError):
        inputs.check_unchanged()
    assert lines_of(shuffled(url, store)) == [b"b"]


def test_a_link_that_is_signed_for_get_alone_is_read(store, server):
    server.fault = lambda method, _: 403 if method == "HEAD" else None
    assert lines_of(shuffled(server.serve("/rows?key=a/b", b"abc\n"), store)) == [b"abc"]


def test_a_folders_page_is_no_data_but_a_glob_follows_its_links(store, server):
    links = ["?C=N;O=D", "/", "../", "a.csv", "b.csv", "README"]
    page = "<!DOCTYPE html>\n<html>" + "\n".join(f'<a href="{link}">x</a>' for link in links)
    url = server.serve("/data/", page.encode())
    server.files |= {"/data/a.csv": b"a\n", "/data/b.csv": b"b\n"}
    with pytest.raises(DataError, match=r"HTML page.*glob"):
        shuffled(url, store)
    assert sorted(lines_of(shuffled(f"{url}*", store))) == [b"a", b"b"]


@pytest.mark.parametrize("fault", [401, 403, 503, "cut"])
@pytest.mark.parametrize("good_requests", [0, 1, 2])
@pytest.mark.parametrize("kind", ["gzip", "Parquet", "ORC", "zip"])
def test_a_servers_failure_is_neither_a_missing_file_nor_bad_data(store, server, tmp_path, kind, good_requests, fault):
    server.fault = lambda *_: fault if len(server.requests) > good_requests else None
    source = server.serve("/input", large_input(kind))

    def read():
        (file,) = found(store, f"zip://::{source}" if kind == "zip" else source)["source"].files
        return table_rows(tmp_path, [file]) if file.is_table else file.read()

    with pytest.raises(StorageError):
        read()


@cache
def large_input(kind):
    if kind == "gzip":
        return gzip.compress(LARGE_TEXT, 1)
    if kind == "zip":
        return archive_bytes("zip", {"rows": LARGE_TEXT})
    return WRITERS[kind](pa.table({"n": NUMBERS}))


def test_only_not_found_means_that_a_file_is_missing(store, server):
    with pytest.raises(MissingError, match="/gone does not exist"):
        found(store, f"{server.url}/gone")


class Unreliable(MemoryFileSystem):
    """Fails once, as s3fs does: with no errno, or not even with an OSError."""

    cachable = False
    store = {}  # noqa: RUF012 (as in its base class)
    pseudo_dirs = [""]  # noqa: RUF012
    calls_left = -1
    error = OSError("Service Unavailable")

    def _count(self):
        self.calls_left -= 1
        if self.calls_left == -1:
            raise self.error

    def info(self, *arguments, **options):
        self._count()
        return super().info(*arguments, **options)

    def ls(self, *arguments, **options):
        self._count()
        return super().ls(*arguments, **options)

    def _open(self, *arguments, **options):
        self._count()
        return super()._open(*arguments, **options)


@pytest.mark.parametrize("error", [OSError("Service Unavailable"), PermissionError("expired"), IndexError()])
@pytest.mark.parametrize("path", ["/lake", "/lake/*/*.gz"])
def test_a_failure_of_any_one_call_is_a_storage_error(store, path, error):
    fs = Unreliable()
    fs.pipe({f"/lake/{day}/rows.gz": gzip.compress(b"row\n") for day in "12"})
    fs.error = error
    for good_calls in range(100):
        fs.calls_left = good_calls
        inputs = new_inputs(store, lambda url: (fs, url))
        try:
            contents = [file.read() for file in inputs.add_source("source", path).files]
            inputs.check_unchanged()
        except StorageError:
            continue
        assert (contents, fs.calls_left >= 0) == ([b"row\n"] * 2, True)
        break
    assert 5 < good_calls < 99
    for ask in (lookup.exists, lookup.is_file, lookup.is_folder):
        assert not ask(Unreliable(), "/gone")
        fs.calls_left = 0
        with pytest.raises(StorageError):
            ask(fs, "/lake")


@pytest.mark.parametrize("silent_method", ["HEAD", "GET"])
def test_a_silent_server_does_not_delay_a_stop(store, server, silent_method):
    server.fault = lambda method, _: "silence" if method == silent_method else None
    url = server.serve("/rows", b"a\n")
    command = [sys.executable, "-m", "feedmill", "shuffle-base64", url, "--store", store.url, "--layout", "lines"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as job:
        try:
            wait_for(lambda: (silent_method, "/rows") in server.requests, "the request")
            job.send_signal(signal.SIGTERM)
            assert job.wait(30) != 0  # The request itself gives up only after a minute.
        finally:
            job.kill()


def archive_bytes(mode, members):
    stream = io.BytesIO()
    if mode == "zip":
        with zipfile.ZipFile(stream, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return stream.getvalue()
    with tarfile.open(fileobj=stream, mode=mode, format=tarfile.USTAR_FORMAT) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type = tarfile.SYMTYPE
                member.linkname = content
                content = b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz", "zip"])
@pytest.mark.parametrize("path", ["", "rows", "./rows", "rows/*"])
def test_an_archive_is_read_under_any_name_and_its_file_list_applies(store, write, mode, path):
    members = {"./rows/a": b"a\n", "./rows/b": gzip.compress(b"b\n"), "./rows/c": b"c\n"}
    archive = write("export", archive_bytes(mode, {**members, "./rows/file_list.txt": b"./a\nb\n"}))
    source = f"{'zip' if mode == 'zip' else 'tar'}://{path}::{archive}"
    assert sorted(lines_of(shuffled(source, store))) == [b"a", b"b"]


def test_links_in_a_tar_repeat_no_rows(store, write):
    archive = write("a.tar", archive_bytes("w", {"a-link": "v1/a", "latest": "v1", "v1/a": b"a\n"}))
    assert [file.path for file in found(store, f"tar://::{archive}")["source"].files] == ["v1/a"]
    assert lines_of(shuffled(f"tar://a-link::{archive}", store)) == [b"a"]


@pytest.mark.parametrize(
    ("mode", "damage"),
    [
        ("w", lambda data: data[:1024]),
        ("w", lambda data: data[:1100]),
        ("w", lambda data: data[:1537]),
        ("w", lambda data: data[:1024] + b"x" * 512 + data[1536:]),
        ("w", lambda _: b"no archive\n"),
        ("w:gz", lambda data: data[:-12]),
        ("w:gz", lambda data: data[:-8] + bytes(4) + data[-4:]),
        ("zip", lambda data: data[:-10]),
        ("zip", lambda data: data.replace(b"second", b"sekond")),
    ],
)
def test_a_damaged_archive_is_refused(store, write, mode, damage):
    archive = write("export", damage(archive_bytes(mode, {"a": b"first\n", "b": b"second\n"})))
    with pytest.raises(DataError, match="export is not a whole"):
        shuffled(f"{'zip' if mode == 'zip' else 'tar'}://::{archive}", store)
