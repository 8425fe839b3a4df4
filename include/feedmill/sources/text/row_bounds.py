"""Finds where a row starts in text whose quoted cells may have line breaks, without reading all that comes before."""

import codecs
from collections.abc import Iterator
from io import BufferedReader

import numpy as np

from feedmill.sources.text.quoting import MAX_SPANNING_CELL_BYTES, NOWHERE, Syntax, last_certain_row_start
from feedmill.sources.text.splitting import next_row_start
from feedmill.sources.values.cells import PADDING, Cells

_STEP_BYTES = MAX_SPANNING_CELL_BYTES + (1 << 14)


def row_start_from(stream: BufferedReader, line_start: int, file_size: int, syntax: Syntax) -> int:
    """Return the first byte at or after a line's start at which a row starts, in a stream that can seek."""
    reach = _STEP_BYTES
    while True:
        start = max(0, line_start - reach)
        stream.seek(start)
        lines = stream.read(line_start - start)
        lines = lines.removeprefix(codecs.BOM_UTF8) if start == 0 else lines[lines.find(b"\n") + 1 :]
        row_start = last_certain_row_start(_padded(lines), len(lines), syntax, start == 0)
        if row_start != NOWHERE:
            return line_start + len(rest_of_row(lines[row_start:], _lines_up_to(stream, file_size), syntax))
        reach *= 4


def rest_of_row(lines: bytes, following: Iterator[bytes], syntax: Syntax) -> bytes:
    """Return those of the following lines that belong to the last row of some lines.

    :param lines: They start a row.
    :param following: Whole lines. No more are taken than could change the result.
    """
    lines = lines[last_certain_row_start(_padded(lines), len(lines), syntax, True) :]
    cut = len(lines)
    row_end = cut
    while lines:
        pieces = [lines]
        missing_bytes = row_end + MAX_SPANNING_CELL_BYTES - len(lines)
        while missing_bytes > 0 and (piece := next(following, None)) is not None:
            pieces.append(piece)
            missing_bytes -= len(piece)
        if len(pieces) == 1:
            break
        lines = b"".join(pieces)
        bounds = np.empty((2, len(lines) + 1), np.uint32)
        row_end = next_row_start(Cells(_padded(lines), bounds[0], bounds[1]), 0, cut, len(lines), syntax)
    return lines[cut:row_end]


def _lines_up_to(stream: BufferedReader, stop: int) -> Iterator[bytes]:
    while stream.tell() < stop:
        lines = stream.read(min(_STEP_BYTES, stop - stream.tell()))
        if not lines:
            return
        if not lines.endswith(b"\n"):
            lines += stream.readline(stop - stream.tell())
        yield lines if lines.endswith(b"\n") else lines + b"\n"


def _padded(lines: bytes) -> np.ndarray:
    """Return text in a buffer with the room that the scanner needs."""
    text = np.empty(2 * len(lines) + PADDING, np.uint8)
    text.data[: len(lines)] = lines
    return text
