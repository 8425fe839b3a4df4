"""Each form of input."""

import gzip
import random
import struct
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.params.support import in_rocksdb
from tests.support import rejects_of


@pytest.mark.parametrize(
    "text",
    [
        "2 3\n7 0.5 1 2 \n8 -1 0 3 \n",
        "\ufeff7\t0.5\t1\t2\r\n\r\n8\t-1\t0\t3",
        "\n2;3;;\n7;0.5;1;2\n8;-1;0;3\n",
        "7\t0.5 1 2\n8\t-1 0 3\n",
        "7, 0.5, 1, 2\n8, -1, 0, 3\n",
        'Key;a;b;c\n"7";"0.5";1;2;\n;;;\n8;-1;0;3;\n',
        ",0,1,2\n7,5e-1,1.,+2\n8,-1.0,0,3\n",
    ],
)
def test_plain_text_as_people_save_it(swap, served, text):
    assert swap(text).stats["keys"] == 2
    assert served([7, 8]) == [[0.5, 1, 2], [-1, 0, 3]]


def test_a_first_line_that_could_be_either_needs_the_header_setting(swap):
    for text in ("1 1\n7 0.5\n", "3 16\n"):
        with pytest.raises(SettingsError, match="Set header"):
            swap(text)
    assert [swap("1 1\n7 0.5\n", header=header).stats["keys"] for header in (True, False)] == [1, 2]


def test_integers_are_feasigns_only_if_all_keys_are(swap, served, write):
    swap("-1 1 1\n9223372036854775808 2 2\n")
    assert served([2**64 - 1, -1, -(2**63), 5]) == [[1, 1], [1, 1], [2, 2], None]
    for wrong in (["-1"], [1.0], [2**64], 5, [[1]]):
        with pytest.raises(TypeError):
            served(wrong)
    swap(b'5 2\n7 1 1 \n007 2 2 \n"\xff 3 3 \n. .  . 4 4\n, 5 5\n', key_kind="text", encoding="bytes")
    assert served(["7", "007", b'"\xff', ". .  .", ",", ""]) == [[1, 1], [2, 2], [3, 3], [4, 4], [5, 5], None]
    with pytest.raises(TypeError):
        served([7])


def test_one_late_word_makes_all_keys_text(store, write, served):
    files = [write("a", "1 1 1\n2 bad 2\n"), write("b.gz", gzip.compress(b"word 3 3\n1 4 4\n"))]
    stats = feedmill.swap_params(files, store=store, name="table", max_bad_rows=1).stats
    assert (stats["rows_in"], stats["bad_rows"], stats["repeated_keys"]) == (4, 1, 1)
    assert served(["1", "word"]) == [[4, 4], [3, 3]]


def test_pairs_that_would_join_to_one_text_do_not_collide(swap, served):
    swap("1 23 0.5\n12 3 -0.25\n", format="slotted")
    assert served([1, 12, 123], [23, 3, 0]) == [[0.5], [-0.25], None]


def test_bad_rows_in_later_blocks_are_rejected_with_their_lines(swap):
    lines = [f"{key} {key % 7} {' '.join(['0.123456'] * (1 + key % 7))}" for key in range(60_000)]
    bad = {3: "3 x 1", 30_000: "5 0 1 2", 45_000: "5", 59_999: "6 0 inf"}
    table = swap(
        "\n".join(bad.get(number, line) for number, line in enumerate(lines)), format="slotted", max_bad_rows=4
    )
    assert {row["line"] - 1: row["text"] for row in rejects_of(table)} == bad
    assert table.stats["keys"] == len(lines) - len(bad)


def test_values_are_correctly_rounded(swap, served):
    rng = random.Random(0)
    texts = ["16777217", "16777219.", "8388608.5", "8388609.5", "-0", ".5", "1e-45", "0.0"]
    for _ in range(3000):
        low = np.float32(rng.uniform(-1, 1) * 10 ** rng.randint(-3, 8))
        midpoint = (float(low) + float(np.nextafter(low, np.float32(np.inf)))) / 2
        texts.append(f"{midpoint:.{rng.randint(0, 30)}{rng.choice('ffe')}}")

    def nearest(text):
        """Return the closest float32, and of two the even one."""
        exact = Fraction(text)
        near = np.float32(text)
        choices = [near, *np.nextafter(near, np.array([-np.inf, np.inf], np.float32))]
        return min(choices, key=lambda value: (abs(Fraction(float(value)) - exact), value.view(np.uint32) & 1))

    swap(f"1 {' '.join(texts)}\n")
    assert served([1]) == [[nearest(text) for text in texts]]


@pytest.mark.parametrize(
    "cell", ["-", ".", "-.", "1.2.3", "1-2", "--1", "0,5", "1e", "0x10", "1234567.12345678x", "\uff11"]
)
def test_what_is_no_number_is_refused(swap, cell):
    with pytest.raises(DataError, match="line 2: expected a finite float32"):
        swap(f"1 1 1\n2 {cell} 1\n3 1 1\n")


