"""However a file was saved, it gives the clean file's result, or a message that names the setting that will."""

import bz2
import gzip
import itertools
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import DataError, FeedmillError, SettingsError
from tests.readers import DOCUMENTS, TABLES, clean_bytes, graph_of, table_text
from tests.support import lines_of, rejects_of, rows_of, run_sharded

READERS = TABLES | DOCUMENTS
SAVINGS = {
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "BOM": lambda text: b"\xef\xbb\xbf" + text,
    "no final newline": lambda text: text.rstrip(b"\n"),
    "blank lines": lambda text: b"\n" + text.replace(b"\n", b"\n\n  \n"),
    "trailing spaces": lambda text: text.replace(b"\n", b"  \n"),
}
HIDDEN_FILES = ["_SUCCESS", ".input.crc", ".DS_Store", "Thumbs.db"]


def whole(cell):
    return str(cell).removesuffix(".0")


def quoted_if_text(cell):
    return f'"{cell}"' if isinstance(cell, str) else str(cell)


def with_comma(cell):
    return str(cell).replace(".", ",") if isinstance(cell, float) else str(cell)


@pytest.fixture
def read(tmp_path):
    """Have a reader read some bytes, in a folder and a store of their own, with hidden files beside them."""
    numbers = itertools.count()

    def read(reader, content, suffix="", **settings):
        folder = tmp_path / str(next(numbers))
        folder.mkdir()
        for name in HIDDEN_FILES:
            (folder / name).write_bytes(b"\0\1litter\n")
        path = folder / (reader.name + suffix)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return reader.read(path, store=folder.with_suffix(".store"), **settings)

    return read


@pytest.mark.parametrize("kind", READERS)
def test_line_ends_boms_and_blanks_change_nothing(read, kind):
    reader = READERS[kind]
    text = clean_bytes(reader)
    clean = read(reader, text)
    assert clean
    for name, save in SAVINGS.items():
        assert read(reader, save(text)) == clean, name
    everything = text
    for name in ("trailing spaces", "blank lines", "no final newline", "CRLF", "BOM"):
        everything = SAVINGS[name](everything)
    assert read(reader, everything) == clean


@pytest.mark.parametrize("separator", ["\t", ",", ";", "|", " "])
@pytest.mark.parametrize("kind", TABLES)
def test_a_table_is_the_same_as_any_program_writes_it(read, kind, separator):
    reader = TABLES[kind]
    clean = read(reader, clean_bytes(reader))
    width = len(reader.content[0])
    forms = {
        "plain": table_text(reader, separator),
        "quoted": table_text(reader, separator, '"{}"'.format),
        "text quoted": table_text(reader, separator, quoted_if_text),
        "whole numbers": table_text(reader, separator, whole),
        "upper case": table_text(reader, separator, header=str.upper),
        "separators alone": table_text(reader, separator).replace("\n", "\n" + separator * max(width - 1, 2) + "\n"),
        "padded": table_text(reader, separator, end=separator * 2),
    }
    if reader.header:
        title = ["Export of January 2027 by team"]
        forms["title"] = table_text(reader, separator, top=[title, []])
        forms["padded title"] = table_text(reader, separator, top=[title + [""] * (width - 1), [""] * width])
        if kind != "clicks":
            forms["no header"] = table_text(reader, separator).partition("\n")[2]
    for name, text in forms.items():
        assert read(reader, text) == clean, name


@pytest.mark.parametrize("separator", ["\t", ";", "|", " "])
@pytest.mark.parametrize("kind", ["edges", "clicks", "vectors", "slotted vectors"])
def test_decimal_commas_need_their_setting(read, kind, separator):
    reader = TABLES[kind]
    text = table_text(reader, separator, with_comma)
    contents = [text]
    if kind != "clicks":  # Their columns are found by name.
        contents.append(text.partition("\n")[2])
    for content in contents:
        with pytest.raises(DataError, match=r'(?s)line \d: .*\d,\d+".*[Ss]et decimal=","'):
            read(reader, content)
        assert read(reader, content, decimal=",") == read(reader, clean_bytes(reader))
    with pytest.raises(DataError, match=r'set decimal="\."'):
        read(reader, clean_bytes(reader), decimal=",")


