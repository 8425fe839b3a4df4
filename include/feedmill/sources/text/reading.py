"""Reading text files as batches of rows, on all threads and in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Generic, NamedTuple, TypeVar, cast

from feedmill.core.text_options import BYTES
from feedmill.core.workers import Progress
from feedmill.sources.context import ReadContext, chunks_in_flight
from feedmill.sources.files import map_files
from feedmill.sources.splits import BLOCK_BYTES, FilesOrSplits, FileSplit, is_small, splits_to_read
from feedmill.sources.text.blocks import (
    BlockLoader,
    BlockMember,
    TextBlock,
    block_from_bytes,
    block_loaders,
    count_lines_before,
)
from feedmill.sources.text.dialect import Dialect
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.quoting import NOWHERE, find_open_quote
from feedmill.sources.text.rows import BlockRows
from feedmill.sources.text.scanner import syntax_of

Layout = TypeVar("Layout", bound=Dialect)
Parsed = TypeVar("Parsed")

# In multiples of a block's size. A thread keeps the scanner's buffers, which rows of one character fill the most.
# It also has two blocks in flight, each with as much again for its quoted cells or for what is parsed from it.
_SCANNER_BLOCKS = 10
_IN_FLIGHT_BLOCKS = 4


class _DetectedSplit(NamedTuple, Generic[Layout]):
    split: FileSplit
    layout: Layout
    #: A small file's whole content, which detection has read anyway.
    content: bytes | None
    #: The byte of the file that the content starts at.
    position: int


class _PendingBlock(NamedTuple, Generic[Layout]):
    #: Of a block that is joined from small files, the first one's.
    split: FileSplit
    layout: Layout
    load: BlockLoader


def text_thread_bytes(block_bytes: int = BLOCK_BYTES) -> int:
    """Return the most memory that a thread of ``read_rows`` takes, unless a line is longer than a block."""
    return (_SCANNER_BLOCKS + _IN_FLIGHT_BLOCKS) * block_bytes


def read_rows(
    run: ReadContext,
    title: str,
    files: FilesOrSplits,
    detect: Callable[[FileHead], Layout | None],
    parse: Callable[[BlockRows, Layout], Parsed],
    block_bytes: int = BLOCK_BYTES,
) -> Iterator[Parsed]:
    """Yield what ``parse`` makes of each block of the shard's rows, and count the rows and the bad rows.

    :param detect: Returns how a file is written, or None if it has no rows. It runs on this thread, once for every
        file, so no file's reading depends on its neighbours. Keep it cheap: there may be thousands of tiny files.
    :param parse: Runs on all threads. Its block may be joined from several small files whose layouts are equal.
    """

    def parse_block(pending: _PendingBlock[Layout]) -> tuple[_PendingBlock[Layout], BlockRows, Parsed | None]:
        rows = BlockRows(pending.load(), pending.layout, run.row_counter.worth_naming)
        rows.skip_repeated_headers()
        if rows.doubt:
            return pending, rows, None
        if not pending.layout.any_bytes and pending.split.file.text_options.encoding != BYTES:
            rows.require_utf8()
        return pending, rows, parse(rows, pending.layout)

    splits = splits_to_read(files, run.shard)
    progress = Progress(title, _content_megabytes(splits), "MB")
    blocks = _pending_blocks(_recorded(run, _detect_splits(run, splits, detect)), block_bytes)
    in_flight = chunks_in_flight(run, text_thread_bytes(block_bytes) // 2)
    line_counter = None
    for (split, layout, _), rows, parsed in run.workers.map(parse_block, blocks, in_flight):
        if line_counter is None or line_counter.split is not split:
            line_counter = _LineCounter(split, layout, run.workers.raise_if_cancelled)
        rows.lines_before = line_counter.lines_read
        line_counter.lines_read += rows.line_count
        if rows.doubt:
            count_lines = line_counter.count_lines_before_split
            raise rows.question(count_lines() if count_lines else 0)
        run.row_counter.reading.skip("repeated headers", rows.repeated_headers, split.file.url)
        run.row_counter.add(rows.total, rows.bad_rows(), line_counter.count_lines_before_split)
        progress.advance(rows.block.size / 1e6)
        yield cast(Parsed, parsed)
    if splits:
        # The next shard may go on in the last split's file, and numbers its lines from where this one ends.
        last_split = splits[-1]
        lines_of_last = 0
        if line_counter is not None and line_counter.split is last_split:
            lines_of_last = line_counter.lines_read
        run.row_counter.end_text(lines_of_last, is_continued=last_split.start > 0)
    progress.finish()


class _LineCounter:
    """Counts the lines of a split's blocks."""

    def __init__(self, split: FileSplit, dialect: Dialect, raise_if_cancelled: Callable[[], None]) -> None:
        self.split = split
        self.lines_read = 0
        #: Only for a split that starts in the middle of its file. It reads all that comes before.
        self.count_lines_before_split: Callable[[], int] | None = None
        if split.start > 0:
            self.count_lines_before_split = partial(count_lines_before, split, raise_if_cancelled, dialect)


