"""A batch of edges, as it passes from the reader to the sort."""

from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import Float32Array, UInt32Array

NO_WEIGHTS = np.empty(0, np.float32)


class Edges(NamedTuple):
    #: The ends are codes of an ``IdSpace`` at first, and node numbers once all ids are known.
    sources: UInt32Array
    targets: UInt32Array
    #: Empty if the input has no weights.
    weights: Float32Array

    def without_zero_weights(self) -> "Edges":
        if self.weights.all():
            return self
        keep = self.weights != 0
        return Edges(self.sources[keep], self.targets[keep], self.weights[keep])
