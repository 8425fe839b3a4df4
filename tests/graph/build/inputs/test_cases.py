"""Files made after public reports, each of which 0.1.0 misread or refused. They go through the command."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from feedmill.cli import main
from tests.graph.artifacts import arcs_of


def table_bytes(write_table):
    file = io.BytesIO()
    write_table(pa.table({"src": range(40), "dst": range(1, 41)}), file)
    return file.getvalue()


def edges(text):
    """Return the arcs of undirected edges that are written as ``1-2``, or with a weight as ``1-2=0.5``."""
    arcs = {}
    for edge in text.split(","):
        ends, _, weight = edge.strip().partition("=")
        source, target = (int(end) if end.isdigit() else end for end in ends.split("-"))
        arcs[source, target] = arcs[target, source] = float(weight) if weight else None
    return arcs


PATH = edges(",".join(f"{node}-{node + 1}" for node in range(40)))
PATTERN = "%MatrixMarket matrix coordinate pattern symmetric\n"
RATINGS = "1::10::5::978300760\n1::20::3::978302109\n2::10::4::978301968\n"

#: Each has the file, the options and the arcs.
READ = {
    "header-read-as-edge": (
        "actor,film\nAda Lind,Snowfall\nBo Ek,Snowfall\nBo Ek,Harbour\n",
        "",
        edges("Ada Lind-Snowfall, Bo Ek-Snowfall, Bo Ek-Harbour"),
    ),
    "header-not-named": ("gene_a gene_b score\nG1 G2 490\nG1 G3 198\n", "", edges("G1-G2=490, G1-G3=198")),
    "weight-column-dropped": ("source,target,weights\na,b,9\na,c,1\n", "", edges("a-b=9, a-c=1")),
    "columns-not-named": ("1 2 {}\n2 3 {}\n", "", edges("1-2, 2-3")),
    "networkx-attributes": (
        "1 2 {'weight': 4, 'kind': 'x'}\n2 3 {'weight': 0.5, 'kind': 'y'}\n",
        "",
        edges("1-2=4, 2-3=0.5"),
    ),
    "mtx-first-edge-dropped": (f"%{PATTERN}%5 5 4\n2 1\n3 1\n4 3\n5 4\n", "", edges("2-1, 3-1, 4-3, 5-4")),
    "mtx-single-percent": (f"{PATTERN}5 5 4\n2 1\n3 1\n4 3\n5 4\n", "", edges("2-1, 3-1, 4-3, 5-4")),
    "mtx-symmetric-directed": (f"%{PATTERN}3 3 2\n2 1\n3 2\n", "--directed", edges("2-1, 3-2")),
    "double-colon": (RATINGS, "--separator ::", edges("1-10=5, 1-20=3, 2-10=4")),
    "double-colon, detected": (RATINGS, "", edges("1-10=5, 1-20=3, 2-10=4")),
    "separator-escape": ("1\t2\n2\t3\n", r"--separator \t", edges("1-2, 2-3")),
    "hive-ctrl-a": ("1\x012\n2\x013\n", "", edges("1-2, 2-3")),
    "parquet-without-extension": (table_bytes(pq.write_table), "", PATH),
    "orc-file": (table_bytes(orc.write_table), "", PATH),
    "row-id-as-source": ("id,follower_id,followee_id\n1,10,20\n2,10,30\n3,20,30\n", "", edges("10-20, 10-30, 20-30")),
}

#: Each has the file, the options that the question names, and the arcs that they give.
ASKED = {
    "user-item-ids-merged": (
        "user_id,item_id\n1,1\n1,2\n2,1\n",
        "--node-types user,item",
        edges("user:1-item:1, user:1-item:2, user:2-item:1"),
    ),
    "user-item-ids-merged, one kind": ("user_id,item_id\n1,1\n1,2\n2,1\n", "--node-types node", edges("1-1, 1-2")),
    "adjacency-list-as-edges": (
        "1 2 3 4\n2 1 3 5\n3 1 2 6\n4 1 5 6\n5 2 4 6\n6 3 4 5\n",
        "--format adjacency",
        edges("1-2, 1-3, 1-4, 2-3, 2-5, 3-6, 4-5, 4-6, 5-6"),
    ),
    "adjacency-list-not-named": (
        "1 2 3 4 5\n2 1 3\n3 1 2\n4 1\n5 1\n",
        "--format adjacency",
        edges("1-2, 1-3, 1-4, 1-5, 2-3"),
    ),
}


@pytest.fixture
def command(store, write, capsys):
    def build_graph(content, options=""):
        """Return the arcs, or else the error."""
        failed = main(["build-graph", str(write("000000_0", content)), "--store", store.url, *options.split()])
        printed = capsys.readouterr()
        return printed.err if failed else arcs_of(store.show(json.loads(printed.out)))

    return build_graph


@pytest.mark.parametrize("case", READ)
def test_a_file_with_one_reading_is_read(command, case):
    content, options, expected = READ[case]
    assert command(content, options) == expected


@pytest.mark.parametrize("case", ASKED)
def test_a_question_names_the_option_that_settles_it(command, case):
    content, options, expected = ASKED[case]
    question = command(content)
    assert options in question
    assert "bad" not in question
    assert command(content, options) == expected


def test_a_matrix_that_was_cut_short_is_refused(command):
    assert "announces 9 entries, but it has 2" in command(f"%{PATTERN}5 5 9\n2 1\n3 2\n")
