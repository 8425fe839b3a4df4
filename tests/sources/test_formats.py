import bz2
import gzip
import io
import lzma
import os
import pickle
import tarfile
import threading
import zipfile

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from feedmill.core.shards import Shard
from feedmill.errors import DataError
from feedmill.sources import columnar
from feedmill.sources.splits import runs_by_format
from feedmill.sources.tables import own_names, read_first_rows, read_schema
from tests.sources.finding_support import found, table_rows
from tests.sources.reading import local_file, read_context


def saved(save):
    stream = io.BytesIO()
    save(stream)
    return stream.getvalue()


def ipc_bytes(new_writer, table):
    stream = io.BytesIO()
    with new_writer(stream, table.schema) as writer:
        writer.write_table(table, 30_000)
    return stream.getvalue()


WRITERS = {
    "Parquet": lambda table: saved(lambda stream: pq.write_table(table, stream, row_group_size=30_000)),
    "ORC": lambda table: saved(lambda stream: pyarrow.orc.write_table(table, stream, stripe_size=1 << 16)),
    "Arrow": lambda table: ipc_bytes(pa.ipc.new_file, table),
    "Arrow stream": lambda table: ipc_bytes(pa.ipc.new_stream, table),
}
COMPRESSORS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}
SMALL_TABLE = pa.table({"id": [1, 2, None], "user": [{"name": "ann", "v": [0.5]}, None, {"name": "é", "v": []}]})


@pytest.mark.parametrize("name", ["000000_0", "rows.csv", "rows.gz", "rows.orc"])
@pytest.mark.parametrize("codec", [None, "gzip", "zstd"])
@pytest.mark.parametrize("format_name", WRITERS)
def test_a_table_is_read_under_any_name(store, write, tmp_path, format_name, codec, name):
    content = WRITERS[format_name](SMALL_TABLE)
    files = found(store, write(name, COMPRESSORS[codec](content) if codec else content))["source"].files
    assert (files[0].format.name, files[0].codec) == (format_name, codec)
    assert table_rows(tmp_path, files) == SMALL_TABLE.to_pylist() == read_first_rows(files[0], 9).to_pylist()
    fields = table_rows(tmp_path, files, ["user.name", "user.v"])
    assert [list(row.values()) for row in fields] == [["ann", [0.5]], [None, None], ["é", []]]


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("format_name", WRITERS)
def test_shards_read_each_row_of_a_large_table_once(write, tmp_path, format_name, is_compressed):
    numbers = np.random.default_rng(0).integers(0, 2**62, 300_000)
    content = WRITERS[format_name](pa.table({"n": numbers}))
    path = write("table", COMPRESSORS["lz4"](content) if is_compressed else content)

    def parse(batch):
        assert np.array_equal(batch.columns["n"].to_numpy(), numbers[batch.row_numbers - 1])
        return batch.row_numbers

    row_numbers = []
    for index in range(3):
        with read_context(tmp_path, Shard(index, 3)) as run:
            batching = columnar.Batching(batch_bytes=100_000)
            row_numbers += columnar.read_columns(run, "Reading", [local_file(path)], lambda *_: ["n"], parse, batching)
    assert np.array_equal(np.concatenate(row_numbers), np.arange(1, len(numbers) + 1))
    assert 8 * max(map(len, row_numbers)) <= 200_000


@pytest.mark.parametrize("format_name", WRITERS)
def test_a_table_that_is_cut_off_or_empty(write, tmp_path, format_name):
    with pytest.raises(DataError, match=f"cannot be read as {format_name}"):
        table_rows(tmp_path, [local_file(write("cut", WRITERS[format_name](SMALL_TABLE)[:-30]))])
    assert table_rows(tmp_path, [local_file(write("empty", WRITERS[format_name](SMALL_TABLE[:0])))]) == []


@pytest.mark.parametrize("content", [b"", bytes(100)])
def test_what_a_failed_writer_leaves_is_a_damaged_table(write, tmp_path, content):
    with pytest.raises(DataError, match="cannot be read as Parquet"):
        table_rows(tmp_path, [local_file(write("a.parquet", content))])


def test_an_arrow_file_with_a_damaged_offset_is_refused(write, tmp_path):
    content = WRITERS["Arrow"](pa.table({"text": ["abc", "defg", "hi"]}))
    offsets = np.array([0, 3, 7, 9], np.int32)
    damaged = content.replace(offsets.tobytes(), np.array([0, 1 << 30, 7, 9], np.int32).tobytes())
    with pytest.raises(DataError, match="cannot be read as Arrow"):
        table_rows(tmp_path, [local_file(write("a", damaged))])


def test_views_of_text_as_polars_writes_them_become_text(write, tmp_path):
    words = pa.array([["a"], ["b", "c"]], pa.large_list(pa.string_view()))
    table = pa.table({"name": pa.array(["ann", None], pa.string_view()), "words": words})
    file = local_file(write("a", WRITERS["Arrow"](table)))
    assert read_schema(file).types == [pa.large_string(), pa.large_list(pa.large_string())]
    with read_context(tmp_path) as run:
        (columns,) = columnar.read_columns(run, "", [file], lambda *_: table.column_names, lambda batch: batch.columns)
    assert pa.table(columns) == table.cast(read_schema(file))


@pytest.mark.parametrize("name", ["rows", "rows.tsv", "rows.gz", "rows.zst", "rows.parquet"])
@pytest.mark.parametrize("codec", [None, *COMPRESSORS])
def test_text_is_decompressed_by_its_content(write, codec, name):
    text = b"1\t2\n" * 100
    file = local_file(write(name, COMPRESSORS[codec](text) if codec else text))
    assert (file.codec, file.is_table, file.read()) == (codec, False, text)


