import gzip
import json
import os

import fsspec
import pyarrow as pa
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from feedmill.store.credentials import without_credentials
from tests.support import lines_of


def shuffle_lines(source, store, **settings):
    return feedmill.shuffle_base64(source, store=store, layout="lines", **settings)


def names_read(artifact, folder):
    return [os.path.relpath(record.url, folder) for record in artifact.manifest.inputs]


def test_folders_and_globs_are_read_in_natural_order_without_hidden_files(store, write, tmp_path):
    for name in ("p10", "p2", "sub/p1", "_SUCCESS", ".p2.crc", ".DS_Store", "_logs/p3", "Thumbs.db"):
        write(f"_in/{name}", "row\n")
    (tmp_path / "_in" / "linked").symlink_to(write("elsewhere/p4", "row\n").parent)
    for source in (tmp_path / "_in", tmp_path / "_in" / "*"):
        assert names_read(shuffle_lines(source, store), tmp_path / "_in") == ["linked/p4", "p2", "p10", "sub/p1"]


def test_a_store_inside_the_source_is_not_read(store, write, tmp_path):
    write("rows", "row\n")
    assert shuffle_lines(tmp_path, store).version == shuffle_lines(tmp_path, store).version


@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("zst", "zstd"), ("bz2", "bz2"), ("lz4", "lz4")])
def test_compressed_files_are_read_and_cut_ones_refused(store, write, tmp_path, suffix, codec):
    rows = [b"row %d" % number for number in range(20_000)]
    path = tmp_path / f"rows.{suffix}"
    with pa.CompressedOutputStream(str(path), codec) as file:
        file.write(b"\n".join(rows))
    assert lines_of(shuffle_lines(path, store)) == lines_of(shuffle_lines(write("rows", b"\n".join(rows)), store))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataError, match=f"not a whole {codec} file"):
        shuffle_lines(path, store)


def test_a_url_that_fsspec_knows_is_a_source(store):
    memory = fsspec.filesystem("memory")
    memory.pipe(
        {"/lake/a.gz": gzip.compress(b"a\n") + gzip.compress(b"b\n"), "/lake/c": b"c\n", "/lake/_SUCCESS": b"x"}
    )
    assert sorted(lines_of(shuffle_lines("memory://lake", store))) == [b"a", b"b", b"c"]
    with pytest.raises(SettingsError, match=r"Cannot reach nosuch://host/file:"):
        shuffle_lines("nosuch://user:secret@host/file?token=secret", store)


def test_credentials_are_left_out_of_urls():
    assert without_credentials("https://user:p@ss@host/a@b?signature=secret") == "https://host/a@b"


@pytest.mark.parametrize(
    ("content", "message"),
    [("a\n".encode("utf-16"), "UTF-16"), (b"a\rb\r", "bare CR")],
    ids=["utf-16", "cr"],
)
def test_what_is_not_plain_text_is_refused_by_its_cause(store, write, content, message):
    with pytest.raises(DataError, match=message):
        shuffle_lines(write("rows", content), store)


def test_an_endless_line_is_refused(store, write):
    with pytest.raises(DataError, match="longer than the limit"):
        shuffle_lines(write("rows.gz", gzip.compress(b"x" * (1 << 20)) * 80), store)


def test_lines_are_counted_across_blocks_and_files(store, write):
    first = write("a", "1\tQUJD\r\n" * 50_000)
    second = write("b.gz", gzip.compress(b"1\tQUJD\n\n" * 50_000 + b"oops\n"))
    with pytest.raises(DataError, match=r"b\.gz line 100001: "):
        feedmill.shuffle_base64([first, second], store=store, memory="1MB")


def test_an_artifacts_uri_is_a_source_for_another_store(store, write, tmp_path):
    first = shuffle_lines(write("rows", "a\nb\n"), store)
    second = shuffle_lines(first.uri, tmp_path / "other")
    assert sorted(lines_of(second)) == [b"a", b"b"]
    assert json.loads((second.path / "_manifest.json").read_text())["parents"][0]["version"] == first.version
