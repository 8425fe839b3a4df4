"""Pictures in Parquet files or tar shards to 224x224 pixels, as the album's Pillow peer makes them."""

import io
import tarfile
from itertools import islice

from benchmarks.peers import in_threads
from benchmarks.peers.album import load_with_pillow

BATCH_ROWS = 32


def write_images(read_samples, files, out):
    """Give each thread whole files. ``read_samples`` yields a file's pictures, each with its label."""
    import numpy as np
    import pyarrow as pa

    schema = pa.schema({"image": pa.list_(pa.uint8(), 224 * 224 * 3), "label": pa.string()})

    def write(path):
        pixels = np.empty((BATCH_ROWS, 224, 224, 3), np.uint8)
        samples = read_samples(path)
        with pa.ipc.new_file(out / f"{path.stem}.arrow", schema) as writer:
            while batch := list(islice(samples, BATCH_ROWS)):
                for place, (jpeg, _) in enumerate(batch):
                    pixels[place] = load_with_pillow(io.BytesIO(jpeg))
                images = pa.FixedSizeListArray.from_arrays(pixels[: len(batch)].ravel(), 224 * 224 * 3)
                writer.write_batch(pa.record_batch([images, [label for _, label in batch]], schema=schema))

    in_threads(write, sorted(files))


def parquet_with_pillow(source, out):
    import pyarrow.parquet as pq

    def read_samples(path):
        for batch in pq.ParquetFile(path).iter_batches(BATCH_ROWS, use_threads=False):
            yield from zip(batch["image"].field("bytes").to_pylist(), batch["label"].to_pylist(), strict=True)

    write_images(read_samples, source.glob("*.parquet"), out)


def tar_with_pillow(source, out):
    def read_samples(path):
        with tarfile.open(path) as tar:
            contents = (tar.extractfile(member).read() for member in tar)
            for label in contents:
                yield next(contents), label.decode()

    write_images(read_samples, source.glob("*.tar"), out)
