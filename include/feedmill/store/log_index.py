"""Compressed copies of a log's entries, so that a long log is read with few requests.

A *pack* holds 8 to 8,192 entries, and gives way to one of four times its size once that is complete. So a log of up to
50,000 entries has at most 20. Packs are only copies: any may be deleted, and a later writer makes it again.
"""

import gzip
import logging
import re
import zlib
from collections.abc import Callable
from contextlib import suppress

import msgspec

from feedmill.store.formats import Entry
from feedmill.store.storage import Storage

log = logging.getLogger(__name__)

SMALLEST_PACK = 8
_PACK_SIZES = (8192, 2048, 512, 128, 32, SMALLEST_PACK)
_SMALL_PACK = 512
_PACK_NAME = re.compile(r"(\d{10})-(\d{10})\.jsonl\.gz")
#: The line of an entry that could not be read.
_NO_ENTRY = b"null"

_decoder = msgspec.json.Decoder(Entry | None)


class LogIndex:
    """The packs of one log. Each is the range of its entries' numbers, and is fetched at most once."""

    def __init__(self, storage: Storage, key: str) -> None:
        self._storage = storage
        self.key = key
        #: None until they are listed.
        self._packs: list[range] | None = None
        #: The fetched entries, by number. Each is decoded only when it is asked for.
        self._lines: dict[int, bytes] = {}

    def relist(self) -> int:
        """List the packs, and return the number of the last entry in any."""
        matches = map(_PACK_NAME.fullmatch, self._storage.names(self.key))
        self._packs = [range(int(match[1]), int(match[2]) + 1) for match in matches if match]
        return max((pack[-1] for pack in self._packs), default=0)

    def has_nearby(self, number: int) -> bool:
        """Return whether a small pack is known to hold an entry, and so is the cheapest way to it."""
        is_in_small_pack = any(number in pack and len(pack) <= _SMALL_PACK for pack in self._packs or ())
        return is_in_small_pack or number in self._lines

    def entry(self, number: int) -> Entry | None:
        """Return the copy of an entry, or None if there is none."""
        return _decoder.decode(self._line(number))

    def extend_to(self, length: int, read: Callable[[list[int]], list[Entry | None]]) -> None:
        """Write the packs that a log of that length lacks, and remove those that they replace.

        :param read: Reads entries from the log itself.
        """
        self.relist()
        assert self._packs is not None
        stored = list(self._packs)
        wanted = _packs_for(length)
        for pack in wanted:
            if not any(_covers(other, pack) for other in stored):
                self._write(pack, read)
        replaced = [pack for pack in stored if pack not in wanted and any(_covers(other, pack) for other in wanted)]
        self._storage.remove(map(self._key_of, replaced))
        self._packs = None

    def _write(self, pack: range, read: Callable[[list[int]], list[Entry | None]]) -> None:
        unpacked = [number for number in pack if self._line(number) == _NO_ENTRY]
        if len(unpacked) >= 1_000:
            log.info("Indexing entries %d to %d in %s, once.", pack[0], pack[-1], self._storage.url_of(self.key))
        for number, entry in zip(unpacked, read(unpacked), strict=True):
            self._lines[number] = msgspec.json.encode(entry)
        lines = b"\n".join(self._lines[number] for number in pack)
        self._storage.put(self._key_of(pack), gzip.compress(lines, compresslevel=3, mtime=0))

    def _line(self, number: int) -> bytes:
        while number not in self._lines:
            if self._packs is None:
                self.relist()
            assert self._packs is not None
            pack = next((pack for pack in self._packs if number in pack), None)
            if pack is None:
                return _NO_ENTRY
            self._packs.remove(pack)
            self._fetch(pack)
        return self._lines[number]

    def _fetch(self, pack: range) -> None:
        key = self._key_of(pack)
        try:
            lines = gzip.decompress(self._storage.read(key)).split(b"\n")
            self._lines |= dict(zip(pack, lines, strict=True))
        except FileNotFoundError:
            self.relist()  # A larger one has just replaced it.
            self._packs = [other for other in self._packs or () if len(other) > len(pack) or other[0] < pack[0]]
        except (gzip.BadGzipFile, zlib.error, EOFError, ValueError):
            log.warning("%s is damaged, so the entries that it copies are read instead.", self._storage.url_of(key))
            with suppress(OSError):
                self._storage.remove([key])

    def _key_of(self, pack: range) -> str:
        return f"{self.key}/{pack[0]:010d}-{pack[-1]:010d}.jsonl.gz"


def _packs_for(length: int) -> list[range]:
    """Return the fewest packs that hold all but the last few entries of a log."""
    packs = []
    packed = 0
    for size in _PACK_SIZES:
        while packed + size <= length:
            packs.append(range(packed + 1, packed + size + 1))
            packed += size
    return packs


def _covers(pack: range, other: range) -> bool:
    return other[0] in pack and other[-1] in pack
