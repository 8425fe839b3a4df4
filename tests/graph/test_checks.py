"""The default checks of the graph pipeline, on a simulated year and on bad days."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import feedmill
from feedmill.errors import DataError
from tests.simulation import SHORT_AND_WHOLE_YEAR, false_alarms, healthy_year
from tests.support import SAMPLES, flip_a_bit

USERS = 2000
WALKING = {"walks_per_node": 2, "walk_len": 10}
TRAINING = {"dim": 8, "win_size": 3, "learning_rate": 0.1, "threads": 1}


def edges_of(day):
    """Return who wrote to whom. A few users get much of it, and most write within their group of 50."""
    rng = np.random.default_rng(day.number)
    users = int(USERS * 1.3 ** (day.number / 365))
    count = int(3 * USERS * day.traffic)
    first_id = int(day.turnover * USERS)
    sources = first_id + rng.integers(0, users, count)
    in_group = sources // 50 * 50 + rng.integers(0, 50, count)
    popular = first_id + (users * rng.random(count) ** 3).astype(int)
    return sources, np.where(rng.random(count) < 0.8, in_group, popular)


class Pipeline:
    """The three jobs, each day on a new export at one path."""

    def __init__(self, store, folder):
        self.store = store
        self.path = folder / "edges.csv"

    def graph(self, sources, targets, **settings):
        options = csv.WriteOptions(quoting_style="none")
        csv.write_csv(pa.table({"source": sources, "target": targets}), self.path, options)
        return feedmill.build_graph(self.path, name="graph", store=self.store, **{"holdout": 0.05} | settings)

    def walks(self, graph, **settings):
        return feedmill.sample_walks(graph, name="walks", store=self.store, **WALKING | settings)

    def vectors(self, walks, **settings):
        return feedmill.train_embeddings(walks, name="vectors", store=self.store, **TRAINING | settings)

    def run(self, sources, targets, **training):
        return self.vectors(self.walks(self.graph(sources, targets)), **training)

    def current(self, name):
        return self.store.show(name).version


@pytest.fixture
def pipeline(store, tmp_path):
    return Pipeline(store, tmp_path)


@pytest.fixture
def next_day(pipeline):
    """Run two healthy weekdays, and return the edges of a third."""
    *days, _, _, _, monday = healthy_year(days=6)
    for day in days:
        pipeline.run(*edges_of(day))
    return edges_of(monday)


def failed_checks(error, store):
    return {check.name for check in store.show(error.value.reference).manifest.checks if check.status == "failed"}


@pytest.mark.parametrize("days", SHORT_AND_WHOLE_YEAR)
def test_healthy_days_give_at_most_one_false_alarm(pipeline, days):
    """Each night's training goes on from the last, and its vectors are served."""

    def run_day(day):
        vectors = pipeline.run(*edges_of(day), init_from="artifact://vectors")
        assert vectors.stats["vectors"] >= 1000
        feedmill.swap_params(vectors, name="table", store=pipeline.store)

    alarms = false_alarms(run_day, healthy_year(days=days))
    assert len(alarms) <= 1, alarms


def test_only_a_table_of_a_first_training_has_room_for_longer_vectors(pipeline):
    """These walks are so few that the first night's vectors are under a third as long as the second's."""
    norms = []
    for day in healthy_year(days=2):
        vectors = pipeline.run(*edges_of(day), init_from="artifact://vectors")
        table = feedmill.swap_params(vectors, name="table", store=pipeline.store)
        norms += [check for check in table.manifest.checks if check.name == "norm.mean"]
    first, second = norms
    assert second.value > 3 * first.value
    assert second.allows.high == pytest.approx(3 * second.value)


BAD_EXPORTS = {
    "a tenth of the rows": (lambda sources, targets: (sources[::10], targets[::10]), "edges"),
    "written twice": (lambda sources, targets: (np.tile(sources, 2), np.tile(targets, 2)), "doubled_share"),
    "all targets 0": (lambda sources, targets: (sources, 0 * targets), "hub_share"),
    "a third of the targets -1": (lambda sources, targets: (sources, np.where(targets % 3, targets, -1)), "hub_share"),
    "a new id in each row": (lambda sources, targets: (10**6 + np.arange(len(sources)), targets + 10**7), None),
}


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("kind", BAD_EXPORTS)
def test_a_bad_export_does_not_become_the_graph(pipeline, kind, directed):
    spoil, statistic = BAD_EXPORTS[kind]
    *week, next_day = healthy_year(days=8)
    for day in week:
        good = pipeline.graph(*edges_of(day), directed=directed)
    with pytest.raises(feedmill.CheckError) as error:
        pipeline.graph(*spoil(*edges_of(next_day)), directed=directed)
    assert (statistic or "nodes") in failed_checks(error, pipeline.store)
    assert pipeline.current("graph") == good.version


def test_an_export_that_lists_each_edge_both_ways_is_stopped_when_written_twice(pipeline):
    sources, targets = edges_of(next(healthy_year()))
    both_ways = np.r_[sources, targets], np.r_[targets, sources]
    pipeline.graph(*both_ways)
    with pytest.raises(feedmill.CheckError, match="doubled_share"):
        pipeline.graph(*np.tile(both_ways, 2))


