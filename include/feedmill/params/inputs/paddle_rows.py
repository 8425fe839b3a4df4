"""The rows that each of Paddle's accessors dumps, and which accessor wrote a file.

They are those of ``ParseToString`` in Paddle's ``fluid/distributed/ps/table/*_accessor.cc``. A rare key's row lacks
the part in brackets.

- common and sparse: ``feasign slot unseen_days delta_score show click embed_w STATE [embedx_w... STATE]``
- double: ``feasign unseen_days delta_score show click embed_w g2sum slot [g2sum embedx_w...]``
- dymf: ``feasign unseen_days delta_score show click embed_w STATE slot mf_dim [STATE embedx_w...]``
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from feedmill.compute.arrays import Array, Int64Array
from feedmill.errors import DataError, setting
from feedmill.params.settings import Accessor, ParamSettings
from feedmill.sources.files import InputFile
from feedmill.sources.text.dialect import Dialect
from feedmill.sources.text.evidence import is_majority
from feedmill.sources.text.head import FileHead, filled_width

#: The count of a row's embedx_w, if the row has a wrong width.
WRONG_WIDTH = -1

# Sparse writes the rows of common, so no file shows it.
_DETECTABLE: tuple[Accessor, ...] = ("common", "double", "dymf")
_FILES_CONSULTED = 20
_NO_SLOT = -1


@dataclass(frozen=True, kw_only=True)
class PaddleRow:
    """Where the fields of a row lie, counted from the feasign. Click and embed_w follow show."""

    accessor: Accessor
    slot: int
    unseen_days: int
    show: int
    #: The fields of a row without embedx_w.
    short_width: int
    embedx_dim: int
    embed_state: int
    embedx_state: int

    @classmethod
    def of(cls, accessor: Accessor, settings: ParamSettings) -> Self:
        embed_state, embedx_state = settings.embed_state, settings.embedx_state
        if accessor == "double":  # It has room for one number of state, whatever the optimiser.
            embed_state = embedx_state = 1
        if accessor in ("common", "sparse"):
            slot, unseen_days, short_width = 1, 2, 7 + embed_state
        else:
            slot, unseen_days = 6 + embed_state, 1
            short_width = slot + (2 if accessor == "dymf" else 1)
        return cls(
            accessor=accessor,
            slot=slot,
            unseen_days=unseen_days,
            show=unseen_days + 2,
            short_width=short_width,
            embedx_dim=settings.embedx_dim,
            embed_state=embed_state,
            embedx_state=embedx_state,
        )

    @property
    def leading_fields(self) -> range:
        """The fields that are served before embedx_w."""
        embed_w = self.show + 2
        return range(embed_w if self.accessor == "sparse" else self.show, embed_w + 1)

    @property
    def last_short_field(self) -> int:
        """It is mf_dim in a row of dymf."""
        return self.short_width - 1

    def embedx_counts(self, widths: Array, mf_dims: Array) -> Int64Array:
        """Return the length of each row's embedx_w, or ``WRONG_WIDTH``. Only dymf has ``mf_dims``."""
        counts = mf_dims if self.accessor == "dymf" else np.full(len(widths), self.embedx_dim)
        is_adam = self.embedx_state == 2 * self.embedx_dim + 2
        states = 2 * counts + 2 if is_adam else self.embedx_state
        is_long = (widths == self.short_width + states + counts) & (counts >= 0) & (counts <= self.embedx_dim)
        counts_if_not_long = np.where(widths == self.short_width, 0, WRONG_WIDTH)
        return np.where(is_long, counts, counts_if_not_long).astype(np.int64)

    def embedx_starts(self, widths: Array, embedx_counts: Int64Array) -> Array:
        """Return the field at which each row's embedx_w starts."""
        if self.accessor in ("common", "sparse"):
            return np.full(len(widths), self.short_width)
        return widths - embedx_counts

    def expected(self) -> str:
        """Say which widths a row may have."""
        long_width = self.short_width + self.embedx_dim + self.embedx_state
        widths = f"{self.short_width} or {long_width} fields"
        if self.accessor == "dymf":
            widths += ", or fewer with an mf_dim below embedx_dim"
        return (
            f"{widths}, for embedx_dim={self.embedx_dim}, embed_state={self.embed_state}, "
            f"embedx_state={self.embedx_state} and {setting('accessor', self.accessor)}"
        )

    def rows_that_fit(self, rows: list[list[float]]) -> list[list[float]]:
        """Return the rows that have one of its widths."""
        rows = [row for row in rows if len(row) >= self.short_width]
        widths = np.array([len(row) for row in rows], np.int64)
        mf_dims = np.array([row[self.last_short_field] for row in rows])
        counts = self.embedx_counts(widths, mf_dims)
        return [row for row, count in zip(rows, counts, strict=True) if count != WRONG_WIDTH]

    def is_plausible(self, row: list[float]) -> bool:
        """Return whether the counts of a row that fits are counts, and its sum of squares is not negative."""
        slot, unseen_days = row[self.slot], row[self.unseen_days]
        show, click, _, *after_embed_w = row[self.show :]
        if self.embed_state == 1 and after_embed_w[0] < 0:
            return False
        are_whole = slot.is_integer() and unseen_days.is_integer()
        return are_whole and slot >= _NO_SLOT and unseen_days >= 0 and 0 <= click <= show