def _content_megabytes(splits: list[FileSplit]) -> float | None:
    """Return how much text there is, or None if that shows only once it is decompressed or transcoded."""
    if not any(split.file.seems_compressed or split.file.text_options.is_transcoded for split in splits):
        return sum(split.size for split in splits) / 1e6
    return None


def _detect_splits(
    run: ReadContext, splits: list[FileSplit], detect: Callable[[FileHead], Layout | None]
) -> Iterator[_DetectedSplit[Layout]]:
    """Yield the splits that have rows, each with its layout.

    The large files are all detected first, so that one that is written wrongly is not found after hours. A small one
    waits for its turn, as its content is kept.
    """

    def detect_each(some_splits: list[FileSplit]) -> Iterator[tuple[Layout | None, bytes | None, int]]:
        for head in map_files(run.workers, FileHead, [split.file for split in some_splits]):
            run.workers.raise_if_cancelled()
            yield detect(head), head.content, head.position

    large = deque(detect_each([split for split in splits if not is_small(split.file)]))
    small = detect_each([split for split in splits if is_small(split.file)])
    for split in splits:
        layout, content, position = next(small) if is_small(split.file) else large.popleft()
        if layout is not None:
            yield _DetectedSplit(split, layout, content, position)


def _recorded(run: ReadContext, detected_splits: Iterable[_DetectedSplit[Layout]]) -> Iterator[_DetectedSplit[Layout]]:
    """Pass the splits on, and record how their files are read. Neighbours that are alike are described once."""
    for _, alike in groupby(detected_splits, lambda detected: (detected.layout, detected.split.file.codec)):
        first = None
        files = 0
        for detected in alike:
            first = first or detected
            files += detected.split.start == 0
            yield detected
        if first is not None and files:
            run.row_counter.reading.add(first.split.file, first.layout.describe(), files)


def _pending_blocks(
    detected_splits: Iterable[_DetectedSplit[Layout]], block_bytes: int
) -> Iterator[_PendingBlock[Layout]]:
    """Cut large files into blocks, and join small files that are written alike: a block costs more than a few rows."""
    group: list[_DetectedSplit[Layout]] = []
    group_bytes = 0
    for detected in detected_splits:
        content = detected.content
        fits_in_group = content is not None and group_bytes + len(content) <= block_bytes
        if group and not (fits_in_group and _can_share_block(group[-1], detected)):
            yield _joined_block(group)
            group = []
            group_bytes = 0
        if content is not None and len(content) <= block_bytes:
            group.append(detected)
            group_bytes += len(content)
        else:
            for load in block_loaders(detected.split, block_bytes, detected.layout):
                yield _PendingBlock(detected.split, detected.layout, load)
    if group:
        yield _joined_block(group)


def _can_share_block(earlier: _DetectedSplit[Layout], later: _DetectedSplit[Layout]) -> bool:
    return (
        earlier.split.bundle == later.split.bundle
        and earlier.split.file.text_options == later.split.file.text_options
        and (earlier.layout is later.layout or earlier.layout == later.layout)
        and not _may_end_in_cell(earlier)
    )


def _may_end_in_cell(detected: _DetectedSplit[Layout]) -> bool:
    """Whether a small file may have a quote that it does not close, and that the next file's quote then would."""
    content = detected.content
    if not content or not detected.layout.spans_lines or b'"' not in content:
        return False
    file = detected.split.file
    block = block_from_bytes(file, 0, content)
    return find_open_quote(block.text, block.size, syntax_of(detected.layout, file.text_options), True) != NOWHERE


def _joined_block(group: Sequence[_DetectedSplit[Layout]]) -> _PendingBlock[Layout]:
    """Return one block with the rows of some small files, without their titles and headers."""
    first = group[0]

    def load() -> TextBlock:
        texts = []
        members = []
        start = 0
        for split, layout, content, position in group:
            assert content is not None
            skipped = layout.skipped_bytes(content)
            texts.append(content[skipped:])
            members.append(BlockMember(start, split.file, layout.skip_lines, position + skipped))
            start += len(texts[-1])
        return block_from_bytes(first.split.file, 0, b"".join(texts))._replace(members=members)

    return _PendingBlock(first.split, first.layout, load)
