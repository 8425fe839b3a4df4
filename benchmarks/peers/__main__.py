"""python -m benchmarks.peers FAMILY.FUNCTION INPUT OUT [ARGUMENT...]: run a peer, and flush what it wrote."""

import os
import pkgutil
import sys
from pathlib import Path

from benchmarks.peers import THREADS

os.environ.update(POLARS_THP="1", POLARS_MAX_THREADS=str(THREADS), OPENBLAS_NUM_THREADS="1")

peer, source, out, *arguments = sys.argv[1:]
pkgutil.resolve_name(f"benchmarks.peers.{peer}")(Path(source), Path(out), *arguments)
for written in Path(out).iterdir():
    descriptor = os.open(written, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)