class AccessorDetector:
    """Detects the accessor of each file of one source. Common and double have rows of the same widths.

    :param known: The accessor of the table that a delta goes on. It settles a file that could have several.
    """

    def __init__(self, files: Sequence[InputFile], settings: ParamSettings, known: Accessor | None) -> None:
        self._files = files
        self._stated = settings.accessor
        self._known = known
        self._shapes = [PaddleRow.of(accessor, settings) for accessor in _DETECTABLE]
        if (settings.embed_state, settings.embedx_state) != (1, 1):
            self._shapes = [shape for shape in self._shapes if shape.accessor != "double"]

    def __call__(self, head: FileHead, dialect: Dialect) -> Accessor:
        """Return a file's accessor, or raise AmbiguousInputError."""
        if self._stated is not None:
            self._refuse_if_contradicted(self._stated, head, dialect)
            return self._stated
        candidates = self._candidates(head, dialect)
        if candidates is None:  # Its rows will be refused for their width.
            return self._known or "common"
        if len(candidates) > 1 and self._known is None:
            self._known = self._accessor_of_other_files(dialect)
        if len(candidates) == 1:
            self._known = candidates[0]
        if self._known is not None and self._known in candidates:
            return self._known
        raise self._question(head, dialect, candidates)

    def _refuse_if_contradicted(self, stated: Accessor, head: FileHead, dialect: Dialect) -> None:
        """Raise DataError if a file's rows make sense as another accessor's, and not as the stated one's."""
        layout = "common" if stated == "sparse" else stated
        rows = _numeric_rows(head, dialect)
        plausible = {shape.accessor: sum(map(shape.is_plausible, shape.rows_that_fit(rows))) for shape in self._shapes}
        likeliest = max(plausible, key=plausible.__getitem__)
        if is_majority(plausible[likeliest], len(rows)) and not is_majority(
            plausible.get(layout, len(rows)), len(rows)
        ):
            raise DataError(
                f"{head.file.url}: the table's accessor is {stated}, but these rows make sense only with "
                f"{setting('accessor', likeliest)}. Check which trainer has written them."
            )

    def _candidates(self, head: FileHead, dialect: Dialect) -> list[Accessor] | None:
        """Return the accessors that explain the most of a file's first rows, or None if no row has a right width."""
        rows = _numeric_rows(head, dialect)
        fitting = {shape: shape.rows_that_fit(rows) for shape in self._shapes}
        accessors_that_fit = [shape.accessor for shape in self._shapes if fitting[shape]]
        if not accessors_that_fit:
            return None
        if accessors_that_fit == ["common"]:
            return accessors_that_fit
        scores = {shape.accessor: sum(map(shape.is_plausible, fitting[shape])) for shape in self._shapes}
        best = max(scores.values())
        if not is_majority(best, max(map(len, fitting.values()))):
            return accessors_that_fit if len(accessors_that_fit) > 1 else []
        return [accessor for accessor, score in scores.items() if score == best]

    def _accessor_of_other_files(self, dialect: Dialect) -> Accessor | None:
        """Return the accessor of the first file that can have only one. The largest have the most to show."""
        largest_first = sorted(self._files, key=lambda file: file.size, reverse=True)
        for file in largest_first[:_FILES_CONSULTED]:
            candidates = self._candidates(FileHead(file), dialect)
            if candidates is not None and len(candidates) == 1:
                return candidates[0]
        return None

    @staticmethod
    def _question(head: FileHead, dialect: Dialect, candidates: list[Accessor]) -> Exception:
        first_line, _ = head.rows(dialect)[0]
        choices = " or ".join(setting("accessor", accessor) for accessor in candidates or _DETECTABLE)
        advice = f"Set {choices}, after the accessor_class in the trainer's table."
        return head.question(first_line, "the rows do not show which of Paddle's accessors wrote them", advice)


def _numeric_rows(head: FileHead, dialect: Dialect) -> list[list[float]]:
    return [numbers for _, cells in head.rows(dialect) if (numbers := _as_numbers(cells))]


def _as_numbers(cells: list[bytes]) -> list[float] | None:
    try:
        return [float(cell.replace(b",", b".")) for cell in cells[: filled_width(cells)]]
    except ValueError:
        return None
