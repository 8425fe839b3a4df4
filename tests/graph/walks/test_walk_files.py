"""Files of ready-made walks."""

import pytest

import feedmill
from feedmill.errors import AmbiguousInputError, DataError
from tests.graph.artifacts import walks_of
from tests.support import rejects_of


@pytest.mark.parametrize(
    "text",
    [
        "a\tb\tc\nc\n007\t7\n",
        "\ufeffa b  c \r\n\r\nc\r\n007 7",
        'a,"b",c\nc,,\n007,7,\n',
        "# made by hand\na\tb\tc\t\nc\n007\t7\n",
    ],
)
def test_ready_made_walks_replace_walking(store, write, text):
    graph = feedmill.build_graph(write("edges", "a b\nc d\n007 7\n"), store=store)
    for source, nodes in ((graph, 6), (None, 5)):
        walks = feedmill.sample_walks(source, walkpath_files=write("walks", text), store=store)
        assert walks_of(walks) == [["a", "b", "c"], ["c"], ["007", "7"]]
        assert (walks.stats["nodes"], walks.stats["visited_nodes"], walks.stats["rows_in"]) == (nodes, 5, 3)


@pytest.mark.parametrize(("line", "num_nodes"), [(b"1\t\t2", None), (b"9\t\xff", None), (b"1\t5", 5), (b"1\tx", 5)])
def test_a_walk_with_a_bad_id_is_a_bad_row(store, write, line, num_nodes):
    settings = {"walkpath_files": write("walks", b"1\t2\n" + line + b"\n3\t2\t1\n"), "num_nodes": num_nodes}
    with pytest.raises(DataError, match="walks line 2: "):
        feedmill.sample_walks(store=store, **settings)
    walks = feedmill.sample_walks(max_bad_rows=1, store=store, **settings)
    assert walks_of(walks) == [[1, 2], [3, 2, 1]]
    assert ([row["line"] for row in rejects_of(walks)], walks.stats["nodes"]) == ([2], num_nodes or 3)


@pytest.mark.parametrize(
    "text",
    [
        'user,items\nann,"[3, 7, 9]"\nbob,[7]\n',
        "user,items\nann,[3 7 9]\nbob,[7 3]\n",
        "user\titems\nann\t['a', 'b']\nbob\t['b', 'c']\n",
        'items\n"{3,7,9}"\n"{7,3}"\n',
        "user\titems\nann\t3,7,9\nbob\t7,3\n",
        "user,items\nann,3|7|9\nbob,7|3\n",
        "user,items\nann,3 7 9\nbob,7 3\n",
    ],
)
def test_histories_that_were_saved_as_text_are_not_read_as_ids(store, write, text):
    with pytest.raises(AmbiguousInputError, match="line 2: a cell holds a whole list"):
        feedmill.sample_walks(walkpath_files=write("histories.csv", text), store=store)


def test_ids_may_look_like_lists(store, write):
    for ids, settings in ((["(0, 1)", "New York", "A [live, 1999]"], {}), (["[0, 1]", "1,2,3"], {"separator": "\t"})):
        walks = feedmill.sample_walks(walkpath_files=write("walks", "\t".join(ids) + "\n"), store=store, **settings)
        assert walks_of(walks) == [ids]


@pytest.mark.parametrize("role", ["train_files", "walkpath_files"])
def test_a_file_with_no_rows_is_refused(store, write, communities, role):
    with pytest.raises(DataError, match="holds no rows"):
        feedmill.sample_walks(communities, store=store, **{role: write("empty", "\n")})