def test_paddles_dump(swap, served):
    rows = "18446744073709551615 6048 0 1.2 35 2 -0.125 0.004 0.25 -2.5e-01 0.3\n42 -1 3 0 1 0 0.5 0\n"
    table = swap(gzip.compress(rows.encode()), "part-000-00000.gz", format="paddle", embedx_dim=2)
    assert served([-1, 42]) == [[35, 2, -0.125, 0.25, -0.25], [1, 0, 0.5, 0, 0]]
    assert in_rocksdb(table)[struct.pack(">QI", 42, 0)] == [1, 0, 0.5]
    adam = "42 1 0 0 9 1 2 0 0 0 0 3 4 0 0 0 0 0 0\n-1 1 0 0 7 1 2 0 0 0 0\n"
    with pytest.raises(DataError, match="line 1: expected 8 or 11 fields, for embedx_dim=2, embed_state=1"):
        swap(adam, format="paddle", mode="delta", embedx_dim=2)
    swap(adam, format="paddle", mode="delta", embedx_dim=2, embed_state=4, embedx_state=6)
    assert served([-1, 42]) == [[7, 1, 2, 0, 0], [9, 1, 2, 3, 4]]


def test_parquet_rows_are_checked_too(store, tmp_path, served):
    rows = {"key": ["a", None, "c", "d", "e"], "vector": [[1.0, 2.0], [1.0, 2.0], [1.0], [1.0, None], [3.0, 4.0]]}
    pq.write_table(pa.table(rows), tmp_path / "vectors.parquet")
    with pytest.raises(DataError, match=r"vectors\.parquet line 2: the key is empty"):
        feedmill.swap_params(tmp_path / "vectors.parquet", store=store)
    feedmill.swap_params(tmp_path / "vectors.parquet", max_bad_rows=3, store=store, name="table")
    assert served(list("ace")) == [[1, 2], None, [3, 4]]


def test_parquet_with_other_columns_slots_and_wide_vectors(store, tmp_path):
    vectors = np.random.default_rng(0).standard_normal((1200, 4100), np.float32)
    ids = np.arange(1200)[::-1] * -7
    slots = np.arange(1200) % 3
    path = tmp_path / "vectors.parquet"
    columns = {"id": ids.astype(str), "slot": slots, "emb": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 4100)}
    pq.write_table(pa.table(columns), path, use_dictionary=False)
    with pytest.raises(SettingsError, match='It has: "id", "slot", "emb"'):
        feedmill.swap_params(path, store=store, key_column="item")
    artifact = feedmill.swap_params(path, store=store, name="table", key_column="id", vector_column="emb")
    assert len(list(artifact.path.glob("db/*.sst"))) == 2
    assert np.array_equal(feedmill.ParamDict(store, "table").get(ids, slots)[0], vectors)


def test_a_repeated_key_in_an_artifact_is_an_error(store):
    with store.publish("twice") as draft:
        pq.write_table(pa.table({"key": [5, 5], "vector": [[1.0], [2.0]]}), draft.path / "part.parquet")
    with pytest.raises(DataError, match='key "5" more than once'):
        feedmill.swap_params(draft.reference, store=store)


def test_arrays_in_memory(store, served):
    def swap(*arrays, **settings):
        return feedmill.swap_params(arrays, store=store, name="table", **settings)

    vectors = np.arange(4, dtype=np.float16).reshape(2, 2).T
    first = swap([-1, 2**63], vectors)
    assert swap([-1, 2**63], vectors).version == first.version
    assert served([-1, 2**63]) == [[0, 2], [1, 3]]
    vectors[0, 0] = 9
    assert swap([-1, 2**63], vectors).version != first.version
    swap(np.array([5, 5], np.int32), [1, 2], [[7], [8, 9]], mode="delta")
    assert served([5, 5, -1], [1, 2, 0]) == [[7, 0], [8, 9], [9, 2]]
    swap(["a", b"\xff"], vectors, key_kind="text")
    assert served([b"\xff"]) == [[1, 3]]
    with pytest.raises(DataError, match=r'the arrays line 2: expected a finite .* found inf: "b"'):
        swap(["a", "b"], [[1, 1], [1, np.inf]])
    for wrong in [([1, 2], [[1.0]]), ([1.5], [[1.0]]), ([1], [1.0]), ([1], [1], [1], [[1.0]]), (vectors,)]:
        with pytest.raises((SettingsError, DataError)):
            swap(*wrong)


def test_a_users_parser(swap, served, write):
    def parse(line):
        if not line.startswith("#"):
            key, values = line.split("=")
            return tuple(map(int, key.split(":"))), values.split(",")
        return None

    text = "# comment\n1:2=0.5,1\r\n\n-1:3=2\noops\n4:2=x,1\n5:2=1\n6:2=1,1\n"
    with pytest.raises(DataError, match=r'line 5: the parser raised ValueError.*: "oops"'):
        swap(text, parser=parse)
    table = swap(text, parser=parse, max_bad_rows=3)
    assert [row["line"] for row in rejects_of(table)] == [5, 6, 7]
    assert served([1, -1], [2, 3]) == [[0.5, 1], [2, 0]]
    script = write("parsing.py", "def parse(line):\n    return line, [len(line), 0]\n")
    swap("title\na b\n7\n", parser=f"{script}:parse", header=True, key_kind="text")
    assert served(["a b", "7", "title"]) == [[3, 0], [1, 0], None]
    with pytest.raises(DataError, match="skipped every line"):
        swap("1\n", parser=lambda line: None)
