"""Vectors as warehouses, notebooks and public sites write them: one reading, or a question."""

import gzip
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.support import rejects_of


@pytest.fixture
def load(store):
    return lambda source, **settings: feedmill.swap_params(source, store=store, name="table", **settings)


@pytest.fixture
def parquet(tmp_path):
    def parquet(name, columns):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path)
        return path

    return parquet


def roles_in(artifact):
    (form,) = artifact.manifest.reading["forms"]
    return dict(map(tuple, form["columns"]))


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("item_id,e0,e1\n501,0.25,0.5\n502,0.75,1.5\n", {}),
        (",item_id,e0,e1\n0,501,0.25,0.5\n1,502,0.75,1.5\n", {"key_column": "item_id"}),
        (",item_id,e0,e1\n0,501,0.25,0.5\n1,502,0.75,1.5\n", {}),
        ("e0,item_id,e1\n0.25,501,0.5\n0.75,502,1.5\n", {"key_column": "item_id"}),
        ("id,title,e0,e1,day\n501,Up,0.25,0.5,3\n502,It,0.75,1.5,\n", {"vector_column": "e*"}),
        ("0.25 0.5 501\n0.75 1.5 502\n", {"key_column": 2}),
        ('id,embedding\n501,"[0.25, 0.5]"\n502,"[0.75, 1.5]"\n', {}),
        ('id,embedding,title\n501,"[0.25\n 0.5 ]",Up\n502,"[ 0.75 1.5]",It\n', {}),
        ('id,a,b\n501,"[9, 9]","{0.25,0.5}"\n502,"[9, 9]","{0.75,1.5}"\n', {"vector_column": "b"}),
        ("501\t[0.25, 0.5]\n502\t[0.75, 1.5]\n", {}),
        ("501\t0.25,0.5\n502\t0.75,1.5\n", {}),
        ("501 0.25,0.5\n502 0.75,1.5\n", {"separator": " "}),
        ("501 [0.25, 0.5]\n502 [0.75, 1.5]\n", {}),
        ("501,[0.25,0.5]\n502,[0.75,1.5]\n", {}),
        ("id,vector\n501,0.25 0.5\n502,0.75 1.5\n", {}),
        ("501\x010.25\x020.5\n502\x010.75\x021.5\n", {}),
        ("501::0.25::0.5\n502::0.75::1.5\n", {"separator": "::"}),
        ("id;v\n501;[0,25 0,5]\n502;[0,75 1,5]\n", {"decimal": ","}),
    ],
)
def test_columns_by_name_and_vectors_in_one_cell(swap, served, text, settings):
    table = swap(text, **settings)
    assert (table.stats["keys"], served([501, 502])) == (2, [[0.25, 0.5], [0.75, 1.5]])


@pytest.mark.parametrize("settings", [{"key_column": "word"}, {}])
def test_the_key_need_not_be_first(swap, served, settings):
    table = swap("x,y,word\n0.25,0.5,apple\n0.75,1.5,pear\n", **settings)
    assert served(["apple", "pear"]) == [[0.25, 0.5], [0.75, 1.5]]
    assert roles_in(table) == {"x to y": "vector", "word": "key"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.25\t-0.5\t0.125\n-0.75\t0.375\t0.5\n0.625\t0.875\t-0.25\n", "key"),
        ("2.5e-01 -5.0e-01\n1.0e+00 3.7e-01\n", "key"),
        ('"[0.25, 0.5]"\n"[0.75, 1.5]"\n', "key"),
        ("".join(f"{row % 2} 0.{row} 0.5\n" for row in range(100)), "2 keys in 100 rows"),
        ("user_id,item_id,e0\n7,501,0.5\n7,502,0.25\n8,501,0.75\n", "_column"),
    ],
)
def test_a_column_that_is_no_key_is_not_taken_for_one(swap, text, message):
    with pytest.raises((SettingsError, DataError), match=message) as error:
        swap(text, max_bad_rows=5)
    assert "max_bad_rows" not in str(error.value)


