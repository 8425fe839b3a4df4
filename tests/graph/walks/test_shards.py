"""What each task of sharded walks has to do."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedmill
from feedmill.core.workers import Workers
from feedmill.graph.walks import sizes
from feedmill.graph.walks.graph import CsrGraph
from feedmill.runtime import sharded
from tests.store.counting import counting_requests
from tests.support import output_of

TASK = """
import json, sys
import feedmill
from feedmill.runtime import sharded
values, step, *arguments = json.loads(sys.argv[1])
result = getattr(sharded, step)(feedmill.sample_walks.settings.parse(values), *arguments)
print(json.dumps([result, [name for name in ("numba", "pyarrow", "pandas") if name in sys.modules]], default=str))
"""


def run_counting(shards, **values):
    """Return the artifact, and the counts of requests of the plan, of each shard and of the finish."""
    settings = feedmill.sample_walks.settings.parse(values)
    with counting_requests() as planning:
        schedule = sharded.plan(settings, shards)
    assert schedule.tasks == {"walks": shards}
    of_shards = []
    for position in range(shards):
        with counting_requests() as requests:
            sharded.work(settings, schedule.plan_id, "walks", position)
        of_shards.append(len(requests))
    with counting_requests() as finishing:
        artifact = sharded.finish(settings, schedule.plan_id)
    return artifact, len(planning), of_shards, len(finishing)


def test_a_tasks_requests_do_not_grow_with_the_count_of_shards(store, communities, monkeypatch):
    """Each shard writes one part: the 300 walks of one pass."""
    monkeypatch.setattr(sizes, "PART_VALUES", 300 * 10)
    values = {"source": communities, "walk_len": 10, "threads": 1, "store": store}
    _, plan_of_4, shards_of_4, finish_of_4 = run_counting(4, walks_per_node=4, name="few", **values)
    walks, plan_of_64, shards_of_64, finish_of_64 = run_counting(64, walks_per_node=64, name="many", **values)

    assert plan_of_64 == plan_of_4
    assert set(shards_of_64) == set(shards_of_4)
    assert finish_of_64 <= 16 * finish_of_4
    single = feedmill.sample_walks(walks_per_node=64, **values)
    assert (pq.read_table(walks.uri), walks.stats) == (pq.read_table(single.uri), single.stats)
    for name in ("_nodes.parquet", "_degrees.npy", "_indices.npy"):
        assert walks.read(name) == single.read(name)


def test_shards_cut_a_table_of_walks_without_changing_a_pair(store, tmp_path):
    histories = np.random.default_rng(0).integers(0, 2**40, 500)[np.arange(600_000) ** 2 % 499].reshape(-1, 2)
    table = pa.table({"items": pa.FixedSizeListArray.from_arrays(histories.ravel(), 2)})
    pq.write_table(table, tmp_path / "histories", row_group_size=40_000, use_dictionary=False, compression="none")
    values = {"walkpath_files": tmp_path / "histories", "format": "pairs", "neg_num": 1, "store": store}
    pairs, *_ = run_counting(3, name="sharded", **values)
    assert pq.read_table(pairs.uri) == pq.read_table(feedmill.sample_walks(**values).uri)


def test_weighted_walks_need_only_the_offsets_and_the_alias_tables(store, write):
    """A shard on object storage has to fetch each file that is mapped."""
    graph = feedmill.build_graph(write("edges", "1 2 5\n2 3 1\n"), store=store)
    for name in ("indices.npy", "weights.npy"):
        graph.file(name).unlink()
    with Workers(1) as workers:
        assert CsrGraph.mapped(graph, workers, for_node2vec=False).arc_count == 4


def test_only_the_shards_load_heavy_libraries(store, communities):
    def task(*step):
        values = {"source": communities.uri, "store": store.url}
        return json.loads(output_of(sys.executable, "-c", TASK, json.dumps([values, *step])))

    (plan_id, _), loaded_by_plan = task("plan", 2)
    _, loaded_by_shard = task("work", plan_id, "walks", 0)
    _, loaded_by_finish = task("finish", plan_id)
    assert (loaded_by_plan, loaded_by_shard, loaded_by_finish) == ([], ["numba", "pyarrow"], [])
