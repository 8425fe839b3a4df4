"""Dealing shuffled lines out to the ranks' files."""

from collections.abc import Iterator
from itertools import cycle

from feedmill.errors import DataError
from feedmill.runtime.arrays import Array
from feedmill.store.draft import Draft


def rank_sizes(rows: int, nranks: int, remainder: str) -> list[int]:
    """Return how many rows each rank gets, before padding."""
    share, left_over = divmod(rows, nranks)
    if remainder != "drop":
        return [share + (rank < left_over) for rank in range(nranks)]
    if not share:
        raise DataError(f'remainder="drop" would drop all {rows} rows, as there are {nranks} ranks.')
    return [share] * nranks


def write_ranks(
    draft: Draft, sizes: dict[str, int], buckets: Iterator[tuple[Array, Array]], pad: bool
) -> dict[str, int]:
    """Write each rank's next stretch of the lines, with one file open at a time.

    With ``pad``, a short rank gets one more row from the start of the order. Returns that row's size by file.
    """
    longest = max(sizes.values())
    short = [name for name, size in sizes.items() if pad and size < longest]
    spare_rows: list[bytes] = []
    row = count = 0
    for name, wanted in sizes.items():
        with draft.create(name) as file:
            while wanted:
                if row == count:
                    lines, offsets = next(buckets)
                    row, count = 0, len(offsets) - 1
                    spares = range(min(count, len(short) - len(spare_rows)))
                    spare_rows += [lines[offsets[spare] : offsets[spare + 1]].tobytes() for spare in spares]
                taken = min(wanted, count - row)
                file.write(lines[offsets[row] : offsets[row + taken]].data)
                row, wanted = row + taken, wanted - taken
    for _ in buckets:
        pass  # What is left is dropped, or empty.
    padding = dict(zip(short, cycle(spare_rows)))
    for name, line in padding.items():
        with (draft.path / name).open("ab") as file:
            file.write(line)
    return {name: len(line) for name, line in padding.items()}
