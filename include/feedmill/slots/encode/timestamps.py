"""Reads the hour or the weekday of a timestamp, which is ISO 8601 or a count of seconds or their fractions."""

import math

from feedmill.compute.arrays import ByteArray, Float64Array, Padded
from feedmill.compute.kernels import i64, inline, u64
from feedmill.slots.encode.program import HOUR
from feedmill.slots.encode.time_zones import END_OF_TIME, SECONDS_PER_DAY
from feedmill.sources.values.characters import POINT, SPACE, ZERO
from feedmill.sources.values.digits import parse_unsigned
from feedmill.sources.values.floats import parse_float

_INVALID = -(2**40)
#: In 1973. From here to END_OF_TIME is less than a factor of 1,000, so a count's size shows its unit.
_LEAST_EPOCH_SECONDS = 10**8
_DATE_BYTES = len("2025-01-31")
_DAYS_BEFORE_1970 = 719_468
_WEEKDAY_OF_FIRST_DAY = 3
_MINUS, _PLUS, _COLON, _LETTER_T, _LETTER_Z, _LETTER_U, _LETTER_C = b"-+:TZUC"


@inline
def time_part(text: Padded[ByteArray], start: int, end: int, decimal_mark: int, part: int, zone: Float64Array) -> float:
    """Return the hour from 0, or the weekday from 0 for Monday, or NaN if the text is no timestamp.

    :param zone: From ``zone_table``.
    """
    has_date = end - start >= _DATE_BYTES and text[start + 4] == _MINUS and text[start + 7] == _MINUS
    is_only_date = has_date and end - start == _DATE_BYTES
    if not has_date:
        seconds = _epoch_seconds(text, start, end, decimal_mark)
    else:
        seconds = _days_of_date(text, start, end) * SECONDS_PER_DAY
        if not is_only_date:
            seconds += _seconds_of_time(text, start + _DATE_BYTES, end)
    if not 0 <= seconds < END_OF_TIME or (is_only_date and part == HOUR):
        return math.nan
    if not is_only_date:  # A date is the same day in any zone.
        seconds += _offset_at(zone, seconds)
    if part == HOUR:
        return float(seconds // 3600 % 24)
    return float((seconds // SECONDS_PER_DAY + _WEEKDAY_OF_FIRST_DAY) % 7)


@inline
def _epoch_seconds(text: Padded[ByteArray], start: int, end: int, decimal_mark: int) -> int:
    """Read a count of seconds, milliseconds, microseconds or nanoseconds since 1970."""
    integer, is_integer = parse_unsigned(text, start, end)
    count = i64(integer)
    if not is_integer:
        number = parse_float(text, start, end, decimal_mark)
        count = i64(number) if 0 <= number < 2.0**63 else i64(0)
    for _ in range(4):
        if _LEAST_EPOCH_SECONDS <= count < END_OF_TIME:
            return count
        count //= 1000
    return _INVALID


@inline
def _two_digits(text: ByteArray, start: int, end: int, limit: int) -> int:
    """Read a number that must be below the limit. Anything else is so negative that any sum with it is too."""
    if start + 2 > end:
        return _INVALID
    tens = i64(text[u64(start)]) - ZERO
    ones = i64(text[u64(start + 1)]) - ZERO
    number = 10 * tens + ones
    return number if 0 <= tens <= 9 and 0 <= ones <= 9 and number < limit else _INVALID


@inline
def _days_of_date(text: ByteArray, start: int, end: int) -> int:
    """Return the days from 1970 to YYYY-MM-DD."""
    year = 100 * _two_digits(text, start, end, 100) + _two_digits(text, start + 2, end, 100)
    month = _two_digits(text, start + 5, end, 13)
    day = _two_digits(text, start + 8, end, 32)
    if year < 1 or month < 1 or day < 1:
        return _INVALID
    days = _first_day(year, month) + day - 1
    return days if days < _first_day(year, month + 1) else _INVALID


@inline
def _first_day(year: int, month: int) -> int:
    """Return the days from 1970 to a month's start. Years are counted from March, so that a leap day comes last."""
    years, months = divmod(12 * year + month - 3, 12)
    leap_days = years // 4 - years // 100 + years // 400
    return 365 * years + leap_days + (153 * months + 2) // 5 - _DAYS_BEFORE_1970


@inline
def _seconds_of_time(text: ByteArray, start: int, end: int) -> int:
    """Return the seconds from UTC's midnight to what follows a date, such as ``T09:30:00.25+01:00``."""
    if end - start < len("T09:30") or text[start + 3] != _COLON or (text[start] != _LETTER_T and text[start] != SPACE):
        return _INVALID
    seconds = 3600 * _two_digits(text, start + 1, end, 24) + 60 * _two_digits(text, start + 4, end, 60)
    position = start + 6
    if position < end and text[position] == _COLON:
        seconds += min(_two_digits(text, position + 1, end, 61), 59)  # A leap second stays in its minute.
        position += 3
    if position < end and text[position] == POINT:
        position += 1
        while position < end and ZERO <= text[position] <= ZERO + 9:
            position += 1
    if position < end and text[position] == SPACE:
        position += 1
    return seconds + _seconds_to_utc(text, position, end)


@inline
def _seconds_to_utc(text: ByteArray, start: int, end: int) -> int:
    """Return what to add for a time's ending: nothing, ``Z``, ``UTC``, ``+01``, ``+0100`` or ``+01:00``."""
    size = end - start
    if size <= 0 or (size == 1 and text[start] == _LETTER_Z):
        return 0
    if size == 3 and text[start] == _LETTER_U and text[start + 1] == _LETTER_T and text[start + 2] == _LETTER_C:
        return 0
    has_minutes = size == 5 or (size == 6 and text[start + 3] == _COLON)
    offset = 3600 * _two_digits(text, start + 1, end, 24)
    if has_minutes:
        offset += 60 * _two_digits(text, end - 2, end, 60)
    if offset < 0 or not (has_minutes or size == 3):
        return _INVALID
    if text[start] == _PLUS:
        return -offset
    return offset if text[start] == _MINUS else _INVALID


@inline
def _offset_at(zone: Float64Array, seconds: int) -> int:
    period_count = len(zone) // 2
    low = 0
    high = period_count
    while high - low > 1:
        middle = (low + high) // 2
        if zone[middle] <= seconds:
            low = middle
        else:
            high = middle
    return i64(zone[period_count + low])
