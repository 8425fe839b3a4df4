"""The detector: how a text file holds the table that a job expects."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from feedmill.core.ordering import natural_sorted
from feedmill.core.workers import Workers
from feedmill.errors import DataError, SettingsError, quote, setting
from feedmill.sources.files import InputFile, map_files
from feedmill.sources.formats import TEXT
from feedmill.sources.tables import find_columns
from feedmill.sources.text.column_names import names_row_id
from feedmill.sources.text.dialect import Dialect
from feedmill.sources.text.evidence import Column
from feedmill.sources.text.expected import Expected
from feedmill.sources.text.head import MAX_TITLE_ROWS, SAMPLE_ROWS, FileHead, HeadRow, decode_names, usual_width
from feedmill.sources.text.headers import Header, find_header, find_named_header, has_row_names, is_ruler
from feedmill.sources.text.layout import TableLayout
from feedmill.sources.text.resemblance import Resemblance
from feedmill.sources.text.roles import assign_roles
from feedmill.sources.text.rows import is_utf8
from feedmill.sources.text.separators import candidate_dialects, detect_dialect
from feedmill.sources.values.floats import is_number

# How many files with a row are looked at for one that shows how the source is written.
_MAX_FIRST_FILES = 16
# An id may start with # or %, so a comment above ragged rows needs a space after that. "sep=" is for Excel.
_TOP_COMMENT = re.compile(rb"[#%] |sep=.?\Z")
# A line that is one JSON object, or one list or tuple as Python prints it.
_BRACKETED_ROW = re.compile(rb"""(?:\{\s*["'].*:.*\}|\[[^\[\]\t]*[, ][^\[\]\t]*\]|\([^()\t]*,[^()\t]*\)),?\s*""")


class NoHeaderError(DataError):
    """A file lacks the header in which the job would find its columns."""


def detect_table(head: FileHead, expected: Expected, first: TableLayout | None = None) -> TableLayout | None:
    """Return how a file holds the expected table, or None if it has no rows. Asks if it has two readings.

    :param first: The layout of the source's first file, with which this one has to agree.
    """
    _refuse_bracketed_rows(head, expected)
    dialect = _dialect_with_names(head, expected, first) or detect_dialect(head, expected)
    if first is not None and first.escapes:  # A file with no quote in its cells does not show that.
        dialect = replace(dialect, escapes=True)
    rows = head.rows(dialect, SAMPLE_ROWS)
    if not rows:
        return None
    if expected.is_ragged:
        return _ragged_layout(head, dialect, rows, expected)
    header = find_header(head, rows, expected, first)
    if header is not None:
        return _layout_below(head, header, dialect, rows, expected, first)

    required = sum(role.required for role in expected.roles)
    width = len(expected.names or ()) or max(required, usual_width(rows))
    if first is not None and first.width in (width, usual_width(rows, len)) and not expected.has_free_order:
        weight = first.optional_number(expected)
        if weight is None or not _holds_times(rows, weight) or _holds_times(first.sample or rows, weight):
            return _continuing(first, dialect)
    names = tuple(expected.names or ())
    if expected.chosen_names and not names:
        raise _no_header_error(head, rows[0], expected)
    if required > 1 and not names and not expected.has_free_order:
        _check_separator(head, dialect, rows)
    roles = _assign(head, expected, names, rows, width)
    return TableLayout(**vars(dialect), width=width, names=names, roles=roles, sample=rows)


def _refuse_bracketed_rows(head: FileHead, expected: Expected) -> None:
    """Ask about JSON Lines and printed lists, whose brackets and quotes would become part of the ids."""
    if expected.of_kind("any") or head.file.text_options.separator or not _BRACKETED_ROW.fullmatch(head.first_line):
        return
    second_line = head.line(2)
    if not second_line or _BRACKETED_ROW.fullmatch(second_line):
        raise head.question(
            1,
            "each row is in brackets, as in JSON Lines or a printed list, which this job does not read",
            "Save the rows as CSV, with no brackets. If those are part of the ids, set separator.",
        )


def _dialect_with_names(head: FileHead, expected: Expected, first: TableLayout | None) -> Dialect | None:
    """Return the first dialect that shows the names that the user chose, or as many columns as the user listed."""
    if not expected.chosen_names or expected.has_vectors:
        return None
    for dialect in candidate_dialects(head, expected):
        rows = head.rows(dialect)
        if find_named_header(rows, expected, first):
            return dialect
        if expected.names and rows and usual_width(rows, len) == len(expected.names):
            return dialect
    return None


def _layout_below(
    head: FileHead, header: Header, dialect: Dialect, rows: list[HeadRow], expected: Expected, first: TableLayout | None
) -> TableLayout:
    """Return the layout of a file that has a header."""
    last_line = header.line + b"".join(header.cells).count(b"\n")
    if is_ruler(head.line(last_line + 1)):
        last_line += 1
    rows = [(line, cells) for line, cells in rows if line > last_line and cells != header.cells]
    names = tuple(decode_names(header.cells))
    if has_row_names(header.cells, [cells for _, cells in rows], expected):
        names = ("", *names)
    if expected.names and None in find_columns(names, expected.chosen_names):
        names = tuple(expected.names)  # The user's names take the place of the header's.
    _check_names(head, header, names, expected)

    if first is not None and first.names == names:
        roles = first.roles
    else:
        roles = _assign(head, expected, names, rows, len(names))
    if first is not None and not first.names and first.width == len(names):
        _check_same_order(head, header, roles, first, expected)
    if first is not None and first.names and first.names != names:
        _check_same_table(head, header, names, dict(roles), first, expected)
    # A header of numbers could equal a row.
    repeatable = () if all(map(is_number, header.cells)) else tuple(header.cells)
    return TableLayout(
        **vars(replace(dialect, skip_lines=last_line, header=repeatable)),
        width=len(names),
        names=names,
        roles=roles,
        has_header=True,
        header_is_guessed=header.is_guessed and all(positions[0] < 2 for _, positions in roles[:2]),
        sample=rows,
    )


def _check_names(head: FileHead, header: Header, names: tuple[str, ...], expected: Expected) -> None:
    """Raise DataError if a header lacks a column that the job reads by name, or has it twice."""
    roles = [role for role in expected.roles if role.chosen_name is not None and not role.run]
    counts = Counter(names)
    for role, position in zip(roles, find_columns(names, [str(role.chosen) for role in roles]), strict=True):
        if position is None and role.required and role.kind == "any":
            raise _no_header_error(head, (header.line, header.cells), expected)
        if position is not None and counts[names[position]] > 1:
            raise DataError(f"{head.file.url} line {header.line}: two columns are named {quote(names[position])}.")


def _no_header_error(head: FileHead, row: HeadRow, expected: Expected) -> DataError:
    line, cells = row
    positions = find_columns(decode_names(cells), expected.chosen_names)
    missing = expected.chosen_names[positions.index(None) if None in positions else 0]
    text = head.line(line)
    advice = expected.advice if is_utf8(text) else "It is not in UTF-8: set encoding."
    problem = f"expected a header with the column {missing!r}, but found {quote(text)}"
    return NoHeaderError(f"{head.file.url} line {line}: {problem}. {advice}".strip())


def _check_same_order(
    head: FileHead,
    header: Header,
    roles: tuple[tuple[str, tuple[int, ...]], ...],
    first: TableLayout,
    expected: Expected,
) -> None:
    """Ask if a header puts the columns in another order than an earlier file with no header was read in."""
    moved = [
        role for role in expected.roles if role.required and dict(roles).get(role.name) != first.positions(role.name)
    ]
    if moved and not expected.has_free_order:
        raise head.question(
            header.line,
            "this header may or may not hold for the source's files that have none",
            f"Give each file a header, or set {moved[0].setting} by position.",
        )


def _check_same_table(
    head: FileHead,
    header: Header,
    names: tuple[str, ...],
    roles: dict[str, tuple[int, ...]],
    first: TableLayout,
    expected: Expected,
) -> None:
    """Ask if only one of two files has an end named ``id``. Graphs often come with a table of their nodes."""
    for role in expected.of_kind("id"):
        own_name = names[roles[role.name][0]]
        first_name = first.names[first.positions(role.name)[0]]
        if role.chosen is None and names_row_id(own_name) != names_row_id(first_name):
            raise head.question(
                header.line,
                f"this file has {quote(own_name)} where the source's first has {quote(first_name)}, "
                "so one of them could be a table of nodes",
                f"Give only the files of edges as the source. If both are, set {setting(str(role.setting), [0, 1])}.",
            )


def _assign(
    head: FileHead, expected: Expected, names: Sequence[str], rows: list[HeadRow], width: int
) -> tuple[tuple[str, tuple[int, ...]], ...]:
    first_line = rows[0][0] if rows else None
    # A row of another width has its cells in other columns.
    cells = [cells for _, cells in rows if len(cells) >= width and not any(cells[width:])]
    return tuple(assign_roles(expected, names, cells, head.file.url, first_line, width).items())


def _check_separator(head: FileHead, dialect: Dialect, rows: list[HeadRow]) -> None:
    """Ask if no row has a second cell where several are expected. Such rows are not bad, but split wrongly."""
    if len(rows) < 2 or any(any(cells[1:2]) for _, cells in rows):
        return
    line, cells = rows[0]
    example = dialect.separator * 2 if any(cells[2:]) else ":"
    advice = f"Set separator to what stands between the cells, as with {setting('separator', example)}."
    raise head.question(line, "no row has a second cell", advice)


def _holds_times(rows: Sequence[HeadRow], position: int) -> bool:
    return Column(position, None, [cells for _, cells in rows]).holds_unix_times


def _continuing(first: TableLayout, dialect: Dialect) -> TableLayout:
    """Return the layout of a file with no header that has the columns of the source's first file."""
    own = vars(replace(dialect, header=first.header))
    return replace(first, **own, has_header=False, header_is_guessed=False)


def _ragged_layout(head: FileHead, dialect: Dialect, rows: list[HeadRow], expected: Expected) -> TableLayout:
    """Return the layout of rows that are any count of ids. Asks if they have words above numbers."""
    skip_lines = dialect.skip_lines
    while rows and _TOP_COMMENT.match(head.line(rows[0][0])):
        skip_lines, _ = rows[0]
        rows = rows[1:]
    has_header = head.file.text_options.header if expected.header is None else expected.header
    if has_header is not False:
        _refuse_index(head, rows)
    if has_header and rows:
        skip_lines, _ = rows[0]
        rows = rows[1:]
    word_rows = next((place for place, (_, cells) in enumerate(rows) if cells[0].isdigit()), len(rows))
    could_be_title = has_header is None and 0 < word_rows <= min(MAX_TITLE_ROWS, len(rows) // 2)
    if could_be_title and all(b"".join(cells).isdigit() for _, cells in rows[word_rows:]):
        raise head.question(
            rows[0][0],
            "words above rows of numbers look like a title or a header",
            f'Start such lines with "# ", or set {setting("header", True)}. '
            f"If they are ids, set {setting('header', False)}.",
        )
    [role] = expected.roles
    return TableLayout(
        **vars(replace(dialect, skip_lines=skip_lines)),
        width=1,
        roles=((role.name, (0,)),),
        has_header=bool(has_header),
        sample=rows,
    )


def _refuse_index(head: FileHead, rows: list[HeadRow]) -> None:
    """Raise DataError if ragged rows start with their numbers, under a header that has no name for those."""
    if len(rows) < 2:
        return
    (line, names), *below = rows
    if not names[0] and Column(0, None, [cells for _, cells in below]).is_row_number:
        raise DataError(
            f"{head.file.url} line {line}: the first column numbers the rows, and would be read as ids: "
            f"{quote(head.line(line))}. Save the file without it, as with to_csv(index=False, header=False)."
        )


class _FirstFile(NamedTuple):
    head: FileHead
    expected: Expected
    layout: TableLayout


class TableDetector:
    """Detects the files of one source so that they agree. A file with no header has the columns of the first file.

    The first file is the first by name, so neither the shards nor the order of the files change any reading.

    :param files: All the source's files, whichever of them this shard reads.
    :param expected: Or a function that returns it for each file, and None for a file that holds no such table.
    """

    def __init__(
        self, workers: Workers, files: Sequence[InputFile], expected: Expected | Callable[[FileHead], Expected | None]
    ) -> None:
        self._workers = workers
        self._files = files
        self._expected = expected
        self._headers_agree = False

    def __call__(self, head: FileHead) -> TableLayout | None:
        """Return a file's layout, or None if it has no rows."""
        expected = self._expected_of(head)
        if expected is None:
            return None
        first = self._first
        if first is None or (expected is not first.expected and expected != first.expected):
            return detect_table(head, expected)
        if head.file.path == first.head.file.path and head.file == first.head.file:
            return first.layout
        layout = self._resemblance.layout_of(head) or detect_table(head, expected, first.layout)
        inherits_header = layout is not None and first.layout.has_header and not layout.has_header
        if inherits_header and not expected.has_free_order:
            self._check_headers_agree(first, head)
        return layout

    def _expected_of(self, head: FileHead) -> Expected | None:
        return self._expected if isinstance(self._expected, Expected) else self._expected(head)

    @cached_property
    def _resemblance(self) -> Resemblance:
        assert self._first is not None
        return Resemblance(*self._first)

    @cached_property
    def _first(self) -> _FirstFile | None:
        """The first file that shows how the source is written. A lone row could be a header with no rows below it."""
        fallback = None
        for first in islice(self._files_with_rows(), _MAX_FIRST_FILES):
            if first is not None and (first.layout.has_header or len(first.layout.sample) > 1):
                return first
            fallback = fallback or first
        return fallback

    def _files_with_rows(self) -> Iterator[_FirstFile | None]:
        """Yield the files that have rows, in the order of their names. None is one that holds no such table."""
        for file in _in_order_of_names(self._files):
            self._workers.raise_if_cancelled()
            head = _head_of_text(file)
            expected = self._expected_of(head) if head else None
            if head is None or expected is None:
                yield None
                continue
            try:
                layout = detect_table(head, expected)
            except NoHeaderError:
                yield None
                continue
            if layout is not None:
                yield _FirstFile(head, expected, layout)

    def _check_headers_agree(self, first: _FirstFile, headless: FileHead) -> None:
        """Ask if a file has no header, and the other files' headers differ in the order of their columns."""
        if self._headers_agree:
            return
        for head in map_files(self._workers, _head_of_text, self._files):
            self._workers.raise_if_cancelled()
            if head is None or self._expected_of(head) != first.expected:
                continue
            layout = self._resemblance.layout_of(head) or detect_table(head, first.expected, first.layout)
            if layout is not None and layout.width == first.layout.width and layout.roles != first.layout.roles:
                raise SettingsError(
                    f"{headless.file.url} has no header, and those of {first.head.file.url} and {head.file.url} "
                    "put the columns in different orders. Give each file a header."
                )
        self._headers_agree = True


def _in_order_of_names(files: Sequence[InputFile]) -> list[InputFile]:
    # Each number in a path makes its key dearer, so the folders that all paths share are left out.
    paths = [file.path for file in files]
    first_folder = posixpath.dirname(min(paths, default=""))
    shared = len(first_folder) if max(paths, default="").startswith(f"{first_folder}/") else 0
    return natural_sorted(files, lambda file: file.path[shared:])


def _head_of_text(file: InputFile) -> FileHead | None:
    return FileHead(file) if file.format is TEXT else None
