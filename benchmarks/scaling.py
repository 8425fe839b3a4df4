"""Each job on ten times its usual input in a tenth as much memory, and on two workers beside one.

Large inputs are removed after their run. It needs 50 GB of free disk. To try it out, give --scale 0.001.
"""

import argparse
import json
import os
import queue
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.cases import album, graph, params, shuffle, slots
from benchmarks.harness import FOLDER, PUBLIC_DATA, WARMING_SCALE, Bench, apart, read_into_cache, users_environment

TIMES = 10
MANY_SHARDS = 64

TASK = """
import json, os, sys
core, function, values, step, *arguments = json.loads(sys.argv[1])
if core is not None:
    os.sched_setaffinity(0, [core])
import feedmill
from feedmill.runtime import runner, sharded
settings = getattr(feedmill, function).settings.parse(values)
result = getattr(runner if step == "run_job" else sharded, step)(settings, *arguments)
print(json.dumps(result, default=str))
"""


def disjoint_graphs(edges, folder):
    """Write copies of an edge list whose ids end in different digits."""
    text = b"\n" + edges.read_bytes()
    unused = b"%d" % (text.count(b"\n") // 10)
    text = text.replace(b"\n0\t", b"\n" + unused + b"\t").replace(b"\t0\n", b"\t" + unused + b"\n")[1:]
    for copy in range(TIMES):
        (folder / f"part-{copy}").write_bytes(text.replace(b"\t", b"%d\t" % copy).replace(b"\n", b"%d\n" % copy))


def disjoint_vectors(vectors, folder):
    """Write copies of a dump whose keys differ in their ninth digit."""
    import numpy as np

    text = np.fromfile(vectors, np.uint8)
    digits = np.concatenate([[0], np.flatnonzero(text == ord("\n"))[:-1] + 1]) + 8
    for copy in range(TIMES):
        text[digits] = ord("0") + copy
        text.tofile(folder / f"part-{copy}")


def more_records(pictures, folder):
    count = len(list(pictures.iterdir()))
    for number in range(TIMES * count):
        record = {"image": f"{pictures}/{number % count}.jpg", "label": [str(number // 20)]}
        (folder / f"{number}.json").write_text(json.dumps(record))


def copies(source, folder):
    """Write copies of a file or a folder. Links would not do, as a file that is reached twice is read once."""
    copy = shutil.copytree if source.is_dir() else shutil.copyfile
    for number in range(TIMES):
        copy(source, folder / f"{number}-{source.name}")


def size_of(*paths):
    return sum(file.stat().st_size for path in paths for file in [path, *path.rglob("*")] if file.is_file())


# Each returns the job's function, its settings, its usual source, and what makes the large source and tells its size.


def written_by(write, source):
    return lambda folder: (apart(write, source, folder) and folder, size_of(folder))


def shuffling(bench):
    (source,) = shuffle.short_rows(bench).inputs
    return "shuffle_base64", {"nranks": 8}, source, written_by(copies, source)


def encoding(bench):
    (source,) = slots.criteo(bench).inputs
    return "encode_slots", {"spec": "criteo"}, source, written_by(copies, source)


def building(bench):
    source, _ = graph.edge_list(bench, 5_000_000, 60_000_000)
    return "build_graph", {}, source, written_by(disjoint_graphs, source)


def made(function, folder, **values):
    task(None, function, values | {"store": folder / "store"}, "run_job")
    artifact = next(folder.glob("store/*/versions/*"))
    return artifact, size_of(artifact)


def walking(bench):
    def large(folder):
        (folder / "edges").mkdir()
        apart(disjoint_graphs, graph.edge_list(bench, 1_000_000, 10_000_000)[0], folder / "edges")
        return made("build_graph", folder, source=folder / "edges")

    return "sample_walks", {}, graph.graph(bench)[0], large


def training(bench):
    built = bench.artifact("blogcatalog", "build-graph", PUBLIC_DATA / "graphs/blogcatalog-edges.csv")
    passes = bench.scaled(10, least=1)
    usual = bench.artifact(f"blogcatalog-parquet-walks-{passes}", "sample-walks", built, "--walks-per-node", passes)
    return (
        "train_embeddings",
        {},
        usual,
        lambda at: made("sample_walks", at, source=built, walks_per_node=TIMES * passes),
    )


def swapping(bench):
    source = params.base_file(bench)
    return "swap_params", {"format": "slotted"}, source, written_by(disjoint_vectors, source)


def augmenting(bench):
    _, folder = album.album_of(bench, 10_000, 500, 375)

    def large(records):
        apart(more_records, folder / "images", records)
        return records, TIMES * size_of(folder)

    return "augment_album", {"resize": "256x256", "crop": 224}, folder / "records", large


JOBS = {job.__name__: job for job in (shuffling, encoding, building, walking, training, swapping, augmenting)}
#: The jobs that can be sharded, each with its further settings for an input of that size.
SHARDABLE = {
    "encoding": lambda size: {},
    "augmenting": lambda size: {},
    "walking": lambda size: {"walks_per_node": 5},
    # Every worker, the single one too, has too little memory for its rows.
    "shuffling": lambda size: {"nranks": MANY_SHARDS, "memory": max(size // TIMES, 4_000_000)},
}


def start(core, *arguments):
    """Start one task in a process of its own, which may only use that core unless it is None."""
    command = [sys.executable, "-c", TASK, json.dumps([core, *arguments], default=str)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=users_environment())


def task(core, function, values, *step):
    """Run one task, and return what it printed."""
    with start(core, function, values, *step) as process:
        printed, _ = process.communicate()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, function)
    return json.loads(printed)


def watching_memory(function, values):
    """Run a job, and return the most megabytes that it and its children held, without mapped files."""
    peak = 0
    with start(None, function, values, "run_job") as process:
        top = psutil.Process(process.pid)
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=0.1)
                break
            with suppress(psutil.NoSuchProcess):
                held = [member.memory_info() for member in (top, *top.children(recursive=True))]
                peak = max(peak, sum(memory.rss - memory.shared for memory in held))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, function)
    return peak / 1e6


def on_one_worker(cores, function, values):
    task(cores[0], function, values, "run_job")


def on_two_workers(cores, shards, function, values):
    """Run a sharded job's tasks, two at a time. Returns the seconds of those that run alone."""
    free_cores = queue.SimpleQueue()
    for core in cores:
        free_cores.put(core)

    def on_a_free_core(*step):
        core = free_cores.get()
        try:
            return task(core, function, values, *step)
        finally:
            free_cores.put(core)

    started = time.perf_counter()
    side_by_side = 0
    plan, counts = on_a_free_core("plan", shards)
    for stage, count in counts.items():
        stage_started = time.perf_counter()
        with ThreadPoolExecutor(len(cores)) as workers:
            list(workers.map(partial(on_a_free_core, "work", plan, stage), range(count)))
        if count > 1:
            side_by_side += time.perf_counter() - stage_started
    on_a_free_core("finish", plan)
    return time.perf_counter() - started - side_by_side


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    #: What the run returned.
    result: float | None


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(function, values, run=watching_memory):
    with tempfile.TemporaryDirectory(dir=FOLDER) as store:
        os.sync()
        cpu_before = cpu_of_children()
        started = time.perf_counter()
        result = run(function, values | {"store": store})
        return Timing(time.perf_counter() - started, cpu_of_children() - cpu_before, result)


@contextmanager
def large_input(name, scale):
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        yield JOBS[name](Bench(scale))[3](Path(folder))


def growth(name, options):
    function, values, tiny, _ = JOBS[name](Bench(WARMING_SCALE))
    timed(function, values | {"source": tiny})
    start_up = timed(function, values | {"source": tiny}).result
    usual_source = JOBS[name](Bench(options.scale))[2]
    read_into_cache([usual_source])
    usual = min(timed(function, values | {"source": usual_source}) for _ in range(options.rounds))
    with large_input(name, options.scale) as (source, size):
        values |= {"source": source, "memory": size // TIMES}
        large = min(timed(function, values) for _ in range(options.rounds))
    memory = f"{size / TIMES / 1e6:,.0f} + {start_up:.0f} MB | {large.result:,.0f} MB"
    times = f"{usual.seconds:.1f} s | {large.seconds:.1f} s ({large.seconds / usual.seconds:.1f}x)"
    return f"`{function}` | {size / 1e9:.2f} GB | {memory} | {times}"


def workers(name, options):
    cores = sorted(os.sched_getaffinity(0))[:2] if options.pin else [None, None]
    one_worker = partial(on_one_worker, cores)
    two_workers = partial(on_two_workers, cores, 2)
    function, values, tiny, _ = JOBS[name](Bench(WARMING_SCALE))
    for run in (one_worker, two_workers):
        timed(function, values | SHARDABLE[name](0) | {"source": tiny}, run)

    with large_input(name, options.scale) as (source, size):
        values |= SHARDABLE[name](size) | {"source": source, "threads": 1}

        def measure(run):
            read_into_cache([source])
            return timed(function, values, run)

        rounds = [(measure(one_worker), measure(two_workers)) for _ in range(options.rounds)]
        many = f"{measure(partial(on_two_workers, cores, options.shards)).seconds:.1f} s" if options.shards else ""
    one, two = map(min, zip(*rounds, strict=True))
    cells = [
        f"`{function}`",
        f"{size / 1e9:.2f} GB",
        f"{one.seconds:.1f} s ({one.cpu_seconds:.1f} s)",
        f"{two.seconds:.1f} s ({two.cpu_seconds:.1f} s)",
        f"{one.seconds / two.seconds:.2f}x",
        f"{two.result:.1f} s",
        many,
    ]
    return " | ".join(cells)


TABLES = {
    "growth": (growth, JOBS, "Job | Large input | Budget + start-up | Peak | Usual input | Large input"),
    "workers": (
        workers,
        SHARDABLE,
        "Job | Input | One worker (CPU) | Two workers (CPU) | Gain | Of that, one task alone | {shards} shards on two",
    ),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("jobs", nargs="*", help=f"of {' '.join(JOBS)} (default: all that the table has)")
    parser.add_argument("--scale", type=float, default=1, help="a fraction of the usual size of the inputs")
    parser.add_argument("--rounds", type=int, default=1, help="how many runs to take the fastest of")
    parser.add_argument("--shards", type=int, default=MANY_SHARDS, help="for one more run on two workers; 0 for none")
    parser.add_argument(
        "--pin",
        action="store_true",
        help="hold each worker to one core. Otherwise a single worker reads and writes on the idle one",
    )
    options = parser.parse_args()
    measure, jobs, header = TABLES[options.table]
    if unknown := [name for name in options.jobs if name not in jobs]:
        parser.error(f"{options.table} has the jobs {' '.join(jobs)}, and not {unknown[0]}")
    print(f"| {header.format(shards=options.shards)} |\n{'|---' * (header.count('|') + 1)}|")
    for name in options.jobs or jobs:
        try:
            print(f"| {measure(name, options)} |", flush=True)
        except subprocess.CalledProcessError as failure:
            print(f"| `{failure.cmd}` | failed or refused: see above |", flush=True)


if __name__ == "__main__":
    main()
