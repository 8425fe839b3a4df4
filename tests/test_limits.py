"""Input at a stated limit is read. Input far past one is refused by name, within a cap on CPU time and memory."""

import gzip
import io
import json
import struct
import sys
import zlib
from pathlib import Path

import pyarrow as pa
import pytest
from PIL import Image

import feedmill
from tests.support import FEEDMILL, SAMPLES, lines_of, rows_of, run

# A command's peak memory starts from its parent's, so a small process stands between.
CAPPED = """
import resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
code = subprocess.call(sys.argv[1:])
print(code, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""
PICTURE = SAMPLES / "album/pictures/1.jpg"
DEEP = "[" * 200_000 + "]" * 200_000


def endless(row, start=b""):
    """A gzip file of 20 GB."""
    return gzip.compress(start) + gzip.compress(row * ((10 << 20) // len(row))) * 2000


def huge_png():
    """A PNG of one pixel, whose header claims 60,000 by 60,000."""
    saved = io.BytesIO()
    Image.new("L", (1, 1)).save(saved, "PNG")
    png = saved.getvalue()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


#: For each case: the file's name, what makes its content, the command, and a part of the error.
PAST = {
    "endless line": ("rows.gz", lambda: endless(b"x"), ["shuffle-base64"], "longer than the limit of 64 MiB"),
    "endless blanks": ("edges.gz", lambda: endless(b"\n"), ["build-graph"], "no row in its first 16 MiB"),
    "endless rows": ("edges.gz", lambda: endless(b"1000\t2000\n"), ["build-graph"], "500 times its size"),
    "blanks after rows": ("rows.gz", lambda: endless(b"\n", b"1 2\n3 4\n"), ["swap-params"], "500 times its size"),
    "endless zstd": (
        "rows.zst",
        lambda: pa.compress(b"1\tQUJDQUJDQUJDQUJDQUJD\n" * 500_000, "zstd", asbytes=True) * 20_000,
        ["shuffle-base64"],
        "500 times its size",
    ),
    "endless spec": ("spec.gz", lambda: endless(b"# remark\n"), ["encode-slots", PICTURE, "--spec"], "limit of 64 MiB"),
    "deep spec": ("spec", lambda: f"slots: {DEEP}", ["encode-slots", PICTURE, "--spec"], "nest"),
    "many slots": (
        "spec",
        lambda: json.dumps({"slots": [{"name": slot} for slot in range(20_001)]}),
        ["encode-slots", PICTURE, "--spec"],
        "1 to 20000 items",
    ),
    "wide vector": ("vectors", lambda: b"key" + b" 1" * 10_000_000, ["swap-params"], "the limit of 65,536"),
    "deep line": (
        "clicks",
        lambda: f'{{"label": {DEEP}}}\n',
        ["encode-slots", "--spec", "criteo"],
        "deeper than the limit of 32",
    ),
    "deep record": ("0.json", lambda: f'{{"image": {DEEP}}}', ["augment-album"], "more than 32 deep"),
    "deep schema": ("schema", lambda: DEEP, ["augment-album", PICTURE, "--schema"], "not an album's schema"),
    "many pixels": ("0.png", huge_png, ["augment-album", "--crop", 8], "the limit is 500,000,000 pixels"),
    "many ranks": ("rows", lambda: "1\tQUJD\n", ["shuffle-base64", "--nranks", 65_537], "from 1 to 65536"),
}


@pytest.mark.parametrize("case", PAST)
def test_input_past_a_limit_is_refused(store, write, case):
    name, content, words, message = PAST[case]
    done = run(sys.executable, "-c", CAPPED, *FEEDMILL, *words, write(name, content()), "--store", store.url)
    code, megabytes = map(int, done.stdout.split())
    assert (code, message in done.stderr, "unexpected" in done.stderr) == (1, True, False), done.stderr[-2000:]
    assert megabytes < 1000
    assert not list(Path(store.url).rglob("_manifest.json"))


def test_the_longest_line_is_read(store, write):
    line = b"x" * (64 << 20)
    assert lines_of(feedmill.shuffle_base64(write("rows", line), layout="lines", store=store)) == [line]


def test_the_most_slots_are_read(store, write):
    names = [f"s{slot}" for slot in range(20_000)]
    clicks = write("clicks", ",".join(names) + "\n" + ",".join("7" for _ in names))
    encoded = feedmill.encode_slots(clicks, spec={"slots": [{"name": name} for name in names]}, store=store)
    assert lines_of(encoded) == [b" ".join([b"1 7"] * len(names))]


def test_the_widest_vector_is_read(store, write):
    feedmill.swap_params(write("vectors", "key" + " 0.5" * 65_536), store=store, name="table")
    assert feedmill.ParamDict(store, "table")["key"].tolist() == [0.5] * 65_536


@pytest.mark.parametrize("image_format", ["raw", "jpeg"])
def test_the_deepest_value_is_kept(store, write, image_format):
    value = json.loads("[" * 32 + "1" + "]" * 32)
    record = write("0.json", json.dumps({"image": str(PICTURE), "deep": value}))
    assert rows_of(feedmill.augment_album(record, crop=2, image_format=image_format, store=store))[0]["deep"] == value


def test_json_lines_are_held_to_one_depth_whichever_parser_reads_them(store, write):
    lines = [
        f'{{"id": {depth}, "text": "[[[\\"{"[" * 40}", "unread": {"[" * depth}{"]" * depth}}}\n' for depth in (31, 32)
    ]
    source = write("clicks", lines[0] * 30 + lines[1])
    spec = {"slots": [{"name": "id"}]}
    assert lines_of(feedmill.encode_slots(source, spec=spec, max_bad_rows=1, store=store)) == [b"1 31"] * 30
