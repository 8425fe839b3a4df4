"""Click logs as warehouses, Spark and pandas write them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.slots.rows import hashed
from tests.support import run_sharded

LABEL = {"name": "label", "dense": True}
QUERY = {"name": "query", "hash": {}, "pad": 2}
CITY = {"name": "city", "hash": {}, "pad": 2}
PRICE = {"name": "price", "type": "float", "fill": -1}


def column_of(artifact, name):
    return feedmill.read_slots(artifact).read_all()[name].to_pylist()


def form_of(artifact):
    (form,) = artifact.manifest.reading["forms"]
    return form


def test_hives_null_is_missing(encode):
    slots = LABEL, {"name": "query", "vocabulary": {}, "pad": 2}
    assert [query for _, query in encode("label\tquery\n1\that\n0\t\\N\n0\t\n", *slots)] == [["3"], ["2"], ["2"]]


@pytest.mark.parametrize(
    "text",
    [
        "price,id,query\n2.5,7,nan\n\\N,\\N,nan\nNaN,NaN,nan\nnan,nan,nan\n",
        "price:2.5 id:7 query:nan\nquery:nan\nprice:NaN id:NaN query:nan\nprice:nan id:nan query:nan\n",
        '{"price": 2.5, "id": 7, "query": "nan"}\n' + '{"price": NaN, "id": NaN, "query": "nan"}\n' * 3,
    ],
)
def test_nan_is_missing_among_numbers_and_a_word_among_text(job, text):
    artifact = job(text, PRICE, {"name": "id", "pad": 9}, QUERY)
    assert column_of(artifact, "price") == [[2.5], [-1], [-1], [-1]]
    assert column_of(artifact, "id") == [[7], [9], [9], [9]]
    assert column_of(artifact, "query") == [[hashed("nan")]] * 4
    assert artifact.details["slot_statistics"][0]["fill_rate"] == 0.25


def test_nan_is_missing_in_a_tables_column_of_floats(job, tmp_path):
    floats = [7.0, float("nan"), None]
    pq.write_table(pa.table({"price": floats, "id": floats, "query": floats}), tmp_path / "rows")
    rows = feedmill.read_slots(job(tmp_path / "rows", PRICE, {"name": "id", "pad": 9}, QUERY)).read_all().to_pylist()
    assert rows == [{"price": [7], "id": [7], "query": [hashed("7")]}] + [{"price": [-1], "id": [9], "query": [2]}] * 2


def test_other_markers_are_missing_if_the_setting_lists_them(job):
    artifact = job("price,query\n1,a\nNULL,NULL\n", PRICE, QUERY, missing=["NULL"])
    assert (column_of(artifact, "price"), column_of(artifact, "query")) == ([[1], [-1]], [[hashed("a")], [2]])


@pytest.mark.parametrize(
    ("cell", "value"),
    [(r'"27\" screen"', '27" screen'), ('"27"" screen"', '27" screen'), ('"sizes\n8,9"', "sizes\n8,9")],
)
def test_a_quoted_cell_may_hold_a_quote_or_a_line_break(job, cell, value):
    artifact = job(f"label,query\n1,{cell}\n0,hat\n", LABEL, QUERY)
    assert column_of(artifact, "query") == [[hashed(value)], [hashed("hat")]]


def test_quoted_line_breaks_are_read_alike_by_shards(store, write):
    queries = [f"row {row}\n0,{'x' * 200}\n1,y" for row in range(12_000)]
    source = write("rows.csv", "label,query\n" + "".join(f'1,"{query}"\n' for query in queries))
    artifact = run_sharded(feedmill.encode_slots, 3, source=source, spec={"slots": [LABEL, QUERY]}, store=store)
    assert column_of(artifact, "query") == [[hashed(query)] for query in queries]


@pytest.mark.parametrize("text", ["1 3:0.5 7:1\n0 3:0.25\n", "-1 qid:4 3:1e-3 # a\n", "1 0:3:0.5 1:7:1\n0 0:3:1\n"])
def test_libsvm_is_named_with_the_way_in(job, text):
    with pytest.raises(SettingsError, match=r"(?s)libsvm.*generator") as refused:
        job(text, LABEL, {"name": "3", "type": "float", "fill": 0}, max_bad_rows=5)
    assert "max_bad_rows" not in str(refused.value)


def test_listed_columns_that_look_like_libsvm_are_read(store, write):
    spec = {"columns": ["label", "query"], "slots": [LABEL, QUERY]}
    artifact = feedmill.encode_slots(write("rows", "1 12:30\n0 9:15\n"), spec=spec, store=store)
    assert column_of(artifact, "query") == [[hashed("12:30")], [hashed("9:15")]]


def test_a_header_with_double_colons_is_no_named_text(job):
    assert column_of(job("label::query\n1::a\n0::b\n", LABEL, QUERY), "query") == [[hashed("a")], [hashed("b")]]


def test_a_spec_that_lists_other_columns_than_all_rows_have_is_the_cause(store, write):
    with pytest.raises(SettingsError, match="expected 40 columns, but the rows have 3 fields") as refused:
        feedmill.encode_slots(write("rows", "1\t2\t3\n0\t5\t6\n"), spec="criteo", store=store)
    assert "max_bad_rows" not in str(refused.value)


FOLDERS = {
    "city=Oslo": [hashed("Oslo")],
    "city=San%20Jos%C3%A9": [hashed("San José")],
    "city=__HIVE_DEFAULT_PARTITION__": [2],
}
TEXTS = {
    "csv": "label,tags\n1,[7]\n0,8\n",
    "jsonl": '{"label": 1, "tags": [7]}\n{"label": 0, "tags": [8]}\n',
    "named": "label:1 tags:7\nlabel:0 tags:8\n",
    "hive": "1\x017\n0\x018\n",
    "parquet": None,
}


@pytest.mark.parametrize("kind", TEXTS)
def test_key_value_folders_are_columns(store, write, tmp_path, kind):
    for hour, folder in enumerate(FOLDERS):
        path = write(f"clicks/hour={hour}/{folder}/000000_0", TEXTS[kind] or "")
        if kind == "parquet":
            pq.write_table(pa.table({"label": [1, 0], "tags": [[7], [8]]}), path)
    spec = {"slots": [CITY, LABEL, {"name": "tags"}, {"name": "HOUR", "type": "float"}]}
    if kind == "hive":
        spec["columns"] = ["label", "tags", "HOUR", "city"]
    artifact = feedmill.encode_slots(tmp_path / "clicks", spec=spec, store=store)
    assert feedmill.read_slots(artifact).read_all().to_pylist() == [
        {"city": city, "label": [label], "tags": [tag], "HOUR": [hour]}
        for hour, city in enumerate(FOLDERS.values())
        for label, tag in [(1, 7), (0, 8)]
    ]
    assert form_of(artifact)["notes"][0].lower() == "with city, hour from the folders"


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("label,city\n1,Rome\n", None),
        ("1,Rome\n", ["label", "city"]),
        ('{"label": 1, "city": "Rome"}\n', None),
        ("label:1 city:Rome\n", None),
    ],
)
def test_a_files_own_column_wins_over_its_folder(store, write, text, columns):
    spec = {"slots": [LABEL, CITY], "columns": columns}
    artifact = feedmill.encode_slots(write("city=Oslo/rows", text), spec=spec, store=store)
    assert column_of(artifact, "city") == [[hashed("Rome")]]


@pytest.mark.parametrize(
    ("cell", "transforms", "items"),
    [
        ("[1, 2]", {}, ["1", "2"]),
        ("[1,2,null]", {}, ["1", "2"]),
        ("[ 1  20]", {}, ["1", "20"]),
        ("['a', \"it's\", 'b, c]', None]", {}, ["a", "it's", "b, c]"]),
        ("['a' 'b']", {}, ["a", "b"]),
        (json.dumps(["é", '"', "😀\\"]), {}, ["é", '"', "😀\\"]),
        (repr(["\x7f'\"", "\\q"]), {}, ["\x7f'\"", "\\q"]),
        ("[]", {}, []),
        ("[1, 2, 3]", {"max_length": 2}, ["1", "2"]),
        ("[new york, oslo]", {"split": ","}, ["new york", "oslo"]),
        ("[new york, null, oslo]", {"max_length": 9}, ["new york", "oslo"]),
        ("[deleted]", {}, ["[deleted]"]),
        ("[1] and [2]", {}, ["[1] and [2]"]),
        ("['a]", {}, ["['a]"]),
        ("[a],[b]", {"split": ","}, ["[a]", "[b]"]),
        ("[1]|[2]", {"split": "|"}, ["[1]", "[2]"]),
        ("[CLS] 1 [SEP]", {"split": " "}, ["[CLS]", "1", "[SEP]"]),
        ("[1, 2]", {"split": "|"}, ["[1, 2]"]),
    ],
)
def test_which_cells_in_brackets_are_lists(job, write, tmp_path, cell, transforms, items):
    pq.write_table(pa.table({"query": ["plain", cell], "label": [0, 1]}), tmp_path / "rows.parquet")
    for source in (write("rows.tsv", f"query\tlabel\nplain\t0\n{cell}\t1\n"), tmp_path / "rows.parquet"):
        artifact = job(source, QUERY | transforms, LABEL)
        assert column_of(artifact, "query") == [[hashed("plain")], [hashed(item) for item in items] or [2]]
        assert column_of(artifact, "label") == [[0], [1]]


def test_a_vector_in_brackets_fills_a_dense_slot(job):
    slot = {"name": "vector", "type": "float", "width": 2}
    assert column_of(job('vector,y\n"[0.5, -1e3]",1\n[1. 2.],1\n', slot), "vector") == [[0.5, -1000], [1, 2]]
    with pytest.raises(DataError, match="line 2: slot vector: its width is 2, but the count of its values is 3"):
        job("vector,y\n[1 2 3],1\n", slot)


@pytest.mark.parametrize(
    ("text", "described"),
    [
        ("x;label\n5;1\n", {"separator": ";", "header": True, "columns": [["x", "skipped"], ["label", "label"]]}),
        ('{"label": 1}\n', {"format": "JSON Lines", "columns": [["label", "label"]]}),
        ("label:1 x:5\n", {"format": "slot:value", "columns": [["label", "label"]]}),
    ],
)
def test_the_manifest_says_how_a_file_was_read(job, text, described):
    assert described.items() <= form_of(job(text, LABEL)).items()
