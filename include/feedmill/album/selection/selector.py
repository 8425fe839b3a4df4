"""The steps by which an album's job finds the records to leave out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from feedmill.album.inputs.records import Record, RecordId
from feedmill.album.inputs.scan import AlbumScan
from feedmill.album.inputs.scanned import ScannedAlbum
from feedmill.album.selection.signature_file import (
    SIGNATURES,
    SIGNED_RECORD,
    PreviousSignatures,
    map_signatures,
    unsigned_positions,
)
from feedmill.album.selection.signing import RecordSigner
from feedmill.album.settings import AlbumSettings
from feedmill.compute.arrays import Array, Int64Array, offsets_of
from feedmill.core.workers import Progress
from feedmill.runtime.context import Run
from feedmill.runtime.training_set.duplicate_list import write_duplicates
from feedmill.runtime.training_set.duplicates import NO_ORIGINAL, DuplicateRule, find_duplicates
from feedmill.store.artifact import Artifact

#: Some records: by the number of their part, their positions in it.
Positions = dict[int, list[int]]

# The exchange files.
_UNSIGNED = "unsigned"
_NEW_SIGNATURES = "new_signatures"
_LEFT_OUT = "left_out"


class RecordSelector(NamedTuple):
    """Signs the new records on all shards, and then compares all signatures once.

    Where a method takes ``previous``, that is the version that signatures are taken over from.
    """

    settings: AlbumSettings
    scan: AlbumScan
    album: ScannedAlbum

    @property
    def _rule(self) -> DuplicateRule:
        settings = self.settings
        return DuplicateRule.of(settings.drop_duplicates, settings.holdout > 0, settings.holdout_pairs > 0)

    def find_unsigned(self, run: Run, previous: Artifact) -> None:
        """Leave word for the shards of the records whose signatures the previous version lacks."""
        known = PreviousSignatures(previous)
        unsigned = {number: unsigned_positions(known.of(part)) for number, part in enumerate(self.album.parts())}
        _write_positions(run, _UNSIGNED, unsigned)

    def sign(self, run: Run) -> None:
        """Sign this shard's records. After ``find_unsigned``, only those that it has found."""
        numbers = run.shard.of(self.album.part_count)
        parts = dict(zip(numbers, self.album.parts(numbers), strict=True))
        wanted: dict[int, Sequence[int]]
        if run.exchange.files(_UNSIGNED):
            unsigned = _read_positions(run, _UNSIGNED)
            wanted = {number: unsigned[number] for number in numbers if number in unsigned}
        else:
            wanted = {number: range(part.record_count) for number, part in parts.items()}

        def records() -> Iterator[Record]:
            records_by_part = self.album.records_by_part(parts[number] for number in wanted)
            for part_records, positions in zip(records_by_part, wanted.values(), strict=True):
                yield from (part_records[position] for position in positions)

        signer = RecordSigner(run, self.settings, self.scan, self._rule.compares_pictures)
        progress = Progress("Looking for duplicates", sum(map(len, wanted.values())), "records")
        with run.exchange.create(_NEW_SIGNATURES) as file:
            for signed in signer.sign(records(), self.album.location.is_local):
                file.write(signed.tobytes())
                progress.advance(len(signed))
        progress.finish()

    def select(self, run: Run, previous: Artifact | None) -> dict[str, int]:
        """Decide what ``left_out`` gives, write the side files, and return the statistics."""
        signed = self._store_signatures(run, previous)
        splits = np.array(signed["splits"])
        originals = find_duplicates(signed["signature"], splits, self._rule, run.workers, run.memory)
        duplicates = np.flatnonzero(originals != NO_ORIGINAL)
        mixed = np.flatnonzero(splits == 0)

        _write_positions(run, _LEFT_OUT, self._positions_of(np.union1d(duplicates, mixed)))
        id_of = self._ids_of(np.union1d(duplicates, originals[duplicates]))
        pairs = zip(duplicates.tolist(), originals[duplicates].tolist(), strict=True)
        write_duplicates(run.draft, ((id_of[duplicate], id_of[original]) for duplicate, original in pairs))
        stats = {"dropped_duplicates": len(duplicates)}
        if self.settings.holdout and self.settings.holdout_by == "label":
            stats["mixed_records"] = len(mixed)
        return stats

    def left_out(self, run: Run) -> Positions:
        """Return the records that go to neither split."""
        return _read_positions(run, _LEFT_OUT)

    def _store_signatures(self, run: Run, previous: Artifact | None) -> Array:
        """Write the side file from the earlier signatures and the new ones, and map it."""
        known = PreviousSignatures(previous) if previous else None
        shard_files = iter(run.exchange.files(_NEW_SIGNATURES))
        shard_file = next(shard_files)
        offset = 0
        with run.draft.create(SIGNATURES, local=True) as file:
            for part in self.album.parts():
                run.workers.raise_if_cancelled()
                signed = known.of(part) if known else np.zeros(part.record_count, SIGNED_RECORD)
                if unsigned := unsigned_positions(signed):
                    while offset == shard_file.size:
                        shard_file = next(shard_files)
                        offset = 0
                    size = len(unsigned) * SIGNED_RECORD.itemsize
                    signed[unsigned] = np.frombuffer(shard_file.read(offset, offset + size), SIGNED_RECORD)
                    offset += size
                file.write(signed.tobytes())
        return map_signatures(run.draft.path / SIGNATURES)

    def _positions_of(self, record_numbers: Int64Array) -> Positions:
        """Return where some records lie, given their numbers in the whole album in ascending order."""
        starts = offsets_of(np.array([part.record_count for part in self.album.parts()], np.int64))
        by_part = np.split(record_numbers, record_numbers.searchsorted(starts[1:-1]))
        return {part: (numbers - starts[part]).tolist() for part, numbers in enumerate(by_part) if len(numbers)}

    def _ids_of(self, record_numbers: Int64Array) -> dict[int, RecordId]:
        wanted = self._positions_of(record_numbers)
        parts = self.album.parts()
        records_by_part = self.album.records_by_part(parts[number] for number in wanted)
        ids = []
        for records, positions in zip(records_by_part, wanted.values(), strict=True):
            ids += [records[position].id for position in positions]
        return dict(zip(record_numbers.tolist(), ids, strict=True))


def _write_positions(run: Run, name: str, positions: Positions) -> None:
    with run.exchange.create(name) as file:
        file.write(msgspec.msgpack.encode({number: found for number, found in positions.items() if found}))


def _read_positions(run: Run, name: str) -> Positions:
    return msgspec.msgpack.decode(run.exchange.file(name).read(), type=Positions)
