"""Reads the edges of a source, from text and from tables, and sees that its files agree."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from feedmill.errors import DataError, SettingsError, question, setting
from feedmill.graph.build.edges import Edges
from feedmill.graph.build.inputs.banners import Banner, check_announced_rows
from feedmill.graph.build.inputs.columns import WEIGHT, ColumnJudge, UnlikeEnds
from feedmill.graph.build.inputs.layouts import EdgeDetector, EdgeLayout
from feedmill.graph.build.inputs.parsing import EdgeParser
from feedmill.graph.build.inputs.tables import TableColumns
from feedmill.graph.ids.id_space import IdSpace
from feedmill.graph.settings import GraphSettings, IdType
from feedmill.runtime.context import Run
from feedmill.sources.columnar import Batching, read_columns
from feedmill.sources.files import InputFile
from feedmill.sources.splits import FileSplit, runs_by_format
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.reading import read_rows
from feedmill.sources.text.rows import BlockRows


class _Meaning(NamedTuple):
    """What a banner changes about the graph, given the settings."""

    #: Whether the graph is directed, and each row stands for an arc each way.
    is_mirrored: bool = False
    node_types: Sequence[str] | None = None


class EdgeReader:
    """Iterating it gives the good rows of some files, in order and in batches.

    :param id_types: For the sources and for the targets.
    """

    def __init__(
        self, run: Run, files: list[InputFile], settings: GraphSettings, id_types: Sequence[IdType | None]
    ) -> None:
        self._run = run
        self._files = files
        self._settings = settings
        self._judge = ColumnJudge(settings)
        self._detector = EdgeDetector(run.workers, files, settings, self._judge)
        self._table_columns = TableColumns(settings, self._judge)
        self._rows_by_banner: Counter[Banner | None] = Counter()
        #: The question to ask if the ids turn out to be text, as a row was taken for a header above integers.
        self.header_question: SettingsError | None = None

        #: The first file that has rows decides whether there are weights. The others must agree.
        self._first_file: InputFile | None = None
        self.weighted = False
        self._detect_first_file()

        meaning = self._meaning_of(self._detector.first_banner)
        self.is_mirrored = meaning.is_mirrored
        #: What the ids of the sources and of the targets are prefixed with, if anything.
        self.node_types = meaning.node_types or settings.node_types
        if len(self.node_types or ()) == 1:
            self.node_types = None
        space_types = id_types if _are_two(self.node_types) else id_types[:1]
        input_bytes = sum(file.size for file in files)
        table_bytes = run.memory.spill_buffers // len(space_types)
        #: One, or one for the sources and one for the targets.
        self.id_spaces = [IdSpace(settings.num_nodes, input_bytes, table_bytes, id_type) for id_type in space_types]
        self._parser = EdgeParser(settings, self.id_spaces[0], self.id_spaces[-1])

    @property
    def unlike_ends(self) -> UnlikeEnds | None:
        """The two ends, if their names stand for different things and no setting says what they are."""
        return self._judge.unlike_ends

    def __iter__(self) -> Iterator[Edges]:
        for are_tables, splits in runs_by_format(self._run, self._files):
            yield from self._read_tables(splits) if are_tables else self._read_text(splits)

    def check_announced_counts(self, node_count: int) -> None:
        """Raise DataError unless all that was read agrees with the banners."""
        rows_by_banner = self._rows_by_banner
        banners = [banner for banner in rows_by_banner if banner is not None]
        rows_by_banner[None] = self._run.row_counter.rows - sum(rows_by_banner[banner] for banner in banners)
        check_announced_rows(banners, rows_by_banner)
        if len(banners) != 1:
            return
        [banner] = banners
        if banner.row_count == rows_by_banner[banner] and rows_by_banner[None]:
            # The file is whole, so the others are no parts of it.
            self._require_same_meaning(banner, None, "the other files")
            return
        has_own_nodes = self._settings.node_types or self._settings.num_nodes
        if banner.node_count is not None and node_count > banner.node_count and not has_own_nodes:
            raise DataError(f"{banner.url} announces {banner.node_count:,} nodes, but the entries have {node_count:,}.")

    def _read_tables(self, splits: list[FileSplit]) -> Iterator[Edges]:
        # All schemas are checked first, so that a wrong one is not found after hours.
        columns = {split.file: self._detect_columns(split.file) for split in splits}
        batching = Batching(span_row_groups=True)
        return read_columns(
            self._run, "Reading edges", splits, lambda file, _: columns[file], self._parser.parse_batch, batching
        )

    def _read_text(self, splits: list[FileSplit]) -> Iterator[Edges]:
        def parse(rows: BlockRows, layout: EdgeLayout) -> tuple[Banner | None, int, Edges]:
            return layout.banner, rows.total, self._parser.parse_text(rows, layout)

        for banner, row_count, edges in read_rows(self._run, "Reading edges", splits, self._detect_layout, parse):
            self._rows_by_banner[banner] += row_count
            yield edges

    def _detect_first_file(self) -> None:
        for file in self._files:
            self._run.workers.raise_if_cancelled()
            if file.is_table:
                self._detect_columns(file)
            else:
                self._detect_layout(FileHead(file))
            if self._first_file is not None:
                return

    def _detect_layout(self, head: FileHead) -> EdgeLayout | None:
        layout = self._detector(head)
        if layout is None:
            return None
        if layout.banner is not None:
            self._rows_by_banner.setdefault(layout.banner, 0)
            self._require_same_meaning(layout.banner, self._detector.first_banner, "an earlier file")
        if not layout.roles:
            return None
        self._check_weights_agree(head.file, layout.is_weighted)
        if layout.header_is_guessed and self.header_question is None:
            self.header_question = question(
                head.file.url,
                layout.skip_lines,
                head.line(layout.skip_lines),
                "these words above numbers could be a header or an edge, as not every id is a plain integer",
                f"Set {setting('header', True)} if it is a header, or {setting('header', False)}.",
            )
        return layout

    def _detect_columns(self, file: InputFile) -> dict[str, str]:
        columns = self._table_columns.of(file)
        self._check_weights_agree(file, WEIGHT in columns)
        return columns

    def _check_weights_agree(self, file: InputFile, weighted: bool) -> None:
        """Note whether the first file has weights, and raise DataError if a later one differs."""
        if self._first_file is None:
            self._first_file = file
            self.weighted = weighted
        elif weighted != self.weighted:
            having = file if weighted else self._first_file
            lacking = self._first_file if weighted else file
            raise DataError(
                f"{having.url} has weights, but {lacking.url} has none. "
                f"Add them, or set {setting('columns', [0, 1])} to leave them all out."
            )

    def _meaning_of(self, banner: Banner | None) -> _Meaning:
        settings = self._settings
        if banner is None:
            return _Meaning()
        if banner.is_symmetric and _are_two(settings.node_types):
            raise SettingsError(f"{banner.url} is symmetric, so it has one kind of node. Leave node_types out.")
        has_own_types = settings.node_types is not None or settings.num_nodes is not None
        return _Meaning(banner.is_symmetric and settings.directed, None if has_own_types else banner.node_types)

    def _require_same_meaning(self, banner: Banner, other: Banner | None, others: str) -> None:
        meaning = self._meaning_of(banner)
        other_meaning = self._meaning_of(other)
        if meaning != other_meaning:
            kind = "symmetric" if meaning.is_mirrored != other_meaning.is_mirrored else "bipartite"
            raise DataError(f"{banner.url} and {others} disagree on being {kind}. Give them all the same banner.")


def _are_two(node_types: Sequence[str] | None) -> bool:
    return len(set(node_types or ())) == 2
