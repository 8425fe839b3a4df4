"""The two random choices of skip-gram, which stored pairs and the trainer share: windows and negatives.

See Mikolov and others, "Distributed Representations of Words and Phrases and their Compositionality" (2013).
"""

import numpy as np

from feedmill.compute.arrays import Float32Array, Int64Array
from feedmill.compute.kernels import inline
from feedmill.compute.random_numbers import uniform_index
from feedmill.graph.alias import AliasTable, alias_table_of

_UNIGRAM_POWER = 0.75


def unigram_table(visits: Int64Array) -> AliasTable:
    """Return word2vec's negative-sampling table, which picks nodes by their visits to the power 0.75."""
    return alias_table_of(visits**_UNIGRAM_POWER)


def link_bias(visits: Int64Array) -> Float32Array:
    """Return what turns a dot product with each node into the log of the chance of a link, up to a constant.

    Skip-gram learns the odds of a partner against a negative, so the log of a node's share of the negatives is missing.
    See Levy and Goldberg, "Neural Word Embedding as Implicit Matrix Factorization" (2014).
    """
    return (_UNIGRAM_POWER * np.log(visits)).astype(np.float32)


@inline
def window_around(bits: int, window: int, centre: int, walk_start: int, walk_stop: int) -> tuple[int, int]:
    """Return the start and stop of the positions that a centre pairs with, for a random reach from 1 to ``window``."""
    reach = 1 + uniform_index(bits, window)
    start = max(walk_start, centre - reach)
    stop = min(walk_stop, centre + reach + 1)
    return start, stop
