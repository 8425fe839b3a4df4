import json
from collections import Counter
from itertools import islice, pairwise

import numpy as np
import pytest
from scipy.stats import chisquare

import feedmill
from feedmill import SkipGramReader
from feedmill.errors import MissingError, SettingsError
from feedmill.graph import corpus
from feedmill.graph.walks import part_writer, sizes
from tests.graph.artifacts import walks_of


def rows_of(batches):
    """Return each pair as its centre, its partner and its negatives."""
    return np.concatenate([np.c_[src[:, 0], dst[:, :, 0]] for src, dst in batches])


def pairs_of(reader):
    return [tuple(pair) for pair in reader.ids[rows_of(reader)[:, :2]].tolist()]


def test_a_window_of_one_gives_each_step_both_ways(store, communities):
    artifact = feedmill.sample_walks(communities, walks_per_node=2, store=store)
    reader = SkipGramReader(artifact.reference, batch_size=100, win_size=1, neg_num=3)
    batches = list(reader)
    assert [(src.shape[1:], dst.shape[1:], src.dtype, dst.dtype) for src, dst in batches] == [
        ((1, 1), (4, 1), np.int64, np.int64)
    ] * 6
    steps = Counter(step for walk in walks_of(artifact) for a, b in pairwise(walk) for step in ((a, b), (b, a)))
    assert Counter(pairs_of(reader)) == steps


