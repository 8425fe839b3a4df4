"""The ``data_feed.proto`` that tells Paddle what the lines hold."""

import json
from typing import NamedTuple

PROTO = "data_feed.proto"
#: The largest models of click rates have a few thousand.
MAX_SLOTS = 20_000
#: Paddle's InMemoryDataset drops a smaller value from a sparse slot.
SMALLEST_KEPT = 1e-6

#: PaddleRec numbers its slots, and YAML reads those names as integers.
Name = str | int


class SlotShape(NamedTuple):
    name: str
    type: str
    #: None for a sparse slot.
    dense_width: int | None


def describe_feed(slots: list[SlotShape]) -> str:
    """Every slot is marked used, because Paddle gives an unused slot's values to the next one."""
    lines = ['name: "MultiSlotDataFeed"', "batch_size: 32", "multi_slot_desc {"]
    for slot in slots:
        lines += [
            "  slots {",
            f"    name: {json.dumps(slot.name, ensure_ascii=False)}",
            f'    type: "{slot.type}"',
            f"    is_dense: {'false' if slot.dense_width is None else 'true'}",
            "    is_used: true",
            *([] if slot.dense_width is None else ["    shape: -1", f"    shape: {slot.dense_width}"]),
            "  }",
        ]
    return "\n".join([*lines, "}", ""])
