"""How a row is stored in a bucket.

A record is a header of one word, and then its payload. The header has the row's key above the payload's size::

    | key, size | body | TAB label | newline |

A line with no label has no TAB either. A long row of a local file leaves its body there, and has a pointer in its
place. A pointer starts with a newline, which no body does::

    | key, size | newline | position in the file | descriptor, body's size | TAB label | newline |
"""

from feedmill.compute.arrays import ByteArray
from feedmill.compute.intrinsics import load_word, store_word
from feedmill.compute.kernels import i64, inline, u64
from feedmill.sources.values.characters import NEWLINE

HEADER_BYTES = 8
POINTER_BYTES = 17

# Where a pointer's two words start.
_POSITION_OFFSET = 1
_DESCRIPTOR_OFFSET = 9

# Enough for the longest line that the readers allow.
_SIZE_BITS = 27
_SIZE_MASK = (1 << _SIZE_BITS) - 1


@inline
def store_header(records: ByteArray, start: int, random_word: int, payload_size: int) -> None:
    """Store a record's header. Its key is the top bits of a random word."""
    store_word(records, start, (u64(random_word) & ~u64(_SIZE_MASK)) | u64(payload_size))


@inline
def load_header(records: ByteArray, start: int) -> tuple[int, int]:
    """Return the row's key and the payload's size, of the record at ``start``."""
    header = load_word(records, start)
    return header >> u64(_SIZE_BITS), i64(header) & _SIZE_MASK


@inline
def store_pointer(records: ByteArray, payload: int, descriptor: int, position: int, body_size: int) -> None:
    records[payload] = NEWLINE
    store_word(records, payload + _POSITION_OFFSET, u64(position))
    store_word(records, payload + _DESCRIPTOR_OFFSET, u64((descriptor << _SIZE_BITS) | body_size))


@inline
def has_pointer(records: ByteArray, payload: int) -> bool:
    """Whether the payload that starts there has a pointer in place of its body."""
    return records[u64(payload)] == NEWLINE


@inline
def load_pointer(records: ByteArray, payload: int) -> tuple[int, int, int]:
    """Return the descriptor of a body's file, the body's position in it, and the body's size."""
    position = i64(load_word(records, payload + _POSITION_OFFSET))
    descriptor_and_size = i64(load_word(records, payload + _DESCRIPTOR_OFFSET))
    return descriptor_and_size >> _SIZE_BITS, position, descriptor_and_size & _SIZE_MASK
