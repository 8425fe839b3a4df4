"""How each text file of a graph is written: what its banner says, and what the shared detector finds below it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from feedmill.core.workers import Workers
from feedmill.errors import DataError, SettingsError, quote, setting
from feedmill.graph.build.inputs import attributes
from feedmill.graph.build.inputs.adjacency import NODE_AND_NEIGHBOURS, refuse_adjacency_as_edges, refuse_lists_in_cells
from feedmill.graph.build.inputs.banners import SNAP, Banner, read_banner, refuse_other_formats
from feedmill.graph.build.inputs.columns import (
    SAMPLE_ROWS,
    SOURCE,
    TARGET,
    WEIGHT,
    ColumnJudge,
    FolderCells,
    Sample,
    ask_about_signs,
    edge_roles,
    has_folder_for_role,
    take_from_folders,
)
from feedmill.graph.settings import GraphSettings
from feedmill.sources.files import InputFile
from feedmill.sources.reading_log import Form
from feedmill.sources.text.detection import TableDetector
from feedmill.sources.text.dialect import BLANKS, Dialect
from feedmill.sources.text.expected import Expected
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.layout import TableLayout

_BELOW_COMMENTS = Dialect(separator=BLANKS, comments=True)
_TOP_LINES = Dialect(separator=BLANKS, skip_lines=50)
# A banner has one of the first two, and attributes have the last.
_SIGNS_OF_FORMATS = ("%", "Nodes:", "{")
_NUMBERS_AND_BLANKS = re.compile(rb"[-+.\deE\s]+")
_ANY_SEPARATOR = re.compile(rb"[\x01\t;,|]")


@dataclass(frozen=True, kw_only=True)
class EdgeLayout(TableLayout):
    """How one text file holds edges."""

    #: The file's own. Small files with one are not joined, so each one's rows can be counted.
    banner: Banner | None = None
    #: The roles that its folders fill, each with the folder's key and value.
    folder_cells: tuple[tuple[str, tuple[str, str | None]], ...] = ()
    #: Whether its rows end in networkx's attributes, and which of those is the weight.
    has_attributes: bool = False
    weight_attribute: str | None = None

    @property
    def is_weighted(self) -> bool:
        return bool(self.positions(WEIGHT)) or WEIGHT in dict(self.folder_cells)

    def describe(self) -> Form:
        form = super().describe()
        from_folders = tuple((f"{key}=", role) for role, (key, _) in self.folder_cells)
        form = replace(form, columns=form.columns + from_folders)
        if self.has_attributes:
            notes = (f"weighted by the attribute {self.weight_attribute}",) if self.weight_attribute else ()
            return replace(form, format="networkx edge list", notes=notes)
        if self.positions(NODE_AND_NEIGHBOURS.name):
            return replace(form, format="adjacency lists", columns=())
        if self.banner is not None:
            return replace(form, format=self.banner.format, notes=self.banner.notes)
        return form


class _Top(NamedTuple):
    """What a file's first lines and its folders show, before the detector sees it."""

    expected: Expected | None
    banner: Banner | None
    folder_cells: FolderCells
    #: Set if its rows end in attributes. The detector is then not asked.
    attribute_separator: str | None = None


