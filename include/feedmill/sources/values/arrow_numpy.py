"""Numbers between Arrow and numpy, by way of their buffers.

``pa.array``, ``pa.scalar`` and ``to_numpy`` import pandas where it is installed. That outlasts a small job.
"""

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Array, BoolArray, ByteArray


def allocate_bytes(size: int) -> ByteArray:
    """Return unfilled bytes from Arrow's pool. It hands the same pages out again, which spares their faults."""
    return np.frombuffer(pa.allocate_buffer(size), np.uint8)


def numpy_view(array: pa.Array) -> Array:
    """Return an array of integers or floats as a read-only view. In the place of a null stands any number."""
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    _, data = array.buffers()
    numbers = np.frombuffer(data or b"", f"{kind}{array.type.byte_width}", array.offset + len(array))[array.offset :]
    numbers.flags.writeable = False  # Kernels are compiled apart for writable arrays.
    return numbers


def valid_mask(array: pa.Array) -> BoolArray:
    """Return which items are not null."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    bits = np.frombuffer(array.buffers()[0], np.uint8)[array.offset // 8 :]
    skipped = array.offset % 8
    return np.unpackbits(bits, count=skipped + len(array), bitorder="little")[skipped:].view(np.bool_)


def arrow_view(numbers: Array, is_valid: BoolArray | None = None) -> pa.Array:
    """Return contiguous integers or floats as an Arrow array, with no copy."""
    validity = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [validity, pa.py_buffer(numbers)])
