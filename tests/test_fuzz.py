"""Whatever is done to an input, a job gives a result or one of its own errors, and stays inside its buffers.

FUZZ_ROUNDS and FUZZ_SEED make the run longer, or another one.
"""

import gzip
import io
import os
import random
import shutil
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedmill
from feedmill.errors import FeedmillError
from tests.readers import (
    DOCUMENTS,
    TABLES,
    InputReader,
    clean_bytes,
    graph_of,
    rows_from,
    table_text,
)
from tests.support import SAMPLES

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 40))
SEED = os.environ.get("FUZZ_SEED", "0")
PIECES = [
    *(b"", b"", b"\t", b",", b";", b"|", b" ", b'"', b'""', b"\n", b"\r", b"#", b":", b"+", b"=", b"\\"),
    *(b"-", b"0", b".", b"e99", b"9" * 21, b"9" * 70, b"x" * 200, b"\xff", b"\0", b"\xef\xbb\xbf", b"\\ud800"),
    *(b"{}", b"[]", b"[", b"]", b"null", b"true", b"NaN"),
]


class Echo(feedmill.MultiSlotDataGenerator):
    """Gives the kernel that checks samples whatever the line holds."""

    def generate_sample(self, line):
        sample = []
        for slot in line.split("|"):
            name, _, values = slot.partition(":")
            sample.append((name, values.split(",")))
        return lambda: [sample]


def picture(image_format):
    saved = io.BytesIO()
    Image.open(SAMPLES / "album/pictures/0.jpg").resize((24, 16)).save(saved, image_format)
    return InputReader(rows_from(feedmill.augment_album, resize=12, crop=8, copies=2), saved.getvalue())


def parquet(read, **columns):
    saved = io.BytesIO()
    pq.write_table(pa.table(columns), saved, compression="none", store_schema=False)
    return InputReader(read, saved.getvalue(), name="input.parquet")


READERS = {
    **TABLES,
    **DOCUMENTS,
    "quoted clicks": InputReader(TABLES["clicks"].read, table_text(TABLES["clicks"], ",", '"{}"'.format).encode()),
    "line breaks": InputReader(
        TABLES["clicks"].read, b'label,city,tags,price\n1,"a\nb,c","27\\" x",\\N\n0,"d\n\ne",f,2\n'
    ),
    "double colons": InputReader(graph_of, b'1::"2"::3\n2::4::5\n'),
    "decimal commas": InputReader(
        rows_from(feedmill.swap_params, decimal=","), b"a;0,5;-1,25e-3\nb;3;0,12345678912345678\n"
    ),
    "numbered edges": InputReader(partial(graph_of, num_nodes=9), b"1 2\n2 3\n"),
    "lines": InputReader(rows_from(feedmill.shuffle_base64, layout="lines", holdout=0.5), b"one\ntwo\nthree\n"),
    "paddle": InputReader(
        rows_from(feedmill.swap_params, format="paddle", embedx_dim=1), b"1 2 0 0 1 0 0.5 0 0.25 0\n" * 2
    ),
    "generator": InputReader(rows_from(feedmill.encode_slots, generator=Echo), b"ins_id:x|a:1,2|b:0.5\n" * 3),
    "gzip": InputReader(TABLES["edges"].read, gzip.compress(clean_bytes(TABLES["edges"]), mtime=0), name="input.gz"),
    "Parquet edges": parquet(graph_of, a=["x", "y"], b=[1, 2]),
    "Parquet clicks": parquet(TABLES["clicks"].read, label=[1, 0], city=["a", None], tags=[["b"], []], price=[0.5, 2]),
    "Parquet vectors": parquet(TABLES["vectors"].read, key=["a", "b"], vector=[[0.5, 1], [2, 3]]),
    **{name: picture(name) for name in ("JPEG", "PNG", "GIF", "TIFF", "BMP", "WEBP")},
}


def mangled(data, rng):
    """Insert, overwrite, repeat or cut off some bytes, at a few random places."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        position = rng.randrange(len(data) + 1)
        change = rng.random()
        if change < 0.6:
            data[position : position + rng.choice([0, 0, 1, 2, 6])] = rng.choice(PIECES)
        elif change < 0.85:
            data[position : position + 1] = rng.randbytes(1)
        elif change < 0.95:
            data[position:position] = data[rng.randrange(position + 1) : position] * rng.choice([1, 2, 70])
        else:
            del data[position:]
    return bytes(data)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("kind", READERS)
def test_mangled_input(tmp_path, kind):
    reader = READERS[kind]
    rng = random.Random(kind + SEED)
    clean = clean_bytes(reader)
    errors = 0
    for attempt in range(ROUNDS // (4 if kind == "generator" else 1)):
        data = mangled(clean, rng) if attempt else clean
        path = tmp_path / "attempt" / "in" / reader.name
        path.parent.mkdir(parents=True)
        path.write_bytes(data)
        try:
            assert reader.read(path, store=tmp_path / "attempt" / "store", max_bad_rows=attempt % 3) is not None
        except FeedmillError:
            assert attempt, "the clean file was refused"
            errors += 1
        except Exception as error:
            error.add_note(f"The input: {data[:600]!r}")
            raise
        shutil.rmtree(tmp_path / "attempt")
    assert errors or kind == "lines"
