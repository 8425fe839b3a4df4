"""Files as pandas, R, SQL clients and public sites write them: each has its right reading, or a question."""

import random

import pandas as pd
import pytest

import feedmill
from feedmill.errors import DataError, InputChangedError, SettingsError
from tests.graph.artifacts import arcs_of

_RANDOM = random.Random(1)
WEIGHTS = {(_RANDOM.randrange(90), _RANDOM.randrange(90)): number + 0.5 for number in range(60)}
EDGES = pd.DataFrame([(*ends, weight) for ends, weight in WEIGHTS.items()])
PATH = {(1, 2): None, (2, 3): None}


@pytest.fixture
def arcs(store, write):
    def build(*texts, **settings):
        parts = [write(f"part-{number}", text) for number, text in enumerate(texts)]
        return arcs_of(feedmill.build_graph(parts, directed=True, store=store, **settings))

    return build


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",Unnamed: 0,a,b\n0,0,1,2\n1,1,2,3\n", PATH),
        ("YEAR,MONTH,ORIGIN_AIRPORT,DESTINATION_AIRPORT\n2015,1,JFK,LAX\n", {("JFK", "LAX"): None}),
        ("timestamp,visitorid,event,itemid\n1433221340776,1,view,7\n", {(1, 7): None}),
        ("count,a,b\n5,1,2\n5,2,3\n", {(1, 2): 5, (2, 3): 5}),
        ("a,b,0\n0,1,4\n1,2,3\n", {(0, 1): 4, (1, 2): 3}),
        ("src,dst\n---,---\n1,2\n2,3\n", PATH),
        ("a,b\n---,---\n1,2\n", {(1, 2): None}),
        (" src | dst \n-----+-----\n   1 |   2\n   2 |   3\n", PATH),
        ("from,to\n99999,1e+05\n1e+05,1.5e+07\n", {(99999, 100000): None, (100000, 15000000): None}),
        ("0 1 2\n1 2 0.5\n", {(0, 1): 2, (1, 2): 0.5}),
        ("(0, 0)\t(0, 1)\n", {("(0, 0)", "(0, 1)"): None}),
        ("src,dst\n--,x\n1,2\n", {("--", "x"): None, ("1", "2"): None}),
    ],
)
def test_edges_are_read_unasked(arcs, text, expected):
    assert arcs(text) == expected


@pytest.mark.parametrize(
    ("text", "advice", "settings", "expected"),
    [
        (EDGES.to_csv(), r"columns=\[1, 2, 3\]", {"columns": [1, 2, 3]}, WEIGHTS),
        (EDGES.to_csv(index=False), "header=True", {"header": True, "columns": [0, 1, 2]}, WEIGHTS),
        (EDGES[[0, 1]].to_csv(header=False), r"columns=\[1, 2\]", {"columns": [1, 2]}, dict.fromkeys(WEIGHTS)),
        (
            "user_id,user_name,friend_id\n1,ann,2\n2,bob,3\n",
            r'columns=\["user_id", "friend_id"\]',
            {"columns": ["user_id", "friend_id"]},
            PATH,
        ),
        (
            "node1,node2\nnode2,node3\n",
            "header=False",
            {"header": False},
            {("node1", "node2"): None, ("node2", "node3"): None},
        ),
        ("1 2 0 0 0\n2 3 0 0 0\n", "could be a matrix", {"columns": [0, 1]}, PATH),
    ],
    ids=["index", "numbered columns", "index with no header", "name between ids", "numbered ids", "wide rows"],
)
def test_the_advice_gives_the_right_edges(arcs, text, advice, settings, expected):
    with pytest.raises(SettingsError, match=advice):
        arcs(text)
    assert arcs(text, **settings) == expected


@pytest.mark.parametrize("text", ['{"src":"a","dst":"b"}\n', "(1, 2)\n(2, 3)\n", "['1', '2']\n['2', '3']\n"])
def test_brackets_do_not_become_part_of_ids(arcs, store, write, text):
    with pytest.raises(SettingsError, match="in brackets"):
        arcs(text)
    with pytest.raises(SettingsError, match="in brackets"):
        feedmill.sample_walks(walkpath_files=write("walks", text), store=store)


def test_ids_that_a_spreadsheet_has_rounded_are_bad_rows(arcs):
    with pytest.raises(DataError, match="line 2: expected an integer"):
        arcs("src,dst\n1.23457E+17,1.23458E+17\n")


@pytest.mark.parametrize("order", [1, -1])
def test_a_table_of_nodes_gives_no_edges(arcs, order):
    with pytest.raises(SettingsError, match="table of nodes"):
        arcs(*["id_1,id_2\n1,2\n2,3\n", "id,target\n1,0\n2,1\n"][::order])


@pytest.mark.parametrize("header", [None, True])
def test_an_index_is_no_step_of_a_walk(store, write, header):
    walks = write("walks.csv", pd.DataFrame([[5, 6, 7], [6, 7, 8]]).to_csv())
    with pytest.raises(DataError, match="numbers the rows"):
        feedmill.sample_walks(walkpath_files=walks, header=header, store=store)


@pytest.mark.parametrize("text", ["0,1,2,3\n501,0.5,1.5,2.5\n", "0,1,2,item\n0.5,1.5,2.5,501\n"])
def test_numbered_columns_are_no_vector(store, write, text):
    path = write("vectors.csv", text)
    with pytest.raises(SettingsError, match="header=True"):
        feedmill.swap_params(path, name="table", store=store)
    feedmill.swap_params(path, name="table", store=store, header=True)
    table = feedmill.ParamDict(store, "table")
    assert (len(table), table.get([501])[0].tolist()) == (1, [[0.5, 1.5, 2.5]])


def test_a_time_is_no_value_of_a_vector(store, write):
    with pytest.raises(SettingsError, match="updated_at"):
        feedmill.swap_params(write("v.csv", "id,e0,e1,updated_at\n7,0.5,1.5,1700034058.5\n"), name="t", store=store)


@pytest.mark.parametrize("text", ["id,image,category\n0,QUJD,5\n1,QUJE,7\n", ",image\n0,QUJD\n1,QUJE\n"])
def test_a_row_number_is_no_label(store, write, text):
    with pytest.raises(SettingsError, match="label"):
        feedmill.shuffle_base64(write("rows.csv", text), store=store)


def test_the_label_is_the_column_beside_an_index(store, write):
    ranks = feedmill.shuffle_base64(write("rows.csv", ",y,image\n0,5,QUJD\n"), store=store)
    assert [path.read_text() for path in ranks.data_files] == ["QUJD\t5\n"]


def test_a_write_that_databricks_has_not_committed_is_not_read(store, write):
    folder = write("export/part-0.csv", "1,2\n").parent
    write("export/_started_12", "")
    for source in (folder, folder / "*.csv"):
        with pytest.raises(InputChangedError, match="still being written"):
            feedmill.build_graph(source, store=store)
    write("export/_committed_12", "{}")
    assert feedmill.build_graph(folder, store=store).stats["edges"] == 1


def test_a_word_for_no_value_in_a_number_slot_names_the_setting(store, write):
    spec = {"slots": [{"name": "price", "type": "float", "dense": True, "fill": 7}]}
    source = write("r.csv", "price\n1.5\nNA\n")
    with pytest.raises(DataError, match=r'set missing=\["NA"\]'):
        feedmill.encode_slots(source, spec=spec, store=store)
    encoded = feedmill.encode_slots(source, spec=spec, store=store, missing=["NA"])
    assert feedmill.read_slots(encoded).read_all()["price"].to_pylist() == [[1.5], [7]]
