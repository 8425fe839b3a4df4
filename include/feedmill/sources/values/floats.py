"""Floats in cells of text, correctly rounded to float32. Whatever is not plainly a number is NaN.

A cell takes the first of three paths that can settle it:

1. ``_parse_short_float`` converts cells such as ``-0.125`` with no branch, and so several at a time.
2. ``parse_float`` takes any spelling, one cell at a time.
3. ``_nearest_float32`` uses exact fractions, for the rare value whose float64 is too close to call.

The first two divide an integer by a power of ten. Where both are exact in float64, so is the rounding of the
quotient. That is the fast path of W. Clinger, "How to Read Floating Point Numbers Accurately", PLDI 1990.
"""

import math
import re
from fractions import Fraction

import numpy as np

from feedmill.compute.arrays import (
    Borrowed,
    ByteArray,
    Float32Array,
    Int64Array,
    Padded,
    Scratch,
    UInt32Array,
    UInt64Array,
)
from feedmill.compute.intrinsics import load_word, trailing_zeros
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.errors import quote
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.characters import LETTER_E, MINUS, PLUS, ZERO
from feedmill.sources.values.digits import EIGHT_ZEROS, eight_digits, load_digit_word, non_digits, parse_unsigned

FLOAT32_MAX = float(np.finfo(np.float32).max)
_MAX_POWER = 308
POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(_MAX_POWER + 1)])

