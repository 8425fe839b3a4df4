"""Adjacency lists, in which a row is a node and all its neighbours, and how they differ from edges."""

import re
from collections.abc import Sequence, Sized

import numpy as np

from feedmill.errors import DataError, SettingsError, quote, setting
from feedmill.graph.build.edges import NO_WEIGHTS, Edges
from feedmill.graph.ids.id_lists import cells_of_lists, reject_bad_ids
from feedmill.graph.ids.id_space import IdSpace, keep_ids
from feedmill.sources.text.detection import detect_table
from feedmill.sources.text.expected import Expected, Role
from feedmill.sources.text.head import FileHead, HeadRow, filled_width, usual_width
from feedmill.sources.text.rows import BlockRows

NODE_AND_NEIGHBOURS = Role("node and neighbours", "id", run=True)

_COLON = ord(":")
# networkx dates its adjacency lists in their second line.
_NETWORKX_MARK = b"# GMT "
_LIST_IN_CELL = re.compile(rb"\[?\d+([ ,;] *\d+)+\]?|\[\d+,?\]?")
_MAX_ODD_SHARE = 0.2
# Columns of neighbours draw on the same ids, so their largest ones are within this factor.
_SAME_RANGE_FACTOR = 3
_MIN_WIDE_ROWS = 3
# As in a triangle. With fewer, weights can equal ids by chance.
_MIN_MUTUAL_PAIRS = 6


def parse_adjacency(rows: BlockRows, source_space: IdSpace, target_space: IdSpace) -> Edges:
    """Return an edge for each neighbour. A node that has none becomes a node all the same."""
    _drop_colons(rows)
    node_ids = source_space.read(rows.cells, rows.firsts)
    keep = reject_bad_ids(rows, np.arange(len(rows) + 1), source_space, node_ids)
    node_ids = keep_ids(node_ids, keep)

    lines = rows.lines.copy()
    picks, offsets = cells_of_lists(rows, first=1)
    neighbour_ids = target_space.read(rows.cells, picks)
    keep = reject_bad_ids(rows, offsets, target_space, neighbour_ids)
    degrees = np.diff(offsets)
    if not isinstance(keep, slice):
        is_good_row = np.isin(lines, rows.lines)
        node_ids = keep_ids(node_ids, is_good_row)
        degrees = degrees[is_good_row]
    sources = np.repeat(source_space.add(node_ids), degrees)
    return Edges(sources, target_space.add(keep_ids(neighbour_ids, keep)), NO_WEIGHTS)


def refuse_lists_in_cells(head: FileHead, rows: Sequence[HeadRow]) -> None:
    """Raise DataError if nodes' numbers are followed by cells such as ``2,3,4``, each of which would become one id."""
    lines = [
        line for line, cells in rows if len(cells) == 2 and cells[0].isdigit() and _LIST_IN_CELL.fullmatch(cells[1])
    ]
    if len(lines) >= _least_odd_rows(rows):
        raise DataError(
            f"{head.file.url} line {lines[0]}: the neighbours stand in one cell: {quote(head.line(lines[0]))}. "
            f"Put one and the same separator between all ids, and set {setting('format', 'adjacency')}. "
            f"If spaces and TABs are mixed, set {setting('separator', ' ')} too."
        )


def refuse_adjacency_as_edges(head: FileHead, comments: bool) -> None:
    """Ask if a file with no header reads as well as adjacency lists as it does as edges."""
    try:
        layout = detect_table(head, Expected((NODE_AND_NEIGHBOURS,), comments=comments, header=False))
    except SettingsError:
        return  # Its separator is in doubt, which comes first.
    is_marked = ".adj" in head.file.name.lower() or head.line(2).startswith(_NETWORKX_MARK)
    if layout is None or not _could_be_adjacency(layout.sample, is_marked):
        return
    line, _ = layout.sample[0]
    raise head.question(
        line,
        "each row could be a node and its neighbours",
        f"Set {setting('format', 'adjacency')} if it is. For edges, name their columns, as with "
        f"{setting('columns', [0, 1])} or, with a weight, {setting('columns', [0, 1, 2])}.",
    )


def _least_odd_rows(rows: Sized) -> float:
    """Return how many rows of another form show that the file has that form, and are not just bad rows."""
    return max(2, _MAX_ODD_SHARE * len(rows))


def _drop_colons(rows: BlockRows) -> None:
    """Read ``1: 2 3`` as ``1 2 3``."""
    text, starts, ends = rows.cells
    node_ends = ends.take(rows.firsts)
    has_colon = (text.take(node_ends - 1, mode="clip") == _COLON) & (node_ends > starts.take(rows.firsts))
    ends[rows.firsts[has_colon]] -= 1


def _could_be_adjacency(sample: Sequence[HeadRow], is_marked: bool) -> bool:
    lists = [[cells[0].removesuffix(b":"), *cells[1 : filled_width(cells)]] for _, cells in sample]
    neighbours = {node: others for node, *others in lists}
    # A node has one row, and lists a neighbour once.
    if len(neighbours) < max(2, len(lists)) or any(len(set(others)) < len(others) for others in neighbours.values()):
        return False
    kinds = {cell[-1:].isdigit() and cell[:1].isdigit() for ids in lists for cell in ids}
    if len(kinds) > 1 or any(b"." in cell and cell[:1].isdigit() for ids in lists for cell in ids):
        return False  # Ids and weights, or ids and a title.

    width = usual_width(list(sample))
    odd_rows = sum(len(ids) != width for ids in lists)
    if odd_rows:
        has_lone_node = not all(neighbours.values())
        return is_marked or odd_rows >= _least_odd_rows(lists) or (has_lone_node and width > 2)
    if width == 2:
        return sample[0][1][0].endswith(b":")
    return is_marked or _list_each_other(neighbours) or _are_in_one_range(lists)


def _list_each_other(neighbours: dict[bytes, list[bytes]]) -> bool:
    """Whether each neighbour that has a row names the node in turn, the later ones in a row too."""
    pairs = [(node, other) for node, others in neighbours.items() for other in others if other in neighbours]
    has_later_pair = any(other != node and other != neighbours[node][0] for node, other in pairs)
    are_mutual = all(node in neighbours[other] for node, other in pairs)
    return are_mutual and has_later_pair and len(pairs) >= _MIN_MUTUAL_PAIRS


def _are_in_one_range(lists: list[list[bytes]]) -> bool:
    """Whether three or more columns of integers could all be ids, as in lists of nearest neighbours."""
    _, *columns = zip(*lists, strict=True)
    if len(columns) < 3 or len(lists) < _MIN_WIDE_ROWS or not all(map(bytes.isdigit, sum(columns, ()))):
        return False
    largest = [max(map(float, column)) for column in columns]
    return max(largest) <= _SAME_RANGE_FACTOR * min(largest)
