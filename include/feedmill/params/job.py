"""The job that loads a base or a delta into a new version of a table, and checks it against the served one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from feedmill.errors import DataError, SettingsError, quote
from feedmill.params.checks import NewTable, base_statistics, delta_statistics
from feedmill.params.following import judging_digest, plan_follow
from feedmill.params.inputs.reader import RecordReader
from feedmill.params.inputs.validation import SlotWidths, TextKeysFound
from feedmill.params.plan import SwapPlan, current_table, plan_load, table_below_delta
from feedmill.params.settings import MAX_DIM, KeyKind, ParamSettings
from feedmill.params.sort.sorter import RecordSorter
from feedmill.params.table.changes import KeyChanges
from feedmill.params.table.compaction import compact, level_to_compact_from
from feedmill.params.table.database import inherit_layers, make_database
from feedmill.params.table.layer_writer import LayerWriter, NewLayer
from feedmill.params.table.layout import KIND, TableLayout, ValueFormat, layout_of
from feedmill.params.table.mapped_table import open_for_delta
from feedmill.params.table.sample import sample_limit_for
from feedmill.params.table.served import ServedTable
from feedmill.params.table.side_files import Slots, StoredSample, save_sample
from feedmill.runtime.checks.statistics import Statistic
from feedmill.runtime.checks.vectors import coarse
from feedmill.runtime.context import Context, Run
from feedmill.runtime.job import Job, Summary, UpToDate
from feedmill.runtime.stages import Reduce, Stage
from feedmill.sources.text.reading import text_thread_bytes
from feedmill.store.artifact import Artifact

log = logging.getLogger(__name__)

# A parser's subprocess, and a block's lines and values as Python objects on both sides of its socket.
_PARSER_BYTES = 24 << 20
# Show and click.
_PADDLE_COUNTERS = 2


class ParamJob(Job[ParamSettings, SwapPlan]):
    """Reads and sorts the input, writes it as a layer, and makes a RocksDB of that and any layers below."""

    kind = KIND
    version = 4
    libraries = ("rocksdict",)
    own_inputs = ("source", "deletes")
    is_served = True

    @classmethod
    def thread_bytes(cls, settings: ParamSettings) -> int:
        """Return what a thread takes to read. ``SortBudget`` fits the writers and their subprocesses in afterwards."""
        if settings.parser is not None:
            return text_thread_bytes() + _PARSER_BYTES
        return text_thread_bytes()

    @classmethod
    def plan(cls, settings: ParamSettings, context: Context) -> SwapPlan | UpToDate:
        if settings.mode == "follow":
            return plan_follow(settings, context)
        return plan_load(settings, context)

    def stages(self) -> list[Stage]:
        if self.planned.is_delta:
            return [Reduce("apply", self.apply_delta)]
        return [Reduce("load", self.load_base, fallback=self.load_base_with_text_keys)]

    def load_base(self, run: Run) -> Summary | None:
        """Load a base, or return None if its keys were taken for feasigns and one is not."""
        try:
            return self._load_base(run, self._stated_key_kind)
        except TextKeysFound:
            return None

    def load_base_with_text_keys(self, run: Run) -> Summary:
        return self._load_base(run, "text")

    def _load_base(self, run: Run, stated_key_kind: KeyKind | None) -> Summary:
        current = current_table(run)
        served = ServedTable.load(current) if current else None
        key_kind = stated_key_kind or "feasign"
        has_counters = self.settings.format == "paddle" and self.settings.accessor != "sparse"
        value_format = ValueFormat(self.settings.dtype, _PADDLE_COUNTERS if has_counters else 0)
        widths = SlotWidths({}, max_width=self.settings.dim or MAX_DIM)
        reader = RecordReader(run, self.settings, stated_key_kind, widths)
        with self._sorted_input(run, reader) as sorter:
            if not sorter.rows:
                run.row_counter.raise_if_over_limit()
                raise DataError("The parser gave no rows: it skipped every line that was not bad.")
            dim = max(widths.by_slot.values())
            if self.settings.dim not in (None, dim):
                raise DataError(f"The input's widest vectors have {dim} values, but dim is {self.settings.dim}.")
            if served is not None:
                served.check_shape(key_kind, widths.by_slot, self.settings)
            new = LayerWriter(run, sorter, 0, sample_limit_for(sorter.rows), key_kind, value_format).write()

        layout = TableLayout(
            key_kind=key_kind,
            dim=dim,
            base=run.draft.version,
            layers=make_database(run.draft, [], new),
            live_bytes=new.changes.live_bytes,
            sample_limit=new.sample.limit,
            followed=self.planned.followed,
            counters=value_format.counters,
            dtype=value_format.dtype,
            normalised=self.settings.normalise,
            node_type=self.settings.node_type,
            accessor=reader.accessor,
        )
        table = _save_whole_table(run, layout, new, widths.by_slot)
        changes = new.changes
        is_estimate = False
        if served is not None:
            changes = served.estimate_changes(table.key_count, new.sample)
            is_estimate = not (served.sample and served.sample.has_every_key and new.sample.has_every_key)
        statistics = base_statistics(table, served, changes, self.settings.max_shrink, self.planned.is_cold_start)
        stats = _stats(table, changes, sorter.repeats, compacted=False)
        return self._summary(run, table, stats, statistics, is_estimate)

    def apply_delta(self, run: Run) -> Summary | UpToDate:
        """Put a layer on top of the served table, and compact the layers if that is due or asked for."""
        with table_below_delta(run, self.planned) as below:
            return self._apply_delta(run, below)

    def _apply_delta(self, run: Run, below: Artifact) -> Summary | UpToDate:
        layout = layout_of(below)
        self._check_delta_settings(below)
        slots = Slots.load(below)
        stored_sample = StoredSample.load(below, layout.sample_limit)
        served = ServedTable(below, layout, slots, stored_sample.current())
        widths = SlotWidths(slots.widths, max_width=layout.dim)
        with self._sorted_input(run, self._delta_reader(run, layout, widths)) as sorter:
            if not sorter.rows and not (self.settings.compact and layout.layers):
                return UpToDate(below)
            if not run.row_counter.rows:  # A compaction alone has the table for its input.
                run.row_counter.add(sum(file.rows for layer in layout.layers for file in layer.files))
            sample_limit = min(layout.sample_limit, sample_limit_for(served.key_count + sorter.rows))
            mapped = open_for_delta(below, run.workers)
            writer = LayerWriter(
                run, sorter, len(layout.layers), sample_limit, layout.key_kind, layout.value_format, mapped
            )
            delta = writer.write()

        changes = delta.changes
        key_count = served.key_count + changes.added - changes.removed
        live_bytes = layout.live_bytes + changes.live_bytes
        level = self._level_to_compact_from(layout, delta, key_count, live_bytes)
        top = delta if level is None else compact(run, below, level, delta.layer, key_count)
        inherited = inherit_layers(run.draft, below, layout.layers[:level])
        layout = msgspec.structs.replace(
            layout,
            layers=make_database(run.draft, inherited, top),
            live_bytes=live_bytes,
            followed=self.planned.followed or layout.followed,
        )
        if level == 0:
            # Nothing is taken over from the table below, so no trace of a deleted key is either.
            table = _save_whole_table(run, layout, top, widths.by_slot)
        else:
            key_counts = None if slots.key_counts is None else changes.applied_to(slots.key_counts)
            table = _save_changed_table(run, layout, delta, Slots(widths.by_slot, key_counts), stored_sample, key_count)

        statistics = delta_statistics(table, served, delta, sorter.rows, self.settings.max_shrink)
        stats = _stats(table, changes, sorter.repeats, compacted=level is not None)
        return self._summary(run, table, stats, statistics, is_estimate=False)

    def _level_to_compact_from(
        self, below: TableLayout, delta: NewLayer, key_count: int, live_bytes: int
    ) -> int | None:
        if self.settings.compact and below.layers:
            return 0
        if not delta.layer.files:
            return None
        return level_to_compact_from([*below.layers, delta.layer], key_count, live_bytes)

    def _check_delta_settings(self, below: Artifact) -> None:
        stated = {"dim": self.settings.dim, "key_kind": self._stated_key_kind}
        for setting, value in stated.items():
            served_value = below.details[setting]
            if value not in (None, served_value):
                raise SettingsError(f"A delta cannot change {setting}, which is {served_value} in {below}.")
        layout = layout_of(below)
        if self.settings.normalise and not layout.normalised:
            raise SettingsError(f"A delta cannot change normalise, which is False in {below}.")
        if self.settings.dtype == "float16" and layout.dtype != "float16":
            raise SettingsError(f"A delta cannot change dtype, which is {layout.dtype} in {below}. Load a base first.")
        if layout.node_type is not None and self.settings.node_type not in (None, layout.node_type):
            raise SettingsError(f"A delta cannot change node_type, which is {layout.node_type} in {below}.")

    @property
    def _stated_key_kind(self) -> KeyKind | None:
        return self.settings.key_kind if self.settings.format == "plain" else "feasign"

    def _delta_reader(self, run: Run, below: TableLayout, widths: SlotWidths) -> RecordReader:
        """Return a reader that makes of a delta's rows what was made of the base's."""
        settings = msgspec.structs.replace(self.settings)
        settings.normalise = below.normalised
        settings.dtype = below.dtype
        if settings.format == "paddle" and settings.accessor is None and below.accessor == "sparse":
            settings.accessor = "sparse"
        return RecordReader(run, settings, below.key_kind, widths, below.node_type, below.accessor)

    @contextmanager
    def _sorted_input(self, run: Run, reader: RecordReader) -> Iterator[RecordSorter]:
        """Give a sorter that holds the vectors and the deletes, if any. The block must merge all of its ranges."""
        with RecordSorter(run.workers, run.memory, run.draft.path) as sorter:
            sorter.add(reader.vectors(self.planned.vectors))
            if self.settings.node_type is not None and run.row_counter.good and not sorter.rows:
                self._refuse_other_node_types()
            sorter.add(reader.deletes(self.planned.deletes))
            if run.row_counter.rows:
                run.row_counter.raise_if_over_limit()
            yield sorter
        reader.check_repeats(self.planned.vectors, sorter)

    def _refuse_other_node_types(self) -> None:
        """Stop a base that has no row of ``node_type``. A delta may well change only the nodes of other types."""
        problem = f"No key of the source starts with {quote(f'{self.settings.node_type}:')}"
        if not self.planned.is_delta:
            raise DataError(f"{problem}. Set node_type to what stands before the keys' colon, or leave it out.")
        log.warning("%s, so the delta changes no vector.", problem)

    def _summary(
        self, run: Run, table: NewTable, stats: dict[str, int], statistics: list[Statistic], is_estimate: bool
    ) -> Summary:
        """Add the details: the layout, what the report shows, and what a later run that follows donefiles needs."""
        mode = "delta" if self.planned.is_delta else "base"
        details = table.layout.as_details()
        details |= {"mode": mode, "changes_estimated": is_estimate, "norms": table.sample.norm_histogram()}
        if self.settings.mode == "follow":
            details["judged_by"] = judging_digest(self.settings)
        # It has no default limits. A rule of the user's compares a base with bases, and a delta with deltas.
        rows_in = Statistic(name="rows_in", value=run.row_counter.rows, basis=mode)
        return Summary(stats, details, [*statistics, rows_in])


def _save_whole_table(run: Run, layout: TableLayout, only_layer: NewLayer, widths: dict[int, int]) -> NewTable:
    """Write the side files of a table that is one new layer, and describe it."""
    layout = msgspec.structs.replace(
        layout,
        sample_limit=only_layer.sample.limit,
        largest_value=coarse(only_layer.largest_value),
        alignment=only_layer.vectors.alignment(),
    )
    slots = Slots(widths, only_layer.changes.by_slot)
    slots.save(run.draft)
    save_sample(only_layer.sample, run.draft)
    return NewTable(layout, only_layer.changes.added, slots, only_layer.sample)


def _save_changed_table(
    run: Run, layout: TableLayout, delta: NewLayer, slots: Slots, sample_below: StoredSample, key_count: int
) -> NewTable:
    """Write the side files of a table that a delta has changed, and describe it."""
    largest = layout.largest_value
    if largest is not None:
        largest = max(largest, coarse(delta.largest_value))
    layout = msgspec.structs.replace(layout, sample_limit=delta.sample.limit, largest_value=largest)
    slots.save(run.draft)
    return NewTable(layout, key_count, slots, sample_below.save_after(delta.sample, run.draft))


def _stats(table: NewTable, changes: KeyChanges, repeats: int, compacted: bool) -> dict[str, int]:
    return {
        "keys": table.key_count,
        "added_keys": changes.added,
        "changed_keys": changes.changed,
        "removed_keys": changes.removed,
        "compacted": int(compacted),
        "repeated_keys": repeats,
        "dim": table.layout.dim,
        "deltas": len(table.layout.layers[1:]),
    }
