"""What a run's plan says of earlier fits. Unlike ``fitter``, it loads no Arrow."""

from msgspec import Struct

from feedmill.slots.fit.moments import MomentsByKey

#: The boundaries of each column with ``quantiles``, by its ``quantiles_key``. One that has not varied has none.
BoundariesByKey = dict[str, list[float]]


class StoredFits(Struct):
    """The means and the quantiles that earlier runs have fitted."""

    moments: MomentsByKey = {}
    boundaries: BoundariesByKey = {}
