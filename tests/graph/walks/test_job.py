import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from feedmill.graph.walks import sizes
from tests.graph.artifacts import walks_of
from tests.support import SAMPLES, contents, lines_of, rejects_of, run_sharded


def test_each_pass_starts_everywhere_in_a_new_order(store, communities):
    walks = walks_of(feedmill.sample_walks(communities, walks_per_node=2, store=store))
    first = [walk[0] for walk in walks[:300]]
    second = [walk[0] for walk in walks[300:]]
    assert sorted(first) == sorted(second) == list(range(300))
    assert sorted(first) != first != second
    assert {len(walk) for walk in walks} == {41}


def test_walks_depend_on_the_seed_and_not_on_threads(store, communities):
    def sample(**settings):
        return contents(
            feedmill.sample_walks(communities, walk_len=10_000, walks_per_node=3, reuse=False, store=store, **settings)
        )

    expected = sample(threads=1)
    assert len(expected) == 2
    assert sample(threads=3) == expected != sample(seed=1)


def test_text_has_the_same_walks_and_train_files_choose_the_starts(store, write):
    graph = feedmill.build_graph(write("edges", "007,7\n7,a b\n"), store=store)
    settings = {"train_files": write("starts", "a b\r\n007\r\n"), "walks_per_node": 2, "store": store}
    walks = walks_of(feedmill.sample_walks(graph, **settings))
    assert [walk[0] for walk in walks] == ["a b", "007"] * 2
    assert [
        line.decode().split("\t") for line in lines_of(feedmill.sample_walks(graph, format="text", **settings))
    ] == walks


def test_the_wrong_kind_of_source_is_named(store, communities):
    with pytest.raises(DataError, match="one artifact of kind graph"):
        feedmill.sample_walks(SAMPLES / "edges.tsv", store=store)
    with pytest.raises(DataError, match=r"kind walks, but .* is of kind graph"):
        feedmill.train_embeddings(communities, store=store)


def test_coverage_counts_the_nodes_that_were_reached(store, write):
    graph = feedmill.build_graph(write("edges", "1 2\n3 4\n4 5\n"), store=store)
    stats = feedmill.sample_walks(graph, train_files=write("starts", "1\n"), store=store).stats
    assert (stats["visited_nodes"], stats["nodes"]) == (2, 5)
    with pytest.raises(DataError, match="starts line 2: the graph has no such node"):
        feedmill.sample_walks(graph, train_files=write("starts", "1\n01\n"), store=store)


def test_an_id_with_a_line_break_is_not_written_as_text(store, tmp_path):
    pq.write_table(pa.table({"src": ["a"], "dst": ["b\nc"]}), tmp_path / "edges.parquet")
    with pytest.raises(SettingsError, match="line break"):
        feedmill.sample_walks(feedmill.build_graph(tmp_path / "edges.parquet", store=store), format="text", store=store)


def test_pairs_are_the_readers_and_can_be_encoded_as_slots(store, communities):
    settings = {"win_size": 3, "neg_num": 2, "neg_sample_type": "unigram", "walks_per_node": 1, "walk_len": 5}
    pairs = feedmill.sample_walks(communities, format="pairs", store=store, **settings)
    table = pq.read_table(pairs.uri)
    [(src, dst)] = feedmill.SkipGramReader(communities, **settings)
    assert table.to_pydict() == {
        "src": src[:, 0, 0].tolist(),
        "dst": dst[:, 0, 0].tolist(),
        "negatives": dst[:, 1:, 0].tolist(),
    }
    assert pairs.stats["pairs"] == len(src)
    spec = {"slots": [{"name": name, "allow_zero": True} for name in table.column_names]}
    assert lines_of(feedmill.encode_slots(pairs, spec=spec, store=store)) == [
        "1 {} 1 {} 2 {} {}".format(*row).encode() for row in np.c_[src[:, 0], dst[:, :, 0]]
    ]
    with pytest.raises(DataError, match="holds pairs"):
        feedmill.train_embeddings(pairs, store=store)


@pytest.mark.parametrize("case", ["node2vec", "starts", "pairs", "ready-made", "ready-made pairs"])
def test_shards_give_the_single_tasks_rows(store, write, communities, monkeypatch, caplog, case):
    monkeypatch.setattr(sizes, "PART_VALUES", 1 << (18 if "pairs" in case else 15))
    pairs = {"format": "pairs", "neg_sample_type": "unigram", "win_size": 1, "neg_num": 1}
    lines = "".join(f"{'x' * 200}{line % 97}\t{line % 31}\n" for line in range(11_000)) + "1\t\t2\n"
    settings = {
        "node2vec": {"source": communities, "p": 0.5},
        "starts": {"source": communities, "train_files": write("starts", "5\n999\n7\n" * 99), "format": "text"},
        "pairs": {"source": communities, **pairs},
        "ready-made": {"walkpath_files": write("walks", lines)},
        "ready-made pairs": {"walkpath_files": write("walks", lines), **pairs},
    }[case] | {"max_bad_rows": 100, "store": store}
    single = feedmill.sample_walks(**settings)
    caplog.clear()
    with caplog.at_level("INFO", "feedmill"):
        sharded = run_sharded(feedmill.sample_walks, 3, name="many", **settings)
    for whole_pass in ("Reading starts: done", "Finding the walks' ids: done", "Counting visits: done"):
        assert caplog.text.count(whole_pass) <= 1
    assert caplog.text.count("Reading walks: done") == {"ready-made": 3, "ready-made pairs": 3 + 1}.get(case, 0)
    assert len(sharded.data_files) >= 3
    assert sharded.stats == single.stats
    assert sum(sharded.details["part_walks"]) == single.stats["walks"]
    if case == "starts":
        assert (lines_of(sharded), rejects_of(sharded)) == (lines_of(single), rejects_of(single))
    else:
        assert pq.read_table(sharded.uri) == pq.read_table(single.uri)
    assert (sharded.path / "_nodes.parquet").read_bytes() == (single.path / "_nodes.parquet").read_bytes()


def test_a_file_of_starts_is_not_reused_as_a_file_of_walks(store, write, communities):
    nodes = write("nodes", "5\n7\n")
    from_starts = feedmill.sample_walks(communities, train_files=nodes, store=store)
    ready_made = feedmill.sample_walks(communities, walkpath_files=nodes, store=store)
    assert from_starts.stats["steps"] == 2 * 10 * 40
    assert walks_of(ready_made) == [[5], [7]]


def test_comments_above_walks_are_skipped_and_a_title_below_them_is_refused(store, write):
    walks = feedmill.sample_walks(walkpath_files=write("walks", "# my walks\n1 2 3\n3 2 1\n"), store=store)
    assert (walks.stats["walks"], walks.stats["nodes"]) == (2, 3)
    with pytest.raises(SettingsError, match="line 3: words above rows of numbers"):
        feedmill.sample_walks(walkpath_files=write("titled", "# a\n# b\nMy walks\n1 2 3\n3 2 1\n"), store=store)
