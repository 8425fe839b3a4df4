"""How walks are cut into parts, and the memory that one walk takes. A plan needs these, and none of the kernels."""

from feedmill.compute.arrays import spans
from feedmill.graph.settings import WalkSettings

#: Counted in node numbers written.
PART_VALUES = 1 << 23

# What a thread takes with batches of the usual size, and for each value of a walk that is longer than such a batch.
_THREAD_BYTES = 16 << 20
_LONG_WALK_VALUE_BYTES = 32


def values_per_step(settings: WalkSettings) -> int:
    """Return about how many node numbers are written for each step of a walk."""
    if settings.format != "pairs":
        return 1
    mean_partners = settings.win_size + 1
    return mean_partners * (2 + settings.neg_num)


def part_spans(settings: WalkSettings, walk_count: int) -> list[range]:
    """Return the numbers of the walks in each part. They depend neither on the threads nor on the shards."""
    walk_values = settings.walk_len * values_per_step(settings)
    return spans(walk_count, max(1, PART_VALUES // walk_values))


def one_walk_bytes(settings: WalkSettings) -> int:
    """Return what a thread takes for a batch of one walk, which is as small as a batch gets."""
    return _LONG_WALK_VALUE_BYTES * settings.walk_len * values_per_step(settings)


def walk_thread_bytes(settings: WalkSettings) -> int:
    """Return the least memory that a thread needs."""
    return _THREAD_BYTES + one_walk_bytes(settings)
