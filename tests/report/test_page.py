"""What every report has."""

import json
import os
import sys

import pytest

import feedmill
from feedmill.core.workers import Workers
from feedmill.report.page import artifact_page
from feedmill.store.draft import Draft
from feedmill.store.formats import InputRecord
from tests.report.pages import Page, report_of
from tests.support import FEEDMILL, SAMPLES, output_of, publish_text, run


def test_a_report_says_what_was_read_and_what_changed(store, write):
    kept = write("edges/kept", "1 2\n2 3\n")
    grown = write("edges/grown", "3 4\n4 5\n")
    first = feedmill.build_graph(kept.parent, store=store, name="graph")
    write("edges/grown", "3 4\n4 5\n5 6\n")
    added = write("edges/more", "6 7\nlonely\n")
    second = feedmill.build_graph(kept.parent, store=store, name="graph", max_bad_rows=1)

    page = report_of(store, second)
    assert page.top.texts["span"] == ["current"]
    assert page.tiles["Rows in"] == ("7", "+3 (75%)")
    assert page.tiles["Rejected rows"] == ("1", "14.3% of the rows")
    assert page.tiles["Throughput"][0].endswith(" rows/s")
    assert first.version in page["Change from the previous version"].caption
    assert ["nodes", "5", "7", "+2 (40%)"] in page["Change from the previous version"].rows
    assert ["max_bad_rows", "1", "0"] in page["Settings"].rows
    assert page["Inputs"].rows == [
        [str(grown), "12 B", "changed"],
        [str(kept), "8 B", "same"],
        [str(added), "11 B", "new"],
    ]
    assert [row[0] for row in page["Files"].rows] == [file.path for file in second.manifest.files]
    ((file, line, _, text),) = page["Rejected rows"].rows[1:]
    assert (file, line, text) == (str(added), "2", "lonely")

    page = report_of(store, first)
    assert page.top.texts["span"] == ["past"]
    assert "Statistics" in page.sections


def publish_from(store, inputs, parents=()):
    with Draft(store.history("model"), "files", None) as draft, Workers(1) as workers:
        (draft.path / "data").write_text("x")
        draft.seal(workers, inputs=inputs, parents=list(parents))
        return draft.publish()


def test_roles_are_shown_where_they_differ_and_are_no_change_by_themselves(store):
    without_roles = publish_from(store, [InputRecord("/rows", 1, "one")])
    inputs = [InputRecord("/rows", 1, "one", "source"), InputRecord("/gone", 2, "two", "deletes")]
    page = report_of(store, publish_from(store, inputs, [without_roles.as_parent("base")]))
    assert page["Inputs"].rows == [["/rows", "1 B", "source", "same"], ["/gone", "2 B", "deletes", "new"]]
    assert page["Parent artifacts"].rows == [["model", without_roles.version, "base"]]


def test_the_previous_version_is_the_one_that_was_current(store):
    served = publish_text(store, "model")
    rolled_back = publish_text(store, "model")
    store.rollback("model")
    assert "is held after a rollback" in report_of(store, served).html
    store.promote("model")
    never_served, staged = (publish_text(store, "model", stage=True, parents=[served]) for _ in range(2))
    page = report_of(store, staged)
    assert served.version in page["Change from the previous version"].caption
    assert page["Parent artifacts"].rows == [["model", served.version]]
    assert "waits for promote" in page.html
    statuses = [(staged, "staged"), (never_served, "staged"), (rolled_back, "rolled_back"), (served, "current")]
    assert [row[:2] for row in page["Versions"].rows[1:]] == [
        [artifact.version, status] for artifact, status in statuses
    ]


def test_a_promoted_version_that_was_replaced_waits_no_more(store):
    staged = publish_text(store, "model", stage=True)
    store.promote("model")
    for _ in range(11):
        publish_text(store, "model")
    page = report_of(store, staged)
    assert page.top.texts["span"] == ["past"]
    assert len(page["Versions"].rows[1:]) == 11
    assert page["Versions"].rows[-1][0] == staged.version


