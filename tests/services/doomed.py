"""Runs jobs that are killed, or that meet a full disk. Each try is a fork, so that feedmill is loaded only once.

    python -m tests.services.doomed kill JOB FOLDER all|three
    python -m tests.services.doomed fill JOB FOLDER

``kill`` prints how many tries it killed, and how many of those had already published.
"""

import os
import signal
import sys
from functools import partial
from itertools import count
from pathlib import Path

import pytest

import feedmill
from tests.support import SAMPLES, rows_of, task_of, versions_in

#: What a job does to the disk, as Python's audit events name it.
DISK_EVENTS = {"open", "os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.utime"}
#: A child reports its count of steps as its exit code, which has eight bits.
MAX_STEPS = 250
EXIT_FAILED = 255

#: Each job's function, its source (a path, or another of these jobs) and its settings.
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
        upstream_job = job_for(source, folder)
        source = upstream_job(feedmill.Store(folder / source))
    return lambda store: function(source, **settings, store=store, name="name", reuse=False)


def exit_code_in_a_child(work):
    """Run a function in a fork, and return its result, or minus the signal that killed it."""
    child = os.fork()
    if child == 0:
        try:
            os._exit(work())
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(EXIT_FAILED)
    _, status = os.waitpid(child, 0)
    return os.waitstatus_to_exitcode(status)


def run_until_step(job, url, fatal_step, attempt):
    """Run a job, and kill this process just before that step on the disk. If it lives, return its count of steps."""
    step_numbers = count(1)

    def watch(event, arguments):
        is_step = event in DISK_EVENTS and str(arguments[0]).startswith(url)
        if is_step and next(step_numbers) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    job(feedmill.Store(url, task_of(attempt=attempt)))
    return min(next(step_numbers) - 1, MAX_STEPS)


def check_recovery(job, url, attempt, right_rows):
    """Check the store after a failed try, retry, and prune. Returns whether the failed try had published."""
    store = feedmill.Store(url)
    history = store.history("name")
    assert rows_of(store.verify("name")) == right_rows
    length_before_retry = history.length()

    retried = job(feedmill.Store(url, task_of(attempt=attempt, try_number=2)))
    attempts = [entry.producer.attempt for entry in history.entries() if entry.producer]
    assert attempts.count(attempt) == 1
    assert store.verify("name").version == retried.version
    assert rows_of(retried) == right_rows
    had_published = history.length() == length_before_retry

    # A prune leaves a temporary file to its writer for an hour.
    for temporary in Path(url).rglob(".*.tmp"):
        os.utime(temporary, (0, 0))
    store.prune(keep=1, days=0)
    assert versions_in(store) == {retried.version}
    assert store.storage.names("name/versions") == [retried.version]
    assert all(name.endswith(".json") for name in store.storage.names("name/log"))
    return had_published


def kill(job, folder, moments):
    """Kill the job at each of its steps, or at three of them."""
    url = str(folder / "store")
    right_rows = rows_of(job(feedmill.Store(url)))
    steps = exit_code_in_a_child(partial(run_until_step, job, url, fatal_step=None, attempt="counting"))
    feedmill.Store(url).prune(keep=1, days=0)

    # A run's steps vary with the history that it reads, so "all" goes on until a try lives to its end.
    fatal_steps = count(1) if moments == "all" else [steps * tenths // 10 for tenths in (3, 6, 9)]
    had_published = []
    for step in fatal_steps:
        attempt = str(step)
        if exit_code_in_a_child(partial(run_until_step, job, url, step, attempt)) != -signal.SIGKILL:
            break
        had_published.append(check_recovery(job, url, attempt, right_rows))
    print(len(had_published), had_published.count(True))


def fill(job, folder):
    """Run the job on the small disk at ``folder / "disk"`` with no room, and with room for half of its output."""
    url = str(folder / "disk" / "store")
    filler = folder / "disk" / "filler"
    first = job(feedmill.Store(url))
    right_rows = rows_of(first)
    output_bytes = sum(file.size for file in first.manifest.files)
    for room in (0, output_bytes // 2):
        disk = os.statvfs(url)
        filler.write_bytes(bytes(disk.f_bavail * disk.f_frsize - room))
        with pytest.raises(OSError, match="No space left"):
            job(feedmill.Store(url, task_of(attempt=str(room))))
        filler.unlink()
        assert not check_recovery(job, url, str(room), right_rows)


if __name__ == "__main__":
    command, job_name, folder_name, *more = sys.argv[1:]
    run = {"kill": kill, "fill": fill}[command]
    run(job_for(job_name, Path(folder_name)), Path(folder_name), *more)
