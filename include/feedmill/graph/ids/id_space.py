"""Collects the ids of an input, and numbers them in sorted order, so that the order of the rows does not matter."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Array, BoolArray, UInt32Array, spans
from feedmill.compute.intrinsics import prefetch
from feedmill.compute.kernels import inline, kernel, u64
from feedmill.core.memory import MemoryBudget
from feedmill.errors import DataError
from feedmill.graph.ids.id_table import IdTable
from feedmill.graph.ids.ordering import SLICE_IDS, as_integers, text_order, which_are_integers
from feedmill.graph.ids.strays import Strays, find_strays, floats_as_integers
from feedmill.graph.settings import MAX_NODES, IdType
from feedmill.sources.text.rows import is_utf8
from feedmill.sources.values.arrow_numpy import arrow_view, numpy_view
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.ids import as_text, binary_parts, cells_from_arrow, read_text
from feedmill.sources.values.integers import NOT_SMALL, read_small_numbers

# How many ids before its turn an id's place in a table is prefetched.
_PREFETCH_DISTANCE = 48
# Each small id takes a flag for whether it was seen, and then a node number.
_SMALL_ID_BYTES = 5
# However short the input, ids below the first of these count as small. However long, none from the second on does.
_LEAST_SMALL_LIMIT = 1 << 16
_MOST_SMALL_LIMIT = 1 << 30
# At its peak, numbering text ids takes about this many times the memory of their table.
_NUMBERING_OVERHEAD = 4

_NO_INTEGER = 'expected an integer, as the other ids are (or set id_type="text")'

#: Some ids as a file has them: uint32 if all are small numbers, and otherwise an Arrow array of text.
Ids: TypeAlias = UInt32Array | pa.Array


class NumberedNodes(NamedTuple):
    """The nodes of an ``IdSpace``, once all its ids are known."""

    node_count: int
    #: The ids in order, a slice at a time. It can be iterated only once.
    id_slices: Iterable[pa.Array]
    #: Each code's node number. None if that is the code itself.
    node_of_code: UInt32Array | None
    are_integers: bool = True
    #: What has kept the ids from being integers, if nearly all of them are.
    strays: Strays | None = None

    @property
    def nbytes(self) -> int:
        return 0 if self.node_of_code is None else self.node_of_code.nbytes

    def renumber(self, codes: UInt32Array) -> None:
        """Turn codes into node numbers, in place."""
        if self.node_of_code is not None:
            _renumber(codes, self.node_of_code)


@inline
def _prefetch_ahead(table: Array, indices: UInt32Array, position: int) -> None:
    ahead = min(position + _PREFETCH_DISTANCE, len(indices) - 1)
    prefetch(table, indices[u64(ahead)])


@kernel
def _renumber(codes: UInt32Array, node_of_code: UInt32Array) -> None:
    for position in range(len(codes)):
        _prefetch_ahead(node_of_code, codes, position)
        codes[position] = node_of_code[codes[position]]


@kernel
def mark_seen(ids: UInt32Array, seen: BoolArray) -> None:
    """Set the flag of each id."""
    for position in range(len(ids)):
        _prefetch_ahead(seen, ids, position)
        # Threads share the flags. Unlike a write, a read does not take the cache line from the others.
        if not seen[ids[position]]:
            seen[ids[position]] = True


class IdSpace:
    """Gives ids provisional codes as threads read them, and at the end says which node each code is.

    A small number is its own code. Any other id is interned as text, with a code above those of the small numbers, and
    is found to be an integer only at the end. Where the limit between the two lies changes no node number.

    :param num_nodes: If it is given, the ids must be the node numbers below it.
    :param input_bytes: The size of the input. A short one is not worth a long table of small numbers.
    :param table_bytes: The most memory that the table of small numbers may take.
    :param id_type: With "integer", ``3.0`` is 3 and any other text is an error. None lets the ids decide.
    """

    def __init__(
        self, num_nodes: int | None, input_bytes: int, table_bytes: int, id_type: IdType | None = None
    ) -> None:
        self._num_nodes = num_nodes
        # An id takes at least two bytes of text.
        useful_limit = max(_LEAST_SMALL_LIMIT, input_bytes // 2)
        self._small_limit = num_nodes or min(useful_limit, table_bytes // _SMALL_ID_BYTES, _MOST_SMALL_LIMIT)
        self._seen = np.zeros(0 if num_nodes else self._small_limit, np.bool_)
        self._texts = IdTable()
        self._requires_integers = id_type == "integer"
        self._keeps_text = id_type == "text"

    @property
    def text_bytes(self) -> int:
        """The size of the table of ids that are not small numbers."""
        return self._texts.nbytes

    def read(self, cells: Cells, picks: UInt32Array) -> Ids:
        """Read the picked cells of a text file."""
        numbers = read_small_numbers(cells, picks)
        if self._num_nodes or numbers.max(initial=0) < self._small_limit:
            return numbers
        return self._as_read(read_text(cells, picks))

    def read_column(self, column: pa.Array) -> Ids:
        """Read a table's column of integers or text that has no nulls. Its text stays text, digits or not."""
        if not pa.types.is_integer(column.type):
            self._keeps_text = not self._requires_integers
            return self.read(*cells_from_arrow(column)) if self._num_nodes else self._as_read(as_text(column))
        values = numpy_view(column)
        is_outside = (values < 0) | (values >= self._small_limit)
        if is_outside.any() and not self._num_nodes:
            return as_text(column)
        numbers = values.astype(np.uint32)
        numbers[is_outside] = NOT_SMALL
        return numbers

    def errors(self, ids: Ids) -> dict[str, BoolArray]:
        """Return, for each message that says what can be wrong with an id, which of these it applies to."""
        if isinstance(ids, pa.Array):
            errors = _text_errors(ids)
            if self._requires_integers:
                errors[_NO_INTEGER] = ~which_are_integers(ids)
            return errors
        if self._num_nodes:
            return {f"expected node numbers from 0 to {self._num_nodes - 1}": ids >= self._num_nodes}
        return {}

    def add(self, ids: Ids) -> UInt32Array:
        """Return the codes of ids that have no errors."""
        if isinstance(ids, pa.Array):
            cells, _ = cells_from_arrow(ids)
            return self._texts.add(cells) + np.uint32(self._small_limit)
        if not self._num_nodes:
            mark_seen(ids, self._seen)
        return ids

    def finish(self, drop_strays: bool = False) -> NumberedNodes:
        """Number the ids. No more can be added afterwards.

        :param drop_strays: Whether to leave out what is certainly a stray among integers. Its code then means nothing.
        """
        if self._num_nodes:
            id_slices = (arrow_view(np.arange(span.start, span.stop)) for span in spans(self._num_nodes, SLICE_IDS))
            return NumberedNodes(self._num_nodes, id_slices, None)
        if len(self._texts) or (self._keeps_text and self._seen.any()):
            return self._number_by_sorting(drop_strays)
        return self._number_by_counting()

    def _as_read(self, texts: pa.Array) -> pa.Array:
        return floats_as_integers(texts) if self._requires_integers else texts

    def _small_ids(self) -> Iterator[pa.Array]:
        """Yield the small numbers that were seen, ascending, a slice at a time."""
        for span in spans(self._small_limit, SLICE_IDS):
            seen = self._seen[span.start : span.stop]
            if seen.any():
                yield arrow_view(span.start + np.flatnonzero(seen))

    def _number_by_counting(self) -> NumberedNodes:
        """Number ids that are all small, and so are in order already."""
        node_count = int(np.count_nonzero(self._seen))
        if self._seen[:node_count].all():
            return NumberedNodes(node_count, self._small_ids(), None)
        node_of_code = np.empty(self._small_limit, np.uint32)
        first_node = 0
        largest_id = 0
        for id_slice in self._small_ids():
            ids = numpy_view(id_slice)
            node_of_code[ids] = np.arange(first_node, first_node + len(ids), dtype=np.uint32)
            first_node += len(ids)
            largest_id = ids[-1]
        return NumberedNodes(node_count, self._small_ids(), node_of_code[: largest_id + 1])

    def _number_by_sorting(self, drop_strays: bool) -> NumberedNodes:
        """Number ids of which some were interned as text."""
        # A small number is read as text in a block that also has other ids, so it can have two codes. Interning all
        # of them leaves one list of distinct ids to sort.
        small_ids_and_text_codes = [(ids.to_numpy(), self.add(as_text(ids))) for ids in self._small_ids()]
        check_node_count(len(self._texts))
        node_of_code = np.empty(self._small_limit + self._texts.code_limit, np.uint32)
        ids, codes = self._texts.contents()
        del self._texts  # Sorting needs its memory.

        integers = None
        strays = None
        if not self._keeps_text:
            is_integer = which_are_integers(ids)
            strays = find_strays(ids, is_integer)
            if drop_strays and strays and strays.are_certain and is_integer.any():
                ids = ids.filter(is_integer)
                codes = codes[is_integer]
                integers = as_integers(ids)
            elif is_integer.all():
                integers = as_integers(ids)
        if integers is None:
            order = text_order(ids)
            ids = ids.view(pa.large_string())
        else:
            order = np.argsort(integers.to_numpy())
            ids = integers

        node_of_text_code = node_of_code[self._small_limit :]
        node_of_text_code[codes[order]] = np.arange(len(order), dtype=np.uint32)
        for small_ids, text_codes in small_ids_and_text_codes:
            node_of_code[small_ids] = node_of_code[text_codes]
        id_slices = (ids.take(order[span.start : span.stop]) for span in spans(len(ids), SLICE_IDS))
        return NumberedNodes(len(ids), id_slices, node_of_code, are_integers=integers is not None, strays=strays)


def _text_errors(ids: pa.Array) -> dict[str, BoolArray]:
    offsets, _ = binary_parts(ids)
    errors = {"an id is missing": np.diff(offsets) == 0}
    try:
        ids.view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:  # As in Parquet's binary columns, which no reader of text has checked.
        errors["an id is not in UTF-8"] = np.array([not is_utf8(text) for text in ids.to_pylist()])
    return errors


def keep_ids(ids: Ids, keep: BoolArray | slice) -> Ids:
    """Return the ids of the good rows, given what a batch's ``reject`` returned."""
    if isinstance(ids, pa.Array) and not isinstance(keep, slice):
        return ids.filter(keep)
    return ids[keep]


def require_memory_for_ids(memory: MemoryBudget, spaces: Sequence[IdSpace]) -> None:
    """Raise SettingsError if the ids read so far could not be numbered within the budget."""
    text_bytes = sum(space.text_bytes for space in spaces)
    memory.require(_NUMBERING_OVERHEAD * text_bytes, "Holding the ids read so far")


def check_node_count(count: int) -> None:
    """Raise DataError if node numbers would not fit an int32."""
    if count > MAX_NODES:
        raise DataError(f"The graph has {count:,} nodes, and the limit is {MAX_NODES:,}.")