def test_a_day_whose_targets_are_all_null_is_stopped(pipeline):
    sources, _ = edges_of(next(healthy_year()))
    with pytest.raises(DataError, match="an id is missing"):
        pipeline.graph(sources, ["\\N"] * len(sources), max_bad_rows=10**6)


def test_a_graphs_statistics_are_the_same_for_any_threads_and_memory(pipeline):
    rng = np.random.default_rng(0)
    sources = rng.integers(0, 3000, 150_000)
    targets = np.where(rng.random(150_000) < 0.02, 7, rng.integers(0, 3000, 150_000))
    graphs = [pipeline.graph(sources, targets, **limits) for limits in ({"threads": 3}, {"memory": "9MB"})]
    large, small = ({check.name: check.value for check in graph.manifest.checks} for graph in graphs)
    assert large == small
    distinct = set(zip(sources.tolist(), targets.tolist(), strict=True))
    assert large["hub_share"] == pytest.approx(sum(7 in edge for edge in distinct) / len(distinct), rel=0.25)


def test_other_settings_for_the_walks_are_no_alarm(pipeline, next_day):
    graph = pipeline.graph(*next_day)
    for settings in ({"walk_len": 100}, {"walks_per_node": 20}, {}):
        pipeline.vectors(pipeline.walks(graph, **settings))


def test_a_tenth_of_the_starts_or_of_the_walks_is_stopped(pipeline, write):
    graph = pipeline.graph(np.arange(3000), np.arange(3000) // 2)
    for role, line in (("train_files", "{0}\n"), ("walkpath_files", "{0}\t{0}\n")):
        pipeline.walks(graph, **{role: write(role, "".join(map(line.format, range(3000))))})
        with pytest.raises(feedmill.CheckError, match="walks fell"):
            pipeline.walks(graph, **{role: write(role, "".join(map(line.format, range(300))))})


def test_ids_in_a_new_format_are_stopped_until_they_are_accepted(pipeline, next_day):
    good = pipeline.current("vectors")
    sources, targets = ([f"u{node}" for node in ends] for ends in next_day)
    with pytest.raises(feedmill.CheckError, match=r"replaced_keys rose from .* to 1,") as error:
        pipeline.run(sources, targets)
    assert pipeline.current("vectors") == good
    pipeline.store.promote("vectors", error.value.reference["version"])
    pipeline.run(sources[1:], targets[1:])


def test_a_damaged_baseline_does_not_block_the_next_vectors(pipeline, next_day):
    flip_a_bit(pipeline.store.show("vectors").data_files[0])
    assert pipeline.run(*next_day).not_current is None


def test_untrained_vectors_are_stopped_with_no_baseline(pipeline):
    with pytest.raises(feedmill.CheckError) as error:
        pipeline.run(*edges_of(next(healthy_year())), learning_rate=1e-6)
    assert failed_checks(error, pipeline.store) == {"loss_ratio.lowest", "fit_auc"}


def test_vectors_that_no_longer_predict_the_holdout_are_stopped(pipeline):
    """With the targets shuffled, all amounts and degrees are as usual, and training goes as well as ever."""
    sources, targets = np.concatenate([edges_of(day) for day in healthy_year(days=4)], axis=1)
    pipeline.vectors(pipeline.walks(pipeline.graph(sources, targets), walks_per_node=10))
    scrambled = pipeline.graph(sources, np.random.default_rng(0).permutation(targets))
    with pytest.raises(feedmill.CheckError) as error:
        pipeline.vectors(pipeline.walks(scrambled, walks_per_node=10))
    assert "link_auc" in failed_checks(error, pipeline.store)


def test_going_on_slowly_from_good_vectors_is_no_alarm(pipeline, next_day):
    pipeline.run(*next_day, init_from="artifact://vectors", learning_rate=1e-6)


@pytest.mark.parametrize("init_from", [None, "artifact://vectors"])
def test_a_model_that_diverges_is_stopped_while_it_is_still_finite(pipeline, next_day, init_from):
    """Processors differ in the rate at which that begins, so the rate rises until training fails."""
    walks = pipeline.walks(pipeline.graph(*next_day))

    def train_ever_faster():
        for rate in np.arange(0.4, 1, 0.02):
            vectors = pipeline.vectors(walks, learning_rate=float(rate), init_from=init_from)
            assert np.abs(pq.read_table(vectors.uri)["vector"].to_pylist()).max() < 100

    with pytest.raises(feedmill.CheckError, match="has diverged"):
        train_ever_faster()


def test_a_small_graph_is_never_stopped(pipeline, communities):
    """The sample's 300 nodes give thousands of walks."""
    rows = np.loadtxt(SAMPLES / "edges.tsv", int, skiprows=1, usecols=(0, 1))
    for edges in (rows[:900], rows[:20], np.tile(rows[:20], (2, 1)), rows[:900] + 10**6):
        walks = pipeline.walks(pipeline.graph(*edges.T), walks_per_node=10)
        pipeline.vectors(walks, learning_rate=1e-6)
