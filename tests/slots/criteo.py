"""PaddleRec's recipe for Criteo and a reader of MultiSlot lines, in plain Python."""

import numpy as np
import xxhash

SPANS = [20, 603, 100, 50, 64000, 500, 100, 50, 500, 10, 10, 10, 50]


def criteo_recipe(line):
    cells = line.split("\t")
    ids = {f"C{at - 13}": [xxhash.xxh32_intdigest(f"{at}{cells[at]}".encode()) % 1000001] for at in range(14, 40)}
    dense = [(float(cells[at]) + 3 * (at == 2)) / SPANS[at - 1] if cells[at] else 0 for at in range(1, 14)]
    return {"label": [int(cells[0])], **ids, "dense_feature": np.float32(dense).tolist()}


def slots_of(line):
    words, slots = line.split(b" "), []
    while words:
        count = int(words[0])
        slots.append([word.decode() for word in words[1 : 1 + count]])
        words = words[1 + count :]
    return slots
