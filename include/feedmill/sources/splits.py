"""Dividing input files among shards. The cuts depend on the files alone, so the rows are the same for any shards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from feedmill.core.shards import Shard
from feedmill.sources.context import ReadContext
from feedmill.sources.files import SMALL_FILE_BYTES, InputFile, map_files
from feedmill.sources.formats import PARQUET, TEXT
from feedmill.sources.tables import TableBytes, fetch_footer, row_group_starts

#: Files are cut at multiples of this, and text is parsed in blocks of this size.
BLOCK_BYTES = 1 << 20

_MAX_FILES_IN_BUNDLE = 64


@dataclass(frozen=True)
class FileSplit:
    """The lines, or the row groups, that start in a range of a file's bytes."""

    file: InputFile
    start: int
    stop: int
    #: Neighbouring small files that share this number are always read by one shard, and so can share a block.
    bundle: int = 0

    @property
    def size(self) -> int:
        return self.stop - self.start

    def owns(self, offset: int) -> bool:
        """Whether a row group that starts at that byte of the file belongs to this split."""
        # A server may give a file's size as 0, so the last split has no upper bound.
        is_last = self.stop == self.file.size
        return self.start <= offset and (is_last or offset < self.stop)


#: What the readers take: files, of which they read their shard's part, or splits, which they read as given.
FilesOrSplits = Sequence[InputFile] | Sequence[FileSplit]


def is_small(file: InputFile) -> bool:
    return file.size <= SMALL_FILE_BYTES


def split_files(files: Sequence[InputFile], shard: Shard) -> list[FileSplit]:
    """Return what a shard reads: its range of the files' bytes, laid end to end.

    Files are cut at multiples of ``BLOCK_BYTES``. A file that cannot be cut, or a bundle of small ones, goes whole to
    the shard that has its first byte. Only the files at the two ends of the range are opened, to see what they are.
    """
    shard_bytes = shard.of(sum(map(_weight, files)))
    splits = []
    for file, bundle_start in _with_bundle_starts(files):
        start = _next_cut(file, shard_bytes.start - bundle_start)
        stop = _next_cut(file, shard_bytes.stop - bundle_start)
        is_partly_inside = start < stop and stop - start < file.size
        if is_partly_inside and _can_be_cut(file):
            splits.append(FileSplit(file, start, stop, bundle_start))
        elif bundle_start in shard_bytes:
            splits.append(FileSplit(file, 0, file.size, bundle_start))
    return splits


def splits_to_read(files: FilesOrSplits, shard: Shard) -> list[FileSplit]:
    """Return the shard's splits of some files, or the splits that the caller has already made."""
    whole_files = [file for file in files if isinstance(file, InputFile)]
    if whole_files:
        return split_files(whole_files, shard)
    return [split for split in files if isinstance(split, FileSplit)]


def runs_by_format(run: ReadContext, files: FilesOrSplits) -> Iterator[tuple[bool, list[FileSplit]]]:
    """Yield the shard's splits in runs of one kind, each after whether they are tables and not text.

    All are looked at first, so that a file in a format that is not read is not found after hours.
    """

    def look_at(file: InputFile) -> None:
        run.workers.raise_if_cancelled()
        if file.is_table:
            fetch_footer(file)
        else:
            file.raise_unless_text()

    splits = splits_to_read(files, run.shard)
    for _ in map_files(run.workers, look_at, [split.file for split in splits]):
        pass
    for are_tables, group in groupby(splits, lambda split: split.file.is_table):
        yield are_tables, list(group)


def has_work(files: Sequence[InputFile], shard: Shard) -> bool:
    """Whether a shard has anything to read. It opens a file only to see where Parquet's row groups start."""
    splits = split_files(files, shard)
    # Whoever has a file's start checks its columns, even if it has no rows.
    if any(split.start == 0 or split.file.format is not PARQUET for split in splits):
        return True
    return any(map(_has_row_group, splits))


def _has_row_group(split: FileSplit) -> bool:
    with TableBytes(split.file.for_peeking()).open_parquet("peek") as parquet:
        return any(split.owns(group.offset) for group in row_group_starts(parquet, split.file.size))


def _weight(file: InputFile) -> int:
    """Return a file's size, but at least 1, so that an empty file belongs to a shard too."""
    return max(file.size, 1)


def _can_be_cut(file: InputFile) -> bool:
    if file.format is PARQUET:
        return file.codec is None
    return file.format is TEXT and file.is_plain


def _next_cut(file: InputFile, offset: int) -> int:
    """Return the first place at or after an offset where a file may be cut, or else its end."""
    blocks = (max(offset, 0) + BLOCK_BYTES - 1) // BLOCK_BYTES
    return min(blocks * BLOCK_BYTES, file.size)


def _with_bundle_starts(files: Sequence[InputFile]) -> Iterator[tuple[InputFile, int]]:
    """Yield each file with where its bundle starts among all the bytes. A large file is a bundle by itself."""
    file_start = 0
    bundle_start = 0
    free_places = 0
    for file in files:
        file_end = file_start + _weight(file)
        joins_bundle = is_small(file) and free_places > 0 and file_end - bundle_start <= BLOCK_BYTES
        if not joins_bundle:
            bundle_start = file_start
            free_places = _MAX_FILES_IN_BUNDLE if is_small(file) else 1
        free_places -= 1
        yield file, bundle_start
        file_start = file_end
