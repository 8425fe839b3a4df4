"""An epoch of tensors from the Loader, beside a DataLoader, litdata, pyarrow and Paddle's feed."""

import base64
import io
import json
import subprocess
from functools import partial

from benchmarks.cases.album import distinct_jpegs
from benchmarks.cases.slots import criteo_input
from benchmarks.harness import CHECKOUT, OUT, Command, Comparison, case, peer
from benchmarks.peers.loading import CLICKS_A_BATCH, PICTURES_A_BATCH

TORCH_PYTHON = CHECKOUT / ".local" / "torch" / "bin" / "python"
CROP_AND_FLIP = {"augment": True, "rotation": 0, "colour_jitter": 0}

timed_peer = partial(peer, times_itself=True)


def loader(source, name="feedmill", **settings):
    return Command(name, [TORCH_PYTHON, "-m", "benchmarks.epoch", source, json.dumps(settings)], times_itself=True)


def write_pictures(path, count, side):
    """Write rows of JPEG files as an album encodes them."""
    import numpy as np
    import simplejpeg
    from PIL import Image

    photos = [np.asarray(Image.open(io.BytesIO(jpeg))) for jpeg in distinct_jpegs(count, side, side)]
    bodies = [base64.b64encode(simplejpeg.encode_jpeg(photo, 95)) for photo in photos]
    with open(path, "wb") as rows:
        for number in range(count):
            rows.write(b"%d\t%s\n" % (number % 1000, bodies[number % len(bodies)]))


def convert_to_litdata(path, ranks):
    path.mkdir()
    words = peer("loading.to_litdata", ranks).words
    subprocess.run([path if word == OUT else word for word in words], check=True, cwd=CHECKOUT)


def pictures(bench, usual_count, side, crop):
    count = bench.scaled(usual_count)
    rows = bench.input(f"jpeg-{count}-{side}.txt", partial(write_pictures, count=count, side=side))
    ranks = bench.artifact(f"jpeg-{count}-{side}", "shuffle-base64", rows, "--nranks", 8)
    chunks = bench.input(f"jpeg-{count}-{side}.litdata", partial(convert_to_litdata, ranks=ranks))
    ours = loader(ranks, batch_size=PICTURES_A_BATCH, crop=crop, **CROP_AND_FLIP)
    peers = [timed_peer("loading.with_opencv", ranks, crop), timed_peer("loading.with_litdata", chunks, crop)]
    others = [
        timed_peer("loading.with_pillow", ranks, crop),
        loader(ranks, "feedmill, also turned and recoloured", batch_size=PICTURES_A_BATCH, crop=crop, augment=True),
    ]
    title = f"{count:,} JPEGs of {side} px, randomly cropped to {crop} and flipped"
    return Comparison(title, [ranks, chunks], ours, peers, target=1.5, yardsticks=others)


@case("loader-112")
def small_pictures(bench):
    return pictures(bench, 40_000, 112, 112)


@case("loader-224")
def large_pictures(bench):
    return pictures(bench, 10_000, 256, 224)


def encoded_criteo(bench, form):
    rows, clicks = criteo_input(bench, 5_000_000)
    return rows, bench.artifact(f"criteo-{rows}-{form}", "encode-slots", clicks, "--spec", "criteo", "--format", form)


def write_parquet(path, artifact):
    """Write the same rows with a plain column for each id, which is the form that pyarrow reads fastest."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    import feedmill

    rows = feedmill.read_slots(artifact).read_all()
    plain = {name: rows[name] if name == "dense_feature" else pc.list_flatten(rows[name]) for name in rows.column_names}
    pq.write_table(pa.table(plain), path, row_group_size=131_072)


@case("loader-arrow")
def clicks_in_arrow(bench):
    rows, clicks = encoded_criteo(bench, "arrow")
    parquet = bench.input(f"criteo-{rows}-encoded.parquet", partial(write_parquet, artifact=clicks))
    ours = loader(clicks, batch_size=CLICKS_A_BATCH)
    peers = [timed_peer("loading.with_pyarrow", parquet)]
    return Comparison(f"{rows:,} Criteo rows in Arrow, shuffled", [clicks, parquet], ours, peers, target=3)


@case("loader-text")
def clicks_in_text(bench):
    rows, clicks = encoded_criteo(bench, "text")
    ours = loader(clicks, batch_size=CLICKS_A_BATCH)
    peers = [timed_peer("loading.with_queue_dataset", clicks)]
    return Comparison(f"{rows:,} Criteo rows in MultiSlot text, shuffled", [clicks], ours, peers, target=2)
