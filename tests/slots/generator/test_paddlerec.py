"""Readers in the shapes that PaddleRec's have run with only their import changed."""

import pytest

import feedmill
from feedmill.errors import SettingsError
from tests.slots.rows import values_of
from tests.support import lines_of

READER = """
import feedmill as fleet

class Reader(fleet.MultiSlotDataGenerator):
    {}

    def generate_sample(self, line):
        def reader():
            yield zip(["item"], [[int(line) + self.offset]])
        return reader

if __name__ == "__main__":
    raise SystemExit("The main block reads sys.argv.")
"""
INIT_CONFIG = 'def init(self, config): self.offset = config.get("runner.offset", 10)'
CONSTRUCTOR = "def __init__(self, config): fleet.MultiSlotDataGenerator.__init__(self); self.config = config\n    "


@pytest.fixture
def encode(store, write):
    def encode(methods, arguments=None):
        generator = f"{write('reader.py', READER.format(methods))}:Reader"
        return feedmill.encode_slots(
            write("rows", "4\n5\n"), generator=generator, generator_args=arguments, store=store, threads=1
        )

    return encode


@pytest.mark.parametrize(
    ("methods", "arguments"),
    [
        (INIT_CONFIG, None),
        (INIT_CONFIG.replace("10", "0"), {"runner.offset": 10}),
        (INIT_CONFIG.replace("10", "0"), {"config": {"runner.offset": 10}}),
        ("def init(self): self.offset = 10", None),
        ("def setup(self, offset): self.offset = offset", {"offset": 10}),
        (f"def __init__(self): self.offset = 0\n    {INIT_CONFIG}", None),
        (f"{CONSTRUCTOR}def init(self): self.offset = self.config", {"config": 10}),
        ("def __init__(self): self.offset = 5; self.init()\n    def init(self): self.offset *= 2", None),
    ],
)
def test_init_is_called_once_with_what_it_takes(encode, methods, arguments):
    assert values_of(encode(methods, arguments)) == [14, 15]


def test_an_argument_that_init_does_not_take_is_named(encode):
    with pytest.raises(SettingsError, match="unexpected keyword argument 'offest'"):
        encode("def init(self, offset=0): self.offset = offset", {"offest": 1})


def test_an_instance_id_may_have_a_content(store, write):
    class Reader(feedmill.MultiSlotStringDataGenerator):
        def generate_sample(self, line):
            instance, content, query = line.rstrip("\n").split("\t")
            return lambda: [zip(["insid", "content", "query"], [[instance], [content], query.split(",")], strict=True)]

    artifact = feedmill.encode_slots(write("rows", "a-1\tshoes\t0.5,1\n"), generator=Reader, store=store)
    assert lines_of(artifact) == [b"1 a-1 1 shoes 2 0.5 1"]
    rows = feedmill.read_slots(artifact).read_all().to_pylist()
    assert rows == [{"instance_id": "a-1", "content": "shoes", "query": [0.5, 1]}]
