"""Random tables, written by other libraries, are read back as they were."""

import csv
import gzip
import io
import random

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

from feedmill.errors import SettingsError
from feedmill.sources.splits import FileSplit
from feedmill.sources.text.blocks import block_loaders
from feedmill.sources.text.dialect import Dialect
from feedmill.sources.text.rows import BlockRows
from tests.sources.reading import rejected_in
from tests.sources.tables import EDGES, VECTORS, named, read_table, text_file

PIECES = ["a", "Zoë", "7", " x y ", ",", ";", "\t", '"', '""', "\n", "\r\n", "|", "#", "::", "'"]
NAMES = ["label", "query", "city"]


def random_rows(rng, count, pieces=PIECES):
    """Return rows whose cells have no blanks at their ends, as those are trimmed from a cell with no quotes."""

    def cell():
        return "".join(rng.choices(pieces, k=rng.choice([0, 1, 2, 8]))).strip(" \t")

    return [[str(number), cell(), cell()] for number in range(count)]


def with_csv(rows, separator, **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows([NAMES, *rows])
    return text.getvalue()


def with_pandas(rows, separator):
    return pd.DataFrame(rows, columns=NAMES).to_csv(sep=separator)


def with_pyarrow(rows, separator):
    data = io.BytesIO()
    table = pa.table(dict(zip(NAMES, zip(*rows, strict=True), strict=True)))
    pyarrow.csv.write_csv(table, data, pyarrow.csv.WriteOptions(delimiter=separator))
    return data.getvalue().decode()


def as_spark(rows, separator):
    return with_csv(rows, separator, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL)


@pytest.mark.parametrize("writer", [with_csv, with_pandas, with_pyarrow, as_spark])
@pytest.mark.parametrize("separator", [",", ";", "\t", "|", "\x01"])
def test_a_random_table_is_read_back(write, tmp_path, writer, separator):
    rng = random.Random(f"{writer.__name__}{separator}")
    questions = []
    for _ in range(20):
        rows = random_rows(rng, rng.choice([1, 3, 40]))
        path = write("table", writer(rows, separator).encode())
        try:
            table = read_table(tmp_path, [text_file(path)], named(*NAMES))
        except SettingsError as question:  # By chance, the lines of a cell can look like rows.
            questions.append(str(question))
            quoting = "backslash" if writer is as_spark else "csv"
            table = read_table(tmp_path, [text_file(path, quoting=quoting)], named(*NAMES))
        assert table == rows
    assert len(questions) <= 1
    assert all("quoting=" in question for question in questions)


@pytest.mark.parametrize("place", ["disk", "gzip", "remote"])
@pytest.mark.parametrize("pieces", [PIECES, ["\n", ","], ['"', "\n", "a"]], ids=["any", "ambiguous", "quotes"])
def test_line_breaks_in_cells_may_cross_any_block(write, tmp_path, place, pieces):
    rng = random.Random(1)
    for writer, quoting in ((with_csv, "csv"), (as_spark, "backslash")):
        rows = random_rows(rng, 60, [*pieces, "\\"])
        file = _stored(write, place, b"\xef\xbb\xbf" + writer(rows, ",").encode(), quoting=quoting)
        for block_bytes in (7, 64, 500):
            assert read_table(tmp_path, [file], named(*NAMES), block_bytes=block_bytes) == rows


@pytest.mark.parametrize("place", ["disk", "remote"])
def test_rows_and_line_numbers_are_the_same_for_any_shards(write, tmp_path, place):
    essay = 'He said "no", twice.\nThen\n' * 3000
    rows = [[str(number), essay[: 50_000 + 500 * number].strip(), "27"] for number in range(50)]
    text = with_csv(rows, ",") + "too,short\n"
    file = _stored(write, place, text.encode())
    for shards in (1, 2, 4):
        counters = []
        assert read_table(tmp_path, [file], named(*NAMES), shards, counters=counters) == rows
        lines_before = sum(counter.counts.last_file_lines for counter in counters[:-1])
        assert lines_before + rejected_in(tmp_path)[-1]["line"] == text.count("\n")


def test_stray_quotes_in_a_large_file_stay_text(write, tmp_path):
    rng = random.Random(2)
    cells = ["hat " * 20] * 20 + ['27"', '"Weird Al', 'a "b" c']
    rows = [[str(number), rng.choice(cells).strip() if number % 5 == 0 else "x", "y"] for number in range(60_000)]
    text = "".join("\t".join(row) + "\n" for row in [NAMES, *rows])
    assert read_table(tmp_path, [text_file(write("log", text))], named(*NAMES), block_bytes=1 << 17) == rows


@pytest.mark.parametrize("index", [True, False])
def test_edges_and_vectors_from_pandas_are_read_back(write, tmp_path, index):
    rng = random.Random(3)
    for _ in range(20):
        count = rng.choice([2, 10, 300])
        separator = rng.choice(",;\t")
        edges = pd.DataFrame({name: rng.choices(range(1000), k=count) for name in ("citing", "cited")})
        file = text_file(write("edges", edges.to_csv(sep=separator, index=index)))
        assert read_table(tmp_path, [file], EDGES) == edges.astype(str).to_numpy().tolist()

        vectors = pd.DataFrame({f"e{place}": [rng.gauss() for _ in range(count)] for place in range(3)})
        vectors.insert(rng.choice([0, 3]), "item_id", rng.sample(range(5, 1000), count))
        file = text_file(write("vectors", vectors.to_csv(sep=separator, index=index)))
        expected = vectors[["item_id", "e0", "e1", "e2"]].astype(str).to_numpy().tolist()
        assert read_table(tmp_path, [file], VECTORS) == expected


@pytest.mark.parametrize("place", ["disk", "gzip", "remote"])
def test_any_text_has_the_same_rows_however_it_is_cut(write, place):
    def rows_of(splits, block_bytes):
        found = []
        for split in splits:
            for load in block_loaders(split, block_bytes, dialect):
                rows = BlockRows(load(), dialect)
                for row, start in enumerate(rows.line_starts.tolist()):
                    cells = [rows.cell(row, position) for position in range(rows.widths[row])]
                    found.append((rows.block.position + start, cells))
        return found

    rng = random.Random(4)
    for number in range(120):
        separator = rng.choice([",", "\t", "::"])
        pieces = ['"', '"', "\n", "\n", "\r\n", separator, separator, "a", "1", " ", "\\", "#"]
        parts = rng.choices(pieces, k=150)
        is_long = number % 8 == 0
        if is_long:  # Quotes at about the greatest distance that a cell can span.
            for place_of_gap in rng.sample(range(150), 3):
                parts[place_of_gap] = ("x" * 999 + "\n") * 99 + "y" * rng.randint(960, 1000)
        file = _stored(write, place, ("text" + "".join(parts)).encode())
        flags = {"escapes": rng.random() < 0.5, "comments": rng.random() < 0.5}
        dialect = Dialect(separator=separator, quotes=True, spans_lines=True, **flags)
        block_bytes = rng.choice([30_000, 110_000] if is_long else [3, 20])
        cut = file.size if place == "gzip" else rng.randrange(0, file.size, block_bytes)
        halves = [FileSplit(file, 0, cut), FileSplit(file, cut, file.size)]
        assert rows_of([half for half in halves if half.size], block_bytes) == rows_of([file], 1 << 20), number


def _stored(write, place, data, **options):
    if place == "remote":
        memory = fsspec.filesystem("memory")
        memory.pipe("/round_trips/table", data)
        return text_file("/round_trips/table", memory, **options)
    return text_file(write("table.gz", gzip.compress(data)) if place == "gzip" else write("table", data), **options)
