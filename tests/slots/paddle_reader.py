"""Answers each line of JSON, the arguments of ``read``, with the rows that Paddle reads.

It runs in Paddle's own environment, and in its own process, because bad input aborts it.
"""

import json
import sys
from pathlib import Path

import numpy as np
import paddle
from google.protobuf import text_format
from paddle.base import core
from paddle.base.proto import data_feed_pb2


def read(feed, proto, files, instance_ids=False):
    slots = text_format.Parse(Path(proto).read_text(encoding="utf-8"), data_feed_pb2.DataFeedDesc()).multi_slot_desc
    dataset = paddle.distributed.InMemoryDataset() if feed == "memory" else paddle.distributed.QueueDataset()
    dataset.init(batch_size=1, thread_num=1, pipe_command="cat")
    dataset.proto_desc.multi_slot_desc.CopyFrom(slots)
    dataset.set_filelist(files)
    if feed == "memory":
        dataset._init_distributed_settings(parse_ins_id=instance_ids)
        dataset.load_into_memory()
        dataset._dynamic_adjust_before_train(1)
    else:
        dataset._prepare_to_run()

    place = core.Place()
    place.set_place(paddle.CPUPlace())
    kinds = {slot.name: np.uint64 if slot.type == "uint64" else np.float32 for slot in slots.slots}
    batches = core.IterableDatasetWrapper(dataset.dataset, list(kinds), [place], 1, False)
    batches._start()
    rows = []
    while True:
        try:
            (batch,) = batches._next()
        except StopIteration:
            return rows
        rows.append({name: np.array(batch[name]).ravel().view(kind).tolist() for name, kind in kinds.items()})


paddle.enable_static()
for request in sys.stdin:
    print("rows:", json.dumps(read(**json.loads(request))), flush=True)
