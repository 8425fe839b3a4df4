"""How one text file is written."""

import re
from dataclasses import dataclass
from itertools import islice

from feedmill.sources.reading_log import Form

#: As a separator: any run of spaces and TABs.
BLANKS = " "
#: As a separator: each line is one cell.
WHOLE_LINES = "\n"

_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n)")
_WHOLE_LINE = re.compile(rb"([^\n]*)\n")


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How one file splits into rows and cells. A job's subclass adds what it has detected of the file's columns.

    Neighbouring small files whose dialects are equal are parsed as one block, with the first one's dialect. So every
    field that changes how a row is read must take part in the comparison.
    """

    separator: str
    #: Whether a cell may be in double quotes, as in CSV.
    quotes: bool = False
    #: Whether a backslash in a quoted cell escapes a quote or a backslash, as Spark writes them.
    escapes: bool = False
    #: Whether a quoted cell may have line breaks.
    spans_lines: bool = False
    #: Whether ``\\N``, and the markers in the setting ``missing``, are read as empty cells.
    has_missing: bool = False
    #: A header's cells. A row that repeats them is skipped.
    header: tuple[bytes, ...] = ()
    #: Whether lines that start with ``#`` or ``%`` are comments.
    comments: bool = False
    #: How many lines at the top are no rows.
    skip_lines: int = 0
    #: Whether rows are passed on unread, and so need not be UTF-8.
    any_bytes: bool = False

    @property
    def line_pattern(self) -> re.Pattern[bytes]:
        """Matches one line, as the scanner counts them. Its first group leaves out the line's end."""
        return _WHOLE_LINE if self.separator == WHOLE_LINES else _LINE

    def skipped_bytes(self, content: bytes) -> int:
        """Count the bytes of a file's title and header."""
        if not self.skip_lines:
            return 0
        return sum(len(line[0]) for line in islice(self.line_pattern.finditer(content), self.skip_lines))

    def describe(self) -> Form:
        """Return how a file in this dialect is read, for the log and the manifest."""
        if self.separator == WHOLE_LINES:
            return Form("lines", header=False)
        notes = ("quotes escaped by a backslash",) if self.escapes else ()
        return Form("text", self.separator, header=self.skip_lines > 0, notes=notes)