def test_a_days_first_version_is_compared_with_the_day_before(store):
    days = [publish_text(store, "clicks", "x" * day, partition=f"2025-01-0{day}") for day in (1, 2, 4)]
    assert ["bytes", "2", "4", "+2 (100%)"] in report_of(store, days[2])["Change from the previous version"].rows
    assert "Statistics" in report_of(store, days[0]).sections


def test_a_pruned_or_foreign_past_leaves_a_report(store, tmp_path):
    versions = [publish_text(store, "model") for _ in range(2)]
    store.prune(keep=1, days=0)
    assert [row[1] for row in report_of(store, versions[1])["Versions"].rows[1:]] == ["current", "gone"]
    assert "Files" in report_of(feedmill.Store(tmp_path / "other"), versions[1]).sections


def test_users_text_stays_text_and_nothing_is_loaded(store, write):
    markup = '<script src="x"></script>'
    edges = write("<b onclick='x'>.tsv", f"a\tb\n{markup}\nb\tc\n")
    page = report_of(store, feedmill.build_graph(edges, store=store, max_bad_rows=1))
    assert not {"script", "b"} & page.tags
    assert page["Inputs"].rows[0][0] == str(edges)
    assert page["Rejected rows"].rows[1][3] == markup
    assert all(address.startswith(("#", "data:")) for address in page.addresses)


def test_any_files_and_statistics_of_ones_own_can_be_shown(store):
    with store.publish("model") as draft:
        for number in range(60):
            (draft.path / f"{number}.bin").write_bytes(b"x" * 100)
        draft.stats = {
            "loss": {"train": 0.123456, "test": float("nan")},
            "curve": [1, 2],
            "id": 2**64 - 1,
            "rows_in": 0,
        }
    page = report_of(store, draft.artifact)
    assert ["loss.train", "0.1235"] in page["Statistics"].rows
    assert ["id", "18,446,744,073,709,551,615"] in page["Statistics"].rows
    assert page["Files"].caption.startswith("The first 50 of 60, which hold 6 kB.")


def test_a_missing_file_costs_only_its_figure(store, write):
    ranks = feedmill.shuffle_base64(write("rows", "QUJD\t1\n"), store=store)
    os.unlink(ranks.data_files[0])
    page = Page(artifact_page(store, ranks))
    failed = [title for title, section in page.sections.items() if "could not be drawn" in str(section.texts)]
    assert failed == ["Sample rows"]
    assert {"Rank balance", "Files"} <= page.sections.keys()


def test_the_command_writes_the_same_page_and_compiles_nothing(store, tmp_path):
    graph = feedmill.build_graph(SAMPLES / "edges.tsv", store=store, name="graph")
    program = "import sys, feedmill.cli; code = feedmill.cli.main(); assert 'numba' not in sys.modules; sys.exit(code)"
    options = ["--store", store.url, "--output", tmp_path / "report.html"]
    assert json.loads(output_of(sys.executable, "-c", program, "report", "graph", *options)) == graph.reference
    assert Page((tmp_path / "report.html").read_bytes()).sections == report_of(store, graph).sections
    failed = run(*FEEDMILL, "report", "mistyped", *options)
    assert failed.returncode == 1
    assert "mistyped has no current version" in failed.stderr
    assert (tmp_path / "report.html").stat().st_size > 0


@pytest.mark.services
def test_a_report_is_drawn_from_s3(s3_store):
    album = feedmill.augment_album(SAMPLES / "album", store=s3_store, image_format="jpeg", resize=32)
    assert len(report_of(s3_store, album)["Contact sheet"].pictures) == 12
    ranks = feedmill.shuffle_base64(album, store=s3_store)
    assert len(report_of(s3_store, ranks)["Sample pictures"].pictures) == 12
