"""Reading a version with RocksDB itself, as docs/params.md tells users to."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rocksdict


@contextmanager
def linked_database(artifact):
    with tempfile.TemporaryDirectory() as folder:
        for file in (artifact.path / "db").iterdir():
            Path(folder, file.name).symlink_to(file)
        yield folder


def in_rocksdb(artifact):
    with linked_database(artifact) as folder:
        options, read_only = rocksdict.Options(raw_mode=True), rocksdict.AccessType.read_only()
        database = rocksdict.Rdict(folder, options, access_type=read_only)
        return {key: np.frombuffer(value, "<f4").tolist() for key, value in database.items()}
