"""networkx's edge lists, whose rows end in a dict of attributes: ``1 2 {'weight': 4, 'kind': 'x'}``."""

import re

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import BoolArray, Float32Array
from feedmill.sources.text.rows import BlockRows
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.floats import read_floats
from feedmill.sources.values.ids import cells_from_arrow, read_text

#: The place of the dict in a row.
ATTRIBUTES_COLUMN = 2

_ROW_END = re.compile(rb"([ \t,;|]) ?\{(?:'.*)?\}\s*\Z")
# What can stand before a key of the outer dict. Text and inner dicts are passed over whole.
_BEFORE_KEY = r"""^\{(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\{[^{}]*\}|[^'"{])*?"""
# numpy's scalars are written as np.float64(0.5).
_VALUE = r"(?:np\.\w+\()?'?(?P<value>[^,})']*)"


def separator_before_attributes(line: bytes) -> str | None:
    """Return the separator of a row that ends in such a dict, or None for any other row."""
    match = _ROW_END.search(line) if line.rstrip().endswith(b"}") else None
    return match[1].decode() if match else None


def has_attribute(attributes: bytes, name: str) -> bool:
    """Whether a dict, as it is written, has that key."""
    return re.match(_pattern_of(name), attributes.decode(errors="replace")) is not None


def require_attributes(rows: BlockRows) -> None:
    """Reject the rows that are not two ids and a dict."""
    message = "expected a source, a target and their attributes in braces"
    rows.reject(rows.widths <= ATTRIBUTES_COLUMN, lambda _: message)
    text, starts, ends = _attribute_cells(rows)
    is_dict = (text.take(starts) == ord("{")) & (text.take(ends - 1) == ord("}"))
    rows.reject(~is_dict, lambda _: message)


def read_attribute(rows: BlockRows, name: str) -> tuple[Float32Array, BoolArray]:
    """Return each row's number of that name, and which rows have one. As in networkx, the others have 1."""
    import pyarrow.compute as pc

    dicts = read_text(_attribute_cells(rows), np.arange(len(rows), dtype=np.uint32))
    matches = pc.extract_regex(dicts.view(pa.large_string()), _pattern_of(name))
    [values] = matches.flatten()
    return read_floats(*cells_from_arrow(values.fill_null("1"))), values.is_valid().to_numpy(zero_copy_only=False)


def _pattern_of(name: str) -> str:
    return f"{_BEFORE_KEY}{re.escape(repr(name))}: ?{_VALUE}"


def _attribute_cells(rows: BlockRows) -> Cells:
    """Return a cell for each row's whole dict, which the scanner has cut at any separator in it."""
    text, starts, ends = rows.cells
    return Cells(text, starts.take(rows.column(ATTRIBUTES_COLUMN)), ends.take(rows.firsts + rows.widths - 1))
