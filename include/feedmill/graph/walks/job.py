"""``sample_walks``: random walks on a graph, or ready-made ones, written as lists, as text or as pairs.

What all shards need is found once, by the stages before ``walks``, and reaches them through exchange files:

- ``nodes``, if there is no graph, lists the ids in the files of walks.
- ``starts``, with ``train_files``, looks up the start nodes.
- ``visits``, for pairs with unigram negatives, counts how often the walks visit each node.

All shards wait for the tasks that plan and finish the job. So that those start quickly, this module loads neither numba
nor pyarrow: a stage that needs them imports ``work``.
"""

from typing import TYPE_CHECKING

from feedmill.graph.settings import WalkSettings
from feedmill.graph.walks.sizes import part_spans, walk_thread_bytes
from feedmill.graph.walks.statistics import WalkStatistics, count_visited, no_walks_error
from feedmill.runtime.checks.statistics import Statistic, amount
from feedmill.runtime.context import Context, Run
from feedmill.runtime.job import Job, Summary
from feedmill.runtime.stages import Map, Reduce, Stage

if TYPE_CHECKING:
    from feedmill.graph.walks.work import WalkWork


class WalkJob(Job[WalkSettings, None]):
    """Makes a walks artifact."""

    kind = "walks"
    version = 3
    libraries = ("pyarrow",)

    @classmethod
    def thread_bytes(cls, settings: WalkSettings) -> int:
        return walk_thread_bytes(settings)

    def __init__(self, settings: WalkSettings, context: Context, plan: None) -> None:
        super().__init__(settings, context, plan)
        source = context.inputs.get("source")
        self._graph = None if source is None else source.artifact("graph")
        self._has_starts = settings.train_files is not None
        self._has_walk_files = settings.walkpath_files is not None
        #: A cache, as node2vec's tables are dear and two stages may need them.
        self._cached_work: WalkWork | None = None

    def stages(self) -> list[Stage]:
        stages: list[Stage] = []
        if self._graph is None:
            stages.append(Reduce("nodes", self.number_nodes, rows="checked"))
        if self._has_starts:
            stages.append(Reduce("starts", self.find_starts))
        if self.settings.format == "pairs" and self.settings.neg_sample_type == "unigram":
            stages.append(Reduce("visits", self.count_visits, rows="checked"))
        if self._has_walk_files:
            stages.append(Map("walks", self.write_ready_made_walks, over=self.context.inputs["walkpath_files"].files))
        else:
            stages.append(Map("walks", self.write_sampled_walks, over=self._count_parts))
        return [*stages, Reduce("summarise", self.summarise)]

    def number_nodes(self, run: Run) -> int:
        """List the nodes of walks that come with no graph, and return their count."""
        from feedmill.graph.walks.work import number_nodes

        return number_nodes(run, self.settings)

    def find_starts(self, run: Run) -> int:
        """Look up the nodes that ``train_files`` names, and return their count."""
        return self._work(run).find_starts(run)

    def count_visits(self, run: Run) -> None:
        """Go through all the walks once, as the negative-sampling table is made from their visits."""
        if self._has_walk_files:
            self._work(run).count_ready_made_visits(run)
        else:
            self._work(run).count_sampled_visits(run, self._count_walks(run))

    def write_sampled_walks(self, run: Run) -> list[WalkStatistics]:
        """Walk and write this shard's parts."""
        all_parts = part_spans(self.settings, self._count_walks(run))
        parts = [all_parts[number] for number in run.shard.of(len(all_parts))]
        return self._work(run).write_sampled_walks(run, parts)

    def write_ready_made_walks(self, run: Run) -> list[WalkStatistics]:
        """Check and write this shard's part of ``walkpath_files``."""
        return self._work(run).write_ready_made_walks(run)

    def summarise(self, run: Run) -> Summary:
        """Add up the shards' statistics."""
        node_count = self._count_nodes(run)
        if self._has_starts or self._has_walk_files:
            visited_nodes = count_visited(run, node_count)
        else:
            visited_nodes = node_count
            run.row_counter.add(node_count)  # With no file to read, the nodes are the input's rows.

        shards = run.results(self.write_ready_made_walks if self._has_walk_files else self.write_sampled_walks)
        total = WalkStatistics()
        part_walks = []
        for shard in shards:
            for part in shard:
                total.add(part)
                part_walks.append(part.walks)
        if not total.walks:
            raise no_walks_error()
        stats = {"nodes": node_count, "visited_nodes": visited_nodes, "walks": total.walks, "steps": total.steps}
        if self.settings.format == "pairs":
            stats["pairs"] = total.pairs
        details = {
            "format": self.settings.format,
            "walk_lengths": sorted(total.walks_by_steps.items()),
            "part_walks": part_walks,
            "ready_made": self._has_walk_files,
            "node_types": self._node_types(),
        }
        return Summary(stats, details, self._statistics(run, total))

    def _statistics(self, run: Run, total: WalkStatistics) -> list[Statistic]:
        """Return the amounts, each to be compared only while the settings that multiply it stay."""
        settings = self.settings
        origin = [self._has_starts, self._has_walk_files, settings.num_nodes]
        rows = total.walks if self._has_walk_files else total.walks // settings.walks_per_node
        return [
            amount("rows_in", rows, basis=origin),
            amount("walks", total.walks, rows, basis=[*origin, settings.walks_per_node], is_main=True),
            amount(
                "steps",
                total.steps,
                rows,
                basis=[*origin, settings.walks_per_node, settings.walk_len, settings.p, settings.q],
                hint="If there are as many walks as usual, their lengths have changed, as dead ends do to them.",
                is_main=True,
            ),
        ]

    def _node_types(self) -> list[str] | None:
        if self._graph is None:
            return None
        # A graph of release 0.1.0 has them only among its settings.
        return self._graph.details.get("node_types") or self._graph.manifest.settings.get("node_types")

    def _count_nodes(self, run: Run) -> int:
        return run.result(self.number_nodes) if self._graph is None else self._graph.stats["nodes"]

    def _count_walks(self, run: Run) -> int:
        start_count = run.result(self.find_starts) if self._has_starts else self._count_nodes(run)
        return start_count * self.settings.walks_per_node

    def _count_parts(self, run: Run) -> int:
        return len(part_spans(self.settings, self._count_walks(run)))

    def _work(self, run: Run) -> "WalkWork":
        from feedmill.graph.walks.work import WalkWork

        if self._cached_work is None:
            self._cached_work = WalkWork(self.settings, self._graph, self._count_nodes(run))
        return self._cached_work
