"""Runs jobs that are killed, or that meet a full disk. Each try is a fork, so that feedmill is loaded only once.

doomed.py kill JOB FOLDER MOMENTS
doomed.py fill JOB FOLDER
"""

import itertools
import os
import signal
import sys
from pathlib import Path

import pytest

import feedmill
from tests.support import SAMPLES, rows_of, task_of, versions_in

# What a job does to the disk, as Python's audit events name it.
STEPS = {"open", "os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.utime"}


JOBS = {
    "graph": (feedmill.build_graph, SAMPLES / "edges.tsv", {}),
    "walks": (feedmill.sample_walks, "graph", {"walks_per_node": 2}),
    "vectors": (feedmill.train_embeddings, "walks", {"dim": 8, "threads": 1}),
    "table": (feedmill.swap_params, "vectors", {}),
    "slots": (feedmill.encode_slots, SAMPLES / "clicks.tsv", {"spec": "criteo"}),
    "ranks": (feedmill.shuffle_base64, "slots", {"nranks": 8}),
    "album": (feedmill.augment_album, SAMPLES / "album", {"resize": 64, "crop": 64, "box_format": "xyxy"}),
}


def job_for(name, folder):
    """Return a function that runs the job on a store. The jobs that it reads from have run by then."""
    function, source, settings = JOBS[name]
    if source in JOBS:
        source = job_for(source, folder)(feedmill.Store(folder / source))
    return lambda store: function(source, **settings, store=store, name="name", reuse=False)


def in_a_child(work):
    if not (child := os.fork()):
        try:
            os._exit(work() or 0)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(255)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def expect_recovery(job, url, attempt, right_rows):
    store = feedmill.Store(url)
    assert rows_of(store.verify("name")) == right_rows
    entries = store.history("name").length()
    retried = job(feedmill.Store(url, task_of(attempt=attempt, try_number=2)))
    assert [entry.producer and entry.producer.attempt for entry in store.history("name").entries()].count(attempt) == 1
    assert store.verify("name").version == retried.version
    assert rows_of(retried) == right_rows
    published_before_the_fault = store.history("name").length() == entries
    store.prune(keep=1, days=0)
    assert versions_in(store) == {retried.version} == set(store.storage.names("name/versions"))
    assert all(name.endswith(".json") for name in store.storage.names("name/log"))
    return published_before_the_fault


def kill(job, folder, moments):
    url = str(folder / "store")
    right_rows = rows_of(job(feedmill.Store(url)))

    def run_until(last_step, attempt):
        steps = itertools.count(1)

        def watch(event, arguments):
            if event in STEPS and str(arguments[0]).startswith(url) and next(steps) == last_step:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(watch)
        job(feedmill.Store(url, task_of(attempt=attempt)))
        return min(next(steps) - 1, 250)

    steps = in_a_child(lambda: run_until(0, "counting"))
    feedmill.Store(url).prune(keep=1, days=0)
    chosen = range(1, steps + 1) if moments == "all" else [steps * share // 10 for share in (3, 6, 9)]
    outcomes = []
    for step in chosen:
        if in_a_child(lambda step=step: run_until(step, str(step))) == -signal.SIGKILL:
            outcomes.append(expect_recovery(job, url, str(step), right_rows))
    print(len(outcomes), sum(outcomes))


def fill(job, folder):
    url, filler = str(folder / "disk" / "store"), folder / "disk" / "filler"
    first = job(feedmill.Store(url))
    right_rows, size = rows_of(first), sum(file.size for file in first.manifest.files)
    for room in (0, size // 2):
        disk = os.statvfs(url)
        filler.write_bytes(bytes(disk.f_bavail * disk.f_frsize - room))
        with pytest.raises(OSError, match="No space left"):
            job(feedmill.Store(url, task_of(attempt=str(room))))
        filler.unlink()
        assert not expect_recovery(job, url, str(room), right_rows)


if __name__ == "__main__":
    fault, name, folder, *more = sys.argv[1:]
    {"kill": kill, "fill": fill}[fault](job_for(name, Path(folder)), Path(folder), *more)