def test_a_key_column_that_was_named_may_repeat(swap):
    text = "".join(f"{row % 2} 0.{row} 0.5\n" for row in range(100))
    assert swap(text, key_column=0).stats["repeated_keys"] == 98
    assert swap(f"key a b\n{text}").stats["repeated_keys"] == 98


def test_a_list_that_is_no_dense_vector_is_a_bad_row(swap):
    lists = ["[1, 2, 3]", "[1, , 3]", "[1, 2, 3", "[1 ... 3]", "(3,[0],[1])", "[1, 2]", "[]", "", "[4, 5, 6]"]
    table = swap("".join(f"{key}\t{cell}\n" for key, cell in enumerate(lists)), max_bad_rows=7)
    assert [row["line"] for row in rejects_of(table)] == list(range(2, 9))


def test_a_decimal_comma_is_no_list(swap):
    with pytest.raises((DataError, SettingsError), match="decimal"):
        swap("ant;0,5\nbee;1,25\n")


def test_slots_come_from_folders_or_from_a_column(load, swap, served, parquet, write, tmp_path):
    for slot in (1, 2):
        parquet(f"p/slot={slot}/a.parquet", {"key": [7], "vector": [[0.5] * slot]})
        write(f"t/day=3/slot={slot}/a.txt", "7" + " 0.25" * slot)
    load(tmp_path / "p")
    assert served([7, 7, 7], [0, 1, 2]) == [None, [0.5, 0], [0.5, 0.5]]
    load(tmp_path / "t")
    assert served([7, 7, 7], [0, 1, 2]) == [None, [0.25, 0], [0.25, 0.25]]
    swap("slot,key,a,b\n2,7,1.5,2.5\n2,8,1.5,2.5\n", mode="delta")
    load([], deletes=write("d/slot=1/keys.txt", "7\n").parents[1], mode="delta")
    assert served([7, 7, 8], [1, 2, 2]) == [None, [1.5, 2.5], [1.5, 2.5]]


@pytest.mark.parametrize("settings", [{"key_column": "word", "vector_column": "vector.values"}, {}])
def test_sparks_struct_dense_or_sparse(load, served, parquet, settings):
    vectors = [
        {"type": 1, "size": None, "indices": None, "values": [0.25, 0.5, 1.0]},
        {"type": 0, "size": 3, "indices": [2], "values": [4.0]},
        {"type": 0, "size": 3, "indices": [], "values": []},
        {"type": 0, "size": 3, "indices": [3], "values": [4.0]},
        None,
    ]
    table = load(parquet("udt.parquet", {"word": list("abcde"), "vector": vectors}), max_bad_rows=2, **settings)
    assert served(list("abcde")) == [[0.25, 0.5, 1], [0, 0, 4], [0, 0, 0], None, None]
    assert roles_in(table)["vector.values"] == "vector"


@pytest.mark.parametrize(
    "columns",
    [
        {"item_id": [501, 502], "e0": [0.25, 0.75], "e1": [0.5, 1.5]},
        {"embedding": [[0.25, 0.5], [0.75, 1.5]], "title": ["Up", "It"], "id": [501, 502]},
        {"id": [501, 502], "emb": ["[0.25, 0.5]", "[0.75, 1.5]"]},
        {"id": [0, 1], "key": [501, 502], "other": [[9.0], [9.0]], "vector": [[0.25, 0.5], [0.75, 1.5]]},
    ],
)
def test_a_table_of_other_columns(load, served, parquet, columns):
    load(parquet("no suffix", columns))
    assert served([501, 502]) == [[0.25, 0.5], [0.75, 1.5]]


def word2vec_binary(words, vectors, row_end=b"\n"):
    rows = [word + b" " + vector.astype("<f4").tobytes() + row_end for word, vector in zip(words, vectors, strict=True)]
    return b"%d %d\n" % vectors.shape + b"".join(rows)


