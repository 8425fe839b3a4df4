"""ParamDict while the table changes under it."""

import gc
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import feedmill
from feedmill.errors import DamagedError, DataError, MissingError
from tests.params.support import in_rocksdb
from tests.services.proxy import Proxy
from tests.store.counting import counting_requests
from tests.support import flip_a_bit, publish_text, users_environment


def mapped_from(store):
    return {line.split(None, 5)[5] for line in Path("/proc/self/maps").read_text().splitlines() if store.url in line}


def test_reader_processes_under_load_through_50_swaps(store):
    count = 2000
    last = 50

    def swap(number):
        mode = "delta" if number % 5 else "base"
        keys = np.arange(0, count, 2 if mode == "delta" else 1)
        feedmill.swap_params((keys, np.full((len(keys), 8), number)), store=store, name="table", mode=mode)

    swap(0)
    program = [sys.executable, Path(__file__).with_name("reader_under_load.py"), store.url, str(count), str(last)]
    with subprocess.Popen(program, stdout=subprocess.PIPE, text=True, env=users_environment()) as server:
        try:
            assert [server.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
            for number in range(1, last):
                swap(number)
                if number % 7 == 0:
                    store.rollback("table")
                    store.promote("table", store.ls("table")[-1]["version"])
                if number % 3 == 0:
                    store.prune(keep=1, days=0)
        finally:
            swap(last)
        seen = [json.loads(line) for line in server.stdout]
    assert server.returncode == 0
    assert [len(versions) > 5 for versions in seen] == [True, True]


def test_single_lookups_and_pinning(store, swap):
    first = swap("1 0 1 1\n1 7 2 2\n", format="slotted")
    table = feedmill.ParamDict(store, "table")
    pinned = [
        feedmill.ParamDict(store, f"table@{first.version}"),
        feedmill.ParamDict(store, "table", version=first.version),
    ]
    second = swap("1 7 3 3\n", format="slotted", mode="delta")
    assert [reader.refresh() for reader in (table, table, *pinned)] == [True, False, False, False]
    assert (table.version, table[1, 7][0]) == (second.version, 3)
    assert [(reader.version, reader[1, 7][0]) for reader in pinned] == [(first.version, 2)] * 2
    assert (table[1].tolist(), (1, 8) in table, len(table), table.get([])[0].shape) == ([1, 1], False, 2, (0, 2))
    with pytest.raises(KeyError):
        table[2]
    for slots, error in [(-1, TypeError), (2**32, TypeError), (0.5, TypeError), ([1, 2, 3], ValueError)]:
        with pytest.raises(error):
            table.get([1, 1], slots)


def test_only_a_whole_table_opens(store, swap):
    with pytest.raises(MissingError):
        feedmill.ParamDict(store, "table")
    publish_text(store, "other")
    with pytest.raises(DataError, match="kind"):
        feedmill.ParamDict(store, "other")
    flip_a_bit(swap("1 1 1\n").path / "_index-0", 0)
    with pytest.raises(DamagedError):
        feedmill.ParamDict(store, "table")


def test_a_reader_keeps_serving_when_the_new_version_is_damaged_or_the_store_is_gone(store, swap, caplog):
    swap("1 1 1\n")
    table = feedmill.ParamDict(store, "table")
    flip_a_bit(next(swap("1 2 2\n").path.glob("db/*.sst")), 30)
    assert not table.refresh()
    assert (type(table.refresh_error), caplog.text.count("damaged")) == (DamagedError, 1)
    swap("1 3 3\n")
    assert (table.refresh(), table.refresh_error) == (True, None)
    shutil.rmtree(store.url)
    assert (table.refresh(), type(table.refresh_error), table[1].tolist()) == (False, MissingError, [3, 3])


def test_a_reader_holds_its_version_against_a_prune_until_it_moves_on(store, swap):
    def kept():
        store.prune(keep=1, days=0)
        return [row["version"] for row in store.ls("table")]

    first = swap("1 1 1\n")
    table = feedmill.ParamDict(store, "table")
    second = swap("1 2 2\n")
    assert kept() == [first.version, second.version]
    table.refresh()
    third = swap("1 3 3\n")
    assert kept() == [second.version, third.version]
    table.close()
    assert kept() == [third.version]


def test_a_refresh_makes_no_more_requests_as_the_log_grows(store, swap):
    def requests_of_refreshes():
        with counting_requests() as idle:
            assert not table.refresh()
        swap("1 2 2\n", mode="delta", compact=True, reuse=False)
        with counting_requests() as moving:
            assert table.refresh()
        return len(idle), len(moving)

    swap("1 1 1\n")
    table = feedmill.ParamDict(store, "table")
    young = requests_of_refreshes()
    history = store.history("table")
    current = history.load()
    for _ in range(300):
        history.record_reuse(current, None)
    assert requests_of_refreshes() == young
    assert max(young) < 30


def test_a_reader_writes_nothing_but_its_lease_into_the_store(store, swap):
    def listing():
        return {path: path.stat().st_ctime_ns for path in Path(store.url).rglob("*") if "leases" not in path.parts}

    swap("1 1 1\n")
    table = feedmill.ParamDict(store, "table")
    swap("2 2 2\n", mode="delta")
    before = listing()
    assert table.refresh()
    assert feedmill.ParamDict(store, "table").get([1, 2])[1].all()
    assert listing() == before


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_files_and_the_thread_are_let_go(store, swap):
    swap("1 1 1\n")
    table = feedmill.ParamDict(store, "table", refresh_every=0.01)
    second = swap("1 2 2\n")
    deadline = time.monotonic() + 20
    while {second.version in path for path in mapped_from(store)} != {True}:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    (thread,) = [thread for thread in threading.enumerate() if thread.name == "feedmill-refresh"]
    del table
    gc.collect()
    thread.join(20)
    assert (thread.is_alive(), mapped_from(store)) == (False, set())
    with feedmill.ParamDict(store, "table") as table:
        assert len(mapped_from(store)) == 2
    assert mapped_from(store) == set()
    with pytest.raises(ValueError, match="closed"):
        table.get([1])


@pytest.mark.services
def test_on_s3_a_delta_uploads_only_what_is_new_and_a_reader_follows(s3_store, monkeypatch, tmp_path):
    def swap(keys, value, **settings):
        rows = np.array(keys), np.full((len(keys), 16), value)
        return feedmill.swap_params(rows, store=s3_store, name="table", **settings)

    def uploaded(artifact):
        return sum(stored.size for stored in artifact.storage.files(artifact.key).values())

    base = swap(range(50_000), 1)
    monkeypatch.setenv("FEEDMILL_CACHE", str(tmp_path / "another machine"))
    table = feedmill.ParamDict(s3_store.url, "table")
    for value in (2, 3):
        assert uploaded(swap([value], value, mode="delta", deletes=[10 + value])) < uploaded(base) / 20
    s3_store.prune(keep=1, days=0)
    assert table.refresh()
    assert table.get([1, 2, 3, 12, 13])[0][:, 0].tolist() == [1, 2, 3, 0, 0]
    compacted = swap(range(30_000), 2, mode="delta", compact=True)
    s3_store.prune(keep=1, days=0)
    assert (compacted.stats["compacted"], table.refresh(), len(in_rocksdb(compacted))) == (1, True, 50_000)
    swap([1], 5, mode="delta")
    child = os.fork()
    if not child:
        os._exit(0 if table.refresh() and table[1][0] == 5 else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.services
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_child_that_is_forked_during_a_download_goes_on_to_the_new_table(s3, s3_store, swap, tmp_path):
    downloading = threading.Event()
    forked = threading.Event()

    def hold_download(method, path):
        if method == "GET" and ".sst" in path:
            downloading.set()
            forked.wait(60)

    swap("1 1 1\n", store=s3_store)
    program = [sys.executable, Path(__file__).with_name("forking_server.py"), s3_store.url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with Proxy(s3.port) as proxy:
        environment = users_environment(FEEDMILL_CACHE=str(tmp_path / "cache"), **s3.environment(proxy.endpoint))
        with subprocess.Popen(program, env=environment, **pipes) as server:
            assert server.stdout.readline() == "ready\n"
            proxy.fault = hold_download
            swap("1 2 2\n2 2 2\n", store=s3_store)
            assert downloading.wait(60)
            print("fork", file=server.stdin, flush=True)
            assert server.stdout.readline() == "forked\n"
            forked.set()
            assert server.stdout.readlines() == ["[2.0, 2.0]\n"] * 2
    assert server.returncode == 0
