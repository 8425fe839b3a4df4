import gzip
import itertools
import os
import random
from collections import Counter

import fsspec
import numpy as np
import pytest
from scipy.stats import chisquare

import feedmill
from feedmill.compute.random_numbers import stream_key
from feedmill.errors import InputChangedError
from feedmill.shuffle.order.gather import gather_bucket
from feedmill.shuffle.order.scatter import BucketScheme, RowPlaces, ShuffleBatch, scatter_batch
from tests.shuffle.rows import label_first, random_rows, shuffle
from tests.support import contents, lines_of, run_sharded


@pytest.mark.parametrize("seed", range(12))
def test_any_shape_of_input_gives_its_rows_and_the_same_bytes_with_any_resources(store, write, seed):
    rng = random.Random(seed)
    longest = rng.choice([1, 60, 9000, 100_000])
    rows = random_rows(rng.randrange(1, min(5000, 6_000_000 // longest)), seed, longest)
    cuts = sorted(rng.choices(range(len(rows)), k=rng.randrange(4)))
    files = []
    for number, (start, stop) in enumerate(itertools.pairwise([0, *cuts, len(rows)])):
        template = rng.choice([b"%(label)s\t%(body)s", b"%(body)s\t%(label)s", b'"%(label)s","%(body)s"'])
        alphabet = bytes.maketrans(b"+/", rng.choice([b"+/", b"+/", b"-_"]))
        lines = [template % {b"body": body.translate(alphabet), b"label": label} for body, label in rows[start:stop]]
        text = rng.choice([b"", b"\xef\xbb\xbf"]) + rng.choice([b"\n", b"\r\n", b"\n\n"]).join(lines)
        if rng.random() < 0.25:
            files.append(write(f"{number}.gz", gzip.compress(text, 1)))
        else:
            files.append(write(str(number), text))
    settings = {"nranks": rng.randrange(1, 12), "remainder": "uneven", "seed": seed}
    artifact = shuffle(files, store, **settings)
    assert sorted(lines_of(artifact)) == sorted(b"\t".join(row) for row in rows)
    tight = shuffle(files, store, name="tight", threads=rng.randrange(1, 4), memory="3MB", **settings)
    assert contents(tight) == contents(artifact)


def test_the_bytes_do_not_depend_on_threads_or_memory(store, write, caplog):
    rows = random_rows(12_000, longest=1500)
    source = [write("a", label_first(rows[:777])), write("b", label_first(rows[777:]).replace(b"\n", b"\r\n"))]

    def shuffled(**settings):
        return contents(shuffle(source, store, nranks=3, reuse=False, **settings))

    expected = shuffled()
    with caplog.at_level("INFO", "feedmill"):
        assert shuffled(threads=5, memory="2MB") == expected
    assert "spilling" in caplog.text
    assert shuffled(threads=1) == expected
    assert shuffled(threads=5, memory="100MB") == expected
    assert shuffled(seed=1) != expected


@pytest.mark.parametrize("top", [b"", b"\xef\xbb\xbf", b"\xef\xbb\xbflabel\timage\r\n"], ids=["bare", "BOM", "header"])
def test_the_order_does_not_depend_on_where_the_files_lie_or_how_they_are_compressed(store, write, tmp_path, top):
    counts = [3, 200, 1, 25_000, 440, 7]
    texts = [top + label_first(random_rows(count, seed)) for seed, count in enumerate(counts)]
    server = fsspec.filesystem("memory")
    for number, text in enumerate(texts):
        write(f"plain/{number}", text)
        write(f"packed/{number}.gz", gzip.compress(text, 1))
        server.pipe(f"{tmp_path}/{number}", text)

    expected = contents(shuffle(tmp_path / "plain", store, nranks=3))
    for source in (tmp_path / "plain", tmp_path / "packed", f"memory://{tmp_path}"):
        artifact = run_sharded(
            feedmill.shuffle_base64, 3, source=source, store=store, nranks=3, memory="3MB", reuse=False
        )
        assert contents(artifact) == expected
    server.rm(str(tmp_path), recursive=True)


def test_equal_files_of_equal_lines_are_shuffled_independently(store, write):
    source = [write(name, "".join(f"{name}{row:05d}\n" for row in range(20_000))) for name in "ab"]
    lines = lines_of(shuffle(source, store, layout="lines"))
    places = np.argsort(lines).reshape(2, -1)
    assert chisquare(np.histogram2d(*places, 20)[0].ravel()).pvalue > 0.001


def test_any_row_is_as_likely_at_any_place(store, write):
    source = write("rows", "".join(f"{row}\n" for row in range(40_000)))
    order = np.array(lines_of(shuffle(source, store, layout="lines", nranks=4, memory="1MB")), int)
    assert chisquare(np.histogram2d(order, np.arange(len(order)), 20)[0].ravel()).pvalue > 0.001
    assert chisquare(np.histogram2d(order[:-1], order[1:], 20)[0].ravel()).pvalue > 0.001


@pytest.mark.parametrize(
    "positions", [[0, 1, 2, 3], [5, 5, 5, 5], [0, 9, 0, 9]], ids=["apart", "tied", "tied in pairs"]
)
def test_every_order_of_a_few_rows_is_as_likely_over_seeds(positions):
    text = np.frombuffer(bytearray(b"abcd"), np.uint8)
    starts = np.arange(4, dtype=np.uint32)
    no_labels = np.zeros(4, np.uint32)
    # Rows at one position get one key, as others do by chance.
    places = RowPlaces(np.array([0]), np.array([0]), np.array([0, 4]), np.array(positions, np.uint32))
    batch = ShuffleBatch(text, starts, starts + 1, no_labels, no_labels, np.zeros(4, bool), places)
    orders = Counter()
    for seed in range(4800):
        scheme = BucketScheme(stream_key(seed, "shuffle"), buckets_per_split=1, split_count=1)
        lines = gather_bucket(scatter_batch(batch, scheme).records, 4, scheme.stream_key)
        orders[lines.text.tobytes()] += 1
    assert len(orders) == (8 if len(set(positions)) == 2 else 24)
    assert chisquare(list(orders.values())).pvalue > 0.001


def test_a_file_that_shrinks_between_the_passes_fails_the_job(store, write, monkeypatch):
    source = write("rows", label_first(random_rows(50, longest=9000)))
    monkeypatch.setattr("feedmill.shuffle.order.budget.require_buckets_fit", lambda *_: os.truncate(source, 100))
    with pytest.raises(InputChangedError, match="rows changed while"):
        shuffle(source, store)
