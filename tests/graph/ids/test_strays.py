"""A few ids that are no integers, among many that are."""

import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.graph.artifacts import walks_of

CHAIN = "".join(f"{node},{node + 1}\n" for node in range(300))


@pytest.mark.parametrize("before", ["1,2\n", CHAIN], ids=["short", "long"])
def test_a_whole_float_is_that_integer(arcs, before):
    assert arcs(f"{before}2,3.0\n-4.00,{2**40}.0\n") == arcs(f"{before}2,3\n-4,{2**40}\n")


@pytest.mark.parametrize("word", ["NULL", "null", "None", "nan", "NA", "\\N"])
def test_a_word_for_no_value_is_a_bad_row(arcs, word):
    with pytest.raises(DataError, match="line 301: "):
        arcs(f"{CHAIN}999,{word}\n")
    assert arcs(f"{CHAIN}999,{word}\n", max_bad_rows=1) == arcs(CHAIN)


@pytest.mark.parametrize("word", ["oops", "1.23E+11", "12.5", "9007199254740993.0"])
def test_any_other_rare_word_is_asked_about(arcs, word):
    text = f"{CHAIN}7,{word}\n"
    with pytest.raises(SettingsError, match=r'Set id_type="text" .* or id_type="integer"'):
        arcs(text)
    assert ("7", word) in arcs(text, id_type="text")
    assert arcs(text, id_type="integer", max_bad_rows=1) == arcs(CHAIN)


def test_ids_that_are_plainly_text_stay_as_they_are(arcs):
    assert arcs("ann,NULL\n1,3.0\n").keys() == {("ann", "NULL"), ("1", "3.0")}
    assert ("007", "7") in arcs(f"{CHAIN}007,7\n")
    assert arcs("1,2\n", id_type="text").keys() == {("1", "2")}


def test_each_type_of_node_is_judged_by_itself(arcs):
    assert arcs("1,null\n2.0,2.0\n1,tag\n", node_types=["user", "tag"]).keys() == {
        ("user:1", "tag:null"),
        ("user:2", "tag:2.0"),
        ("user:1", "tag:tag"),
    }


def test_a_walk_with_a_stray_is_a_bad_row(store, write):
    walks = feedmill.sample_walks(walkpath_files=write("walks", "1 2\n2 NULL\n2 1 3\n"), max_bad_rows=1, store=store)
    assert walks_of(walks) == [[1, 2], [2, 1, 3]]
