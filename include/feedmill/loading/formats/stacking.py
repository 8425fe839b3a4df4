"""Joins the rows of a batch of pictures, field by field."""

import math
from collections.abc import Collection, Sequence
from numbers import Number
from typing import Any

import numpy as np

from feedmill.compute.arrays import Array, offsets_of
from feedmill.errors import SettingsError
from feedmill.loading.batches import Batch, Ragged, batch_key
from feedmill.sources.values.arrow_numpy import allocate_bytes


def allocate_images(count: int, forms: Sequence[tuple[tuple[int, ...], np.dtype[Any]]]) -> Array:
    """Return an unfilled array for a batch's pictures, given their distinct shapes and types. There must be one."""
    if len(forms) > 1:
        first, second = (f"{dtype} of the shape {shape}" for shape, dtype in forms[:2])
        raise SettingsError(
            f"A batch needs pictures of one kind, but one is {first} and another {second}. "
            'Set crop, or resize to "WIDTHxHEIGHT".'
        )
    shape, dtype = forms[0]
    return allocate_bytes(count * math.prod(shape) * dtype.itemsize).view(dtype).reshape(count, *shape)


def stack_fields(rows: list[dict[str, Any]], ragged: Collection[str]) -> Batch:
    """Return each field as an array, as ``Ragged`` if it is among those, or as a list if it holds no numbers."""
    batch: Batch = {}
    for name in rows[0]:
        try:
            values = [row[name] for row in rows]
            batch[batch_key(name)] = _ragged(values) if name in ragged else _stacked(values)
        except (KeyError, ValueError) as error:
            raise SettingsError(f"The rows of a batch differ in {name}, which cannot be stacked: {error}") from None
    return batch


def _ragged(values: list[Any]) -> Ragged:
    arrays = [np.asarray(value) for value in values]
    lengths = np.array([len(array) for array in arrays])
    # An empty list, such as a transform may return, has neither the shape nor the type of the others.
    filled = [array for array in arrays if len(array)]
    return Ragged(np.concatenate(filled or arrays[:1]), offsets_of(lengths))


def _stacked(values: list[Any]) -> Any:
    if isinstance(values[0], Number | np.generic):
        return np.array(values)
    if hasattr(values[0], "__array__"):
        return np.stack([np.asarray(value) for value in values])
    return values