def test_a_comma_that_could_be_either_is_settled_by_a_setting(read):
    reader = TABLES["edges"]
    text = "gate 1,2\ngate 2,3\n"
    with pytest.raises(DataError, match='Set decimal="," or separator=","'):
        read(reader, text)
    assert read(reader, text, separator=",")[0] == ["2", "3", "gate 1", "gate 2"]
    assert read(reader, text, decimal=",")[0] == ["1,2", "2,3", "gate"]


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("kind", ["edges", "starts", "walks", "file list", "clicks", "vectors", "JSON Lines", "record"])
def test_another_encoding_needs_its_setting(read, kind, encoding):
    reader = READERS[kind]
    clean = read(reader, clean_bytes(reader))
    saved = clean_bytes(reader).decode().encode(encoding)
    assert read(reader, saved, encoding=encoding) == clean
    if kind == "record" and encoding != "gb18030":  # JSON itself detects these.
        assert read(reader, saved) == clean
    elif (kind, encoding) != ("walks", "utf-16-le"):
        with pytest.raises(FeedmillError, match=r"[Ss]et encoding"):
            read(reader, saved)


def test_a_wrong_encoding_is_named(read):
    with pytest.raises(DataError, match=r"input is not in ascii .* Set encoding"):
        read(TABLES["edges"], "José\tann\n", encoding="ascii")
    with pytest.raises(SettingsError, match="encoding is a name such as"):
        read(TABLES["edges"], "a\tb\n", encoding="rot13")


@pytest.mark.parametrize("kind", ["spec", "donefile", "schema"])
def test_yaml_and_json_may_be_in_utf16_as_powershell_writes_them(read, kind):
    reader = DOCUMENTS[kind]
    assert read(reader, reader.content.decode().encode("utf-16")) == read(reader, reader.content)


def test_a_record_is_written_back_in_its_own_encoding(write):
    path = write("album/0.json", DOCUMENTS["record"].content.decode().encode("utf-16"))
    album = feedmill.Album(path.parent, encoding="utf-16", box_format="xyxy")
    album.update_strings(0, "seen by", ["李雷"])
    assert (album.read(0)["label"], album.read(0)["seen by"]) == (["José"], ["李雷"])
    assert path.read_text("utf-16").startswith("{")


def test_a_broken_last_line_of_a_donefile_is_not_taken_for_a_half_written_one(read):
    with pytest.raises(DataError, match="expected JSON"):
        read(DOCUMENTS["donefile"], DOCUMENTS["donefile"].content.rstrip()[:-1] + b",}\n")


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst", ".lz4"])
def test_a_compressed_file_is_read_whole_or_not_at_all(read, suffix):
    def by_arrow(text):
        return pa.compress(text, {".zst": "zstd", ".lz4": "lz4"}[suffix], asbytes=True)

    compress = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}.get(suffix, by_arrow)
    reader = TABLES["integer edges"]
    text = b"".join(b"%d\t%d\n" % (node, node * 7 % 9973) for node in range(30_000))
    saved = compress(text[:1000]) + compress(text[1000:])
    assert read(reader, saved, suffix) == read(reader, text)
    for size in (9, len(saved) // 2, len(saved) - 1):
        with pytest.raises(DataError, match=r"is not a whole \w+ file"):
            read(reader, saved[:size], suffix)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ann,bob\nsource,target\ncat,dan\n", "line 2: this looks like a header"),
        ("my edges\na b\n1 2\n2 3\n3 4\n", "line 2: this looks like a header"),
        ('source,target,weight\n"two\nlines,ann,1\n', "line 2: .* must close within"),
    ],
)
def test_edges_that_are_ambiguous_are_refused_by_their_cause(read, text, message):
    with pytest.raises(DataError, match=message):
        read(TABLES["edges"], text)


def test_a_title_is_not_read_as_a_walk(read):
    with pytest.raises(DataError, match=r"line 1: .* look like a title"):
        read(TABLES["walks"], "Walks of May\n1 2 3\n3 2 1\n")


def test_rows_after_a_long_comment_are_not_lost(read):
    assert read(TABLES["edges"], "# remark\n" * 200_000 + "1 2\n")[0] == [1, 2]