@pytest.mark.parametrize(
    "text",
    [
        "PAR1\tF2R\n",
        "ORC1\tORC2\n",
        "ORC\x01b\n",
        "BZh9,a\n",
        "Obj\x01b\n",
        "PK,name\n",
        "<http://a> <http://b> <http://c> .\n",
        "<html>a</html>\n<html>b</html>\n",
        "a" * 257 + "ustard\n",
    ],
)
def test_text_that_starts_like_a_signature_is_text(write, text):
    local_file(write("rows", text)).raise_unless_text()


def zipped(*names):
    def save(stream):
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in names:
                archive.writestr(name, "1,2\n")

    return saved(save)


def tarred(mode):
    def save(stream):
        with tarfile.open(fileobj=stream, mode=mode) as archive:
            archive.addfile(tarfile.TarInfo("rows"))

    return saved(save)


NOT_READ = {
    "NumPy.*swap_params": saved(lambda stream: np.save(stream, np.zeros(3))),
    "NumPy": saved(lambda stream: np.savez_compressed(stream, vectors=np.zeros(3))),
    "GraphML.*networkx": saved(lambda stream: nx.write_graphml(nx.path_graph(3), stream)),
    "GEXF": saved(lambda stream: nx.write_gexf(nx.path_graph(3), stream)),
    "Excel.*CSV": zipped("[Content_Types].xml", "xl/workbook.xml"),
    'zip archive.*"zip://::/.*/input"': zipped("rows.csv"),
    'tar archive.*"tar://::/.*/input"': tarred("w"),
    "tar archive": tarred("w:gz"),
    "Avro": b"Obj\x01\x04\x14avro.codec\x08null\x16avro.schema",
    "pickle": pickle.dumps({"a": list(range(9))}),
    "HTML page": b"\n<!DOCTYPE HTML>\n<html><body>Sign in</body></html>\n",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "compressed twice": gzip.compress(gzip.compress(b"1,2\n", mtime=0)),
}


@pytest.mark.parametrize("message", NOT_READ)
def test_a_format_that_is_not_read_is_named_with_the_way_in(write, tmp_path, message):
    files = [local_file(write("fine", "1,2\n")), local_file(write("input", NOT_READ[message]))]
    with read_context(tmp_path) as run, pytest.raises(DataError, match=message):
        next(runs_by_format(run, files))


@pytest.mark.parametrize("content", [b"1,2\n", gzip.compress(b"1,2\n", mtime=0), WRITERS["Parquet"](SMALL_TABLE)])
def test_a_tiny_file_is_opened_once(store, write, tmp_path, content):
    path = write("in/tiny", content)
    (file,) = found(store, path.parent)["source"].files
    is_table = file.is_table
    os.remove(path)
    assert table_rows(tmp_path, [file]) if is_table else file.read() == b"1,2\n"


def test_row_groups_are_decoded_on_several_threads(write, tmp_path, monkeypatch):
    file = local_file(write("a", WRITERS["Parquet"](pa.table({"n": np.arange(60_000)}))))
    both_at_work = threading.Barrier(2, timeout=60)
    decoded = columnar._Selection.decoded
    monkeypatch.setattr(columnar._Selection, "decoded", lambda *given: (both_at_work.wait(), decoded(*given))[1])
    assert len(table_rows(tmp_path, [file])) == 60_000


def test_the_columns_of_one_row_group_are_decoded_on_the_jobs_count_of_threads(tmp_path, monkeypatch):
    pq.write_table(pa.table({"a": np.arange(50_000), "b": np.arange(50_000)}), tmp_path / "a")
    before = pa.cpu_count()
    calls = []
    iter_batches = pq.ParquetFile.iter_batches

    def noting(*arguments, use_threads):
        calls.append((use_threads, pa.cpu_count()))
        return iter_batches(*arguments, use_threads=use_threads)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", noting)
    assert len(table_rows(tmp_path, [local_file(tmp_path / "a")], threads=3)) == 50_000
    assert (calls[-1], pa.cpu_count()) == ((True, 3), before)


@pytest.mark.parametrize("format_name", ["parquet", "orc", "ipc"])
def test_folders_are_columns_as_pyarrow_wrote_them(store, tmp_path, format_name):
    cities = ["São Paulo", "a/b=c", "100%", None, "01234"]
    table = pa.table({"row": range(5), "city": cities, "slot": [1, 2, -3, 0, 10]})
    folder = tmp_path / "run=7" / "table"
    pyarrow.dataset.write_dataset(
        table, folder, format="ipc", partitioning=["city", "slot"], partitioning_flavor="hive"
    )
    for path in list(folder.rglob("*.arrow")):
        writer = {"parquet": "Parquet", "orc": "ORC", "ipc": "Arrow"}[format_name]
        path.write_bytes(WRITERS[writer](pa.ipc.open_file(path.read_bytes()).read_all()))
    for source in (folder, folder / "*" / "*" / "part-*"):
        files = found(store, source)["source"].files
        assert sorted(table_rows(tmp_path, files), key=lambda row: row["row"]) == table.to_pylist()
        assert own_names(read_schema(files[0])) == ["row"]
    assert table_rows(tmp_path, files, ["run"]) == [{"run": 7}] * 5


def test_folders_that_tell_sources_apart_are_columns_and_a_files_own_column_wins(store, write, tmp_path):
    paths = [write(f"slot={slot}/ID=9/a", WRITERS["Parquet"](pa.table({"id": [7]}))) for slot in (1, 2)]
    assert table_rows(tmp_path, found(store, paths[0].parent)["source"].files) == [{"id": 7}]
    for sources in (paths, [path.parent for path in paths]):
        rows = table_rows(tmp_path, found(store, sources)["source"].files)
        assert rows == [{"id": 7, "slot": 1}, {"id": 7, "slot": 2}]
