"""Small runs whose output must not change while the job's version stays. See tests/reference_outputs.py."""

import numpy as np

import feedmill
from tests.neighbours.support import clustered, write_vectors
from tests.support import rows_of


def numbers_of(artifact):
    """Processors round the scores differently."""
    return [number for row in rows_of(artifact) for number in (row["key"], *row["neighbours"], *row["scores"])]


def cosines_in_a_file(folder, store):
    source = write_vectors(folder / "vectors.parquet", clustered(12))
    return numbers_of(feedmill.find_neighbours(source, k=2, store=store))


def cosines_in_a_table(folder, store):
    table = feedmill.swap_params((np.arange(6) * 1000, clustered(6, seed=1)), store=store)
    return numbers_of(feedmill.find_neighbours(table, k=2, store=store))


RUNS = {"find_neighbours": {run.__name__: run for run in (cosines_in_a_file, cosines_in_a_table)}}
