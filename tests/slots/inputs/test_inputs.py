"""Every kind of input gives the lines that the same rows give as TSV."""

import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import DataError, FeedmillError
from tests.slots.rows import listed
from tests.support import SAMPLES, lines_of, rejects_of, run_sharded

SLOTS = [
    {"name": "label", "dense": True},
    {"name": "user", "hash": {}, "fill": "nobody"},
    {"name": "shop", "hash": {"prefix": "shop"}, "pad": 1},
    {"name": "items", "max_length": 3, "pad": 1},
    {"name": "tags", "vocabulary": {}, "pad": 2},
    {"name": "price", "type": "float", "fill": -1, "divide_by": 4},
    {"name": "both", "cross": [{"column": "price", "buckets": [5]}, "tags"], "hash": {}, "pad": 1},
]
SPLIT_SLOTS = [{**slot, "split": "|"} if slot["name"] in ("items", "tags", "both") else slot for slot in SLOTS]
TYPES = {"items": pa.list_(pa.uint64()), "tags": pa.list_(pa.string())}


def make_rows(count, filler=""):
    rng = random.Random(0)
    return [
        {
            "label": rng.randint(0, 1),
            "user": rng.choice([None, "2025-01-01", "007", "zoë" * 30]),
            "shop": rng.choice([None, -17, 10**12]),
            "items": [rng.choice([5, 2**64 - 1]) for _ in range(rng.randint(0, 5))],
            "tags": rng.choice([None, [], ["a"], ["b", "猫"]]),
            "price": rng.choice([None, 0, 2.5, 1e9]),
            "unused": filler,
        }
        for _ in range(count)
    ]


def as_tsv(rows):
    lines = ["\t".join("|".join(map(str, listed(value))) for value in row.values()) for row in rows]
    return "\n".join(["\t".join(rows[0]), *lines])


def as_json(rows):
    return "\n".join(json.dumps({key: value for key, value in row.items() if value is not None}) for row in rows)


def as_named(rows, form):
    words = ([form.format(name, item) for name, value in row.items() for item in listed(value)] for row in rows)
    return "\n".join(map(" ".join, words))


def as_parquet(rows, row_group_size=None, **types):
    types = TYPES | types
    table = pa.table({name: pa.array([row[name] for row in rows], types.get(name)) for name in rows[0]})
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, row_group_size, compression="none", use_dictionary=False)
    return sink.getvalue().to_pybytes()