@pytest.mark.parametrize(("count", "dim"), [(2, 3), (40_000, 1), (900, 300)])
@pytest.mark.parametrize("row_end", [b"\n", b""])
def test_word2vecs_binary_form(store, swap, count, dim, row_end):
    words = [b"</s>", *(f"wörd_{number}".encode() for number in range(1, count))]
    vectors = np.random.default_rng(0).standard_normal((count, dim), np.float32)
    content = word2vec_binary(words, vectors, row_end)
    table = swap(content if row_end else gzip.compress(content, 1))
    assert np.array_equal(feedmill.ParamDict(store, "table").get(words)[0], vectors)
    assert table.manifest.reading["forms"][0]["format"] == "word2vec binary"


def test_a_binary_file_is_held_to_its_counts_and_its_encoding(swap, served):
    content = word2vec_binary([b"ant", b"caf\xe9"], np.array([[0.25, 0.5], [1, 2]]))
    for wrong, message in [
        (content[:-3], "announces 2 rows, but the file has 1"),
        (content + b"cat " + struct.pack("<2f", 1, 2), "announces 2 rows, but the file has 3"),
        (content + b"cat", "goes on after"),
    ]:
        with pytest.raises(DataError, match=message):
            swap(wrong, encoding="bytes")
    with pytest.raises(DataError, match="line 3: expected utf-8"):
        swap(content)
    swap(content, encoding="cp1252")
    assert served(["café"]) == [[1, 2]]


def test_a_numpy_file_is_named_with_the_way_in(load, tmp_path):
    np.save(tmp_path / "v.npy", np.ones((4, 3), np.float32))
    with pytest.raises(DataError, match=r"\.npy.*\(keys, vectors\)"):
        load(tmp_path / "v.npy")


def test_floats_as_keys_are_named_for_what_they_are(load, swap):
    swap("1 1 1\n2 2 2\n3 3 3\n")
    for deletes in ([1.0], np.array([1.0, 2.0]), [1, None]):
        with pytest.raises(SettingsError, match=r"a key is an integer or text, not (1\.0|None)"):
            load([], deletes=deletes, mode="delta")


@pytest.mark.parametrize("text", ["2.0\n", "2.0\n3\n"])
def test_a_float_in_a_file_of_deletes_is_a_bad_row(load, swap, write, text):
    swap("1 1 1\n2 2 2\n3 3 3\n")
    with pytest.raises(DataError, match="line 1: expected a 64-bit integer"):
        load([], deletes=write("deletes", text), mode="delta")


@pytest.mark.parametrize("stray", ["3.0", "NULL", "\\N", "nan"])
def test_a_stray_among_integer_keys_does_not_make_them_text(swap, served, stray):
    text = "".join(f"{key},0.5\n" for key in [*range(10, 60), stray])
    with pytest.raises(DataError, match="line 51"):
        swap(text)
    swap(text, max_bad_rows=1)
    assert served([10]) == [[0.5]]


@pytest.mark.parametrize("first", ["3.0", "NULL", "nan", "7"])
def test_those_are_words_in_a_vocabulary(swap, served, first):
    words = [first, "the", "null", "1.5", ",", "\\N", '"']
    swap("".join(f"{word} 0.5 0.25\n" for word in words))
    assert served(words) == [[0.5, 0.25]] * len(words)


def test_the_files_of_a_source_may_list_a_vectors_columns_in_another_order(load, served, parquet, write):
    texts = [write("a.csv", "id,x,y\n1,0.25,0.5\n"), write("b.csv", "id,y,x\n2,0.5,0.25\n")]
    tables = [parquet("a", {"id": [1], "x": [0.25], "y": [0.5]}), parquet("b", {"y": [0.5], "id": [2], "x": [0.25]})]
    for files in (texts, tables):
        load(files)
        assert served([1, 2]) == [[0.25, 0.5]] * 2


def test_one_repeated_key_does_not_make_pandas_index_the_key(swap, served):
    swap(",UserID,e0,e1\n0,ann,0.1,0.2\n1,bo,0.25,0.5\n2,ann,0.75,1.5\n")
    assert served(["ann", "bo"]) == [[0.75, 1.5], [0.25, 0.5]]
