"""Lists a time zone's offsets from UTC, for a kernel to search."""

from bisect import bisect_left
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

SECONDS_PER_DAY = 86_400
#: Timestamps are read from 1970 up to this, which is the start of 2100.
END_OF_TIME = 4_102_444_800
#: No zone has changed its offset and changed it back within this time.
_STEP_SECONDS = 5 * SECONDS_PER_DAY


@cache
def zone_table(name: str | None) -> tuple[int, ...]:
    """Return the second at which each of a zone's periods starts, and after those each period's offset in seconds."""
    if name is None:
        return 0, 0
    zone = ZoneInfo(name)

    def offset_at(second: int) -> int:
        offset = datetime.fromtimestamp(second, zone).utcoffset()
        assert offset is not None
        return int(offset.total_seconds())

    starts = [0]
    offsets = [offset_at(0)]
    for first in range(0, END_OF_TIME, _STEP_SECONDS):  # zoneinfo does not list its transitions.
        if offset_at(first + _STEP_SECONDS) != offsets[-1]:
            seconds = range(first, first + _STEP_SECONDS + 1)
            starts.append(first + bisect_left(seconds, True, key=lambda second: offset_at(second) != offsets[-1]))
            offsets.append(offset_at(starts[-1]))
    return *starts, *offsets
