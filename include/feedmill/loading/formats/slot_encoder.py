"""``feedmill.SlotEncoder``."""

import os
from typing import Any

from feedmill.loading.batches import Batch, batch_key
from feedmill.loading.formats.slot_batches import slot_batch
from feedmill.slots.requests.encoding import RequestEncoder
from feedmill.slots.requests.stored import load_encoding
from feedmill.store.store import Store, find_artifacts


class SlotEncoder:
    """Encodes rows in a server, exactly as ``encode_slots`` encoded those that the model was trained on.

    It holds the spec, the vocabularies and the means that its source was made with, and never looks at the store
    again. It writes nothing there, and is safe on threads and after a fork.

    :param source: What the Loader was given: a MultiSlot artifact that a spec made or a shuffle of some, its
        reference, its uri or its address, a range of partitions, or a list of those.
    :param store: Where to find an address. Default: ``$FEEDMILL_STORE``.
    """

    def __init__(self, source: Any, store: Store | str | os.PathLike[str] | None = None) -> None:
        #: The versions that it is fixed to.
        self.artifacts = find_artifacts(source, store)
        stored = load_encoding(self.artifacts)
        #: The size of the table that each slot of ids needs, as a Loader of the source gives it.
        self.cardinalities = {batch_key(name): count for name, count in stored.cardinalities.items()}
        self._encoder = RequestEncoder(stored.encoder)

    def encode(self, rows: Any) -> Batch:
        """Return the slots of some rows, as a Loader's batch has them. A label that no row has is left out.

        Raises DataError, which names the first bad row and its slot.

        :param rows: A list of dicts, a dict of columns, or a table of Arrow, pandas or Polars.
        """
        columns, row_count = self._encoder.encode(rows)
        return slot_batch([batch_key(name) for name in columns], columns.values(), row_count)