def test_each_centre_pairs_once_with_all_within_an_evenly_drawn_reach(write):
    lines = "".join("\t".join(map(str, range(first, first + 30))) + "\n" for first in range(0, 9000, 30))
    partners = {}
    for centre, partner in pairs_of(SkipGramReader(write("walks", lines), batch_size=7, win_size=4)):
        partners.setdefault(centre, []).append(partner)
    reaches = Counter()
    for centre in range(9000):
        reach = max(abs(partner - centre) for partner in partners[centre])
        within = range(centre - reach, centre + reach + 1)
        assert partners[centre] == [node for node in within if node != centre and node // 30 == centre // 30]
        reaches[reach] += 1
    assert sorted(reaches) == [1, 2, 3, 4]
    assert chisquare(list(reaches.values())).pvalue > 1e-4


def test_equal_ids_make_no_pair_and_num_nodes_keeps_the_numbers(write):
    reader = SkipGramReader(write("walks", "5\t5\n7\n5\t9\n"), batch_size=1, neg_num=0, num_nodes=20)
    assert [rows_of([batch]).tolist() for batch in reader] == [[[5, 9], [9, 5]]]


@pytest.mark.parametrize("kind", ["average", "outdegree", "unigram"])
@pytest.mark.parametrize("stored", [False, True])
def test_negatives_follow_their_distribution(store, communities, kind, stored):
    artifact = feedmill.sample_walks(communities, walks_per_node=1, store=store)
    weights = {
        "average": np.ones(300),
        "outdegree": np.diff(np.load(communities.path / "indptr.npy")),
        "unigram": np.bincount(np.concatenate(walks_of(artifact))) ** 0.75,
    }[kind]
    counts = np.bincount(
        rows_of(SkipGramReader(artifact if stored else communities, neg_sample_type=kind))[:, 2:].ravel()
    )
    assert chisquare(counts, weights / weights.sum() * counts.sum()).pvalue > 1e-4


@pytest.mark.parametrize("origin", ["parquet", "text", "files", "graph"])
def test_ranks_split_an_epoch_whatever_the_source_the_batches_and_the_threads(store, communities, monkeypatch, origin):
    monkeypatch.setattr(sizes, "PART_VALUES", 4000)
    monkeypatch.setattr(part_writer, "_BATCH_VALUES", 900)
    monkeypatch.setattr(corpus, "BLOCK_BYTES", 3000)
    whole = rows_of(SkipGramReader(communities, seed=3, threads=1))
    source = communities
    if origin != "graph":
        walk_format = "parquet" if origin == "parquet" else "text"
        source = feedmill.sample_walks(communities, walks_per_node=1, format=walk_format, seed=3, store=store)
        source = source.data_files if origin == "files" else source.uri
    # Shards of 42 and 43 walks, which batches of 21 would cut in two and in three.
    ranks = [list(SkipGramReader(source, 21, rank=rank, world_size=7, seed=3, threads=3)) for rank in range(7)]
    assert [len(batches) for batches in ranks] == [3] * 7
    assert np.array_equal(rows_of(batch for batches in ranks for batch in batches), whole)


def test_what_a_trainer_keeps_of_a_batch_is_not_overwritten(communities):
    kept = [(dst[3:, 1], dst[3:, 1].copy()) for _, dst in SkipGramReader(communities, batch_size=5)]
    assert len(kept) == 60
    assert all(np.array_equal(view, copy) for view, copy in kept)


def test_each_epoch_is_new_and_can_be_had_again(communities):
    reader = SkipGramReader(communities, win_size=1, walk_len=3)
    first = pairs_of(reader)
    second = pairs_of(reader)
    reader.epoch = 1
    assert Counter(first) != Counter(second)
    assert pairs_of(reader) == second


def test_from_a_graph_the_starts_or_the_walks_can_be_given(store, write):
    graph = feedmill.build_graph(write("edges", "a b\nc d\n"), name="graph", store=store)
    from_starts = SkipGramReader("graph", walk_len=1, train_files=write("starts", "d\n"), store=store)
    assert pairs_of(from_starts) == [("d", "c"), ("c", "d")]
    given = SkipGramReader(graph, neg_sample_type="outdegree", walkpath_files=write("walks", "a\td\n"))
    assert (pairs_of(given), given.ids.tolist()) == ([("a", "d"), ("d", "a")], ["a", "b", "c", "d"])


def test_wrong_settings_are_named(store, write, communities, tmp_path):
    walks = feedmill.sample_walks(communities, walks_per_node=1, store=store)
    for source, settings, message in [
        (walks, {"rank": 2, "world_size": 2}, "rank"),
        (walks, {"neg_sample_type": "inbatch"}, "neg_sample_type"),
        (walks, {"walk_len": 5}, "walk_len cannot apply"),
        (communities, {"window": 5}, "window"),
        (write("walks", "1\t2\n"), {"neg_sample_type": "outdegree"}, "needs a graph"),
    ]:
        with pytest.raises(SettingsError, match=message):
            SkipGramReader(source, **settings)
    with pytest.raises(MissingError, match="does not exist"):
        SkipGramReader(tmp_path / "nothing")


def test_a_prune_spares_the_walks_while_a_reader_lives(store, communities):
    first = feedmill.sample_walks(communities, walks_per_node=1, name="walks", store=store)
    reader = feedmill.SkipGramReader("artifact://walks", store=store)
    feedmill.sample_walks(communities, walks_per_node=1, seed=1, name="walks", store=store)
    store.prune("walks", keep=1, days=0)
    assert sum(len(src) for src, _ in reader) > 0
    del reader
    store.prune("walks", keep=1, days=0)
    assert not first.path.exists()


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_state_resumes_within_an_epoch(store, communities, is_stored):
    source = feedmill.sample_walks(communities, walks_per_node=2, store=store) if is_stored else communities
    reader, resumed, whole = (SkipGramReader(source, batch_size=40, rank=1, world_size=2) for _ in range(3))
    reader.epoch = whole.epoch = 3
    given = list(islice(reader, 2))
    resumed.load_state_dict(json.loads(json.dumps(reader.state_dict())))
    assert np.array_equal(rows_of([*given, *resumed]), rows_of(whole))
    assert np.array_equal(rows_of(resumed), rows_of(whole))


def test_a_state_of_other_walks_or_ranks_is_refused(write):
    state = SkipGramReader(write("walks", "1\t2\t3\n")).state_dict()
    SkipGramReader(write("copy", "1\t2\t3\n")).load_state_dict(state)
    with pytest.raises(SettingsError, match="other data"):
        SkipGramReader(write("other", "1\t3\t2\n")).load_state_dict(state)
    with pytest.raises(SettingsError, match="world_size=1, but here world_size is 2"):
        SkipGramReader(write("walks", "1\t2\t3\n"), world_size=2).load_state_dict(state)
