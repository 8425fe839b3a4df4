"""Sources and stores on S3, beside the same on a disk. The server is SeaweedFS, which shares the machine's cores."""

import atexit
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from benchmarks.cases import album, shapes, slots
from benchmarks.harness import CHECKOUT, FOLDER, OUT, Comparison, case, feedmill, peer

LATENCY_SECONDS = 0.03
SAMPLES = CHECKOUT / "include" / "samples"
#: The input, the command and its settings.
TINY_JOBS = {
    "graph": ("edges.tsv", "build-graph"),
    "slots": ("clicks.tsv", "encode-slots", "--spec", "criteo"),
    "album": ("album", "augment-album", "--resize", "32"),
    "shuffle": ("clicks.tsv", "shuffle-base64", "--nranks", "2", "--layout", "lines"),
    "params": ("trainer", "swap-params", "--name", "table", "--mode", "follow", "--format", "paddle"),
}

UPLOAD = "import fsspec, sys; fsspec.filesystem('s3').put(*sys.argv[1:], recursive=True)"
PRINT_CPU_SECONDS = (
    "import os, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "times = os.times(); print(times.children_user + times.children_system)"
)

_servers = ExitStack()
atexit.register(_servers.close)


@cache
def server():
    from tests.services.servers import S3  # It is large, and a command's peak memory starts from this process's.

    folder = _servers.enter_context(tempfile.TemporaryDirectory(prefix="out-", dir=FOLDER))
    return _servers.enter_context(S3(Path(folder)).running())


@cache
def slow_endpoint():
    from tests.services.latency import with_latency

    return _servers.enter_context(with_latency(server().port, LATENCY_SECONDS))


def variables_for(endpoint=None):
    return server().environment(endpoint) | {"AWS_EC2_METADATA_DISABLED": "true"}


def uploaded(source):
    """Copy a file or a folder to the server, and return its URL."""
    url = f"{server().new_url()}/{source.name}"
    subprocess.run([sys.executable, "-c", UPLOAD, source, url], env=os.environ | variables_for(), check=True)
    return url


def on_s3(command, replacements, endpoint=None):
    """Return a command that can reach the server, with some of its words replaced."""
    variables = variables_for(endpoint) | {"FEEDMILL_CACHE": f"{OUT}/cache"}
    words = [replacements.get(word, word) for word in command.words]
    return replace(command, words=["env", *map("=".join, variables.items()), *words])


def remote_store():
    return {OUT: f"{server().new_url()}{OUT}"}


def beside_a_disk(title, source, words, store_is_remote):
    command, *settings = words
    local = feedmill(command, source, *settings)
    ours = on_s3(local, remote_store() if store_is_remote else {source: uploaded(source)})
    title = f"{title}, {'into a store on' if store_is_remote else 'from'} S3"
    return Comparison(title, [source], ours, yardsticks=[replace(local, name="on a disk")])


def of_clicks(bench, store_is_remote):
    source, size, words = shapes.clicks(bench)
    return beside_a_disk(size, source, words, store_is_remote)


case("shape-s3-source")(partial(of_clicks, store_is_remote=False))
case("shape-s3-store")(partial(of_clicks, store_is_remote=True))


@case("shape-s3-tiny-files")
def tiny_files(bench):
    usual, size, words = shapes.edges(bench)
    source = bench.input(f"{usual.name}-tiny-files", partial(shapes.as_tiny_files, usual))
    return beside_a_disk(f"10,000 files of {size}", source, words, store_is_remote=False)


@case("shape-s3-album")
def pictures(bench):
    count, source = album.album_of(bench, 2000, 500, 375)
    return beside_a_disk(f"{count:,} pictures", source, ["augment-album", *album.SIZES], store_is_remote=False)


@case("shape-s3-cpu")
def client_cpu(bench):
    """The seconds are the client's CPU, as the server on the same cores bounds the wall time."""

    def by_cpu(command):
        return replace(command, words=[sys.executable, "-c", PRINT_CPU_SECONDS, *command.words], times_itself=True)

    rows, clicks = slots.criteo_input(bench, 5_000_000)
    local = feedmill("encode-slots", clicks, "--spec", "criteo")
    ours = on_s3(local, {clicks: uploaded(clicks)} | remote_store())
    on_a_disk = replace(local, name="on a disk")
    title = f"the client's CPU for {rows:,} Criteo rows from S3 to S3"
    return Comparison(title, [clicks], by_cpu(ours), [by_cpu(on_a_disk)], target=round(1 / 1.4, 2))


@case("shape-s3-latency-album")
def pictures_behind_latency(bench):
    count, source = album.album_of(bench, 10_000, 500, 375)
    records = source / "records"
    url = f"{uploaded(source)}/records"
    ours = on_s3(album.augment(source), {records: url}, slow_endpoint())
    opencv = on_s3(peer("s3.s3fs_and_opencv", records, url), {}, slow_endpoint())
    return Comparison(f"{count:,} pictures of 500x375 behind 30 ms", [], ours, [opencv], target=2)


def tiny_job(bench, name):
    """From S3 to S3. The target is under 1.5 s more than on a disk."""
    sample, command, *settings = TINY_JOBS[name]
    source = SAMPLES / sample
    local = feedmill(command, source, *settings)
    ours = on_s3(local, {source: uploaded(source)} | remote_store(), slow_endpoint())
    title = f"{command} on its sample behind 30 ms"
    return Comparison(title, [source], ours, yardsticks=[replace(local, name="on a disk")])


for name in TINY_JOBS:
    case(f"shape-s3-latency-tiny-{name}")(partial(tiny_job, name=name))