_NUMBER = re.compile(rb"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_MARK_NAMES = {".": "point", ",": "comma"}

_LOWER_CASE_BIT = 0x20
# Further digits cannot change a float64 of this size.
_FULL_MANTISSA = 1e25
# A written exponent is cut down to this, so that adding to it cannot overflow.
_MAX_EXPONENT = 1 << 40
_MAX_EXACT_CHARACTERS = 1000

# A float32 lacks a float64's lowest 29 bits. Half way between two float32s, only the top one of those is set.
_BITS_BELOW_FLOAT32 = (1 << 29) - 1
_MIDPOINT_BITS = 1 << 28
# ``parse_float`` is nearer to the true value than this many of a float64's last bits.
_MAX_ERROR = 64
# Between these a float32 is subnormal: it has fewer bits, so its midpoints lie elsewhere.
_SUBNORMAL_LOW = 1e-46
_SUBNORMAL_HIGH = 1.2e-38

# Cells are converted in groups that stay in the first-level cache. A group is a matrix with a column for each cell,
# and these rows: its first 8 bytes, its next 8, its size and its index.
_GROUP_CELLS = 480
_HEADS, _TAILS, _SIZES, _CELL_INDICES = range(4)
_NAN_CHECK_STEP = 16

_DOUBTFUL = Scratch()


def read_floats(cells: Cells, picks: UInt32Array, decimal: str = ".") -> Float32Array:
    """Parse the picked cells, whose decimal mark is ``decimal``."""
    return read_float_runs(cells, picks, np.empty(0, np.int64), decimal)


def read_float_runs(cells: Cells, firsts: UInt32Array, offsets: Int64Array, decimal: str = ".") -> Float32Array:
    """Parse runs of consecutive cells, such as each row's vector.

    Run r starts at the cell ``firsts[r]``, and becomes ``values[offsets[r] : offsets[r + 1]]``. With no offsets,
    each run is one cell.
    """
    count = offsets[-1] if len(offsets) else len(firsts)
    values = np.empty(count, np.float32)
    group = np.empty((4, _GROUP_CELLS), np.uint64)
    doubtful = _DOUBTFUL.borrow(2 * len(values), np.int64).reshape(-1, 2)
    doubtful_count = _parse_floats(cells, firsts, offsets, ord(decimal), group, values, doubtful)
    for index, cell in doubtful[:doubtful_count].tolist():
        written = cells.text[cells.starts[cell] : cells.ends[cell]].tobytes().decode()
        values[index] = _nearest_float32(written.replace(decimal, "."), values[index])
    return values


def is_number(cell: bytes) -> bool:
    """Whether a cell is a number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))


def quote_number(cell: bytes, decimal: str = ".") -> str:
    """Show a cell that was refused as a number, and name the setting if its decimal mark is the cause."""
    other_mark = "," if decimal == "." else "."
    if other_mark.encode() in cell and is_number(cell):
        return f'{quote(cell)} (if that is a decimal {_MARK_NAMES[other_mark]}, set decimal="{other_mark}")'
    return quote(cell)


@inline
def _distance_from_midpoint(value: float) -> int:
    """Return how many last bits a float64 lies from half way between two float32s.

    Rounding twice, to float64 and then to float32, can go the wrong way only there.
    """
    bits = i64(np.float64(value).view(np.int64))
    return (bits & _BITS_BELOW_FLOAT32) - _MIDPOINT_BITS


@inline
def _low_bytes(count: int) -> int:
    """Return a mask of a word's lowest ``count`` bytes: none below 0, and all from 8 up."""
    half = u64(4 * max(0, min(count, 8)))  # One shift by 64 would be undefined.
    return ((u64(1) << half) << half) - u64(1)


@inline
def _parse_short_float(head: int, tail: int, size: int, mark: int) -> float:
    """Return the value of a cell from its first two words, or NaN if it needs the general path.

    It takes an optional minus and digits: up to 7 characters, or up to 16 with the decimal mark among the first 8.
    The cell is padded with zeros to 16 characters and its mark is squeezed out, which leaves an integer of 15
    digits. The place of the mark gives the power of ten to divide that by::

        cell       -12.5
        padded     012.500000000000     the minus has become a leading zero
        squeezed   0012500000000000
        divisor    0001000000000000     a 1 where the mark stood

    Each conditional below only chooses between two values, so the compiler can vectorise the caller's loop.
    """
    head = (head ^ u64(EIGHT_ZEROS)) & _low_bytes(size)
    tail = (tail ^ u64(EIGHT_ZEROS)) & _low_bytes(size - 8)
    is_negative = head & u64(0xFF) == u64(MINUS ^ ZERO)
    head &= ~u64(0xFF) if is_negative else ~u64(0)

    # A digit word with a 1 for each character that is no digit. A good cell has one at most, which is its mark.
    other_characters = non_digits(head) >> u64(7)
    has_mark = other_characters != 0
    # A whole number has its mark just after its end.
    mark_bit = other_characters if has_mark else _low_bytes(size) + u64(1)
    before_mark = mark_bit - u64(1)
    mark_byte = (mark_bit << u64(8)) - mark_bit

    is_short = head & mark_byte == other_characters * u64(mark ^ ZERO)  # It is the mark, and not a letter.
    is_short &= other_characters & before_mark == 0  # There is no second one.
    is_short &= non_digits(tail) == 0
    # Asking instead whether mark_bit has wrapped to 0 would compile to an overflow check, which has no vector form.
    is_short &= size <= (16 if has_mark else 7)
    is_short &= size > (1 if is_negative else 0) + (1 if has_mark else 0)  # There is a digit.

    whole_digits = head & before_mark
    fraction_digits = head & ~(before_mark | mark_byte)
    squeezed = (whole_digits << u64(8)) | fraction_digits
    # int32 converts to float in one vector instruction, which uint64 does only with AVX-512.
    dividend = np.int32(eight_digits(squeezed)) * 1e8 + np.int32(eight_digits(tail))
    divisor = np.int32(eight_digits(mark_bit)) * 1e8
    magnitude = dividend / divisor
    is_short &= _distance_from_midpoint(magnitude) != 0
    value = -magnitude if is_negative else magnitude
    return value if is_short else math.nan


@inline
def _leading_digits(text: Padded[ByteArray], position: int, end: int) -> tuple[int, int]:
    """Read up to 8 digits. Returns their value and their count."""
    word = load_digit_word(text, position)
    count = min(trailing_zeros(non_digits(word)) >> 3, end - position)
    half_shift = u64(32 - 4 * count)  # One shift by 64 would be undefined.
    return eight_digits((word << half_shift) << half_shift), count


@inline
def _append_digits(text: Padded[ByteArray], position: int, end: int, mantissa: float) -> tuple[float, int, int]:
    """Append a run of digits. Returns the mantissa, where the run ends, and how many were too small to count."""
    dropped = 0
    while True:
        value, count = _leading_digits(text, position, end)
        if mantissa < _FULL_MANTISSA:
            mantissa = mantissa * POWERS_OF_TEN[u64(count)] + i64(value)
        else:
            dropped += count
        position += count
        if count < 8:
            return mantissa, position, dropped


@inline
def _sign_size(character: int) -> int:
    return 1 if (character == MINUS) | (character == PLUS) else 0


@inline
def _parse_exponent(text: Padded[ByteArray], start: int, end: int) -> tuple[int, bool]:
    """Return the value of what follows an ``e``, and whether that is an integer."""
    sign = text[start]
    power, is_valid = parse_unsigned(text, start + _sign_size(sign), end)
    magnitude = i64(min(power, u64(_MAX_EXPONENT)))
    return -magnitude if sign == MINUS else magnitude, is_valid


@inline
def _times_power_of_ten(mantissa: float, exponent: int) -> float:
    if exponent < -_MAX_POWER:
        return 0.0
    if exponent <= 0:
        return mantissa / POWERS_OF_TEN[u64(-exponent)]
    if exponent <= _MAX_POWER:
        return mantissa * POWERS_OF_TEN[u64(exponent)]
    return mantissa * POWERS_OF_TEN[_MAX_POWER] * 10.0  # Infinity, unless the mantissa is 0.


@inline
def parse_float(text: Padded[ByteArray], start: int, end: int, mark: int) -> float:
    """Return the value of a number with that decimal mark, or NaN for anything else.

    It is the nearest float64 for up to 15 digits and 22 places, and within a few last bits of it beyond.
    """
    first_character = text[u64(start)]
    whole_start = min(end, start + _sign_size(first_character))
    mantissa, position, exponent = _append_digits(text, whole_start, end, 0.0)
    digit_count = position - whole_start

    if position < end and text[u64(position)] == mark:
        fraction_start = position + 1
        mantissa, position, dropped = _append_digits(text, fraction_start, end, mantissa)
        fraction_digits = position - fraction_start
        digit_count += fraction_digits
        exponent -= fraction_digits - dropped

    if position + 1 < end and text[position] | _LOWER_CASE_BIT == LETTER_E:
        written_exponent, is_valid = _parse_exponent(text, position + 1, end)
        exponent += written_exponent
        position = end if is_valid else position

    if position < end or digit_count == 0:
        return math.nan
    # Signs are random, so a branch would be mispredicted. An integer factor is chosen without one.
    sign = -1 if first_character == MINUS else 1
    return _times_power_of_ten(mantissa, exponent) * sign


@inline
def _gather_cell(cells: Cells, cell: int, group: UInt64Array, column: int) -> None:
    start = i64(cells.starts[cell])
    head = load_word(cells.text, start)
    tail = load_word(cells.text, start + 8)
    group[_HEADS, column] = head
    group[_TAILS, column] = tail
    group[_SIZES, column] = i64(cells.ends[cell]) - start
    group[_CELL_INDICES, column] = cell


@inline
def _gather_picks(cells: Cells, picks: UInt32Array, done: int, group: UInt64Array) -> int:
    """Fill a group with the picked cells that follow the first ``done``. Returns their count."""
    count = min(group.shape[1], len(picks) - done)
    for column in range(count):
        _gather_cell(cells, picks[u64(done + column)], group, u64(column))
    return count


@inline
def _gather_runs(
    cells: Cells, firsts: UInt32Array, offsets: Int64Array, done: int, run: int, group: UInt64Array
) -> tuple[int, int]:
    """Fill a group with the runs' cells that follow the first ``done``. Returns their count, and the next run."""
    capacity = group.shape[1]
    count = 0
    while count < capacity and run < len(offsets) - 1:
        next_value = done + count
        next_cell = i64(firsts[run]) + next_value - offsets[run]
        taken = min(offsets[run + 1] - next_value, capacity - count)
        for step in range(taken):
            _gather_cell(cells, u64(next_cell + step), group, u64(count + step))
        count += taken
        if done + count == offsets[run + 1]:
            run += 1
    return count, run


@inline
def _parse_short_floats(group: UInt64Array, count: int, mark: int, values: Float32Array) -> None:
    heads = group[_HEADS]
    tails = group[_TAILS]
    sizes = group[_SIZES]
    for column in range(count):
        values[column] = _parse_short_float(heads[column], tails[column], i64(sizes[column]), mark)


@inline
def _has_nan(values: Float32Array, start: int, stop: int) -> bool:
    """It does not stop at the first NaN, so that the loop is vectorised."""
    found = 0
    for index in range(start, stop):
        found |= values[u64(index)] != values[u64(index)]
    return found != 0


@inline
def _could_round_either_way(value: float) -> bool:
    return abs(_distance_from_midpoint(value)) < _MAX_ERROR or _SUBNORMAL_LOW < abs(value) < _SUBNORMAL_HIGH


@kernel
def _parse_floats(
    cells: Cells,
    firsts: UInt32Array,
    offsets: Int64Array,
    mark: int,
    group: UInt64Array,
    values: Float32Array,
    doubtful: Borrowed[Int64Array],
) -> int:
    """Fill ``values``, a group at a time: all by the short path, and then its NaNs by the general one.

    Each value that needs the exact path gets a row of ``doubtful``, with its index and its cell. Returns their count.
    """
    text, starts, ends = cells
    cell_indices = group[_CELL_INDICES]
    run = 0
    done = 0
    doubtful_count = 0
    while done < len(values):
        if len(offsets):
            count, run = _gather_runs(cells, firsts, offsets, done, run, group)
        else:
            count = _gather_picks(cells, firsts, done, group)
        group_values = values[done : done + count]
        _parse_short_floats(group, count, mark, group_values)

        for start in range(0, count, _NAN_CHECK_STEP):
            stop = min(start + _NAN_CHECK_STEP, count)
            if not _has_nan(group_values, start, stop):
                continue
            for column in range(start, stop):
                if not math.isnan(group_values[column]):
                    continue
                cell = cell_indices[column]
                value = parse_float(text, i64(starts[cell]), i64(ends[cell]), mark)
                group_values[column] = value
                if _could_round_either_way(value):
                    doubtful[doubtful_count, 0] = done + column
                    doubtful[doubtful_count, 1] = cell
                    doubtful_count += 1
        done += count
    return doubtful_count


def _nearest_float32(written: str, estimate: np.float32) -> np.float32:
    """Return whichever of an estimate and its two neighbours is nearest to a number. A tie goes to the even one."""
    if not abs(estimate) < FLOAT32_MAX or len(written) > _MAX_EXACT_CHARACTERS:
        return estimate
    exact = Fraction(written)

    def error_and_last_bit(candidate: np.float32) -> tuple[Fraction, int]:
        return abs(Fraction(float(candidate)) - exact), int(candidate.view(np.uint32)) & 1

    neighbours = np.nextafter(estimate, np.array([-np.inf, np.inf], np.float32))
    return min([estimate, *neighbours], key=error_and_last_bit)
