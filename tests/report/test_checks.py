"""A report leads with the checks, and says how the input was read."""

import pytest

import feedmill
from tests.report.pages import report_of


def build(store, write, edges, day):
    text = "source,target\n" + "".join(f"{node},{node + 1}\n" for node in range(edges))
    return feedmill.build_graph(write("edges.csv", text), store=store, name="graph", partition=f"2025-03-{day:02}")


def test_a_rejected_version_shows_what_moved_and_the_series_before_it(store, write):
    for day in range(1, 10):
        good = build(store, write, 2000, day)
    with pytest.raises(feedmill.CheckError) as raised:
        build(store, write, 200, 10)
    page = report_of(store, store.show(raised.value.reference))
    assert page.top.texts["span"] == ["rejected"]
    assert "rows_in fell from 2,000 to 200, below the limit of 800." in page.top.texts["p"]
    assert next(iter(page.sections)) == "Checks"
    assert page["Checks"].rows[1] == ["rows_in", "failed", "200", "2,000", "800 to 5,000"]
    assert page["Checks"].caption.endswith("against a baseline of 7 versions.")
    days = [text for text in page["rows_in over the series"].texts["text"] if text.startswith("2025")]
    assert days == [f"2025-03-{day:02}" for day in range(1, 11)]
    assert "failed" not in report_of(store, good)["Checks"].caption


def test_a_report_says_how_the_input_was_read(store, write):
    (_, (count, form, example)) = report_of(store, build(store, write, 5, 1))["How the input was read"].rows
    assert (count, example.endswith("edges.csv")) == ("1", True)
    assert 'separated by ",", with a header' in form