FILES = {
    "rows.jsonl": as_json,
    "rows.json.gz": lambda rows: gzip.compress(as_json(rows).encode(), 1),
    "slot-value": lambda rows: as_named(rows, "{0}:{1}"),
    "rows.parquet": as_parquet,
    "pandas.parquet": lambda rows: as_parquet(
        [{**row, "label": bool(row["label"])} for row in rows],
        row_group_size=70,
        shop=pa.float64(),
        user=pa.dictionary(pa.int8(), pa.string()),
        price=pa.float32(),
        tags=pa.large_list(pa.string_view()),
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_the_same_rows_give_the_same_lines(job, write, name):
    rows = make_rows(600, "x" * 4000)
    assert lines_of(job(write(name, FILES[name](rows)), *SLOTS)) == lines_of(job(as_tsv(rows), *SPLIT_SLOTS))


@pytest.mark.parametrize("names", [["rows.jsonl"], ["pandas.parquet"], ["slot-value", "rows.parquet", "rows.jsonl"]])
def test_shards_give_the_single_tasks_artifact(store, write, names):
    rows = make_rows(700, "x" * 4000)
    rows[500]["items"] = [0]
    slots = [*SLOTS, {"name": "scaled", "type": "float", "columns": ["price"], "fill": 0.1, "standardise": True}]
    settings = {"spec": {"slots": slots}, "store": store, "max_bad_rows": 3}
    settings["source"] = [write(name, FILES[name](rows)) for name in names]
    single = feedmill.encode_slots(name="single", **settings)
    sharded = run_sharded(feedmill.encode_slots, 3, **settings)
    assert lines_of(sharded) == lines_of(single)
    assert rejects_of(sharded) == rejects_of(single)
    assert [row["line"] for row in rejects_of(single)] == [501] * len(names)
    assert sharded.details["slot_statistics"] == single.details["slot_statistics"]
    assert sharded.details["slots"]["moments"] == single.details["slots"]["moments"]


def test_feasign_slot_text_may_start_with_an_instance_id(job):
    slots = {"name": 1, "dense": True}, {"name": 20, "pad": 9}
    text = "a-1\t0:1 7:20 5:30 8:20\n3:20\t1:1 4:30\n"
    assert lines_of(job(text, *slots)) == [b"1 0 2 7 8", b"1 1 1 9"]
    assert lines_of(job(text, *slots, instance_id="instance_id")) == [b"1 a-1 1 0 2 7 8", b"1 3:20 1 1 1 9"]
    with pytest.raises(DataError, match='line 3: expected feasign:slot, but found "7"'):
        job(f"{text}1:1 7\n", *slots)


def test_named_text_that_could_be_either_kind_needs_its_format(store, write):
    source = write("rows", "1:2 2:1 2:3\n")
    slots = [{"name": 1}, {"name": 2}]
    with pytest.raises(DataError, match="could be slot:value or feasign:slot"):
        feedmill.encode_slots(source, spec={"slots": slots}, store=store)
    artifact = feedmill.encode_slots(source, spec={"slots": slots, "format": "slot:value"}, store=store)
    assert lines_of(artifact) == [b"1 2 2 1 3"]


def test_json_keys_may_be_nested_and_change_type_and_bad_lines_are_named(job):
    good = json.dumps({"User": {"id": 2**64 - 1}, "unused": "x" * 4000})
    odd = ['{"User": {"id": "5"}}', '{"User": {"id": [6, null]}}']
    bad = {"{": "expected JSON", "null": "a JSON object", '{"User": 1}': "an object around", good * 2: "Extra data"}
    bad |= {'{"User": {"id": 1.0}}': '"1.0"', '{"User": {"id": [[1]]}}': "a list of them", "[" * 9999: "limit of 32"}
    artifact = job("\n".join([*[good] * 600, *odd, *bad]), {"name": "user.id"}, max_bad_rows=9, threads=1)
    assert lines_of(artifact) == [b"1 18446744073709551615"] * 600 + [b"1 5", b"1 6"]
    for line, (cause, row) in enumerate(zip(bad.values(), rejects_of(artifact), strict=True), 603):
        assert (row["line"], cause in row["cause"]) == (line, True), row["cause"]


@pytest.mark.parametrize(
    ("values", "slot", "message"),
    [
        ([1, -1], {}, r'line 2: slot x: expected an integer .*"-1"'),
        ([1, 0], {}, 'line 2: slot x: "0" gives 0'),
        ([1.0, 2.0**60], {}, "line 2: slot x: expected an integer"),
        ([1.0, float("nan")], {"type": "float"}, "line 2: slot x: the cell is blank"),
        ([[1.0, 2.0], [1.0, float("nan")]], {"type": "float", "width": 2}, 'line 2: slot x: expected a number.*"nan"'),
        ([[1.0], [1.0, 2.0]], {"type": "float"}, "line 2: slot x: its width is 1"),
        ([[[1]]], {}, "column x holds list"),
        ([1], {"columns": ["y"]}, "has no column 'y'"),
    ],
)
def test_what_is_wrong_in_parquet_is_named(job, write, values, slot, message):
    with pytest.raises(DataError, match=message):
        job(write("rows.parquet", as_parquet([{"x": value} for value in values])), {"name": "x", **slot})


def test_no_mean_is_fitted_on_parquet_that_is_refused(job, write, store):
    source = write("rows.parquet", as_parquet([{"id": 1, "x": 1.0}, {"id": 0, "x": 2.0}]))
    with pytest.raises(DataError, match="line 2: slot id"):
        job(source, {"name": "id"}, {"name": "x", "type": "float", "standardise": True})
    assert store.ls() == []


def test_the_pairs_of_walks_are_encoded(job, store):
    graph = feedmill.build_graph(SAMPLES / "edges.tsv", store=store)
    pairs = feedmill.sample_walks(graph, format="pairs", walks_per_node=1, walk_len=3, store=store)
    slots = [{"name": name, "vocabulary": {"name": "nodes"}} for name in ("src", "dst", "negatives")]
    rows = feedmill.read_slots(job(pairs, *slots)).read_all().to_pylist()
    nodes = pq.read_table(store.show("encode_slots.vocabulary.nodes").path)["value"].to_pylist()
    assert [{name: [nodes[id_ - 3] for id_ in ids] for name, ids in row.items()} for row in rows] == [
        {name: list(map(str, listed(value))) for name, value in row.items()}
        for row in pq.read_table(pairs.path, columns=["src", "dst", "negatives"]).to_pylist()
    ]


def test_a_struct_in_parquet_gives_dotted_columns(encode, write):
    source = write("rows.parquet", as_parquet([{"user": {"id": 4, "age": 30}}, {"user": None}]))
    assert encode(source, {"name": "user.id", "pad": 1}) == [[["4"]], [["1"]]]


def test_a_json_array_is_named(job):
    with pytest.raises(DataError, match="is one JSON array"):
        job(json.dumps([{"x": 1}], indent=1), {"name": "x"})


def test_text_in_another_encoding_is_not_hashed(job):
    with pytest.raises(DataError, match="line 3: expected UTF-8"):
        job("city\nOslo\nKöln\n".encode("cp1252"), {"name": "city", "hash": {}})


@pytest.mark.parametrize("name", ["rows.jsonl", "slot-value"])
def test_mangled_text_gives_a_result_or_a_clear_error(job, name):
    rng = random.Random(name)
    clean = FILES[name](make_rows(3)).encode()
    outcomes = set()
    slots = [slot for slot in SLOTS if "vocabulary" not in slot]
    for _ in range(60):
        index = rng.randrange(len(clean))
        data = clean[:index] + bytes(rng.choices(b':\t \n"[]{}\\\xff0', k=2)) + clean[index + rng.choice([0, 1, 9]) :]
        try:
            outcomes.add(len(feedmill.read_slots(job(data, *slots)).read_all()) > 0)
        except FeedmillError:
            outcomes.add("error")
    assert outcomes == {True, "error"}


def test_a_missing_column_is_named(encode):
    with pytest.raises(DataError, match="line 1: expected a header with the column 'b'"):
        encode("a,c\n1,2\n", {"name": "a"}, {"name": "b"})
