"""``feedmill.Loader``."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from feedmill.core.settings import checked
from feedmill.core.workers import Workers
from feedmill.errors import SettingsError
from feedmill.loading.batches import Batch
from feedmill.loading.formats.choosing import open_rows
from feedmill.loading.order import step_count
from feedmill.loading.settings import LoaderSettings, Split
from feedmill.loading.stream import EpochStream
from feedmill.runtime.epochs import EpochReader, Position
from feedmill.store.artifact import Artifact
from feedmill.store.store import Store, find_artifacts

_MAX_STEPS_PER_TASK = 8


class Loader(EpochReader[Batch]):
    """Gives a trainer batches of pictures or of slots, as dicts of numpy arrays. Each pass over it is the next epoch.

    An epoch has each row once. While ``batch_size * world_size`` stays the same, so do each step's rows and their
    augmentation. No prune removes the source while the Loader lives.

    :param source: Ranks of pictures, an album or MultiSlot: an artifact, its reference, its uri or its address, a
        range of partitions, or a list of those.
    :param batch_size: The rows that each rank gets at one step.
    :param store: Where to find an address. Default: ``$FEEDMILL_STORE``.
    :param shuffle: Whether each epoch has a new order. Otherwise the rows come as they are stored.
    :param drop_last: Whether to leave out the last step if it is short.
    :param threads: How many make batches. Default: one for each core.
    :param max_bad_rows: How many pictures that cannot be decoded may be replaced by padding.
    :param pictures: ``augment``, ``transform``, an album's ``classes`` and ``columns``, and the settings of
        ``augment_album`` for pixels, boxes and augmentation, such as ``crop`` and ``mean``.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int,
        *,
        store: Store | str | os.PathLike[str] | None = None,
        split: Split = "train",
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int = 0,
        world_size: int = 1,
        threads: int | None = None,
        max_bad_rows: int = 0,
        **pictures: Any,
    ) -> None:
        given = {
            "batch_size": batch_size,
            "split": split,
            "shuffle": shuffle,
            "seed": seed,
            "drop_last": drop_last,
            "rank": rank,
            "world_size": world_size,
            "threads": threads,
            "max_bad_rows": max_bad_rows,
        }
        self._settings = checked(given, LoaderSettings, "Loader")
        super().__init__(self._settings.threads)
        #: The versions that it reads.
        self.artifacts = self._find(source, store)
        with Workers(1) as workers:
            self._leases = list(workers.map_io(Artifact.lease, self.artifacts))
        self._dataset, self._format = open_rows(self.artifacts, self._settings, pictures)
        self._steps_per_task = min(
            math.ceil(self._format.rows_per_task / self._settings.batch_size), _MAX_STEPS_PER_TASK
        )
        #: The numbers of the rows that this rank has found bad.
        self.bad_rows: set[int] = set()
        if len(self) == 0:
            raise SettingsError(
                f"drop_last=True leaves no batch: the source has {self.row_count} rows, "
                f"and one step takes {self._settings.global_batch_size}."
            )

    def __len__(self) -> int:
        """Return how many batches a whole epoch has, which is the same on each rank."""
        return step_count(self.row_count, self._settings)

    @property
    def row_count(self) -> int:
        """How many rows the split has, for all ranks together."""
        return self._dataset.row_count

    @property
    def classes(self) -> list[str] | None:
        """The name of each label's number, or None if the labels have no names."""
        return self._format.classes

    @property
    def holdout_classes(self) -> dict[int, str] | None:
        """The same for classes that are held out whole, which are numbered apart, or None if there are none."""
        return self._format.holdout_classes

    @cached_property
    def cardinalities(self) -> dict[str, int]:
        """The size of the table that each slot of ids needs or, under ``label``, the outputs of a classifier."""
        return self._format.cardinalities()

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch that was given, as plain JSON. It is the same on each rank."""
        return super().state_dict() | {"source": [repr(artifact) for artifact in self.artifacts]}

    def _find(self, source: Any, store: Store | str | os.PathLike[str] | None) -> list[Artifact]:
        """Return the versions that a source names."""
        return find_artifacts(source, store)

    def _steps(self, workers: Workers, start: Position) -> Iterable[Callable[[], Batch]]:
        stream = EpochStream(self._dataset, self._format, self._settings, start.epoch, workers, self.bad_rows)
        return stream.steps(start.step)

    def _identity(self) -> dict[str, Any]:
        settings = self._settings
        return {
            "split": settings.split,
            "data": self._dataset.digest,
            "shuffle": settings.shuffle,
            "seed": settings.seed,
            "global_batch_size": settings.global_batch_size,
        }

    def _check_state(self, state: Mapping[str, Any]) -> None:
        own = self._identity()
        if state["split"] == own["split"] and state["data"] != own["data"]:
            raise SettingsError(
                f"The state was taken on other data: {', '.join(state.get('source', []))}. "
                'To resume, give the Loader state["source"]. To start afresh on this data, call set_epoch.'
            )
        was = state["global_batch_size"]
        if was != own["global_batch_size"] and state["step"] > 0:
            raise SettingsError(
                f"The state was taken within an epoch whose steps have {was} rows, "
                f"but here batch_size * world_size is {own['global_batch_size']}. Make that {was}."
            )
        super()._check_state({**state, "global_batch_size": own["global_batch_size"]})
