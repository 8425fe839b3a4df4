"""The form that slots have in a batch, for the Loader and for ``SlotEncoder``."""

from collections.abc import Iterable
from itertools import pairwise

from feedmill.compute.arrays import Array, Int64Array
from feedmill.loading.batches import Batch, Ragged


def slot_batch(keys: list[str], columns: Iterable[tuple[Array, Int64Array | None]], row_count: int) -> Batch:
    """Return a dense slot as a matrix, a sparse one as ``Ragged``, and instance ids as a list of text.

    :param columns: Each one's values and, unless it is dense, its offsets.
    """
    batch: Batch = {}
    for key, (values, offsets) in zip(keys, columns, strict=True):
        if offsets is None:
            batch[key] = values.reshape(row_count, -1)
        elif values.itemsize > 1:
            batch[key] = Ragged(values, offsets)
        else:
            text = values.tobytes()
            batch[key] = [text[start:end].decode(errors="replace") for start, end in pairwise(offsets.tolist())]
    return batch
