"""The job keeps to ``memory`` and to ``threads``, and can be stopped."""

import signal
import subprocess

import numpy as np
import psutil
import pytest

import feedmill
from feedmill.errors import SettingsError
from tests.memory import peak_megabytes
from tests.neighbours.support import clustered, write_vectors
from tests.support import FEEDMILL, users_environment


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """51 MB of vectors, of which every eighth is a user's. They lie in tight clusters, and are quick to search."""
    vectors = np.tile(clustered(400, dim=256), (125, 1)) + 0.01 * clustered(50_000, dim=256)
    keys = [f"{'item' if number % 8 else 'user'}:{number}" for number in range(len(vectors))]
    return write_vectors(tmp_path_factory.mktemp("large") / "vectors.parquet", vectors, keys)


def added_megabytes(store, folder, source, **settings):
    """Return how much more memory a search takes than one of two vectors."""
    settings |= {"threads": 64, "store": store.url, "reuse": False}
    tiny = write_vectors(folder / "tiny.parquet", clustered(2), ["user:1", "user:2"])
    peak_megabytes(feedmill.find_neighbours, source=tiny, **settings)  # This run may have to compile.
    baseline = peak_megabytes(feedmill.find_neighbours, source=tiny, **settings)
    return peak_megabytes(feedmill.find_neighbours, source=source, **settings) - baseline


def test_it_stays_within_memory_at_any_count_of_threads(store, tmp_path, large):
    assert added_megabytes(store, tmp_path, large, of="user", memory="130MB") < 130
    assert not store.show("find_neighbours").stats["exact"]


def test_writing_long_lists_counts_as_memory(store, tmp_path):
    source = write_vectors(tmp_path / "vectors.parquet", clustered(8000))
    assert added_megabytes(store, tmp_path, source, k=1000, memory="80MB") < 80


def test_an_index_that_does_not_fit_is_refused(store, large):
    with pytest.raises(SettingsError, match=r"A search among 50,000 vectors needs about \d+ MB, but memory is 60 MB"):
        feedmill.find_neighbours(large, memory="60MB", store=store)


def test_faiss_starts_no_threads_and_a_kill_publishes_nothing(store, large):
    command = [*FEEDMILL, "find-neighbours", large, "--store", store.url, "--threads", "1"]
    environment = users_environment(OMP_NUM_THREADS="32", OPENBLAS_NUM_THREADS="1")
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as job:
        assert any("Indexing" in line for line in job.stderr)
        thread_count = psutil.Process(job.pid).num_threads()
        job.send_signal(signal.SIGTERM)
        assert job.wait() != 0
    assert thread_count < 32
    assert store.ls() == []
