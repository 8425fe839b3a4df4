"""What the comments at the top of Matrix Market, KONECT and SNAP files say of the rows below them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from feedmill.errors import DataError, quote

MATRIX_MARKET = "Matrix Market"
SNAP = "SNAP"

# The Network Repository writes one percent sign.
_MATRIX_MARKET = re.compile(rb"%+\s*matrixmarket\b", re.IGNORECASE)
_KONECT = re.compile(rb"%\s*(sym|asym|bip)\s+(\w*(?:weighted|positive|signed|dynamic))\b")
_SNAP_COUNTS = re.compile(rb"#\s*Nodes:\s*\d+,?\s+Edges:\s*(\d+)")
_THREE_COUNTS = re.compile(rb"%*\s*(\d+)[\s,]+(\d+)[\s,]+(\d+)[\s,]*")

# Formats that are not read, each by a line near its top, with the way in. Their rows could pass for edges.
_OTHER_FORMATS = {
    "Pajek": (re.compile(rb"\*vertices\s+\d+", re.IGNORECASE), "Convert it with networkx.read_pajek"),
    "GML": (re.compile(rb'(graph\s*\[|Creator ".*")\s*\Z'), "Convert it with networkx.read_gml"),
    "DOT": (re.compile(rb"(strict )?(di)?graph\b[^,\t]*\{\s*\Z"), "Convert it with networkx.nx_pydot.read_dot"),
    "DIMACS": (re.compile(rb"p (sp|edge|col|max) \d+ \d+\s*\Z"), "Keep the lines that start with a or e"),
}


@dataclass(frozen=True, kw_only=True)
class Banner:
    """What one file announces."""

    format: str
    url: str
    #: Whether each row stands for both directions.
    is_symmetric: bool = False
    #: What the two ends are, if they are numbered apart.
    node_types: tuple[str, str] | None = None
    #: What a third column holds. Signed values are no weights to walk by.
    values: Literal["none", "weights", "signed"] = "weights"
    #: How many rows follow, and the most nodes that they can have.
    row_count: int | None = None
    node_count: int | None = None
    #: The line with the counts, if that is no comment. Otherwise 0.
    skip_lines: int = 0

    @property
    def notes(self) -> tuple[str, ...]:
        """What the record of the reading says of it."""
        facts = {"symmetric": self.is_symmetric, "bipartite": self.node_types, "unweighted": self.values == "none"}
        return tuple(fact for fact, holds in facts.items() if holds)


def read_banner(url: str, comments: Sequence[bytes], first_row: tuple[int, bytes] | None) -> Banner | None:
    """Return a file's banner, if it has one.

    :param comments: The lines above the first row.
    :param first_row: Its line's number, and its text.
    """
    if not comments:
        return None
    if _MATRIX_MARKET.match(comments[0]):
        return _read_matrix_market(url, comments, first_row)
    if kinds := _KONECT.match(comments[0]):
        return _read_konect(url, kinds[1], kinds[2], comments[1:2])
    for comment in comments:
        if counts := _SNAP_COUNTS.match(comment):
            # Its nodes are not always those that appear, and "Directed" also stands above undirected graphs.
            return Banner(format=SNAP, url=url, row_count=int(counts[1]))
    return None


def refuse_other_formats(url: str, lines: Iterable[bytes]) -> None:
    """Raise DataError if one of a file's first lines shows a format of graphs that is not read."""
    for line in lines:
        for name, (pattern, way_in) in _OTHER_FORMATS.items():
            if pattern.match(line):
                raise DataError(
                    f"{url} is in the {name} format, which is not read: {quote(line)}. "
                    f"{way_in}, and write a source, a target and any weight on each line."
                )


def check_announced_rows(banners: Iterable[Banner], rows_by_banner: Counter[Banner | None]) -> None:
    """Raise DataError unless the files have the rows that they announce, each by itself or all together.

    A large file may have been split into parts, with its banner in the first or in all of them.
    """
    counts = {banner: banner.row_count for banner in banners if banner.row_count is not None}
    wrong = [banner for banner, count in counts.items() if not _is_met(banner, count, rows_by_banner[banner])]
    if not wrong:
        return
    first = wrong[0]
    all_rows = rows_by_banner.total()
    if _is_met(first, sum(counts.values()), all_rows) or set(counts.values()) == {all_rows}:
        return
    found = f"it has {rows_by_banner[first]:,}"
    if all_rows > rows_by_banner[first]:
        found += f", and all the files have {all_rows:,}"
    raise DataError(
        f"{first.url} announces {counts[first]:,} entries, but {found}. "
        "If it was cut short, fetch it again. If it was edited, correct the count at its top."
    )


def _is_met(banner: Banner, announced: int, found: int) -> bool:
    # Only Matrix Market defines its count as that of the lines. Others may count an edge once and list it each way.
    return found == announced if banner.format == MATRIX_MARKET else found >= announced


def _read_matrix_market(url: str, comments: Sequence[bytes], first_row: tuple[int, bytes] | None) -> Banner:
    words = set(re.findall(rb"[a-z-]+", comments[0].lower()))
    if b"array" in words:
        raise DataError(
            f"{url} is a dense matrix, where a list of entries was expected: {quote(comments[0])}. "
            "Write it with scipy.io.mmwrite(path, scipy.sparse.coo_array(matrix))."
        )
    is_symmetric = bool(words & {b"symmetric", b"skew-symmetric", b"hermitian"})
    banner = Banner(format=MATRIX_MARKET, url=url, is_symmetric=is_symmetric)
    if b"pattern" in words:
        banner = replace(banner, values="none")
    elif words & {b"complex", b"skew-symmetric"}:
        banner = replace(banner, values="signed")

    size = _three_counts(comments[-1])
    if first_row is not None:
        line, text = first_row
        counts = _three_counts(text)
        # Some files have their size in a comment. Three integers below that are an entry, if they can be one.
        if counts and not (size and banner.values != "none" and _is_entry(counts, size)):
            size = counts
            banner = replace(banner, skip_lines=line)
    if size is None:
        return banner
    rows, columns, entries = size
    if rows == columns:
        return replace(banner, row_count=entries, node_count=rows)
    return replace(banner, row_count=entries, node_count=rows + columns, node_types=("row", "column"))


def _is_entry(counts: list[int], size: list[int]) -> bool:
    return counts != size and counts[0] <= size[0] and counts[1] <= size[1]


def _read_konect(url: str, network: bytes, weights: bytes, second_lines: Sequence[bytes]) -> Banner:
    banner = Banner(format="KONECT", url=url, is_symmetric=network == b"sym")
    if network == b"bip":
        banner = replace(banner, node_types=("left", "right"))
    if weights == b"unweighted":
        banner = replace(banner, values="none")
    elif weights.endswith((b"signed", b"dynamic")):
        banner = replace(banner, values="signed")
    for line in second_lines:
        if counts := _three_counts(line):
            banner = replace(banner, row_count=counts[0])
    return banner


def _three_counts(line: bytes) -> list[int] | None:
    match = _THREE_COUNTS.fullmatch(line.strip())
    return [int(count) for count in match.groups()] if match else None
