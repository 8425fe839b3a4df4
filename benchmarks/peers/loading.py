"""The usual ways to feed a trainer. Each prints the seconds of its second epoch."""

import base64
import io
import math
import os
import random
import time

from benchmarks.peers import THREADS

PICTURES_A_BATCH = 256
CLICKS_A_BATCH = 4096


def time_second_epoch(epoch):
    """``epoch`` returns an iterable of batches."""
    for _ in range(2):
        started = time.perf_counter()
        for _ in epoch():
            pass
    print(time.perf_counter() - started)


def random_box(width, height):
    area = width * height * random.uniform(0.6, 1)
    ratio = math.exp(random.uniform(-0.28, 0.28))
    box_width = min(width, int(math.sqrt(area * ratio)))
    box_height = min(height, int(math.sqrt(area / ratio)))
    return random.randint(0, width - box_width), random.randint(0, height - box_height), box_width, box_height


def crop_with_opencv(data, size):
    import cv2
    import numpy as np

    cv2.setNumThreads(0)
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    x, y, width, height = random_box(image.shape[1], image.shape[0])
    image = cv2.resize(image[y : y + height, x : x + width], (size, size))
    return cv2.flip(image, 1) if random.random() < 0.5 else image


def crop_with_pillow(data, size):
    import numpy as np
    from PIL import Image

    image = Image.open(io.BytesIO(data)).convert("RGB")
    x, y, width, height = random_box(*image.size)
    image = image.resize((size, size), Image.Resampling.BILINEAR, box=(x, y, x + width, y + height))
    return np.array(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image)


def rank_rows(path):
    with open(path, "rb") as rows:
        for row in rows:
            body, label = row.split(b"\t")
            yield base64.b64decode(body), int(label)


def time_data_loader(source, crop, size):
    """Each worker reads whole ranks, in their stored order."""
    import torch
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    class Ranks(IterableDataset):
        def __iter__(self):
            worker = get_worker_info()
            for path in sorted(source.glob("base64_rank_*"))[worker.id :: worker.num_workers]:
                for data, label in rank_rows(path):
                    yield crop(data, size), label

    torch.set_num_threads(1)
    time_second_epoch(lambda: DataLoader(Ranks(), batch_size=PICTURES_A_BATCH, num_workers=THREADS))


def with_opencv(source, out, size):
    import cv2  # noqa: F401 (so that the workers inherit it)

    time_data_loader(source, crop_with_opencv, int(size))


def with_pillow(source, out, size):
    import PIL.JpegImagePlugin  # noqa: F401 (so that the workers inherit it)

    time_data_loader(source, crop_with_pillow, int(size))


def to_litdata(source, out):
    """Convert ranks to litdata's chunks. This is not timed."""
    from litdata.streaming import Cache

    cache = Cache(str(out), chunk_bytes="64MB")
    rows = (row for path in sorted(source.glob("base64_rank_*")) for row in rank_rows(path))
    for index, (data, label) in enumerate(rows):
        cache[index] = {"image": data, "label": label}
    cache.done()
    cache.merge()


def with_litdata(source, out, size):
    import cv2  # noqa: F401 (so that the workers inherit it)
    import torch
    from litdata import StreamingDataLoader, StreamingDataset

    def transform(row):
        return crop_with_opencv(row["image"], int(size)), row["label"]

    torch.set_num_threads(1)
    dataset = StreamingDataset(str(source), shuffle=True, transform=transform)
    loader = StreamingDataLoader(dataset, batch_size=PICTURES_A_BATCH, num_workers=THREADS)
    time_second_epoch(lambda: loader)


def with_pyarrow(source, out):
    """Criteo's encoded rows in Parquet: row groups in a random order, and the rows of each shuffled."""
    import numpy as np
    import pyarrow.parquet as pq
    import torch

    def epoch():
        file = pq.ParquetFile(source)
        rng = np.random.default_rng()
        for group in rng.permutation(file.num_row_groups):
            rows = file.read_row_group(group)
            rows = rows.take(rng.permutation(len(rows))).combine_chunks()
            ids = np.stack([rows[f"C{n}"].to_numpy().view(np.int64) for n in range(1, 27)])
            dense = rows["dense_feature"].chunk(0).flatten().to_numpy().reshape(-1, 13)
            labels = rows["label"].to_numpy().view(np.int64)
            for start in range(0, len(rows), CLICKS_A_BATCH):
                own = slice(start, start + CLICKS_A_BATCH)
                yield [torch.from_numpy(part.copy()) for part in (ids[:, own], dense[own], labels[own])]

    torch.set_num_threads(1)
    time_second_epoch(epoch)


def with_queue_dataset(source, out):
    """Paddle's C++ feed, with a thread for each core. It does not shuffle."""
    os.environ.update(GLOG_minloglevel="2", FLAGS_enable_pir_api="0")
    os.chdir(out)  # Paddle leaves a file there.
    import paddle
    from google.protobuf import text_format
    from paddle.base.proto import data_feed_pb2

    paddle.enable_static()
    feed = text_format.Parse((source / "data_feed.proto").read_text(), data_feed_pb2.DataFeedDesc())
    slots = [
        paddle.static.data(slot.name, list(slot.shape) or [-1, 1], "float32" if slot.type == "float" else "int64",
                           lod_level=0 if slot.is_dense else 1)
        for slot in feed.multi_slot_desc.slots
    ]  # fmt: skip
    dataset = paddle.distributed.QueueDataset()
    dataset.init(batch_size=CLICKS_A_BATCH, thread_num=THREADS, pipe_command="cat", use_var=slots)
    dataset.set_filelist([str(part) for part in sorted(source.glob("part-*"))])
    executor = paddle.static.Executor(paddle.CPUPlace())

    def epoch():
        """A program with no operation only feeds its slots."""
        executor.train_from_dataset(paddle.static.default_main_program(), dataset, thread=THREADS)
        return []

    time_second_epoch(epoch)
