"""Paddle's own C++ feed reads what we write, through our proto."""

import json
import subprocess
from collections import defaultdict

import numpy as np
import pytest

import feedmill
from tests.slots.criteo import criteo_recipe
from tests.support import CHECKOUT, SAMPLES

PADDLE = CHECKOUT / ".local" / "paddle"

feeds = pytest.mark.parametrize("feed", ["queue", "memory"])


@pytest.fixture(scope="module")
def read_with_paddle():
    if not (PADDLE / ".ready").exists():
        pytest.skip("Paddle is not installed: run make paddle")
    command = [PADDLE / "bin" / "python", CHECKOUT / "tests" / "slots" / "paddle_reader.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as paddle:

        def read(artifact, feed, instance_ids=False):
            files = {"proto": artifact.path / "data_feed.proto", "files": artifact.data_files}
            request = json.dumps({"feed": feed, "instance_ids": instance_ids, **files}, default=str)
            print(request, file=paddle.stdin, flush=True)
            return json.loads(next(line for line in paddle.stdout if line.startswith("rows:")).removeprefix("rows:"))

        yield read


def values_by_name(path, name_first):
    for line in path.read_text().splitlines():
        values = defaultdict(list)
        for word in line.split():
            name, value = word.split(":")[:: 1 if name_first else -1]
            values[name].append(value)
        yield values


@feeds
@pytest.mark.parametrize("settings", [{}, {"gzip": True, "part_size": "20kB"}], ids=["plain", "gzip"])
def test_criteo(read_with_paddle, store, feed, settings):
    artifact = feedmill.encode_slots(SAMPLES / "clicks.tsv", spec="criteo", store=store, **settings)
    expected = [criteo_recipe(line) for line in (SAMPLES / "clicks.tsv").read_text().splitlines()]
    assert read_with_paddle(artifact, feed) == expected == feedmill.read_slots(artifact).read_all().to_pylist()


@feeds
def test_a_gzip_part_of_several_members(read_with_paddle, job, write, feed):
    sources = [write(f"rows-{number}", f"id\n{number}\n") for number in (1, 2, 3)]
    assert read_with_paddle(job(sources, {"name": "id"}, gzip=True), feed) == [{"id": [1]}, {"id": [2]}, {"id": [3]}]


@feeds
def test_a_vocabulary_with_its_unknown_and_padding_ids(read_with_paddle, job, feed):
    tags = {"name": "tags", "split": "|", "vocabulary": {"min_count": 2}, "pad": 2}
    artifact = job("label,tags\n0,a|b|a\n1,\n", {"name": "label", "dense": True}, tags)
    assert read_with_paddle(artifact, feed) == [{"label": [0], "tags": [3, 1, 3]}, {"label": [1], "tags": [2]}]


def test_instance_ids(read_with_paddle, job):
    artifact = job("id,x\nrow-1,5\nrow-2,6\n", {"name": "x"}, instance_id="id")
    assert read_with_paddle(artifact, "memory", instance_ids=True) == [{"x": [5]}, {"x": [6]}]


@feeds
def test_a_generator(read_with_paddle, store, write, feed):
    class Squares(feedmill.MultiSlotDataGenerator):
        def generate_sample(self, line):
            n = int(line)
            return lambda: [[("odd", [n % 2 == 1]), ("ids", [2**64 - 1] * n), ("x", [-n, 1e-7 if n > 1 else 0])]]

    artifact = feedmill.encode_slots(write("rows", "1\n2\n"), generator=Squares, store=store)
    assert read_with_paddle(artifact, feed) == [
        {"odd": [1], "ids": [2**64 - 1], "x": [-1, 0]},
        {"odd": [0], "ids": [2**64 - 1] * 2, "x": [-2, float(np.float32(1e-7))]},
    ]


@feeds
def test_paddlerecs_slot_value_text(read_with_paddle, job, public_data, feed):
    source = public_data / "slots" / "paddlerec-criteo-named.txt"
    dense = {"name": "dense_feature", "type": "float", "width": 13}
    artifact = job(source, {"name": "click", "dense": True}, *({"name": slot} for slot in range(1, 27)), dense)
    expected = [
        {
            name: np.array(values, np.float32 if name == "dense_feature" else int).tolist()
            for name, values in row.items()
        }
        for row in values_by_name(source, name_first=True)
    ]
    assert read_with_paddle(artifact, feed) == expected


@feeds
def test_paddlerecs_feasign_slot_text(read_with_paddle, job, public_data, feed):
    source = public_data / "slots" / "paddlerec-slot-dnn.txt"
    slots = {"name": 1, "dense": True}, *({"name": slot, "pad": 1} for slot in range(2, 302))
    artifact = job(source, *slots, expect={"*.fill_rate": "any"})  # Its ten rows leave 30 slots empty.
    expected = [
        {str(slot): list(map(int, row[str(slot)])) or [1] for slot in range(1, 302)}
        for row in values_by_name(source, name_first=False)
    ]
    assert read_with_paddle(artifact, feed) == expected
