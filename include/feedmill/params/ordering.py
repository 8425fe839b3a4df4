"""Putting rows in the order of their keys, as an SST wants them. Of a repeated key the last row wins."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feedmill.params.keys import Keys, feasign_keys, text_keys
from feedmill.params.settings import KeyKind
from feedmill.runtime.arrays import Array, stable_order
from feedmill.sources.ids import TEXT, as_text, cells_of
from feedmill.sources.numbers import read_integers


@dataclass(frozen=True)
class Ordering:
    kind: KeyKind
    #: The input's rows that win, in the order of their keys.
    rows: Array
    #: The input's rows that lose.
    repeated: Array
    #: Gives the keys of some of the input's rows.
    keys_of: Callable[[Array], Keys]


def order_rows(keys: list[pa.Array], slots: Array, kind: KeyKind | None) -> Ordering:
    """Unless told otherwise, the keys are feasigns if every one is an integer."""
    feasigns = None if kind == "text" else _feasigns(keys)
    return _order_text(keys) if feasigns is None else _order_feasigns(feasigns, slots)


def _feasigns(batches: list[pa.Array]) -> Array | None:
    parts = []
    for batch in batches:
        if batch.type == TEXT:  # It may be so only for holding both signed and unsigned integers.
            values, valid, _ = read_integers(*cells_of(batch))
            if not valid.all():
                return None
            parts.append(values)
        else:
            parts.append(batch.to_numpy())
    return np.concatenate(parts, dtype=np.uint64, casting="unsafe")


def _order_feasigns(feasigns: Array, slots: Array) -> Ordering:
    order = stable_order(feasigns)
    ordered = feasigns.take(order)
    same_as_next = ordered[:-1] == ordered[1:]
    if same_as_next.any() and slots.any():
        by_slot = stable_order(slots.astype(np.uint64))
        order = by_slot.take(stable_order(feasigns.take(by_slot)))
        same_as_next &= np.diff(slots.take(order)) == 0
    return _last_wins("feasign", order, same_as_next, lambda rows: feasign_keys(feasigns.take(rows), slots.take(rows)))


def _order_text(batches: list[pa.Array]) -> Ordering:
    import pyarrow.compute as pc

    texts = pa.concat_arrays([as_text(batch) for batch in batches])
    order = pc.sort_indices(texts).to_numpy().astype(np.int64)
    ordered = texts.take(order)
    same_as_next = pc.equal(ordered[:-1], ordered[1:]).to_numpy(zero_copy_only=False)
    return _last_wins("text", order, same_as_next, lambda rows: text_keys(texts.take(rows).to_pylist()))


def _last_wins(kind: KeyKind, order: Array, same_as_next: Array, keys_of: Callable[[Array], Keys]) -> Ordering:
    loses = np.append(same_as_next, False)
    return Ordering(kind, order[~loses], order[loses], keys_of)
