"""``format="arrow"`` holds what the text does."""

import pyarrow as pa
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from feedmill.report.page import artifact_page
from tests.support import SAMPLES, contents, rows_of, run_sharded

CSV = "key,ids,more,x,y,city\n" + "".join(
    f"k{n},{'|'.join(str(n + 5 * i) for i in range(n % 4))},{n % 2 * '7'},{n / 7},{n % 3 or ''},c{n % 5}\n"
    for n in range(1, 2000)
)
SLOTS = [
    {"name": "ids", "columns": ["ids", "more"], "split": "|", "pad": 1},
    {"name": "padded", "columns": ["ids"], "split": "|", "width": 3, "pad": 9},
    {"name": "numbers", "type": "float", "columns": ["x", "y"], "fill": -1},
    {"name": "sparse", "type": "float", "columns": ["ids"], "split": "|", "pad": 0.5},
    {"name": "cross", "cross": [{"column": "ids", "split": "|"}, "city"], "hash": {"function": "xxh64"}, "pad": 1},
    {"name": "city", "vocabulary": {}},
]


class Samples(feedmill.MultiSlotDataGenerator):
    """Only the last line shows that ``late`` holds floats and ``ids`` varies, and that one row is bad."""

    def generate_sample(self, line):
        number = int(line)
        late = [0.5] if number == 30_000 else [number]
        ids = [-1] if number == 77 else [number] * (1 + number // 30_000)
        return lambda: [[("ins_id", [f"é{number}"]), ("content", ["word"]), ("late", late), ("ids", ids)]]


def words_of(line):
    """Return the values of each slot in a line of text."""
    words = iter(line.decode().split())
    return [[next(words) for _ in range(int(count))] for count in words]


def assert_same_rows(arrow, text):
    found = rows_of(arrow)
    assert feedmill.read_slots(arrow).read_all().to_pylist() == found
    for row, line in zip(found, rows_of(text), strict=True):
        for value, words in zip(row.values(), words_of(line), strict=True):
            if isinstance(value, str):
                assert [value] == words
            elif isinstance(value[0], int):
                assert value == list(map(int, words))
            else:
                assert value == pytest.approx(list(map(float, words)), rel=1e-7)
    assert arrow.details == text.details


@pytest.mark.parametrize("instance_id", [None, "key"])
def test_a_spec_gives_the_same_rows(store, write, instance_id):
    settings = {"spec": {"slots": SLOTS}, "store": store, "instance_id": instance_id}
    text = feedmill.encode_slots(write("rows.csv", CSV), name="text", **settings)
    arrow = feedmill.encode_slots(
        write("rows.csv", CSV), name="text", format="arrow", partition="arrow", freeze=True, **settings
    )
    assert_same_rows(arrow, text)
    assert [file.path for file in arrow.manifest.files] == ["_blocks.msgpack", "part-00000.arrow"]
    assert b"0.14285715" in artifact_page(store, arrow)


@pytest.mark.parametrize("shards", [0, 2])
def test_a_generator_gives_the_same_rows(store, write, shards):
    source = write("numbers.txt", "".join(f"{number}\n" for number in range(1, 30_001)))
    settings = {"source": source, "generator": f"{__file__}:Samples", "store": store, "max_bad_rows": 1}
    text = feedmill.encode_slots(name="text", **settings)
    if shards:
        arrow = run_sharded(feedmill.encode_slots, shards, format="arrow", **settings)
    else:
        arrow = feedmill.encode_slots(format="arrow", **settings)
    assert_same_rows(arrow, text)
    assert feedmill.read_slots(arrow).schema.types[2:] == [pa.list_(pa.float32(), 1), pa.list_(pa.uint64())]


def test_parts_do_not_depend_on_threads_and_shards_give_the_same_rows(store, write):
    source = write("clicks.tsv", (SAMPLES / "clicks.tsv").read_text() * 60)
    settings = {"source": source, "spec": "criteo", "format": "arrow", "part_size": "2MB", "store": store}
    one, three = (feedmill.encode_slots(threads=count, reuse=False, **settings) for count in (1, 3))
    assert contents(one) == contents(three)
    assert one.stats["parts"] == len(one.data_files) > 1
    sharded = run_sharded(feedmill.encode_slots, 2, reuse=False, **settings)
    assert feedmill.read_slots(sharded).read_all() == feedmill.read_slots(one).read_all()


def test_arrow_is_neither_gzipped_nor_shuffled(store):
    settings = {"source": SAMPLES / "clicks.tsv", "spec": "criteo", "format": "arrow", "store": store}
    with pytest.raises(SettingsError, match="gzip is for text"):
        feedmill.encode_slots(gzip=True, **settings)
    with pytest.raises(DataError, match="A Loader reads it as it is"):
        feedmill.shuffle_base64(feedmill.encode_slots(**settings), store=store)