class EdgeDetector:
    """Detects the text files of a graph. Call it with the source's first file first."""

    def __init__(
        self, workers: Workers, files: Sequence[InputFile], settings: GraphSettings, judge: ColumnJudge
    ) -> None:
        self._settings = settings
        self._judge = judge
        self._has_comments = settings.comments is not False
        self._roles = edge_roles(settings)
        roles = (NODE_AND_NEIGHBOURS,) if settings.format == "adjacency" else self._roles
        self._plain = _Top(Expected(roles, comments=self._has_comments), None, {})
        self._detect_table = TableDetector(workers, files, lambda head: self._top_of(head).expected)
        self._layouts: dict[object, EdgeLayout] = {}
        self._role_folders: dict[str, bool] = {}
        self._first_attributes: EdgeLayout | None = None
        self._is_first = True
        #: That of the first file. It holds for the later parts of a file that was split.
        self.first_banner: Banner | None = None

    def __call__(self, head: FileHead) -> EdgeLayout | None:
        """Return a file's layout, or None if it has neither rows nor a banner."""
        if self._is_first:
            refuse_other_formats(head.file.url, head.top(_TOP_LINES).splitlines())
        top = self._top_of(head)
        if self._is_first and top.banner is not None:
            self.first_banner = top.banner
        if top.attribute_separator is not None:
            self._is_first = False
            return self._attribute_layout(head, top.attribute_separator)

        table = self._detect_or_ask_for_format(head, top)
        if table is None:
            return None if top.banner is None else _layout_without_rows(top.banner)
        self._is_first = False
        key = (table, top.banner, *top.folder_cells.items())
        if key not in self._layouts:
            self._layouts[key] = self._complete(head, table, top)
        return self._layouts[key]

    def _top_of(self, head: FileHead) -> _Top:
        if self._settings.format == "adjacency":
            return self._plain
        banner = None
        first_row = head.first_line
        has_role_folder = "=" in head.file.path and self._has_role_folder(head.file)
        starts_with_comment = self._has_comments and first_row.lstrip()[:1] in (b"%", b"#", b"")
        # Looking below the comments costs more than all else that is done for a tiny file.
        if starts_with_comment and (has_role_folder or any(map(head.contains, _SIGNS_OF_FORMATS))):
            banner, first_row = _read_top(head)
        if banner is not None and banner.format != SNAP:
            return _Top(self._expected_below(banner, first_row, banner.skip_lines), banner, {})
        if separator := attributes.separator_before_attributes(first_row):
            return _Top(None, None, {}, separator)
        earlier = self.first_banner
        if banner is None and earlier and earlier.format != SNAP and _NUMBERS_AND_BLANKS.fullmatch(first_row):
            return _Top(self._expected_below(earlier, first_row, skip_lines=0), None, {})
        if has_role_folder:
            names = [cell.strip(b'" ').decode(errors="replace") for cell in _cells_of(first_row)]
            folder_cells, roles = take_from_folders(head.file, self._roles, names)
            return _Top(Expected(roles, comments=self._has_comments), banner, folder_cells)
        return self._plain if banner is None else self._plain._replace(banner=banner)

    def _has_role_folder(self, file: InputFile) -> bool:
        folder, _, _ = file.path.rpartition("/")
        if folder not in self._role_folders:
            self._role_folders[folder] = has_folder_for_role(file, self._roles)
        return self._role_folders[folder]

    def _expected_below(self, banner: Banner, first_row: bytes, skip_lines: int) -> Expected:
        """Return the columns that Matrix Market and KONECT define."""
        roles = self._roles
        if not self._settings.columns:
            if banner.values == "signed":
                raise ask_about_signs(banner.url, None, first_row, [0, 1, 2])
            source, target, weight = roles
            roles = (replace(source, chosen=0), replace(target, chosen=1))
            if banner.values == "weights":
                roles += (weight,)
        # KONECT mixes TABs and spaces in one row.
        has_blanks = bool(_NUMBERS_AND_BLANKS.fullmatch(first_row))
        return Expected(roles, separator_is_fixed=has_blanks, comments=True, skip_lines=skip_lines, header=False)

    def _detect_or_ask_for_format(self, head: FileHead, top: _Top) -> TableLayout | None:
        """Return what the detector finds. Its question waits if the rows could be adjacency lists."""
        settings = self._settings
        is_open = settings.format == "edges" and not settings.columns and not settings.header
        if not (self._is_first and is_open and top is self._plain):
            return self._detect_table(head)
        try:
            table = self._detect_table(head)
        except SettingsError:
            refuse_adjacency_as_edges(head, self._has_comments)
            raise
        if table is not None and not table.names:
            refuse_adjacency_as_edges(head, self._has_comments)
        return table

    def _complete(self, head: FileHead, table: TableLayout, top: _Top) -> EdgeLayout:
        if not self._settings.columns and not self._settings.separator and table.width <= 2 and not top.folder_cells:
            refuse_lists_in_cells(head, table.sample)
        layout = EdgeLayout(**vars(table), banner=top.banner, folder_cells=tuple(top.folder_cells.items()))
        if self._settings.format == "adjacency":
            return layout
        sample = Sample(head.file.url, table.names, table.sample, table.width)
        detected = {role: positions[0] for role, positions in table.roles}
        columns = self._judge.complete(sample, detected, top.folder_cells)
        return replace(layout, roles=tuple((role, (position,)) for role, position in columns.items()))

    def _attribute_layout(self, head: FileHead, separator: str) -> EdgeLayout:
        """Return the layout of a networkx edge list. The first one's rows show whether the source has weights."""
        dialect = Dialect(separator=BLANKS if separator == " " else separator, comments=self._has_comments)
        rows = head.rows(dialect, SAMPLE_ROWS)
        line, cells = rows[0]
        if len(cells) <= attributes.ATTRIBUTES_COLUMN or not cells[attributes.ATTRIBUTES_COLUMN].startswith(b"{"):
            raise DataError(
                f"{head.file.url} line {line}: expected two ids before the attributes, but found "
                f"{quote(head.line(line))}. Write the file with a delimiter that no id holds, such as a TAB."
            )
        source, target, weight = self._attribute_columns(head)
        if not self._settings.columns:
            dicts = (separator.encode().join(cells[attributes.ATTRIBUTES_COLUMN :]) for _, cells in rows)
            has_weights = any(attributes.has_attribute(text, WEIGHT) for text in dicts)
            weight = WEIGHT if has_weights else None
            if self._first_attributes is not None:
                weight = self._first_attributes.weight_attribute
        roles = (
            (SOURCE, (source,)),
            (TARGET, (target,)),
            *([(WEIGHT, (attributes.ATTRIBUTES_COLUMN,))] if weight else []),
        )
        layout = EdgeLayout(**vars(dialect), width=3, roles=roles, has_attributes=True, weight_attribute=weight)
        self._first_attributes = self._first_attributes or layout
        return layout

    def _attribute_columns(self, head: FileHead) -> tuple[int, int, str | None]:
        """Return the positions of the two ends, and the attribute that ``columns`` names."""
        source, target, *weight = map(str, self._settings.columns or (0, 1))
        if {source, target} != {"0", "1"}:
            raise SettingsError(
                f"{head.file.url} has two ids and then attributes. Set {setting('columns', [0, 1])}, "
                f"or name an attribute as the weight, as with {setting('columns', [0, 1, WEIGHT])}."
            )
        if not weight:
            return int(source), int(target), None
        return int(source), int(target), WEIGHT if weight == ["2"] else weight[0]


def _read_top(head: FileHead) -> tuple[Banner | None, bytes]:
    """Return the banner of a file that starts with comments, and its first row of data."""
    rows = head.rows(_BELOW_COMMENTS)
    first_row = (rows[0][0], head.line(rows[0][0])) if rows else None
    top = head.top(replace(_BELOW_COMMENTS, skip_lines=first_row[0] - 1)) if first_row else head.content or b""
    comments = [line.strip() for line in top.splitlines() if line.strip()]
    return read_banner(head.file.url, comments, first_row), first_row[1] if first_row else b""


def _cells_of(line: bytes) -> list[bytes]:
    return _ANY_SEPARATOR.split(line) if _ANY_SEPARATOR.search(line) else line.split()


def _layout_without_rows(banner: Banner) -> EdgeLayout:
    """Return the layout of a file that ends below its banner, whose count still has to be met."""
    return EdgeLayout(separator=BLANKS, comments=True, skip_lines=banner.skip_lines, width=2, roles=(), banner=banner)
