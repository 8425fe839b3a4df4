"""Whatever is done to an input, a job gives a result or one of its own errors, and stays inside its buffers."""

import json
import random

import pytest

import feedmill
from feedmill.errors import FeedmillError
from tests.support import SAMPLES

SPEC = {
    "slots": [
        {"name": "label", "dense": True},
        {"name": "tags", "split": "|", "hash": {"prefix": "t"}, "pad": 1},
        {"name": "price", "type": "float", "fill": 0, "log1p": True},
    ]
}
RECORD = {
    "image": str(SAMPLES / "album/pictures/1.jpg"),
    "label": [1],
    "_boundingBoxes": [1, 2, 99, 80],
    "more": {"a": 1},
}
PIECES = [
    b"",
    b"",
    b"\t",
    b",",
    b" ",
    b'"',
    b"\n",
    b"\r",
    b"#",
    b"-",
    b"0",
    b"9" * 21,
    b"e99",
    b".",
    b"=",
    b"\xff",
    b"\0",
]
PIECES += [b"{}", b"[]", b"null"]
CASES = {
    "base64": (feedmill.shuffle_base64, {}, b"1\tQUJD\n22\tQUI=\n3\tQ-_D\n"),
    "slots": (feedmill.encode_slots, {"spec": SPEC}, b'label,tags,price\n1,a|b,0.5\n0,"c",\n'),
    "edges": (feedmill.build_graph, {}, b"src,dst,weight\n1,2,0.5\n2,3,1\n"),
    "bare edges": (feedmill.build_graph, {"num_nodes": 9}, b"1 2\n2 3\n"),
    "vectors": (feedmill.swap_params, {}, b"2 2\n1 0.5 1e-3\n-2 3 4\n"),
    "slotted": (feedmill.swap_params, {"format": "slotted"}, b"1 2 0.5\n3 4 1\n"),
    "record": (feedmill.augment_album, {"box_format": "xyxy", "image_format": "jpeg"}, json.dumps(RECORD).encode()),
    "picture": (feedmill.augment_album, {"crop": 8}, (SAMPLES / "album/pictures/0.jpg").read_bytes()),
}


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("case", CASES)
def test_mangled_input(store, write, case):
    job, settings, clean = CASES[case]
    rng, outcomes = random.Random(case), set()
    for attempt in range(120):
        data = bytearray(clean)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice([0, 0, 1, 2, 6])] = rng.choice(PIECES)
        source = write("0.json" if case == "record" else "input", data)
        try:
            job(source, store=store, partition=attempt, max_bad_rows=attempt % 3, **settings).verify()
            outcomes.add("result")
        except FeedmillError:
            outcomes.add("error")
    assert outcomes == {"result", "error"}
