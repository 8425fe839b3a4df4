"""Whole jobs on exports as warehouses write them."""

import gzip
import os

import numpy as np
import pyarrow as pa
import pytest

import feedmill
from feedmill.errors import DataError, InputChangedError, MissingError
from feedmill.runtime import sharded
from feedmill.runtime.job import Summary
from tests.runtime.upper_job import UpperJob, UpperSettings, upper
from tests.sources.test_formats import WRITERS, saved
from tests.support import lines_of


def test_one_source_may_mix_all_formats_under_any_name(store, write):
    contents = [writer(pa.table({"src": [n], "dst": [n + 1]})) for n, writer in enumerate(WRITERS.values())]
    for number, content in enumerate([*contents, gzip.compress(b"4\t5\n")]):
        folder = write(f"edges/00000{number}_0", content).parent
    write("edges/README", "One edge in each file.\n")
    graph = feedmill.build_graph(folder, store=store)
    assert (graph.stats["nodes"], graph.stats["edges"]) == (6, 5)
    reading = graph.manifest.reading
    assert [form["format"] for form in reading["forms"]][:4] == list(WRITERS)
    assert [(entry["what"], entry["count"]) for entry in reading["skipped"]] == [("documents", 1)]


@pytest.mark.parametrize("format_name", [*WRITERS, "text"])
def test_a_tables_slots_come_from_its_folders(store, write, format_name):
    for slot in (1, 2):
        table = pa.table({"key": [7], "vector": [[slot / 2]]})
        content = f"key,vector\n7,{slot / 2}\n" if format_name == "text" else WRITERS[format_name](table)
        folder = write(f"table/slot={slot}/part-0", content).parents[1]
    assert feedmill.swap_params(folder, store=store, name="table").stats["keys"] == 2


def test_an_array_file_is_named(store, write):
    with pytest.raises(DataError, match="NumPy file"):
        feedmill.swap_params(write("v.npy", saved(lambda stream: np.save(stream, np.ones((2, 3))))), store=store)


def test_a_series_that_had_a_marker_waits_for_the_next(store, write):
    folder = write("in/part-0", "a\n").parent
    marker = write("in/_SUCCESS", "")
    upper(folder, store=store)
    marker.unlink()
    write("in/part-0", "b\n")
    with pytest.raises(MissingError, match="no _SUCCESS"):
        upper(folder, store=store)
    upper(folder, store=store, require="none")
    write("in/part-0", "c\n")
    assert lines_of(upper(folder, store=store)) == [b"0 C"]


def test_a_file_that_arrives_during_a_run_keeps_it_from_publishing(store, write, monkeypatch):
    folder = write("in/part-0", "a\n").parent
    summarise = UpperJob.summarise

    def summarise_late(job, run) -> Summary:
        write("in/part-1", "b\n")
        return summarise(job, run)

    monkeypatch.setattr(UpperJob, "summarise", summarise_late)
    with pytest.raises(InputChangedError, match="part-1 arrived"):
        upper(folder, store=store)
    assert store.history("upper").state().current is None


def test_the_tasks_between_plan_and_finish_list_no_source(store, write, monkeypatch):
    folder = write("in/part-0", "a\n").parent
    write("in/part-1", gzip.compress(b"b\n"))
    settings = UpperSettings.parse({"source": folder, "store": store})
    plan_id, tasks = sharded.plan(settings, 2)
    listed = []
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: (listed.append(str(path)), scandir(path))[1])
    for stage, count in tasks.items():
        for position in range(count):
            sharded.work(settings, plan_id, stage, position)
    assert str(folder) not in listed
    assert lines_of(sharded.finish(settings, plan_id)) == [b"0 A", b"1 B"]
