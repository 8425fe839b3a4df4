"""Reads and appends the numbered entries of one name and partition."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from feedmill.core.workers import Workers
from feedmill.errors import DamagedError, PrunedError
from feedmill.store.address import checked_name
from feedmill.store.formats import Entry, State, decode, encode
from feedmill.store.log_index import SMALLEST_PACK, LogIndex
from feedmill.store.storage import Storage

log = logging.getLogger(__name__)

_ENTRY_NAME = re.compile(r"(\d{10})\.json")

#: How many entries past a known end are asked for at once, each time that all of the last lot were there.
_STEPS_FROM_LAST_SEEN = (1, 2, SMALLEST_PACK)
_STEPS_FROM_INDEX = (SMALLEST_PACK, 2 * SMALLEST_PACK)
_MAX_ENTRIES_AT_ONCE = 256


class Head(NamedTuple):
    """The end of a log."""

    length: int
    #: The state after that many entries.
    state: State


class EntryLog:
    """The log of one name and partition. Entries are numbered from 1, and are never changed or removed.

    Only this class and its index know how they are stored. ``History`` adds what they mean. An entry that is damaged
    or missing is skipped with a warning.
    """

    def __init__(self, storage: Storage, name: str, partition: str | int | None = None) -> None:
        self.storage = storage
        self.name = checked_name(name, "an artifact's name")
        self.partition = None if partition is None else checked_name(str(partition), "a partition")
        #: The folder that holds the log and the versions.
        self.key = name if partition is None else f"{name}/partitions/{partition}"
        self.log_key = f"{self.key}/log"
        #: What is wrong with each entry that was skipped so far.
        self.damage: dict[int, str] = {}
        self._index = LogIndex(storage, f"{self.key}/index")
        #: The entries that were read one by one. A damaged one is the text of its error.
        self._read: dict[int, Entry | str] = {}

    def __str__(self) -> str:
        return self.name if self.partition is None else f"{self.name}/{self.partition}"

    def head(self) -> Head:
        """Return how many entries there are now, and the state after them."""
        length = self.length()
        for number, entry in self._numbered(length, after=0):
            return Head(length, entry.state if number == length else replace(entry.state, in_doubt=True))
        return Head(length, State(in_doubt=length > 0))

    def length(self) -> int:
        """Return how many entries there are now. Once the storage has seen the log, that takes one round trip."""
        last_seen = self.storage.log_lengths.get(self.key)
        length = None if last_seen is None else self._end_near(last_seen, _STEPS_FROM_LAST_SEEN)
        if length is None:
            length = self._find_end()
        self.storage.log_lengths[self.key] = length
        return length

    def state(self) -> State:
        """Return the state after the last entry."""
        return self.head().state

    def entries(self, after: int = 0) -> Iterator[Entry]:
        """Yield the entries that name a version, the newest first, leaving out the log's first ``after``."""
        return (entry for entry in self.all_entries(after) if entry.version)

    def all_entries(self, after: int = 0, length: int | None = None) -> Iterator[Entry]:
        """Like ``entries``, with those of prunes. Given the log's ``length``, it does not look for its end again."""
        numbered = self._numbered(self.length() if length is None else length, after)
        return (entry for _, entry in numbered)

    def pruned(self, after: int = 0, length: int | None = None) -> dict[str, Entry]:
        """Return the versions that were pruned after the first ``after`` entries, each with the entry that says so."""
        pruned = {}
        for entry in self.all_entries(after, length):
            for version in entry.pruned:
                pruned[version] = entry
        return pruned

    def raise_if_pruned(self, version: str) -> None:
        """Raise PrunedError if the log says that a version has gone. It reads back only to the version's last use."""
        for entry in self.all_entries():
            if version in entry.pruned:
                what = "removed" if entry.action == "remove" else "pruned"
                raise PrunedError(f"Version {version} of {self} was {what} on {entry.time:%Y-%m-%d}.") from None
            if version == entry.state.current or (entry.action == "publish" and version == entry.version):
                return

    def has_versions(self, length: int | None = None) -> bool:
        """Return whether anything was published, and has not all been pruned."""
        if length is None:
            length = self.length()
        for number, entry in self._numbered(length, after=0):
            return number < length or not entry.emptied
        return length > 0

    def append(self, decide: Callable[[Head], Entry]) -> Entry:
        """Add the entry that ``decide`` makes of the log's end. The loser of a race decides again."""
        while True:
            head = self.head()
            entry = decide(head)
            if self.try_to_add(head.length + 1, entry):
                return entry

    def try_to_add(self, number: int, entry: Entry) -> bool:
        """Write the entry that follows ``number - 1`` others, unless another writer has."""
        if not self.storage.create(self._entry_key(number), encode(entry)):
            return False
        self.storage.log_lengths[self.key] = number
        self._read[number] = entry
        self._update_index(number)
        return True

    # Finding the end

    def _find_end(self) -> int:
        """Find the end from the index. Only a log that is short, or was never indexed, is listed."""
        self._read.clear()
        self._index = LogIndex(self.storage, self._index.key)
        indexed = self._index.relist()
        self.storage.log_lengths[self._index.key] = indexed
        length = self._end_near(indexed, _STEPS_FROM_INDEX) if indexed else None
        if length is not None:
            return length
        matches = map(_ENTRY_NAME.fullmatch, self.storage.names(self.log_key))
        return max([indexed, *(int(match[1]) for match in matches if match)])

    def _end_near(self, known_end: int, steps: Sequence[int]) -> int | None:
        """Return the end, or None if it is further than the steps reach, or if the known end is there no longer."""
        first = max(known_end, 1)
        last = known_end
        for step in steps:
            last += step
            found = self._fetch(range(first, last + 1))
            if last not in found:
                if found:
                    return max(found)
                return None if first == known_end else first - 1
            first = last + 1
        return None

    # Reading

    def _numbered(self, length: int, after: int) -> Iterator[tuple[int, Entry]]:
        for number in range(length, after, -1):
            entry = self._entry(number, length, after)
            if entry is not None:
                yield number, entry

    def _entry(self, number: int, length: int, after: int) -> Entry | None:
        """Return an entry on the way from ``length`` down to ``after``, and fetch those that come next with it."""
        depth = length - number
        if number not in self._read:
            # The newest are read from the log itself if their pack may be a large one.
            uses_index = depth > SMALLEST_PACK or self._index.has_nearby(number)
            copy = self._index.entry(number) if uses_index else None
            if copy is not None:
                return copy
            at_once = 1 if depth == 0 else min(max(depth // 4, SMALLEST_PACK), _MAX_ENTRIES_AT_ONCE)
            next_ones = range(number - 1, max(number - at_once, after), -1)
            unread = [other for other in next_ones if other not in self._read and not self._index.has_nearby(other)]
            self._fetch([number, *unread])
        found = self._read.get(number, f"{self.storage.url_of(self._entry_key(number))} is missing.")
        if isinstance(found, Entry):
            return found
        copy = self._index.entry(number)
        if copy is None and number not in self.damage:
            self.damage[number] = found
            log.warning("%s It is skipped.", found)
        return copy

    def _fetch(self, numbers: Sequence[int]) -> list[int]:
        """Read entries side by side, and return the numbers of those that are there."""
        if self.storage.is_local or len(numbers) < 2:
            results = list(map(self._read_entry, numbers))
        else:
            with Workers(1) as workers:
                results = list(workers.map_io(self._read_entry, numbers))
        found = {number: result for number, result in zip(numbers, results, strict=True) if result is not None}
        self._read |= found
        return list(found)

    def _read_entry(self, number: int) -> Entry | str | None:
        key = self._entry_key(number)
        try:
            return decode(self.storage.read(key), Entry, self.storage.url_of(key))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except DamagedError as damage:
            return str(damage)

    def _update_index(self, length: int) -> None:
        """Index the entries that fill a pack. The first write to a log of format 1 indexes all of it."""
        if length - self.storage.log_lengths.get(self._index.key, 0) < SMALLEST_PACK:
            return

        def read(numbers: list[int]) -> list[Entry | None]:
            self._fetch([number for number in numbers if number not in self._read])
            return [found if isinstance(found, Entry) else None for found in map(self._read.get, numbers)]

        try:
            self._index.extend_to(length, read)
        except OSError as error:  # The entry has landed, and the next writer tries again.
            log.warning("The log of %s could not be indexed: %s", self, error)
            return
        self.storage.log_lengths[self._index.key] = length - length % SMALLEST_PACK

    def _entry_key(self, number: int) -> str:
        return f"{self.log_key}/{number:010d}.json"
