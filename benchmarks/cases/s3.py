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

from benchmarks.cases import album, shapes
from benchmarks.harness import FOLDER, OUT, Comparison, case, feedmill

UPLOAD = "import fsspec, sys; fsspec.filesystem('s3').put(*sys.argv[1:], recursive=True)"


@cache
def server():
    from tests.services.servers import S3  # It is large, and a command's peak memory starts from this process's.

    atexit.register((stack := ExitStack()).close)
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="out-", dir=FOLDER))
    return stack.enter_context(S3(Path(folder)).running())


def beside_a_disk(title, source, words, store_is_remote):
    command, *settings = words
    s3, local = server(), feedmill(command, source, *settings)
    variables = s3.environment() | {"AWS_EC2_METADATA_DISABLED": "true"}
    if store_is_remote:
        remote = [f"{s3.new_url()}{OUT}" if word == OUT else word for word in local.words]
    else:
        url = f"{s3.new_url()}/{source.name}"
        subprocess.run([sys.executable, "-c", UPLOAD, source, url], env=os.environ | variables, check=True)
        remote = [url if word == source else word for word in local.words]
    ours = replace(local, words=["env", f"FEEDMILL_CACHE={OUT}/cache", *map("=".join, variables.items()), *remote])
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
