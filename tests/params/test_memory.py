"""A swap stays within ``memory``, however many threads it is offered."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import feedmill
from tests.memory import peak_megabytes

MEMORY_MEGABYTES = 120
# As records they take 190 MB, and they are enough for the writers to start subprocesses.
ROWS = 700_000
DIM = 64


def write_vectors(path, rows, value):
    keys = np.random.default_rng(0).integers(0, 2**63, rows)
    if path.suffix == ".parquet":
        vectors = pa.FixedSizeListArray.from_arrays(np.full(rows * DIM, value, np.float32), DIM)
        pq.write_table(pa.table({"key": keys, "vector": vectors}), path)
    else:
        values = np.full(rows, value, np.int8)
        table = pa.table({"key": keys} | {str(column): values for column in range(DIM)})
        pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(include_header=False, delimiter=" "))
    return path


def peaks_of_base_and_compaction(folder, rows, threads):
    """Load a base from text, and then replace every vector by a delta from Parquet."""
    folder.mkdir()
    settings = {"store": folder / "store", "name": "table", "threads": threads, "memory": f"{MEMORY_MEGABYTES}MB"}
    base = peak_megabytes(feedmill.swap_params, source=write_vectors(folder / "base", rows, 1), **settings)
    delta_file = write_vectors(folder / "delta.parquet", rows, 2)
    delta = peak_megabytes(feedmill.swap_params, source=delta_file, mode="delta", compact=True, **settings)
    stats = feedmill.Store(folder / "store").show("table").stats
    assert (stats["changed_keys"], stats["compacted"]) == (rows, 1)
    return np.array([base, delta])


@pytest.fixture(scope="module")
def tiny_peaks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    peaks_of_base_and_compaction(folder / "compiling", rows=5000, threads=1)
    return peaks_of_base_and_compaction(folder / "measuring", rows=5000, threads=1)


@pytest.mark.parametrize("threads", [2, 64])
def test_a_base_and_a_compacting_delta_stay_within_memory(tmp_path, tiny_peaks, threads):
    peaks = peaks_of_base_and_compaction(tmp_path / "large", ROWS, threads)
    assert max(peaks - tiny_peaks) <= MEMORY_MEGABYTES


def test_rows_that_are_far_shorter_than_their_records_stay_within_memory(tmp_path, tiny_peaks):
    keys = np.arange(4_000_000)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ")
    pyarrow.csv.write_csv(pa.table({"key": keys, "value": keys % 7 / 2}), tmp_path / "narrow", options)
    settings = {"store": tmp_path / "store", "header": False, "threads": 64, "memory": f"{MEMORY_MEGABYTES}MB"}
    peak = peak_megabytes(feedmill.swap_params, source=tmp_path / "narrow", **settings)
    tiny_base_peak, _ = tiny_peaks
    assert peak - tiny_base_peak <= MEMORY_MEGABYTES
