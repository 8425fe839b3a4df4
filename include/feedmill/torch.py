"""``feedmill.torch.Loader``: the Loader for PyTorch, which this module alone imports."""

import json
import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

from feedmill.core.machine import default_threads
from feedmill.core.workers import Workers
from feedmill.errors import SettingsError
from feedmill.loading import loader
from feedmill.loading.batches import Batch, Ragged
from feedmill.runtime.epochs import Cursor, Position
from feedmill.store.artifact import Artifact
from feedmill.store.store import Store, find_artifacts

__all__ = ["Loader", "Ragged"]

log = logging.getLogger(__name__)

#: How many Loaders this process has made of each source, by which the ranks tell them apart.
_loaders_made: Counter[str] = Counter()


class Loader(loader.Loader, IterableDataset[Batch]):
    """``feedmill.Loader`` with tensors in place of arrays. It takes all of that one's settings.

    It needs no ``DataLoader``. Inside one, with ``batch_size=None``, the first worker makes all batches on threads.

    :param rank: With ``world_size``. Default: those of ``torch.distributed``, if that is initialised.
    :param threads: Default: this rank's share of the machine's cores.
    :param pin_memory: Whether to copy batches to pinned memory, from which a GPU takes them faster.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        pin_memory: bool = False,
        **settings: Any,
    ) -> None:
        if (rank is None) != (world_size is None):
            raise SettingsError("Loader: give both rank and world_size, or neither.")
        self._is_distributed = rank is None and _is_in_process_group()
        if rank is None or world_size is None:
            rank = torch.distributed.get_rank() if self._is_distributed else 0
            world_size = torch.distributed.get_world_size() if self._is_distributed else 1
        if threads is None:
            threads = math.ceil(default_threads() / int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        super().__init__(source, batch_size, rank=rank, world_size=world_size, threads=threads, **settings)
        self._cursor: _SharedCursor = _SharedCursor()
        self._pins_memory = pin_memory and torch.accelerator.is_available()
        if pin_memory and not self._pins_memory:
            log.warning("pin_memory=True has no effect, as there is no accelerator.")

    def __iter__(self) -> Iterator[Batch]:
        # Workers that took turns would each have to read all of the rank's blocks.
        return iter(()) if _is_later_worker() else super().__iter__()

    def state_dict(self) -> dict[str, Any]:
        if self._cursor.was_moved_by_worker and get_worker_info() is None:
            raise SettingsError(
                "A DataLoader's worker runs ahead of the trainer, so this state would skip batches. Iterate over "
                "the Loader itself, or take the state of torchdata's StatefulDataLoader."
            )
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not _is_later_worker():
            super().load_state_dict(state)

    def _find(self, source: Any, store: Store | str | os.PathLike[str] | None) -> list[Artifact]:
        """Return the versions that the quickest rank has found, as a new one may be published while the ranks start.

        It goes through the process group's store, so no rank waits for another.
        """
        found = super()._find(source, store)
        is_address = isinstance(source, str) or (isinstance(source, list | tuple) and isinstance(source[0], str))
        if not self._is_distributed or not is_address:
            return found
        _loaders_made[str(source)] += 1
        key = f"feedmill/{source}/{_loaders_made[str(source)]}"
        own = json.dumps([repr(artifact) for artifact in found])
        agreed = torch.distributed.group.WORLD.get_group_store().compare_set(key, "", own).decode()
        return found if agreed == own else find_artifacts(json.loads(agreed), store)

    def _steps(self, workers: Workers, start: Position) -> Iterable[Callable[[], Batch]]:
        # A worker must not start the accelerator. Its DataLoader has a pin_memory of its own.
        pins_memory = self._pins_memory and get_worker_info() is None
        device = torch.accelerator.current_device_index() if pins_memory else None
        return (partial(_as_tensors, make_batch, device) for make_batch in super()._steps(workers, start))


class _SharedCursor(Cursor):
    """A cursor in shared memory. A DataLoader's worker has only a copy of the Loader, and must move the epoch on."""

    def __init__(self) -> None:
        #: A row for each position: its epoch, its step, and whether a worker has set it.
        self._numbers = torch.zeros((2, 3), dtype=torch.int64, device="cpu").share_memory_()

    @property
    def reached(self) -> Position:
        return self._read(0)

    @reached.setter
    def reached(self, position: Position) -> None:
        self._write(0, position)

    @property
    def next_pass(self) -> Position:
        return self._read(1)

    @next_pass.setter
    def next_pass(self, position: Position) -> None:
        self._write(1, position)

    @property
    def was_moved_by_worker(self) -> bool:
        return bool(self._numbers[0, 2])

    def _read(self, row: int) -> Position:
        epoch, step, _ = self._numbers[row].tolist()
        return Position(epoch, step)

    def _write(self, row: int, position: Position) -> None:
        self._numbers.numpy()[row] = *position, get_worker_info() is not None


def _is_in_process_group() -> bool:
    """Return whether ``torch.distributed`` is initialised, or raise SettingsError if it is about to be."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return True
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise SettingsError(
            "WORLD_SIZE says that this is one of several ranks, but torch.distributed is not initialised, so each "
            "would get every row. Make the Loader after init_process_group, or give rank and world_size."
        )
    return False


def _is_later_worker() -> bool:
    worker = get_worker_info()
    return worker is not None and worker.id > 0


def _as_tensors(make_batch: Callable[[], Batch], pinned_for_device: int | None) -> Batch:
    """Make a batch, and return it as tensors that share its memory, or else in pinned memory."""
    convert = torch.from_numpy
    if pinned_for_device is not None:
        torch.accelerator.set_device_index(pinned_for_device)  # Each thread starts on the first device.
        convert = _pinned
    batch = make_batch()
    for name, value in batch.items():
        if isinstance(value, Ragged):
            batch[name] = Ragged(convert(value.values), convert(value.offsets))
        elif isinstance(value, np.ndarray):
            batch[name] = convert(value)
    return batch


def _pinned(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).pin_memory()
