"""Archives share one handle among all their files, so threads must take turns with it."""

import io
import random
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

import feedmill
from feedmill.sources.finding import files_at
from feedmill.sources.stat_cache import StatCache
from tests.support import lines_of


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return f"tar://rows::file://{path}"


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return f"zip://rows::file://{path}"


def write_to_memory(folder, members):
    url = f"memory://{folder.name}"
    fsspec.filesystem("memory").pipe({f"{url}/{name}": content for name, content in members.items()})
    return f"{url}/rows"


WRITERS = {
    "tar": lambda folder, members: write_tar(folder / "rows.tar", members),
    "tar.gz": lambda folder, members: write_tar(folder / "rows.tar.gz", members, "w:gz"),
    "zip": lambda folder, members: write_zip(folder / "rows.zip", members),
    "memory": write_to_memory,
}


@pytest.fixture(params=WRITERS)
def archive(request, tmp_path):
    """Write some files into an archive's folder ``rows``, and return that folder's URL."""
    return lambda members: WRITERS[request.param](tmp_path, members)


@pytest.fixture(autouse=True)
def frequent_thread_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


def numbered_rows(part, count):
    return b"".join(b"part %d row %d\n" % (part, row) for row in range(count))


def test_a_job_reads_every_row_of_an_archive(archive, store):
    rng = random.Random(0)
    members = {f"rows/{part}": numbered_rows(part, rng.choice([3, 300, 5000])) for part in range(60)}
    url = archive(members)
    expected = sorted(b"".join(members.values()).splitlines())
    for seed in range(3):
        shuffled = feedmill.shuffle_base64(url, layout="lines", threads=4, seed=seed, store=store)
        assert sorted(lines_of(shuffled)) == expected


def test_threads_find_and_read_the_files_of_an_archive_at_once(archive):
    members = {f"rows/{part}": numbered_rows(part, 500) for part in range(40)}
    fs, folder = fsspec.url_to_fs(archive(members))
    stat_cache = StatCache()

    def read(part):
        return stat_cache.find(fs, f"{folder}/{part}").read()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read, list(range(40)) * 10)) == list(members.values()) * 10


def test_an_open_stream_neither_blocks_another_thread_nor_loses_its_place(archive):
    content = numbered_rows(0, 150_000)
    (file,) = files_at(*fsspec.url_to_fs(archive({"rows/large": content})))

    def peek():
        with file.open_stored() as other:
            other.seek(-9, io.SEEK_END)
            return other.read()

    with ThreadPoolExecutor(1) as pool, file.open() as stream:
        start = stream.read(10)
        assert pool.submit(peek).result(timeout=60) == content[-9:]
        assert start + stream.read() == content
