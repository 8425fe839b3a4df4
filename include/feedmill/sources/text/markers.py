"""Kernels that find what is no data among a block's cells: markers of missing values, and repeated headers."""

from feedmill.compute.arrays import ByteArray, Padded, UInt32Array
from feedmill.compute.intrinsics import load_word
from feedmill.compute.kernels import inline, kernel, u64
from feedmill.sources.text.quoting import find_byte
from feedmill.sources.values.cells import Cells

_BOM = 0xBFBBEF
_BOM_MASK = 0xFFFFFF


@inline
def _is_among(text: Padded[ByteArray], start: int, end: int, words: Cells) -> bool:
    for word in range(len(words.starts)):
        word_start = words.starts[word]
        size = end - start
        if words.ends[word] - word_start != size:
            continue
        equal = 0
        while equal < size and text[start + equal] == words.text[word_start + equal]:
            equal += 1
        if equal == size:
            return True
    return False


@kernel
def empty_marked_cells(cells: Cells, cell_count: int, size: int, markers: Cells) -> None:
    """Make each cell empty that is one of the markers."""
    text, starts, ends = cells
    may_occur = False
    for marker in range(len(markers.starts)):
        may_occur |= find_byte(text, 0, size, markers.text[markers.starts[marker]]) < size
    for cell in range(cell_count if may_occur else 0):
        if _is_among(text, starts[cell], ends[cell], markers):
            ends[cell] = starts[cell]


@kernel
def find_rows_of_names(cells: Cells, firsts: UInt32Array, widths: UInt32Array, names: Cells, found: UInt32Array) -> int:
    """List the rows that start with two of the names, or with a byte order mark. Returns their count."""
    text, starts, ends = cells
    # Bit b says that a name starts with a byte whose low six bits are b. Most rows fail that test alone.
    first_bytes = u64(1) << u64(_BOM & 63)
    has_empty_name = False
    for name in range(len(names.starts)):
        first_bytes |= u64(1) << u64(names.text[names.starts[name]] & 63)
        has_empty_name |= names.starts[name] == names.ends[name]
    count = 0
    for row in range(len(firsts)):
        cell = u64(firsts[row])
        start = starts[cell]
        if not (first_bytes >> u64(text[u64(start)] & 63)) & u64(1) and not (has_empty_name and start == ends[cell]):
            continue
        has_name = _is_among(text, start, ends[cell], names) or load_word(text, start) & u64(_BOM_MASK) == u64(_BOM)
        following = cell + u64(1)
        if has_name and widths[row] > 1 and _is_among(text, starts[following], ends[following], names):
            found[count] = row
            count += 1
    return count