def test_a_row_is_not_taken_for_a_header_of_numbered_columns(store, write):
    spec = {"columns": [1, 2, 3], "slots": [{"name": 1}, {"name": 2}]}
    assert lines_of(feedmill.encode_slots(write("a", "2,1,9\n5,6,7\n"), spec=spec, store=store)) == [
        b"1 2 1 1",
        b"1 5 1 6",
    ]


@pytest.mark.parametrize("kind", ["edges", "integer edges", "walks", "base64", "clicks", "vectors"])
def test_the_line_that_tells_excel_the_separator_is_no_row(read, kind):
    text = table_text(TABLES[kind], ";")
    assert read(TABLES[kind], f"sep=;\n{text}") == read(TABLES[kind], text)


def test_small_files_keep_their_own_dialects_names_and_lines(store, write):
    for part in range(200):
        rows = [f"{part}\t{part + 1}", "oops" if part % 67 == 5 else f"{part}\t0"]
        if part % 100 < 50:
            rows = ["Title", "", "src\tdst", *rows]
        text = "\r\n".join(rows)
        if part >= 150:
            text = text.replace("\t", ",")
        path = write(f"in/{part}.gz", gzip.compress(text.encode())) if part % 2 else write(f"in/{part}", text)
    graph = feedmill.build_graph(path.parent, max_bad_rows=3, directed=True, store=store)
    assert [(row["file"].rpartition("/")[2], row["line"]) for row in rejects_of(graph)] == [
        ("5.gz", 5),
        ("72", 2),
        ("139.gz", 5),
    ]
    assert graph.stats["edges"] == 397
    assert graph_of(path, max_bad_rows=3, store=store)[0] == list(range(201))


def test_small_files_fit_the_same_mean_on_any_count_of_shards(store, write, tmp_path):
    for part in range(300):
        write(f"in/{part}.csv", "price\n" + "".join(f"{part * row % 97 / 7}\n" for row in range(part % 9 + 1)))
    spec = {"slots": [{"name": "price", "type": "float", "standardise": True}]}
    alone = feedmill.encode_slots(tmp_path / "in", spec=spec, store=store, name="alone")
    sharded = run_sharded(feedmill.encode_slots, 3, source=tmp_path / "in", spec=spec, store=store, name="sharded")
    assert sharded.details["slots"]["moments"] == alone.details["slots"]["moments"]
    assert (rows_of(sharded), sharded.stats["parts"]) == (rows_of(alone), 3)


def test_parquet_columns_match_in_any_letter_case(store, tmp_path):
    pq.write_table(pa.table({"KEY": [7], "Slot": [2], "Vector": [[0.5]]}), tmp_path / "vectors.parquet")
    feedmill.swap_params(tmp_path / "vectors.parquet", store=store, name="table")
    assert feedmill.ParamDict(store, "table")[7, 2].tolist() == [0.5]


def test_the_sizes_of_a_matrix_market_file_are_no_edge(read):
    text = "%%MatrixMarket matrix coordinate real general\n% remark\n9 9 2\n1 2 0.5\n2 3 1\n"
    assert read(TABLES["edges"], text) == read(TABLES["edges"], "1 2 0.5\n2 3 1\n")


def test_between_tabs_a_key_may_end_in_a_number(read):
    rows = read(TABLES["vectors"], "2 2\nRoute 66\t0.5\t1\nRoute 67\t2\t3\n")
    assert [key for key, _ in rows] == [b"Route 66", b"Route 67"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ann 0.5,1.5\nbob 0.25,1.5\n", "seems to hold a value"),
        ("key,x,y\nann,0,5,1,5\nbob,0,25,1,5\n", "line 2: expected a key and 2 values"),
        ("user,0,1,2\n7,0.5,1.5,2\n8,0.25,1.5,2\n", "header of numbered columns.*\nSet header"),
    ],
)
def test_vectors_that_are_ambiguous_are_refused_by_their_cause(read, text, message):
    with pytest.raises(FeedmillError, match=message):
        read(TABLES["vectors"], text)


def test_a_label_may_have_a_fraction_of_zeros(read):
    rows = read(TABLES["clicks"], "label,city,tags,price\n10,a,b,1\n10.0,a,b,1\n10.000,a,b,1\n")
    assert [row.split()[1] for row in rows] == [b"10"] * 3
    with pytest.raises(DataError, match="expected an integer"):
        read(TABLES["clicks"], "label,city,tags,price\n10.50,a,b,1\n")
