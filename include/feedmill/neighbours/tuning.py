"""Decides whether to search exactly and, if not, finds how many probes reach the wanted recall."""

import logging
import math

import numpy as np

from feedmill.compute.arrays import Float64Array, Int64Array, distinct
from feedmill.neighbours.collection import Queries, Sizes, within
from feedmill.neighbours.index import products_of
from feedmill.neighbours.search import NO_ROW, Neighbours, Searcher

log = logging.getLogger(__name__)

WANTED_RECALL = 0.95
#: About this many queries are searched exactly to tune the search, and as many others to measure it.
SAMPLE_QUERIES = 500

# An exact search of this many multiplications takes some seconds: 30,000 keys of 64 values.
_QUICK_PRODUCTS = 72 * 10**9
# With so few queries, building and tuning an index would cost about as much as it saves.
_FEW_QUERIES = 5000
_FEW_CANDIDATES = 2000
_MIN_BAND_SAMPLE = 100
# A sample's recall must be this many standard errors above the wanted one.
_STANDARD_ERRORS = 2
_PROBES_FACTOR = 1.2
# Two ways of adding the same products differ by about this share.
_ROUNDING = 1e-6


def is_exact_quick(sizes: Sizes) -> bool:
    """Return whether to do without an index."""
    if sizes.queries <= _FEW_QUERIES or sizes.candidates <= _FEW_CANDIDATES:
        return True
    return products_of(sizes.queries * sizes.candidates, sizes.width) <= _QUICK_PRODUCTS


def recalls_of(found: Neighbours, exact: Neighbours) -> Float64Array:
    """Return the share of each query's true neighbours that were found. One that ties with the last counts too."""
    is_true = exact.rows != NO_ROW
    last_scores = np.where(is_true, exact.scores, np.inf).min(axis=1, keepdims=True)
    is_tied = np.isclose(found.scores, last_scores, rtol=_ROUNDING, atol=0)
    is_listed = np.array([np.isin(mine, true) for mine, true in zip(found.rows, exact.rows, strict=True)])
    hits = ((is_listed | is_tied) & (found.rows != NO_ROW)).sum(axis=1)
    true_counts = is_true.sum(axis=1)
    return np.divide(hits, true_counts, out=np.ones(len(hits)), where=true_counts > 0)


def tune_probes(searcher: Searcher, list_count: int) -> dict[int, int]:
    """Return the count of probes for each band, apart from the bands that are better searched exactly.

    Each band must reach the recall by itself, so that the few hubs do not hide in the mean of the many others.
    """
    collection = searcher.collection
    bands = searcher.bands_of(collection.query_rows)
    random = np.random.default_rng(0)
    picks = []
    for band in distinct(bands):
        members = np.flatnonzero(bands == band)
        sample_size = max(_MIN_BAND_SAMPLE, SAMPLE_QUERIES * len(members) // len(bands))
        if len(members) > 2 * sample_size:
            picks.append(random.choice(members, sample_size, replace=False))
    if not picks:
        return {}

    sample = _read_queries(searcher, np.sort(np.concatenate(picks)))
    sample_bands = searcher.bands_of(sample.rows)
    probes_by_band = {}
    for band in distinct(sample_bands).tolist():
        probes = _fewest_probes(searcher, sample.take(sample_bands == band), band, list_count)
        if probes is not None:
            probes_by_band[band] = probes
    return probes_by_band


def _read_queries(searcher: Searcher, picks: Int64Array) -> Queries:
    collection = searcher.collection
    vectors = []
    for block in collection.sizes.blocks:
        searcher.workers.raise_if_cancelled()
        in_block = within(block, picks)
        if len(in_block):
            vectors.append(collection.queries(block).vectors[in_block])
    return Queries(collection.query_rows[picks], np.concatenate(vectors))


def _fewest_probes(searcher: Searcher, sample: Queries, band: int, list_count: int) -> int | None:
    """Return the probes that give a band's sample the wanted recall, or None if that takes most of the lists."""
    exact = searcher.search(sample, {})
    probes = 1
    while probes <= list_count // 2:
        recalls = recalls_of(searcher.search(sample, {band: probes}), exact)
        standard_error = recalls.std() / math.sqrt(len(recalls))
        if recalls.mean() - _STANDARD_ERRORS * standard_error >= WANTED_RECALL:
            log.info("Probing %d of %d lists gives a sample a recall of %.3f.", probes, list_count, recalls.mean())
            return probes
        probes = math.ceil(probes * _PROBES_FACTOR)
    log.info("The index cannot reach a recall of %s quickly, so the search is exact.", WANTED_RECALL)
    return None
