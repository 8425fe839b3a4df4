import base64
import io
import json
import random
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from scipy.stats import chisquare

import feedmill
from feedmill.errors import DataError, MissingError, SettingsError
from tests.support import SAMPLES, contents, lines_of


def shuffle(source, store, **settings):
    return feedmill.shuffle_base64(source, store=store, **settings)


def random_rows(count, seed=0, longest=200):
    rng = random.Random(seed)
    return [
        (base64.b64encode(b"%d:" % row + rng.randbytes(rng.randrange(longest))), b"%d" % (row % 7))
        for row in range(count)
    ]


def label_first(rows):
    return b"".join(b"%s\t%s\n" % (label, body) for body, label in rows)


@pytest.mark.parametrize("remainder", ["pad", "drop", "uneven"])
@pytest.mark.parametrize(("count", "nranks"), [(1000, 8), (1003, 8), (2, 8), (9, 1), (5, 4)])
def test_no_row_is_lost_or_invented(store, write, count, nranks, remainder):
    rows = random_rows(count)
    source, expected = write("rows", label_first(rows)), {b"\t".join(row) for row in rows}
    if remainder == "drop" and count < nranks:
        with pytest.raises(DataError, match="drop all 2 rows"):
            shuffle(source, store, nranks=nranks, remainder=remainder)
        return
    artifact = shuffle(source, store, nranks=nranks, remainder=remainder)
    names = (artifact.path / "file_list.txt").read_text().splitlines()
    assert names == [f"base64_rank_{rank}" for rank in range(nranks)]
    sizes, found = [contents(artifact)[name].count(b"\n") for name in names], Counter(lines_of(artifact))
    total = {"pad": -(-count // nranks) * nranks, "drop": count // nranks * nranks, "uneven": count}[remainder]
    assert sum(sizes) == total == artifact.stats["rows_out"]
    assert max(sizes) - min(sizes) == (remainder == "uneven" and count % nranks > 0)
    assert found.keys() <= expected
    assert len(found) == min(total, count)
    assert max(found.values()) - min(found.values()) <= 1
    assert artifact.stats["classes"] == min(count, 7)


def test_the_bytes_do_not_depend_on_threads_memory_or_files(store, write, caplog):
    rows = random_rows(12_000, longest=1500)
    whole = write("whole", label_first(rows))
    halves = [write("a", label_first(rows[:777])), write("b", label_first(rows[777:]).replace(b"\n", b"\r\n"))]
    expected = contents(shuffle(whole, store, nranks=3))
    with caplog.at_level("INFO", "feedmill"):
        assert contents(shuffle(halves, store, nranks=3, threads=5, memory="2MB")) == expected
    assert "spilling" in caplog.text
    assert contents(shuffle(whole, store, nranks=3, threads=1)) == expected
    assert contents(shuffle(whole, store, nranks=3, seed=1)) != expected


def test_any_row_is_as_likely_at_any_place(store, write):
    source = write("rows", "".join(f"{row}\n" for row in range(40_000)))
    order = np.array(lines_of(shuffle(source, store, layout="lines", nranks=4, memory="1MB")), int)
    assert chisquare(np.histogram2d(order, np.arange(len(order)), 20)[0].ravel()).pvalue > 0.001
    assert chisquare(np.histogram2d(order[:-1], order[1:], 20)[0].ravel()).pvalue > 0.001


def test_each_files_layout_is_told_and_url_safe_text_is_standardised(store, write):
    sources = [write("first", "007\t-_-_\n"), write("last", "QUI=\t12\t\n")]
    assert sorted(lines_of(shuffle(sources, store))) == [b"+/+/\t007", b"QUI=\t12"]
    ambiguous = write("digits", "1234\t5678\n")
    with pytest.raises(SettingsError, match="label_first or label_last"):
        shuffle(ambiguous, store)
    assert lines_of(shuffle(ambiguous, store, layout="label_first")) == [b"5678\t1234"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1\tQUJD\textra", "found 3 fields"),
        ("-1\tQUJD", "label"),
        ("1\t" + "A" * 70 + "*A", "alphabet"),
        ("1\tQU=D", "alphabet"),
        ("1\tQ===", "alphabet"),
        ("1\tQUJ", "multiple of 4"),
        ("1\t", "multiple of 4"),
    ],
)
def test_bad_rows(store, write, line, cause):
    with pytest.raises(DataError, match=f"line 3: .*{cause}"):
        shuffle(write("rows", f"1\tQUJD\n2\tQUJD\n{line}\n"), store)


def test_a_file_list_chooses_the_files(store, write):
    write("in/a", "1\tQUJD\n")
    write("in/notes", "not rows")
    listing = write("in/file_list.txt", "\ufeffa\r\n\r\n")
    assert lines_of(shuffle(listing.parent, store)) == [b"QUJD\t1"]
    listing.write_text("a\ngone\n")
    with pytest.raises(MissingError, match="line 2 names 'gone'"):
        shuffle(listing.parent, store)


def test_reshuffling_leaves_the_earlier_padding_behind(store, write):
    padded = shuffle(write("rows", label_first(random_rows(3))), store, nranks=8)
    assert sorted(lines_of(shuffle(padded, store, name="again"))) == sorted(set(lines_of(padded)))


def test_multislot_days_keep_their_proto_and_are_not_mixed_with_other_slots(store, write):
    def encode(day, modulus):
        spec = {"slots": [{"name": "word", "hash": {"modulus": modulus}}]}
        return feedmill.encode_slots(write(day, f"word\n{day}\n"), spec=spec, store=store, name="slots", partition=day)

    days = [encode("2025-01-01", 1000), encode("2025-01-02", 1000), encode("2025-01-03", 999)]
    ranks = shuffle("artifact://slots/2025-01-01..2025-01-02", store, nranks=2)
    assert list(contents(ranks)) == ["part-00000", "part-00001"]
    assert sorted(lines_of(ranks)) == sorted(lines_of(days[0]) + lines_of(days[1]))
    assert (ranks.path / "data_feed.proto").read_text() == (days[0].path / "data_feed.proto").read_text()
    with pytest.raises(DataError, match="cannot be mixed"):
        shuffle("artifact://slots/2025-01-01..2025-01-03", store)


def test_an_albums_classes_keep_their_numbers_as_it_grows(store, tmp_path):
    album = shutil.copytree(SAMPLES / "album", tmp_path / "album")

    def ranks(**settings):
        return shuffle(feedmill.augment_album(album, crop=32, image_format="png", store=store), store, **settings)

    before = ranks()
    assert ranks().version == before.version
    (album / "12.json").write_text('{"image": "pictures/1.jpg", "label": "ambr\\u00e9"}')
    (album / "14.json").write_text('{"image": "pictures/2.jpg", "label": " ambre\\u0301"}')
    after = ranks()
    assert json.loads((after.path / "_classes.json").read_text()) == ["coral", "gold", "orchid", "turquoise", "ambré"]
    assert set(lines_of(before)) < set(lines_of(after))
    assert {Image.open(io.BytesIO(base64.b64decode(line.split()[0]))).size for line in lines_of(after)} == {(32, 32)}
    (album / "13.json").write_text('{"image": "pictures/1.jpg", "label": ["a", "b"]}')
    with pytest.raises(DataError, match="record 13: expected one label, but found 2"):
        ranks()
    assert ranks(max_bad_rows=1).stats["rows"] == 14
    with pytest.raises(DataError, match="image_format"):
        shuffle(feedmill.augment_album(album, crop=32, store=store), store)
