"""The class numbers of an album's labels, which the album itself stores as text."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feedmill.album.inputs.columns import as_list
from feedmill.compute.arrays import Int64Array
from feedmill.core.ordering import natural_sorted
from feedmill.errors import SettingsError, quote
from feedmill.loading.files import BlockFile
from feedmill.runtime.training_set.holdout import normalised_labels
from feedmill.runtime.training_set.meaning import FIRST_HOLDOUT_CLASS

#: The number of a label that is missing or blank.
NO_LABEL = -1


def labels_in(files: Iterable[BlockFile]) -> set[str]:
    """Return the distinct labels of some parts."""
    return {label for file in files for label in file.index.labels}


class LabelNumbers:
    """Numbers labels in their natural order, or as the user lists them.

    :param labels: Those that need a number, apart from ``held_out``.
    :param held_out: Those of classes that are held out whole. They are numbered apart, as the shuffle does.
    """

    def __init__(self, labels: set[str], held_out: set[str], given: Sequence[Any] | None) -> None:
        self.classes = natural_sorted(sorted(labels)) if given is None else _checked_classes(given, labels)
        self._numbers = {label: number for number, label in enumerate(self.classes)}
        apart = natural_sorted(sorted(held_out - self._numbers.keys()))
        self.holdout_classes = dict(enumerate(apart, FIRST_HOLDOUT_CLASS))
        self._numbers |= {label: number for number, label in self.holdout_classes.items()}

    def of_picture(self, cell: Any) -> np.int64:
        """Return the number of a cell that has at most one label."""
        labels = normalised_labels(cell)
        return np.int64(self._numbers[labels[0]] if labels else NO_LABEL)

    def of_each(self, cell: Any) -> Int64Array:
        """Return a number for each of a cell's labels. A blank one keeps its place, as it may be a box's."""
        items = [] if cell is None else as_list(cell)
        return np.array([self.of_picture(item) for item in items], np.int64)


def _checked_classes(given: Sequence[Any], labels: set[str]) -> list[str]:
    is_list = isinstance(given, list | tuple)
    classes = normalised_labels(list(given)) if is_list else []
    if not is_list or len(set(classes)) != len(given):
        raise SettingsError("Loader: classes is a list of distinct names, in the order of their numbers.")
    if unknown := labels - set(classes):
        raise SettingsError(
            f"Loader: classes lacks {len(unknown)} of the album's labels, such as {quote(min(unknown))}."
        )
    return classes
